import pytest

from allotd.analysis.queries import Source, answer
from allotd.answers.questions import AskStatus
from allotd.engine.plugins import Plugins
from tests.engine.kit import Bench, adopt, host, job, many, part, quota, task, update

POOL = [
    many(3, host, "h", cpu=4, memory="8Gi"),
    host("gone", cpu=4, lease=5),
    update("h1", state="cordoned"),
    quota("ml", max={"cpu": 6}, guaranteed={"cpu": 2}),
    adopt("big", "h0", cpu=5, group="ml/vision"),
    job("j", part("x", 3, cpu=2), group="ml"),
    task("stray", group="nobody"),
]


def test_status_counts_hosts_groups_and_reasons(allotd):
    report = allotd.json("status", "--file", allotd.file(POOL), "--at", 10)
    states = {"ready": 2, "provisioning": 0, "cordoned": 1, "draining": 0, "down": 1}
    assert report["hosts"] == {"total": 4, "states": states, "overcommitted": 1, "held": 0, "probation": 0, "faulty": 0}
    assert report["resources"]["cpu"] == {"capacity": 12, "used": 5, "free": 4}
    assert (report["running"], report["waiting"], report["reasons"]) == (1, 4, {"NO_QUOTA": 1, "QUOTA_EXCEEDED": 3})
    groups = [[g[f] for f in ("group", "running", "waiting", "max", "guaranteed", "covered")] for g in report["groups"]]
    assert groups == [
        ["ml", 1, 3, {"cpu": 6}, {"cpu": 2}, True],
        ["ml/vision", 1, 0, {}, {}, True],
        ["nobody", 0, 1, {}, {}, False],
    ]


def test_of_too_many_groups_it_has_the_busiest():
    report = answer(AskStatus(most_groups=1), Source(Bench(POOL).pool, Plugins(), 0))
    assert report.reasons == {"NO_QUOTA": 1, "QUOTA_EXCEEDED": 3}
    assert ([group.group for group in report.groups], report.group_count) == (["ml"], 3)


def test_an_empty_workload_has_a_status(allotd):
    assert "0 tasks running, 0 waiting" in allotd("status", "--file", allotd.file()).stdout


def test_rejected_lines_are_pointed_out(allotd):
    assert "line 2, MALFORMED" in allotd("status", "--file", allotd.file(host("h"), "junk")).stderr


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ([], "say where Kafka is"),
        (["--file", "a", "--brokers", "b:1"], "not both"),
        (["--file", "missing"], "cannot read missing"),
        (["--file", "a", "--at", "noon"], "'noon' is not a number"),
        (["--file", "a", "--at", "nan"], "'nan' is not a number"),
    ],
)
def test_a_question_without_a_sound_subject_cannot_run(allotd, words, error):
    assert error in allotd("status", *words, status=2).stderr


def test_at_takes_a_date(allotd):
    file = allotd.file(host("h") | {"at": 1_800_000_000})
    totals = [
        allotd.json("status", "--file", file, "--at", time)["hosts"]["total"]
        for time in ("2027-01-15T07:59:59Z", "2027-01-15T09:00:00+01:00")
    ]
    assert totals == [0, 1]


def test_names_stay_text(allotd):
    markup, backwards = "[bold]<b>{x}", "\u202e"
    fleet = host(markup + backwards, labels={markup + backwards: "v"}), host("other", taints=[backwards])
    file = allotd.file(*fleet, task(markup, group=markup), task("w", group=backwards))
    for words in (
        ["status"],
        ["explain", markup],
        ["explain", "w"],
        ["capacity"],
        ["plan", allotd.file(task(backwards))],
    ):
        printed = allotd(*words, "--file", file).stdout
        assert backwards not in printed and "\\u202e" in printed
    assert f"{markup} is running on {markup}" in allotd("explain", markup, "--file", file).stdout
    assert "\\x1b[2J" in allotd("explain", "\x1b[2J", "--file", file, status=1).output
