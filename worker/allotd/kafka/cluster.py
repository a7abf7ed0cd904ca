"""Which broker leads what, and requests to the right one.

A frozen broker accepts connections and never answers. So metadata is asked of several brokers in a race, and a request
that is kept waiting is given up as soon as the others no longer list its broker.
"""

import asyncio
import contextlib
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from allotd.connection import CannotRunError, Connection
from allotd.kafka.errors import UnreachableError, check, error_of
from allotd.kafka.links import Links, abandon

EARLIEST = -2
LATEST = -1
GROUP, TRANSACTION = 0, 1  # the kinds of coordinator

# Brokers keep quotas by client id, so that a busy producer does not use up the worker's.
WORKER_CLIENT_ID = "allotd"
LIBRARY_CLIENT_ID = "allotd-client"

TopicPartition = tuple[str, int]

_HEAD_START_SECONDS = 0.25  # that each broker in a race has over the next
_UNKNOWN_TOPIC = errors.UnknownTopicOrPartitionError.errno


class Replicas(NamedTuple):
    """The brokers that hold one partition."""

    leader: int  # -1 for none
    all: list[int]
    in_sync: list[int]


class Cluster:
    """Each method tries once. After a failure the next call asks anew where to go, so it can simply be repeated."""

    def __init__(self, connection: Connection, client_id: str = WORKER_CLIENT_ID) -> None:
        self.connection = connection
        # Workers are few, and a round must not wait for a login.
        self.links = Links(connection, client_id, keeps_spares=client_id == WORKER_CLIENT_ID)
        self.brokers: dict[int, str] = {}  # addresses, by node id
        self.controller = -1
        self._topics: dict[str, list[Replicas]] = {}
        self._coordinators: dict[tuple[int, str], int] = {}
        self._checking: asyncio.Task[object] | None = None

    async def start(self) -> None:
        """Raises `CannotRunError`, with the address and the cause, if no broker can be reached or logged in to."""
        try:
            await self.refresh()
        except errors.KafkaError as error:
            raise CannotRunError(str(error)) from None
        if any(map(self.links.is_open_to, self.brokers.values())):
            return  # the broker that has just answered advertises the address at which it did
        try:
            await self._race(self.brokers.values(), _metadata_request(()))
        except errors.KafkaError as error:
            raise CannotRunError(f"{error} (an address that {self.connection.brokers} advertises)") from None

    def close(self) -> None:
        if self._checking:
            abandon(self._checking)
        self.links.close()

    async def refresh(self, topics: Sequence[str] = ()) -> dict[str, list[Replicas]]:
        """The partitions of those of these topics that exist."""
        found, refused = await self.look_up(topics)
        for error in refused.values():
            if error.errno != _UNKNOWN_TOPIC:
                raise error
        return found

    async def look_up(self, topics: Sequence[str]) -> tuple[dict[str, list[Replicas]], dict[str, errors.KafkaError]]:
        """The partitions of the topics that can be seen, and an error for each of the others."""
        # The listed addresses too, in case every known broker has moved.
        response = await self._race([*self.brokers.values(), *self.connection.addresses], _metadata_request(topics))
        self.brokers = _addresses_in(response)
        self.controller = response.controller_id
        self.forget(topics)
        found = _topics_in(response)
        self._topics |= found
        return found, {topic: error_of(code, topic) for code, topic, *_ in response.topics if code}

    async def count_partitions(self, topic: str) -> int:
        """How many it has now; 0 if it does not exist, or this user may not see it."""
        try:
            return len((await self.refresh([topic])).get(topic, ()))
        except errors.TopicAuthorizationFailedError:
            return 0

    async def as_seen_by(self, node: int, topics: Sequence[str]) -> dict[str, list[Replicas]]:
        return _topics_in(await self.send(node, _metadata_request(topics)))

    def forget(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self._topics.pop(topic, None)

    async def partitions(self, topics: Sequence[str]) -> dict[str, list[Replicas]]:
        """As last seen. Raises `UnknownTopicOrPartitionError` if any of the topics is missing."""
        known = self._topics if all(topic in self._topics for topic in topics) else await self.refresh(topics)
        if missing := [topic for topic in topics if topic not in known]:
            raise error_of(_UNKNOWN_TOPIC, " or ".join(missing))
        return {topic: known[topic] for topic in topics}

    async def by_leader(self, partitions: Iterable[TopicPartition]) -> dict[int, list[TopicPartition]]:
        partitions = list(partitions)
        known = await self.partitions(list({topic for topic, _ in partitions}))
        led = defaultdict(list)
        for topic, index in partitions:
            if index >= len(known[topic]) or known[topic][index].leader < 0:
                self.forget([topic])
                raise errors.LeaderNotAvailableError(f"{topic} partition {index}")
            led[known[topic][index].leader].append((topic, index))
        return led

    async def send(self, node: int, request: Any, held_seconds: float = 0) -> Any:
        """The broker may rightly hold the request for `held_seconds`."""
        address = self.brokers.get(node)
        patience = held_seconds

        def check_listed() -> None:
            nonlocal patience
            if self.brokers.get(node) != address:
                raise TimeoutError("it has left the cluster")
            patience -= 1
            if patience < 0 and (self._checking is None or self._checking.done()):
                self._checking = asyncio.create_task(self._check_brokers())

        try:
            if address is None:
                raise UnreachableError(f"broker {node} is not in the cluster")
            return await self.links.exchange(address, request, held_seconds, check_listed)
        except errors.KafkaError:
            self._topics.clear()
            self._coordinators.clear()
            raise

    async def ask_any(self, request: Any) -> Any:
        """For a request that changes nothing, since several brokers may get it."""
        return await self._race(self.brokers.values(), request)

    async def find_coordinator(self, kind: int, key: str) -> int:
        await self.refresh()
        response = await self.ask_any(FindCoordinatorRequest(key, kind))
        check(response.error_code, key)
        return int(response.coordinator_id)

    @contextlib.asynccontextmanager
    async def coordinator(self, kind: int, key: str) -> AsyncIterator[int]:
        """The node that coordinates a group or a transactional id. It is looked for again if the block fails."""
        node = self._coordinators.get((kind, key))
        if node is None:
            node = self._coordinators[kind, key] = await self.find_coordinator(kind, key)
        try:
            yield node
        except errors.KafkaError as error:
            if not isinstance(error, errors.ConcurrentTransactions):
                self._coordinators.pop((kind, key), None)
            raise

    async def offsets(self, topics: Sequence[str], which: int, *, committed: bool) -> dict[TopicPartition, int]:
        """`EARLIEST` or `LATEST` in every partition that these topics now have, with one request to each leader."""
        known = await self.partitions(topics)
        led = await self.by_leader((topic, index) for topic in topics for index in range(len(known[topic])))
        # Asking about one partition more shows at once, and with no further request, if any have been added.
        beyond = {(topic, len(known[topic])) for topic in topics}
        for partitions in led.values():
            partitions += [(topic, len(known[topic])) for topic, index in partitions if index == 0]
        codes, offsets = await self.list_offsets(led, which, committed)
        for partition, code in codes.items():
            if code != (_UNKNOWN_TOPIC if partition in beyond else 0):
                self.forget(topics)
                if partition in beyond or code == _UNKNOWN_TOPIC:
                    raise errors.StaleMetadata(f"the partitions of {partition[0]} are changing")
                check(code, partition[0])
        return {partition: offset for partition, offset in offsets.items() if partition not in beyond}

    async def offset(self, partition: TopicPartition, which: int) -> int:
        """`EARLIEST` or `LATEST` among what is committed in one partition."""
        codes, offsets = await self.list_offsets(await self.by_leader([partition]), which, True)
        if codes[partition]:
            self.forget([partition[0]])
        check(codes[partition], partition[0])
        return offsets[partition]

    async def list_offsets(
        self, led: dict[int, list[TopicPartition]], which: int, committed: bool
    ) -> tuple[dict[TopicPartition, int], dict[TopicPartition, int]]:
        """Each partition's error code, and its offset."""
        responses = await all_of(
            self.send(node, OffsetRequest(-1, int(committed), by_topic((each, (which,)) for each in partitions)))
            for node, partitions in led.items()
        )
        codes = {}
        offsets = {}
        for topic, answers in (answer for response in responses for answer in response.topics):
            for index, code, _, offset in answers:
                codes[topic, index] = code
                offsets[topic, index] = offset
        return codes, offsets

    async def _check_brokers(self) -> None:
        with contextlib.suppress(errors.KafkaError):
            await self.refresh()

    async def _race(self, addresses: Iterable[str], request: Any) -> Any:
        """The first answer. Brokers with an open connection start first, as they have answered lately."""
        waiting = list(set(addresses))
        random.shuffle(waiting)
        waiting.sort(key=self.links.is_open_to)
        running: set[asyncio.Task[Any]] = set()
        causes = []
        try:
            while waiting or running:
                if waiting:
                    running.add(asyncio.create_task(self._ask(waiting.pop(), request)))
                head_start = _HEAD_START_SECONDS if waiting else None
                done, _ = await asyncio.wait(running, timeout=head_start, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    running.remove(task)
                    try:
                        return task.result()
                    except errors.KafkaError as error:
                        causes.append(str(error))
        finally:
            for task in running:
                abandon(task)
        raise UnreachableError("; ".join(sorted(set(causes))))

    async def _ask(self, address: str, request: Any) -> Any:
        response = await self.links.exchange(address, request)
        if isinstance(request, MetadataRequest) and not response.brokers:
            # In ZooKeeper mode a broker answers before it knows of any topic.
            raise UnreachableError(f"the broker at {address} is still starting")
        return response


@contextlib.asynccontextmanager
async def open_cluster(connection: Connection) -> AsyncIterator[Cluster]:
    with contextlib.closing(Cluster(connection)) as cluster:
        await cluster.start()
        yield cluster


async def all_of(requests: Iterable[Any]) -> list[Any]:
    """As `asyncio.gather`, but the first failure gives up the rest."""
    requests = list(requests)
    if len(requests) == 1:
        return [await requests[0]]
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            abandon(task)


def by_topic(fields: Iterable[tuple[TopicPartition, tuple[Any, ...]]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """Each partition's fields, nested as Kafka's requests have them."""
    nested = defaultdict(list)
    for (topic, index), rest in fields:
        nested[topic].append((index, *rest))
    return list(nested.items())


def _metadata_request(topics: Sequence[str]) -> Any:
    # Merely asking about a deleted topic would make it again, empty and with the broker's default retention.
    return MetadataRequest(list(topics), allow_auto_topic_creation=False)


def _addresses_in(metadata: Any) -> dict[int, str]:
    return {node: f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for node, host, port, _ in metadata.brokers}


def _topics_in(metadata: Any) -> dict[str, list[Replicas]]:
    found = {}
    for code, topic, _, partitions in metadata.topics:
        if not code:
            found[topic] = [Replicas(*each[2:5]) for each in sorted(partitions, key=lambda each: each[1])]
    return found
