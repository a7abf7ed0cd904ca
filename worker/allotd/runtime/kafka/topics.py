"""The settings that a pool's and its tenants' topics need, and what is wrong with ones that differ."""

from collections.abc import Mapping
from typing import NamedTuple

from allotd.connection import PoolTopic
from allotd.messages import output
from allotd.runtime.log import OUTPUTS

REPLICAS = 3
_MESSAGE_BYTES = 1_000_000
_WRITTEN_IN_ROUNDS = (*OUTPUTS, "orders")
# A tenant's topics have one each, since there may be a thousand tenants.
_PARTITIONS = {"orders": 64, "output": output.PARTITIONS}
_KEPT_MS = {
    "orders": 6 * 3_600_000,  # an executor that has missed any asks what it should be running
    "questions": 600_000,
    "answers": 600_000,
}
_TENANT_BYTES = {"tasks": 2 << 30, "events": 4 << 30, "output": 8 << 30, "answers": 128 << 20}
_TENANT_SEGMENT_BYTES = 128 << 20  # Kafka deletes only whole segments
# In the order that they are given up. Kafka's own defaults for the first are right.
_OPTIONAL_SETTINGS = (
    ("unclean.leader.election.enable", "max.message.bytes", "cleanup.policy", "segment.ms", "segment.bytes"),
    ("min.insync.replicas", "retention.ms", "retention.bytes"),
)


class TopicSpec(NamedTuple):
    """A topic as the broker has it."""

    partitions: int
    replicas: int
    settings: Mapping[str, str]


class SettingProblem(NamedTuple):
    text: str
    fatal: bool  # it loses data with no broker failing, so a worker refuses to run


def wanted(topic: PoolTopic, brokers: int = REPLICAS, *, of_tenant: bool = False) -> TopicSpec:
    replicas = min(REPLICAS, brokers)
    settings = {
        "cleanup.policy": "delete",
        "min.insync.replicas": "2" if replicas == REPLICAS else "1",
        "unclean.leader.election.enable": "false",
    }
    if topic in _KEPT_MS:
        settings |= {"retention.ms": str(_KEPT_MS[topic]), "segment.ms": str(_KEPT_MS[topic])}
    if topic in (*_WRITTEN_IN_ROUNDS, "output", "answers"):
        settings["max.message.bytes"] = "1048588"
    if topic in ("journal", "snapshots"):
        settings |= {"retention.ms": "-1", "retention.bytes": "-1"}
    if of_tenant:
        # So that no tenant fills the brokers' disks.
        settings |= {"retention.bytes": str(_TENANT_BYTES[topic]), "segment.bytes": str(_TENANT_SEGMENT_BYTES)}
        return TopicSpec(1, replicas, settings)
    return TopicSpec(_PARTITIONS.get(topic, 1), replicas, settings)


def plainer(topic: TopicSpec) -> TopicSpec | None:
    """What to ask for after a broker's policy has refused this; None if it has only what is needed.

    `problems` finds out afterwards whether the broker's own values will do.
    """
    for optional in _OPTIONAL_SETTINGS:
        settings = {name: value for name, value in topic.settings.items() if name not in optional or value == "-1"}
        if settings != topic.settings:
            return topic._replace(settings=settings)
    return None


def problems(topic: PoolTopic, found: TopicSpec, brokers: int) -> list[SettingProblem]:
    """A setting that the broker does not show is taken on trust."""
    ideal = wanted(topic, brokers)
    settings = {**ideal.settings, **found.settings}
    noted = []

    def note(setting: str, need: str, *, fatal: bool) -> None:
        noted.append(SettingProblem(f"has {setting}={settings[setting]}: set it to {need}", fatal))

    if topic in OUTPUTS and found.partitions != 1:
        noted.append(SettingProblem(f"has {found.partitions} partitions: it must have one", fatal=True))
    if "compact" in settings["cleanup.policy"]:
        note("cleanup.policy", "delete", fatal=True)
    for limit in ("retention.ms", "retention.bytes"):
        if ideal.settings.get(limit) == "-1" and int(settings[limit]) >= 0:
            note(limit, "-1, since the worker trims it itself", fatal=True)
    if topic in _WRITTEN_IN_ROUNDS and int(settings["max.message.bytes"]) < _MESSAGE_BYTES:
        note("max.message.bytes", f"{_MESSAGE_BYTES} or more", fatal=True)
    if found.replicas < ideal.replicas:
        noted.append(
            SettingProblem(f"has {found.replicas} of the {ideal.replicas} replicas that it should", fatal=False)
        )
    if found.replicas >= REPLICAS and int(settings["min.insync.replicas"]) < 2:
        note("min.insync.replicas", "2", fatal=False)
    if settings["unclean.leader.election.enable"] == "true":
        note("unclean.leader.election.enable", "false", fatal=False)
    return noted
