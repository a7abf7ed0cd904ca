"""Writing records outside any transaction: each once, and each partition's in order, through any outage."""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from aiokafka import errors
from aiokafka.partitioner import murmur2
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from allotd.kafka.batches import BATCH_BYTES, Sequencer, Timestamps
from allotd.kafka.cluster import Cluster, TopicPartition, by_topic
from allotd.kafka.errors import check, error_of
from allotd.kafka.links import SILENT_SECONDS, abandon
from allotd.kafka.patience import outlast

_ALL_REPLICAS = -1
_REPLICATION_MS = (SILENT_SECONDS - 2) * 1000  # so that a leader that waits for a follower says so, and is not given up
# The broker no longer knows this producer's place: the topic was made again, or the producer was idle for days.
_FORGOTTEN = (errors.UnknownProducerId, errors.OutOfOrderSequenceNumber, errors.InvalidProducerEpoch)


def partition_of(key: bytes, partitions: int) -> int:
    """As Kafka's Java client chooses, and librdkafka with `partitioner=murmur2_random`."""
    return 0 if partitions == 1 else int(murmur2(key) & 0x7FFFFFFF) % partitions


async def produce(
    cluster: Cluster, node: int, batches: Mapping[TopicPartition, bytes], transactional_id: str | None = None
) -> dict[TopicPartition, int | errors.KafkaError]:
    """Send one batch to each of these partitions, once. Each gets its batch's first offset, or an error."""
    topics = by_topic((partition, (batch,)) for partition, batch in batches.items())
    try:
        response = await cluster.send(node, ProduceRequest(transactional_id, _ALL_REPLICAS, _REPLICATION_MS, topics))
    except errors.KafkaError as error:
        return dict.fromkeys(batches, error)
    results = {}
    for topic, answers in response.topics:
        for index, code, offset, *_ in answers:
            results[topic, index] = error_of(code, topic) if code else offset
            if code:
                cluster.forget([topic])
    return results


class _Request:
    """The batches that are ready for one broker in the same turn of the event loop. It is sent in the next turn."""

    def __init__(self, cluster: Cluster, node: int) -> None:
        self._batches: dict[TopicPartition, bytes] = {}
        self._has_gone = False
        self._results = asyncio.create_task(self._send(cluster, node))

    @property
    def takes_more(self) -> bool:
        return not self._has_gone and sum(map(len, self._batches.values())) < BATCH_BYTES

    async def add(self, partition: TopicPartition, batch: bytes) -> int | errors.KafkaError:
        self._batches[partition] = batch
        return (await self._results)[partition]

    async def _send(self, cluster: Cluster, node: int) -> dict[TopicPartition, int | errors.KafkaError]:
        self._has_gone = True
        return await produce(cluster, node, self._batches)


class _Outgoing(NamedTuple):
    key: bytes | None
    value: bytes
    offset: asyncio.Future[int]


class Producer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._senders: dict[TopicPartition, _Sender] = {}
        self._requests: dict[int, _Request] = {}  # the latest, for each broker
        self._closed = False

    def send(self, partition: TopicPartition, key: bytes | None, value: bytes) -> asyncio.Future[int]:
        """The record's offset, once Kafka has it. If that is cancelled, the record may be stored or not."""
        if self._closed:
            raise RuntimeError("the client is closed")
        if partition not in self._senders:
            self._senders[partition] = _Sender(self._cluster, partition, self._request_to)
        return self._senders[partition].send(key, value)

    def close(self) -> None:
        self._closed = True
        for sender in self._senders.values():
            sender.close()

    def _request_to(self, node: int) -> _Request:
        if node not in self._requests or not self._requests[node].takes_more:
            self._requests[node] = _Request(self._cluster, node)
        return self._requests[node]


class _Sender:
    """One partition's records. It has a task of its own, so that one failing broker holds up no other partition."""

    def __init__(self, cluster: Cluster, partition: TopicPartition, request_to: Callable[[int], _Request]) -> None:
        self._cluster = cluster
        self._partition = partition
        self._request_to = request_to
        self._queue: deque[_Outgoing] = deque()
        self._sequencer: Sequencer | None = None
        self._timestamps = Timestamps()
        self._batch_bytes = BATCH_BYTES
        self._sending: asyncio.Task[None] | None = None

    def send(self, key: bytes | None, value: bytes) -> asyncio.Future[int]:
        self._queue.append(outgoing := _Outgoing(key, value, asyncio.get_running_loop().create_future()))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return outgoing.offset

    def close(self) -> None:
        if self._sending:
            abandon(self._sending)
        self._fail(RuntimeError("the client is closed"))

    async def _send_all(self) -> None:
        try:
            while self._queue:
                if self._queue[0].offset.cancelled():
                    self._queue.popleft()
                else:
                    await self._send_batch()
        except Exception as error:
            self._sequencer = None  # the batch may have been stored, or not
            self._fail(error)  # those behind it too, or they would overtake it

    async def _send_batch(self) -> None:
        """Store the next batch, or learn from its refusal how to send it next time."""
        doing = f"write to {self._partition[0]}"
        is_new = self._sequencer is None
        sequencer = self._sequencer = self._sequencer or await outlast(self._new_sequencer, doing)
        keys = (outgoing.key for outgoing in self._queue)
        values = (outgoing.value for outgoing in self._queue)
        batch, count = sequencer.build(keys, values, self._timestamps.now(), self._batch_bytes)
        try:
            first = await outlast(functools.partial(self._produce, batch), doing)
        except _FORGOTTEN:
            self._sequencer = None
            if is_new:
                raise
        except errors.MessageSizeTooLargeError as error:
            if count > 1:
                self._batch_bytes = len(batch) // 2  # the topic allows less than is usual
            else:
                self._fail(error, 1)
        else:
            sequencer.stored(count)
            for offset in range(first, first + count):
                if not (future := self._queue.popleft().offset).done():
                    future.set_result(offset)

    async def _new_sequencer(self) -> Sequencer:
        await self._cluster.by_leader([self._partition])  # so that a lack of rights is put down to the topic
        response = await self._cluster.ask_any(InitProducerIdRequest(None, 0))
        if response.error_code == errors.ClusterAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(self._partition[0])  # this user may write to no topic
        check(response.error_code)
        return Sequencer(response.producer_id, response.producer_epoch, transactional=False)

    async def _produce(self, batch: bytes) -> int:
        (node,) = await self._cluster.by_leader([self._partition])
        result = await self._request_to(node).add(self._partition, batch)
        if not isinstance(result, int):
            raise result
        return result

    def _fail(self, error: Exception, count: int | None = None) -> None:
        for _ in range(count or len(self._queue)):
            if not (future := self._queue.popleft().offset).done():
                future.set_exception(error)
                future.exception()  # a caller hears of its first record's failure, and asks no further
