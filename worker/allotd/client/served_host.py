"""One host's side of the executor protocol, apart from the connections, which many hosts may share.

`ServedHost` is what a program calls. `HostSession` is what its executor drives: it asks the pool what the host should
be running, and turns the host's events into orders.
"""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import msgspec

from allotd.client.attempts import Attempts
from allotd.client.errors import RejectedError
from allotd.client.hosts_writer import HostsWriter
from allotd.client.writer import Position
from allotd.messages import checks, limits, wire
from allotd.messages.codes import EvictReason, ReleaseReason
from allotd.messages.commands import DEFAULT_LEASE_SECONDS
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

_CLAIM = "claim-"  # begins the nonce with which an executor takes a host

_log = logging.getLogger("allotd.executor")


class Start(msgspec.Struct, frozen=True):
    task: TaskAssigned


class Stop(msgspec.Struct, frozen=True):
    """Stop the attempt if it runs, and forget it. The reason is None if no event gave one."""

    id: str
    attempt: int
    reason: EvictReason | ReleaseReason | None


class DismissedError(Exception):
    """The host has been removed from the pool, or a newer executor has taken it over."""

    successor: str | None = None  # that executor's name


class HostSession:
    """It does no waiting of its own. Give it a `writer` and a `name` before it asks."""

    writer: HostsWriter
    name: str

    def __init__(
        self,
        host: wire.HostSet,
        address: str | None,
        is_running: Callable[[str, int], bool] | None,
        keeps_tenants_apart: bool,
    ) -> None:
        self.id = host.id
        self.lease = DEFAULT_LEASE_SECONDS if host.lease is None else host.lease
        self.host = msgspec.structs.replace(host, lease=self.lease)
        self.attempts = Attempts(self.send, self.lease, is_running)
        self.registered = asyncio.Event()
        self.holds_host = False
        self.leaving: Future[list[Position]] | None = None
        self._address = address
        self._keeps_tenants_apart = keeps_tenants_apart
        self._registration: Future[list[Position]] | None = None
        self._question: Future[list[Position]] | None = None  # the latest `host.sync`
        self._nonce: str | None = None  # of that, until it has been answered
        self._listed: list[TaskAssigned] = []  # in the answer so far
        self._has_had_answer = False  # since the registration

    @property
    def awaits_answer(self) -> bool:
        return self._nonce is not None

    def send(self, *messages: wire.Message) -> Future[list[Position]]:
        return self.writer.send(self.id, *messages)

    def heartbeat(self) -> wire.HostHeartbeat:
        return wire.HostHeartbeat(self.id, self.host.fault)

    def begin(self, have: Iterable[tuple[str, int]]) -> None:
        """The next question registers the host."""
        self._registration = None
        self._has_had_answer = False
        self.attempts.begin_with(have)

    def ask(self) -> None:
        """Ask what the host should be running. Until the answer, other events are passed over."""
        self._listed = []
        if self._registration:  # without a name, so that it cannot take the host back from a newer executor
            self._nonce = uuid.uuid4().hex
            self._question = self.send(wire.HostSync(self.id, self._nonce))
            return
        self._nonce = _CLAIM + uuid.uuid4().hex
        keeps = dict(sorted(self.attempts.keys()))
        claim = wire.HostSync(self.id, self._nonce, self.name, self._address, keeps, confirms_limits=True)
        claim.keeps_tenants_apart = self._keeps_tenants_apart or None
        self._registration = self._question = self.send(self.host, claim)
        self.holds_host = True

    async def asked(self) -> None:
        """Return once Kafka has the question. A rejection cannot be told from another's before that."""
        if self._question:
            await asyncio.shield(asyncio.wrap_future(self._question))

    def leave(self, unstarted: Iterable[tuple[str, int]] = ()) -> None:
        if self.holds_host:
            self.holds_host = False
            keeps = dict(sorted(self.attempts.keys() - set(unstarted)))
            self.leaving = self.send(wire.HostSync(self.id, executor=self.name, keeps=keeps, leaving=True))

    def hear(self, event: AnyEvent) -> Iterator[Start | Stop]:
        """An order counts as handed out once it is taken from this. Raises DismissedError or RejectedError."""
        try:
            yield from self._look_for_answer(event) if self.awaits_answer else self._orders_of(event)
        except (DismissedError, RejectedError):
            self.holds_host = False
            raise

    def _look_for_answer(self, event: AnyEvent) -> Iterator[Start | Stop]:
        match event:
            case MessageRejected() if _rejects(event, self._registration):
                raise RejectedError(event.reason, event.message)
            case MessageRejected() if _rejects(event, self._question):
                raise self._removed()
            case HostTasks() if event.nonce == self._nonce:
                self._check_name(event)
                self._listed += event.tasks
                if not event.more:
                    self._nonce = None
                    self._has_had_answer = True
                    self.registered.set()
                    yield from self._reconcile(self._listed)
            case HostTasks() if self._has_had_answer:
                self._check_holder(event)

    def _reconcile(self, tasks: list[TaskAssigned]) -> Iterator[Start | Stop]:
        for id, attempt in sorted(self.attempts.keys() - {(task.id, task.attempt) for task in tasks}):
            self.attempts.stop(id, attempt, None)
            yield Stop(id, attempt, None)
        for task in tasks:
            yield from self._orders_of(task)
            if task.start_after is None:  # its `task.ready` may have been missed
                self.attempts.let_start(task.id, task.attempt)

    def _orders_of(self, event: AnyEvent) -> Iterator[Start | Stop]:
        match event:
            case TaskAssigned() if self.holds_host and event.attempt not in self.attempts.of(event.id):
                self.attempts.add(event.id, event.attempt)
                yield Start(event)
            case TaskEvicted() | TaskReleased():
                for attempt in self.attempts.of(event.id):
                    self.attempts.stop(event.id, attempt, event.reason)
                    yield Stop(event.id, attempt, event.reason)
            case TaskReady():
                self.attempts.let_start(event.id, event.attempt)
            case TaskOverdue():
                self.attempts.answer_overdue(event.id, event.attempt, event.time_limit)
            case HostTasks():
                self._check_holder(event)
            case MessageRejected(reason="UNKNOWN_ID"):  # a heartbeat
                raise self._removed()
            case MessageRejected():
                _log.warning("the pool has refused a message about the host %r: %s", self.id, event.message)

    def _check_holder(self, event: HostTasks) -> None:
        """For the answer to somebody else's question. A claim under our own name is a newer process's."""
        self._check_name(event)
        if isinstance(event.nonce, str) and event.nonce.startswith(_CLAIM):
            raise self._taken_over(self.name)

    def _check_name(self, event: HostTasks) -> None:
        if event.executor is not None and event.executor != self.name:
            raise self._taken_over(event.executor)

    def _taken_over(self, successor: str) -> DismissedError:
        error = DismissedError(f"a newer executor has taken over the host {self.id!r}")
        error.successor = successor
        return error

    def _removed(self) -> DismissedError:
        return DismissedError(f"the host {self.id!r} has been removed from the pool")


