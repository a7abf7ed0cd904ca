"""A leader makes its tenants' topics, and writes their events there."""

import asyncio
import json

import pytest

from allotd.connection import TENANT_TOPICS, CannotRunError
from allotd.runtime.inputs.tenants import watch
from allotd.runtime.log import TenantTopic
from allotd.runtime.log.memory import MemoryLog
from tests.runtime.messages import finish, host, task
from tests.runtime.sites import MemorySite, read_all, until

TASKS, EVENTS = TenantTopic("ml", "tasks"), TenantTopic("ml", "events")


class WaywardLog(MemoryLog):
    """It may refuse to make tenants' topics, or take for ever to make several at once."""

    refuses = stalls = False

    async def create(self, topics):
        if isinstance(topics[0], TenantTopic):
            if self.refuses:
                raise CannotRunError("not allowed")
            if self.stalls and len(topics) > 1:
                await asyncio.Event().wait()
        await super().create(topics)


@pytest.fixture
async def memory():
    site = MemorySite()
    site.log = WaywardLog(site.broker)
    yield site
    await site.aclose()


async def lead_with_a_tenant(site):
    status = site.start().status
    await until(lambda: status.role == "leader")
    await site.send("hosts", [host("h", 8)])
    await site.send("quotas", [{"type": "tenant.set", "id": "ml"}])
    await until(lambda: status.pool and status.pool.tenants and status.pool.hosts.by_id)
    return status


async def told(site):
    return [(event["type"], event["id"]) for event in map(json.loads, (await read_all(site.log, EVENTS)).values())]


async def until_made(site, topics):
    async with asyncio.timeout(60):
        while await site.log.absent(topics):
            await asyncio.sleep(0.02)


async def test_a_deleted_tenant_is_still_told_of_its_live_work(site):
    status = await lead_with_a_tenant(site)
    await until_made(site, [TenantTopic("ml", kind) for kind in TENANT_TOPICS])
    await site.send(TASKS, [task("t")])
    await site.wait_for("task.assigned", id="ml:t")
    await site.send("quotas", [{"type": "tenant.delete", "id": "ml"}])
    await until(lambda: not status.pool.tenants)
    await site.send("tasks", [finish("ml:t"), task("not-its-own")])
    await site.wait_for("task.assigned", id="not-its-own")
    assert await told(site) == [("task.assigned", "t"), ("task.released", "t")]


async def test_first_events_do_not_wait_for_their_topics_turn(memory):
    memory.log.stalls = True
    await memory.send(TASKS, [task("t")])  # as when the broker makes a producer's topic for it
    status = await lead_with_a_tenant(memory)
    await memory.wait_for("task.assigned", id="ml:t")
    assert ("task.assigned", "t") in await told(memory)
    assert not status.tenant_events


async def test_a_topic_that_waits_for_its_turn_is_no_trouble(memory, monkeypatch):
    monkeypatch.setattr(watch, "_BELIEVED_SECONDS", 0.01)
    monkeypatch.setattr(watch, "_SURVEY_SECONDS", 0.01)
    memory.log.stalls = True
    status = await lead_with_a_tenant(memory)
    await asyncio.sleep(0.4)
    assert status.tenants["ml"].trouble is None


async def test_events_are_left_out_until_somebody_else_makes_the_topic(memory):
    memory.log.refuses = True
    await memory.create(TASKS)
    status = await lead_with_a_tenant(memory)
    await memory.send(TASKS, [task("a"), task("b")])
    await memory.wait_for("task.assigned", id="ml:b")
    assert (status.tenant_events["ml"].left_out, status.tenant_events["ml"].trouble) == (2, "missing")
    await memory.create(EVENTS)
    await memory.send(TASKS, [task("c")])
    await memory.wait_for("task.assigned", id="ml:c")
    assert await told(memory) == [("task.assigned", "c")]
    assert (status.tenant_events["ml"].left_out, status.tenant_events["ml"].trouble, status.terms) == (2, None, 1)


async def test_a_deleted_topic_is_made_again(site):
    status = await lead_with_a_tenant(site)
    await until_made(site, [TASKS, EVENTS])
    await site.send(TASKS, [task("first")])
    await site.wait_for("task.assigned", id="ml:first")
    await site.delete(EVENTS)
    await site.send(TASKS, [task("untold")])
    await site.wait_for("task.assigned", id="ml:untold")
    await until_made(site, [EVENTS])
    await site.send(TASKS, [task("told")])
    await site.wait_for("task.assigned", id="ml:told")
    await until(lambda: status.tenant_events["ml"].trouble is None)
    assert await told(site) == [("task.assigned", "told")]
    assert (status.tenant_events["ml"].left_out, status.terms) == (1, 1)
