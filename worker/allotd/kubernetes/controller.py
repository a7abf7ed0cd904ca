"""Joins the cluster's nodes and pods to the pool's hosts and orders, for as long as this copy leads."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from typing import NamedTuple

import msgspec

from allotd.client import RejectedError
from allotd.executor import Dismissed, DismissedError, FleetExecutor, Start, Stop
from allotd.kubernetes import amounts
from allotd.kubernetes.amounts import ONE_POD, Amounts
from allotd.kubernetes.attempt import Attempt, Shared
from allotd.kubernetes.changes import Changes
from allotd.kubernetes.election import DeposedError
from allotd.kubernetes.naming import OWNER_LABEL, PodName
from allotd.kubernetes.nodes import Key, NodeHost
from allotd.kubernetes.objects import Node, Pod
from allotd.kubernetes.watching import Watch
from allotd.logs import logger
from allotd.messages.events import TaskAssigned

NODES_PATH = "/api/v1/nodes"
PODS_PATH = "/api/v1/pods"

_GATHER_SECONDS = 0.05  # in which a node's changes become one message
_LOOK_SECONDS = 0.5
_OFFER_AGAIN_SECONDS = 30
_RETIRING_SECONDS = 2
_DEPOSED_SECONDS = 1  # in which a copy that was only paused learns that the hosts are another's
_OUTAGE = "its cluster's API server cannot be reached"
_NOTHING = Amounts()


class _Use(NamedTuple):
    """What a pod takes of its node, and the pool does not count."""

    node: NodeHost
    amounts: Amounts


class _Listed(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class Controller:
    def __init__(self, shared: Shared, fleet: FleetExecutor, name: str) -> None:
        self._shared = shared
        self._fleet = fleet
        self._name = name
        self._nodes: dict[str, NodeHost] = {}  # by name
        self._node_names: dict[str, str] = {}  # of the selected ones, by uid
        self._offered: set[NodeHost] = set()
        self._not_before: dict[NodeHost, float] = {}  # for those that the pool has dismissed
        self._changed: set[NodeHost] = set()
        self._changes = Changes()
        self._retiring: set[NodeHost] = set()
        self._uses: dict[str, _Use] = {}  # by the pod's uid
        self._attempts: defaultdict[NodeHost, dict[Key, Attempt]] = defaultdict(dict)
        self._by_name: dict[PodName, Attempt] = {}
        self._by_uid: dict[str, Attempt] = {}

    async def run(self) -> None:
        """Until it is cancelled, or fails. The pods run on."""
        api = self._shared.api
        selector = {"labelSelector": self._shared.settings.selector}
        nodes = Watch(api, NODES_PATH, selector, Node, self._see_node, self._see_node_removal)
        pods = Watch(api, PODS_PATH, {"fieldSelector": "spec.nodeName!="}, Pod, self._see_pod, self._see_pod_removal)
        try:
            async with asyncio.TaskGroup() as self._group:
                self._group.create_task(self._shared.election.keep())
                for watch in (nodes, pods):
                    self._group.create_task(watch.follow())
                    await watch.has_listed.wait()
                self._group.create_task(self._keep_offers())
                await self._follow_orders()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def leave(self) -> None:
        """Take no more work, and give back the attempts that have no pod. Call it just before cancelling `run`."""
        self._shared.is_leaving = True
        for node in self._offered:
            node.host.leave([key for key, attempt in self._attempts[node].items() if not attempt.may_have_pod])

    # The pool's orders

    async def _follow_orders(self) -> None:
        async with contextlib.aclosing(self._fleet.orders()) as orders:
            async for host, order in orders:
                node = self._nodes[self._shared.names.node(host.id)]
                match order:
                    case Start():
                        self._start(node, order.task)
                    case Stop() if attempt := self._attempts[node].get((order.id, order.attempt)):
                        attempt.stop()
                    case Dismissed():
                        self._note_dismissal(node, order.error)

    def _start(self, node: NodeHost, task: TaskAssigned) -> None:
        if (task.id, task.attempt) in self._attempts[node]:
            result = {"error": "the pod of earlier work with the same id is still being removed"}
            self._group.create_task(node.host.finish(task.id, task.attempt, result, host_fault=True))
        else:
            self._add(Attempt(self._shared, node, task))

    def _add(self, attempt: Attempt) -> None:
        self._attempts[attempt.node][attempt.task.id, attempt.task.attempt] = attempt
        self._by_name[attempt.name] = attempt
        self._shared.gangs.add(attempt)
        if attempt.node.has_vanished:
            attempt.see_node_vanish()
        self._group.create_task(self._see_through(attempt))

    async def _see_through(self, attempt: Attempt) -> None:
        try:
            await attempt.see_through()
        finally:
            attempt.cancel_output()
        del self._attempts[attempt.node][attempt.task.id, attempt.task.attempt]
        del self._by_name[attempt.name]
        self._shared.gangs.remove(attempt)
        if attempt.node.node is None:
            self._note_change(attempt.node)

    def _is_running(self, node: NodeHost, key: Key) -> bool:
        """In an outage it may have ended unseen, and is not to be called late for that."""
        attempt = self._attempts[node].get(key)
        return attempt is not None and attempt.is_running and self._shared.election.is_current

    def _note_dismissal(self, node: NodeHost, error: DismissedError | RejectedError) -> None:
        successor = error.successor if isinstance(error, DismissedError) else None
        if successor == self._name:
            raise DeposedError
        self._offered.remove(node)
        if successor is None:
            self._offer_later(node, error)
        else:
            self._not_before[node] = math.inf  # or the two would take it from each other for ever
            logger.error(f"{error}; if it serves another cluster, give each a name with --cluster", executor=successor)

    # What the pool is offered

    def _note_change(self, node: NodeHost) -> None:
        self._changed.add(node)
        self._changes.announce()

    async def _keep_offers(self) -> None:
        election = self._shared.election
        self._update_offers()
        self._group.create_task(self._announce())
        while True:
            await self._changes.until(lambda: self._changed, _LOOK_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
            if not election.is_held:
                await self._sit_out_outage()
            self._update_offers()

    async def _announce(self) -> None:
        for node in list(self._offered):
            while node in self._offered and not node.host.registered.is_set():
                await asyncio.sleep(_GATHER_SECONDS)
        if not self._offered:
            logger.warning("no node is offered", selector=self._shared.settings.selector)
        logger.info("ready", nodes=len(self._offered), pods=len(self._by_uid))

    async def _sit_out_outage(self) -> None:
        """The hosts' leases are kept, so what runs stays. What is known of the nodes may be stale, and is not sent."""
        election = self._shared.election
        await asyncio.sleep(_DEPOSED_SECONDS)
        if not election.is_held:
            for node in self._offered:
                node.host.set_fault(_OUTAGE)
        while not election.is_held:
            await asyncio.sleep(_GATHER_SECONDS)
        self._changed |= self._offered

    def _update_offers(self) -> None:
        now = time.monotonic()
        for node in [node for node, due in self._not_before.items() if due <= now]:
            del self._not_before[node]
            self._changed.add(node)
        changed = self._changed
        self._changed = set()
        for node in changed:
            if self._shared.is_leaving or node in self._not_before:
                continue
            try:
                self._update_offer(node)
            except RejectedError as error:
                self._offer_later(node, error)

    def _update_offer(self, node: NodeHost) -> None:
        if node in self._offered:
            node.host.describe(node.description(self._shared.settings))
        elif node.node or self._attempts.get(node):
            self._offer(node)
        elif not node.has_others_pods and self._nodes.get(node.name) is node:
            del self._nodes[node.name]
            self._attempts.pop(node, None)
        if node.node is None and node in self._offered and node not in self._retiring:
            self._retiring.add(node)
            self._group.create_task(self._retire(node))

    def _offer(self, node: NodeHost) -> None:
        host = self._fleet.add(
            node.description(self._shared.settings),
            address=node.address,
            have=[key for key, attempt in self._attempts[node].items() if not attempt.is_told_to_stop],
            is_running=lambda id, attempt: self._is_running(node, (id, attempt)),
        )
        node.serve_as(host)
        self._offered.add(node)
        self._shared.gangs.node_addresses.add(node.address)

    def _offer_later(self, node: NodeHost, error: Exception) -> None:
        logger.warning("a node will be offered again in a while", node=node.name, cause=str(error))
        self._not_before[node] = time.monotonic() + _OFFER_AGAIN_SECONDS

    async def _retire(self, node: NodeHost) -> None:
        """Remove its host once that is empty. A node that is only no longer selected may finish what it runs."""
        while node.node is None and node in self._offered:
            if not (node.has_vanished or await self._exists(node)) and node.node is None:
                self._note_vanished(node)
            await asyncio.sleep(_RETIRING_SECONDS)  # for orders that are on their way
            may_act = self._shared.election.is_held and not self._shared.is_leaving
            if may_act and node.node is None and node in self._offered and not self._attempts[node]:
                self._offered.remove(node)
                self._fleet.remove(node.host)
                logger.info("removed a host", host=node.host_id)
        self._retiring.remove(node)
        self._note_change(node)

    async def _exists(self, node: NodeHost) -> bool:
        answer = await self._shared.api.insist("GET", NODES_PATH, query={"fieldSelector": f"metadata.name={node.name}"})
        return bool(msgspec.json.decode(answer or b"{}", type=_Listed).items)

    def _note_vanished(self, node: NodeHost) -> None:
        node.has_vanished = True
        self._note_change(node)
        for attempt in self._attempts[node].values():
            attempt.see_node_vanish()

    # What the cluster says

    def _node(self, name: str) -> NodeHost:
        if name not in self._nodes:
            self._nodes[name] = NodeHost(name, self._shared.names.host(name), self._note_change)
        return self._nodes[name]

    def _see_node(self, node: Node) -> None:
        self._node_names[node.metadata.uid] = node.metadata.name
        self._node(node.metadata.name).see(node)

    def _see_node_removal(self, uid: str) -> None:
        if name := self._node_names.pop(uid, None):
            self._node(name).see(None)

    def _see_pod(self, pod: Pod) -> None:
        attempt = self._by_uid.get(pod.metadata.uid) or self._claim(pod)
        if attempt:
            attempt.see(pod)
        if pod.is_terminal:
            use = _NOTHING
        elif attempt:
            use = amounts.requested_beyond(pod, attempt.task.resources)
        else:
            use = amounts.requested_by(pod) + ONE_POD
        self._count(pod.metadata.uid, _Use(self._node(pod.spec.node_name), use) if use else None)

    def _see_pod_removal(self, uid: str) -> None:
        self._count(uid, None)
        if attempt := self._by_uid.pop(uid, None):
            attempt.see_removal()

    def _claim(self, pod: Pod) -> Attempt | None:
        """The attempt of a pod that has not been seen before, if it is ours."""
        if OWNER_LABEL not in pod.metadata.labels or (record := self._shared.names.record_on(pod)) is None:
            return None
        attempt = self._by_name.get(PodName(pod.metadata.namespace, pod.metadata.name))
        attempt = attempt or self._recover(self._node(pod.spec.node_name), record.task)
        attempt.adopt(record)
        self._by_uid[pod.metadata.uid] = attempt
        return attempt

    def _recover(self, node: NodeHost, task: TaskAssigned) -> Attempt:
        """An earlier copy made the pod, or a request has arrived late. The pool says whether it is still wanted."""
        attempt = Attempt(self._shared, node, task)
        self._add(attempt)
        if node in self._offered:
            self._fleet.recover(node.host, task.id, task.attempt)
        self._note_change(node)
        return attempt

    def _count(self, uid: str, use: _Use | None) -> None:
        before = self._uses.get(uid)
        if use == before:
            return
        if before:
            before.node.take(more=_NOTHING, less=self._uses.pop(uid).amounts)
        if use:
            self._uses[uid] = use
            use.node.take(more=use.amounts, less=_NOTHING)
