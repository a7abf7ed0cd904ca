"""The transactional producer. Starting one fences every earlier one with the same id.

A write is sent again until it is answered, which its sequence number makes safe. So a transaction outlasts a broker's
failure, and takes as long as a quota makes it. It is given up only when it has got no further for a while.

A transaction may go on without a partition that is *optional*. What Kafka does allows that:

- If it refuses to add one partition, it adds none of that request, and the transaction is as it was.
- A refused batch is not stored and uses up no sequence numbers. Only clients take it for a reason to abort.
- It needs no marker in a partition that has been deleted.

But every other partition must take a marker before the next transaction can begin. So once an optional partition has
been added, there is nothing to gain from giving up on it for lack of a leader or of replicas, and it is waited for.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice, repeat
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest

from allotd.kafka.batches import BATCH_BYTES, Sequencer, Timestamps
from allotd.kafka.cluster import TRANSACTION, Cluster, TopicPartition, all_of
from allotd.kafka.errors import Backoff, UnansweredError, check, error_of, retrying
from allotd.kafka.producer import produce
from allotd.kafka.records import NewRecords, Writable

STUCK_SECONDS = 20  # Kafka's defaults replace a dead broker in about half of this

# The most that brokers allow by default. It delays nobody: the next producer aborts what the last left open.
_TRANSACTION_MS = 15 * 60_000
_START_SECONDS = 10
_NOT_ATTEMPTED = errors.OperationNotAttempted.errno
_OUT_OF_REACH = (errors.UnknownTopicOrPartitionError, errors.TopicAuthorizationFailedError)
_WRONG_SEQUENCE = (errors.OutOfOrderSequenceNumber, errors.UnknownProducerId)


class Written(NamedTuple):
    """What became of one partition's records."""

    start: int  # the first offset
    end: int  # the one after the last
    stored: int
    refusal: errors.KafkaError | None  # why an optional partition did not get them all


@dataclass
class _Write:
    """What one transaction has for one partition."""

    records: Writable
    sequencer: Sequencer
    is_optional: bool
    stored: int = 0
    batch: tuple[bytes, int] | None = None  # the next to be stored, and its number of records
    is_in_doubt: bool = False  # that batch was sent, and may have been stored
    start: int = 0
    end: int = 0
    refusal: errors.KafkaError | None = None

    @property
    def is_done(self) -> bool:
        return self.refusal is not None or self.stored == len(self.records)

    def next_batch(self, timestamp: int) -> bytes:
        """The same batch every time, until it is stored."""
        if self.batch is None:
            self.batch = self._build(timestamp)
        return self.batch[0]

    def note_stored(self, offset: int) -> None:
        assert self.batch
        count = self.batch[1]
        if not self.stored:
            self.start = offset
        self.end = offset + count
        self.stored += count
        self.sequencer.stored(count)
        self.batch = None
        self.is_in_doubt = False

    def note_refused(self, error: errors.KafkaError) -> None:
        """For an error that will not pass. It is raised unless the partition is optional."""
        if not self.is_optional:
            raise error
        if isinstance(error, _WRONG_SEQUENCE) and self.sequencer.fall_back():
            self.batch = None
            self.is_in_doubt = False
            return
        if self.batch and self.is_in_doubt:
            self.sequencer.perhaps_stored(self.batch[1])
        self.refusal = error

    def _build(self, timestamp: int) -> tuple[bytes, int]:
        if isinstance(self.records, NewRecords):
            encoded, count = self.records.encode(self.stored, BATCH_BYTES)
            return self.sequencer.wrap(encoded, count, timestamp), count
        return self.sequencer.build(repeat(None), islice(self.records, self.stored, None), timestamp)


