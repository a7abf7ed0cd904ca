"""What rules take from the proof's supply: the hosts that they shut now, and those that moving tasks may yet shut."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.analysis.capacity.bands import Band, BandOrder
from allotd.analysis.capacity.census import Census, Cohort, Entries, Floats
from allotd.engine.fit import rules
from allotd.kernels.rows import EXCLUSIVE, FENCES, Ints
from allotd.messages.commands import Rule
from allotd.state.labels import ABSENT, Mask
from allotd.state.rules import RuleKey, binds_outsiders, traits

_ROUNDING = 1 + 1e-9  # against us


class Supply(NamedTuple):
    supply: Floats  # by host
    moving: Floats  # the weight that each host's loss sets moving
    own: float  # what of that is the task's own, which cannot stand in its way, less the room that is kept

    def bound(self, shut: float = 0.0) -> int:
        """How many hosts can be lost, when rules may also shut that much of the supply."""
        if not self.supply.any():
            return 0
        worst = np.sort(self.supply + self.moving)[::-1].cumsum()
        return int(np.count_nonzero((worst + shut) * _ROUNDING < self.supply.sum() + self.own))


class Shutting:
    def __init__(self, census: Census, order: BandOrder, entries: Entries) -> None:
        self._census, self._pool, self._order, self._entries = census, census.pool, order, entries
        self._unclaimed = census.room.rows[:, FENCES] < EXCLUSIVE
        self._members = Counter[RuleKey]()  # those that run
        self._carriers: dict[RuleKey, list[int]] = {}
        self._claimants: dict[str, Mask] = {}  # by level, the cohorts that make a domain exclusive
        for index, cohort in enumerate(order.cohorts):
            for key, rule in _rules(cohort):
                self._members[key] += len(cohort.tasks)
                self._carriers.setdefault(key, []).append(index)
                if binds_outsiders(rule):
                    self._claimants.setdefault(rule.level, np.zeros(len(order.cohorts), np.bool_))[index] = True

    def bound(self, band: Band, index: int, count: Supply, enough: int) -> int:
        """For one cohort of a band. It stops trying once it has `enough`."""
        cohort = self._order.cohorts[index]
        count = count._replace(supply=count.supply * (self._open(cohort) if band.ruled else self._unclaimed))
        for level, spoilers in self._spoilers(band, cohort):
            count = self._each_shuts_one(count, level, self._entries.by_host(spoilers), bool(spoilers[index]))
        caps, shut = [], 0.0
        for key, rule in _rules(cohort):
            if traits(rule).balances and not rule.soft:  # only the emptiest domain is sure to be open
                codes = self._codes(rule.level)[self._census.finder.filter(cohort.tasks[0]).usable]
                shut += self._roomiest(count, rule.level, len(np.unique(codes[codes != ABSENT])) - 1)
            elif traits(rule).caps and not rule.soft:
                caps.append((key, rule.level, self._pool.rules.members[key].cap(rule)))

        # Wherever the other members end up, they can fill only so many domains.
        filled = sum(self._roomiest(count, level, (self._members[key] - 1) // cap) for key, level, cap in caps)
        bound = count.bound(shut + filled)
        if bound >= enough or not caps:
            return bound
        # Or else: the full domains are shut, and each member that moves may fill one more.
        for key, level, cap in caps:
            full = [code for code, count in self._pool.rules.members[key].placed.items() if count >= cap]
            count = count._replace(supply=count.supply * ~np.isin(self._codes(level), full))
        for key, level, _ in caps:
            moving = np.zeros(len(count.moving))
            for carrier in self._carriers[key]:
                triggers = self._order.triggers[self._order.cohorts[carrier]]
                moving[list(triggers)] += list(triggers.values())
            count = self._each_shuts_one(count, level, moving, True)
        return max(bound, count.bound(shut))

    def _open(self, cohort: Cohort) -> Mask:
        """The hosts that exclusivity and affinity leave it, whichever tasks are displaced."""
        pool, task = self._pool, cohort.tasks[0]
        mask = ~rules.shut_out(pool, task)
        finder, is_exclusive = self._census.finder, any(map(binds_outsiders, task.shape.rules))
        blocks = iter(finder.rule_tables.judge(task, finder.filter(task))[0] if is_exclusive else ())
        for key, rule in _rules(cohort):
            block = None if rule.soft else next(blocks, None)
            if block and traits(rule).excludes:
                mask &= ~block.where
            elif key in self._order.binding and self._members[key] > 1:
                domains = list(pool.rules.members[key].placed)
                mask &= self._codes(rule.level) == (domains[0] if len(domains) == 1 else -1)
        return mask

    def _spoilers(self, band: Band, cohort: Cohort) -> Iterator[tuple[str, Mask]]:
        """By level, the cohorts placed no later whose tasks shut a domain to this one by entering it."""
        own = [(key, rule) for key, rule in _rules(cohort) if traits(rule).excludes]
        for level, claimants in self._claimants.items():
            spoilers, here = claimants.copy(), [(key, rule) for key, rule in own if rule.level == level]
            for carrier in {carrier for key, _ in here for carrier in self._carriers[key]}:
                theirs = (key for key, rule in _rules(self._order.cohorts[carrier]) if binds_outsiders(rule))
                spoilers[carrier] = any(key.level == level and key not in cohort.keys for key in theirs)
            for key, rule in here:
                if not rule.soft:
                    outsiders = np.ones_like(spoilers)
                    outsiders[self._carriers[key]] = False
                    spoilers |= outsiders
            spoilers[band.end :] = False
            yield level, spoilers

    def _each_shuts_one(self, count: Supply, level: str, tasks: Floats, itself: bool) -> Supply:
        most = self._roomiest(count, level, 1)
        return Supply(count.supply, count.moving + most * tasks, count.own + most * itself)

    def _roomiest(self, count: Supply, level: str, domains: int) -> float:
        """The supply of so many domains, at most."""
        supplies = np.bincount(self._codes(level), count.supply)[ABSENT + 1 :]
        return float(np.sort(supplies)[::-1][: max(domains, 0)].sum())

    def _codes(self, level: str) -> Ints:
        return self._pool.hosts.label(level).codes.astype(np.int64)


def _rules(cohort: Cohort) -> Iterator[tuple[RuleKey, Rule]]:
    return zip(cohort.keys, cohort.tasks[0].shape.rules, strict=False)  # a bundle has no keys
