"""Runs the demo's worker, and plays its producers and executors."""

import asyncio
import contextlib
import heapq
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable

from rich.live import Live

from allotd.cli.demo import workload
from allotd.cli.demo.commands import run_real_commands
from allotd.cli.demo.view import DemoView
from allotd.cli.demo.workload import Json
from allotd.client import Client, Connection
from allotd.messages.wire import topic_of
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import FOR_EXECUTORS, INPUTS, OUTPUTS, Log, LogError
from allotd.runtime.log.memory import MemoryBroker, MemoryLog
from allotd.runtime.worker import Worker

Send = Callable[..., Awaitable[None]]

_STEP_SECONDS = 1 / workload.STEPS_PER_SECOND


async def play(connection: Connection | None, seconds: int) -> None:
    view = DemoView("allotd on Apache Kafka" if connection else "allotd on an in-process log")
    opened = _on_kafka(connection) if connection else _in_memory()
    async with opened as (log, send), contextlib.AsyncExitStack() as stack:
        worker = Worker(log)
        working = asyncio.create_task(worker.run())
        stack.push_async_callback(lambda: working)
        stack.callback(worker.stop)
        events = await stack.enter_async_context(contextlib.aclosing(_follow(log)))
        with Live(view, auto_refresh=False) as live:
            teams = _Teams(send, events, view, working)
            await teams.step(list(workload.set_up()))
            for messages in workload.steps(seconds * workload.STEPS_PER_SECOND):
                await teams.step(messages)
                live.refresh()
        if not live.console.is_terminal:
            live.console.line()
        if connection:
            await run_real_commands(connection)


@contextlib.asynccontextmanager
async def _on_kafka(connection: Connection) -> AsyncIterator[tuple[Log, Send]]:
    async with open_log(connection) as log:
        await log.create([*FOR_EXECUTORS, *INPUTS, *OUTPUTS])
        async with Client(connection) as client:
            yield log, client.send


@contextlib.asynccontextmanager
async def _in_memory() -> AsyncIterator[tuple[Log, Send]]:
    broker = MemoryBroker()
    log = MemoryLog(broker)
    await log.create([*INPUTS, *OUTPUTS])

    async def send(*messages: Json) -> None:
        for message in messages:
            broker.append(topic_of(message["type"]) or "tasks", [json.dumps(message).encode()])

    yield log, send


async def _follow(log: Log) -> AsyncGenerator[list[Json], None]:
    """The new events, several times a step, also if there are none."""
    position = 0
    while True:
        # A topic that has just been created may have no leader yet.
        with contextlib.suppress(LogError):
            reader = await log.reader("events", {0: position})
            try:
                while True:
                    stretches = await reader.read(_STEP_SECONDS / 4)
                    position = stretches[-1].next if stretches else position
                    yield [json.loads(value) for stretch in stretches for value in stretch.values if value]
            finally:
                await reader.close()
        await asyncio.sleep(_STEP_SECONDS)
        yield []


class _Teams:
    """They send their work, and finish each task when its time is up."""

    def __init__(
        self, send: Send, events: AsyncIterator[list[Json]], view: DemoView, working: asyncio.Task[None]
    ) -> None:
        self._send = send
        self._events = events
        self._view = view
        self._working = working
        self._steps = 0
        self._finishes: list[tuple[float, str]] = []
        self._attempts: dict[str, int] = {}

    async def step(self, messages: list[Json]) -> None:
        """Send these, and read events until the worker has caught up: a slow machine shows the same, slower."""
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + _STEP_SECONDS
        self._steps += 1
        self._view.sent(messages)
        await self._send(*self._due_finishes(), *messages)
        while loop.time() < ends_at or self._view.unanswered:
            if self._working.done():
                self._working.result()
            for event in await anext(self._events):
                self._see(event)

    def _due_finishes(self) -> list[Json]:
        due = []
        while self._finishes and self._finishes[0][0] <= self._steps:
            _, task = heapq.heappop(self._finishes)
            if task in self._attempts:
                due.append({"type": "task.finish", "id": task, "attempt": self._attempts.pop(task)})
        return due

    def _see(self, event: Json) -> None:
        self._view.see(event)
        if event["type"] == "task.assigned":
            self._attempts[event["id"]] = event["attempt"]
            heapq.heappush(self._finishes, (self._steps + event["meta"]["seconds"] / _STEP_SECONDS, event["id"]))
        elif event["type"] == "task.evicted":
            self._attempts.pop(event["id"], None)
