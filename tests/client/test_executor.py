"""The executor, with a real broker and a real worker."""

import asyncio
import re
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from allotd.client import Client, HostRemove, HostSet, HostUpdate, RejectedError, SyncClient, TaskSubmit, host_events
from allotd.connection import CannotRunError
from allotd.executor import DismissedError, Executor, Stop
from allotd.messages.orders import partition_of_host
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import INPUTS, OUTPUTS

PROTOCOL = Path(__file__).parents[2] / "docs/executors.md"


def on(host, id, **fields):
    return TaskSubmit(f"{host}-{id}", {"cpu": 1}, require={"host": host}, **fields)


async def test_orders_first_mend_what_the_agent_has_then_follow_events(client, connection, name):
    host = HostSet(name, {"cpu": 2})
    await client.apply(host)
    kept, missed = await client.submit(on(name, "kept")), await client.submit(on(name, "missed"))
    have = [(kept.id, 1), ("gone", 1), (missed.id, 7)]
    async with Executor(connection, host) as executor, aclosing(executor.orders(have)) as orders:
        assert {await anext(orders), await anext(orders)} == {Stop("gone", 1, None), Stop(missed.id, 7, None)}
        assert (await anext(orders)).task.id == missed.id
        await client.apply(HostSet(f"{name}-other", {"cpu": 1}))
        await client.submit(TaskSubmit(name, {"cpu": 1}, require={"host": f"{name}-other"}, meta=name))
        following = await client.submit(on(name, "next"))
        await executor.finish(kept.id, 1)
        assert await anext(orders) == Stop(kept.id, 1, "FINISHED")
        assert (await anext(orders)).task.id == following.id
        await client.cancel(missed.id)
        await client.apply(HostUpdate(name, state="down"))
        await client.apply(HostUpdate(name, state="ready"))
        assert await anext(orders) == Stop(missed.id, 1, "CANCELLED")
        assert await anext(orders) == Stop(following.id, 1, "HOST_LOST")
        assert (await anext(orders)).task.attempt == 2


async def test_an_assignment_that_is_read_after_a_pause_comes_with_its_stop(connection, pool, name, monkeypatch):
    monkeypatch.setattr(host_events, "_STALE_SECONDS", 0)
    pool.send({"type": "host.set", "id": name, "resources": {"cpu": 1}})
    async with host_events.HostEvents(connection, name) as source:
        polling = asyncio.ensure_future(source.poll())
        await asyncio.sleep(0.3)
        # These block the event loop, as a pause would.
        pool.send({"type": "task.submit", "id": name, "resources": {"cpu": 1}, "require": {"host": name}})
        pool.wait_for("task.assigned", id=name)
        pool.send({"type": "task.cancel", "id": name})
        pool.wait_for("task.released", id=name)
        assert [type(event).__name__ for event in await polling] == ["TaskAssigned", "TaskReleased"]


async def test_a_host_that_the_worker_refuses_is_an_error(client, connection, name):
    # Each is within a host's limit; together they are over the pool's.
    with pytest.raises(RejectedError, match="TOO_LARGE"):
        async with Executor(connection, HostSet(name, {f"{name}{n}": 1 for n in range(64)})) as executor:
            await client.apply(HostSet(f"{name}-first", {"cpu": 1}))
            await anext(executor.orders())


@asynccontextmanager
async def executing(connection, host, have=(), **options):
    async with Executor(connection, host, **options) as executor, aclosing(executor.orders(have)) as orders:
        yield executor, orders


async def test_one_that_leaves_gets_no_more_work_and_its_restart_keeps_what_runs(client, connection, name):
    host, either = HostSet(name, {"cpu": 8}), {"require": {"host": [name, f"{name}-idle"]}, "max_attempts": 1}
    kept = await client.submit(TaskSubmit(f"{name}-kept", {"cpu": 1}, **either))
    async with executing(connection, host) as (_, orders):
        assert (await anext(orders)).task.id == kept.id
        unread = await client.submit(TaskSubmit(f"{name}-unread", {"cpu": 1}, **either))
        assert (await unread.placed()).host == name
        await client.apply(HostSet(f"{name}-idle", {"cpu": 8}))
    later = await client.submit(TaskSubmit(f"{name}-later", {"cpu": 1}, **either))
    assert (await later.placed()).host == (await unread.placed()).host == f"{name}-idle"

    async with executing(connection, host, [(kept.id, 1)]) as (_, orders):
        following = await client.submit(on(name, "next"))
        assert (await anext(orders)).task.id == following.id
    assert (kept.state, kept.latest.attempt) == ("running", 1)


async def test_leaving_does_not_undo_what_an_operator_has_set(client, connection, name):
    await client.submit(on(name, "first"))
    async with executing(connection, HostSet(name, {"cpu": 2})) as (_, orders):
        first = (await anext(orders)).task
        await client.apply(HostUpdate(name, state="cordoned"))
    await client.cancel(first.id)
    async with executing(connection, HostSet(name, {"cpu": 2}), [(first.id, 1)]) as (_, orders):
        assert await anext(orders) == Stop(first.id, 1, None)
        assert (await client.submit(on(name, "second"))).latest.reason == "NO_MATCHING_HOST"


