"""One pass down the topology: choose a domain for the widest affinity rule, place what is inside, or back out."""

from collections.abc import Mapping, Sequence

from allotd.engine.fit.finder import Place
from allotd.engine.search.domains import best_domains, fewest_domains
from allotd.engine.search.like import place_like
from allotd.engine.search.offers import HostOrder
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.shortlists import Shortlists
from allotd.engine.search.survey import Regions
from allotd.engine.search.trial import Trial
from allotd.kernels.rows import Ints
from allotd.state.rules import RuleKey, traits

_DEEPEST = 32  # rules that are nested deeper are settled by their first task, like a single task's
_Affinities = dict[RuleKey, list[Kind]]  # affinity rules whose domain is still open, and the kinds that they bind


class Descent:
    def __init__(
        self, problem: Problem, ordering: HostOrder, homes: Mapping[int, int], urgent: Sequence[Kind] = ()
    ) -> None:
        """`urgent` kinds go first, even before the others have taken their homes."""
        self._problem, self._ordering, self._homes, self._urgent = problem, ordering, homes, urgent
        self._trial = Trial(problem)
        self._may_waste = max(problem.looks_left // 3, 0)
        self.stuck = problem.kinds[0]  # after a failure, the last kind that found no room

    def run(self) -> list[Place] | None:
        kinds = list(dict.fromkeys([*self._urgent, *self._problem.kinds])) if self._urgent else self._problem.kinds
        with self._trial:
            return self._trial.in_order() if self._place(kinds, {}, frozenset()) else None

    def _place(self, kinds: list[Kind], regions: Regions, settled: frozenset[RuleKey]) -> bool:
        affinities = self._open_affinities(kinds, settled)
        if len(kinds) == 1 and self._problem.looks_to_hurry >= 0:  # nothing to order, and nobody to share a shortlist
            return self._place_cluster(kinds, affinities, regions, settled)
        clusters = _clusters(kinds, affinities)
        shortlists = Shortlists(self._problem, self._ordering, regions, [cluster for cluster, _ in clusters])
        gone_home = not self._homes or len(clusters) == 1
        for position, (cluster, affinities) in enumerate(clusters):
            if self._problem.looks_to_stop < 0:
                return False
            if self._problem.looks_to_hurry < 0:
                self._ordering = shortlists.hurry()
            if not gone_home and cluster[0] not in self._urgent:
                gone_home = True
                for (kind, *_), bound in clusters[position:]:
                    if not bound and self._problem.looks_to_hurry > 0:
                        self._place_kind(kind, regions, homes_only=True)
            level = self._widest(affinities).level if affinities else None
            if (shortlists.hurried or not self._homes) and shortlists.suit(cluster):
                self._trial.show()
                before = len(self._trial.places)
                if self._place_cluster(cluster, affinities, shortlists.confine(cluster, level), settled):
                    continue
                self._trial.back_to(before)
                shortlists.forget(cluster, level)
            if not self._place_cluster(cluster, affinities, regions, settled):
                return False
        return True

    def _place_cluster(
        self, kinds: list[Kind], affinities: _Affinities, regions: Regions, settled: frozenset[RuleKey]
    ) -> bool:
        self.stuck = kinds[0]
        return (
            self._place_together(kinds, affinities, regions, settled)
            if affinities
            else self._place_kind(kinds[0], regions)
        )

    def _widest(self, affinities: _Affinities) -> RuleKey:
        def narrowness(key: RuleKey) -> tuple[bool, int, int]:
            return (
                affinities[key][0].rules[key].soft,
                len(self._problem.pool.hosts.label(key.level).code_of),
                -len(affinities[key]),
            )

        return min(affinities, key=narrowness) if len(affinities) > 1 else next(iter(affinities))

    def _place_kind(self, kind: Kind, regions: Regions, *, homes_only: bool = False) -> bool:
        trial, homes, tasks = self._trial, self._homes, kind.tasks
        if homes:
            tasks = [index for index in tasks if index not in trial.places and (index in homes or not homes_only)]
        problem, region = self._problem, regions.get(kind)
        loose = [key for key, rule in kind.rules.items() if rule.soft and traits(rule).gathers]
        if loose and tasks and not (homes_only or self._ordering.tight) and problem.looks_to_hurry > 0:
            if homes:
                self._place_kind(kind, regions, homes_only=True)
                tasks = [index for index in tasks if index not in trial.places]
            trial.show()
            before, fewest = len(trial.places), region
            for key in sorted(loose, key=lambda key: len(problem.pool.hosts.label(key.level).code_of)) if tasks else ():
                fewest = fewest_domains(problem, kind, key, len(tasks), fewest)
            if fewest is not region and place_like(problem, trial, kind, tasks, self._ordering, {}, fewest):
                return True
            trial.back_to(before)
        return not tasks or place_like(
            problem, trial, kind, tasks, self._ordering, homes, region, homes_only=homes_only
        )

    def _place_together(
        self, kinds: list[Kind], affinities: _Affinities, regions: Regions, settled: frozenset[RuleKey]
    ) -> bool:
        problem, trial, labels = self._problem, self._trial, self._problem.pool.hosts
        key = self._widest(affinities)
        bound, level, soft = affinities[key], key.level, affinities[key][0].rules[key].soft
        trial.show()
        before, self.stuck = len(trial.places), bound[0]
        for code in best_domains(problem, bound, key, regions, self._ordering, self._homes):
            start, confined, codes = problem.looks, dict(regions), labels.label(level).codes
            # Kinds that had one region keep one, which tells shortlists that they are alike.
            inner: dict[int, Ints] = {}
            for kind in bound:
                if id(outer := regions.get(kind)) not in inner:
                    inner[id(outer)] = problem.slots_in(level, code) if outer is None else outer[codes[outer] == code]
                confined[kind] = inner[id(outer)]
            problem.spend(1 + len(kinds) // 4, problem.hosts // 8)
            if self._place(kinds, confined, settled | {key}):
                return True
            trial.back_to(before)
            self._may_waste -= problem.looks - start
            if self._may_waste < 0:
                break
        return soft and self._place(kinds, regions, settled | {key})

    def _open_affinities(self, kinds: list[Kind], settled: frozenset[RuleKey]) -> _Affinities:
        hard: _Affinities = {}
        soft: _Affinities = {}
        heeds_soft = not self._ordering.tight and self._may_waste >= 0
        for kind in kinds if len(settled) < _DEEPEST else ():
            for key, rule in kind.rules.items():
                if traits(rule).gathers and key not in settled and (heeds_soft or not rule.soft):
                    (soft if rule.soft else hard).setdefault(key, []).append(kind)
        members, found = self._problem.pool.rules.members, soft | hard
        for key, bound in list(found.items()):
            if members[key].placed or len(bound) == len(bound[0].tasks) == 1:
                del found[key]
        return found


def _clusters(kinds: list[Kind], affinities: _Affinities) -> list[tuple[list[Kind], _Affinities]]:
    """The kinds that affinities connect, together, in the order of their first."""
    if not affinities:
        return [([kind], affinities) for kind in kinds]
    leaders = {kind: kind for kind in kinds}

    def leader(kind: Kind) -> Kind:
        while leaders[kind] is not kind:
            leaders[kind] = leaders[leaders[kind]]
            kind = leaders[kind]
        return kind

    for bound in affinities.values():
        for kind in bound[1:]:
            leaders[leader(kind)] = leader(bound[0])
    clusters: dict[Kind, tuple[list[Kind], _Affinities]] = {}
    for kind in kinds:
        clusters.setdefault(leader(kind), ([], {}))[0].append(kind)
    for key, bound in affinities.items():
        clusters[leader(bound[0])][1][key] = bound
    return list(clusters.values())
