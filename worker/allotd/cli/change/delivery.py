"""Sends messages to a pool, and learns the worker's answers.

A question shows when the worker has read them, and the events then have its rejections. If no worker answers
questions, whoever may read the journal sees there how far the inputs have been read, and whether anybody leads.
"""

import asyncio
import itertools
from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import msgspec

from allotd.cli.common.live_questions import OPERATORS_PATIENCE_SECONDS, LiveQuestions, open_questions
from allotd.cli.common.printing import say
from allotd.client.asking import SILENCE_SECONDS, Asker, NoAnswerError
from allotd.client.decoding import read_event
from allotd.client.errors import EventsGoneError
from allotd.client.reader import TopicReader
from allotd.client.writer import EncodedMessage, MessageWriter, Position, with_topic_and_key
from allotd.connection import CannotRunError, Connection
from allotd.journal.entries import Round
from allotd.messages import wire
from allotd.messages.events import MessageRejected
from allotd.runtime.kafka.errors import attempt
from allotd.runtime.kafka.log import KafkaLog, open_log
from allotd.runtime.log import JOURNAL, Log, LogError, LogTopic
from allotd.runtime.recovery.reading import Stored, open_entries

STARTUP_SECONDS = 4.0  # for a worker that was started a moment ago to make its pool's topics
_WORTH_MENTIONING_SECONDS = 3.0
_POLL_SECONDS = 0.05
_WINDOW = 10_000  # messages that are in memory at once
_STUCK_SECONDS = 60  # after which a command gives up, where a program would wait out the outage
_REJECTION_START = b'{"type":"message.rejected"'

Ends = dict[str, dict[int, int]]  # by input, and then by partition


class NoLeaderError(NoAnswerError):
    def __init__(self, log: Log) -> None:
        super().__init__(f"no worker leads this pool: nothing is being written to {log.name('journal')}")


class Outgoing(NamedTuple):
    tenant: str | None  # whose topic it goes to
    value: bytes  # which the decoder accepts


@dataclass
class _SentToPartition:
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    indexes: "array[int]" = field(default_factory=lambda: array("q"))  # of the same messages, among all that were sent


class Delivery:
    """Some messages on their way to the worker."""

    def __init__(self, connection: Connection) -> None:
        self.sent = 0
        self.ends: dict[str | None, Ends] = {}  # of what was sent, by tenant
        self._connection = connection
        self._partitions: dict[tuple[str | None, int | None], _SentToPartition] = {}  # by the topic's name

    async def send(self, messages: Iterable[Outgoing]) -> None:
        """Each run of them to one topic is stored before the next is sent."""
        routed = ((message.tenant, with_topic_and_key(message.value)) for message in messages)
        try:
            async with MessageWriter(self._connection) as own_writer:
                writers = {self._connection.tenant: own_writer}
                for (tenant, topic), run in itertools.groupby(routed, key=lambda pair: (pair[0], pair[1].topic)):
                    if tenant is not None and tenant not in writers:
                        writers[tenant] = own_writer.for_tenant(tenant)
                    name = self._connection.for_tenant(tenant).topic(topic)
                    while window := [record for _, record in itertools.islice(run, _WINDOW)]:
                        self._note_sent(tenant, topic, await _write(writers[tenant], window, name))
        except (CannotRunError, LogError) as error:
            if not self.sent:
                raise
            raise CannotRunError(f"{error}; the first {self.sent:,} messages were sent, and perhaps more") from None

    def index_of(self, rejection: MessageRejected) -> int | None:
        """Which of the messages it is about, if any."""
        source = rejection.source
        sent = self._partitions.get((source.topic, source.partition))
        if sent is None or source.offset is None:
            return None
        at = bisect_left(sent.offsets, source.offset)
        return sent.indexes[at] if at < len(sent.offsets) and sent.offsets[at] == source.offset else None

    def _note_sent(self, tenant: str | None, topic: str, positions: list[Position]) -> None:
        ends = self.ends.setdefault(tenant, {}).setdefault(topic, {})
        for name, partition, offset in positions:
            sent = self._partitions.get((name, partition))
            if sent is None:
                sent = self._partitions[name, partition] = _SentToPartition()
            sent.offsets.append(offset)
            sent.indexes.append(self.sent)
            ends[partition] = offset + 1
            self.sent += 1


