"""What a host's agent needs: registration, heartbeats, and the starts and stops for its host, in order.

Every attempt that is started, or that the agent had already, gets exactly one Stop, also after it has finished.
An agent that keeps its record of an attempt until then can be killed at any moment and lose nothing.
docs/executors.md gives the protocol.
"""

import asyncio
import contextlib
import functools
import logging
import time
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Self

import msgspec

from allotd.client import Connection, EventsGoneError, RejectedError
from allotd.client.background import BackgroundWork
from allotd.client.host_events import HostEvents
from allotd.client.identity import executor_name
from allotd.client.writer import MessageWriter, Position
from allotd.kafka.patience import MissingTopicError
from allotd.messages import wire
from allotd.messages.codes import EvictReason, ReleaseReason
from allotd.messages.events import AnyEvent, HostTasks, MessageRejected, TaskAssigned, TaskEvicted, TaskReleased

DEFAULT_LEASE_SECONDS = 30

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
    """

    def __init__(
        self, connection: Connection, host: wire.HostSet, *, address: str | None = None, name: str | None = None
    ) -> None:
        self.registered = asyncio.Event()  # set once the pool has said what this host should be running
        self._connection, self._address, self._given_name = connection, address, name
        self._lease = DEFAULT_LEASE_SECONDS if host.lease is None else host.lease
        self._host = msgspec.structs.replace(host, lease=self._lease)
        self._attempts: set[tuple[str, int]] = set()  # that the agent has, and has been given no Stop for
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
            self._closing = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._closing:
            self._heartbeats.cancel()
            self.leave()
            if self._leaving:
                with contextlib.suppress(TimeoutError, MissingTopicError):  # a deleted pool need not be told
                    await asyncio.wait_for(asyncio.wrap_future(self._leaving), _LEAVE_SECONDS)

    async def finish(self, id: str, attempt: int, result: Any = None, *, failed: bool = False) -> None:
        """Report that an attempt has ended. It waits out an outage; repeating it after a restart is harmless.

        A result that cannot be sent is replaced by `{"error": why}`.
        """
        message = functools.partial(wire.TaskFinish, id, attempt, failed=failed or None)
        try:
            record = self._writer.record(message(result=result))
        except (RejectedError, TypeError, ValueError, RecursionError) as error:
            record = self._writer.record(message(result={"error": f"the result was left out: {str(error)[:1000]}"}))
            _log.warning("the result of %r is too large, or is not JSON, and was left out", id)
        await self._background.run(self._writer.write(record))

    def leave(self, unstarted: Iterable[tuple[str, int]] = ()) -> None:
        """Take no more work, and give back the attempts that are `unstarted` or were never handed out.

        Closing `orders`, or the executor, does this too. What runs stays, for as long as the lease does.
        """
        if self._holds_host:
            self._holds_host = False
            keeps = dict(sorted(self._attempts.difference(unstarted)))
            self._leaving = self._send(wire.HostSync(self._host.id, executor=self._name, keeps=keeps, leaving=True))

    async def orders(self, have: Iterable[tuple[str, int]] = ()) -> AsyncGenerator[Start | Stop, None]:
        """Register the host, and follow it. Raises DismissedError once it is no longer this executor's.

        `have` is the id and attempt of all that the agent has a record of, running or finished. The first orders
        bring that into line with the pool.
        """
        self._registration = []
        self._attempts = attempts = set(have)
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
            if self._attempts is attempts:  # an abandoned generator may be closed after its successor has begun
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
        keeps = dict(sorted(self._attempts))
        claim = wire.HostSync(self._host.id, nonce, executor=self._name, address=self._address, keeps=keeps)
        sending = self._send(self._host, claim)
        self._holds_host = True
        self._heartbeats.cancel()
        self._heartbeats = self._background.start(self._keep_lease())
        self._registration = await asyncio.wrap_future(sending)
        return self._registration

    def _reconcile(self, tasks: list[TaskAssigned]) -> Iterator[Start | Stop]:
        for id, attempt in sorted(self._attempts - {(task.id, task.attempt) for task in tasks}):
            self._attempts.remove((id, attempt))
            yield Stop(id, attempt, None)
        for task in tasks:
            yield from self._orders_of(task)

    def _orders_of(self, event: AnyEvent) -> Iterator[Start | Stop]:
        match event:
            case TaskAssigned() if self._holds_host and (event.id, event.attempt) not in self._attempts:
                self._attempts.add((event.id, event.attempt))
                yield Start(event)
            case TaskEvicted() | TaskReleased():
                for id, attempt in [each for each in self._attempts if each[0] == event.id]:
                    self._attempts.remove((id, attempt))
                    yield Stop(id, attempt, event.reason)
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
        return self._background.start(self._writer.write(*map(self._writer.record, messages)))

    async def _keep_lease(self) -> None:
        heartbeat = self._writer.record(wire.HostHeartbeat(self._host.id))
        while True:
            await asyncio.sleep(self._lease / 3)
            await self._writer.write(heartbeat)
