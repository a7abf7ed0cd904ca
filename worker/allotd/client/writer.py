"""Writes messages to their topics, once each and in order."""

import asyncio
import json
from typing import Any, Self

import msgspec

from allotd.client.errors import RejectedError
from allotd.connection import Connection, PoolTopic, partition_key
from allotd.kafka.cluster import LIBRARY_CLIENT_ID, Cluster
from allotd.kafka.patience import outlast
from allotd.kafka.producer import Producer, partition_of
from allotd.messages import wire
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder

AnyMessage = wire.Message | dict[str, Any]
Position = tuple[str, int, int]  # topic, partition and offset

_COUNT_AGAIN_SECONDS = 300  # partitions may be added


class EncodedMessage(msgspec.Struct):
    topic: PoolTopic
    key: bytes
    value: bytes


class _KeyFields(msgspec.Struct):
    """What chooses a message's topic and key."""

    type: str
    id: object = None
    group: object = None
    host: object = None
    host_fault: object = None


_read_key_fields = msgspec.json.Decoder(_KeyFields).decode


def with_topic_and_key(value: bytes) -> EncodedMessage:
    """`value` must be a message that the decoder accepts."""
    fields = _read_key_fields(value)
    topic = wire.topic_of(fields.type, blames_host=bool(fields.host_fault))
    assert topic is not None
    return EncodedMessage(topic, partition_key(msgspec.structs.asdict(fields)), value)


class MessageWriter:
    """Opening it fails at once if no broker can be reached. From then on it waits out any outage."""

    def __init__(self, connection: Connection, client_id: str = LIBRARY_CLIENT_ID) -> None:
        self._connection = connection
        self._client_id = client_id
        self._decoder = Decoder()
        self._turn = asyncio.Lock()
        self._counts: dict[PoolTopic, tuple[int, float]] = {}  # of partitions, and when that was found
        self._for_tenants: list[MessageWriter] = []

    async def __aenter__(self) -> Self:
        self._cluster = Cluster(self._connection, self._client_id)
        self._producer = Producer(self._cluster)
        try:
            await self._cluster.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        for writer in (self, *self._for_tenants):
            writer._producer.close()
        self._cluster.close()

    def for_tenant(self, tenant: str) -> "MessageWriter":
        """An open writer to a tenant's topics, which closes with this one. Neither ever waits for the other."""
        writer = MessageWriter(self._connection.for_tenant(tenant), self._client_id)
        writer._cluster = self._cluster
        writer._producer = Producer(self._cluster)
        self._for_tenants.append(writer)
        return writer

    def record(self, message: AnyMessage) -> EncodedMessage:
        """Raises RejectedError for what the worker's decoder would refuse."""
        try:
            value = msgspec.json.encode(message)
        except UnicodeEncodeError as error:
            raise RejectedError("INVALID", f"{error.object[:200]!r} is not UTF-8 text, which JSON needs") from None
        verdict = self._decoder.decode(value, None, self._connection.tenant)
        if isinstance(verdict, Rejection):
            raise RejectedError(verdict.reason, verdict.message)
        if b"null" in value:
            _refuse_non_finite(message)
        return with_topic_and_key(value)

    async def write(self, *records: EncodedMessage, patience: float | None = None) -> list[Position]:
        """Returns once Kafka has them all. Raises TimeoutError if it takes nothing for `patience` seconds."""
        async with asyncio.timeout(patience), self._turn:  # callers keep their order, even while one waits for a topic
            counts = {topic: await self._await_partitions(topic) for topic in {record.topic for record in records}}
            partitions = [(self._connection.topic(r.topic), partition_of(r.key, counts[r.topic])) for r in records]
            sends = [self._producer.send(p, r.key, r.value) for p, r in zip(partitions, records, strict=True)]
        offsets = await _await_offsets(sends, patience)
        return [(*partition, offset) for partition, offset in zip(partitions, offsets, strict=True)]

    def throttle_seconds(self) -> float:
        """How much longer a broker has asked this writer to wait, because of a quota."""
        return self._cluster.links.throttle_left()

    async def partitions(self, topic: PoolTopic) -> int:
        """How many it has now; 0 if it does not exist, or this user may not see it."""
        name = self._connection.topic(topic)
        return await outlast(lambda: self._cluster.count_partitions(name), f"describe {name}")

    async def _await_partitions(self, topic: PoolTopic) -> int:
        name = self._connection.topic(topic)
        now = asyncio.get_running_loop().time()
        if topic not in self._counts or now > self._counts[topic][1] + _COUNT_AGAIN_SECONDS:
            self._cluster.forget([name])
            known = await outlast(lambda: self._cluster.partitions([name]), f"write to {name}")
            self._counts[topic] = len(known[name]), now
        return self._counts[topic][0]


async def _await_offsets(sends: list[asyncio.Future[int]], patience: float | None) -> list[int]:
    """Wait for each in turn. That is quicker than `gather`, since one batch settles thousands at once."""
    try:
        for send in sends:
            if not send.done():
                async with asyncio.timeout(patience):
                    await send
        return [send.result() for send in sends]
    except (asyncio.CancelledError, TimeoutError):
        for send in sends:
            send.cancel()
        raise


def _refuse_non_finite(message: AnyMessage) -> None:
    """msgspec writes NaN and infinity as null, which would make a limit or an amount vanish."""

    def fields(value: object) -> object:
        return msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else None

    try:
        json.dumps(message, allow_nan=False, skipkeys=True, default=fields)
    except ValueError:
        raise RejectedError("INVALID", "the message has NaN or infinity, which JSON cannot carry") from None
