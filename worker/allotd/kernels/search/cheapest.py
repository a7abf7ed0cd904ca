"""Puts tasks on the least total cost of hosts, by a greedy start and a local search.

The search closes hosts, perhaps opens cheaper ones, and repairs the overflow. It is a function of its arguments alone.
"""

import heapq
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.search.refit import Flags, Floats, Ints, fill, repair

# A step is about one look at one dimension of one task or host.
REPACKING_STEPS = 120_000_000
_STEPS_PER_PAIR_OF_TASKS = 40_000
STEPS_PER_CALL = 20_000  # what a turn of a Python loop is charged


def most_steps_for(tasks: int) -> int:
    """A small job is given up on soon."""
    return _STEPS_PER_PAIR_OF_TASKS * max(tasks, 8) ** 2


def cheapest(
    demand: Ints,
    free: Ints,
    cost: Ints,
    kind: NDArray[np.integer[Any]],
    allowed: Flags,
    start: NDArray[np.integer[Any]] | None = None,
    steps: int = REPACKING_STEPS,
) -> Ints | None:
    """Each task's host, as a row of `free`; None if none was found, which is no proof.

    Task t may go on host h if `allowed[kind[t], h]`. A host's `cost` is paid once if it gets any task. The result costs
    no more than `start`, a feasible assignment. Of like hosts, the earlier rows are used.
    """
    if len(demand) == 0:
        return np.empty(0, np.int64)
    search = _Search(demand, free, cost, kind, allowed, min(steps, most_steps_for(len(demand))))
    best = None if start is None else np.array(start, np.int64)
    if search.bound is not None:
        greedy = search.greedy()
        is_complete = greedy.min() >= 0
        if is_complete and (best is None or search.bill(greedy) <= search.bill(best)):
            best = greedy
        elif best is None:
            best = search.complete(greedy)
    if best is None:
        return None
    return search.earliest(search.improve(best))


def _like_rows(*columns: NDArray[Any]) -> list[list[int]]:
    """The indexes of equal rows, together, in order of first appearance."""
    rows = np.hstack([np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint8) for column in columns])
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(rows.view(f"V{rows.shape[1]}").ravel().tolist()):
        groups.setdefault(row, []).append(index)
    return list(groups.values())


def _worth(amounts: Ints | Floats, price: Floats) -> Floats:
    """Not a matrix product: the order of its sums, and so their rounding, would depend on the machine."""
    worth = np.zeros(len(amounts))
    for dim, each in enumerate(price):
        worth += amounts[:, dim] * each
    return worth


