"""All that counts for or against each host apart from its room, as one integer a host.

From the highest bits down: missed preferences and soft rules, provisioning or doubted, rented, shared rather than
reserved, and then costs that are added to the score. A host that may not be used has BLOCKED.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from allotd.engine.constraints import CONSTRAINTS, COSTS, Block, matching
from allotd.engine.fit.plugin_faults import PluginAnswer, Result, ask_plugin
from allotd.engine.plugins import PluginFault, Plugins
from allotd.kernels.fit.best import NO_FILTER
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import SCORE_LIMIT, WHOLE
from allotd.kernels.rows import Floats, Ints
from allotd.messages.commands import Request
from allotd.state.groups import Group
from allotd.state.hosts import HostTable
from allotd.state.labels import ABSENT, Mask

SHARED = 1 << 45
RENTED = 1 << 46
NOT_READY = 1 << 47
MISS = 1 << 48
_FILTER_NUMBERS = count()


class Eligibility(NamedTuple):
    """What decides, besides its request, which hosts a task may use at all."""

    reservation: str = ""
    down_at: float = math.inf  # the earliest planned maintenance that it would end before
    shuns_silent: bool = False
    tenant: str | None = None  # only if its failures have put some host on probation or in doubt
    unsuited: frozenset[str] = frozenset()  # the hosts that have turned the task away


def reservation_of(hosts: HostTable, group: Group) -> str:
    """The deepest of a group and its ancestors that has hosts reserved. Groups with the same one see the same hosts."""
    reserved = hosts.reservations.code_of
    if reserved:
        for node in group.lineage:
            if node.path in reserved:
                return node.path
    return ""


def block(bias: Ints, blocks: Iterable[Block]) -> Ints:
    """Sets the bias to BLOCKED, in place, on the hosts that any of these rule out. Returns it."""
    for _, where in blocks:
        np.putmask(bias, where, BLOCKED)
    return bias


class Filter:
    """The part of the bias that is the same at any load, for every request that asks the same of a host."""

    def __init__(self, hosts: HostTable, plugins: Plugins, request: Request, who: Eligibility, weights: dict[str, int]):
        self.row = NO_FILTER  # in the index, once it is there
        self.number = next(_FILTER_NUMBERS)  # by which the kernels know what they have cached for it
        self._hosts = hosts
        self._plugins = plugins
        self._request = request
        self._who = who
        self._weights = weights
        self._suspicions = hosts.suspected[who.tenant] if who.tenant else {}
        names = who.reservation.split("/")
        lineage = ["/".join(names[: depth + 1]) for depth in range(len(names))]
        self._reserved_for_us = hosts.reservations.any_of(lineage)

        # The plug-ins that turn out to read load. They are left out of this bias, and asked at each placement.
        self._load_constraints: list[str] = []
        self._load_costs: list[str] = []
        bias: Ints = np.where(self._reserved_for_us, 0, SHARED)
        bias += self._fixed_costs()
        bias[hosts.rented] += RENTED
        doubted = [slot for slot, suspicion in self._suspicions.items() if suspicion.doubt_ends is not None]
        bias[hosts.provisioning | hosts.mask([*hosts.doubted, *doubted])] += NOT_READY
        if request.prefer:
            misses = sum((~matching(hosts, match)).view(np.int8) for match in request.prefer)
            bias += misses * np.int64(MISS)
        self.bias = block(bias, self.blocks())
        self.floor = int(self.bias.min())  # BLOCKED if no host matches
        self.reads_load = bool(self._load_constraints or self._load_costs)

    @property
    def usable(self) -> Mask:
        return self.bias < BLOCKED

    def blocks(self) -> Iterator[Block]:
        """What rules hosts out at any load, by cause. It notes the plug-ins that read load, and leaves those out."""
        hosts = self._hosts
        down_after_it_ends = [slot for slot, time in hosts.planned.items() if time >= self._who.down_at]
        out_of_service = ~(hosts.usable | hosts.mask(down_after_it_ends))
        if self._who.shuns_silent:
            out_of_service |= hosts.mask(hosts.silent)
        if self._suspicions:
            on_probation = [slot for slot, each in self._suspicions.items() if each.probation_ends is not None]
            out_of_service |= hosts.mask(on_probation)
        yield Block("state", out_of_service)
        for constraint in CONSTRAINTS:
            yield from constraint(hosts, self._request)
        yield Block("reserved", (hosts.reservations.codes != ABSENT) & ~self._reserved_for_us)
        if self._who.unsuited:
            yield Block("unsuited", hosts.mask(hosts.slots_of(self._who.unsuited)))
        for name in self._plugins.constraints:
            hosts.load_was_read = False
            found = self._plugin_blocks(name)
            if not hosts.load_was_read:
                yield from found
            elif name not in self._load_constraints:
                self._load_constraints.append(name)

    def load_blocks(self) -> Iterator[Block]:
        """What the plug-ins that read load rule out, as the load is now."""
        for name in self._load_constraints:
            yield from self._plugin_blocks(name)

    def load_costs(self) -> Ints | int:
        """By slot, the sum of the costs that read load, as the load is now."""
        return self._bounded([self._cost(name) for name in self._load_costs])

    def _fixed_costs(self) -> Ints | int:
        """The sum of the costs that do not read load. It notes those that do."""
        fixed = []
        for name in (*COSTS, *self._plugins.costs):
            if not self._weights.get(name):
                continue
            self._hosts.load_was_read = False
            cost = self._cost(name)
            if self._hosts.load_was_read:
                self._load_costs.append(name)
            else:
                fixed.append(cost)
        return self._bounded(fixed)

    def _cost(self, name: str) -> Ints:
        """One cost, weighted. It is zero on a host that the plug-in cannot judge."""

        def call(hosts: HostTable, request: Request) -> Floats:
            cost = (COSTS.get(name) or self._plugins.costs[name])(hosts, request)
            return np.broadcast_to(np.asarray(cost, np.float64), hosts.slots)

        answer = self._ask(name, call)
        cost = np.zeros(self._hosts.slots)
        if answer.result is not None:
            cost[answer.slots] = answer.result
        scaled = np.nan_to_num(cost * (WHOLE * self._weights[name]))
        return np.array(np.rint(scaled.clip(-SCORE_LIMIT, SCORE_LIMIT)), np.int64)

    def _plugin_blocks(self, name: str) -> list[Block]:
        """The hosts that one plug-in rules out. They include any that make it raise."""

        def call(hosts: HostTable, request: Request) -> list[Block]:
            found = self._plugins.constraints[name](hosts, request)
            return [Block(cause, np.broadcast_to(np.asarray(where, np.bool_), hosts.slots)) for cause, where in found]

        answer = self._ask(name, call)
        found = answer.result or []
        if not answer.error:
            return found
        hosts = self._hosts
        judged = np.arange(hosts.slots)[answer.slots]
        unjudged = Block(f"plugin:{name}", ~hosts.mask(judged))
        return [unjudged, *(Block(cause, hosts.mask(judged[where])) for cause, where in found)]

    def _ask(self, name: str, call: Callable[[HostTable, Request], Result]) -> PluginAnswer[Result]:
        """Calls a plug-in, and notes the hosts that make it raise."""
        hosts = self._hosts
        answer = ask_plugin(call, hosts, self._request)
        if answer.error and self._plugins.faults is not None:
            judged = np.arange(hosts.slots)[answer.slots]
            at_fault = np.setdiff1d(np.flatnonzero(hosts.present), judged)
            self._plugins.faults[name] = PluginFault(sorted(hosts.by_slot[slot].id for slot in at_fault), answer.error)
        return answer

    @staticmethod
    def _bounded(costs: list[Ints]) -> Ints | int:
        return np.clip(np.sum(costs, axis=0), -SCORE_LIMIT // 4, SCORE_LIMIT // 4) if costs else 0
