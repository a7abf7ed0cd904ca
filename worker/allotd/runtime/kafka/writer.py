"""A leader's commits to Kafka."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager

from aiokafka import errors

from allotd.kafka.cluster import Cluster
from allotd.kafka.records import NewRecords, Writable
from allotd.kafka.transactions import TransactionalProducer, Written
from allotd.logs import logger
from allotd.runtime.kafka.errors import translate
from allotd.runtime.kafka.keep_alive import KeepAlive
from allotd.runtime.kafka.tenant_events import TenantEvents
from allotd.runtime.log import RECORD_BYTES, ForTenants, LeftOut, LogError, Orders, Output, Span

_THROTTLE_WARNING_SECONDS = 60  # between two warnings


class KafkaWriter:
    def __init__(
        self, cluster: Cluster, producer: TransactionalProducer, ends: dict[Output, int], order_partitions: int
    ) -> None:
        self.order_partitions = order_partitions
        self.left_out: dict[str, LeftOut] = {}
        self._cluster = cluster
        self._producer = producer
        self._ends = ends
        self._tenants = TenantEvents(cluster, producer)
        self._name = cluster.connection.topic
        self._failure: Exception | None = None
        self._keep_alive = KeepAlive(cluster.connection, self._show_life)
        self._warned_at = -math.inf

    @property
    def worn_out(self) -> bool:
        return self._producer.retired

    def keep_alive(self) -> AbstractContextManager[None]:
        return self._keep_alive

    async def commit(
        self, values: Mapping[Output, Writable], orders: Orders | None = None, tenants: ForTenants | None = None
    ) -> dict[Output, Span]:
        topics = [topic for topic, records in values.items() if records]
        records = {(self._name(topic), 0): values[topic] for topic in topics}
        records |= {(self._name("orders"), index): keyed for index, keyed in (orders or {}).items()}
        throttled = self._cluster.links.throttled_seconds
        self._begin()
        try:
            plain = [each for each in records.values() if not isinstance(each, NewRecords)]
            if any(max(map(len, each)) > RECORD_BYTES for each in plain):
                raise LogError(f"a record is over {RECORD_BYTES} bytes")
            written, self.left_out = await self._tenants.transact(records, tenants or {})
            spans = {topic: self._advance(topic, written[self._name(topic), 0]) for topic in topics}
            await self._producer.end(self._cluster, commit=True)
        except errors.KafkaError as error:
            self._failure = translate(error, f"commit to the topics of pool {self._cluster.connection.pool}")
            raise self._failure from None
        self._failure = None
        self._warn_of_throttling(self._cluster.links.throttled_seconds - throttled)
        return spans

    async def close(self) -> None:
        self._failure = LogError("the writer is closed")
        self._keep_alive.close()

    def _begin(self) -> None:
        """Unless this transaction is seen to its end, there will be no other."""
        if self._failure:
            raise self._failure
        if self.worn_out:
            raise LogError("the end of an earlier commit may still be on its way to the broker")
        self._failure = LogError("an earlier commit failed")

    def _advance(self, topic: Output, written: Written) -> Span:
        span = Span(written.start, written.end)
        if span.start < self._ends[topic]:
            raise LogError(f"{self._name(topic)} has gone back from offset {self._ends[topic]} to {span.start}")
        self._ends[topic] = span.end
        return span

    async def _show_life(self, cluster: Cluster) -> None:
        """A transaction that is aborted moves the journal's end, which standbys watch, and adds nothing to it."""
        self._begin()
        try:
            await self._producer.transact(cluster, {(self._name("journal"), 0): [b""]})
            await self._producer.end(cluster, commit=False)
        except errors.KafkaError as error:
            self._failure = translate(error, f"keep the lead of pool {cluster.connection.pool}")
        else:
            self._failure = None

    def _warn_of_throttling(self, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        if seconds > 0.1 and now > self._warned_at + _THROTTLE_WARNING_SECONDS:
            logger.warning("a quota of the broker slows this worker: see producer_byte_rate", seconds=round(seconds, 1))
            self._warned_at = now