class Answers:
    """What the worker does from the moment that this was opened."""

    def __init__(self, connection: Connection, log: KafkaLog, events: TopicReader, journal_start: int | None) -> None:
        self.connection = connection
        self.log = log
        self._events = events
        self._journal_start = journal_start  # None if this user may not read the journal

    @property
    def may_read_journal(self) -> bool:
        return self._journal_start is not None

    async def exchange(self, messages: Iterable[wire.Message]) -> dict[int, MessageRejected]:
        """Send messages, and return once the worker has answered them all."""
        delivery = Delivery(self.connection)
        await delivery.send(Outgoing(self.connection.tenant, msgspec.json.encode(each)) for each in messages)
        try:
            return await self.rejections(delivery)
        except NoAnswerError as error:
            raise CannotRunError(f"{error}. What was sent takes effect once a worker runs") from None

    async def rejections(self, delivery: Delivery) -> dict[int, MessageRejected]:
        """By the message's index, once the worker has read them all."""
        for tenant, ends in delivery.ends.items():
            await self.until_read(tenant, ends)
        found = {}
        async for rejection in self._new_rejections():
            index = delivery.index_of(rejection)
            if index is not None:
                found[index] = rejection
        return found

    async def until_read(self, tenant: str | None, ends: Ends) -> None:
        """Raises `NoAnswerError` if no worker leads."""
        journal_start = self._journal_start if tenant is None else None  # it would never show a deleted tenant's
        patience = SILENCE_SECONDS if journal_start is None else OPERATORS_PATIENCE_SECONDS
        try:
            async with Asker(self.connection.for_tenant(tenant), say) as asker:
                reading = await asker.until_read(ends, patience)
        except NoAnswerError:
            if journal_start is None:
                raise
            await self._until_journal_shows(journal_start, ends)
            return
        if reading.events_trouble and self.connection.tenant is not None:
            raise CannotRunError(f"the worker has read what was sent, but cannot publish: {reading.events_trouble}")

    async def _until_journal_shows(self, start: int, ends: Ends) -> None:
        unread = {(topic, index): end for topic, partitions in ends.items() for index, end in partitions.items()}
        async with aclosing(_follow_journal(self.log, start)) as entries:
            while unread:
                entry = (await anext(entries)).entry
                if not isinstance(entry, Round):
                    continue
                for cursor in entry.cursors:
                    partition = cursor.topic, cursor.partition
                    if cursor.tenant is None and partition in unread and cursor.next >= unread[partition]:
                        del unread[partition]

    async def _new_rejections(self) -> AsyncIterator[MessageRejected]:
        try:
            with attempt(f"read {self.connection.topic('events')}"):
                end = await self._events.written()
                while self._events.position < end:
                    for value in (await self._events.poll()).values:
                        if value and value.startswith(_REJECTION_START):
                            yield cast(MessageRejected, read_event(value))
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None


@asynccontextmanager
async def open_answers(connection: Connection, log: KafkaLog) -> AsyncIterator[Answers]:
    """Open it before anything is sent."""
    if not await await_topics(log, ["events"]):
        raise no_such_pool(connection)
    journal_start = None
    if connection.tenant is None:
        with suppress(CannotRunError, LogError):
            if await log.partitions("journal"):
                journal_start = (await log.ends(["journal"]))[JOURNAL]
    async with AsyncExitStack() as stack:
        with attempt(f"read {connection.topic('events')}"):
            events = await stack.enter_async_context(TopicReader(connection, "events"))
        yield Answers(connection, log, events, journal_start)


@asynccontextmanager
async def open_for_changes(connection: Connection) -> AsyncIterator[tuple[Answers, LiveQuestions]]:
    """For a command that looks at the pool, and then changes what it has found."""
    async with (
        open_log(connection) as log,
        open_answers(connection, log) as answers,
        open_questions(connection, may_read_journal=answers.may_read_journal) as questions,
    ):
        yield answers, questions


def no_such_pool(connection: Connection) -> CannotRunError:
    if connection.tenant is not None:
        return CannotRunError(
            f"there is no tenant {connection.tenant!r} of a pool {connection.pool!r} at {connection.brokers}. Check "
            "--tenant and --pool. A new tenant needs a tenant.set, and its topics"
        )
    return CannotRunError(
        f"there is no pool {connection.pool!r} at {connection.brokers}, and no worker leads one. Check --pool. "
        "A new pool is made by `allotd run` or `allotd topics --create`"
    )


async def _write(writer: MessageWriter, messages: list[EncodedMessage], topic: str) -> list[Position]:
    """Write to one topic, with Kafka's errors put in words for a person."""
    try:
        with attempt(f"write to {topic}"):
            return await writer.write(*messages, patience=_STUCK_SECONDS)
    except TimeoutError:
        raise LogError(f"could not write to {topic}: no broker took anything for {_STUCK_SECONDS} s") from None


async def _follow_journal(log: Log, start: int) -> AsyncGenerator[Stored]:
    """Each entry from an offset on, as it is written. Raises `NoLeaderError` when they stop coming."""
    clock = asyncio.get_running_loop().time
    end = start
    async with open_entries(log, "journal", start) as reader:
        heard = clock()
        has_said_so = False
        while True:
            asked = clock()
            known = end
            end = max(end, (await log.ends(["journal"]))[JOURNAL])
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


async def await_topics(log: KafkaLog, topics: Iterable[LogTopic]) -> bool:
    """Whether they exist, or come to within a moment. It asks about no others, since a producer may not."""
    names = [log.name(topic) for topic in topics]
    clock = asyncio.get_running_loop().time
    give_up = clock() + STARTUP_SECONDS
    while await log.admin.existing(names) != names:
        if clock() > give_up:
            return False
        await asyncio.sleep(4 * _POLL_SECONDS)
    return True
