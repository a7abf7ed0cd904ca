"""What a host's agent needs: registration, heartbeats, and the starts and stops for its host, in order.

`Executor` serves one host, and `FleetExecutor` any number on the same few connections.

Every attempt that is started, or that the agent had already, gets exactly one Stop, also after it has finished.
An agent that keeps its record of an attempt until then can be killed at any moment and lose nothing.
docs/executors.md gives the protocol.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Self

import msgspec

from allotd.client import Connection, EventsGoneError, RejectedError
from allotd.client.host_events import FleetEvents, HostEvents
from allotd.client.hosts_writer import open_hosts_writer
from allotd.client.identity import executor_name
from allotd.client.served_host import DismissedError, HostSession, ServedHost, Start, Stop
from allotd.kafka.patience import MissingTopicError
from allotd.messages import wire
from allotd.messages.commands import DEFAULT_LEASE_SECONDS
from allotd.messages.events import AnyEvent, MessageRejected
from allotd.messages.orders import addressee

__all__ = [
    "DEFAULT_LEASE_SECONDS",
    "Dismissed",
    "DismissedError",
    "Executor",
    "FleetExecutor",
    "ServedHost",
    "Start",
    "Stop",
]

_LEAVE_SECONDS = 5  # in an outage, the lease has to say it instead
_FIRST_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS = 10, 300  # for the answer to `host.sync`
_LONGEST_NAP_SECONDS = 0.5  # between looks for heartbeats that are due, since a new host's may be the next

_log = logging.getLogger(__name__)


class Executor(ServedHost):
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
        super().__init__(HostSession(host, address, is_running, keeps_tenants_apart))
        self._connection = connection
        self._given_name = name
        self._following = object()  # stands for the latest call of `orders`
        self._heartbeats: Future[None] = Future()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._session.name = self._given_name or stack.enter_context(executor_name(self._connection.pool, self.id))
            self._session.writer = await stack.enter_async_context(open_hosts_writer(self._connection))
            self._closing = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._closing:
            self._heartbeats.cancel()
            await _close([self._session])

    async def orders(self, have: Iterable[tuple[str, int]] = ()) -> AsyncGenerator[Start | Stop, None]:
        """Register the host, and follow it. Raises DismissedError once it is no longer this executor's.

        `have` is the id and attempt of all that the agent has a record of, running or finished. The first orders
        bring that into line with the pool.
        """
        session = self._session
        session.begin(have)
        self._heartbeats.cancel()
        self._heartbeats = Future()
        self._following = following = object()
        patience = _Patience()
        has_lease = False
        try:
            while True:
                with contextlib.suppress(EventsGoneError):  # asking again makes up for whatever was missed
                    async with HostEvents(self._connection, self.id) as source:
                        session.ask()
                        if not has_lease:
                            has_lease = True
                            self._heartbeats = session.writer.in_background(self._keep_lease)
                        await session.asked()
                        patience.begin()
                        while patience.lasts(session.awaits_answer):
                            _raise_if_failed(self._heartbeats)
                            for event in await source.poll():
                                for order in session.hear(event):
                                    yield order
        except (DismissedError, RejectedError):
            self._heartbeats.cancel()
            raise
        finally:
            if self._following is following:  # an abandoned generator may be closed after its successor has begun
                self.leave()

    async def _keep_lease(self) -> None:
        session = self._session
        while True:
            await asyncio.sleep(session.lease / 3)
            await session.writer.write_heartbeats([session.heartbeat()])


class Dismissed(msgspec.Struct, frozen=True):
    """A fleet's last order for a host that is no longer its own, with what `Executor` would have raised."""

    error: DismissedError | RejectedError


class _Member(msgspec.Struct):
    host: ServedHost
    session: HostSession
    heartbeat_due: float = math.inf  # on the monotonic clock; never before it has registered


