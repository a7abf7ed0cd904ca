"""Reads what is committed in one partition of a pool's topics. Only what a caller asks for is decoded."""

import math
from bisect import bisect_left
from collections.abc import AsyncGenerator, Awaitable, Callable, Container
from typing import Any, Self, TypeVar

import msgspec
from aiokafka import errors

from allotd.answers.whereabouts import Span, Whereabouts
from allotd.client.errors import EventsGoneError
from allotd.connection import Connection, PoolTopic
from allotd.kafka.cluster import EARLIEST, LATEST, LIBRARY_CLIENT_ID, Cluster
from allotd.kafka.consumer import PARTITION_BYTES, Consumer
from allotd.kafka.patience import MissingTopicError, outlast
from allotd.kafka.producer import partition_of
from allotd.kafka.records import Records

Read = TypeVar("Read")

_STRIDE = 2_000  # offsets that are quicker to read through than to search
_LEAST_HOLD_SECONDS = 0.5
_FIRST_FETCH_BYTES = 32 << 10  # after a seek, since a few records are often all that is wanted there
_LONGEST_ROUND = 50_000  # events, about
_STAMP_SECONDS = 0.005  # by which a round's time, which is rounded up, may be after its records' timestamps


class Heading(msgspec.Struct, gc=False):
    """Enough of any event, of a known type or not, to tell whether it matters."""

    type: str
    seq: int
    id: Any = None


class Stamp(msgspec.Struct, gc=False):
    seq: int
    time: float


read_heading = msgspec.json.Decoder(Heading).decode
_read_stamp = msgspec.json.Decoder(Stamp).decode


def key_of(id: str) -> bytes:
    """The Kafka key of the events about this work. Other events have none, and nor have an earlier release's."""
    return id.partition("/")[0].encode()


async def read_or_miss(read: Callable[[], Awaitable[Read]], topic: str) -> Read:
    """Waits out an outage. Raises EventsGoneError if what was to be read is no longer there."""
    try:
        return await outlast(read, f"read {topic}")
    except errors.OffsetOutOfRangeError:
        raise EventsGoneError(f"events were deleted from {topic} before they were read") from None
    except MissingTopicError:
        raise EventsGoneError(f"{topic} has been deleted") from None


