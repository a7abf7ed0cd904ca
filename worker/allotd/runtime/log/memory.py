"""A log in this process's memory, which behaves as Kafka does: for the demo where there is no Java, and for tests."""

import asyncio
import contextlib
import itertools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from allotd.connection import PoolTopic
from allotd.kafka.records import READ_BYTES, READ_RECORDS, Records, Writable, size_of
from allotd.runtime.log import (
    INPUTS,
    OUTPUTS,
    RECORD_BYTES,
    Fetched,
    ForTenants,
    LeftOut,
    LogError,
    LogTopic,
    Orders,
    Output,
    Partition,
    Span,
    TenantFailure,
    TenantTopic,
)


@dataclass
class _Partition:
    """One partition. The lists hold only what is committed."""

    start: int = 0
    end: int = 0
    open_from: int | None = None  # where the open transaction begins
    offsets: list[int] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)
    traceparents: dict[int, bytes] = field(default_factory=dict)  # by offset

    @property
    def stable(self) -> int:
        return self.end if self.open_from is None else self.open_from

    def store(self, first: int, values: Sequence[bytes | None], timestamp: int) -> None:
        self.offsets.extend(range(first, first + len(values)))
        self.values.extend(values)
        self.timestamps.extend([timestamp] * len(values))

    def end_transaction(self) -> None:
        if self.open_from is not None:
            self.open_from = None
            self.end += 1  # the marker

    def stretch(self, partition: int, offset: int, records: int, most_bytes: int) -> Records:
        first = last = bisect_left(self.offsets, offset)
        readable = bisect_left(self.offsets, self.stable)
        stop = min(readable, first + records)
        size = 0
        while last < stop and size < most_bytes:
            size += len(self.values[last] or b"")
            last += 1
        after = self.offsets[last] if last < readable else self.stable
        offsets = self.offsets[first:last]
        traced = {index: self.traceparents[at] for index, at in enumerate(offsets) if at in self.traceparents}
        values = self.values[first:last]
        return Records(partition, offsets, values, self.timestamps[first:last], after, traceparents=traced)


