"""Finding what is gone: a topic, unread input, or published events. A worker never runs past any of them.

A broker that has just started or woken may deny what exists. So nothing is declared lost before it has been looked for
a second time, after `Log.settle`.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from allotd.connection import CannotRunError, PoolTopic
from allotd.journal.entries import Cursor, message_checksum
from allotd.journal.summary import JournalSummary
from allotd.kafka.records import Records
from allotd.logs import logger
from allotd.messages.codes import Topic
from allotd.runtime.log import FOR_QUESTIONS, INPUTS, Log, LogError, Partition, Span

READ_SECONDS = 10


class GapError(CannotRunError):
    pass


class Gap(NamedTuple):
    description: str
    resume: Cursor | None  # where reading could go on; None for lost events
    rewinds: bool = False  # that is before what has been read


async def ensure_topics(log: Log, *, may_create: bool) -> None:
    """Create what a new pool lacks, and `orders` for any pool. A pool with a past that lacks another has a gap."""
    missing = await log.missing()
    if missing and may_create and await _is_new(log, missing):
        # The inputs come last, since producers and executors start as soon as those are there.
        await ensure_orders(log)
        await _try_to_create(log, ["output", *FOR_QUESTIONS])
        await _create(log, missing)
        return
    if missing:
        await refuse_missing_topics(log)
    await ensure_orders(log)
    if may_create:
        await _try_to_create(log, FOR_QUESTIONS)


async def ensure_orders(log: Log) -> None:
    """Create `orders` if it is missing. That is no gap: an executor that has missed orders asks what it should run."""
    if not await log.partitions("orders"):
        await _create(log, ["orders"])


async def refuse_missing_topics(log: Log) -> None:
    """Raise `GapError` if an input or an output does not exist."""
    if not await log.missing():
        return
    await log.settle()
    missing = await log.missing()
    if "journal" in missing:
        raise _journal_lost(log, "has been deleted")
    if missing:
        raise GapError(
            f"{' and '.join(map(log.name, missing))} of this pool no longer exists. To go on without what it held, "
            "run `allotd topics --create`, then `allotd accept-loss`"
        )


async def _is_new(log: Log, missing: Sequence[PoolTopic]) -> bool:
    return not await _is_used(log, [topic for topic in ("journal", "events") if topic not in missing])


async def _create(log: Log, topics: Sequence[PoolTopic]) -> None:
    """Create topics that the pool cannot run without, or say which command does."""
    try:
        await log.create(topics)
    except CannotRunError as error:
        with contextlib.suppress(LogError):
            await log.settle()
        partitions = [await log.partitions(topic) for topic in topics]
        if not all(partitions):
            advice = "Have `allotd topics --create` run by someone who may, and give the worker its ACLs on each topic"
            raise CannotRunError(f"{error}. {advice}") from None
    else:
        logger.info("created topics", topics=[log.name(topic) for topic in topics])


async def _try_to_create(log: Log, topics: Sequence[PoolTopic]) -> None:
    """Create topics that the pool can run without."""
    missing = [topic for topic in topics if not await log.partitions(topic)]
    if not missing:
        return
    try:
        await log.create(missing)
    except CannotRunError as error:
        logger.warning("going on without optional topics", topics=list(map(log.name, missing)), cause=str(error))


async def check_journal(log: Log, position: int) -> Span:
    """Refuse a journal that is shorter than it was, or empty although events have been published."""
    try:
        return await _check_journal(log, position)
    except GapError:
        await log.settle()
        return await _check_journal(log, position)


async def _check_journal(log: Log, position: int) -> Span:
    # In this order: a pool's first barrier comes before its first event.
    published = await _is_used(log, ["events"])
    journal = (await log.spans(["journal"]))["journal", 0]
    if journal.end < position:
        raise _journal_lost(log, f"ends at offset {journal.end}, and had reached {position}")
    if published and journal.end == 0:
        raise _journal_lost(log, f"is empty, although {log.name('events')} has been used")
    return journal


async def find_gaps(log: Log, summary: JournalSummary, seq: int) -> list[Gap]:
    if not await _find_gaps(log, summary, seq):
        return []
    await log.settle()
    return await _find_gaps(log, summary, seq)


async def _find_gaps(log: Log, summary: JournalSummary, seq: int) -> list[Gap]:
    spans = await log.spans([*INPUTS, "events"])
    gaps = []
    for topic in INPUTS:
        cursors = [cursor for cursor in summary.cursors.values() if cursor.topic == topic]
        gaps += await find_input_gaps(log, topic, cursors, spans)
    # Each event takes an offset, so a topic that has had them all cannot end sooner.
    if spans["events", 0].end < seq - summary.lost_events:
        cause = f"{log.name('events')} was re-created or cut short: events up to seq {seq} are gone"
        gaps.append(Gap(cause, None))
    return gaps


async def refuse_gaps(log: Log, summary: JournalSummary, seq: int) -> None:
    if gaps := await find_gaps(log, summary, seq):
        raise GapError(
            f"{'; '.join(gap.description for gap in gaps)}. Restore what is gone, or run `allotd accept-loss` to go on "
            "without it"
        )


async def find_input_gaps(
    log: Log, topic: Topic, cursors: Sequence[Cursor], spans: Mapping[Partition, Span]
) -> list[Gap]:
    held = {partition: span for (name, partition), span in spans.items() if name == topic}
    known = {partition: Cursor(topic, partition, 0) for partition in held} | {c.partition: c for c in cursors}
    return gaps_in(log.name(topic), known, held, await _changed_partitions(log, topic, known, held))


def gaps_in(name: str, cursors: Mapping[int, Cursor], held: Mapping[int, Span], changed: Collection[int]) -> list[Gap]:
    """Of one topic. In the `changed` partitions, another message has the offset of the last one read."""
    gaps = []
    for partition, cursor in cursors.items():
        span = held.get(partition, Span(0, 0))
        where = f"{name} partition {partition}"
        resume = Cursor(cursor.topic, partition, span.start, tenant=cursor.tenant)
        if cursor.next > span.end or partition in changed:
            cause = f"{where} was re-created or cut short: it is not what had been read up to offset {cursor.next}"
            gaps.append(Gap(cause, resume, rewinds=True))
        elif cursor.next < span.start:
            gaps.append(Gap(f"{where} lost offsets {cursor.next} to {span.start - 1} before they were read", resume))
    return gaps


def last_messages(cursors: Mapping[int, Cursor], held: Mapping[int, Span]) -> dict[int, int]:
    """The offset of the last message read, in each partition that still has that offset."""
    lasts = {}
    for partition, cursor in cursors.items():
        span = held.get(partition, Span(0, 0))
        if cursor.last is not None and span.start <= cursor.last < span.end:
            lasts[partition] = cursor.last
    return lasts


def begins_with_last(stretch: Records, cursor: Cursor) -> bool:
    """Whether its first record is the last message that was read."""
    if stretch.offsets[:1] != [cursor.last]:
        return False
    return message_checksum(stretch.values[0], stretch.timestamps[0]) == cursor.checksum


async def _changed_partitions(log: Log, topic: Topic, known: dict[int, Cursor], held: dict[int, Span]) -> set[int]:
    owed = last_messages(known, held)
    changed: set[int] = set()
    while owed:
        # A new reader each time, so that partitions with a backlog are not read on while others are awaited.
        reader = await log.reader(topic, owed)
        try:
            stretches = await reader.read(READ_SECONDS)
        finally:
            await reader.close()
        if not stretches:
            raise LogError(f"{log.name(topic)} gave nothing for {READ_SECONDS} s")
        for stretch in stretches:
            del owed[stretch.partition]
            if not begins_with_last(stretch, known[stretch.partition]):
                changed.add(stretch.partition)
    return changed


async def _is_used(log: Log, topics: Sequence[PoolTopic]) -> bool:
    return bool(topics) and any(span.end for span in (await log.spans(topics)).values())


def _journal_lost(log: Log, how: str) -> GapError:
    return GapError(
        f"{log.name('journal')} {how}: the pool's state is gone. Restore the topic, or move to a new pool and adopt "
        "the running tasks there"
    )
