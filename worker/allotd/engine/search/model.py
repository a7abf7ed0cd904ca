"""A copy of what matters to the exhaustive search: the hosts that could take a task, and the hard rules."""

from collections.abc import Hashable

import numpy as np

from allotd.engine.search import offers
from allotd.engine.search.offers import HostOrder
from allotd.engine.search.problem import EXACT_HOSTS, Kind, Problem
from allotd.kernels.fit.rules import ALL_TASKS, EMPTIEST, UNLIMITED
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import CELLS, CPU, DEVICES, GPU, RANK, SPLIT, TASKS, Ints
from allotd.kernels.search import limits as kernel
from allotd.kernels.search.exhaustive import END
from allotd.messages.commands import Rule
from allotd.state.labels import ABSENT
from allotd.state.rules import RuleKey, traits

_Limit = tuple[RuleKey, Rule, Kind]  # a wording of a hard rule, and one kind that has it


def limits_of(problem: Problem) -> list[_Limit]:
    """Which domains `balance` counts depends on the task, so that is part of the wording."""
    limits: dict[Hashable, _Limit] = {}
    for kind in problem.kinds:
        for key, rule in kind.rules.items():
            if not rule.soft:
                limits.setdefault((key, rule, traits(rule).balances and kind.access), (key, rule, kind))
    return list(limits.values())


