"""Writing messages to a pool's inputs, in order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from aiokafka import AIOKafkaProducer

from allotd.connection import Connection
from allotd.messages.codes import Topic
from allotd.runtime.kafka import internals
from allotd.runtime.kafka.errors import attempt

MESSAGE_BYTES = 1_048_000  # with its key and its batch's header, what a broker takes by default

_WINDOW = 10_000
_WINDOW_SECONDS = 60


class OutgoingMessage(NamedTuple):
    topic: Topic
    key: bytes
    value: bytes


async def send_in_order(
    connection: Connection, messages: Iterable[OutgoingMessage], stored: Callable[[int], None]
) -> None:
    """Each run of messages to one topic is readable before the next is sent. `stored` is told of every so many."""
    producer = AIOKafkaProducer(
        **connection.client_arguments(),
        client_id="allotd",
        enable_idempotence=True,
        max_batch_size=500_000,
        max_request_size=2 * MESSAGE_BYTES,
    )
    try:
        async with attempt(f"use the broker at {connection.brokers}"):
            await producer.start()
        for topic, run in itertools.groupby(messages, key=lambda message: message.topic):
            while count := await _send_window(producer, connection.topic(topic), run):
                stored(count)
    finally:
        await internals.abandon_producer(producer)


async def _send_window(producer: AIOKafkaProducer, topic: str, run: Iterator[OutgoingMessage]) -> int:
    async with attempt(f"write to {topic}", _WINDOW_SECONDS):
        sends = [await producer.send(topic, message.value, message.key) for message in itertools.islice(run, _WINDOW)]
        for send in sends:
            await send
    return len(sends)
