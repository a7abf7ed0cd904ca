"""`explain` tells both sides of a hold that binds only the holder's own group."""

import pytest

from allotd.analysis.queries import Source, answer
from allotd.answers.questions import AskExplain
from allotd.engine.plugins import Plugins
from tests.answers.test_remedies import asked
from tests.engine.kit import Bench, by, host, many, quota, task, tenant

ROOM = [host("h", cpu=4)]
QUOTA = [host("h", cpu=64), quota("a", max={"cpu": 4})]


def opening(pool):
    """The first urgent task gets a hold against all groups, and the rest share one against their own."""
    old = task("old", cpu=3, group="a", time_limit=500_000)
    urgent = many(3, task, "urgent", cpu=4, group="a", priority=9, time_limit=100)
    return [*pool, old, *(each | {"at": 1} for each in urgent), task("w", group="a") | {"at": 700}]


def bench_of(messages):
    bench = Bench()
    for message in messages:
        bench.send(message, at=message.get("at", 0))
    return bench


@pytest.mark.parametrize("pool", [ROOM, QUOTA], ids=["room", "quota"])
def test_work_is_told_to_whom_it_gives_way(pool):
    bench = bench_of(opening(pool))
    waiting, _ = asked(bench)
    assert waiting.reason == "HELD_FOR_OTHERS" and "higher priority in its group" in waiting.message
    assert waiting.gives_way_to == ["urgent0", "urgent2"]
    assert waiting.estimate.start == 500_300


def test_work_that_gives_way_is_told_how_short_it_would_have_to_be():
    bench = bench_of(opening(ROOM))
    limit = asked(bench)[0].remedy.time_limit
    assert "again starts on h" in bench.send(task("again", group="a", time_limit=limit))


def test_all_the_like_work_that_has_the_hold_is_told_and_is_promised_nothing(allotd):
    file = allotd.file(opening(ROOM))
    for id in ("urgent1", "urgent2"):
        found = allotd.json("explain", id, "--file", file, "--at", 700)
        assert (found["waiting"]["priority_hold"]["hosts"], found["starts_by"]) == (["h"], None)
    assert "may not put it off on: h" in allotd("explain", "urgent1", "--file", file, "--at", 700).stdout
    assert "it gives way to urgent" in allotd("explain", "w", "--file", file, "--at", 700).stdout


def test_a_tenant_is_not_told_the_id_of_an_operators_work_in_its_group():
    bench = Bench(tenant("ml", group="a"))
    for message in opening(ROOM)[:-1]:
        bench.send(message, at=message.get("at", 0))
    bench.send(by("ml", task("w", group="a")), at=700)
    told = answer(AskExplain("w"), Source(bench.pool, Plugins(), 700), "ml")
    assert told.work.waiting.gives_way_to == ["(other work)"] and "urgent" not in str(told)


def test_an_estimate_in_a_long_queue_takes_the_holders_along(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate.MOST_WAITING", 2)
    bench = bench_of(opening(ROOM))
    assert asked(bench, "urgent0")[0].estimate.start == 500_000
