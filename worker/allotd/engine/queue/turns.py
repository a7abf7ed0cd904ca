"""Which group goes next: level by level down the tree, re-ranked after each placement.

Siblings rank by being under their guarantee, then tier, then dominant share over weight, then by who was
served longest ago. A group's own tasks compete with its subgroups as one more of them, of weight 1.
"""

from collections.abc import Callable, Iterable
from functools import cache
from heapq import heapify, heappop, heapreplace

from allotd.engine.queue.lines import Queue
from allotd.state.groups import UNLIMITED, Group, Usage
from allotd.state.pool import Pool

Scales = list[tuple[str, float]]  # what each resource's use is divided by
Rank = tuple[bool, int, float, int, str, "Node"]


class Node:
    __slots__ = (
        "ceilings",
        "guaranteed",
        "heap",
        "listed",
        "parent",
        "path",
        "queue",
        "scales",
        "tier",
        "turn",
        "used",
    )

    def __init__(self, group: Group, parent: "Node | None", own: bool, scales: Callable[[float], Scales]) -> None:
        quota = UNLIMITED if own else group.quota
        self.parent, self.path, self.turn, self.tier = parent, group.path, group.turn, quota.tier
        self.used: Usage = group.own if own else group.used
        self.ceilings = quota.max
        self.guaranteed = {} if own else group.guaranteed
        self.scales = scales(quota.weight)
        self.heap: list[Rank] = []  # its children that have something to try
        self.queue: Queue | None = None  # in a leaf
        self.listed = False

    def rank(self) -> Rank:
        used, share = self.used, 0.0
        for resource, scale in self.scales:
            if (part := used[resource] / scale) > share:
                share = part
        heap = self.heap
        content = not (self.guaranteed and self._is_under()) and (not heap or heap[0][0])
        return content, self.tier, share, self.turn, self.path, self

    def _is_under(self) -> bool:
        return all(self.used[name] < amount for name, amount in self.guaranteed.items())


class Turns:
    """Good for one round."""

    def __init__(self, pool: Pool) -> None:
        totals = pool.hosts.totals
        # Groups of one weight share a list, which then stays in the processor's cache.
        self._scales = cache(lambda weight: [(resource, float(total * weight)) for resource, total in totals.items()])
        self.turn = pool.turn
        self._guarantees = bool(pool.groups.guarantors)
        self._root = Node(pool.groups.root, None, False, lambda _: [])
        self._nodes: dict[tuple[Group, bool], Node] = {(pool.groups.root, False): self._root}

    def line_up(self, queues: Iterable[Queue]) -> None:
        for node in self._nodes.values():
            node.heap, node.listed, node.queue = [], False, None
        for queue in queues:
            node = self._node(queue.group, bool(queue.group.children))
            node.queue = queue
            while node.parent and not node.listed:
                node.listed, node = True, node.parent
        for node in reversed(self._nodes.values()):  # children come after their parents
            heapify(node.heap)
            if node.listed and node.parent:
                node.parent.heap.append(node.rank())

    def in_line(self) -> list[Node]:
        """The root and all below it that have something to try, by path."""
        nodes = [self._root]
        for node in nodes:
            nodes += [rank[-1] for rank in node.heap]
        return sorted(nodes, key=lambda node: node.path)

    def first(self) -> Node | None:
        node = self._root
        while node.heap:
            node = node.heap[0][-1]
        return node if node.queue else None

    def served(self, node: Node) -> None:
        self.turn = turn = self.turn + 1
        while parent := node.parent:
            node.turn = turn
            if len(parent.heap) > 1 or self._guarantees:
                heapreplace(parent.heap, node.rank())
            node = parent

    def drop(self, node: Node) -> None:
        """The first leaf has nothing more to try."""
        while parent := node.parent:
            if not node.heap:
                heappop(parent.heap)
            elif self._guarantees:
                heapreplace(parent.heap, node.rank())
            node = parent

    def _node(self, group: Group, own: bool) -> Node:
        node = self._nodes.get((group, own))
        if node is None:
            above = group if own or group.parent is None else group.parent
            node = self._nodes[group, own] = Node(group, self._node(above, False), own, self._scales)
        return node
