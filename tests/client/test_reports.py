"""What the executor tells the pool of stops, preparations, time limits and faults, on a real broker."""

import asyncio
import time

import pytest

from allotd.client import HostSet, HostUpdate, TaskSubmit, TaskUpdate
from allotd.client.attempts import Attempts
from allotd.executor import Start, Stop
from allotd.messages.events import TaskAssigned
from tests.client.test_executor import executing, on

HOUR = 3_600


@pytest.fixture(autouse=True)
def prompt(monkeypatch):
    monkeypatch.setattr("allotd.client.attempts._QUIET_SECONDS", 0.05)
    monkeypatch.setattr("allotd.client.attempts._SETTLE_SECONDS", 0.1)


async def events(pool, type, id):
    return [event for event in await asyncio.to_thread(pool.events) if (event["type"], event.get("id")) == (type, id)]


async def until_asked(pool, id):
    await asyncio.to_thread(pool.wait_for, "task.overdue", id=id)


async def moving(client, name):
    """A task on the host `name`, which a drain of that will move to `name-b`."""
    task = await client.submit(TaskSubmit(name, {"cpu": 1}, require={"host": [name, f"{name}-b"]}, grace=HOUR))
    await client.apply(HostSet(name, {"cpu": 1}))
    await task.placed()
    await client.apply(HostSet(f"{name}-b", {"cpu": 1}))
    return task


async def test_a_wait_to_start_is_cancelled_even_if_its_stop_comes_at_the_same_moment():
    task = TaskAssigned(1, 1, time.time(), "t", "g", "h", 1, {}, start_after=time.time() + HOUR)
    attempts = Attempts(send=None, lease=HOUR, is_running=None)
    attempts.add("t", 1)
    waiting = asyncio.create_task(attempts.may_start(task))
    await asyncio.sleep(0.01)
    attempts.stop("t", 1, "CANCELLED")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()


async def test_the_next_attempt_may_start_once_the_last_has_stopped_and_no_sooner(client, connection, name):
    task = await moving(client, name)
    async with (
        executing(connection, HostSet(name, {"cpu": 1})) as (old, old_orders),
        executing(connection, HostSet(f"{name}-b", {"cpu": 1})) as (new, new_orders),
    ):
        await old.may_start((await anext(old_orders)).task)
        await client.apply(HostUpdate(name, state="draining"))
        assert await anext(old_orders) == Stop(task.id, 1, "HOST_DRAINING")
        second = (await anext(new_orders)).task
        following = asyncio.ensure_future(anext(new_orders))
        starting = asyncio.ensure_future(new.may_start(second))
        await asyncio.sleep(0.3)
        assert not starting.done()
        await old.stopped(task.id, 1)
        await starting
        await new.finish(task.id, 2)
        assert await following == Stop(task.id, 2, "FINISHED")


@pytest.mark.parametrize("is_heard_first", [True, False], ids=["stop, then finish", "finish, then stop"])
async def test_a_success_that_crosses_a_stop_is_taken(client, connection, name, is_heard_first):
    task = await moving(client, name)
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        await anext(orders)
        await client.apply(HostUpdate(name, state="draining"))
        if is_heard_first:
            await anext(orders)
        await executor.finish(task.id, 1, {"loss": 1})
        if not is_heard_first:
            await anext(orders)
        await executor.stopped(task.id, 1)
        outcome = await task.outcome()
    assert (outcome.reason, outcome.result) == ("FINISHED", {"loss": 1})


async def test_a_limit_does_not_run_while_the_attempt_is_prepared(client, connection, name):
    task = await client.submit(on(name, "t", time_limit=0.5))
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        assigned = (await anext(orders)).task
        following = asyncio.ensure_future(anext(orders))
        with executor.preparing(assigned):
            await asyncio.sleep(1.5)
            assert not following.done()
        began = time.time()
        assert await following == Stop(task.id, 1, "TIME_LIMIT")
    assert (await task.outcome()).time >= began + 0.45


async def test_work_that_ended_while_nobody_was_looking_is_not_said_to_run(client, connection, name):
    task = await client.submit(on(name, "t", time_limit=0.2))
    asked = asyncio.Event()
    host = HostSet(name, {"cpu": 1})
    async with executing(connection, host, is_running=lambda *_: bool(asked.set())) as (executor, orders):
        await anext(orders)
        following = asyncio.ensure_future(anext(orders))
        await asked.wait()
        await asyncio.sleep(0.3)
        await executor.finish(task.id, 1)
        assert await following == Stop(task.id, 1, "FINISHED")


async def test_a_question_outlives_a_short_preparation(client, connection, name):
    task = await client.submit(on(name, "t", time_limit=0.2))
    asked, running = asyncio.Event(), set()

    def is_running(id, attempt):
        asked.set()
        return (id, attempt) in running

    async with executing(connection, HostSet(name, {"cpu": 1}, lease=HOUR), is_running=is_running) as (
        executor,
        orders,
    ):
        assigned = (await anext(orders)).task
        following = asyncio.ensure_future(anext(orders))
        await asked.wait()
        with executor.preparing(assigned):
            running.add((task.id, 1))
        assert await following == Stop(task.id, 1, "TIME_LIMIT")


