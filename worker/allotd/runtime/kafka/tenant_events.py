"""Adding tenants' events to a round's transaction, without letting one tenant's topic hold up the pool.

A partition that has joined a transaction must take its marker before the next transaction can begin, and Kafka waits
for that without end. So a tenant's topic joins only if it was lately seen to have a leader, enough replicas and fit
settings. The others are looked at while the pool's own records travel, and join afterwards if they pass.
"""

import asyncio
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import errors

from allotd.kafka.cluster import Cluster, Replicas, TopicPartition, all_of
from allotd.kafka.errors import retrying
from allotd.kafka.records import Writable
from allotd.kafka.transactions import STUCK_SECONDS, TransactionalProducer, Written
from allotd.runtime.kafka import topics as topic_settings
from allotd.runtime.kafka.admin import TopicAdmin
from allotd.runtime.log import LeftOut, Unwritable

_TRUSTED_SECONDS = 1.0  # for which a look at a topic holds, and so does a refusal of its records
_REPLICAS_SECONDS = 5.0  # for a topic to recover from an outage, once the pool's own have
_NEWS_SECONDS = 0.3  # for every broker to learn of a new topic
_LOOK_AGAIN_SECONDS = 0.05
_SETTINGS = ("min.insync.replicas", "max.message.bytes", "cleanup.policy")
_SETTINGS_AT_ONCE = 10  # topics whose settings are read again in one look; each takes a broker about half a millisecond


class _Obstacle(NamedTuple):
    reason: Unwritable
    cause: str
    patience: float = 0.0  # seconds in which it may well pass


@dataclass
class _Topic:
    """A tenant's `events`, as last seen."""

    name: str
    obstacle: _Obstacle | None = None
    trusted_until: float = -math.inf  # until then it is not looked at again
    has_been_seen: bool = False
    settings: Mapping[str, str] | None = None
    settings_read_at: float = 0.0