class FleetExecutor:
    """An executor for many hosts, which come and go. Use it in `async with`, and keep reading `orders`.

    `name` and `keeps_tenants_apart` are as `Executor`'s, and hold for all of its hosts.
    """

    def __init__(self, connection: Connection, *, name: str, keeps_tenants_apart: bool = False) -> None:
        connection.refuse_tenant("an executor")
        self._connection = connection
        self._name = name
        self._keeps_tenants_apart = keeps_tenants_apart
        self._members: dict[str, _Member] = {}
        self._unanswered: set[HostSession] = set()
        self._patience = _Patience()
        self._is_listening = False

    async def __aenter__(self) -> Self:
        self._closing = contextlib.AsyncExitStack()
        self._writer = await self._closing.enter_async_context(open_hosts_writer(self._connection))
        self._heartbeats = self._writer.in_background(self._keep_leases)
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._closing:
            self._heartbeats.cancel()
            await _close([member.session for member in self._members.values()])

    def add(
        self,
        host: wire.HostSet,
        *,
        address: str | None = None,
        have: Iterable[tuple[str, int]] = (),
        is_running: Callable[[str, int], bool] | None = None,
    ) -> ServedHost:
        """Register a host, as soon as `orders` is being read. The arguments are as `Executor` and its `orders` take."""
        if host.id in self._members:
            raise ValueError(f"this executor has the host {host.id!r} already")
        session = HostSession(host, address, is_running, self._keeps_tenants_apart)
        session.name = self._name
        session.writer = self._writer
        self._writer.check(session.host)
        session.begin(have)
        member = self._members[host.id] = _Member(ServedHost(session), session)
        if self._is_listening:
            self._ask(member)
        return member.host

    def recover(self, host: ServedHost, id: str, attempt: int) -> None:
        """Add to what a host had. Unless the pool has that attempt there too, it gets a Stop."""
        member = self._members[host.id]
        member.session.attempts.add(id, attempt)
        if self._is_listening:
            self._ask(member)

    def remove(self, host: ServedHost) -> None:
        """Take a host out of the pool, which evicts its tasks. No more orders come for it, not even their Stops."""
        self._drop(host.id).send(wire.HostRemove(host.id))

    def abandon(self) -> None:
        """Forget all hosts without a word to the pool, since another process of this name may have them by now."""
        for id in list(self._members):
            self._drop(id)

    async def orders(self) -> AsyncGenerator[tuple[ServedHost, Start | Stop | Dismissed], None]:
        """Each host's orders, in order. One host's dismissal does not end the others'."""
        while True:
            with contextlib.suppress(EventsGoneError):  # asking again makes up for whatever was missed
                async with FleetEvents(self._connection, self._members) as source:
                    try:
                        self._is_listening = True
                        await self._ask_all()
                        while self._patience.lasts(bool(self._unanswered)):
                            _raise_if_failed(self._heartbeats)
                            events = await source.poll()
                            await self._await_questions(events)
                            for event in events:
                                for order in self._orders_of(event):
                                    yield order
                    finally:
                        self._is_listening = False

    async def _ask_all(self) -> None:
        members = list(self._members.values())
        for member in members:
            self._ask(member)
        if members:
            await members[-1].session.asked()
        self._patience.begin()

    def _ask(self, member: _Member) -> None:
        if not self._unanswered:
            self._patience.begin()
        member.session.ask()
        member.heartbeat_due = min(member.heartbeat_due, time.monotonic() + member.session.lease / 3)
        self._unanswered.add(member.session)

    async def _await_questions(self, events: list[AnyEvent]) -> None:
        for event in events:
            if isinstance(event, MessageRejected) and event.id in self._members:
                await self._members[event.id].session.asked()

    def _orders_of(self, event: AnyEvent) -> Iterator[tuple[ServedHost, Start | Stop | Dismissed]]:
        member = self._members.get(addressee(event) or "")
        if member is None:
            return
        try:
            for order in member.session.hear(event):
                yield member.host, order
                if self._members.get(member.host.id) is not member:
                    return  # the program has removed it
        except (DismissedError, RejectedError) as error:
            self._drop(member.host.id)
            yield member.host, Dismissed(error)
        if member.session in self._unanswered and not member.session.awaits_answer:
            self._unanswered.remove(member.session)
            self._patience.begin()  # the worker is there, and may have thousands more to answer

    def _drop(self, id: str) -> HostSession:
        session = self._members.pop(id).session
        session.holds_host = False
        session.attempts.close()
        self._unanswered.discard(session)
        return session

    async def _keep_leases(self) -> None:
        while True:
            members = self._members.copy().values()  # which the caller's thread changes
            now = time.monotonic()
            due = [member for member in members if member.heartbeat_due <= now]
            for member in due:
                member.heartbeat_due = now + member.session.lease / 3
            if due:
                await self._writer.write_heartbeats([member.session.heartbeat() for member in due])
            shortest_lease = min((member.session.lease for member in members), default=math.inf)
            await asyncio.sleep(min(shortest_lease / 30, _LONGEST_NAP_SECONDS))


class _Patience:
    """How long to wait for the answer to a `host.sync`. It grows, since the worker may only be behind."""

    def __init__(self) -> None:
        self._seconds = _FIRST_PATIENCE_SECONDS
        self._give_up_at = math.inf

    def begin(self) -> None:
        self._give_up_at = time.monotonic() + self._seconds

    def lasts(self, awaits_answer: bool) -> bool:
        if not awaits_answer:
            self._seconds = _FIRST_PATIENCE_SECONDS
        elif time.monotonic() >= self._give_up_at:
            _log.warning("no answer from the pool's worker in %d s; asking again", self._seconds)
            self._seconds = min(2 * self._seconds, _LONGEST_PATIENCE_SECONDS)
            return False
        return True


def _raise_if_failed(heartbeats: Future[None]) -> None:
    if heartbeats.done():
        heartbeats.result()


async def _close(sessions: list[HostSession]) -> None:
    for session in sessions:
        session.leave()
        session.attempts.close()
    with contextlib.suppress(TimeoutError, MissingTopicError):  # a deleted pool need not be told
        async with asyncio.timeout(_LEAVE_SECONDS):
            for session in sessions:
                if session.leaving:
                    await asyncio.wrap_future(session.leaving)