class TopicReader:
    """Once it is open, it stands at the end: it will read every record that is not yet committed.

    It waits out any outage of Kafka. So does opening it. If there is a `key`, the `partitioner` chooses the partition
    from that and the number of partitions; by default it does so as `MessageWriter` does.
    """

    def __init__(
        self,
        connection: Connection,
        topic: PoolTopic,
        partition: int = 0,
        *,
        key: bytes | None = None,
        partitioner: Callable[[bytes, int], int] = partition_of,
    ) -> None:
        self.start = self.end = self.position = 0  # the first two are as they were when it was opened
        self.partitions = 0  # how many the topic had then
        self._partitioner = partitioner
        self._cluster = Cluster(connection, LIBRARY_CLIENT_ID)
        self._topic = connection.topic(topic)
        self.partition = partition
        self._key = key
        self._doing = f"read {self._topic}"
        self._consumer: Consumer | None = None

    async def __aenter__(self) -> Self:
        try:
            known = await outlast(lambda: self._cluster.partitions([self._topic]), self._doing)
            self.partitions = len(known[self._topic])
            if self._key is not None:
                self.partition = self._partitioner(self._key, self.partitions)
            self.start = await self._offset(EARLIEST)
            self.end = self.position = await self.latest()
        except BaseException:
            self._cluster.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._drop_consumer()
        self._cluster.close()

    async def count_partitions(self) -> int:
        """How many the topic has by now."""
        return await outlast(lambda: self._cluster.count_partitions(self._topic), self._doing)

    async def latest(self) -> int:
        """Where what is committed ends now."""
        return await self._offset(LATEST)

    async def written(self) -> int:
        """Where all that is written ends now. A partition learns of a commit a moment after the writer does."""
        ends = await outlast(lambda: self._cluster.offsets([self._topic], LATEST, committed=False), self._doing)
        return ends[self._topic, self.partition]

    async def offset_at(self, time: float) -> int:
        """Of the first record whose timestamp, by its writer's clock, is no earlier; or else the end."""
        offset = await self._offset(max(0, math.floor(time * 1000)))
        return self.end if offset < 0 else min(offset, self.end)

    def seek(self, offset: int) -> None:
        if offset != self.position:
            self._drop_consumer()
            self.position = offset

    async def poll(self, wait_seconds: float = 1) -> Records:
        """The next records, or none after the wait. In an outage it returns only once Kafka is back."""
        return await read_or_miss(lambda: self._read(wait_seconds), self._topic)

    async def between(self, low: int, high: int, enough: int | None = None) -> Records:
        """The records from one offset up to another, or the first of them once there are `enough`."""
        self.seek(low)
        found = Records(self.partition, [], [], [], high)
        while self.position < high and (enough is None or len(found.offsets) < enough):
            more = await self.poll()
            count = bisect_left(more.offsets, high)
            found.offsets += more.offsets[:count]
            found.keys += more.keys[:count]
            found.values += more.values[:count]
            found.timestamps += more.timestamps[:count]
        found.next = min(high, self.position)
        return found

    async def _offset(self, which: int) -> int:
        return await outlast(lambda: self._cluster.offset((self._topic, self.partition), which), self._doing)

    async def _read(self, wait_seconds: float) -> Records:
        consumer = self._consumer
        if consumer is None:
            consumer = self._consumer = Consumer(self._cluster, self._topic, {self.partition: self.position})
            consumer.partition_bytes = _FIRST_FETCH_BYTES
        consumer.hold_seconds = max(wait_seconds, _LEAST_HOLD_SECONDS)
        try:
            stretches = await consumer.read(wait_seconds)
        except errors.KafkaError:
            self._drop_consumer()
            raise
        self.position = consumer.positions[self.partition]
        consumer.partition_bytes = min(2 * consumer.partition_bytes, PARTITION_BYTES)
        return stretches[0] if stretches else Records(self.partition, [], [], [], self.position)

    def _drop_consumer(self) -> None:
        if self._consumer:
            self._consumer.close()
            self._consumer = None


