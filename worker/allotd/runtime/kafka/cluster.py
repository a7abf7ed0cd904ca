"""Questions and orders to the brokers, on a client that never fetches: there, each would wait behind a fetch."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from allotd.connection import CannotRunError, Connection
from allotd.runtime.kafka import internals
from allotd.runtime.kafka.errors import REQUEST_SECONDS, attempt, check, translate
from allotd.runtime.kafka.topics import TopicSpec
from allotd.runtime.log import LogError

EARLIEST, LATEST = -2, -1

_UNKNOWN_TOPIC = errors.UnknownTopicOrPartitionError.errno
_SETTLE_SECONDS = 0.05
_SETTLE_TRIES = 40


class Cluster:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin = AIOKafkaAdminClient(
            **connection.client_arguments(), client_id="allotd", request_timeout_ms=REQUEST_SECONDS * 1000
        )
        self._client = internals.client_of(self._admin)
        self._leaders: dict[str, list[int]] = {}  # by topic, then partition
        self._replicas: dict[str, int] = {}
        self._coordinator: int | None = None

    @property
    def brokers(self) -> int:
        return len(self._client.cluster.brokers())

    async def start(self) -> None:
        await self._connection.check()
        async with attempt(f"use the broker at {self._connection.brokers}"):
            await self._admin.start()
        try:
            await self._connection.check(self._advertised())
        except CannotRunError as error:
            raise CannotRunError(f"{error} (an address that {self._connection.brokers} advertises)") from None

    async def close(self) -> None:
        await internals.close_client(self._client)

    async def existing(self, topics: Sequence[str]) -> list[str]:
        """Those of these topics that exist. It refreshes what is known of their partitions."""
        response = await self._ask_any(MetadataRequest(list(topics), allow_auto_topic_creation=False))
        for code, topic, _, partitions in response.topics:
            self._leaders.pop(topic, None)
            if code == 0:
                self._leaders[topic] = [partition[2] for partition in sorted(partitions, key=lambda each: each[1])]
                self._replicas[topic] = len(partitions[0][3])
            elif code != _UNKNOWN_TOPIC:
                raise translate(errors.for_code(code)(), f"describe {topic}")
        return [topic for topic in topics if topic in self._leaders]

    async def partitions(self, topic: str) -> int:
        """How many it has; 0 if it does not exist, or this user may not see it."""
        response = await self._ask_any(MetadataRequest([topic], allow_auto_topic_creation=False))
        code, _, _, partitions = response.topics[0]
        if code not in (0, _UNKNOWN_TOPIC, errors.TopicAuthorizationFailedError.errno):
            raise translate(errors.for_code(code)(), f"describe {topic}")
        return len(partitions)

    async def describe(self, topics: Sequence[str]) -> dict[str, TopicSpec]:
        """Those of these topics that exist."""
        described = {}
        if found := await self.existing(topics):
            shapes = {topic: (len(self._leaders[topic]), self._replicas[topic]) for topic in found}
            async with attempt(f"read the settings of {', '.join(found)}"):
                (response,) = await self._admin.describe_configs(
                    [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in found]
                )
            for code, _, _, topic, entries in response.resources:
                if code:
                    raise translate(errors.for_code(code)(), f"read the settings of {topic}")
                settings = {name: value for name, value, *_ in entries if value is not None}
                described[topic] = TopicSpec(*shapes[topic], settings)
        return described

    async def create(self, topics: Mapping[str, TopicSpec]) -> None:
        """Make these, unless another worker just has, and wait until they can be used."""
        async with attempt(f"create {', '.join(topics)}", 2 * REQUEST_SECONDS):
            response = await self._admin.create_topics(
                [NewTopic(name, t.partitions, t.replicas, topic_configs=dict(t.settings)) for name, t in topics.items()]
            )
            for topic, code, message in response.topic_errors:
                if code == errors.TopicAuthorizationFailedError.errno:
                    raise CannotRunError(f"not allowed to create {topic}: have `allotd topics --create` run first")
                if code not in (0, errors.TopicAlreadyExistsError.errno):
                    raise CannotRunError(f"could not create {topic}: {message or errors.for_code(code).__name__}")
            while not await self._usable(list(topics)):
                await asyncio.sleep(_SETTLE_SECONDS)
        # Metadata names a leader before that broker has opened the partition; its offsets come only afterwards.
        await self.offsets(list(topics), LATEST, committed=False)

    async def offsets(self, topics: Sequence[str], which: int, *, committed: bool) -> dict[tuple[str, int], int]:
        """`EARLIEST` or `LATEST` in every partition that these topics now have, with one request to each leader."""
        for tries in range(_SETTLE_TRIES):
            try:
                return await self._offsets(topics, which, committed)
            except _MovedError as moved:
                cause = moved.args[0]
            await asyncio.sleep(_SETTLE_SECONDS if tries else 0)
            if missing := set(topics).difference(await self.existing(topics)):
                raise LogError(f"there is no topic {' or '.join(sorted(missing))}")
        raise translate(cause, f"find the offsets of {', '.join(topics)}")

    async def trim(self, topic: str, before: int) -> None:
        await self.offsets([topic], EARLIEST, committed=False)  # finds its leader
        async with attempt(f"trim {topic}"):
            # The admin client's own method asks about every topic in the cluster first.
            request = DeleteRecordsRequest([(topic, [(0, before)])], REQUEST_SECONDS * 1000)
            response = await self._client.send(self._leaders[topic][0], request, group=ConnectionGroup.COORDINATION)
            check(response.topics[0][1][0][2])

    async def commit_offsets(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        by_topic = defaultdict(list)
        for (topic, partition), offset in offsets.items():
            if partition < len(self._leaders.get(topic, ())):
                by_topic[topic].append((partition, offset, ""))
        coordinator, self._coordinator = self._coordinator, None
        try:
            async with attempt(f"commit offsets for the group {group}"):
                while coordinator is None:
                    try:
                        coordinator = await self._client.coordinator_lookup(CoordinationType.GROUP, group)
                    except errors.GroupCoordinatorNotAvailableError:
                        await asyncio.sleep(10 * _SETTLE_SECONDS)  # a new broker has yet to make its offsets topic
                request = OffsetCommitRequest(group, -1, "", -1, list(by_topic.items()))
                response = await self._client.send(coordinator, request, group=ConnectionGroup.COORDINATION)
                for _, partitions in response.topics:
                    for _, code in partitions:
                        check(code)
        except CannotRunError as error:
            raise LogError(str(error)) from None  # a worker can do without
        self._coordinator = coordinator

    async def _usable(self, topics: list[str]) -> bool:
        return len(await self.existing(topics)) == len(topics) and all(min(self._leaders[t]) >= 0 for t in topics)

    async def _offsets(self, topics: Sequence[str], which: int, committed: bool) -> dict[tuple[str, int], int]:
        asks: dict[int, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        beyond = set()
        for topic in topics:
            leaders = self._leaders.get(topic)
            if leaders is None or min(leaders) < 0:
                raise _MovedError(errors.LeaderNotAvailableError())
            # Asking about one partition more shows at once, and with no further request, if any have been added.
            for partition, leader in enumerate([*leaders, leaders[0]]):
                asks[leader][topic].append((partition, which))
            beyond.add((topic, len(leaders)))
        requests = [
            self._client.send(leader, OffsetRequest(-1, int(committed), list(ask.items())))
            for leader, ask in asks.items()
        ]
        async with attempt(f"reach the broker at {self._connection.brokers}"):
            try:
                responses = [await requests[0]] if len(requests) == 1 else await asyncio.gather(*requests)
            except errors.KafkaError as error:
                raise _MovedError(error) from None
        offsets = {}
        for topic, partitions in (answer for response in responses for answer in response.topics):
            for partition, code, _, offset in partitions:
                if code != (_UNKNOWN_TOPIC if (topic, partition) in beyond else 0):
                    raise _MovedError(errors.for_code(code)())
                if code == 0:
                    offsets[topic, partition] = offset
        return offsets

    async def _ask_any(self, request: Any) -> Any:
        """Metadata from any broker that answers. If none that is known does, they may all have moved."""
        nodes = [broker.nodeId for broker in self._client.cluster.brokers()]
        for node in random.sample(nodes, len(nodes)):
            try:
                response = await asyncio.wait_for(self._client.send(node, request), REQUEST_SECONDS)
            except (errors.KafkaError, OSError):
                continue
            self._client.cluster.update_metadata(response)
            return response
        async with attempt(f"reach the broker at {self._connection.brokers}"):
            try:
                await self._client.bootstrap()
            except errors.KafkaError:
                await self._explain()
            return await self._client.send(self._client.get_random_node(), request)

    async def _explain(self) -> None:
        try:
            await self._connection.check()
        except CannotRunError as error:
            raise LogError(str(error)) from None

    def _advertised(self) -> list[str]:
        brokers = sorted(self._client.cluster.brokers())
        return [f"[{b.host}]:{b.port}" if ":" in b.host else f"{b.host}:{b.port}" for b in brokers]


class _MovedError(Exception):
    """What is known of the partitions is out of date."""
