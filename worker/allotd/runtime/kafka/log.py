"""A pool's log on Kafka."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import structlog
from aiokafka import TopicPartition

from allotd.connection import CannotRunError, Connection, PoolTopic
from allotd.runtime.kafka import internals
from allotd.runtime.kafka import topics as topic_settings
from allotd.runtime.kafka.cluster import EARLIEST, LATEST, Cluster
from allotd.runtime.kafka.reader import KafkaReader
from allotd.runtime.kafka.writer import KafkaWriter
from allotd.runtime.log import INPUTS, OUTPUTS, Output, Partition, Span

logger = structlog.get_logger()

Client = TypeVar("Client", KafkaReader, KafkaWriter)


class KafkaLog:
    def __init__(self, connection: Connection, cluster: Cluster) -> None:
        self.cluster = cluster
        self._connection = connection
        self._kinds: dict[str, PoolTopic] = {connection.topic(kind): kind for kind in (*INPUTS, *OUTPUTS)}
        self._warned: set[str] = set()

    def name(self, topic: PoolTopic) -> str:
        return self._connection.topic(topic)

    async def missing(self) -> list[PoolTopic]:
        existing = await self.cluster.existing(list(self._kinds))
        return [kind for name, kind in self._kinds.items() if name not in existing]

    async def partitions(self, topic: PoolTopic) -> int:
        return await self.cluster.partitions(self.name(topic))

    async def create(self, topics: Sequence[PoolTopic]) -> None:
        brokers = self.cluster.brokers
        await self.cluster.create({self.name(topic): topic_settings.wanted(topic, brokers) for topic in topics})

    async def check_settings(self) -> None:
        fatal = []
        kinds = dict(self._kinds)
        if await self.partitions("orders"):
            kinds[self.name("orders")] = "orders"
        for name, found in (await self.cluster.describe(list(kinds))).items():
            for problem in topic_settings.problems(kinds[name], found, self.cluster.brokers):
                text = f"{name} {problem.text}"
                if problem.fatal:
                    fatal.append(text)
                elif text not in self._warned:
                    self._warned.add(text)
                    logger.warning("a broker's failure could lose data", cause=text)
        if fatal:
            raise CannotRunError("; ".join(fatal))

    async def spans(self, topics: Sequence[PoolTopic]) -> dict[Partition, Span]:
        starts = await self._offsets(topics, EARLIEST, committed=False)
        ends = await self._offsets(topics, LATEST, committed=False)
        return {partition: Span(starts.get(partition, 0), end) for partition, end in sorted(ends.items())}

    async def ends(self, topics: Sequence[PoolTopic]) -> dict[Partition, int]:
        return await self._offsets(topics, LATEST, committed=True)

    async def reader(self, topic: PoolTopic, offsets: Mapping[int, int]) -> KafkaReader:
        return await _started(KafkaReader(self._connection, self.name(topic), offsets))

    async def writer(self) -> KafkaWriter:
        ends = await self.ends(OUTPUTS)
        order_partitions = await self.partitions("orders")
        return await _started(
            KafkaWriter(self._connection, {topic: ends[topic, 0] for topic in OUTPUTS}, order_partitions)
        )

    async def trim(self, topic: Output, before: int) -> None:
        await self.cluster.trim(self.name(topic), before)

    async def show_progress(self, offsets: Mapping[Partition, int]) -> None:
        named = {TopicPartition(self.name(topic), partition): offset for (topic, partition), offset in offsets.items()}
        await self.cluster.commit_offsets(self._connection.group, named)

    async def _offsets(self, topics: Sequence[PoolTopic], which: int, *, committed: bool) -> dict[Partition, int]:
        offsets = await self.cluster.offsets([self.name(topic) for topic in topics], which, committed=committed)
        kinds = {self.name(topic): topic for topic in topics}
        return {(kinds[name], partition): offset for (name, partition), offset in offsets.items()}


async def _started(client: Client) -> Client:
    try:
        await client.start()
    except BaseException:
        await client.close()
        raise
    return client


@asynccontextmanager
async def open_log(connection: Connection) -> AsyncIterator[KafkaLog]:
    """Raises `CannotRunError`, with the address and the cause, if no broker can be reached or logged in to."""
    internals.report_failures_once()
    cluster = Cluster(connection)
    try:
        await cluster.start()
        yield KafkaLog(connection, cluster)
    finally:
        await cluster.close()
