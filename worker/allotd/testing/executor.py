"""An executor that only pretends to run its tasks."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from allotd.client.background import BackgroundWork
from allotd.connection import Connection
from allotd.executor import Executor, Start
from allotd.messages.events import TaskAssigned
from allotd.messages.wire import HostSet

Json = dict[str, Any]

_REGISTER_SECONDS = 60
_MOST_RUNS = 1_000


class PretendExecutor:
    """With `run`, each task ends when `run(its task.assigned)` does: with that result, or failed if it raises.

    Without, each runs until `finish`. `started` has every `task.assigned` that it was given, in order.
    """

    def __init__(self, connection: Connection, host: HostSet, run: Callable[[Json], Any] | None) -> None:
        self.started: list[Json] = []
        self._running: dict[str, TaskAssigned] = {}
        self._executor, self._run = Executor(connection, host, keeps_tenants_apart=True), run
        self._threads = ThreadPoolExecutor(_MOST_RUNS)
        self._changed = asyncio.Condition()
        self._background = BackgroundWork()
        try:
            self._background.call(self._register(), _REGISTER_SECONDS)
        except BaseException:
            self._background.close()
            raise

    @property
    def running(self) -> list[str]:
        """The ids of the tasks that it has been told to start, and that have not been ended."""
        return list(self._running)

    def finish(
        self, id: str, result: Any = None, *, failed: bool = False, host_fault: bool = False, timeout: float = 60
    ) -> None:
        """End a task, once it has started here."""
        self._background.call(self._finish_once_started(id, result, failed, host_fault), timeout)

    def stop(self) -> None:
        """Leave the pool cleanly."""
        if not self._serving.done():
            self._background.call(self._leave())
        self._background.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _register(self) -> None:
        self._serving = asyncio.create_task(self._serve())
        registered = asyncio.create_task(self._executor.registered.wait())
        try:
            await asyncio.wait([self._serving, registered], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not registered.done():
                registered.cancel()
                self._serving.cancel()
        if self._serving.done():
            self._serving.result()

    async def _leave(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        async with self._executor, contextlib.aclosing(self._executor.orders()) as orders:
            async for order in orders:
                if isinstance(order, Start):
                    self._running[order.task.id] = order.task
                    self.started.append(msgspec.json.decode(msgspec.json.encode(order.task)))
                    if self._run:
                        self._background.start(self._play(self._run, self.started[-1]))
                else:
                    self._running.pop(order.id, None)
                    self._background.start(self._executor.stopped(order.id, order.attempt))
                async with self._changed:
                    self._changed.notify_all()

    async def _play(self, run: Callable[[Json], Any], task: Json) -> None:
        try:
            result, failed = await asyncio.wrap_future(self._threads.submit(run, task)), False
        except Exception as error:
            result, failed = {"error": str(error)}, True
        await self._executor.finish(task["id"], task["attempt"], result, failed=failed)

    async def _finish_once_started(self, id: str, result: Any, failed: bool, host_fault: bool) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: id in self._running)
            attempt = self._running.pop(id).attempt
        await self._executor.finish(id, attempt, result, failed=failed, host_fault=host_fault)
