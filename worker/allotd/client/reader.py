"""Reads what is committed in one partition of a pool's topics. Only what a caller asks for is decoded."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Container
from typing import Any, Self, TypeVar

import msgspec
from aiokafka import errors

from allotd.client.errors import EventsGoneError
from allotd.connection import Connection, PoolTopic
from allotd.kafka.cluster import EARLIEST, LATEST, LIBRARY_CLIENT_ID, Cluster
from allotd.kafka.consumer import Consumer
from allotd.kafka.patience import MissingTopicError, outlast
from allotd.kafka.producer import partition_of
from allotd.kafka.records import Records

Read = TypeVar("Read")

_STRIDE = 2_000  # offsets that are quicker to read through than to search
_LEAST_HOLD_SECONDS = 0.5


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
        self._topic, self._index, self._key = connection.topic(topic), partition, key
        self._doing = f"read {self._topic}"
        self._consumer: Consumer | None = None

    async def __aenter__(self) -> Self:
        try:
            known = await outlast(lambda: self._cluster.partitions([self._topic]), self._doing)
            self.partitions = len(known[self._topic])
            if self._key is not None:
                self._index = self._partitioner(self._key, self.partitions)
            self.start = await self._offset(EARLIEST)
            self.end = self.position = await self.latest()
        except BaseException:
            self._cluster.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._drop_consumer()
        self._cluster.close()

    async def latest(self) -> int:
        """Where what is committed ends now."""
        return await self._offset(LATEST)

    async def written(self) -> int:
        """Where all that is written ends now. A partition learns of a commit a moment after the writer does."""
        ends = await outlast(lambda: self._cluster.offsets([self._topic], LATEST, committed=False), self._doing)
        return ends[self._topic, self._index]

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
        found = Records(self._index, [], [], [], high)
        while self.position < high and (enough is None or len(found.offsets) < enough):
            more = await self.poll()
            count = sum(offset < high for offset in more.offsets)
            found.offsets += more.offsets[:count]
            found.keys += more.keys[:count]
            found.values += more.values[:count]
            found.timestamps += more.timestamps[:count]
        found.next = min(high, self.position)
        return found

    async def _offset(self, which: int) -> int:
        return await outlast(lambda: self._cluster.offset((self._topic, self._index), which), self._doing)

    async def _read(self, wait_seconds: float) -> Records:
        consumer = self._consumer = self._consumer or Consumer(self._cluster, self._topic, {self._index: self.position})
        consumer.hold_seconds = max(wait_seconds, _LEAST_HOLD_SECONDS)
        try:
            stretches = await consumer.read(wait_seconds)
        except errors.KafkaError:
            self._drop_consumer()
            raise
        self.position = consumer.positions[self._index]
        return stretches[0] if stretches else Records(self._index, [], [], [], self.position)

    def _drop_consumer(self) -> None:
        if self._consumer:
            self._consumer.close()
            self._consumer = None


class EventReader:
    """A pool's events: on from a place, or backwards. Once it is open, it stands at the end."""

    def __init__(self, connection: Connection) -> None:
        self._reader = TopicReader(connection, "events")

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
        low, high = self._reader.start, self._reader.end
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
        self, keys: Container[bytes] | None, until: float = math.inf
    ) -> AsyncGenerator[list[bytes], None]:
        """Stretches of the events from before it was opened, the newest first. Those with other keys are left out.

        They begin with the last event up to the time `until`, or a little after it.
        """
        start, high, stride = self._reader.start, self._reader.end, _STRIDE
        if until < math.inf:
            _, high = await self._narrow(lambda value: _read_stamp(value).time <= until)
        while high > start:
            low = max(start, high - stride)
            records = await self._reader.between(low, high)
            newest_first = zip(reversed(records.keys), reversed(records.values), strict=True)
            yield [value for key, value in newest_first if value and (keys is None or not key or key in keys)]
            high, stride = low, min(2 * stride, 8 * _STRIDE)
