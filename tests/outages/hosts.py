"""Healthy hosts: real executors, each running one task that never ends."""

import asyncio
import contextlib

from allotd.client import Client, HostSet, TaskSubmit
from allotd.executor import Executor

LEASE_SECONDS = 6


class Hosts:
    def __init__(self, client):
        self.client, self.orders, self.following = client, [], []
        self._asked = 0

    async def follow(self, executor):
        async for order in executor.orders():
            self.orders.append(order)

    async def answer(self):
        """Returns once a new task has gone all the way to an executor, and shows that no other order has."""
        self._asked += 1
        await self.client.submit(TaskSubmit(f"asked-{self._asked}", {"asks": 1}))
        while len(self.orders) < len(self.following) + self._asked:
            assert not any(task.done() and not task.result() for task in self.following)
            await asyncio.sleep(0.05)
        assert [order.task.attempt for order in self.orders] == [1] * (len(self.following) + self._asked)


@contextlib.asynccontextmanager
async def healthy_hosts(connection, count=3):
    async with contextlib.AsyncExitStack() as stack:
        hosts = Hosts(await stack.enter_async_context(Client(connection)))
        for number in range(count):
            host = HostSet(f"h{number}", {"cpu": 1, "asks": 100}, lease=LEASE_SECONDS)
            hosts.following.append(
                asyncio.create_task(hosts.follow(await stack.enter_async_context(Executor(connection, host))))
            )
            stack.callback(hosts.following[-1].cancel)
            await (await hosts.client.submit(TaskSubmit(f"t{number}", {"cpu": 1}))).placed()
        await hosts.answer()
        yield hosts
