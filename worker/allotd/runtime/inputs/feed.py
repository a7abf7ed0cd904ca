"""One input topic, drained into a queue that is bounded in messages and bytes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from allotd.journal.entries import Cursor, message_checksum
from allotd.kafka.records import UNPACKED_BYTES, Records, size_of
from allotd.messages.codes import Topic
from allotd.messages.commands import Command, Rejection
from allotd.messages.decode import Decoder
from allotd.runtime.log import Log, LogError, LogReader, Partition
from allotd.runtime.recovery.gaps import find_input_gaps
from allotd.runtime.settings import Settings

_WAIT_SECONDS = 1
# In a longer pause between reads, the topic could have been made again and filled, with no error to show it.
_TRUSTED_PAUSE_SECONDS = 3


@dataclass(eq=False)
class PartitionQueue:
    """One partition's queue, as parallel lists."""

    origin: str  # the topic's full name
    applied: Cursor  # before the queue
    fetched: Cursor  # after it
    offsets: list[int] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)
    commands: list[Command | Rejection] = field(default_factory=list)
    size: int = 0

    def extend(self, records: Records, commands: list[Command | Rejection]) -> None:
        self.offsets += records.offsets
        self.values += records.values
        self.timestamps += records.timestamps
        self.commands += commands
        self.size += size_of(records.values)
        self.fetched = self._cursor(len(self.offsets), records.next)

    def cursor_after(self, count: int) -> Cursor:
        if count == len(self.offsets):
            return self.fetched
        return self._cursor(count, self.offsets[count]) if count else self.applied

    def drop(self, count: int) -> None:
        self.applied = self.cursor_after(count)
        self.size -= self.size if count == len(self.offsets) else size_of(self.values[:count])
        del self.offsets[:count], self.values[:count], self.timestamps[:count], self.commands[:count]

    def _cursor(self, count: int, after: int) -> Cursor:
        last, checksum = self.applied.last, self.applied.checksum
        if count:
            last = self.offsets[count - 1]
            checksum = message_checksum(self.values[count - 1], self.timestamps[count - 1])
        return Cursor(self.applied.topic, self.applied.partition, after, last, checksum)


class Feed:
    def __init__(self, log: Log, topic: Topic, cursors: list[Cursor], settings: Settings) -> None:
        self.topic = topic
        self.queues: dict[int, PartitionQueue] = {}
        self._resume = {cursor.partition: cursor for cursor in cursors if cursor.topic == topic}
        self._log, self._settings = log, settings
        self._decoder = Decoder()
        self._room = asyncio.Event()
        self._widened = False
        self._failed = False  # the last read did

    @property
    def queued(self) -> int:
        return sum(len(queue.offsets) for queue in self.queues.values())

    @property
    def queued_bytes(self) -> int:
        return sum(queue.size for queue in self.queues.values())

    @property
    def full(self) -> bool:
        return self.queued >= self._settings.queue_messages or self.queued_bytes >= self._settings.queue_bytes

    def has_fetched(self, ends: Mapping[Partition, int]) -> bool:
        return all(queue.fetched.next >= ends.get((self.topic, index), 0) for index, queue in self.queues.items())

    def notice(self, ends: Mapping[Partition, int]) -> None:
        """Take up the partitions that are new to it."""
        while (self.topic, index := len(self.queues)) in ends:
            cursor = self._resume.get(index) or Cursor(self.topic, index, 0)
            self.queues[index] = PartitionQueue(self._log.name(self.topic), cursor, cursor)
            self._widened = True

    def made_room(self) -> None:
        self._room.set()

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
                            self.queues[stretch.partition].extend(stretch, self._decode(stretch))
                        after_queueing()
            finally:
                await reader.close()
            cursors = [queue.fetched for queue in self.queues.values()]
            if gaps := await find_input_gaps(self._log, self.topic, cursors, await self._log.spans([self.topic])):
                raise LogError(gaps[0].description)

    def _decode(self, stretch: Records) -> list[Command | Rejection]:
        commands = self._decoder.decode_all(stretch.values, self.topic)
        for first, last in stretch.oversized.items():
            limit = f"unpacks to more than {UNPACKED_BYTES >> 20} MiB"
            message = f"the batch at offsets {first} to {last} {limit}, so none of it was read: send smaller batches"
            commands[stretch.offsets.index(first)] = Rejection("TOO_LARGE", message)
        return commands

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
        return stretches if loop.time() - started < _TRUSTED_PAUSE_SECONDS else None
