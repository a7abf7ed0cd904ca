"""The client: sends messages, and waits for the events that answer them."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

import msgspec

from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.errors import EventsGoneError, RejectedError
from allotd.client.history import EventHistory
from allotd.client.reader import EventReader, read_heading
from allotd.client.submission import Submission, state_after
from allotd.client.watcher import ABOUT_WORK, ENDINGS, Watch, Watcher
from allotd.client.writer import AnyMessage, MessageWriter
from allotd.connection import Connection
from allotd.messages import wire
from allotd.messages.events import AnyEvent, MessageRejected
from allotd.messages.work import job_of

Setting = wire.QuotasMessage | wire.HostSet | wire.HostUpdate | wire.HostRemove
WorkChange = wire.TaskUpdate | wire.JobUpdate | wire.JobResize

_COMMIT_SECONDS = 5

_log = logging.getLogger("allotd.client")


class Client:
    """Use it in `async with`. Calls may run concurrently, and wait as long as the pool takes: bound them with
    `asyncio.timeout`. Events are read only from the first call that needs an answer.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._history = EventHistory(connection)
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

    async def submit(self, work: wire.TaskSubmit | wire.JobSubmit, *, attach: bool | None = None) -> Submission:
        """Returns once the worker has accepted it. The same work again is a retry, and follows the first.

        If the first has ended, nothing runs. That is logged as a warning, unless `attach` is True because the old
        result is wanted, or False to have it rejected.
        """
        # Only the acknowledgement shows acceptance: an event with this id may be about other work that took it.
        watcher, watch = await self._ask(msgspec.structs.replace(work, ack=True), work.id)
        await watcher.until(watch, lambda: watch.verdict)
        if isinstance(watch.verdict, MessageRejected) and watch.verdict.same:
            watch.found_as = watch.verdict.state
            if watch.found_as == "ended" and not attach:
                ended = f"{work.id!r} has ended, and does not run again under that id"
                if attach is False:
                    raise RejectedError("DUPLICATE_ID", ended, "ended")
                _log.warning("%s: this is its old result. Submit with attach=True if that is meant", ended)
        else:
            _raise_if_rejected(watch)
            await watcher.until(watch, lambda: watch.latest)
        return Submission(work.id, watch, watcher, self._history)

    async def get(self, id: str) -> Submission | None:
        """A task or job that anyone has submitted. None if Kafka has no event of it."""
        watcher, watch = await self._look_up(id)
        return Submission(id, watch, watcher, self._history) if watch.latest else None

    async def follow(self, id: str) -> Submission:
        """As `get`, but it waits for work that the pool has yet to hear of."""
        watcher, watch = await self._look_up(id)
        await watcher.until(watch, lambda: watch.latest)
        return Submission(id, watch, watcher, self._history)

    async def get_array(self, id: str) -> Submission | None:
        """An array that has begun, by the worker's word. Its only event of its own is its `outcome`."""
        from allotd.answers.questions import AskIds
        from allotd.client.asking import Asker

        watcher = await self._open_watcher()
        watch = watcher.watch(id)  # first, so that nothing falls between the answer and what comes
        async with Asker(self.connection) as asker:
            known = (await asker.ask(AskIds([id]))).found.get(id)
        if known is None or known.kind != "array":
            return None
        watch.found_as = "ended" if known.ended else "waiting"
        if known.ended and (last := watch.ending or await self._history.last(id, ENDINGS)):
            watch.see(last)
        elif known.ended:  # Kafka may show the event a moment after the worker has answered
            with suppress(TimeoutError):
                await asyncio.wait_for(watcher.until(watch, lambda: watch.ending), _COMMIT_SECONDS)
        return Submission(id, watch, watcher, self._history)

    async def finish(self, id: str, attempt: int = 1, result: Any = None, *, failed: bool = False) -> bool:
        """End an attempt. False if the task had ended already; another attempt than the running one is an error."""
        if not failed:
            return await self._end(wire.TaskFinish(id, attempt, result), "FINISHED")
        watcher, watch = await self._ask(wire.TaskFinish(id, attempt, result, failed=True), id)

        def has_failed() -> bool:
            return watch.evicted is not None and (watch.evicted.attempt, watch.evicted.reason) == (attempt, "FAILED")

        await watcher.until(watch, lambda: watch.verdict or has_failed() or watch.ending)
        _raise_if_rejected(watch, unless="UNKNOWN_ID")
        return watch.verdict is None and has_failed()

    async def cancel(self, id: str) -> bool:
        """End a task, or an array. False if there is no such live one; an id never seen is then barred."""
        return await self._end(wire.TaskCancel(id), "CANCELLED")

    async def cancel_job(self, id: str) -> bool:
        """End a job. False if there is no such live one; an id never seen is then barred."""
        return await self._end(wire.JobCancel(id), "CANCELLED")

    async def apply(self, setting: Setting | WorkChange) -> None:
        """Change a quota, the policy, a tenant, a host, a priority or a job's size. Returns once that is in force."""
        if isinstance(setting, wire.JobResize):
            setting = msgspec.structs.replace(setting, ack=True)
        elif isinstance(setting, wire.Message) and not isinstance(setting, Setting | WorkChange):
            raise TypeError(f"the worker does not acknowledge a {type(setting).__name__}: use `send`, or its own call")
        watcher, watch = await self._ask(setting, None)
        await watcher.until(watch, lambda: watch.verdict)
        _raise_if_rejected(watch)

    async def events(self, from_seq: int | None = None) -> AsyncGenerator[AnyEvent, None]:
        """Follow the pool's events, from that `seq` on. 0 starts at the oldest that Kafka has, and None at the
        next to come. Raises EventsGoneError rather than skip any.

        A tenant's `seq` has gaps. So for one, it raises if Kafka has deleted any event and has none from that early.
        """
        async with EventReader(self.connection) as reader:
            if from_seq is not None:
                await reader.seek_near(from_seq)
            expected = from_seq or None
            is_tenant = self.connection.tenant is not None
            gap_means_loss = reader.has_lost_events or not is_tenant
            while True:
                for value in filter(None, (await reader.poll()).values):
                    heading = read_heading(value)
                    has_lost_some = gap_means_loss and expected and heading.seq > expected
                    gap_means_loss = not is_tenant
                    if expected and heading.seq < expected:
                        continue
                    if has_lost_some:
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
        watcher = await self._open_watcher()
        with watcher.writing(id) as watch:
            [position] = await self._writer.write(record)
            watcher.written(watch, position)
        return watcher, watch

    async def _look_up(self, id: str) -> tuple[Watcher, Watch]:
        watcher = await self._open_watcher()
        watch = watcher.watch(id)  # first, so that nothing falls between the past and what comes
        last = await self._history.last(id, ABOUT_WORK)
        if last and state_after(last) == "waiting" and (job := job_of(id)):
            last = await self._history.last(job, frozenset({"job.failed"})) or last
        if last:
            watch.found_as = state_after(last)
            if watch.latest is None or watch.found_as == "ended":
                watch.see(last)
        return watcher, watch

    async def _open_watcher(self) -> Watcher:
        async with self._opening:
            if self._watcher is None:
                self._watcher = Watcher(await self._closing.enter_async_context(EventReader(self.connection)))
                self._closing.push_async_callback(self._watcher.stop)
            return self._watcher


def _raise_if_rejected(watch: Watch, unless: str | None = None) -> None:
    if isinstance(watch.verdict, MessageRejected) and watch.verdict.reason != unless:
        other_work = "; that is other work than this" if watch.verdict.same is False else ""
        raise RejectedError(watch.verdict.reason, watch.verdict.message + other_work, watch.verdict.state)
