"""Sends messages to a pool, and reads the worker's answers.

The answers come from the journal, because it alone tells how far the inputs have been read, and whether anybody leads.
"""

import asyncio
import itertools
from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field

from allotd.cli.common.printing import say
from allotd.client.writer import EncodedMessage, MessageWriter, Position, with_topic_and_key
from allotd.connection import CannotRunError, Connection, PoolTopic
from allotd.journal.entries import Round
from allotd.messages.commands import Rejection
from allotd.runtime.kafka.errors import attempt
from allotd.runtime.kafka.log import KafkaLog
from allotd.runtime.log import JOURNAL, Log, LogError
from allotd.runtime.recovery.reading import Stored, open_entries

# A leader writes twice a second, and by default a standby replaces one that has been silent for 8 s.
SILENCE_SECONDS = 12.0
STARTUP_SECONDS = 4.0  # for a worker that was started a moment ago to make its pool's topics
_WORTH_MENTIONING_SECONDS = 3.0
_POLL_SECONDS = 0.05
_WINDOW = 10_000  # messages that are in memory at once
_STUCK_SECONDS = 60  # after which a command gives up, where a program would wait out the outage


class NoLeaderError(CannotRunError):
    def __init__(self, log: Log) -> None:
        super().__init__(f"no worker leads this pool: nothing is being written to {log.name('journal')}")


@dataclass
class _SentToPartition:
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    indexes: "array[int]" = field(default_factory=lambda: array("q"))  # of the same messages, among all that were sent


class Delivery:
    """Some messages on their way to the worker."""

    def __init__(self) -> None:
        self.sent = 0
        self.rejections: dict[int, Rejection] = {}  # by the message's index
        self._unread: dict[tuple[PoolTopic, int], _SentToPartition] = {}

    async def send(self, connection: Connection, values: Iterable[bytes]) -> None:
        """Write messages that the decoder accepts. Each run of them to one topic is stored before the next is sent."""
        runs = itertools.groupby(map(with_topic_and_key, values), key=lambda message: message.topic)
        try:
            async with MessageWriter(connection) as writer:
                for topic, run in runs:
                    while window := list(itertools.islice(run, _WINDOW)):
                        self._note_sent(topic, await _write(writer, window, connection.topic(topic)))
        except (CannotRunError, LogError) as error:
            if not self.sent:
                raise
            raise CannotRunError(f"{error}; the first {self.sent:,} messages were sent, and perhaps more") from None

    async def await_answers(self, entries: AsyncGenerator[Stored]) -> None:
        """`entries` must begin before the first message was sent."""
        while self._unread:
            if isinstance(entry := (await anext(entries)).entry, Round):
                self._note_answers(entry)

    def _note_sent(self, topic: PoolTopic, positions: list[Position]) -> None:
        for _, partition, offset in positions:
            sent = self._unread.get((topic, partition))
            if sent is None:
                sent = self._unread[topic, partition] = _SentToPartition()
            sent.offsets.append(offset)
            sent.indexes.append(self.sent)
            self.sent += 1

    def _note_answers(self, round: Round) -> None:
        for topic, partition, offset, rejection in round.rejections():
            if sent := self._unread.get((topic, partition)):
                at = bisect_left(sent.offsets, offset)
                if at < len(sent.offsets) and sent.offsets[at] == offset:
                    self.rejections[sent.indexes[at]] = rejection
        for cursor in round.cursors:
            if cursor.tenant is not None:
                continue
            if (sent := self._unread.get((cursor.topic, cursor.partition))) and cursor.next > sent.offsets[-1]:
                del self._unread[cursor.topic, cursor.partition]


async def _write(writer: MessageWriter, messages: list[EncodedMessage], topic: str) -> list[Position]:
    """Write to one topic, with Kafka's errors put in words for a person."""
    try:
        with attempt(f"write to {topic}"):
            return await writer.write(*messages, patience=_STUCK_SECONDS)
    except TimeoutError:
        raise LogError(f"could not write to {topic}: no broker took anything for {_STUCK_SECONDS} s") from None


async def follow_journal(log: Log, start: int) -> AsyncGenerator[Stored]:
    """Each entry from an offset on, as it is written. Raises `NoLeaderError` when they stop coming."""
    clock, end = asyncio.get_running_loop().time, start
    async with open_entries(log, "journal", start) as reader:
        heard, has_said_so = clock(), False
        while True:
            asked, known, end = clock(), end, max(end, (await log.ends(["journal"]))[JOURNAL])
            if end > known:
                async for stored in reader.entries(end):
                    yield stored
                heard = clock()
            elif asked - heard > SILENCE_SECONDS:
                raise NoLeaderError(log)
            else:
                if asked - heard > _WORTH_MENTIONING_SECONDS and not has_said_so:
                    say("waiting for a worker to take the lead")
                    has_said_so = True
                await asyncio.sleep(_POLL_SECONDS)


async def await_topics(log: KafkaLog, topics: Iterable[PoolTopic]) -> bool:
    """Whether they exist, or come to within a moment. It asks about no others, since a producer may not."""
    names, clock = [log.name(topic) for topic in topics], asyncio.get_running_loop().time
    give_up = clock() + STARTUP_SECONDS
    while await log.admin.existing(names) != names:
        if clock() > give_up:
            return False
        await asyncio.sleep(4 * _POLL_SECONDS)
    return True
