"""Counts how many tasks each domain could hold at the very most. A count that is too low is a proof."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from msgspec import structs

from allotd.engine.search import offers
from allotd.engine.search.offers import Offer
from allotd.engine.search.problem import Kind, Problem
from allotd.kernels.rows import PORTS, Ints
from allotd.messages.commands import Rule
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey

Regions = Mapping[Kind, Ints]  # the only slots that each kind may use, for those that are confined
Caps = dict[str, Ints]  # by level, and then by code: how many more a domain may take

_MOST_PAIRS = 200_000  # of a kind and a host; past that, kinds are counted together
_FEW_KINDS = 8


def parts_of(problem: Problem, parts: Ints | None, codes: Ints) -> tuple[Ints, int]:
    """Splits parts of some hosts by a label. Returns each host's part, numbered from 0, and how many there are."""
    problem.spend(2, len(codes) * (1 if parts is None else 5))
    if parts is None:
        numbers = np.cumsum(np.bincount(codes) > 0)
        return numbers.take(codes) - 1, int(numbers[-1])
    values, inverse = np.unique(parts << 32 | codes, return_inverse=True)
    return inverse, len(values)


def _sums(codes: Ints, amounts: Ints, length: int) -> Ints:
    """Exact in any order, since no sum here reaches 2**53."""
    return np.bincount(codes, amounts, length).astype(np.int64)


def caps_of(problem: Problem, rules: Mapping[RuleKey, Rule], need: int, *, soft: bool = False) -> Caps:
    caps: Caps = {}
    for key, rule in rules.items():
        if rule.soft and not soft:
            continue
        if rule.kind in ("diversity", "quorum"):
            cap = np.maximum(offers.cap_of(problem, key, rule) - offers.members_by_domain(problem, key), 0)
        elif rule.kind == "affinity" and problem.pool.rules.members[key].placed:
            members = offers.members_by_domain(problem, key)
            cap = (members == members.sum()) * need
        else:
            continue
        caps[rule.level] = np.minimum(cap, caps.get(rule.level, need))
    return caps


def counts_on_hosts(problem: Problem, kind: Kind, hosts: Ints, need: int, caps: Caps | None = None) -> Ints:
    """How many of a kind each host could take, if no other host took any."""
    counts = np.full(len(hosts), need, np.int64)
    for level, cap in (caps_of(problem, kind.rules, need) if caps is None else caps).items():
        np.minimum(counts, cap.take(offers.codes_of(problem, level, hosts)), out=counts)
    return offers.room_for(problem, kind.ask, hosts, counts) if need > 1 else counts