class MemoryBroker:
    """One pool's topics, which any number of `MemoryLog`s may share."""

    def __init__(self) -> None:
        self.topics: dict[LogTopic, list[_Partition]] = {}
        self.progress: dict[Partition, int] = {}
        self.epoch = 0
        self.changed = asyncio.Event()  # replaced each time that it is set
        self.timestamps = itertools.count(-1, -1)  # all different, and "no time" to whoever reads them as times

    def create(self, topic: LogTopic, partitions: int = 1) -> None:
        """Make a topic, or add partitions until it has this many."""
        existing = self.topics.setdefault(topic, [])
        existing.extend(_Partition() for _ in range(partitions - len(existing)))

    def delete(self, topic: LogTopic) -> None:
        del self.topics[topic]
        self.announce()

    def append(
        self, topic: LogTopic, values: Sequence[bytes | None], partition: int = 0, traceparent: bytes | None = None
    ) -> None:
        """Write as a producer does, outside any transaction."""
        self.create(topic)
        stored = self.partitions(topic)[partition]
        stored.store(stored.end, values, next(self.timestamps))
        if traceparent:
            stored.traceparents |= dict.fromkeys(range(stored.end, stored.end + len(values)), traceparent)
        stored.end += len(values)
        self.announce()

    def trim(self, topic: LogTopic, before: int) -> None:
        stored = self.partitions(topic)[0]
        if before > stored.end:
            raise LogError(f"{topic} ends before offset {before}")
        gone = bisect_left(stored.offsets, before)
        del stored.offsets[:gone], stored.values[:gone], stored.timestamps[:gone]
        stored.start = max(stored.start, before)

    def partitions(self, topic: LogTopic) -> list[_Partition]:
        if topic not in self.topics:
            raise LogError(f"there is no topic {topic}")
        return self.topics[topic]

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class MemoryLog:
    def __init__(self, broker: MemoryBroker) -> None:
        self.broker = broker

    async def travel(self, step: str) -> None:
        """Awaited wherever a request or its answer would cross the network. A simulation puts its faults here."""
        await asyncio.sleep(0)

    def name(self, topic: LogTopic) -> str:
        if isinstance(topic, TenantTopic):
            return f"allotd.default.tenant.{topic.tenant}.{topic.kind}"
        return f"allotd.default.{topic}"

    async def missing(self) -> list[PoolTopic]:
        await self.travel("missing")
        return [topic for topic in (*INPUTS, *OUTPUTS) if topic not in self.broker.topics]

    async def partitions(self, topic: LogTopic) -> int:
        await self.travel("partitions")
        return len(self.broker.topics.get(topic, ()))

    async def absent(self, topics: Sequence[TenantTopic]) -> list[TenantTopic]:
        await self.travel("absent")
        return [topic for topic in topics if topic not in self.broker.topics]

    async def create(self, topics: Sequence[LogTopic]) -> None:
        await self.travel("create")
        for topic in topics:
            self.broker.create(topic)

    async def check_settings(self) -> None:
        """These topics have no settings to get wrong."""

    async def settle(self) -> None:
        await self.travel("settle")

    async def check_writable(self, topic: LogTopic) -> None:
        await self.travel("writable")

    async def broker_time(self, position: int) -> float | None:
        await self.travel("time")
        return None  # it has no clock but the workers'

    async def spans(self, topics: Sequence[LogTopic]) -> dict[Partition, Span]:
        await self.travel("spans")
        return {partition: Span(stored.start, stored.end) for partition, stored in self.partitions_of(topics).items()}

    async def ends(self, topics: Sequence[LogTopic], *, committed: bool = True) -> dict[Partition, int]:
        await self.travel("ends")
        partitions = self.partitions_of(topics).items()
        ends = {partition: stored.stable if committed else stored.end for partition, stored in partitions}
        await self.travel("ends answered")
        return ends

    async def reader(self, topic: LogTopic, offsets: Mapping[int, int]) -> "MemoryReader":
        await self.travel("reader")
        return MemoryReader(self, topic, dict(offsets))

    async def tenant_spans(self, tenants: Sequence[str]) -> dict[str, dict[int, Span] | TenantFailure]:
        try:
            await self.travel("tenants' spans")
        except LogError as error:
            return dict.fromkeys(tenants, TenantFailure(str(error)))
        found: dict[str, dict[int, Span] | TenantFailure] = {}
        for tenant in tenants:
            topic = TenantTopic(tenant, "tasks")
            spans = {index: Span(each.start, each.end) for index, each in enumerate(self.broker.topics.get(topic, ()))}
            found[tenant] = spans or TenantFailure(f"there is no topic {self.name(topic)}", is_missing=True)
        return found

    def tenant_reader(self) -> "MemoryTenantReader":
        return MemoryTenantReader(self)

    async def writer(self) -> "MemoryWriter":
        await self.travel("fence")
        writer = MemoryWriter(self, self.broker.epoch + 1)
        self.broker.epoch += 1
        of_tenants = [
            topic for topic in self.broker.topics if isinstance(topic, TenantTopic) and topic.kind == "events"
        ]
        for partition in self.partitions_of([*OUTPUTS, "orders", *of_tenants]).values():
            partition.end_transaction()
        self.broker.announce()
        await self.travel("fenced")
        return writer

    async def trim(self, topic: Output, before: int) -> None:
        await self.travel("trim")
        self.broker.trim(topic, before)

    async def show_progress(self, offsets: Mapping[Partition, int]) -> None:
        await self.travel("progress")
        self.broker.progress.update(offsets)

    def partitions_of(self, topics: Sequence[LogTopic]) -> dict[Partition, _Partition]:
        return {
            (topic, index): stored for topic in topics for index, stored in enumerate(self.broker.partitions(topic))
        }


class MemoryReader:
    def __init__(self, log: MemoryLog, topic: LogTopic, offsets: dict[int, int]) -> None:
        self._log = log
        self._topic = topic
        self._offsets = offsets
        self._partitions = log.broker.partitions(topic)

    async def read(self, wait_seconds: float) -> list[Records]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                while not self._behind():
                    await self._log.broker.changed.wait()
        stretches = [
            self._partitions[partition].stretch(partition, offset, READ_RECORDS, READ_BYTES)
            for partition, offset in self._behind()
        ]
        self._offsets.update((stretch.partition, stretch.next) for stretch in stretches)
        await self._log.travel("read")
        return stretches

    async def close(self) -> None:
        """It holds nothing."""

    def _behind(self) -> list[tuple[int, int]]:
        if self._log.broker.partitions(self._topic) is not self._partitions:
            raise LogError(f"{self._topic} was deleted")
        for partition, offset in self._offsets.items():
            if not self._partitions[partition].start <= offset <= self._partitions[partition].end:
                raise LogError(f"{self._topic} does not hold offset {offset}")
        return [(partition, at) for partition, at in self._offsets.items() if at < self._partitions[partition].stable]


class MemoryUnread:
    def __init__(self, stretch: Records) -> None:
        self.end = stretch.next
        self.size = size_of(stretch.values)
        self._partition = stretch.partition
        self._position = 0
        traced = {stretch.offsets[index]: value for index, value in stretch.traceparents.items()}
        self._copy = _Partition(0, self.end, None, stretch.offsets, stretch.values, stretch.timestamps, traced)

    def take(self, records: int, most_bytes: int) -> Records:
        stretch = self._copy.stretch(self._partition, self._position, records, most_bytes)
        self._position = stretch.next
        return stretch


