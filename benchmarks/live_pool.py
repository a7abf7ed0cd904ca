"""A worker on a fresh pool, driven and timed through librdkafka."""

import itertools
import json
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from allotd.broker import free_port
from allotd.connection import TENANT_TOPICS
from allotd.messages.wire import topic_of
from benchmarks.figures import peak_mib
from benchmarks.workload import GIB, GROUPS, Message, submission

_PATIENCE_SECONDS = 900
_WAITS, _PER_SECOND = 2_000, 500
_ASSIGNED = b'"task.assigned"'


class _Assignment(msgspec.Struct):
    id: str
    time: float


class LivePool:
    def __init__(self, client: dict[str, object], name: str, worker: subprocess.Popen[bytes], linger_ms: int) -> None:
        self._prefix, self._worker = f"allotd.{name}.", worker
        self._client = client
        self.flags = ["--brokers", str(client["bootstrap.servers"]), "--pool", name]  # for a command
        self._tenant_of: dict[str, str] | None = None  # by task, once the work goes through tenants
        self.longest_pause = 0.0  # seconds from one round's placements to the next's, while `run` had work waiting
        self._producer = Producer(client | {"linger.ms": linger_ms, "queue.buffering.max.messages": 0})
        self.reader = Consumer(client | {"group.id": name, "enable.auto.commit": False, "fetch.queue.backoff.ms": 1})
        self.reader.assign([TopicPartition(self._prefix + "events", 0, 0)])

    @property
    def peak_mib(self) -> float:
        return peak_mib(self._worker.pid)

    @property
    def worker(self) -> psutil.Process:
        return psutil.Process(self._worker.pid)

    def topic(self, tenant: str, kind: str) -> str:
        return f"{self._prefix}tenant.{tenant}.{kind}"

    def add_tenants(self, tenants: Sequence[str]) -> None:
        """Returns once the worker has made their topics."""
        self.run([{"type": "tenant.set", "id": tenant} for tenant in tenants])
        wanted = {self.topic(tenant, kind) for tenant in tenants for kind in TENANT_TOPICS}
        admin = AdminClient(self._client)
        self._until(lambda: wanted <= admin.list_topics().topics.keys(), lambda: time.sleep(0.5))

    def go_through(self, tenants: Sequence[str]) -> None:
        """From now on, send each task by the tenant that is named as its group, and read these tenants' events."""
        self._tenant_of = {}
        self.reader.assign([TopicPartition(self.topic(tenant, "events"), 0, 0) for tenant in tenants])

    def run(self, messages: Sequence[Message]) -> tuple[float, list[str]]:
        """Tasks placed a second, from the first send until all are answered and nearly all placed; and their ids."""
        records = [(self._topic_for(message), json.dumps(message)) for message in messages]
        events: list[bytes] = []
        asked = sum(message["type"] == "task.submit" for message in messages)
        started = ended = time.monotonic()
        for topic, value in records:
            self._producer.produce(topic, value)

        def is_done() -> bool:
            """A task may be told to wait, and be placed a moment later."""
            nonlocal ended
            ended = time.monotonic()
            return len(events) >= len(records) and sum(_ASSIGNED in event for event in events) >= 0.99 * asked

        self._until(is_done, lambda: events.extend(self._read(0.02)))
        self._producer.flush()
        assigned = [msgspec.json.decode(event, type=_Assignment) for event in events if _ASSIGNED in event]
        placed = [each.id for each in assigned]
        pauses = (later.time - earlier.time for earlier, later in itertools.pairwise(assigned))
        self.longest_pause = max(self.longest_pause, max(pauses, default=0))
        while self._read(0.5):
            pass
        return len(placed) / (ended - started), placed

    def waits(
        self, groups: int = GROUPS, goes_on: Callable[[int], bool] = lambda sent: sent < _WAITS
    ) -> tuple[float, float]:
        """The median and the 99th percentile of the milliseconds from a submission to reading its assignment."""
        started, sent, taken = time.monotonic(), 0, list[float]()

        def step() -> None:
            nonlocal sent
            if time.monotonic() >= started + sent / _PER_SECOND and goes_on(sent):
                message = submission(f"w{sent}", f"g{sent % groups}", {"cpu": 0.1, "memory": GIB // 4})
                self._producer.produce(self._topic_for(message), json.dumps(message))
                sent += 1
            for event in self._read(0.001):
                if _ASSIGNED in event and (id := json.loads(event)["id"]).startswith("w"):
                    taken.append(1000 * (time.monotonic() - started - int(id[1:]) / _PER_SECOND))

        self._until(lambda: len(taken) == sent and not goes_on(sent), step)
        percentiles = statistics.quantiles(taken, n=100)
        return percentiles[49], percentiles[98]

    def _topic_for(self, message: Message) -> str:
        kind = str(topic_of(message["type"]))
        if self._tenant_of is None:
            return self._prefix + kind
        if "group" in message:
            self._tenant_of[message["id"]] = message["group"]
        return self.topic(self._tenant_of[message["id"]], kind)

    def _read(self, seconds: float) -> list[bytes]:
        first = self.reader.poll(seconds)
        records = [] if first is None else [first, *self.reader.consume(20_000, 0)]
        return [record.value() for record in records if not record.error()]

    def _until(self, done: Callable[[], bool], step: Callable[[], None]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            assert self._worker.poll() is None and time.monotonic() < deadline, "the worker stopped answering"
            step()


@contextmanager
def live_pool(brokers: str, *, ceiling: bool = False, linger_ms: int = 1) -> Iterator[LivePool]:
    name = f"bench-{uuid.uuid4().hex[:10]}"
    client: dict[str, object] = {"bootstrap.servers": brokers, "socket.nagle.disable": True, "log_level": 2}
    admin = AdminClient(client)
    kinds = ["tasks", "quotas", "hosts", "events", *(["journal"] if ceiling else [])]
    for creation in admin.create_topics([NewTopic(f"allotd.{name}.{kind}", 1) for kind in kinds]).values():
        creation.result()
    allotd = ["allotd", "run", "--brokers", brokers, "--pool", name, "--log-level", "warning"]
    allotd += ["--http", str(free_port())]  # so that it counts for its metrics, as by default
    worker = subprocess.Popen([sys.executable, "-m", *(["benchmarks.ceiling", brokers, name] if ceiling else allotd)])
    pool = LivePool(client, name, worker, linger_ms)
    try:
        yield pool
    finally:
        worker.kill()
        worker.wait()
        pool.reader.close()
        for deletion in admin.delete_topics([topic for topic in admin.list_topics().topics if name in topic]).values():
            deletion.result()
