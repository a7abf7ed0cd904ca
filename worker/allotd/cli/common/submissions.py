"""The messages by which work was submitted, read back from the topic that they were sent to."""

import codecs
from contextlib import aclosing
from typing import Any

import msgspec

from allotd.client.decoding import read_event
from allotd.client.reader import EventReader, TopicReader, key_of, read_heading
from allotd.connection import Connection
from allotd.messages.decode import UNREADABLE, unframed
from allotd.messages.events import MessageRejected

_SUBMISSIONS = ("task.submit", "job.submit")

_Position = tuple[int | None, int | None]  # partition and offset


class _Named(msgspec.Struct, gc=False):
    type: str
    id: str


_read_name = msgspec.json.Decoder(_Named).decode


async def read_submissions(connection: Connection, id: str) -> dict[str, dict[str, Any]]:
    """By id, the accepted submission of this work, or of each task of this array. Kafka may have deleted some."""
    sent = await _sent(connection, id)
    rejected = await _rejected(connection, id) if sent else set()
    in_order = sorted(sent, key=lambda each: each[:2])  # an id that the pool has forgotten can be used again
    return {message["id"]: message for _, position, message in in_order if position not in rejected}


async def _sent(connection: Connection, id: str) -> list[tuple[int, _Position, dict[str, Any]]]:
    """Each with its timestamp. A producer may use any key, so every partition is read."""
    sent: list[tuple[int, _Position, dict[str, Any]]] = []
    partition, partitions = 0, 1
    while partition < partitions:
        async with TopicReader(connection, "tasks", partition) as reader:
            partitions = reader.partitions
            reader.seek(reader.start)
            while reader.position < reader.end:
                records = await reader.poll()
                for offset, timestamp, value in zip(records.offsets, records.timestamps, records.values, strict=True):
                    if message := _submission(value or b"", id):
                        sent.append((timestamp, (partition, offset), message))
        partition += 1
    return sent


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