class ServedHost:
    """What a program tells the pool about one host and its attempts."""

    def __init__(self, session: HostSession) -> None:
        self.id = session.id
        self.registered = session.registered  # set once the pool has said what this host should be running
        self._session = session
        self._attempts = session.attempts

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
        unsuited: bool = False,
        used: Used | None = None,
    ) -> None:
        """Report that an attempt has ended by itself. It waits out an outage; repeating it is harmless.

        With `host_fault` it has failed, but does not count. `unsuited` is the same for a sound host that lacks what
        this task needs, and so does not get it again. A result that cannot be sent becomes `{"error": why}`.
        """
        host_fault = host_fault or unsuited
        failed = failed or host_fault
        message = wire.TaskFinish(
            id, attempt, result, failed or None, host_fault or None, _on_the_wire(used), unsuited or None
        )
        await self._attempts.finish(message)

    async def stopped(self, id: str, attempt: int, used: Used | None = None) -> None:
        """Call this after each Stop, once the attempt has gone. What waits for it then need not sit out its grace."""
        await self._attempts.stopped(id, attempt, _on_the_wire(used))

    def set_fault(self, fault: str | None) -> None:
        """Say why this host can take no work, or with None that it can again."""
        session = self._session
        text = checks.printable(fault or "").encode()[: limits.NAME_BYTES].decode(errors="ignore") or None
        if text != session.host.fault:
            session.host = msgspec.structs.replace(session.host, fault=text)
            if session.holds_host:
                session.send(session.heartbeat())

    def describe(self, host: wire.HostSet) -> None:
        """Replace the host's description, fault included, if it differs. Its id and its lease stay as they were."""
        session = self._session
        described = msgspec.structs.replace(host, id=session.id, lease=session.lease)
        if described == msgspec.structs.replace(session.host, fault=host.fault):
            self.set_fault(host.fault)
            return
        if session.holds_host:
            session.send(described)
        session.host = described

    def leave(self, unstarted: Iterable[tuple[str, int]] = ()) -> None:
        """Take no more work, and give back the attempts that are `unstarted` or were never handed out.

        Closing `orders`, or the executor, does this too. What runs stays, for as long as the lease does.
        """
        self._session.leave(unstarted)


def _rejects(event: MessageRejected, sent: Future[list[Position]] | None) -> bool:
    at = event.source
    return sent is not None and sent.done() and (at.topic, at.partition, at.offset) in sent.result()


def _on_the_wire(used: Used | None) -> wire.Used | None:
    """A directory that the pool would refuse must not cost an attempt its finish."""
    if used is None or used == Used():
        return None
    directory = used.directory and checks.printable(used.directory)
    fits = directory and len(directory.encode()) <= limits.PATH_BYTES
    return wire.Used(used.cpu_seconds, used.peak_memory, directory if fits else None)
