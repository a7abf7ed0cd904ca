"""Spares a job of hundreds of parts a look at every host of a large pool for each of them.

A part first tries the hosts that were the best for a recent part like it, and the whole pool only if those fail.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from allotd.engine.search import offers
from allotd.engine.search.like import bias_in
from allotd.engine.search.offers import TIGHT, HostOrder
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.survey import Regions
from allotd.kernels.rows import RANK, Ints
from allotd.state.rules import is_preference, traits

_HOSTS = 1_024
_PAIRS = 1_000_000  # of a part and a host; with fewer, every host is looked at
_LEAST_SHARING = 4
_MOST_USES, _MOST_TASKS = 32, _HOSTS // 2  # after which a list is drawn up again


class _Shortlist(Struct):
    hosts: Ints
    uses: int = 0
    tasks: int = 0


class Shortlists:
    def __init__(self, problem: Problem, ordering: HostOrder, regions: Regions, clusters: Sequence[list[Kind]]) -> None:
        self._problem, self._ordering, self._regions = problem, ordering, regions
        self._lists: dict[Hashable, _Shortlist] = {}
        self._sharing = Counter[Hashable]()
        self._clusters, self.hurried = clusters, False
        if problem.hosts > 4 * _HOSTS and len(clusters) * problem.hosts >= _PAIRS:
            self._sharing.update(map(self._likeness, clusters))

    def hurry(self) -> HostOrder:
        """From now on, parts that must spread get lists too: of hosts from all over the pool."""
        if not self.hurried:
            self._ordering, self.hurried = TIGHT, True
            self._sharing = Counter(map(self._likeness, self._clusters if self._problem.hosts > _HOSTS else ()))
        return self._ordering

    def suit(self, cluster: list[Kind]) -> bool:
        likeness = self._likeness(cluster) if self._sharing else None
        return likeness is not None and self._sharing[likeness] >= _LEAST_SHARING

    def confine(self, cluster: list[Kind], level: str | None) -> Regions:
        """Where these kinds should try first, in whole domains of `level`."""
        likeness = self._likeness(cluster)
        tasks, listed = sum(len(kind.tasks) for kind in cluster), self._lists.get((likeness, level))
        if listed is None or listed.uses >= _MOST_USES or listed.tasks + tasks > _MOST_TASKS:
            listed = self._lists[likeness, level] = _Shortlist(self._best_hosts(cluster[0], level))
        listed.uses, listed.tasks = listed.uses + 1, listed.tasks + tasks
        return dict.fromkeys(cluster, listed.hosts)

    def forget(self, cluster: list[Kind], level: str | None) -> None:
        del self._lists[self._likeness(cluster), level]

    def _likeness(self, cluster: list[Kind]) -> Hashable:
        """None for those that need a view of the whole pool, or whose region is small already."""
        region, likenesses = self._regions.get(cluster[0]), set[Hashable]()
        if sum(len(kind.tasks) for kind in cluster) > _MOST_TASKS // 2 or (
            region is not None and len(region) <= _HOSTS
        ):
            return None
        for kind in cluster:
            if (_spreads(kind) and not self.hurried) or kind.reads_load or self._regions.get(kind) is not region:
                return None
            task, request = kind.sample, kind.sample.shape.request
            likenesses.add((request.require, request.prefer, request.tolerate, task.group, task.terms.strategy))
        return (likenesses.pop(), id(region)) if len(likenesses) == 1 else None

    def _best_hosts(self, kind: Kind, level: str | None) -> Ints:
        problem, region = self._problem, self._regions.get(kind)
        offer = offers.offer_for(problem, kind, region)
        hosts, ranks = offer.hosts, problem.pool.room.rows[:, RANK]
        if _spreads(kind):
            keys = (ranks[hosts] + problem.looks) * 2654435761 % 4294967291  # a shuffle that a replay repeats
        else:
            offer = offer._replace(bias=offers.with_soft_rules(problem, kind, offer))
            bias = bias_in(problem, kind, self._ordering, offer, len(kind.tasks))
            keys = offers.keys_of(problem, kind, self._ordering, hosts, bias)
        if len(hosts) > _HOSTS:
            near = keys <= np.partition(keys, _HOSTS)[_HOSTS]
            hosts, keys = hosts[near], keys[near]
        problem.spend(5, problem.hosts + 10 * len(hosts))
        hosts = hosts[np.lexsort((ranks[hosts], keys))[:_HOSTS]]
        if level is None or level == "host":
            return hosts
        codes = problem.pool.hosts.label(level).codes
        region = np.flatnonzero(problem.pool.hosts.present) if region is None else region
        domains = np.array(list(dict.fromkeys(codes[hosts].tolist())), np.int64)
        enough = np.searchsorted(np.cumsum(np.bincount(codes[region])[domains]), _HOSTS) + 1
        return region[np.isin(codes[region], domains[:enough])]


def _spreads(kind: Kind) -> bool:
    return any(traits(rule).balances or (rule.level != "host" and is_preference(rule)) for rule in kind.rules.values())
