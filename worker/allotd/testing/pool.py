"""A pool of a test's own: its workers, and blocking ways to write its messages and read its events."""

import asyncio
import contextlib
import itertools
import json
import uuid
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from allotd.client import Client, Connection, RejectedError
from allotd.connection import PoolTopic
from allotd.messages.wire import HostSet, TenantSet, topic_of
from allotd.runtime.kafka.log import open_log
from allotd.testing.executor import Json, PretendExecutor
from allotd.testing.progress import ReadingProgress
from allotd.testing.worker import WorkerProcess

Result = TypeVar("Result")

_ALWAYS_A_SLIP = ("MALFORMED", "INVALID", "WRONG_TOPIC", "INTERNAL_ERROR")


class _Topics:
    """Writes the messages and reads the events of a pool, or of one of its tenants."""

    def __init__(self, pool: "ScratchPool", tenant: str | None) -> None:
        self._pool = pool
        self._tenant = tenant
        self._events: list[Json] = []
        self._by_id: dict[object, list[Json]] = {}
        self._refusals: list[Json] = []
        self._next_offset = 0
        self._known_rejections: set[int] = set()  # by seq
        self._sent: set[tuple[str, int, int]] = set()  # by topic, partition and offset

    @property
    def connection(self) -> Connection:
        return Connection(self._pool.brokers, self._pool.name, tenant=self._tenant)

    @property
    def flags(self) -> list[str]:
        """What points an `allotd` command here."""
        tenant = [] if self._tenant is None else ["--tenant", self._tenant]
        return ["--brokers", self._pool.brokers, "--pool", self._pool.name, *tenant]

    def topic(self, kind: str) -> str:
        return self.connection.topic(cast(PoolTopic, kind))

    def send(self, *messages: Json) -> None:
        """Write each message to its topic, in order."""
        _block_on(self._send(messages))

    def settle(self, timeout: float = 60) -> None:
        """Wait until the worker has read all that anyone has sent so far, and has placed what it can."""
        self._pool._settle(timeout, worth_waiting=lambda: True)

    def events(self) -> list[Json]:
        """Every event so far. While one of the pool's workers runs it settles first, so that none is still to come."""
        self._pool._settle(60, worth_waiting=lambda: any(worker.running for worker in self._pool.workers))
        _block_on(self._read(until=lambda: True))
        return list(self._events)

    def wait_for(self, event_type: str, *, timeout: float = 60, **fields: object) -> Json:
        """The first event of this type that has these fields, as in `wait_for("task.assigned", id="a")`.

        If the worker rejects a message instead, and the test has not waited for that, it raises RejectedError.
        """
        wanted = {"type": event_type, **fields}

        def first_match() -> Json | None:
            events = self._by_id.get(fields["id"], []) if "id" in fields else self._events
            return next((event for event in events if wanted.items() <= event.items()), None)

        if first_match() is None:
            with contextlib.suppress(TimeoutError):
                _block_on(asyncio.wait_for(self._read(until=lambda: first_match() or self._surprise(wanted)), timeout))
        if first_match() is None and (rejection := self._surprise(wanted)):
            self.settle(timeout)  # a later message may yet bring it
            _block_on(self._read(until=lambda: True))
            if first_match() is None:
                self._known_rejections.add(rejection["seq"])
                raise RejectedError(rejection["reason"], f"{rejection['message']} (while waiting for {wanted})")
        event = first_match()
        if event is None:
            latest = "".join(f"\n  {json.dumps(event)}" for event in self._events[-10:])
            raise TimeoutError(f"no event like {wanted} within {timeout} s; the latest were:{latest or ' none'}")
        if event_type == "message.rejected":
            self._known_rejections.add(event["seq"])
        return event

    def _surprise(self, wanted: Json) -> Json | None:
        """A rejection that the test is unlikely to have meant. The code under test may have dealt with others."""
        for event in self._refusals:
            if event["seq"] not in self._known_rejections:
                source = event["source"]
                is_own = (source["topic"], source["partition"], source["offset"]) in self._sent
                if is_own or event["reason"] in _ALWAYS_A_SLIP or event.get("id") == wanted.get("id", ""):
                    return event
        return None

    async def _send(self, messages: tuple[Json, ...]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            producer = AIOKafkaProducer(bootstrap_servers=self.connection.brokers, acks="all")
            stack.push_async_callback(producer.stop)
            await producer.start()
            # Each run of them to one topic is stored before the next is sent.
            for topic, run in itertools.groupby(messages, self._topic_for):
                sends = [await producer.send(topic, json.dumps(message).encode(), partition=0) for message in run]
                self._sent.update((topic, 0, stored.offset) for stored in await asyncio.gather(*sends))

    def _topic_for(self, message: Json) -> str:
        """The worker rejects an unknown type, whichever topic it is on."""
        usual = topic_of(str(message.get("type")), blames_host=bool(message.get("host_fault")))
        return self.topic(usual if usual and self._tenant is None else "tasks")

    async def _read(self, until: Callable[[], object]) -> None:
        partition = TopicPartition(self.topic("events"), 0)
        async with contextlib.AsyncExitStack() as stack:
            consumer = AIOKafkaConsumer(
                bootstrap_servers=self.connection.brokers,
                isolation_level="read_committed",
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                fetch_max_wait_ms=50,
            )
            stack.push_async_callback(consumer.stop)
            await consumer.start()
            consumer.assign([partition])
            consumer.seek(partition, self._next_offset)
            end = (await consumer.end_offsets([partition]))[partition]
            while await consumer.position(partition) < end or not until():
                for record in (await consumer.getmany(timeout_ms=50)).get(partition, ()):
                    self._keep(json.loads(record.value))
                    self._next_offset = record.offset + 1

    def _keep(self, event: Json) -> None:
        self._events.append(event)
        self._by_id.setdefault(event.get("id"), []).append(event)
        if _is_refusal(event):
            self._refusals.append(event)


class ScratchTenant(_Topics):
    """A tenant of a test's pool. Its messages and events have its own ids."""


class ScratchPool(_Topics):
    """`brokers` and `name` are what a client needs. At the end its workers are killed and its topics deleted."""

    def __init__(self, brokers: str, logs: Path) -> None:
        self.brokers = brokers
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.workers: list[WorkerProcess] = []
        self._logs = logs
        self._executors: list[PretendExecutor] = []
        self._progress = ReadingProgress()
        super().__init__(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for executor in self._executors:
            executor.stop()
        for worker in self.workers:
            worker.kill()
        _block_on(self._delete_topics())

    def start_worker(self, *arguments: str, env: Mapping[str, str] | None = None, wait: bool = True) -> WorkerProcess:
        worker = WorkerProcess([*self.flags, *arguments], self._logs / f"{self.name}-{len(self.workers)}.log", env)
        self.workers.append(worker)
        if wait:
            worker.wait_until_ready()
        return worker

    def start_executor(
        self, host: str, resources: Json, run: Callable[[Json], Any] | None = None, **fields: Any
    ) -> PretendExecutor:
        """Register a host, which has `host.set`'s other `fields`, and pretend to run its tasks."""
        self._executors.append(PretendExecutor(self.connection, HostSet(host, resources, **fields), run))
        return self._executors[-1]

    def add_tenant(self, id: str, **fields: str) -> ScratchTenant:
        """Set a tenant up, with `tenant.set`'s other `fields`, and make its topics."""
        _block_on(self._add_tenant(TenantSet(id, **fields)))
        return ScratchTenant(self, id)

    def _settle(self, timeout: float, worth_waiting: Callable[[], bool]) -> None:
        try:
            _block_on(asyncio.wait_for(self._progress.wait(self.connection, worth_waiting), timeout))
        except TimeoutError:
            raise TimeoutError(f"the worker had not read all that was sent within {timeout} s") from None

    async def _add_tenant(self, setting: TenantSet) -> None:
        async with open_log(self.connection) as log, Client(self.connection) as client:
            await client.send(setting)
            await log.create_for_tenant(setting.id)

    async def _delete_topics(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
            stack.push_async_callback(admin.close)
            await admin.start()
            if topics := [topic for topic in await admin.list_topics() if topic.startswith(self.topic(""))]:
                await admin.delete_topics(topics)


def _is_refusal(event: Json) -> bool:
    """A retry, or a finish or cancel that came too late, is rejected too, but those are routine."""
    routine = event.get("same") or event.get("reason") == "STALE_ATTEMPT"
    came_late = (event.get("reason"), event.get("state")) == ("UNKNOWN_ID", "ended")
    return event["type"] == "message.rejected" and not (routine or came_late)


def _block_on(work: Coroutine[Any, Any, Result]) -> Result:
    """In a thread, because an async test's loop is already running in this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
