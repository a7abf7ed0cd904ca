from tests.engine.kit import finish, host, job, many, part, task, update


def fates(report):
    return {fate["id"]: (fate["state"], fate.get("host") or fate.get("reason")) for fate in report["work"]}


def test_a_plan_says_what_starts_what_waits_and_what_gives_way(allotd):
    pool = allotd.file(host("h", cpu=2), job("low", part("x", 2), preemptible=True))
    messages = allotd.file(task("boss", cpu=2, priority=1), task("huge", cpu=9, timeout=0) | {"at": 99})
    assert fates(allotd.json("plan", messages, "--file", pool)) == {
        "boss": ("running", "h"),
        "huge": ("failed", "NO_HOST_LARGE_ENOUGH"),
        **dict.fromkeys(("low", "low/x/0", "low/x/1"), ("waiting", "INSUFFICIENT_RESOURCES")),
    }
    assert "low/x/0   leaves h (PREEMPTED by boss) and waits" in allotd("plan", messages, "--file", pool).stdout


def test_a_drain_names_the_tasks_that_cannot_move(allotd):
    pool = allotd.file(host("a", cpu=2), many(2, task, "t"), host("b") | {"at": 1})
    report = allotd.json("plan", allotd.file(update("a", state="draining")), "--file", pool)
    assert (fates(report), report["staying"]) == ({"t0": ("running", "b")}, {"t1": "a"})


def test_a_message_that_the_pool_would_reject_is_no(allotd):
    report = allotd.json("plan", allotd.file(host("h"), finish("t")), "--file", allotd.file(), status=1)
    assert [(event["reason"], event["source"]["line"]) for event in report["rejected"]] == [("UNKNOWN_ID", 2)]


def test_a_file_that_send_would_refuse_plans_nothing(allotd):
    messages = allotd.file(task("fine"), task("timed", duration=5))
    report = allotd.json("plan", messages, "--file", allotd.file(host("h")), status=1)
    assert (list(report["refused"]), report["events"]) == (["2"], [])
