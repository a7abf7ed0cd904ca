"""What a host's agent needs: registration, heartbeats, and the starts and stops for its host, in order.

Every attempt that is started, or that the agent had already, gets exactly one Stop, also after it has finished.
An agent that keeps its record of an attempt until then can be killed at any moment and lose nothing.
"""

import asyncio
import logging
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any, Self

import msgspec
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from allotd.client import CannotRunError, Connection, RejectedError
from allotd.client.reader import KNOWN_TYPES, EventReader, read_event, read_heading
from allotd.client.writer import MessageWriter, Position
from allotd.messages import wire
from allotd.messages.codes import EvictReason, ReleaseReason
from allotd.messages.events import (
    AnyEvent,
    HostTasks,
    JobFailed,
    MessageRejected,
    TaskAssigned,
    TaskEvicted,
    TaskReleased,
)

DEFAULT_LEASE_SECONDS = 30

_log = logging.getLogger(__name__)


class Start(msgspec.Struct, frozen=True):
    task: TaskAssigned


class Stop(msgspec.Struct, frozen=True):
    """Stop the attempt if it runs, and forget it. The reason is None if no event gave one."""

    id: str
    attempt: int
    reason: EvictReason | ReleaseReason | None


class Executor:
    """Use it in `async with`. A host with no `lease` gets one, so that its tasks move on if the agent dies."""

    def __init__(self, connection: Connection, host: wire.HostSet) -> None:
        self._connection = connection
        self._lease = DEFAULT_LEASE_SECONDS if host.lease is None else host.lease
        self._host = msgspec.structs.replace(host, lease=self._lease)
        self._tasks: dict[str, TaskAssigned] = {}

    async def __aenter__(self) -> Self:
        self._writer = await MessageWriter(self._connection).__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._writer.__aexit__()

    async def finish(self, id: str, attempt: int, result: Any = None) -> None:
        """Report that an attempt has ended. It waits out an outage; repeating it after a restart is harmless."""
        await self._insist(wire.TaskFinish(id, attempt, result))

    async def orders(self, have: Iterable[tuple[str, int]] = ()) -> AsyncGenerator[Start | Stop, None]:
        """Register the host, and follow it. Carry out each order before asking for the next.

        `have` is the id and attempt of all that the agent has a record of, running or finished. The first orders
        bring that into line with the pool.
        """
        had, nonce = set(have), uuid.uuid4().hex
        async with EventReader(self._connection) as reader:
            sent = await self._send(self._host, wire.HostSync(self._host.id, nonce))
            heartbeats = asyncio.create_task(self._keep_lease())
            try:
                events = self._events(reader, heartbeats)
                self._tasks = await self._listing(events, nonce, sent)
                for id, attempt in sorted(had):
                    if id not in self._tasks or self._tasks[id].attempt != attempt:
                        yield Stop(id, attempt, None)
                for task in [task for task in self._tasks.values() if (task.id, task.attempt) not in had]:
                    yield Start(task)
                async for event in events:
                    for order in self._orders_of(event):
                        yield order
            finally:
                heartbeats.cancel()

    async def _send(self, *messages: wire.Message) -> list[Position]:
        return await self._writer.write(*map(self._writer.record, messages))

    async def _insist(self, message: wire.Message) -> None:
        """Outlasts an outage of Kafka. Only for messages that may be repeated."""
        while True:
            try:
                await self._send(message)
                return
            except TopicAuthorizationFailedError:
                raise
            except (KafkaError, CannotRunError) as error:
                _log.warning("cannot send %s, and will try again: %r", wire.type_of(type(message)), error)
                await asyncio.sleep(1)

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self._lease / 3)
            await self._insist(wire.HostHeartbeat(self._host.id))

    async def _events(self, reader: EventReader, heartbeats: asyncio.Task[None]) -> AsyncGenerator[AnyEvent, None]:
        """Those that may be about this host. Most are about others, and are passed over undecoded."""
        name = msgspec.json.encode(self._host.id)
        while True:
            for value in await reader.poll():
                if (name in value or b'"job.failed"' in value) and read_heading(value).type in KNOWN_TYPES:
                    yield read_event(value)
            if heartbeats.done():
                heartbeats.result()

    async def _listing(
        self, events: AsyncGenerator[AnyEvent, None], nonce: str, sent: list[Position]
    ) -> dict[str, TaskAssigned]:
        tasks: dict[str, TaskAssigned] = {}
        while True:
            match await anext(events):
                case MessageRejected(source=at) as event if (at.topic, at.partition, at.offset) in sent:
                    raise RejectedError(event.reason, event.message)
                case HostTasks() as event if event.nonce == nonce:
                    tasks.update((task.id, task) for task in event.tasks)
                    if not event.more:
                        return tasks

    def _orders_of(self, event: AnyEvent) -> Iterator[Start | Stop]:
        match event:
            case TaskAssigned() if event.host == self._host.id:
                self._tasks[event.id] = event
                yield Start(event)
            case TaskEvicted() | TaskReleased() if event.host == self._host.id and event.id in self._tasks:
                yield Stop(event.id, self._tasks.pop(event.id).attempt, event.reason)
            case JobFailed():  # it stands for all of the job's tasks
                for task in [task for task in self._tasks.values() if task.job == event.id]:
                    yield Stop(task.id, self._tasks.pop(task.id).attempt, None)
