"""A pool's log on Kafka."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence

from aiokafka import errors
from aiokafka.protocol.commit import OffsetCommitRequest

from allotd.connection import TENANT_TOPICS, CannotRunError, Connection, PoolTopic
from allotd.kafka.cluster import EARLIEST, GROUP, LATEST, TRANSACTION, Cluster, all_of, by_topic, open_cluster
from allotd.kafka.consumer import Consumer, marked_at
from allotd.kafka.errors import Backoff, check
from allotd.kafka.records import Records
from allotd.kafka.transactions import TransactionalProducer
from allotd.logs import logger
from allotd.runtime.kafka import topics as topic_settings
from allotd.runtime.kafka.admin import TopicAdmin
from allotd.runtime.kafka.errors import RETRY_SECONDS, ask, attempt
from allotd.runtime.kafka.tenant_inputs import NOT_THERE, KafkaTenantReader, TenantInputs
from allotd.runtime.kafka.writer import KafkaWriter
from allotd.runtime.log import (
    INPUTS,
    OUTPUTS,
    LogError,
    LogTopic,
    Output,
    Partition,
    Span,
    TenantFailure,
    TenantTopic,
    kind_of,
)

_SETTLE_SECONDS = 1  # for news of a topic to reach every broker


class KafkaReader:
    """It tries again for a little while when a broker asks for that, as one does that is taking a partition over."""

    def __init__(self, cluster: Cluster, topic: str, offsets: Mapping[int, int]) -> None:
        self._cluster = cluster
        self._topic = topic
        self._offsets = dict(offsets)
        self._consumer = Consumer(cluster, topic, offsets)

    async def read(self, wait_seconds: float) -> list[Records]:
        backoff = Backoff(RETRY_SECONDS)
        with attempt(f"read {self._topic}"):
            while True:
                try:
                    stretches = await self._consumer.read(wait_seconds)
                except (errors.UnknownTopicOrPartitionError, errors.KafkaConnectionError):
                    raise  # the topic may be another by the time that it is back
                except errors.KafkaError as error:
                    await backoff.after(error)
                    self._consumer.close()
                    self._consumer = Consumer(self._cluster, self._topic, self._offsets)
                else:
                    self._offsets.update(self._consumer.positions)
                    return stretches

    async def close(self) -> None:
        self._consumer.close()


class KafkaLog:
    def __init__(self, cluster: Cluster) -> None:
        self.admin = TopicAdmin(cluster)
        self._cluster = cluster
        self._connection = cluster.connection
        self._kinds: dict[str, PoolTopic] = {self.name(kind): kind for kind in (*INPUTS, *OUTPUTS)}
        self._least_in_sync: dict[str, int] = {}
        self._warned: set[str] = set()
        self._tenant_inputs = TenantInputs(cluster, lambda tenant: self.name(TenantTopic(tenant, "tasks")))

    def name(self, topic: LogTopic) -> str:
        if isinstance(topic, TenantTopic):
            return _tenant_topic_name(self._connection, topic)
        return self._connection.topic(topic)

    async def missing(self) -> list[PoolTopic]:
        existing = await self.admin.existing(list(self._kinds))
        return [kind for name, kind in self._kinds.items() if name not in existing]

    async def partitions(self, topic: LogTopic) -> int:
        return await ask(lambda: self._cluster.count_partitions(self.name(topic)), f"describe {self.name(topic)}")

    async def create(self, topics: Sequence[LogTopic]) -> None:
        brokers = await self.admin.brokers_for(self.name("journal"))
        wanted = {}
        for topic in topics:
            of_tenant = isinstance(topic, TenantTopic)
            wanted[self.name(topic)] = topic_settings.wanted(kind_of(topic), brokers, of_tenant=of_tenant)
        await self.admin.create(wanted)

    async def absent(self, topics: Sequence[TenantTopic]) -> list[TenantTopic]:
        """It warns of any that has too few replicas, as one may that a broker made for a tenant's first message."""
        named = {self.name(topic): topic for topic in topics}
        brokers = await self.admin.brokers_for(self.name("journal"))
        replicas = await self.admin.replicas(list(named), "describe tenants' topics")
        for name in filter(replicas.get, named):
            found = topic_settings.TopicSpec(1, replicas[name], {})
            for problem in topic_settings.problems(named[name].kind, found, brokers):
                self._warn_once(f"{name} {problem.text}")
        return [topic for name, topic in named.items() if replicas.get(name) == 0]

    async def create_for_tenant(self, tenant: str) -> list[str]:
        """Make those of a tenant's topics that are missing, and return their names."""
        topics = [TenantTopic(tenant, kind) for kind in TENANT_TOPICS]
        existing = await self.admin.existing([self.name(topic) for topic in topics])
        missing = [topic for topic in topics if self.name(topic) not in existing]
        if missing:
            await self.create(missing)
        return [self.name(topic) for topic in missing]

    async def check_settings(self) -> None:
        fatal = []
        kinds: dict[str, PoolTopic] = {**self._kinds, self.name("orders"): "orders"}
        brokers = await self.admin.brokers_for(self.name("journal"))
        for name, found in (await self.admin.describe(list(kinds))).items():
            self._least_in_sync[name] = min(found.replicas, int(found.settings.get("min.insync.replicas", 1)))
            for problem in topic_settings.problems(kinds[name], found, brokers):
                text = f"{name} {problem.text}"
                if problem.fatal:
                    fatal.append(text)
                else:
                    self._warn_once(text)
        if fatal:
            raise CannotRunError("; ".join(fatal))

    def _warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            logger.warning("a broker's failure could lose data", cause=problem)

    async def settle(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        await ask(self._await_agreement, f"make sure of the topics of pool {self._connection.pool}")

    async def check_writable(self, topic: PoolTopic) -> None:
        name = self.name(topic)
        with attempt(f"make sure that {name} can be written"):
            partitions = (await self._cluster.refresh([name])).get(name, [])
            if any(each.leader < 0 or len(each.in_sync) < self._least_in_sync.get(name, 1) for each in partitions):
                raise errors.NotEnoughReplicasError(name)
            # A write waits for every replica that is in sync, and Kafka takes a while to notice one that is frozen.
            nodes = {node for each in partitions for node in each.in_sync}
            if len(self._cluster.brokers) > 1:
                await all_of(self._cluster.as_seen_by(node, ()) for node in nodes)

    async def spans(self, topics: Sequence[LogTopic]) -> dict[Partition, Span]:
        starts = await self._offsets(topics, EARLIEST, committed=False)
        ends = await self._offsets(topics, LATEST, committed=False)
        return {partition: Span(starts.get(partition, 0), end) for partition, end in sorted(ends.items())}

    async def ends(self, topics: Sequence[LogTopic], *, committed: bool = True) -> dict[Partition, int]:
        return await self._offsets(topics, LATEST, committed=committed)

    async def broker_time(self, position: int) -> float | None:
        return await ask(lambda: marked_at(self._cluster, (self.name("journal"), 0), position), "read the time")

    async def reader(self, topic: LogTopic, offsets: Mapping[int, int]) -> KafkaReader:
        return KafkaReader(self._cluster, self.name(topic), offsets)

    async def tenant_spans(self, tenants: Sequence[str]) -> dict[str, dict[int, Span] | TenantFailure]:
        return await self._tenant_inputs.spans(tenants)

    def tenant_reader(self) -> KafkaTenantReader:
        return KafkaTenantReader(self._cluster, self._tenant_inputs)

    async def writer(self) -> KafkaWriter:
        ends = await self.ends(OUTPUTS)
        order_partitions = await self.partitions("orders")
        if not order_partitions:
            raise LogError(f"there is no topic {self.name('orders')}")
        transactional_id = self._connection.transactional_id
        with attempt(f"write with the transactional id {transactional_id}"):
            try:
                producer = await TransactionalProducer.start(self._cluster, transactional_id)
            except errors.GroupCoordinatorNotAvailableError:
                raise self._no_coordinator() from None
        return KafkaWriter(self._cluster, producer, {topic: ends[topic, 0] for topic in OUTPUTS}, order_partitions)

    async def trim(self, topic: Output, before: int) -> None:
        await self.admin.trim(self.name(topic), before)

    async def show_progress(self, offsets: Mapping[Partition, int]) -> None:
        group = self._connection.group
        try:
            known = await self._cluster.partitions([self.name(topic) for topic in INPUTS])
            named = {(self.name(topic), index): offset for (topic, index), offset in offsets.items()}
            gone = {(name, index) for name, index in named if name in known and index >= len(known[name])}
            topics = by_topic((each, (offset, "")) for each, offset in named.items() if each not in gone)
            async with self._cluster.coordinator(GROUP, group) as node:
                response = await self._cluster.send(node, OffsetCommitRequest(group, -1, "", -1, topics))
                for topic, answers in response.topics:
                    for _, code in answers:
                        if topic in known or code not in NOT_THERE:  # a tenant's topic may be gone
                            check(code, topic)
        except errors.KafkaError as error:
            # Even for a lack of rights, since a worker can do without.
            raise LogError(f"could not commit offsets for the group {group}: {error}") from None

    async def _offsets(self, topics: Sequence[LogTopic], which: int, *, committed: bool) -> dict[Partition, int]:
        kinds = {self.name(topic): topic for topic in topics}
        doing = f"find the offsets of {', '.join(kinds)}"
        offsets = await ask(lambda: self._cluster.offsets(list(kinds), which, committed=committed), doing)
        return {(kinds[name], partition): offset for (name, partition), offset in offsets.items()}

    async def _await_agreement(self) -> None:
        cluster = self._cluster
        names = list(self._kinds)
        # A broker that has just started may know of no topic at all. It then knows of no coordinator either.
        with contextlib.suppress(errors.TransactionalIdAuthorizationFailed):
            await cluster.find_coordinator(TRANSACTION, self._connection.transactional_id)
        # One that has just woken from a freeze may still take itself for a leader, and give old offsets.
        views = [await cluster.refresh(names)]
        views += await all_of(cluster.as_seen_by(node, names) for node in list(cluster.brokers))
        leaders = [{name: [each.leader for each in view[name]] for name in view} for view in views]
        if any(seen != leaders[0] for seen in leaders):
            raise errors.StaleMetadata("the brokers do not agree on them yet")

    def _no_coordinator(self) -> LogError:
        count = self.admin.brokers
        return LogError(
            f"Kafka offers no coordinator for transactions, with {count} broker{'s' * (count != 1)} up. It needs as "
            "many as the brokers' setting transaction.state.log.replication.factor (3 unless set) to make its first, "
            "and transaction.state.log.min.isr (2 unless set) from then on"
        )


@functools.lru_cache(maxsize=1 << 14)
def _tenant_topic_name(connection: Connection, topic: TenantTopic) -> str:
    return connection.for_tenant(topic.tenant).topic(topic.kind)


@contextlib.asynccontextmanager
async def open_log(connection: Connection) -> AsyncIterator[KafkaLog]:
    """Raises `CannotRunError`, with the address and the cause, if no broker can be reached or logged in to."""
    async with open_cluster(connection) as cluster:
        yield KafkaLog(cluster)
