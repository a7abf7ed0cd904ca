"""A node as a host: what it offers, why it may take no work, and whether a pod can be put there yet."""

import asyncio
import math
from collections.abc import Callable

from lightkube.models.core_v1 import Taint

from allotd.agent import room
from allotd.executor import ServedHost
from allotd.kubernetes import amounts
from allotd.kubernetes.amounts import ONE_POD, PODS, Amounts
from allotd.kubernetes.changes import Changes
from allotd.kubernetes.objects import Node
from allotd.kubernetes.settings import Settings
from allotd.messages import limits
from allotd.messages.containers_only import CONTAINERS_ONLY
from allotd.messages.events import TaskAssigned
from allotd.messages.wire import HostSet, Text

_CONDITION_TAINTS = "node.kubernetes.io/"  # by which Kubernetes says that a node is unready, cordoned or short of room

Key = tuple[str, int]  # an attempt's id and number


class NodeHost:
    """There is one for each node that is selected or has pods, also while it is not offered."""

    def __init__(self, name: str, host_id: str, on_change: Callable[["NodeHost"], None]) -> None:
        self.name = name
        self.host_id = host_id
        self.node: Node | None = None  # while it is selected
        self.has_vanished = False
        self.room_changes = Changes()
        self.has_host = asyncio.Event()
        self._host: ServedHost | None = None
        self._on_change = on_change
        self._allocatable = Amounts()
        self._taken = Amounts()  # by what the pool does not count
        # The attempts that may have containers here.
        self._running: dict[Key, TaskAssigned] = {}
        self._stopping: dict[Key, TaskAssigned] = {}

    @property
    def host(self) -> ServedHost:
        assert self._host
        return self._host

    def serve_as(self, host: ServedHost) -> None:
        self._host = host
        self.has_host.set()

    # What the cluster says

    def see(self, node: Node | None) -> None:
        self.node = node
        self._allocatable = amounts.read(node.status.allocatable if node else {})
        self.has_vanished = self.has_vanished and node is None
        self._note_change()

    def take(self, more: Amounts, less: Amounts) -> None:
        self._taken = self._taken + more - less
        self._note_change()

    @property
    def has_others_pods(self) -> bool:
        return bool(self._taken)

    @property
    def address(self) -> str:
        addresses = self.node.status.addresses if self.node else []
        return next((each.address for each in addresses if each.type == "InternalIP"), self.name)

    @property
    def taints(self) -> list[Taint]:
        """Those that a task has to tolerate."""
        return [taint for taint in self._hard_taints() if not taint.key.startswith(_CONDITION_TAINTS)]

    # What the pool is told

    def description(self, settings: Settings) -> HostSet:
        labels: dict[str, Text | None] = {"cluster": settings.cluster or "kubernetes"}
        labels |= self.node.metadata.labels if self.node else {}
        taints = sorted({f"{taint.key}={taint.value}" if taint.value else taint.key for taint in self.taints})
        return HostSet(
            self.host_id,
            dict(self._offer()),
            labels=_within_limits(labels),
            ports=list(settings.ports),
            lease=settings.lease_seconds,
            taints=[CONTAINERS_ONLY, *(taint[: limits.NAME_BYTES] for taint in taints)][: limits.TAINTS],
            fault=self._fault(),
        )

    def _fault(self) -> str | None:
        """A fault keeps new work off, leaves what runs alone, and does not touch the `state` that operators set."""
        node = self.node
        if node is None:
            return "its node has been deleted" if self.has_vanished else "its node is no longer selected"
        if not any(each.type == "Ready" and each.status == "True" for each in node.status.conditions):
            return "its node is not ready"
        if node.spec.unschedulable:
            return "its node is cordoned"
        for taint in self._hard_taints():
            if taint.key.startswith(_CONDITION_TAINTS):
                return f"its node has the taint {taint.key}"[: limits.NAME_BYTES]
        return None if self.has_room_for_a_pod else "its node has as many pods as it may"

    # Room

    @property
    def has_room_for_a_pod(self) -> bool:
        own = len(self._running) + len(self._stopping)
        return self._taken[PODS] + own * ONE_POD[PODS] < self._allocatable.get(PODS, math.inf)

    def stops_are_in_the_way_of(self, task: TaskAssigned) -> bool:
        """The kubelet would refuse its pod, rather than let it wait."""
        if not self._stopping:
            return False
        return not room.is_free(task, self._running.values(), self._stopping.values(), self._offer())

    def occupy(self, task: TaskAssigned) -> None:
        self._running[task.id, task.attempt] = task
        if not self.has_room_for_a_pod:
            self._note_change()

    def note_stopping(self, task: TaskAssigned) -> None:
        if self._running.pop((task.id, task.attempt), None):
            self._stopping[task.id, task.attempt] = task

    def vacate(self, task: TaskAssigned) -> None:
        was_full = not self.has_room_for_a_pod
        self._running.pop((task.id, task.attempt), None)
        self._stopping.pop((task.id, task.attempt), None)
        self.room_changes.announce()
        if was_full:
            self._note_change()

    def _offer(self) -> dict[str, int | float]:
        return amounts.as_offer(self._allocatable - self._taken)

    def _hard_taints(self) -> list[Taint]:
        return [taint for taint in self.node.spec.taints if taint.effect != "PreferNoSchedule"] if self.node else []

    def _note_change(self) -> None:
        self.room_changes.announce()
        self._on_change(self)


def _within_limits(labels: dict[str, Text | None]) -> dict[str, Text | None]:
    """Those that are left out have the longest names, which tools give and people do not."""
    names = sorted((name for name in labels if len(name) <= limits.NAME_BYTES), key=len)
    return {name: labels[name] for name in names[: limits.LABELS]}
