"""Tenants' `tasks` on Kafka. What goes wrong with one topic is an answer about that tenant, and is never raised."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from aiokafka import errors

from allotd.kafka.cluster import EARLIEST, LATEST, Cluster, TopicPartition, all_of
from allotd.kafka.errors import error_of
from allotd.kafka.links import abandon
from allotd.kafka.records import Records
from allotd.kafka.sessions import Answer, FetchSession, PackedRecords, Wanted
from allotd.runtime.kafka.errors import attempt, translate
from allotd.runtime.log import Fetched, Span, TenantFailure

NOT_THERE = (errors.UnknownTopicOrPartitionError.errno, errors.TopicAuthorizationFailedError.errno)


class TenantInputs:
    """Finds tenants' `tasks`, and remembers which brokers led them."""

    def __init__(self, cluster: Cluster, name_of: Callable[[str], str]) -> None:
        self.name_of = name_of
        self.leaders: dict[TopicPartition, int] = {}
        self._cluster = cluster

    async def spans(self, tenants: Sequence[str]) -> dict[str, dict[int, Span] | TenantFailure]:
        names = {tenant: self.name_of(tenant) for tenant in tenants}
        try:
            topics, refused = await self._cluster.look_up(list(names.values()))
        except errors.KafkaError as error:
            return {tenant: _failure(error, name) for tenant, name in names.items()}

        failures = {name: _failure(error, name) for name, error in refused.items()}
        led = defaultdict(list)
        for name, partitions in topics.items():
            if not partitions or any(each.leader < 0 for each in partitions):
                failures[name] = TenantFailure(f"a partition of {name} has no leader")
            else:
                for index, replicas in enumerate(partitions):
                    self.leaders[name, index] = replicas.leader
                    led[replicas.leader].append((name, index))

        spans: dict[str, dict[int, Span]] = defaultdict(dict)
        for found in await all_of(self._spans_on(node, partitions) for node, partitions in led.items()):
            for (name, index), span in found.items():
                if isinstance(span, TenantFailure):
                    failures[name] = span
                else:
                    spans[name][index] = span
        return {tenant: failures.get(name) or spans[name] for tenant, name in names.items()}

    async def _spans_on(
        self, node: int, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, Span | TenantFailure]:
        try:
            start_codes, starts = await self._cluster.list_offsets({node: partitions}, EARLIEST, False)
            end_codes, ends = await self._cluster.list_offsets({node: partitions}, LATEST, False)
        except errors.KafkaError as error:
            return {partition: _failure(error, partition[0]) for partition in partitions}
        found: dict[TopicPartition, Span | TenantFailure] = {}
        for partition in partitions:
            code = start_codes[partition] or end_codes[partition]
            if code:
                found[partition] = _failure(error_of(code, partition[0]), partition[0])
            else:
                found[partition] = Span(starts[partition], ends[partition])
        return found


class KafkaUnread(PackedRecords):
    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._name, self._index = answer.partition

    def take(self, records: int, most_bytes: int) -> Records:
        with attempt(f"read {self._name} partition {self._index}"):
            return super().take(records, most_bytes)


class KafkaTenantReader:
    """One fetch session, and so one connection, for each broker."""

    def __init__(self, cluster: Cluster, inputs: TenantInputs) -> None:
        self._cluster = cluster
        self._inputs = inputs
        self._sessions: dict[int, FetchSession] = {}  # by node
        self._fetches: dict[FetchSession, asyncio.Task[list[Answer]]] = {}
        self._tenants: dict[str, str] = {}  # by topic
        self._asked: dict[str, list[tuple[FetchSession, TopicPartition]]] = {}  # by tenant

    def ask(self, tenant: str, offsets: Mapping[int, int], most_bytes: int) -> None:
        self.forget(tenant)
        name = self._inputs.name_of(tenant)
        self._tenants[name] = tenant
        self._asked[tenant] = []
        for index, offset in offsets.items():
            node = self._inputs.leaders[name, index]
            if node not in self._sessions:
                self._sessions[node] = FetchSession(self._cluster, node)
            self._sessions[node].ask((name, index), Wanted(offset, most_bytes))
            self._asked[tenant].append((self._sessions[node], (name, index)))

    def forget(self, tenant: str) -> None:
        for session, partition in self._asked.pop(tenant, ()):
            session.forget(partition)

    async def read(self, wait_seconds: float) -> list[Fetched]:
        for session in self._sessions.values():
            if session.wanted and session not in self._fetches:
                self._fetches[session] = asyncio.create_task(session.fetch(wait_seconds))
        if not self._fetches:
            await asyncio.sleep(wait_seconds)
            return []
        await asyncio.wait(self._fetches.values(), timeout=wait_seconds, return_when=asyncio.FIRST_COMPLETED)

        news: list[Fetched] = []
        for session, fetch in list(self._fetches.items()):
            if fetch.done():
                del self._fetches[session]
                try:
                    news += map(self._news_in, fetch.result())
                except errors.KafkaError as error:
                    for (name, index), wanted in session.wanted.items():
                        news.append(Fetched(self._tenants[name], index, wanted.offset, failure=_failure(error, name)))
        return news

    def close(self) -> None:
        for fetch in self._fetches.values():
            abandon(fetch)

    def _news_in(self, answer: Answer) -> Fetched:
        name, index = answer.partition
        asked = (self._tenants[name], index, answer.offset)
        if answer.code:
            return Fetched(*asked, failure=_failure(error_of(answer.code, name), name))
        try:
            unread = KafkaUnread(answer) if answer.data else None
        except errors.CorruptRecordException as error:
            return Fetched(*asked, failure=_failure(error, name))
        if unread and unread.end == answer.offset:  # only the beginning of a batch
            unread = None
        return Fetched(*asked, answer.readable, answer.written, unread)


def _failure(error: errors.KafkaError, name: str) -> TenantFailure:
    return TenantFailure(str(translate(error, f"read {name}")), getattr(error, "errno", None) in NOT_THERE)
