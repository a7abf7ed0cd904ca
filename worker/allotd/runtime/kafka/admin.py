"""Describing, creating and trimming topics."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteRecordsRequest, DescribeConfigsRequest

from allotd.connection import CannotRunError
from allotd.kafka.cluster import LATEST, Cluster
from allotd.kafka.errors import RETRIABLE_CODES, check
from allotd.logs import logger
from allotd.runtime.kafka.errors import ask
from allotd.runtime.kafka.topics import TopicSpec, plainer
from allotd.runtime.log import LogError

_TOPIC_RESOURCE = 2
_HELD_SECONDS = 10  # for which a broker may work on a change before it answers
_CREATE_SECONDS = 20
_REFUSED_SETTING = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


class TopicAdmin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @property
    def brokers(self) -> int:
        return len(self._cluster.brokers)

    async def brokers_for(self, topic: str) -> int:
        """With those that are down just now, as far as this topic's replicas show them."""
        replicas = await self.replicas([topic], f"describe {topic}")
        return max(self.brokers, replicas.get(topic, 0))

    async def replicas(self, topics: Sequence[str], doing: str) -> dict[str, int]:
        """A topic that does not exist has 0. One that this user may not see is left out."""
        found, unseen = await ask(lambda: self._cluster.look_up(topics), doing)
        absent = {topic: 0 for topic, error in unseen.items() if isinstance(error, errors.UnknownTopicOrPartitionError)}
        return absent | {topic: len(partitions[0].all) for topic, partitions in found.items() if partitions}

    async def existing(self, topics: Sequence[str]) -> list[str]:
        """Those of these topics that exist."""
        found = await ask(lambda: self._cluster.refresh(topics), f"describe {', '.join(topics)}")
        return [topic for topic in topics if topic in found]

    async def describe(self, topics: Sequence[str]) -> dict[str, TopicSpec]:
        """Those of these topics that exist."""
        return await ask(lambda: self._describe(topics), f"read the settings of {', '.join(topics)}")

    async def settings(self, topics: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, str]]:
        """These settings of those topics whose settings can be read. It tries once."""
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, names) for topic in topics])
        resources = (await self._cluster.ask_any(request)).resources
        return {topic: _settings_in(entries) for code, _, _, topic, entries in resources if not code}

    async def create(self, topics: Mapping[str, TopicSpec]) -> None:
        """Make these, unless another worker just has, and wait until they can be used."""
        asking = dict(topics)

        async def create_missing() -> None:
            # With ZooKeeper, a topic that is still being deleted is said to exist, so it is asked for until it is seen.
            found = await self._cluster.refresh(list(topics))
            if missing := {name: asking[name] for name in topics if name not in found}:
                asking.update(await self._create(missing))
            # Metadata names a leader before that broker has opened the partition; its offsets come only afterwards.
            await self._cluster.offsets(list(topics), LATEST, committed=False)

        await ask(create_missing, f"create {', '.join(topics)}", _CREATE_SECONDS)

    async def trim(self, topic: str, before: int) -> None:
        async def delete_records() -> None:
            await self._cluster.refresh([topic])
            (leader,) = await self._cluster.by_leader([(topic, 0)])
            request = DeleteRecordsRequest([(topic, [(0, before)])], _HELD_SECONDS * 1000)
            check((await self._cluster.send(leader, request, _HELD_SECONDS)).topics[0][1][0][2], topic)

        await ask(delete_records, f"trim {topic}")

    async def _describe(self, topics: Sequence[str]) -> dict[str, TopicSpec]:
        found = await self._cluster.refresh(topics)
        if not found:
            return {}
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, None) for topic in found])
        described = {}
        for code, _, _, topic, entries in (await self._cluster.ask_any(request)).resources:
            check(code, topic)
            described[topic] = TopicSpec(len(found[topic]), len(found[topic][0].all), _settings_in(entries))
        return {topic: described[topic] for topic in topics if topic in described}

    async def _create(self, asking: Mapping[str, TopicSpec]) -> dict[str, TopicSpec]:
        """Returns those that a policy refused, with fewer settings."""
        refused = {}
        topics = [(name, t.partitions, t.replicas, (), list(t.settings.items())) for name, t in asking.items()]
        request = CreateTopicsRequest(topics, _HELD_SECONDS * 1000, False)
        response = await self._cluster.send(self._cluster.controller, request, _HELD_SECONDS)
        for topic, code, message in response.topic_errors:
            if code in (0, errors.TopicAlreadyExistsError.errno):
                continue
            if code in _REFUSED_SETTING and (fewer := plainer(asking[topic])):
                logger.info("leaving more of a topic's settings to the broker", topic=topic, cause=message)
                refused[topic] = fewer
            elif code == errors.TopicAuthorizationFailedError.errno:
                raise CannotRunError(f"not allowed to create {topic}")
            elif code == errors.InvalidReplicationFactorError.errno and asking[topic].replicas > self.brokers:
                raise LogError(f"could not create {topic} while a broker is down: {message}")
            elif code in RETRIABLE_CODES:
                check(code, topic)
            else:
                raise CannotRunError(f"could not create {topic}: {message or errors.for_code(code).__name__}")
        return refused


def _settings_in(entries: Sequence[Any]) -> dict[str, str]:
    return {name: value for name, value, *_ in entries if value is not None}
