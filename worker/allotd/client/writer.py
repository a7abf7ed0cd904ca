"""Writes messages to their topics, once each and in order."""

import asyncio
import json
from typing import Any, Self

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from allotd.client import topics
from allotd.client.errors import RejectedError
from allotd.connection import Connection, partition_key
from allotd.messages import wire
from allotd.messages.codes import Topic
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder

AnyMessage = wire.Message | dict[str, Any]
Position = tuple[str | None, int | None, int | None]  # topic, partition and offset, as in an event's `source`


class EncodedMessage(msgspec.Struct):
    topic: Topic
    key: bytes
    value: bytes


class MessageWriter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._spoilt = False
        self._decoder = Decoder()
        self._found: set[Topic] = set()
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._producer = AIOKafkaProducer(**self._connection.client_arguments(), enable_idempotence=True)
        try:
            await topics.start(self._producer, self._connection)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        # With the broker away, aiokafka would wait for ever to deliver what was given up on.
        stopping = asyncio.ensure_future(self._producer.stop())
        await asyncio.wait([stopping], timeout=10)
        stopping.cancel()

    def record(self, message: AnyMessage) -> EncodedMessage:
        """Raises RejectedError for what the worker's decoder would refuse."""
        value = msgspec.json.encode(message)
        verdict = self._decoder.decode(value, None)
        if isinstance(verdict, Rejection):
            raise RejectedError(verdict.reason, verdict.message)
        if b"null" in value:
            _refuse_non_finite(message)
        fields = msgspec.json.decode(value)
        topic = wire.topic_of(fields["type"])
        assert topic is not None
        return EncodedMessage(topic, partition_key(fields), value)

    async def write(self, *records: EncodedMessage) -> list[Position]:
        """Returns once Kafka has them all."""
        producer = None
        try:
            async with self._turn:  # callers keep their order, even while the first waits for a topic
                if self._spoilt:
                    await self.__aexit__()
                    await self.__aenter__()
                    self._spoilt = False
                producer = self._producer
                deliveries = [await self._queue(record) for record in records]
            return [(sent.topic, sent.partition, sent.offset) for sent in await asyncio.gather(*deliveries)]
        except KafkaError:
            # A batch that aiokafka gives up on has used up sequence numbers, so the broker would refuse all later ones.
            self._spoilt |= producer is self._producer
            raise

    async def _queue(self, record: EncodedMessage) -> Any:
        name = self._connection.topic(record.topic)
        if record.topic not in self._found:
            await topics.await_topic(name, self._list_topics)
            self._found.add(record.topic)
        return await self._producer.send(name, record.value, record.key)

    async def _list_topics(self) -> set[str]:
        return set((await self._producer.client.fetch_all_metadata()).topics())


def _refuse_non_finite(message: AnyMessage) -> None:
    """msgspec writes NaN and infinity as null, which would make a limit or an amount vanish."""

    def fields(value: object) -> object:
        return msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else None

    try:
        json.dumps(message, allow_nan=False, skipkeys=True, default=fields)
    except ValueError:
        raise RejectedError("INVALID", "the message has NaN or infinity, which JSON cannot carry") from None
