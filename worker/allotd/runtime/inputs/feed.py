"""One input topic, drained into a queue that is bounded in messages and bytes."""

import asyncio
import math
from array import array
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from allotd.journal.entries import Cursor, message_checksum
from allotd.kafka.records import Records
from allotd.logs import logger
from allotd.messages.codes import Topic
from allotd.messages.commands import Command, Rejection
from allotd.messages.decode import Decoder
from allotd.runtime.inputs.decoding import decode_records
from allotd.runtime.inputs.watermark import Offsets, Watermark
from allotd.runtime.log import Log, LogError, LogReader, Partition
from allotd.runtime.recovery.gaps import find_input_gaps
from allotd.runtime.settings import Settings
from allotd.runtime.status import InputLag

_WAIT_SECONDS = 1
_STALL_WARNING_SECONDS = 10
_NEXT_WARNING_SECONDS = 60
STALL_SECONDS = 1  # a transaction that ends sooner is just a producer at work
# In a longer pause between reads, the topic could have been made again and filled, with no error to show it.
TRUSTED_PAUSE_SECONDS = 3


@dataclass(eq=False)
class PartitionQueue:
    """One partition's queue, as parallel lists. Only the commands are objects, which are slow to visit and to free."""

    origin: str  # the topic's full name
    applied: Cursor  # before the queue
    fetched: Cursor  # after it
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    timestamps: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: list[int] = field(default_factory=list)
    values: bytearray = field(default_factory=bytearray)  # joined
    commands: list[Command | Rejection] = field(default_factory=list)
    sent_after: float = 0.0  # no message that is offered was sent before this, whatever its producer's clock says
    sent_checksums: dict[int, int] = field(default_factory=dict)  # by offset, where a value is not as it was sent
    kinds: set[type] = field(default_factory=set)  # in a tenant's: of all its commands since it was last empty

    def extend(self, records: Records, commands: list[Command | Rejection], decoded: list[bytes | None]) -> None:
        """`decoded` are the values that the commands were made from."""
        values = [value or b"" for value in decoded]
        for index in records.traceparents:
            checksum = message_checksum(records.values[index], records.timestamps[index])
            self.sent_checksums[records.offsets[index]] = checksum
        self.offsets.fromlist(records.offsets)
        self.timestamps.fromlist(records.timestamps)
        self.sizes += map(len, values)
        self.values += b"".join(values)
        self.commands += commands
        self.fetched = self._cursor(len(self.offsets), records.next)

    def count_before(self, offset: int) -> int:
        return bisect_left(self.offsets, offset)

    def value(self, index: int) -> bytes:
        start = sum(self.sizes[:index])
        return bytes(self.values[start : start + self.sizes[index]])

    def first_values(self, count: int) -> bytes:
        return bytes(memoryview(self.values)[: sum(self.sizes[:count])])

    def cursor_after(self, count: int) -> Cursor:
        if count == len(self.offsets):
            return self.fetched
        return self._cursor(count, self.offsets[count]) if count else self.applied

    def drop(self, count: int) -> None:
        self.applied = self.cursor_after(count)
        if self.sent_checksums:
            for offset in self.offsets[:count]:
                self.sent_checksums.pop(offset, None)
        del self.values[: sum(self.sizes[:count])]
        del self.offsets[:count], self.timestamps[:count], self.sizes[:count], self.commands[:count]
        if not self.commands:
            self.kinds.clear()

    def _cursor(self, count: int, after: int) -> Cursor:
        last = self.applied.last
        checksum = self.applied.checksum
        if count:
            last = self.offsets[count - 1]
            checksum = message_checksum(self.value(count - 1), self.timestamps[count - 1])
            checksum = self.sent_checksums.get(last, checksum)
        return Cursor(self.applied.topic, self.applied.partition, after, last, checksum, self.applied.tenant)


Offer = tuple[PartitionQueue, int]  # the first so many messages of a queue


def first_of(offers: Iterable[Offer], total: int) -> Iterator[Offer]:
    """Each queue, and how many of the first `total` messages are its."""
    for queue, count in offers:
        share = min(count, total)
        total -= share
        yield queue, share


class StallWarnings:
    """Logs the open transactions that have held an input back for long, and then only now and again."""

    def __init__(self) -> None:
        self._warned_at: dict[str, float] = {}

    def note(self, topic: str, stalled_seconds: float, open_transactions: Offsets) -> None:
        now = asyncio.get_running_loop().time()
        warned_lately = now < self._warned_at.get(topic, -math.inf) + _NEXT_WARNING_SECONDS
        if stalled_seconds < _STALL_WARNING_SECONDS or warned_lately:
            return
        self._warned_at[topic] = now
        for partition, offset in open_transactions.items():
            source = {"topic": topic, "partition": partition, "offset": offset}
            logger.warning("a producer's open transaction holds input back", **source)