class _Search:
    """A `place` is each task's host. A `model` is a group of like hosts, and a `shape` a group of like tasks."""

    def __init__(self, demand: Ints, free: Ints, cost: Ints, kind: NDArray[Any], allowed: Flags, steps: int) -> None:
        asked = np.flatnonzero(demand.any(axis=0))
        self.demand = np.ascontiguousarray(demand[:, asked], np.int64)
        self.free = np.ascontiguousarray(np.maximum(free[:, asked], 0), np.int64)
        self.cost = np.array(cost, np.int64)
        self.kind = np.array(kind, np.int64)
        self.allowed = np.require(allowed, np.bool_, ["C", "W"])
        self.budget = steps
        self.steps = steps  # that are left
        self.random = 1
        self.total = [sum(column) for column in self.demand.T.tolist()]
        self.price = 1 / np.array(self.total, np.float64)
        self.size = _worth(self.demand, self.price)
        usable = self.allowed.any(axis=0) & (self.free >= self.demand.min(axis=0)).all(axis=1)
        self.costless = np.flatnonzero(usable & (self.cost == 0))
        self.paid = np.flatnonzero(usable & (self.cost > 0))
        self.models = self._models()
        self.bound = self._bound()
        self.steps -= 50 * self.free.size + 500 * len(self.models)

    def _models(self) -> list[Ints]:
        """The hosts that cost something, in groups that no task can tell apart."""
        if len(self.paid) == 0:
            return []
        takes = np.packbits(self.allowed, axis=0).T[self.paid]
        return [self.paid[rows] for rows in _like_rows(self.free[self.paid], self.cost[self.paid], takes)]

    def _bound(self) -> int | None:
        """The least that covers each dimension alone if hosts could be cut; None if all of them cannot cover it."""
        bound = 0.0
        for dim, total in enumerate(self.total):
            short = total - sum(self.free[self.costless, dim].tolist())
            if short <= 0:
                continue
            hosts = self.paid[self.free[self.paid, dim] > 0]
            if short > sum(self.free[hosts, dim].tolist()):
                return None
            room = np.minimum(self.free[hosts, dim].astype(np.float64), float(short))
            rate = self.cost[hosts] / room
            order = np.argsort(rate, kind="stable")
            bought = np.diff(np.minimum(np.cumsum(room[order]), float(short)), prepend=0)
            bound = max(bound, float(np.cumsum(bought * rate[order])[-1]))
        unit = int(np.gcd.reduce(self.cost[self.paid])) or 1
        return math.ceil(bound * (1 - 1e-9) / unit) * unit

    def _draw(self, below: int) -> int:
        """The next of a fixed series of pseudo-random numbers."""
        self.random = self.random * 16807 % 2147483647
        return self.random % below

    def bill(self, place: Ints) -> int:
        return sum(self.cost[np.unique(place)].tolist())

    def greedy(self) -> Ints:
        """Fill the hosts that cost nothing, then whichever holds the most for its cost. What is left over gets -1."""
        shapes = _like_rows(self.demand, self.kind)
        first = np.array([tasks[0] for tasks in shapes])
        demand = self.demand[first]
        kind = self.kind[first]
        size = self.size[first]
        # A task with few hosts to choose from goes first.
        choice = np.maximum(np.count_nonzero(self.allowed, axis=1), 1)[kind]
        appeal = demand * self.price * self.price / choice[:, None]
        left = np.array([len(tasks) for tasks in shapes], np.int64)
        picks = np.empty((len(self.demand), 2), np.int64)  # rows of a shape and a host
        trial = np.empty_like(picks)
        picked = fill(self.costless, self.free, self.allowed, demand, kind, appeal, left, picks)

        # A model's key is the most that it could hold for its cost, until a trial says better.
        samples = np.array([hosts[0] for hosts in self.models], np.int64)
        most = _worth(np.minimum(self.free[samples], np.array(self.total, np.float64)), self.price) / self.cost[samples]
        heap = [(-key, model, 0) for model, key in enumerate(most.tolist())]
        heapq.heapify(heap)
        steps = REPACKING_STEPS // 2
        while heap and picked < len(picks) and steps > 0:
            _, model, used = heapq.heappop(heap)
            hosts = self.models[model][used:]
            held = fill(hosts[:1], self.free, self.allowed, demand, kind, appeal, left.copy(), trial)
            key = -math.fsum(size[trial[:held, 0]].tolist()) / int(self.cost[hosts[0]])
            steps -= STEPS_PER_CALL + (held + 1) * demand.size
            is_still_best = not heap or key <= heap[0][0]
            if held and is_still_best:
                hosts = hosts[: 1 + (len(picks) - picked) // held // 8]
                picked += fill(hosts, self.free, self.allowed, demand, kind, appeal, left, picks[picked:])
                used += len(hosts)
            if held and used < len(self.models[model]):
                heapq.heappush(heap, (key, model, used))
        if heap and picked < len(picks):
            rest = np.concatenate([self.models[model][used:] for _, model, used in sorted(heap)])
            picked += fill(rest, self.free, self.allowed, demand, kind, appeal, left, picks[picked:])

        self.steps -= (len(self.costless) + picked) * demand.size // 2
        place = np.full(len(picks), -1, np.int64)
        for shape, host in reversed(picks[:picked].tolist()):
            place[shapes[shape].pop()] = host
        return place

    def complete(self, place: Ints) -> Ints | None:
        """Make room for what the greedy start left over, on any host."""
        self.steps = max(self.steps, self.budget // 2)
        return self._refit(place, np.union1d(self.costless, self.paid), self.steps)

    def _refit(self, place: Ints, hosts: Ints, steps: int) -> Ints | None:
        """`place`, changed to use only `hosts` (sorted)."""
        row = np.full(len(self.cost) + 1, -1, np.int64)
        row[hosts] = np.arange(len(hosts))
        local = row[place]
        allowed = np.ascontiguousarray(self.allowed[:, hosts])
        self.steps -= 2 * STEPS_PER_CALL + 8 * self.demand.size + allowed.size + len(row)
        if not np.count_nonzero(allowed, axis=1)[self.kind].all():
            return None
        room = self.free[hosts]
        np.subtract.at(room, local[local >= 0], self.demand[local >= 0])
        steps = min(steps, self.steps)
        left = repair(local, room, allowed, self.demand, self.kind, self.price, steps, 1 + self._draw(1 << 30))
        self.steps -= max(steps, 0) - max(left, 0)
        return hosts[local] if left >= 0 else None

    def improve(self, place: Ints) -> Ints:
        """Moves the tasks to ever cheaper sets of hosts, until the bill meets the bound or the steps run out."""
        patience = 1_000 * min(1 + self.demand.size, 2_000)
        while self.bill(place) > (self.bound or 0):
            for hosts in self._cheaper_sets(place):
                better = self._refit(place, hosts, patience)
                if better is not None:
                    place = better
                    break
                patience += patience // (1 + len(self.models))
            else:
                break
        return place

    def _cheaper_sets(self, place: Ints) -> Iterator[Ints]:
        """Sets of hosts like those of `place`, which cost less and have enough room in all, while steps last."""
        used = np.zeros(len(self.cost), np.bool_)
        used[place] = True
        paid = np.flatnonzero(used & (self.cost > 0))
        value = np.bincount(place, self.size)[paid] / self.cost[paid]
        worst_first = paid[np.argsort(value, kind="stable")].tolist()
        kept = np.union1d(paid, self.costless)
        slack = [sum(column) - total for column, total in zip(self.free[kept].T.tolist(), self.total, strict=True)]
        self.steps -= 5 * STEPS_PER_CALL + 30 * (len(place) + len(kept) * len(slack))
        opening = 0  # how many unused hosts the next set gets
        while self.steps > 0:
            self.steps -= STEPS_PER_CALL
            opened = self._draw_unused_hosts(opening, used)
            closed: list[int] = []
            candidates = worst_first.copy()
            extra = sum(self.cost[opened].tolist())
            while extra >= 0 and candidates:
                among_worst = 1 << self._draw(2 + 4 * opening)  # mostly the very worst, but any may be tried
                closed.append(candidates.pop(self._draw(min(len(candidates), among_worst))))
                extra -= int(self.cost[closed[-1]])
            gained = self.free[opened].sum(axis=0, dtype=object) - self.free[closed].sum(axis=0, dtype=object)
            if extra < 0 and (gained + slack >= 0).all():
                yield np.union1d(np.setdiff1d(kept, closed, assume_unique=True), np.array(opened, np.int64))
            opening = (0, 1, 1, 1, 2, 2, 3, 4)[self._draw(8)] if len(self.models) > 1 else 0

    def _draw_unused_hosts(self, count: int, used: Flags) -> list[int]:
        """Up to so many different hosts, each the first unused one of a model that is drawn at random."""
        drawn: list[int] = []
        for _ in range(count):
            hosts = self.models[self._draw(len(self.models))]
            unused = [host for host in hosts[~used[hosts]][:count].tolist() if host not in drawn]
            drawn += unused[:1]
            self.steps -= len(hosts)
        return drawn

    def earliest(self, place: Ints) -> Ints:
        """The same assignment on the first hosts of each model."""
        used = np.zeros(len(self.cost), np.bool_)
        used[place] = True
        renamed = np.arange(len(self.cost))
        for hosts in self.models:
            if len(hosts) > 1:
                taken = hosts[used[hosts]]
                renamed[taken] = hosts[: len(taken)]
        return renamed[place]
