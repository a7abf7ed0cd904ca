"""The messages by which work was submitted, read back from the topic that they were sent to."""

import codecs
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec

from allotd.answers.whereabouts import Span
from allotd.client.decoding import read_event
from allotd.client.guide import ask_whereabouts
from allotd.client.reader import EventReader, TopicReader, key_of, read_heading
from allotd.connection import Connection
from allotd.kafka.records import Records
from allotd.messages.decode import UNREADABLE, unframed
from allotd.messages.events import MessageRejected

_SUBMISSIONS = ("task.submit", "job.submit")
_UNNOTED_DELAY_SECONDS = 1.1  # the worker does not note that a message lay unread for less than a second
_SKEW_SECONDS = 0.1
_NEARBY = 300  # records on either side of a span, where a producer whose clock is wrong may have put its own

_Position = tuple[int | None, int | None]  # partition and offset


class _Sent(NamedTuple):
    timestamp: int
    position: _Position
    message: dict[str, Any]
    is_in_span: bool  # or only near it


class _Named(msgspec.Struct, gc=False):
    type: str
    id: str


_read_name = msgspec.json.Decoder(_Named).decode


async def read_submissions(connection: Connection, id: str) -> dict[str, dict[str, Any]]:
    """By id, the accepted submission of this work, or of each task of this array. Kafka may have deleted some."""
    whereabouts = await ask_whereabouts(connection, [id])
    if whereabouts and not whereabouts.spans:
        return {}
    if whereabouts and whereabouts.sent and (found := await _sent_just_then(connection, id, whereabouts.sent)):
        return found
    sent = await _sent(connection, id)
    rejected = await _rejected(connection, id) if sent else set()
    in_order = sorted(sent, key=lambda each: each[:2])  # an id that the pool has forgotten can be used again
    return {each.message["id"]: each.message for each in in_order if each.position not in rejected}


async def _sent_just_then(connection: Connection, id: str, sent: Span) -> dict[str, dict[str, Any]] | None:
    """Those that were written when the accepted ones were. None if that leaves any doubt of which those are.

    Some may be missing, since timestamps are by the producers' clocks, and some may have been rejected.
    """
    first, last = sent
    around = await _sent(connection, id, (first - _UNNOTED_DELAY_SECONDS, last + _SKEW_SECONDS))
    found = {each.message["id"]: each.message for each in around if each.is_in_span}
    if any(found.get(each.message["id"], each.message) != each.message for each in around):
        return None
    arrays = [message.get("array") for message in found.values()]
    is_whole_array = all(isinstance(array, dict) and array.get("size") == len(found) for array in arrays)
    return found if id in found or is_whole_array else None


async def _sent(connection: Connection, id: str, span: Span | None = None) -> list[_Sent]:
    """A producer may use any key, so every partition is read."""
    sent: list[_Sent] = []
    partition = 0
    partitions = 1
    while partition < partitions:
        async with TopicReader(connection, "tasks", partition) as reader:
            partitions = reader.partitions
            start, end = [await reader.offset_at(time) for time in span] if span else (reader.start, reader.end)
            margin = _NEARBY if start < end else 0
            reader.seek(max(reader.start, start - margin))
            while reader.position < min(reader.end, end + margin):
                for offset, timestamp, message in _among(await reader.poll(), id):
                    sent.append(_Sent(timestamp, (partition, offset), message, start <= offset < end))
        partition += 1
    return sent


def _among(records: Records, id: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The submissions, each after its offset and its timestamp."""
    sign = b'"' + id.encode(errors="replace")
    for offset, timestamp, value in zip(records.offsets, records.timestamps, records.values, strict=True):
        may_name_it = value and (sign in value or b"\\" in value)  # JSON can escape any character
        if may_name_it and (message := _submission(value or b"", id)):
            yield offset, timestamp, message


def _submission(value: bytes, id: str) -> dict[str, Any] | None:
    text = unframed(value).removeprefix(codecs.BOM_UTF8)
    try:
        named = _read_name(text)
        is_wanted = named.type in _SUBMISSIONS and id in (named.id, named.id.rpartition("/")[0])
        return msgspec.json.decode(text, type=dict[str, Any]) if is_wanted else None
    except UNREADABLE:
        return None


async def _rejected(connection: Connection, id: str) -> set[_Position]:
    rejected = set()
    topic = connection.topic("tasks")
    async with EventReader(connection) as reader, aclosing(reader.backwards({key_of(id)})) as stretches:
        async for values in stretches:
            for value in values:
                event = read_event(value) if read_heading(value).type == "message.rejected" else None
                if isinstance(event, MessageRejected) and event.source.topic == topic:
                    rejected.add((event.source.partition, event.source.offset))
    return rejected