class Model:
    def __init__(self, problem: Problem, limits: list[_Limit], most_hosts: int, priced: bool) -> None:
        self._problem = problem
        self.whole = True  # no host that could matter was left out
        slots, keys = self._candidates(max(most_hosts, EXACT_HOSTS))
        self.considered = len(slots)
        self._set_hosts(slots, limits, priced)
        self.twins = np.full(len(slots), END, np.int64)
        kept = self._find_twins(keys, limits)
        if len(kept) < len(slots):
            keys, twins = keys[:, kept], self.twins[kept]
            self.twins = np.where(twins == END, END, np.searchsorted(kept, twins))
            self._set_hosts(slots[kept], limits, priced)
        self.asks = np.array([kind.ask for kind in problem.kinds])
        self.choices = np.full((len(keys), len(kept) + 1), END, np.int64)
        for choices, row in zip(self.choices, keys, strict=True):
            order = np.lexsort((row, self.prices, row == BLOCKED))[: np.count_nonzero(row < BLOCKED)]
            choices[: len(order)] = order
        self.roles = np.array([[_role(limit, kind) for kind in problem.kinds] for limit in limits], np.int64)
        self.roles = self.roles.reshape(len(limits), len(problem.kinds))
        self.limits[:, kernel.TO_COME] = (self.roles != kernel.OUTSIDER) @ [len(kind.tasks) for kind in problem.kinds]
        # The kinds whose rules may hold in one order and not in another.
        differs = np.isin(self.roles, (kernel.MEMBER, kernel.STRICTER)).any(axis=1)
        measures = self.limits[:, kernel.MEASURE]
        sensitive = (measures == EMPTIEST) | (differs & (measures != ALL_TASKS))
        self.ordered = (self.roles[sensitive] != kernel.OUTSIDER).any(axis=0)

    def _candidates(self, most: int) -> tuple[Ints, Ints]:
        """Slots in the order of their rank, and each kind's key on each."""
        problem, ranks, found = self._problem, self._problem.pool.room.rows[:, RANK], []
        for kind in problem.kinds:
            offer = offers.offer_for(problem, kind)
            keys = offers.keys_of(problem, kind, HostOrder(), offer.hosts, offers.with_soft_rules(problem, kind, offer))
            homes = [problem.homes[index] for index in kind.tasks if index in problem.homes]
            keys[np.isin(offer.hosts, homes)] = -BLOCKED
            found.append((offer.hosts, keys))
        slots = np.unique(np.concatenate([hosts for hosts, _ in found]))
        if len(slots) > most:
            self.whole, share = False, most // len(found) + 1
            problem.looks += 15 * sum(len(hosts) for hosts, _ in found)
            slots = np.unique(
                np.concatenate([hosts[np.lexsort((ranks[hosts], keys))[:share]] for hosts, keys in found])
            )
        slots = slots[np.argsort(ranks[slots])]
        table, by_slot = np.empty((len(found), len(slots)), np.int64), np.empty(len(ranks), np.int64)
        for row, (hosts, keys) in zip(table, found, strict=True):
            by_slot[slots] = BLOCKED
            by_slot[hosts] = keys
            row[:] = by_slot[slots]
        return slots, table

    def _set_hosts(self, slots: Ints, limits: list[_Limit], priced: bool) -> None:
        problem, room = self._problem, self._problem.pool.room
        self.slots, self.rows = slots, room.rows[slots]
        self.devices, self.cells = room.devices[slots], room.cells[slots]
        self.prices = problem.pool.hosts.price[slots] * (self.rows[:, TASKS] == 0) * priced
        levels = {
            rule.level: np.unique(np.append(offers.codes_of(problem, rule.level, slots), ABSENT))
            for _, rule, _ in limits
        }
        self.limits = np.zeros((len(limits), kernel.LIMIT), np.int64)
        self.domains = np.zeros((len(limits), len(slots)), np.int64)
        self.tallies = np.zeros((len(limits), max(map(len, levels.values()), default=1), kernel.TALLY), np.int64)
        for row, (key, rule, kind) in enumerate(limits):
            codes, members, floor = levels[rule.level], offers.members_by_domain(problem, key), UNLIMITED
            self.domains[row] = np.searchsorted(codes, offers.codes_of(problem, rule.level, slots))
            self.tallies[row, : len(codes), kernel.BEFORE] = members[codes]
            if traits(rule).balances:
                usable = offers.usable_domains(problem, kind, key)
                self.tallies[row, : len(codes), kernel.USABLE] = np.isin(codes, usable)
                floor = members[np.setdiff1d(usable, codes, assume_unique=True)].min(initial=UNLIMITED)
            most = problem.pool.rules.members[key].cap(rule)
            self.limits[row, : kernel.BOUND_SO_FAR] = traits(rule).measure, most, members.sum(), floor

    def _find_twins(self, keys: Ints, limits: list[_Limit]) -> Ints:
        """Returns the hosts to keep: of those that no task can tell apart, as many as there are tasks."""
        problem, hosts = self._problem, len(self.slots)
        asked = np.max([kind.ask for kind in problem.kinds], axis=0)
        features = [keys.T, self.prices[:, None], self.rows[:, CPU:][:, asked[CPU:] > 0]]
        if asked[GPU]:
            features += [self.rows[:, DEVICES, None], np.sort(self.devices)]
        if asked[SPLIT]:
            features += [self.rows[:, CELLS, None], self.cells.reshape(hosts, 2 * self.cells.shape[1])]
        for (_, rule, _), domains, tallies in zip(limits, self.domains, self.tallies, strict=True):
            features.append(tallies[domains] if rule.level == "host" else domains[:, None])
        table = np.ascontiguousarray(np.hstack(features))
        families: dict[bytes, list[int]] = {}
        for host, row in enumerate(table.view(f"V{table.shape[1] * table.itemsize}").ravel().tolist()):
            families.setdefault(row, []).append(host)
        kept = []
        for family in families.values():
            del family[len(problem.tasks) :]
            kept += family
            if len(family) > 1:
                self.twins[family[1:]] = family[:-1]
        return np.array(sorted(kept), np.int64)


def _role(limit: _Limit, kind: Kind) -> int:
    key, rule, holder = limit
    if (own := kind.rules.get(key)) is None:
        return kernel.OUTSIDER
    if own.soft or own.max > rule.max or (traits(rule).balances and kind.access != holder.access):
        return kernel.MEMBER
    return kernel.HOLDER if own.max == rule.max else kernel.STRICTER