class TenantEvents:
    def __init__(self, cluster: Cluster, producer: TransactionalProducer) -> None:
        self._cluster = cluster
        self._producer = producer
        self._admin = TopicAdmin(cluster)
        self._topics: dict[str, _Topic] = {}  # by tenant

    async def transact(
        self, own: Mapping[TopicPartition, Writable], events: Mapping[str, Writable]
    ) -> tuple[dict[TopicPartition, Written], dict[str, LeftOut]]:
        """Write the pool's own records, and what can be written of each tenant's events."""
        now = asyncio.get_running_loop().time()
        topics = {tenant: self._topic_of(tenant) for tenant in events}
        trusted = {tenant: events[tenant] for tenant, topic in topics.items() if now < topic.trusted_until}
        doubted = {tenant: events[tenant] for tenant in topics if tenant not in trusted}
        if doubted:
            were_clear = [topics[tenant] for tenant in doubted if topics[tenant].obstacle is None]
            written, _ = await all_of([self._write(own, trusted), self._look([topics[tenant] for tenant in doubted])])
            await self._wait_for(were_clear)  # so an obstacle holds up only the first round that meets it
            written |= await self._write({}, doubted)
        else:
            written = await self._write(own, trusted)

        left_out = {}
        for tenant, topic in topics.items():
            if topic.obstacle:
                stored = written[topic.name, 0].stored if (topic.name, 0) in written else 0
                left_out[tenant] = LeftOut(len(events[tenant]) - stored, topic.obstacle.reason, topic.obstacle.cause)
        return written, left_out

    def _topic_of(self, tenant: str) -> _Topic:
        if tenant not in self._topics:
            self._topics[tenant] = _Topic(self._cluster.connection.for_tenant(tenant).topic("events"))
        return self._topics[tenant]

    async def _write(
        self, own: Mapping[TopicPartition, Writable], events: Mapping[str, Writable]
    ) -> dict[TopicPartition, Written]:
        clear = {(self._topics[tenant].name, 0): tenant for tenant in events if self._topics[tenant].obstacle is None}
        records = {**own, **{partition: events[tenant] for partition, tenant in clear.items()}}
        written = await self._producer.transact(self._cluster, records, optional=clear)
        for partition, tenant in clear.items():
            if refusal := written[partition].refusal:
                topic = self._topics[tenant]
                topic.obstacle = _obstacle_of(refusal, topic.name)
                topic.settings = None
                # A look shows when a missing topic is back. Only another try shows that for any other refusal.
                pause = 0.0 if topic.obstacle.reason == "missing" else _TRUSTED_SECONDS
                topic.trusted_until = asyncio.get_running_loop().time() + pause
        return written

    async def _wait_for(self, topics: Collection[_Topic]) -> None:
        """Wait a little for those whose obstacles may pass."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        while awaited := [each for each in topics if each.obstacle and loop.time() < began + each.obstacle.patience]:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            await self._look(awaited)

    async def _look(self, topics: Collection[_Topic]) -> None:
        found, unseen = await retrying(lambda: self._cluster.look_up([each.name for each in topics]), STUCK_SECONDS)
        await self._read_settings([topic for topic in topics if topic.name in found])
        now = asyncio.get_running_loop().time()
        for topic in topics:
            if topic.name in unseen:
                patience = 0.0 if topic.has_been_seen else _NEWS_SECONDS
                topic.obstacle = _obstacle_of(unseen[topic.name], topic.name)._replace(patience=patience)
                topic.settings = None
            else:
                topic.obstacle = _obstacle_in(topic.name, found[topic.name][0], topic.settings or {})
                topic.has_been_seen = True
            topic.trusted_until = now if topic.obstacle else now + _TRUSTED_SECONDS

    async def _read_settings(self, topics: Collection[_Topic]) -> None:
        """Of all whose settings are unknown, and of a few others in turn."""
        known = [topic for topic in topics if topic.settings is not None]
        known.sort(key=lambda topic: topic.settings_read_at)
        chosen = [topic for topic in topics if topic.settings is None] + known[:_SETTINGS_AT_ONCE]
        if not chosen:
            return
        read = await retrying(lambda: self._admin.settings([each.name for each in chosen], _SETTINGS), STUCK_SECONDS)
        for topic in chosen:
            topic.settings = read.get(topic.name, {})
            topic.settings_read_at = asyncio.get_running_loop().time()


def _obstacle_of(error: errors.KafkaError, name: str) -> _Obstacle:
    if isinstance(error, errors.UnknownTopicOrPartitionError):
        return _Obstacle("missing", f"there is no topic {name}")
    if isinstance(error, errors.TopicAuthorizationFailedError):
        return _Obstacle("refused", f"the broker's ACLs do not let the worker write {name}")
    if error.retriable:
        return _Obstacle("unavailable", f"{name} is not available ({type(error).__name__})")
    return _Obstacle("unfit", f"{name} refuses them ({type(error).__name__})")


def _obstacle_in(name: str, replicas: Replicas, settings: Mapping[str, str]) -> _Obstacle | None:
    """Settings that the worker may not read are taken to be as `allotd topics` makes them."""
    copies = len(replicas.all)
    for problem in topic_settings.problems("events", topic_settings.TopicSpec(1, copies, settings), copies):
        if problem.fatal:
            return _Obstacle("unfit", f"{name} {problem.text}")
    needed = int({**topic_settings.wanted("events", copies).settings, **settings}["min.insync.replicas"])
    if needed > copies:
        return _Obstacle("unfit", f"{name} has min.insync.replicas={needed}: set it to {copies} or less")
    if replicas.leader < 0:
        return _Obstacle("unavailable", f"{name} has no leader", _REPLICAS_SECONDS)
    if len(replicas.in_sync) < needed:
        return _Obstacle("unavailable", f"{name} has too few replicas in sync", _REPLICAS_SECONDS)
    return None