async def test_two_with_one_host_id_never_start_the_same_attempt(client, connection, name):
    host = HostSet(name, {"cpu": 2})
    task = await client.submit(on(name, "t"))
    async with executing(connection, host) as (_, older), executing(connection, host) as (_, newer):
        assert (await anext(older)).task.attempt == 1
        assert (await anext(newer)).task.attempt == 2
        assert await anext(older) == Stop(task.id, 1, "HOST_LOST")
        with pytest.raises(DismissedError, match="newer executor"):
            await anext(older)
        await client.submit(on(name, "next"))
        assert (await anext(newer)).task.id == f"{name}-next"


async def test_work_that_blocks_the_loop_keeps_the_lease(client, connection, name):
    task = await client.submit(on(name, "t"))
    async with executing(connection, HostSet(name, {"cpu": 1}, lease=2)) as (executor, orders):
        await anext(orders)
        time.sleep(3)
        await executor.finish(task.id, 1)
        assert await anext(orders) == Stop(task.id, 1, "FINISHED")


async def test_a_removed_host_raises(client, connection, name):
    task = await client.submit(on(name, "t"))
    async with executing(connection, HostSet(name, {"cpu": 1}, lease=3)) as (_, orders):
        await anext(orders)
        await client.apply(HostRemove(name))
        assert await anext(orders) == Stop(task.id, 1, "HOST_LOST")
        with pytest.raises(DismissedError, match="removed"):
            await anext(orders)


@pytest.mark.parametrize("result", ["x" * 20_000, {"loss": float("nan")}, object()], ids=["large", "nan", "object"])
async def test_a_result_that_cannot_be_sent_ends_only_its_task(client, connection, name, result):
    task = await client.submit(on(name, "t"))
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        await anext(orders)
        await executor.finish(task.id, 1, result)
        assert await anext(orders) == Stop(task.id, 1, "FINISHED")
    assert "the result was left out" in (await task.outcome()).result["error"]


async def test_a_failed_attempt_is_tried_again(client, connection, name):
    task = await client.submit(on(name, "t", max_attempts=2, grace=0))
    async with executing(connection, HostSet(name, {"cpu": 1})) as (executor, orders):
        for attempt in (1, 2):
            assert (await anext(orders)).task.attempt == attempt
            await executor.finish(task.id, attempt, {"exit": attempt}, failed=True)
            assert await anext(orders) == Stop(task.id, attempt, "FAILED")
    outcome = await task.outcome()
    assert (outcome.reason, outcome.result) == ("FAILED", {"exit": 2})


async def test_it_waits_for_the_pools_first_worker(allotd_idle_pool):
    pool = allotd_idle_pool
    async with asyncio.timeout(120), executing(pool.connection, HostSet("h", {"cpu": 1})) as (_, orders):
        first = asyncio.ensure_future(anext(orders))
        await asyncio.to_thread(pool.start_worker)
        async with Client(pool.connection) as client:
            await client.submit(on("h", "t"))
        assert (await first).task.id == "h-t"


async def test_it_names_the_orders_topic_if_no_worker_creates_it(allotd_idle_pool, monkeypatch):
    monkeypatch.setattr("allotd.kafka.patience.TOPIC_SECONDS", 0.2)
    async with open_log(allotd_idle_pool.connection) as log:
        await log.create([*INPUTS, *OUTPUTS])
    async with executing(allotd_idle_pool.connection, HostSet("h", {"cpu": 1})) as (_, orders):
        with pytest.raises(CannotRunError, match=r"no topic .*\.orders: .* the pool's worker has started"):
            await anext(orders)


async def test_it_follows_a_topic_that_gains_partitions_or_is_made_again(allotd_idle_pool, monkeypatch):
    monkeypatch.setattr(host_events, "_FETCH_SECONDS", 0.2)
    monkeypatch.setattr("allotd.executor._FIRST_PATIENCE_SECONDS", 1)
    pool, admin = allotd_idle_pool, AdminClient({"bootstrap.servers": allotd_idle_pool.brokers})

    def done(futures):
        return asyncio.to_thread(lambda: [future.result() for future in futures.values()])

    async with open_log(pool.connection) as log:
        await log.create([*INPUTS, *OUTPUTS])
    await done(admin.create_topics([NewTopic(pool.topic("orders"), 1, 1)]))
    pool.start_worker()
    steps = [
        lambda: asyncio.sleep(0),
        lambda: done(admin.create_partitions([NewPartitions(pool.topic("orders"), 2)])),
        lambda: done(admin.delete_topics([pool.topic("orders")])),
    ]
    assert partition_of_host(b"h", 2) == 1, "it has to move"
    async with (
        asyncio.timeout(120),
        Client(pool.connection) as client,
        executing(pool.connection, HostSet("h", {"cpu": 9})) as (_, orders),
    ):
        for number, step in enumerate(steps):
            await step()
            while pool.workers[0].output().count("leading") <= number:
                await asyncio.sleep(0.05)
            await client.submit(on("h", number))
            assert (await anext(orders)).task.id == f"h-{number}"


def test_any_kafka_client_can_follow_the_protocol(pool, name):
    """The program in the manual, which uses librdkafka and none of allotd."""
    (program,) = re.findall(r"```python\n(.*?)```", PROTOCOL.read_text(), re.DOTALL)
    program = program.replace("127.0.0.1:9092", pool.brokers).replace("allotd.default.", pool.topic(""))
    with subprocess.Popen([sys.executable, "-c", program.replace('"h3"', f'"{name}"')]) as process:
        try:
            with SyncClient(pool.connection, timeout=60) as client:
                for id in "ab":
                    assert client.submit(on(name, id)).outcome(60).result == {"exit": 0}
        finally:
            process.kill()
