"""What a host's agent needs: registration, heartbeats, and the starts and stops for its host, in order.

Every attempt that is started, or that the agent had already, gets exactly one Stop, also after it has finished.
An agent that keeps its record of an attempt until then can be killed at any moment and lose nothing.
docs/executors.md gives the protocol.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Self

import msgspec

from allotd.client import Connection, EventsGoneError, RejectedError
from allotd.client.attempts import Attempts
from allotd.client.background import BackgroundWork
from allotd.client.host_events import HostEvents
from allotd.client.identity import executor_name
from allotd.client.outbox import Outbox
from allotd.client.writer import EncodedMessage, MessageWriter, Position
from allotd.kafka.patience import MissingTopicError
from allotd.messages import checks, limits, wire
from allotd.messages.codes import EvictReason, ReleaseReason
from allotd.messages.commands import DEFAULT_LEASE_SECONDS as DEFAULT_LEASE_SECONDS
from allotd.messages.events import (
    AnyEvent,
    HostTasks,
    MessageRejected,
    TaskAssigned,
    TaskEvicted,
    TaskOverdue,
    TaskReady,
    TaskReleased,
    Used,
)

_LEAVE_SECONDS = 5  # in an outage, the lease has to say it instead
_FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS = 10, 300  # for the answer to `host.sync`

_log = logging.getLogger(__name__)


class Start(msgspec.Struct, frozen=True):
    task: TaskAssigned


class Stop(msgspec.Struct, frozen=True):
    """Stop the attempt if it runs, and forget it. The reason is None if no event gave one."""

    id: str
    attempt: int
    reason: EvictReason | ReleaseReason | None


class DismissedError(Exception):
    """The host has been removed from the pool, or a newer executor has taken it over."""


class Executor:
    """Use it in `async with`. A host with no `lease` gets one, so that its tasks move on if the agent dies.

    `address` is where other hosts reach this one. With it, a job's tasks are assigned with their `gang`.
    `name` stands for one set of records of what was started, and only one executor at a time may use it. By default
    it stands for this machine since it booted.
    `is_running` says, of an id and an attempt that have reached the time limit, whether they really still run. Without
    it they are taken to, unless `finish` is called within a moment.
    `keeps_tenants_apart` promises that a task with a `tenant` runs only as its `user`. Without it, the host gets no
    tenant's task that has a `meta`.
    """

    def __init__(
        self,
        connection: Connection,
        host: wire.HostSet,
        *,
        address: str | None = None,
        name: str | None = None,
        is_running: Callable[[str, int], bool] | None = None,
        keeps_tenants_apart: bool = False,
    ) -> None:
        connection.refuse_tenant("an executor")
        self.registered = asyncio.Event()  # set once the pool has said what this host should be running
        self._connection, self._address, self._given_name = connection, address, name
        self._keeps_tenants_apart = keeps_tenants_apart
        self._lease = DEFAULT_LEASE_SECONDS if host.lease is None else host.lease
        self._host = msgspec.structs.replace(host, lease=self._lease)
        self._attempts = Attempts(self._send, self._lease, is_running)
        self._session = object()  # stands for the latest call of `orders`
        self._registration: list[Position] = []
        self._heartbeats: Future[None] = Future()
        self._leaving: Future[list[Position]] | None = None
        self._holds_host = False

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._name = self._given_name or stack.enter_context(executor_name(self._connection.pool, self._host.id))
            # All is written from another thread, so that work which blocks this one does not cost the lease.
            self._background = stack.enter_context(contextlib.closing(BackgroundWork()))
            self._writer = await self._background.run(MessageWriter(self._connection).__aenter__())
            stack.push_async_callback(lambda: self._background.run(self._writer.__aexit__()))
            self._outbox = Outbox(self._writer, self._background)
            self._closing = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._closing:
            self._heartbeats.cancel()
            self.leave()
            self._attempts.close()
            if self._leaving:
                with contextlib.suppress(TimeoutError, MissingTopicError):  # a deleted pool need not be told
                    await asyncio.wait_for(asyncio.wrap_future(self._leaving), _LEAVE_SECONDS)

    async def may_start(self, task: TaskAssigned) -> None:
        """Return once the attempt need not wait for its `start_after` any more, or has been told to stop."""
        await self._attempts.may_start(task)

    def preparing(self, task: TaskAssigned) -> contextlib.AbstractContextManager[None]:
        """Put this around whatever keeps an attempt from beginning. Its time limit and its use wait meanwhile."""
        return self._attempts.preparing(task.id, task.attempt)

    async def finish(
        self,
        id: str,
        attempt: int,
        result: Any = None,
        *,
        failed: bool = False,
        host_fault: bool = False,
        used: Used | None = None,
    ) -> None:
        """Report that an attempt has ended by itself. It waits out an outage; repeating it is harmless.

        With `host_fault` it has failed, but does not count. A result that cannot be sent becomes `{"error": why}`.
        """
        message = wire.TaskFinish(
            id, attempt, result, failed or host_fault or None, host_fault or None, _on_the_wire(used)
        )
        await self._attempts.finish(message)

    async def stopped(self, id: str, attempt: int, used: Used | None = None) -> None:
        """Call this after each Stop, once the attempt has gone. What waits for it then need not sit out its grace."""
        await self._attempts.stopped(id, attempt, _on_the_wire(used))

    def set_fault(self, fault: str | None) -> None:
        """Say why this host can take no work, or with None that it can again."""
        text = checks.printable(fault or "").encode()[: limits.NAME_BYTES].decode(errors="ignore") or None
        if text != self._host.fault:
            self._host = msgspec.structs.replace(self._host, fault=text)
            if self._holds_host:
                self._send(self._heartbeat())

    def leave(self, unstarted: Iterable[tuple[str, int]] = ()) -> None:
        """Take no more work, and give back the attempts that are `unstarted` or were never handed out.

        Closing `orders`, or the executor, does this too. What runs stays, for as long as the lease does.
        """
        if self._holds_host:
            self._holds_host = False
            keeps = dict(sorted(self._attempts.keys() - set(unstarted)))
            self._leaving = self._send(wire.HostSync(self._host.id, executor=self._name, keeps=keeps, leaving=True))

    async def orders(self, have: Iterable[tuple[str, int]] = ()) -> AsyncGenerator[Start | Stop, None]:
        """Register the host, and follow it. Raises DismissedError once it is no longer this executor's.

        `have` is the id and attempt of all that the agent has a record of, running or finished. The first orders
        bring that into line with the pool.
        """
        self._registration = []
        self._attempts.begin_with(have)
        self._session = session = object()
        patience = _FIRST_PATIENCE_SECONDS
        try:
            while True:
                with contextlib.suppress(EventsGoneError):  # asking again makes up for whatever was missed
                    async with HostEvents(self._connection, self._host.id) as source:
                        answer = await self._ask_what_runs(source, patience)
                        if answer is None:
                            _log.warning("no answer from the pool's worker in %d s; asking again", patience)
                            patience = min(2 * patience, _LONGEST_PATIENCE_SECONDS)
                            continue
                        self.registered.set()
                        patience, (tasks, events) = _FIRST_PATIENCE_SECONDS, answer
                        for order in self._reconcile(tasks):
                            yield order
                        while True:
                            for event in events:
                                for order in self._orders_of(event):
                                    yield order
                            events = await self._poll(source)
        except (DismissedError, RejectedError):
            self._holds_host = False
            self._heartbeats.cancel()
            raise
        finally:
            if self._session is session:  # an abandoned generator may be closed after its successor has begun
                self.leave()

    async def _ask_what_runs(
        self, source: HostEvents, patience: float
    ) -> tuple[list[TaskAssigned], list[AnyEvent]] | None:
        """The host's tasks, and the events that were read after them. None if the answer did not come in time."""
        nonce = uuid.uuid4().hex
        if self._registration:  # without a name, so that it cannot take the host back from a newer executor
            asked = await asyncio.wrap_future(self._send(wire.HostSync(self._host.id, nonce)))
        else:
            asked = await self._register(nonce)
        tasks, give_up = list[TaskAssigned](), time.monotonic() + patience
        while time.monotonic() < give_up:
            events = await self._poll(source)
            for index, event in enumerate(events):
                match event:
                    case MessageRejected(source=at) if (at.topic, at.partition, at.offset) in self._registration:
                        raise RejectedError(event.reason, event.message)
                    case MessageRejected(source=at) if (at.topic, at.partition, at.offset) in asked:
                        raise self._removed()
                    case HostTasks() if event.nonce == nonce:
                        self._check_holder(event)
                        tasks += event.tasks
                        if not event.more:
                            return tasks, events[index + 1 :]
        return None

    async def _register(self, nonce: str) -> list[Position]:
        keeps = dict(sorted(self._attempts.keys()))
        claim = wire.HostSync(self._host.id, nonce, self._name, self._address, keeps, confirms_limits=True)
        claim.keeps_tenants_apart = self._keeps_tenants_apart or None
        sending = self._send(self._host, claim)
        self._holds_host = True
        self._heartbeats.cancel()
        self._heartbeats = self._background.start(self._keep_lease())
        self._registration = await asyncio.wrap_future(sending)
        return self._registration

    def _reconcile(self, tasks: list[TaskAssigned]) -> Iterator[Start | Stop]:
        for id, attempt in sorted(self._attempts.keys() - {(task.id, task.attempt) for task in tasks}):
            self._attempts.stop(id, attempt, None)
            yield Stop(id, attempt, None)
        for task in tasks:
            yield from self._orders_of(task)
            if task.start_after is None:  # its `task.ready` may have been missed
                self._attempts.let_start(task.id, task.attempt)

    def _orders_of(self, event: AnyEvent) -> Iterator[Start | Stop]:
        match event:
            case TaskAssigned() if self._holds_host and event.attempt not in self._attempts.of(event.id):
                self._attempts.add(event.id, event.attempt)
                yield Start(event)
            case TaskEvicted() | TaskReleased():
                for attempt in self._attempts.of(event.id):
                    self._attempts.stop(event.id, attempt, event.reason)
                    yield Stop(event.id, attempt, event.reason)
            case TaskReady():
                self._attempts.let_start(event.id, event.attempt)
            case TaskOverdue():
                self._attempts.answer_overdue(event.id, event.attempt, event.time_limit)
            case HostTasks():
                self._check_holder(event)
            case MessageRejected(reason="UNKNOWN_ID"):  # a heartbeat
                raise self._removed()

    def _check_holder(self, event: HostTasks) -> None:
        if event.executor not in (None, self._name):
            raise DismissedError(f"a newer executor has taken over the host {self._host.id!r}")

    def _removed(self) -> DismissedError:
        return DismissedError(f"the host {self._host.id!r} has been removed from the pool")

    async def _poll(self, source: HostEvents) -> list[AnyEvent]:
        if self._heartbeats.done():
            self._heartbeats.result()
        return await source.poll()

    def _send(self, *messages: wire.Message) -> Future[list[Position]]:
        """All goes to one partition of `hosts`, so that the pool reads it in the order in which it was sent."""
        key = self._host.id.encode()
        records = [EncodedMessage("hosts", key, self._encoded(message)) for message in messages]
        return self._outbox.send(records)

    def _encoded(self, message: wire.Message) -> bytes:
        try:
            return self._writer.record(message).value
        except (RejectedError, TypeError, ValueError, RecursionError) as error:
            if not isinstance(message, wire.TaskFinish | wire.TaskStopped):
                raise
            _log.warning("the result of %r is too large, or is not JSON, and was left out", message.id)
            result = {"error": f"the result was left out: {str(error)[:1000]}"}
            return self._writer.record(msgspec.structs.replace(message, result=result)).value

    def _heartbeat(self) -> wire.HostHeartbeat:
        return wire.HostHeartbeat(self._host.id, self._host.fault)

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self._lease / 3)
            await self._writer.write(self._writer.record(self._heartbeat()))


def _on_the_wire(used: Used | None) -> wire.Used | None:
    """A directory that the pool would refuse must not cost an attempt its finish."""
    if used is None or used == Used():
        return None
    directory = used.directory and checks.printable(used.directory)
    fits = directory and len(directory.encode()) <= limits.PATH_BYTES
    return wire.Used(used.cpu_seconds, used.peak_memory, directory if fits else None)
