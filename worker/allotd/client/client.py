"""The client: sends messages, and waits for the events that answer them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Any, Self

from allotd.client.errors import EventsGoneError, RejectedError
from allotd.client.history import History
from allotd.client.reader import KNOWN_TYPES, EventReader, read_event, read_heading
from allotd.client.submission import Submission
from allotd.client.watcher import Watch, Watcher
from allotd.client.writer import AnyMessage, MessageWriter
from allotd.connection import Connection
from allotd.messages import wire
from allotd.messages.events import AnyEvent, MessageRejected

Setting = wire.QuotaSet | wire.QuotaDelete | wire.PolicySet | wire.HostSet | wire.HostUpdate | wire.HostRemove


class Client:
    """Use it in `async with`. Calls may run concurrently, and wait as long as the pool takes: bound them with
    `asyncio.timeout`. Events are read only from the first call that needs an answer.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._history = History(connection)
        self._watcher: Watcher | None = None
        self._opening = asyncio.Lock()
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._writer = await self._closing.enter_async_context(MessageWriter(self.connection))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._closing.aclose()
        self._watcher = None

    async def send(self, *messages: AnyMessage) -> None:
        """Write messages, in order, and wait only for Kafka. If one is unsound, none is written."""
        await self._writer.write(*map(self._writer.record, messages))

    async def submit(self, work: wire.TaskSubmit | wire.JobSubmit) -> Submission:
        """Returns once the worker has accepted it. An id that is taken counts as a retry, and follows the first."""
        watcher, watch = await self._ask(work, work.id)
        await watcher.until(watch, lambda: watch.verdict or watch.latest)
        _raise_if_rejected(watch, unless="DUPLICATE_ID")
        return Submission(work.id, watch, watcher, self._history)

    async def finish(self, id: str, attempt: int = 1, result: Any = None) -> bool:
        """Free a task. False if it had ended already; another attempt than the running one is an error."""
        return await self._end(wire.TaskFinish(id, attempt, result), "FINISHED")

    async def cancel(self, id: str) -> bool:
        """End a task. False if there is no such live one; an id never seen is then barred."""
        return await self._end(wire.TaskCancel(id), "CANCELLED")

    async def cancel_job(self, id: str) -> bool:
        """End a job. False if there is no such live one; an id never seen is then barred."""
        return await self._end(wire.JobCancel(id), "CANCELLED")

    async def apply(self, setting: Setting) -> None:
        """Change a quota, the policy or a host. Returns once the change is in force."""
        watcher, watch = await self._ask(setting, None)
        await watcher.until(watch, lambda: watch.verdict)
        _raise_if_rejected(watch)

    async def events(self, from_seq: int | None = None) -> AsyncGenerator[AnyEvent, None]:
        """Follow the pool's events, from that `seq` on. 0 starts at the oldest that Kafka has, and None at the
        next to come. Raises EventsGoneError rather than skip any.
        """
        async with EventReader(self.connection) as reader:
            if from_seq is not None:
                await reader.seek_near(from_seq)
            expected = from_seq or None
            while True:
                for value in await reader.poll():
                    heading = read_heading(value)
                    if expected and heading.seq < expected:
                        continue
                    if expected and heading.seq > expected:
                        raise EventsGoneError(f"events {expected} to {heading.seq - 1} are no longer in Kafka")
                    expected = heading.seq + 1
                    if heading.type in KNOWN_TYPES:
                        yield read_event(value)

    async def _end(self, message: wire.TaskFinish | wire.TaskCancel | wire.JobCancel, reason: str) -> bool:
        watcher, watch = await self._ask(message, message.id)
        await watcher.until(watch, lambda: watch.verdict or watch.ending)
        _raise_if_rejected(watch, unless="UNKNOWN_ID")
        return watch.verdict is None and getattr(watch.ending, "reason", reason) == reason

    async def _ask(self, message: wire.Message, id: str | None) -> tuple[Watcher, Watch]:
        record = self._writer.record(message)
        async with self._opening:
            if self._watcher is None:
                self._watcher = Watcher(await self._closing.enter_async_context(EventReader(self.connection)))
                self._closing.push_async_callback(self._watcher.stop)
        with self._watcher.writing(id) as watch:
            [position] = await self._writer.write(record)
            self._watcher.written(watch, position)
        return self._watcher, watch


def _raise_if_rejected(watch: Watch, unless: str | None = None) -> None:
    if isinstance(watch.verdict, MessageRejected) and watch.verdict.reason != unless:
        raise RejectedError(watch.verdict.reason, watch.verdict.message)
