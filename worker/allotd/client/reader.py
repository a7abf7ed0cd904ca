"""Reads a pool's committed events: on from a place, or backwards. Only what a caller asks for is decoded."""

from collections.abc import AsyncIterator
from typing import Any, Self, get_args

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from allotd.client import topics
from allotd.client.errors import EventsGoneError
from allotd.connection import Connection
from allotd.messages.events import AnyEvent
from allotd.messages.wire import type_of

_STRIDE = 2_000  # offsets that are quicker to read through than to search


class Heading(msgspec.Struct, gc=False):
    """Enough of any event, of a known type or not, to tell whether it matters."""

    type: str
    seq: int
    id: Any = None


read_heading = msgspec.json.Decoder(Heading).decode
read_event = msgspec.json.Decoder(AnyEvent).decode
KNOWN_TYPES = frozenset(map(type_of, get_args(AnyEvent)))


class EventReader:
    """Once it is open, it stands at the end: it will read every event that is not yet committed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._partition = TopicPartition(connection.topic("events"), 0)
        self._consumer = AIOKafkaConsumer(
            **connection.client_arguments(),
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=200,  # a seek waits behind the fetch that is under way
        )

    async def __aenter__(self) -> Self:
        try:
            await topics.start(self._consumer, self._connection)
            await topics.await_topic(self._partition.topic, self._consumer.topics)
            self._consumer.assign([self._partition])
            self._consumer.pause(self._partition)
            self._consumer.seek(self._partition, 0)
            self._start: int = (await self._consumer.beginning_offsets([self._partition]))[self._partition]
            self._end: int = (await self._consumer.end_offsets([self._partition]))[self._partition]
            self._consumer.seek(self._partition, self._end)
            self._consumer.resume(self._partition)
        except BaseException:
            await self._consumer.stop()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._consumer.stop()

    async def poll(self) -> list[bytes]:
        """The next events, or none after a second."""
        return [record.value for record in await self._fetch(1000)]

    async def seek_near(self, seq: int) -> None:
        """Stand at that event or a little before it; at the oldest event, if it is gone."""
        low, high = self._start, self._end
        while high - low > _STRIDE:
            middle = (low + high) // 2
            first = await self._between(middle, high, most=1)
            # Markers and aborted rounds take up offsets too, so a seq gives no offset by arithmetic.
            if first and read_heading(first[0].value).seq <= seq:
                low = first[0].offset
            else:
                high = middle
        self._consumer.seek(self._partition, low)

    async def backwards(self) -> AsyncIterator[list[bytes]]:
        """Stretches of the events from before it was opened, the newest event first."""
        high, stride = self._end, _STRIDE
        while high > self._start:
            low = max(self._start, high - stride)
            yield [record.value for record in reversed(await self._between(low, high))]
            high, stride = low, min(2 * stride, 8 * _STRIDE)

    async def _between(self, low: int, high: int, most: int | None = None) -> list[Any]:
        self._consumer.seek(self._partition, low)
        records: list[Any] = []
        while len(records) != most and await self._consumer.position(self._partition) < high:
            records += [record for record in await self._fetch(50, most) if record.offset < high]
        return records

    async def _fetch(self, wait_ms: int, most: int | None = None) -> list[Any]:
        try:
            fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=most)
        except OffsetOutOfRangeError:
            raise EventsGoneError(f"events were deleted from {self._partition.topic} before they were read") from None
        return list(fetched.get(self._partition, ()))