async def test_without_is_running_a_late_finish_still_wins(client, connection, name, pool):
    task = await client.submit(on(name, "t", time_limit=0.2))
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        await anext(orders)
        await until_asked(pool, task.id)
        following = asyncio.ensure_future(anext(orders))
        await asyncio.sleep(0)
        await executor.finish(task.id, 1)
        assert await following == Stop(task.id, 1, "FINISHED")


async def test_a_question_that_was_missed_is_asked_of_the_restarted_executor(client, connection, name, pool):
    host, task = HostSet(name, {"cpu": 1}, lease=HOUR), await client.submit(on(name, "t"))
    async with executing(connection, host) as (_, orders):
        await anext(orders)
    await client.apply(TaskUpdate(task.id, time_limit=0.001))
    await until_asked(pool, task.id)
    async with executing(connection, host, [(task.id, 1)]) as (_, orders):
        assert await anext(orders) == Stop(task.id, 1, "TIME_LIMIT")


async def test_a_host_takes_no_work_while_it_has_a_fault(client, connection, name, pool):
    async with executing(connection, HostSet(name, {"cpu": 2})) as (executor, orders):
        executor.set_fault(" no room\n\x1b[2J \udcff" + "é" * 500)
        first = asyncio.ensure_future(anext(orders))
        await executor.registered.wait()
        task = await client.submit(on(name, "t"))
        assert task.latest.reason == "NO_MATCHING_HOST"
        executor.set_fault(None)
        assert (await first).task.id == task.id

        executor.set_fault("read-only")
        await executor.finish(task.id, 1, host_fault=True)
        assert await anext(orders) == Stop(task.id, 1, "FAILED")
        await asyncio.to_thread(pool.wait_for, "task.pending", id=task.id, reason="BACKOFF")
        assert (await client.submit(on(name, "next"))).latest.reason == "NO_MATCHING_HOST"
        assert await events(pool, "task.failed", task.id) == []


async def test_a_task_that_one_host_turns_away_goes_to_the_other_and_fails_with_the_last(client, connection, name):
    async with (
        executing(connection, HostSet(f"{name}-a", {"cpu": 1}, labels={"site": name})) as (a, orders_of_a),
        executing(connection, HostSet(f"{name}-b", {"cpu": 1}, labels={"site": name})) as (b, orders_of_b),
    ):
        starts = {asyncio.ensure_future(anext(orders_of_a)): a, asyncio.ensure_future(anext(orders_of_b)): b}
        await asyncio.gather(a.registered.wait(), b.registered.wait())
        task = await client.submit(TaskSubmit(name, {"cpu": 1}, require={"site": name}))
        for attempt in (1, 2):
            (start,), _ = await asyncio.wait(starts, return_when=asyncio.FIRST_COMPLETED)
            assert start.result().task.attempt == attempt
            await starts.pop(start).finish(name, attempt, {"error": "no /data"}, unsuited=True)
        assert (await task.outcome()).result == {"error": "no /data"}


async def test_a_refused_finish_of_a_task_named_like_its_host_does_not_dismiss_the_executor(client, connection, name):
    await client.submit(TaskSubmit(name, {"cpu": 1}, require={"host": name}))
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        await anext(orders)
        await executor.finish(name, 1)
        assert await anext(orders) == Stop(name, 1, "FINISHED")
        await executor.finish(name, 1)
        following = await client.submit(on(name, "next"))
        assert (await anext(orders)).task.id == following.id


async def test_a_program_that_only_starts_and_finishes_keeps_working(client, connection, name):
    """It kills what it is told to stop, and reports even that as a success, which the pool must not take."""
    seconds = {"hangs": HOUR, "reused": 0, "victim": HOUR, "urgent": 0}

    async def run(executor, task):
        try:
            await asyncio.sleep(0 if task.attempt > 1 else task.meta)
        finally:
            await executor.finish(task.id, task.attempt, {"attempt": task.attempt})

    async def serve(executor, orders):
        running = {}
        async for order in orders:
            if isinstance(order, Start):
                running[order.task.id] = asyncio.create_task(run(executor, order.task))
            elif order.id in running:
                running.pop(order.id).cancel()

    def submit(id, **terms):
        return client.submit(on(name, id, meta=seconds[id], grace=0.2, **terms))

    host = HostSet(name, {"cpu": 1}, lease=HOUR)
    async with executing(connection, host, have=[(f"{name}-reused", 1)]) as (executor, orders):
        serving = asyncio.create_task(serve(executor, orders))
        await executor.registered.wait()
        assert (await (await submit("reused")).outcome()).reason == "FINISHED"
        assert (await (await submit("hangs", time_limit=0.2)).outcome()).reason == "TIME_LIMIT"
        victim = await submit("victim", preemptible=True)
        await asyncio.sleep(0.2)
        assert (await (await submit("urgent", priority=1)).outcome()).reason == "FINISHED"
        assert (await victim.outcome()).result == {"attempt": 2}
        serving.cancel()
        await asyncio.wait([serving])
