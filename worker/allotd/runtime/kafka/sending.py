"""Writing messages to a pool's inputs, in order."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from allotd.connection import Connection
from allotd.kafka.cluster import open_cluster
from allotd.kafka.producer import Producer, partition_of
from allotd.messages.codes import Topic
from allotd.runtime.kafka.errors import ask, attempt
from allotd.runtime.log import LogError

MESSAGE_BYTES = 1_048_000  # with its key and its batch's header, what a broker takes by default

_WINDOW = 10_000
_STUCK_SECONDS = 60

Place = tuple[int, int]  # a partition and an offset


class OutgoingMessage(NamedTuple):
    topic: Topic
    key: bytes
    value: bytes


async def send_in_order(
    connection: Connection, messages: Iterable[OutgoingMessage], stored: Callable[[list[Place]], None]
) -> None:
    """Each run of messages to one topic is readable before the next is sent. `stored` is told where they went."""
    async with open_cluster(connection) as cluster:
        with contextlib.closing(Producer(cluster)) as producer:
            for topic, run in itertools.groupby(messages, key=lambda message: message.topic):
                name = connection.topic(topic)
                known = await ask(lambda: cluster.partitions([name]), f"write to {name}")  # noqa: B023
                while window := list(itertools.islice(run, _WINDOW)):
                    stored(await _send_window(producer, name, len(known[name]), window))


async def _send_window(producer: Producer, topic: str, partitions: int, window: list[OutgoingMessage]) -> list[Place]:
    indexes = [partition_of(message.key, partitions) for message in window]
    offsets = [producer.send((topic, index), m.key, m.value) for index, m in zip(indexes, window, strict=True)]
    with attempt(f"write to {topic}"):
        for offset in offsets:
            if not offset.done() and not (await asyncio.wait([offset], timeout=_STUCK_SECONDS))[0]:
                raise LogError(f"could not write to {topic}: no broker took anything for {_STUCK_SECONDS} s")
        return [(index, offset.result()) for index, offset in zip(indexes, offsets, strict=True)]
