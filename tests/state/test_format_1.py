"""A pool that the first release stored goes on under today's rules."""

import pytest

from allotd.engine.engine import Engine
from allotd.runtime.recovery.history import History
from tests.engine import kit
from tests.engine.kit import cancel, host, quota, task
from tests.engine.ordeal import Ordeal
from tests.journal.test_stored import FILES, shelve
from tests.runtime import virtual
from tests.runtime.sites import MemorySite
from tests.seeds import seeds
from tests.state.recount import check_books


@pytest.fixture
def old():
    async def opened():
        shelve(site := MemorySite(), FILES[0])
        try:
            return (await (await History.open(site.log)).state()).pool
        finally:
            await site.aclose()

    pool = virtual.run(opened())
    assert pool.format == 1
    return pool


def send(pool, *messages, later=1.0):
    return kit.as_dicts(Engine(pool).run_round([kit.batch(*messages)], pool.time + later).events)


def test_it_opens_with_its_books_in_order_and_evicts_nothing(old):
    check_books(old)
    assert [event for event in send(old) if event["type"] == "task.evicted"] == []


def test_how_its_work_ended_is_not_known(old):
    ended = next(iter(old.ended.numbers))
    retry, dependent = send(old, task(ended), task("next", after=[ended]))[:2]
    assert (retry["reason"], "same" in retry, dependent["reason"]) == ("DUPLICATE_ID", False, "UNKNOWN_ID")


def test_its_live_work_can_be_waited_for(old):
    send(old, task("next", after=["train"]))
    assert "next fails: DEPENDENCY_FAILED" in kit.transcript(send(old, cancel("train")))


def test_use_is_counted_from_the_upgrade_on(old):
    group = old.tasks["train"].group
    used = group.used["cpu"]
    send(old, later=2.0)
    assert old.usage(0, 10**6, old.time)[group.path]["cpu"] == pytest.approx(2 * used)


def test_new_fields_work_in_it(old):
    send(old, host("new", dongles=1), quota("new", time_limit=2), task("timed", group="new", dongles=1))
    assert "timed fails: TIME_LIMIT" in kit.transcript(send(old, later=2.0))


@pytest.mark.parametrize("seed", seeds(2))
def test_it_comes_through_random_traffic(old, seed):
    Ordeal(seed, hosts=4, pool=old).run(25)