class EventReader:
    """A pool's events: on from a place, or backwards. Once it is open, it stands at the end."""

    def __init__(self, connection: Connection) -> None:
        self._reader = TopicReader(connection, "events")
        self.unbroken_since = math.inf  # the time of the oldest event up to which `backwards` has passed over none
        self.has_passed_over_some = False

    async def __aenter__(self) -> Self:
        await self._reader.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._reader.__aexit__()

    @property
    def has_lost_events(self) -> bool:
        """Whether Kafka had deleted any when it was opened."""
        return self._reader.start > 0

    async def poll(self) -> Records:
        """The next events, or none after a second."""
        return await self._reader.poll()

    async def seek_near(self, seq: int) -> None:
        """Stand at that event or a little before it; at the oldest event, if it is gone."""
        self._reader.seek((await self._narrow(lambda value: read_heading(value).seq <= seq))[0])

    async def oldest(self) -> Stamp | None:
        """Of the first event that Kafka still has."""
        found = await self._reader.between(self._reader.start, self._reader.end, enough=1)
        return _read_stamp(found.values[0] or b"") if found.offsets else None

    async def _narrow(self, is_early: Callable[[bytes], bool]) -> tuple[int, int]:
        """Two offsets, close together, between which the early events end."""
        low = self._reader.start
        high = self._reader.end
        while high - low > _STRIDE:
            middle = (low + high) // 2
            found = await self._reader.between(middle, high, enough=1)
            # Markers and aborted rounds take up offsets too, so a seq gives no offset by arithmetic.
            if found.offsets and is_early(found.values[0] or b""):
                low = found.offsets[0]
            else:
                high = middle
        return low, high

    async def backwards(
        self,
        keys: Container[bytes] | None,
        until: float = math.inf,
        guide: Callable[[], Awaitable[Whereabouts | None]] | None = None,
    ) -> AsyncGenerator[list[bytes], None]:
        """Stretches of the events from before it was opened, the newest first. Those with other keys are left out.

        They begin with the last event up to the time `until`, or a little after it. After each stretch the `guide` is
        asked, and once it has told where the wanted events are, only those places are read.
        """
        high = self._reader.end
        if until < math.inf:
            _, high = await self._narrow(lambda value: _read_stamp(value).time <= until)
        async for records, low in self._stretches_before(high):
            if records.values:
                self.unbroken_since = _time_of(records, 0)
            yield _with_keys(records, keys)[::-1]
            if guide and low > self._reader.start and (whereabouts := await guide()):
                self.has_passed_over_some = True
                unread = [span for span in whereabouts.spans if span[0] <= self.unbroken_since]
                async for values in self._in_spans(unread, low, keys):
                    yield values
                return

    async def _stretches_before(self, high: int) -> AsyncGenerator[tuple[Records, int], None]:
        """The newest first, each with the offset at which it begins."""
        stride = _STRIDE
        while high > self._reader.start:
            low = max(self._reader.start, high - stride)
            yield await self._reader.between(low, high), low
            high = low
            stride = min(2 * stride, 8 * _STRIDE)

    async def _in_spans(
        self, spans: list[Span], high: int, keys: Container[bytes] | None
    ) -> AsyncGenerator[list[bytes], None]:
        """As `backwards`, for the events at these times that lie before an offset."""
        unplaced = [end for start, end in spans if not start]
        for guess, span in reversed(await self._guessed([span for span in spans if span[0]])):
            values, high = await self._read_span(span, min(guess, high), high, keys)
            yield values[::-1]
        oldest = await self.oldest() if unplaced else None
        if oldest and oldest.time <= unplaced[0]:
            _, end = await self._narrow(lambda value: _read_stamp(value).time <= unplaced[0])
            async for records, _ in self._stretches_before(min(end, high)):
                yield _with_keys(records, keys)[::-1]

    async def _guessed(self, spans: list[Span]) -> list[tuple[int, Span]]:
        """Each span after the offset at which it probably begins. Those that are close together become one."""
        guessed: list[tuple[int, Span]] = []
        last = -math.inf
        for start, end in spans:
            offset = await self._reader.offset_at(start - _STAMP_SECONDS)
            if offset - last < _STRIDE:
                offset_before, (start_before, _) = guessed.pop()
                guessed.append((offset_before, (start_before, end)))
            else:
                # With the event before it, and that round's marker, which show that nothing is missed.
                guessed.append((max(self._reader.start, offset - 2), (start, end)))
            last = offset
        return guessed

    async def _read_span(
        self, span: Span, guess: int, high: int, keys: Container[bytes] | None
    ) -> tuple[list[bytes], int]:
        """The events of a span, in order and with a few around them, and the offset at which they begin.

        Timestamps are by the leader's machine, whose clock may differ from the pool's. So a guess must prove right.
        """
        start, end = span
        reader = self._reader
        values: list[bytes] = []
        low = guess
        may_be_late = low > reader.start
        is_searched = False
        reader.seek(low)
        while reader.position < high or may_be_late:
            records = await reader.between(reader.position, high, enough=1)
            is_late = may_be_late and (not records.values or _time_of(records, 0) >= start)
            is_early = bool(records.values) and _time_of(records, -1) < start and records.next - low > _LONGEST_ROUND
            may_be_late = False
            if (is_late or is_early) and not is_searched:
                low = min(high, (await self._narrow(lambda value: _read_stamp(value).time < start))[0])
                values = []
                is_searched = True
                reader.seek(low)
                continue
            values += _with_keys(records, keys)
            if records.values and _time_of(records, -1) > end:
                break
        return values, low


def _time_of(records: Records, index: int) -> float:
    return _read_stamp(records.values[index] or b"").time


def _with_keys(records: Records, keys: Container[bytes] | None) -> list[bytes]:
    each = zip(records.keys, records.values, strict=True)
    return [value for key, value in each if value and (keys is None or not key or key in keys)]