class Survey:
    """Which domains of one level might hold all of some kinds. With no level, the pool is the one domain."""

    def __init__(self, problem: Problem, kinds: Sequence[Kind], level: str | None, regions: Regions) -> None:
        self._problem, self._level = problem, level
        self.domains = len(problem.pool.hosts.label(level).values) if level else 1
        self.enough: Mask = np.ones(self.domains, np.bool_)
        self.counted: list[tuple[Kind, Offer, Ints]] = []  # the first few kinds, with what each host could take
        held = np.zeros(problem.pool.hosts.slots if len(kinds) > 1 else 0, np.int64)
        for kind, region in self._stand_ins(kinds, regions):
            need, offer = len(kind.tasks), offers.offer_for(problem, kind, region)
            caps = caps_of(problem, kind.rules, need)
            counts = counts_on_hosts(problem, kind, offer.hosts, need, caps)
            self._require([kind], kind.rules, offer.hosts, counts, caps)
            if not self.enough.any():
                return
            if len(self.counted) < _FEW_KINDS:
                self.counted.append((kind, offer, counts))
            if len(kinds) > 1:
                held[offer.hosts] += counts
        if len(kinds) > 1:
            hosts, whole = np.flatnonzero(held), _merged(kinds)
            counts = offers.room_for(problem, whole.ask, hosts, held[hosts])
            self._require(kinds, whole.rules, hosts, counts, caps_of(problem, whole.rules, len(whole.tasks)))
            self._require_amounts(kinds, hosts)

    def codes(self, hosts: Ints) -> Ints:
        return offers.codes_of(self._problem, self._level, hosts) if self._level else np.zeros(len(hosts), np.int64)

    def most(self, hosts: Ints, counts: Ints, caps: Caps) -> Ints:
        """The most that each domain could hold. It is exact for like tasks and levels that nest."""
        problem, labels = self._problem, self._problem.pool.hosts
        problem.spend(2, len(hosts))
        if "host" in caps:
            counts = np.minimum(counts, caps["host"].take(offers.codes_of(problem, "host", hosts)))
        top = self.codes(hosts)
        levels = sorted(caps.keys() - {"host"}, key=lambda level: (len(labels.label(level).code_of), level))
        most = _sums(top, counts, self.domains)
        if levels and len(hosts):
            for chain in [levels, *([level] for level in levels[1:])]:
                np.minimum(most, self._capped(hosts, top, counts, [(level, caps[level]) for level in chain]), out=most)
        return most

    def _capped(self, hosts: Ints, top: Ints, counts: Ints, caps: list[tuple[str, Ints]]) -> Ints:
        """Each level splits the parts that the wider ones left; then sums are capped on the way back up."""
        parts, splits = top if self._level else None, []
        for level, cap in caps:
            codes = offers.codes_of(self._problem, level, hosts)
            parts, count = parts_of(self._problem, parts, codes)
            splits.append((parts, count, cap.take(codes)))
        units = np.arange(len(hosts))  # one host of each part
        for parts, count, cap in reversed(splits):
            sums, units = _sums(parts[units], counts, count), np.empty(count, np.int64)
            units[parts] = np.arange(len(hosts))
            counts = np.minimum(sums, cap[units])
        return _sums(top[units], counts, self.domains)

    def _require(
        self, kinds: Sequence[Kind], rules: Mapping[RuleKey, Rule], hosts: Ints, counts: Ints, caps: Caps
    ) -> None:
        problem, need = self._problem, sum(len(kind.tasks) for kind in kinds)
        for key, rule in rules.items():
            if rule.kind == "balance" and not rule.soft and len(hosts):
                cap = self._balance_cap(kinds, key, rule, hosts, counts, need)
                caps = caps | {rule.level: np.minimum(cap, caps.get(rule.level, need))}
        problem.looks += 100 * len(kinds)
        self.enough &= self.most(hosts, counts, caps) >= need

    def _balance_cap(
        self, kinds: Sequence[Kind], key: RuleKey, rule: Rule, hosts: Ints, counts: Ints, need: int
    ) -> Ints:
        """No domain ends more than `max` above the most that the most cramped one could reach."""
        problem = self._problem
        members = offers.members_by_domain(problem, key)
        reach = members + _sums(offers.codes_of(problem, rule.level, hosts), counts, len(members))
        others = sum(len(kind.tasks) for kind in problem.kinds if key in kind.rules) - need
        problem.looks += 10 * len(problem.kinds)
        floor = max(
            int(reach[offers.usable_domains(problem, kind, rule.level)].min(initial=1 << 40))
            for kind in {kind.audience: kind for kind in kinds}.values()
        )
        return np.maximum(floor + others + rule.max - members, 0)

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
                self.enough &= _sums(top, free, self.domains) >= total >> shift
                self._problem.spend(2, 2 * len(hosts))

    def _stand_ins(self, kinds: Sequence[Kind], regions: Regions) -> list[tuple[Kind, Ints | None]]:
        if len(kinds) <= _FEW_KINDS or len(kinds) * (self._problem.hosts + 2_000) <= _MOST_PAIRS:
            return [(kind, regions.get(kind)) for kind in kinds]
        alike: dict[Hashable, list[Kind]] = {}
        for kind in kinds:
            alike.setdefault(kind.audience, []).append(kind)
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
