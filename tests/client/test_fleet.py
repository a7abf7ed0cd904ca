"""The executor for many hosts, with a real broker and a real worker."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import psutil
import pytest

from allotd.client import HostRemove, HostSet, RejectedError, TaskSubmit
from allotd.executor import Dismissed, DismissedError, FleetExecutor, Start, Stop


@asynccontextmanager
async def serving(connection, name):
    async with FleetExecutor(connection, name=name) as fleet, aclosing(fleet.orders()) as orders:
        yield fleet, orders


def on(host, **fields):
    return TaskSubmit(f"{host}-task", {"cpu": 1}, require={"host": host}, **fields)


async def test_many_hosts_get_their_own_orders_on_a_few_connections(client, connection, name):
    before = len(psutil.Process().net_connections())
    async with serving(connection, name) as (fleet, orders):
        hosts = [fleet.add(HostSet(f"{name}-{n}", {"cpu": 1})) for n in range(200)]
        submitting = asyncio.gather(*(client.submit(on(host.id)) for host in hosts))
        finished = set()
        while len(finished) < len(hosts):
            host, order = await anext(orders)
            if isinstance(order, Start):
                assert order.task.id == f"{host.id}-task"
                await host.finish(order.task.id, 1)
            else:
                assert order == Stop(f"{host.id}-task", 1, "FINISHED")
                finished.add(host)
        await submitting
        assert len(psutil.Process().net_connections()) - before <= 8
        for host in hosts:
            fleet.remove(host)


async def test_hosts_come_change_and_go_while_it_runs(client, connection, name):
    async with serving(connection, name) as (fleet, orders):
        first = fleet.add(HostSet(f"{name}-a", {"cpu": 1}), have=[("old", 1)])
        assert await anext(orders) == (first, Stop("old", 1, None))
        fleet.recover(first, "found", 2)
        assert await anext(orders) == (first, Stop("found", 2, None))

        second = fleet.add(HostSet(f"{name}-b", {}, lease=1))
        task = await client.submit(on(second.id, max_attempts=1))
        second.describe(HostSet(second.id, {"cpu": 1}))
        assert (await anext(orders))[0] is second
        await asyncio.sleep(1.5)  # its heartbeats keep it
        assert task.state == "running"
        fleet.remove(second)
        assert (await task.outcome()).reason == "HOST_LOST"

        with pytest.raises(ValueError, match="already"):
            fleet.add(HostSet(first.id, {"cpu": 1}))
        with pytest.raises(RejectedError, match="cpu"):
            fleet.add(HostSet(f"{name}-c", {"cpu": -1}))


async def test_one_hosts_dismissal_leaves_the_others(client, connection, name):
    async with serving(connection, name) as (fleet, orders):
        kept, removed = (fleet.add(HostSet(f"{name}-{id}", {"cpu": 1}, lease=3)) for id in "ab")
        refused = fleet.add(HostSet(f"{name}-c", {f"{name}{n}": 1 for n in range(64)}))
        host, order = await anext(orders)
        assert host is refused and order.error.reason == "TOO_LARGE"
        await client.apply(HostRemove(removed.id))
        host, order = await anext(orders)
        assert host is removed and isinstance(order.error, DismissedError) and order.error.successor is None
        await client.submit(on(kept.id))
        assert (await anext(orders))[0] is kept


async def test_a_newer_process_of_the_same_name_takes_over_without_an_eviction(client, connection, name):
    async with serving(connection, name) as (older, older_orders), serving(connection, name) as (newer, newer_orders):
        older.add(HostSet(name, {"cpu": 1}))
        task = await client.submit(on(name))
        assert isinstance((await anext(older_orders))[1], Start)
        newer.add(HostSet(name, {"cpu": 1}))
        assert (await anext(newer_orders))[1].task.attempt == 1
        _, order = await anext(older_orders)
        assert isinstance(order, Dismissed) and order.error.successor == name
        assert task.state == "running"
