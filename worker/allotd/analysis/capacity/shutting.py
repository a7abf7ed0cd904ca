"""What rules take from the proof's supply: the hosts that they shut now, and those that moving tasks may yet shut."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.analysis.capacity.bands import Band, BandOrder
from allotd.analysis.capacity.census import Census, Cohort, Entries, Floats
from allotd.engine.fit import rules
from allotd.kernels.rows import EXCLUSIVE, FENCES, Ints
from allotd.state.labels import ABSENT, Mask
from allotd.state.rules import RuleKey, binds_outsiders, traits

_ROUNDING = 1 + 1e-9  # against us


class Supply(NamedTuple):
    by_host: Floats
    moving: Floats  # the weight that each host's loss sets moving
    own: float  # what of that is the task's own, which cannot stand in its way, less the room that is kept

    def bound(self, shut: float = 0.0) -> int:
        """How many hosts can be lost, when rules may also shut that much of the supply."""
        if not self.by_host.any():
            return 0
        worst = np.sort(self.by_host + self.moving)[::-1].cumsum()
        return int(np.count_nonzero((worst + shut) * _ROUNDING < self.by_host.sum() + self.own))


class Shutting:
    def __init__(self, census: Census, order: BandOrder, entries: Entries) -> None:
        self._census = census
        self._pool = census.pool
        self._order = order
        self._entries = entries
        self._unclaimed = census.room.rows[:, FENCES] < EXCLUSIVE
        self._members = Counter[RuleKey]()  # those that run
        self._carriers: dict[RuleKey, list[int]] = {}  # the cohorts that have each rule
        self._claimants: dict[str, Mask] = {}  # by level, the cohorts that make a domain exclusive
        for index, cohort in enumerate(order.cohorts):
            for key, rule in cohort.rules():
                self._members[key] += len(cohort.tasks)
                self._carriers.setdefault(key, []).append(index)
                if binds_outsiders(rule):
                    self._claimants.setdefault(rule.level, np.zeros(len(order.cohorts), np.bool_))[index] = True

    def bound(self, band: Band, index: int, supply: Supply, enough: int) -> int:
        """For one cohort of a band. It stops trying once it has `enough`."""
        cohort = self._order.cohorts[index]
        supply = supply._replace(by_host=supply.by_host * (self._open(cohort) if band.ruled else self._unclaimed))
        for level, spoilers in self._spoilers(band, cohort):
            supply = self._each_shuts_one(supply, level, self._entries.by_host(spoilers), bool(spoilers[index]))
        caps = []
        shut = 0.0
        for key, rule in cohort.rules():
            if traits(rule).balances and not rule.soft:  # only the emptiest domain is sure to be open
                codes = self._codes(rule.level)[self._census.finder.filter(cohort.tasks[0]).usable]
                shut += self._roomiest(supply, rule.level, len(np.unique(codes[codes != ABSENT])) - 1)
            elif traits(rule).caps and not rule.soft:
                caps.append((key, rule.level, self._pool.rules.members[key].cap(rule)))

        # Wherever the other members end up, they can fill only so many domains.
        filled = sum(self._roomiest(supply, level, (self._members[key] - 1) // cap) for key, level, cap in caps)
        bound = supply.bound(shut + filled)
        if bound >= enough or not caps:
            return bound
        # Or else: the full domains are shut, and each member that moves may fill one more.
        for key, level, cap in caps:
            full = [code for code, members in self._pool.rules.members[key].placed.items() if members >= cap]
            supply = supply._replace(by_host=supply.by_host * ~np.isin(self._codes(level), full))
        for key, level, _ in caps:
            moving = np.zeros(len(supply.moving))
            for carrier in self._carriers[key]:
                triggers = self._order.triggers[self._order.cohorts[carrier]]
                moving[list(triggers)] += list(triggers.values())
            supply = self._each_shuts_one(supply, level, moving, True)
        return max(bound, supply.bound(shut))

    def _open(self, cohort: Cohort) -> Mask:
        """The hosts that exclusivity and affinity leave it, whichever tasks are displaced."""
        pool = self._pool
        task = cohort.tasks[0]
        mask = ~rules.shut_out(pool, task)
        finder = self._census.finder
        is_exclusive = any(map(binds_outsiders, task.shape.rules))
        blocks = iter(finder.rule_tables.judge(task, finder.filter(task))[0] if is_exclusive else ())  # by hard rule
        for key, rule in cohort.rules():
            block = None if rule.soft else next(blocks, None)
            if block and traits(rule).excludes:
                mask &= ~block.where
            elif key in self._order.binding and self._members[key] > 1:
                domains = list(pool.rules.members[key].placed)
                mask &= self._codes(rule.level) == (domains[0] if len(domains) == 1 else -1)
        return mask

    def _spoilers(self, band: Band, cohort: Cohort) -> Iterator[tuple[str, Mask]]:
        """By level, the cohorts placed no later whose tasks shut a domain to this one by entering it."""
        own = [(key, rule) for key, rule in cohort.rules() if traits(rule).excludes]
        for level, claimants in self._claimants.items():
            spoilers = claimants.copy()
            here = [(key, rule) for key, rule in own if rule.level == level]
            for carrier in {carrier for key, _ in here for carrier in self._carriers[key]}:
                theirs = (key for key, rule in self._order.cohorts[carrier].rules() if binds_outsiders(rule))
                spoilers[carrier] = any(key.level == level and key not in cohort.keys for key in theirs)
            for key, rule in here:
                if not rule.soft:
                    outsiders = np.ones_like(spoilers)
                    outsiders[self._carriers[key]] = False
                    spoilers |= outsiders
            spoilers[band.end :] = False
            yield level, spoilers

    def _each_shuts_one(self, supply: Supply, level: str, tasks: Floats, itself: bool) -> Supply:
        """As if each of these tasks, which are counted by host, shut the roomiest domain when it moved."""
        most = self._roomiest(supply, level, 1)
        return Supply(supply.by_host, supply.moving + most * tasks, supply.own + most * itself)

    def _roomiest(self, supply: Supply, level: str, domains: int) -> float:
        """The supply of so many domains, at most."""
        supplies = np.bincount(self._codes(level), supply.by_host)[ABSENT + 1 :]
        return float(np.sort(supplies)[::-1][: max(domains, 0)].sum())

    def _codes(self, level: str) -> Ints:
        return self._pool.hosts.label(level).codes.astype(np.int64)
