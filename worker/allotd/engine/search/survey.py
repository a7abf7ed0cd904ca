"""Finds the domains that might hold all of some tasks. For each of the others, a count is the proof that it cannot."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from msgspec import structs

from allotd.engine.search import offers
from allotd.engine.search.counting import Caps, caps_of, counts_in_domains, counts_on_hosts, domains_of, sums
from allotd.engine.search.offers import Offer
from allotd.engine.search.problem import Kind, Problem
from allotd.kernels.fit.rules import UNLIMITED
from allotd.kernels.rows import PORTS, Ints
from allotd.messages.commands import Rule
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey, traits

Regions = Mapping[Kind, Ints]  # the only slots that each kind may use, for those that are confined

_MOST_PAIRS = 200_000  # of a kind and a host; past that, kinds are counted together
FEW_KINDS = 8


class Survey:
    """Which domains of one level might hold all of some kinds. With no level, the pool is the one domain."""

    def __init__(self, problem: Problem, kinds: Sequence[Kind], level: str | None, regions: Regions) -> None:
        self._problem, self._level = problem, level
        self.domains = len(problem.pool.hosts.label(level).values) if level else 1
        self.enough: Mask = np.ones(self.domains, np.bool_)
        self.counted: list[tuple[Kind, Offer, Ints]] = []  # the first few kinds, with what each host could take
        self.together: tuple[Ints, Ints, Caps] | None = None  # hosts, their counts and the caps, for all of several
        held = np.zeros(problem.pool.hosts.slots if len(kinds) > 1 else 0, np.int64)
        stand_ins = self._stand_ins(kinds, regions)
        for kind, region in stand_ins[: self._affordable]:
            need, offer = len(kind.tasks), offers.offer_for(problem, kind, region)
            caps = caps_of(problem, kind, need)
            counts = counts_on_hosts(problem, kind, offer.hosts, need, caps)
            self._require([kind], kind.rules, offer.hosts, counts, caps)
            if not self.enough.any():
                return
            if len(self.counted) < FEW_KINDS:
                self.counted.append((kind, offer, counts))
            if len(kinds) > 1:
                held[offer.hosts] += counts
        if uncounted := sum(len(kind.tasks) for kind, _ in stand_ins[self._affordable :]):
            held[problem.pool.hosts.present] += uncounted
        if len(kinds) > 1:
            hosts, whole = np.flatnonzero(held), _merged(kinds)
            counts = offers.room_for(problem, whole.ask, hosts, held[hosts])
            self.together = hosts, counts, caps_of(problem, whole, len(whole.tasks))
            self._require(kinds, whole.rules, *self.together)
            self._require_amounts(kinds, hosts)

    @property
    def _affordable(self) -> int:
        """How many kinds may be counted one by one."""
        return max(FEW_KINDS, _MOST_PAIRS // (self._problem.hosts + 2_000))

    def codes(self, hosts: Ints) -> Ints:
        return domains_of(self._problem, self._level, hosts)[0]

    def _require(
        self, kinds: Sequence[Kind], rules: Mapping[RuleKey, Rule], hosts: Ints, counts: Ints, caps: Caps
    ) -> None:
        problem, need = self._problem, sum(len(kind.tasks) for kind in kinds)
        for key, rule in rules.items() if len({kind.access for kind in kinds}) <= FEW_KINDS else ():
            if traits(rule).balances and not rule.soft and len(hosts):
                cap = self._balance_cap(kinds, key, rule, hosts, counts, need)
                caps = caps | {rule.level: np.minimum(cap, caps.get(rule.level, need))}
        problem.looks += 100 * len(kinds)
        self.enough &= counts_in_domains(problem, self._level, hosts, counts, caps) >= need

    def _balance_cap(
        self, kinds: Sequence[Kind], key: RuleKey, rule: Rule, hosts: Ints, counts: Ints, need: int
    ) -> Ints:
        """No domain ends more than `max` above the most that the most cramped one could reach."""
        problem = self._problem
        members = offers.members_by_domain(problem, key)
        reach = members + sums(offers.codes_of(problem, rule.level, hosts), counts, len(members))
        others = sum(len(kind.tasks) for kind in problem.kinds if key in kind.rules) - need
        problem.looks += 10 * len(problem.kinds)
        floor = max(
            int(reach[offers.usable_domains(problem, kind, key)].min(initial=UNLIMITED))
            for kind in {kind.access: kind for kind in kinds}.values()
        )
        return np.maximum(floor + others + problem.pool.rules.members[key].cap(rule) - members, 0)

    def _require_amounts(self, kinds: Sequence[Kind], hosts: Ints) -> None:
        room, top = self._problem.pool.room, self.codes(hosts)
        wanted: dict[int, int] = {}
        for kind in kinds:
            request = kind.sample.shape.request
            for column, amount in [(PORTS, request.ports), *((room.columns[n], a) for n, a in request.resources)]:
                wanted[column] = wanted.get(column, 0) + amount * len(kind.tasks)
        for column, total in wanted.items():
            if total:
                # Rounded in the tasks' favour, to keep the sums exact.
                shift = max(total.bit_length() - 32, 0)
                free = np.minimum(-(-np.maximum(room.rows[hosts, column], 0) >> shift), total >> shift)
                self.enough &= sums(top, free, self.domains) >= total >> shift
                self._problem.spend(2, 2 * len(hosts))

    def _stand_ins(self, kinds: Sequence[Kind], regions: Regions) -> list[tuple[Kind, Ints | None]]:
        if len(kinds) <= self._affordable:
            return [(kind, regions.get(kind)) for kind in kinds]
        alike: dict[Hashable, list[Kind]] = {}
        for kind in kinds:
            alike.setdefault(kind.access, []).append(kind)
        return [(_merged(group), _union([regions.get(kind) for kind in group])) for group in alike.values()]


def _union(regions: list[Ints | None]) -> Ints | None:
    distinct = {id(region): region for region in regions if region is not None}
    return None if any(region is None for region in regions) else np.unique(np.concatenate(list(distinct.values())))


def _merged(kinds: Sequence[Kind]) -> Kind:
    """As many tasks, each asking no more than any of these, under the rules that all have, at their loosest."""
    rules = {}
    for key, rule in kinds[0].rules.items():
        if all(key in kind.rules for kind in kinds):
            wordings = [kind.rules[key] for kind in kinds]
            rules[key] = structs.replace(rule, soft=any(w.soft for w in wordings), max=max(w.max for w in wordings))
    tasks = [index for kind in kinds for index in kind.tasks]
    return structs.replace(kinds[0], tasks=tasks, ask=np.min([kind.ask for kind in kinds], axis=0), rules=rules)