class TransactionalProducer:
    """It holds no connection, so each call is given the cluster of the event loop that it runs on."""

    def __init__(self, transactional_id: str, producer_id: int, epoch: int) -> None:
        # An end that went unanswered may reach the broker late, where it would end the transaction after its own.
        self.retired = False
        self._identity = transactional_id, producer_id, epoch
        self._sequencers: dict[TopicPartition, Sequencer] = {}
        self._timestamps = Timestamps()

    @classmethod
    async def start(cls, cluster: Cluster, transactional_id: str) -> "TransactionalProducer":
        timeout_ms = _TRANSACTION_MS

        async def fence() -> TransactionalProducer:
            nonlocal timeout_ms
            async with cluster.coordinator(TRANSACTION, transactional_id) as node:
                while True:
                    response = await cluster.send(node, InitProducerIdRequest(transactional_id, timeout_ms))
                    if response.error_code != errors.InvalidTransactionTimeout.errno or timeout_ms < 1000:
                        check(response.error_code, transactional_id)
                        return cls(transactional_id, response.producer_id, response.producer_epoch)
                    timeout_ms = timeout_ms * 2 // 3  # this broker allows less, and does not say how much

        return await retrying(fence, _START_SECONDS)

    async def transact(
        self, cluster: Cluster, records: Mapping[TopicPartition, Writable], optional: Collection[TopicPartition] = ()
    ) -> dict[TopicPartition, Written]:
        """Write these in the open transaction, or in a new one. Those for `optional` partitions may be left out."""
        writes = {each: _Write(records[each], self._sequencer(each), each in optional) for each in records}
        await retrying(lambda: self._add_partitions(cluster, writes), STUCK_SECONDS)
        backoff = Backoff(STUCK_SECONDS)
        while unfinished := _unfinished(writes):
            stored = sum(write.stored for write in unfinished.values())
            try:
                led = await _find_leaders(cluster, unfinished)
                failures = await all_of(self._write(cluster, node, {p: writes[p] for p in led[node]}) for node in led)
            except errors.KafkaError as error:
                failures = [error]
            if sum(write.stored for write in unfinished.values()) > stored:
                backoff = Backoff(STUCK_SECONDS)
            for failure in filter(None, failures):
                await backoff.after(failure)
        return {partition: Written(w.start, w.end, w.stored, w.refusal) for partition, w in writes.items()}

    async def end(self, cluster: Cluster, *, commit: bool) -> None:
        async def ask() -> None:
            async with cluster.coordinator(TRANSACTION, self._identity[0]) as node:
                try:
                    check((await cluster.send(node, EndTxnRequest(*self._identity, commit))).error_code)
                except UnansweredError:
                    self.retired = True
                    raise

        await retrying(ask, STUCK_SECONDS)

    def _sequencer(self, partition: TopicPartition) -> Sequencer:
        if partition not in self._sequencers:
            self._sequencers[partition] = Sequencer(*self._identity[1:], transactional=True)
        return self._sequencers[partition]

    async def _add_partitions(self, cluster: Cluster, writes: Mapping[TopicPartition, _Write]) -> None:
        while unfinished := _unfinished(writes):
            topics: dict[str, list[int]] = {}
            for topic, index in unfinished:
                topics.setdefault(topic, []).append(index)
            async with cluster.coordinator(TRANSACTION, self._identity[0]) as node:
                response = await cluster.send(node, AddPartitionsToTxnRequest(*self._identity, list(topics.items())))
                codes = {(topic, index): code for topic, answers in response.errors for index, code in answers if code}
                if not codes:
                    return
                partition = min(codes, key=lambda each: codes[each] == _NOT_ATTEMPTED)
                error = error_of(codes[partition], partition[0])
                if not (writes[partition].is_optional and isinstance(error, _OUT_OF_REACH)):
                    raise error
            if isinstance(error, errors.TopicAuthorizationFailedError):
                for (topic, index), code in codes.items():
                    if code == error.errno:
                        writes[topic, index].note_refused(error_of(code, topic))
            elif not await _leave_out_missing(cluster, unfinished):
                raise error  # the coordinator has yet to learn of a new topic

    async def _write(
        self, cluster: Cluster, node: int, writes: Mapping[TopicPartition, _Write]
    ) -> errors.KafkaError | None:
        """Send one request's worth to a broker. Returns a failure that may pass, and raises any other."""
        batches = {}
        size = 0
        timestamp = self._timestamps.now()
        for partition, write in writes.items():
            if size < BATCH_BYTES:
                batches[partition] = write.next_batch(timestamp)
                size += len(batches[partition])
        failure = None
        for partition, result in (await produce(cluster, node, batches, self._identity[0])).items():
            write = writes[partition]
            if isinstance(result, int):
                write.note_stored(result)
            elif result.retriable:
                write.is_in_doubt = True
                failure = result
            else:
                write.note_refused(result)
        return failure


def _unfinished(writes: Mapping[TopicPartition, _Write]) -> dict[TopicPartition, _Write]:
    return {partition: write for partition, write in writes.items() if not write.is_done}


async def _find_leaders(cluster: Cluster, writes: Mapping[TopicPartition, _Write]) -> dict[int, list[TopicPartition]]:
    try:
        return await cluster.by_leader(writes)
    except _OUT_OF_REACH:
        await _leave_out_missing(cluster, writes)
    return await cluster.by_leader(_unfinished(writes))


async def _leave_out_missing(cluster: Cluster, writes: Mapping[TopicPartition, _Write]) -> bool:
    """Give up the optional partitions whose topics are gone, or hidden by the ACLs. Says whether there were any."""
    _, unseen = await cluster.look_up(list({topic for topic, _ in writes}))
    found_any = False
    for (topic, _), write in writes.items():
        if write.is_optional and isinstance(unseen.get(topic), _OUT_OF_REACH):
            write.note_refused(unseen[topic])
            found_any = True
    return found_any
