"""Finds where some work's output begins, so that the rest of its partition need not be read.

The events say which attempts there were, and when. But records have their agents' times, and a host's clock may be
slow. So a place counts only if every attempt's first piece is found after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from allotd.answers.whereabouts import Whereabouts
from allotd.client.decoding import read_event
from allotd.client.guide import Guide
from allotd.client.reader import EventReader, TopicReader, key_of, read_heading
from allotd.client.watcher import ABOUT_WORK
from allotd.connection import Connection
from allotd.kafka.producer import partition_of
from allotd.kafka.records import Records
from allotd.messages.events import Event, TaskAssigned, TaskEvicted, TaskReleased
from allotd.messages.output import PARTITIONS, OutputPiece, output_key
from allotd.messages.work import is_named

Attempt = tuple[str, int]  # a task's id, and its number

_ROUND_SECONDS = 0.001  # the least between two rounds
_USUAL_SKEW_SECONDS = 0.1
_YOUNG_SECONDS = 60  # for which a running attempt may well have sent nothing
_AMPLE_SKEW_SECONDS = 600

_read_piece = msgspec.json.Decoder(OutputPiece).decode


@dataclass
class Attempts:
    """All that some work has had."""

    assigned: dict[Attempt, float] = field(default_factory=dict)  # with the time of each
    young: set[Attempt] = field(default_factory=set)


def pieces_of(id: str, records: Records) -> Iterator[tuple[int, OutputPiece]]:
    """Those of this work, each after its index."""
    key = output_key(id)
    for index, record_key in enumerate(records.keys):
        if record_key != key:
            continue
        try:
            piece = _read_piece(records.values[index] or b"")
        except (msgspec.DecodeError, UnicodeDecodeError):  # no agent wrote that
            continue
        if id in (piece.id, piece.job, piece.array):
            yield index, piece


async def read_attempts(connection: Connection, id: str, whereabouts: Whereabouts) -> Attempts | None:
    """None if the events cannot tell, or only by being read whole."""
    if not whereabouts.is_exact:
        return None
    guide = Guide(connection, [id], whereabouts)
    events: list[Event] = []
    async with EventReader(connection) as reader:
        # An imported pool's events begin late too. Only if none has expired is the oldest round sure to be whole.
        oldest = await reader.oldest()
        if oldest and oldest.time >= whereabouts.spans[0][0] + (0 if reader.has_lost_events else _ROUND_SECONDS):
            return None
        async for values in reader.backwards({key_of(id)}, guide=guide.whereabouts):
            headings = zip(values, map(read_heading, values), strict=True)
            events += (read_event(value) for value, it in headings if it.type in ABOUT_WORK and is_named(it.id, {id}))
    return _attempts_in(events, whereabouts.now)


def _attempts_in(newest_first: list[Event], now: float) -> Attempts | None:
    """None if some events are plainly missing."""
    attempts = Attempts()
    stopped: set[str] = set()  # later than the event in hand
    for event in newest_first:
        if isinstance(event, TaskEvicted | TaskReleased) and event.host:
            stopped.add(event.id)
        elif isinstance(event, TaskAssigned):
            attempts.assigned[event.id, event.attempt] = event.time
            if event.id not in stopped and event.time > now - _YOUNG_SECONDS:
                attempts.young.add((event.id, event.attempt))
    have_run = stopped | {id for id, _ in attempts.assigned}
    has_every_first = all((id, 1) in attempts.assigned for id in have_run)
    return attempts if newest_first and has_every_first else None


async def find_start(reader: TopicReader, id: str, attempts: Attempts) -> tuple[int, set[Attempt]]:
    """The offset from which to read, and the attempts whose first pieces are not found after it."""
    if not attempts.assigned:
        return reader.end, set()
    first_time = min(attempts.assigned.values())
    missing = set(attempts.assigned)
    start = reader.end
    reader.seek(await reader.offset_at(first_time - _USUAL_SKEW_SECONDS))
    while missing and reader.position < reader.end:
        records = await reader.poll()
        for index, piece in pieces_of(id, records):
            start = min(start, records.offsets[index])
            if piece.at == 0 and piece.grace is not None:
                missing.discard((piece.id, piece.attempt))
    return start, missing


async def seek_well_before(reader: TopicReader, time: float | None) -> None:
    """To before what has been written since then, even by a host whose clock is slow; with None, to the oldest."""
    offset = reader.start if time is None else await reader.offset_at(time - _AMPLE_SKEW_SECONDS)
    # If that passes over any record that is so new, the last one that it passes over has the time of a slow clock.
    if offset > reader.start and (last := await reader.between(offset - 1, offset)).timestamps:
        offset = await reader.offset_at(last.timestamps[0] / 1000 - _AMPLE_SKEW_SECONDS)
    reader.seek(offset)


def possible_partitions(connection: Connection, id: str, partitions: int) -> list[int]:
    """Where this work's output may be, in a topic that now has so many. Those that it would reach first come first."""
    at_first = PARTITIONS if connection.tenant is None else 1
    earlier = [] if partitions == at_first else [*range(at_first, partitions), *range(1, min(at_first, partitions))]
    return list(dict.fromkeys(partition_of(output_key(id), count) for count in [*earlier, partitions]))
