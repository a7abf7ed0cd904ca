from tests.engine.kit import host, job, many, part, quota, task

POOL = [
    [host("oak", cpu=4), host("elm", cpu=1), quota("*"), quota("ml", max={"cpu": 2})],
    task("runs", cpu=2, group="ml/vision"),
    task("first", group="ml/speech", at=60),
    task("urgent", group="ml/speech", priority=1),
    job("huge", part("w", 2, cpu=9), group="web"),
    task("other", group="mlops"),
]


def test_each_filter_and_the_order_of_the_line(allotd):
    file = allotd.file(POOL)

    def listed(*flags):
        return [work["id"] for work in allotd.json("list", "--file", file, *flags)["work"]]

    assert listed() == ["urgent", "first", "runs", "other", "huge/w/0", "huge/w/1"]
    assert listed("--group", "ml") == listed("--group", "ml/") == ["urgent", "first", "runs"]
    assert listed("--state", "running") == ["runs", "other"]
    assert listed("--host", "oak", "--group", "ml") == ["runs"]
    assert listed("--reason", "no_host_large_enough") == ["huge/w/0", "huge/w/1"]
    assert listed("--host", "oak", "--state", "waiting") == listed("--group", "m") == []
    assert listed("--at", 30) == ["runs"]


def test_a_row_says_where_or_why(allotd):
    file = allotd.file(POOL)
    runs, huge = (allotd.json("list", "--file", file, "--group", group)["work"][-1] for group in ("ml", "web"))
    assert (runs["state"], runs["host"], runs["resources"], "reason" in runs) == ("running", "oak", {"cpu": 2}, False)
    assert (huge["state"], huge["job"], huge["reason"], "host" in huge) == (
        "waiting",
        "huge",
        "NO_HOST_LARGE_ENOUGH",
        False,
    )
    shown = allotd("list", "--file", file, "--group", "ml", "--at", 300)
    assert shown.stdout.splitlines() == [
        "  id       group       state       for   host or reason   asks for",
        "  urgent   ml/speech   waiting   4 min   QUOTA_EXCEEDED   1 cpu",
        "  first    ml/speech   waiting   4 min   QUOTA_EXCEEDED   1 cpu",
        "  runs     ml/vision   running   5 min   oak              2 cpu",
    ]
    assert shown.stderr == "1 task running, 2 waiting\n"


def test_far_back_in_a_line_the_reason_is_the_true_one(allotd):
    file = allotd.file(many(1_200, task, "t", cpu=2), host("small", cpu=1, at=1))
    assert len(allotd.json("list", "--file", file, "--reason", "NO_HOST_LARGE_ENOUGH")["work"]) == 1_200


def test_slips_are_named_and_ids_stay_text(allotd):
    file = allotd.file(host("oak"), task("red\u202e任务"))
    assert "red\\u202e任务" in allotd("list", "--file", file).stdout
    assert "has no host 'ok'" in allotd("list", "--file", file, "--host", "ok").stderr
    assert "is not a group" in allotd("list", "--file", file, "--group", "", status=2).stderr
    assert "--reason" in allotd("list", "--file", file, "--reason", "QUOTA", status=2).stderr


def test_work_that_waits_for_other_work_does_not_share_the_reason_of_its_like(allotd):
    file = allotd.file(host("h"), task("first"), task("second", after=["first"]), task("third"))
    reasons = [work.get("reason") for work in allotd.json("list", "--file", file)["work"]]
    assert reasons == [None, "DEPENDENCY", "INSUFFICIENT_RESOURCES"]


def test_tasks_that_were_submitted_alike_keep_their_own_times_and_reasons(allotd):
    capped = [task(f"a/{index}", array={"size": 3, "at_once": 1}, at=10 * index) for index in range(3)]
    file = allotd.file(host("h"), task("first"), capped, task("wide", cpu=2), task("late", at=30))
    listed = allotd.json("list", "--file", file, "--state", "waiting")["work"]
    assert [(work["id"], work["since"], work["reason"]) for work in listed] == [
        ("a/0", 0, "INSUFFICIENT_RESOURCES"),
        ("a/1", 10, "ARRAY_LIMIT"),
        ("a/2", 20, "ARRAY_LIMIT"),
        ("wide", 20, "NO_HOST_LARGE_ENOUGH"),
        ("late", 30, "INSUFFICIENT_RESOURCES"),
    ]


def test_columns_line_up_whatever_the_width_of_an_ids_characters(allotd):
    file = allotd.file(task("任务"), task("abc"))
    lines = allotd("list", "--file", file).stdout.splitlines()
    assert [line.partition("default")[0] for line in lines[1:]] == ["  任务   ", "  abc    "]