@dataclass
class _Asked:
    partitions: list[_Partition] | None  # the topic that had the name when it was asked for
    offsets: Mapping[int, int]
    most_bytes: int
    told: dict[int, int] = field(default_factory=dict)  # each partition's end


class MemoryTenantReader:
    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self._asked: dict[str, _Asked] = {}

    def ask(self, tenant: str, offsets: Mapping[int, int], most_bytes: int) -> None:
        partitions = self._log.broker.topics.get(TenantTopic(tenant, "tasks"))
        self._asked[tenant] = _Asked(partitions, dict(offsets), most_bytes)

    def forget(self, tenant: str) -> None:
        self._asked.pop(tenant, None)

    async def read(self, wait_seconds: float) -> list[Fetched]:
        news = self._news()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                while not news:
                    await self._log.broker.changed.wait()
                    news = self._news()
        try:
            if news:
                await self._log.travel("tenants' read")
        except LogError as error:
            return [Fetched(*each[:3], failure=TenantFailure(str(error))) for each in news]
        return news

    def close(self) -> None:
        """It holds nothing."""

    def _news(self) -> list[Fetched]:
        news = []
        for tenant, asked in self._asked.items():
            partitions = self._log.broker.topics.get(TenantTopic(tenant, "tasks"))
            for index, offset in asked.offsets.items():
                if partitions is not asked.partitions or not partitions or index >= len(partitions):
                    news.append(Fetched(tenant, index, offset, failure=TenantFailure("deleted", is_missing=True)))
                    continue
                stored = partitions[index]
                if not stored.start <= offset <= stored.end:
                    news.append(Fetched(tenant, index, offset, failure=TenantFailure(f"no offset {offset}")))
                elif offset < stored.stable:
                    unread = MemoryUnread(stored.stretch(index, offset, READ_RECORDS, asked.most_bytes))
                    news.append(Fetched(tenant, index, offset, stored.stable, stored.end, unread))
                elif asked.told.get(index, offset) != stored.end:
                    news.append(Fetched(tenant, index, offset, stored.stable, stored.end))
                asked.told[index] = stored.end
        return news


class MemoryWriter:
    worn_out = False

    def __init__(self, log: MemoryLog, epoch: int) -> None:
        self._log = log
        self._broker = log.broker
        self._epoch = epoch
        self.order_partitions = len(log.broker.partitions("orders"))
        self._partitions = log.partitions_of([*OUTPUTS, "orders"])
        self._sound = True
        self.left_out: dict[str, LeftOut] = {}

    def keep_alive(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # standbys in this process stand still as well

    async def commit(
        self, values: Mapping[Output, Writable], orders: Orders | None = None, tenants: ForTenants | None = None
    ) -> dict[Output, Span]:
        if not self._sound:
            raise LogError("an earlier commit failed")
        self._sound = False
        writes: dict[Partition, Sequence[bytes]] = {(topic, 0): list(each) for topic, each in values.items() if each}
        writes |= {("orders", index): list(records) for index, records in (orders or {}).items()}
        spans = {partition: await self._produce(partition, records) for partition, records in writes.items()}
        for_tenants = self._open_for_tenants(tenants or {})
        await self._step("commit")
        for stored, first, events in for_tenants:
            stored.store(first, events, next(self._broker.timestamps))
            stored.end_transaction()
        for partition, span in spans.items():
            self._partitions[partition].store(span.start, writes[partition], next(self._broker.timestamps))
            self._partitions[partition].end_transaction()
        self._broker.announce()
        await self._log.travel("committed")
        self._sound = True
        return {topic: spans[topic, 0] for topic, records in values.items() if records}

    async def close(self) -> None:
        self._sound = False

    async def _produce(self, partition: Partition, records: Sequence[bytes]) -> Span:
        await self._step("produce")
        stored = self._partitions[partition]
        (topic, index) = partition
        if self._broker.partitions(topic)[index] is not stored or max(map(len, records)) > RECORD_BYTES:
            raise LogError(f"{topic} refused the records")
        stored.open_from, stored.end = span = Span(stored.end, stored.end + len(records))
        return span

    def _open_for_tenants(self, tenants: ForTenants) -> list[tuple[_Partition, int, list[bytes]]]:
        """Take offsets in the tenants' topics that exist. Returns each with its first offset and its events."""
        self.left_out = {}
        opened = []
        for tenant, events in tenants.items():
            topic = TenantTopic(tenant, "events")
            if topic not in self._broker.topics:
                self.left_out[tenant] = LeftOut(len(events), "missing", f"there is no topic {self._log.name(topic)}")
                continue
            stored = self._broker.partitions(topic)[0]
            opened.append((stored, stored.end, list(events)))
            stored.open_from = stored.end
            stored.end += len(events)
        return opened

    async def _step(self, name: str) -> None:
        await self._log.travel(name)
        if self._epoch != self._broker.epoch:
            raise LogError("another worker has taken the lead")
