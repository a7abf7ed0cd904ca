"""A fault of the engine costs one message or one piece of work, and leaks nothing into the log."""

import asyncio
import json

import msgspec
import pytest
import structlog

from allotd.engine.engine import Engine
from allotd.engine.rounds import EngineFaultError
from allotd.journal.snapshot import digest
from allotd.messages.events import TaskAssigned
from allotd.runtime.log import RECORD_BYTES
from allotd.runtime.recovery.history import History
from tests.runtime.messages import host, ids, task, tasks
from tests.runtime.sites import ALL_TOPICS
from tests.runtime.two_tenants import ML, WEB, set_up
from tests.runtime.virtual import virtually

SECRET = "meta-that-must-stay-out-of-logs"


@pytest.fixture
def sabotage(monkeypatch):
    """Have the engine change the pool, then throw if `find(pool, accepted ids, conditions)` gives a fault."""

    def install(find):
        run_round = Engine.run_round

        def run_and_throw(self, batches, now, conditions, **options):
            decided = run_round(self, batches, now, conditions, **options)
            named = [getattr(command, "id", None) for batch in batches for command in batch.commands]
            accepted = [not hasattr(command, "reason") for batch in batches for command in batch.commands]
            if fault := find(self.pool, [a and n for a, n in zip(accepted, named, strict=True)], conditions):
                raise fault from ValueError(SECRET)
            return decided

        monkeypatch.setattr(Engine, "run_round", run_and_throw)

    return install


async def offer_poison(site):
    await site.log.create(ALL_TOPICS)
    await site.send("hosts", [host("h", 100)])
    await site.send("tasks", [*tasks(20), task("poison", meta=SECRET), *tasks(11, "later")])
    running = site.start()
    await site.wait_for("task.assigned", id="later10")
    assert digest((await (await History.open(site.log)).state()).pool) == digest(running.status.pool)
    assert running.status.terms == 1
    return running


@pytest.mark.parametrize(("names_it", "most_faults"), [(True, 1), (False, 8)])
@virtually
async def test_a_message_that_makes_the_engine_throw_is_rejected_alone(site, sabotage, names_it, most_faults):
    def find(pool, accepted, conditions):
        return "poison" in accepted and EngineFaultError(accepted.index("poison") if names_it else None, None)

    sabotage(find)
    with structlog.testing.capture_logs() as logs:
        running = await offer_poison(site)
    (rejected,) = [event for event in await site.events() if event["type"] == "message.rejected"]
    assert (rejected["reason"], rejected["id"], rejected["source"]["offset"]) == ("INTERNAL_ERROR", "poison", 20)
    assert len(ids(await site.events(), "task.assigned")) == 31
    assert running.status.faults <= most_faults
    assert "ValueError" in json.dumps(logs) and SECRET not in json.dumps(logs)


@virtually
async def test_work_that_makes_the_engine_throw_fails_alone(site, sabotage):
    sabotage(lambda pool, *_: pool.state_of("poison") == "running" and EngineFaultError(None, "poison"))
    await offer_poison(site)
    assert (await site.wait_for("task.failed", id="poison"))["reason"] == "INTERNAL_ERROR"
    assert len(ids(await site.events(), "task.assigned")) == 31


@virtually
async def test_with_nothing_to_blame_messages_still_apply_and_one_can_remove_the_cause(site, sabotage):
    await site.run_once([task("stuck")])
    sabotage(lambda pool, _, now: now.place and pool.state_of("stuck") != "ended" and EngineFaultError(None, None))
    await site.send("hosts", [host("h", 100)])
    running = site.start()
    await asyncio.sleep(100)
    await site.send("tasks", [{"type": "task.cancel", "id": "stuck"}, task("next")])
    await site.wait_for("task.assigned", id="next")
    assert not [event for event in await site.events() if event.get("reason") == "INTERNAL_ERROR"]
    assert running.status.faults < 15


@pytest.mark.parametrize("meta", [b"[\n]", b'"%s"' % (b"x" * RECORD_BYTES)], ids=["line break", "too large"])
@virtually
async def test_a_message_whose_event_cannot_be_one_record_is_rejected_alone(site, monkeypatch, meta):
    run_round = Engine.run_round

    def run_and_spoil(self, *arguments, **options):
        decided = run_round(self, *arguments, **options)
        for event in decided.events:
            if type(event) is TaskAssigned and event.id == "poison":
                event.meta = msgspec.Raw(meta)
        return decided

    monkeypatch.setattr(Engine, "run_round", run_and_spoil)
    await offer_poison(site)
    assert ids(await site.events(), "message.rejected") == ["poison"]
    assert len(ids(await site.events(), "task.assigned")) == 31


def by_message(pool, accepted, conditions):
    found = [index for index, id in enumerate(accepted) if id and "poison" in id]
    return found and EngineFaultError(found[0], None)


def by_nothing(pool, accepted, conditions):
    return by_message(pool, accepted, conditions) and EngineFaultError(None, None)


def by_work(pool, accepted, conditions):
    found = [id for id, task in pool.tasks.items() if "poison" in id and task.running]
    return found and EngineFaultError(None, found[-1])


@pytest.mark.parametrize("find", [by_message, by_nothing, by_work])
@virtually
async def test_a_tenant_that_keeps_making_the_engine_throw_is_paused_for_ever_longer(site, sabotage, find):
    sabotage(find)
    await set_up(site, cpu=100)
    await site.send(ML, [*tasks(6, "poison"), task("sound")])
    with structlog.testing.capture_logs() as logs:
        status = site.start().status
        await asyncio.sleep(60)
        faults = status.faults
        assert faults <= 15 and status.tenants["ml"].trouble == "paused"
        await site.send(WEB, [task("calm")])
        async with asyncio.timeout(1):
            await site.wait_for("task.assigned", id="web:calm")
        assert status.faults == faults
        await asyncio.sleep(600)
    pauses = [int(each["cause"].split()[-2]) for each in logs if each.get("trouble") == "paused"]
    assert pauses[:5] == [5, 10, 20, 40, 80]
    events = await site.events()
    assert ids(events, "task.assigned") == ["web:calm", "ml:sound"]
    blamed = [event["id"] for event in events if event.get("reason") == "INTERNAL_ERROR"]
    assert sorted(blamed) == [f"ml:poison{number}" for number in range(6)]
    assert (status.terms, status.tenants["ml"].trouble) == (1, None)


@pytest.mark.parametrize(("sizes", "faults", "spared"), [(1, 3, True), (50, 10, False)], ids=["alike", "unlike"])
@virtually
async def test_a_tenants_waiting_work_cannot_cost_a_reload_for_each_task(site, sabotage, sizes, faults, spared):
    sabotage(by_work)
    await set_up(site, cpu=1)
    await site.send(ML, [*(task(f"poison{n}", 2 + n % sizes) for n in range(50)), task("other", 9_000)])
    await site.send(WEB, [task("calm", 2)])
    status = site.start().status
    await site.wait_for("task.pending", id="ml:other")
    await site.send("hosts", [host("h", 5_000)])
    await site.wait_for("task.assigned", id="web:calm")
    assert (status.faults, status.pool.state_of("ml:other") == "waiting") == (faults, spared)