class Feed:
    """`led_until` is when the pool last had a leader."""

    def __init__(self, log: Log, topic: Topic, cursors: list[Cursor], settings: Settings, led_until: float) -> None:
        self.topic = topic
        self.ends: dict[int, int] = {}  # of what is readable, by partition, as last seen
        self.watermark = Watermark(led_until)
        self.queues: dict[int, PartitionQueue] = {}
        self._resume = {cursor.partition: cursor for cursor in cursors if cursor.topic == topic}
        self._log = log
        self._settings = settings
        self._decoder = Decoder()
        self._room = asyncio.Event()
        self._widened = False
        self._failed = False  # the last read did

    @property
    def queued(self) -> int:
        return sum(len(queue.offsets) for queue in self.queues.values())

    @property
    def queued_bytes(self) -> int:
        return sum(len(queue.values) for queue in self.queues.values())

    @property
    def full(self) -> bool:
        return self.queued >= self._settings.queue_messages or self.queued_bytes >= self._settings.queue_bytes

    @property
    def applied(self) -> Offsets:
        return {index: queue.applied.next for index, queue in self.queues.items()}

    @property
    def is_behind(self) -> bool:
        """Whether more messages could be read than the queue holds."""
        return self.full or self._count_unread(self.ends) >= self._settings.queue_messages

    def has_fetched(self, ends: Offsets) -> bool:
        return all(self.queues[index].fetched.next >= end for index, end in ends.items())

    def note_readable(self, ends: Mapping[Partition, int]) -> None:
        """Take in where what is readable ends, and take up the partitions that are new."""
        for index, end in sorted(self._own(ends).items()):
            if index not in self.queues:
                cursor = self._resume.get(index) or Cursor(self.topic, index, 0)
                self.queues[index] = PartitionQueue(self._log.name(self.topic), cursor, cursor)
                self._widened = True
            self.ends[index] = max(end, self.ends.get(index, 0))

    def note_written(self, time: float, ends: Mapping[Partition, int]) -> None:
        """Take in where the topic ended at a time, with what is uncommitted."""
        self.watermark.note(time, self._own(ends))
        self.watermark.advance(self.applied)

    def note_taken(self) -> None:
        """A round has taken messages from the queues."""
        self.watermark.advance(self.applied)
        self._room.set()

    def lag(self, now: float) -> InputLag:
        """As of a time just before `ends` were asked for."""
        held_seconds = self.watermark.seconds_beyond(self.ends, now)
        is_stalled = held_seconds >= STALL_SECONDS
        unread = self._count_unread(self.watermark.ends if is_stalled else self.ends)
        return InputLag(
            lag=unread,
            lag_seconds=max(0.0, self.watermark.seconds_beyond(self.applied, now)) if unread else 0.0,
            stalled_seconds=held_seconds if is_stalled else 0.0,
            queued=self.queued,
            queued_bytes=self.queued_bytes,
        )

    def open_transactions(self) -> Offsets:
        """Where the oldest begins, in each partition that has one."""
        return {index: end for index, end in self.ends.items() if end < self.watermark.ends.get(index, 0)}

    async def run(self, before_queueing: Callable[[], Awaitable[None]], after_queueing: Callable[[], None]) -> None:
        """Fetch and decode for ever. Most of it happens while the round before is being committed."""
        while True:
            self._widened = False
            offsets = {index: queue.fetched.next for index, queue in self.queues.items()}
            reader = await self._log.reader(self.topic, offsets)
            try:
                while (stretches := await self._read(reader)) is not None:
                    if stretches:
                        await before_queueing()
                        for stretch in stretches:
                            values, commands = decode_records(self._decoder, stretch, self.topic)
                            self.queues[stretch.partition].extend(stretch, commands, values)
                        after_queueing()
            finally:
                await reader.close()
            cursors = [queue.fetched for queue in self.queues.values()]
            if gaps := await find_input_gaps(self._log, self.topic, cursors, await self._log.spans([self.topic])):
                raise LogError(gaps[0].description)

    def _own(self, ends: Mapping[Partition, int]) -> Offsets:
        return {index: end for (topic, index), end in ends.items() if topic == self.topic}

    def _count_unread(self, ends: Offsets) -> int:
        applied = self.applied
        return sum(max(0, end - applied.get(index, 0)) for index, end in ends.items())

    async def _read(self, reader: LogReader) -> list[Records] | None:
        """What comes next, once there is room; None if the reader must be made again."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        while self.full:
            self._room.clear()
            await self._room.wait()
        if self._widened:
            return None
        try:
            stretches = await reader.read(_WAIT_SECONDS)
        except LogError:
            # One failure is most likely a partition's change of leader, which need not end the term.
            if self._failed:
                raise
            self._failed = True
            return None
        self._failed = False
        return stretches if loop.time() - started < TRUSTED_PAUSE_SECONDS else None
