"""All that counts for or against each host apart from its room, as one integer a host.

From the highest bits down: missed preferences and soft rules, `provisioning`, shared rather than
reserved, and then costs that are added to the score. A host that may not be used has BLOCKED.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine.constraints import CONSTRAINTS, COSTS, Block, matching
from allotd.engine.plugins import Plugins
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import SCORE_LIMIT, WHOLE
from allotd.kernels.rows import Ints
from allotd.messages.commands import Request
from allotd.state.groups import Group
from allotd.state.hosts import HostTable
from allotd.state.labels import ABSENT, Mask

SHARED, PROVISIONING, MISS = 1 << 45, 1 << 46, 1 << 47


class Eligibility(NamedTuple):
    """What decides, besides its request, which hosts a task may use at all."""

    reservation: str = ""
    down_at: float = math.inf  # the earliest planned maintenance that it would end before
    shuns_silent: bool = False


def reservation_of(hosts: HostTable, group: Group) -> str:
    """The deepest of a group and its ancestors that has hosts reserved. Groups with the same one see the same hosts."""
    if reserved := hosts.reservations.code_of:
        for node in group.lineage:
            if node.path in reserved:
                return node.path
    return ""


def block(bias: Ints, blocks: Iterable[Block]) -> Ints:
    for _, where in blocks:
        np.putmask(bias, where, BLOCKED)
    return bias


class Filter:
    """The part of the bias that is the same at any load, for every request that asks the same of a host."""

    def __init__(self, hosts: HostTable, plugins: Plugins, request: Request, who: Eligibility, weights: dict[str, int]):
        self.key: Hashable = None  # the same for those that take its place when hosts change
        self._hosts, self._plugins, self._request, self._weights = hosts, plugins, request, weights
        self._who, steps = who, who.reservation.split("/")
        self._ours = hosts.reservations.any_of("/".join(steps[: depth + 1]) for depth in range(len(steps)))

        # Plug-ins that turn out to read load are left out here, and asked at each placement.
        self._moving_constraints: list[str] = []
        self._moving_costs: list[str] = []
        bias: Ints = np.where(self._ours, 0, SHARED)
        bias += self._costs([*COSTS, *plugins.costs])
        bias[hosts.provisioning] += PROVISIONING
        for match in request.prefer:
            bias += ~matching(hosts, match) * MISS
        self.bias = block(bias, self.blocks())
        self.floor = int(self.bias.min())
        self.reads_load = bool(self._moving_constraints or self._moving_costs)

    @property
    def usable(self) -> Mask:
        return self.bias < BLOCKED

    def blocks(self) -> Iterator[Block]:
        hosts = self._hosts
        in_service = hosts.usable | hosts.mask(
            slot for slot, time in hosts.planned.items() if time >= self._who.down_at
        )
        yield Block("state", ~in_service | hosts.mask(hosts.silent) if self._who.shuns_silent else ~in_service)
        for constraint in CONSTRAINTS:
            yield from constraint(hosts, self._request)
        yield Block("reserved", (hosts.reservations.codes != ABSENT) & ~self._ours)
        for name, constraint in self._plugins.constraints.items():
            hosts.load_was_read = False
            found = list(constraint(hosts, self._request))
            if not hosts.load_was_read:
                yield from found
            elif name not in self._moving_constraints:
                self._moving_constraints.append(name)

    def moving_blocks(self) -> Iterator[Block]:
        for name in self._moving_constraints:
            yield from self._plugins.constraints[name](self._hosts, self._request)

    def moving_costs(self) -> Ints | int:
        return self._bounded([self._cost(name) for name in self._moving_costs])

    def _costs(self, names: list[str]) -> Ints | int:
        fixed = []
        for name in filter(self._weights.get, names):
            self._hosts.load_was_read = False
            cost = self._cost(name)
            if self._hosts.load_was_read:
                self._moving_costs.append(name)
            else:
                fixed.append(cost)
        return self._bounded(fixed)

    def _cost(self, name: str) -> Ints:
        cost = (COSTS.get(name) or self._plugins.costs[name])(self._hosts, self._request)
        scaled = np.nan_to_num(np.asarray(cost, np.float64) * (WHOLE * self._weights[name]))
        return np.array(np.rint(scaled.clip(-SCORE_LIMIT, SCORE_LIMIT)), np.int64)

    @staticmethod
    def _bounded(costs: list[Ints]) -> Ints | int:
        return np.clip(np.sum(costs, axis=0), -SCORE_LIMIT // 4, SCORE_LIMIT // 4) if costs else 0
