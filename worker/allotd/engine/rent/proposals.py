"""Proposes new hosts for work that needs a search: the cheapest by amounts first, and then other choices of domain."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from allotd.engine.record import RoundRecord
from allotd.engine.rent.market import Market
from allotd.engine.rent.packing import Demand, Packer
from allotd.kernels.rows import Ints
from allotd.state.labels import Mask
from allotd.state.rules import traits
from allotd.state.work import Task, count_shapes, one_of_each

_MOST_DOMAINS = 32


class Proposal(NamedTuple):
    templates: tuple[int, ...]  # one for each host
    lacking: dict[Task, int]  # for one task of each kind, how many of its like these hosts do not hold
    among: Mask  # the templates from which it was chosen


class Proposer:
    def __init__(self, record: RoundRecord, market: Market, headroom: Ints) -> None:
        """`headroom` is the caller's, which takes from it the hosts that it settles on."""
        self._record = record
        self._market = market
        self._catalog = market.catalog
        self._headroom = headroom

    def bill(self, templates: tuple[int, ...] | list[int]) -> int:
        return int(self._catalog.prices[list(templates)].sum())

    def cheapest(self, tasks: list[Task], like: int, since: float, among: Mask | None = None) -> Proposal:
        """A single task gets a host that is a good buy for all the `like` tasks which wait, itself included."""
        if among is None:
            among = self._headroom > 0
        counts = count_shapes(tasks)
        kinds = one_of_each(tasks)
        demands = []
        for task in kinds:
            count = counts[task.shape] if len(tasks) > 1 else like
            most = self._most_on_a_host(task, count, is_gang=len(tasks) > 1) * (among & (self._headroom > 0))
            demands.append(Demand(self._catalog.fit(task), count, most * self._market.choices(task, since, most > 0)))
        packer = Packer(self._record, self._catalog, demands)
        templates = [lot.where for lot in packer.rent(self._headroom)]
        if len(tasks) == 1:
            return Proposal(tuple(templates[:1]), {}, among)
        lacking = {task: left for task, left in zip(kinds, packer.left.tolist(), strict=True) if left}
        return Proposal(tuple(templates), lacking, among)

    def by_domain(self, tasks: list[Task], like: int, since: float) -> list[Proposal]:
        """One for each set of templates that its rules and ceilings cannot tell apart, the most promising first."""
        labels = sorted(self._labels_that_matter(tasks))
        could_serve = self._catalog.suitable(tasks)
        domains: dict[tuple[int, ...], Mask] = {}
        codes = [self._catalog.codes(label).tolist() for label in labels]
        for index in np.flatnonzero(could_serve & (self._headroom > 0)).tolist():
            domain = tuple(by_template[index] for by_template in codes)
            domains.setdefault(domain, np.zeros(len(could_serve), np.bool_))[index] = True
        proposals = [self.cheapest(tasks, like, since, among) for among in list(domains.values())[:_MOST_DOMAINS]]
        return sorted(
            (proposal for proposal in proposals if proposal.templates),
            key=lambda each: (sum(each.lacking.values()), self._failed_since(each, since), self.bill(each.templates)),
        )

    def _failed_since(self, proposal: Proposal, since: float) -> float:
        return float(self._market.failures_since(since)[list(proposal.templates)].max())

    def _labels_that_matter(self, tasks: list[Task]) -> set[str]:
        pool = self._record.pool
        labels = {rule.level for task in one_of_each(tasks) for rule in task.shape.rules if not rule.soft}
        labels |= {pool.labelled.parts[key][1] for _, key, _ in tasks[0].group.labelled_ceilings}
        labels |= {level for level, _ in pool.rules.exclusive}
        return labels - {"host"}

    def _most_on_a_host(self, task: Task, count: int, *, is_gang: bool) -> Ints:
        """By template, as far as the task's rules about single hosts say."""
        most = np.full(len(self._headroom), count)
        for rule in task.shape.rules:
            if rule.soft or rule.level != "host":
                continue
            kind = traits(rule)
            if kind.caps:
                most = np.minimum(most, max((count - 1) // 2, 1) if kind.keeps_minority else rule.max)
            elif kind.excludes and not (rule.name or is_gang):
                most = np.minimum(most, 1)
            elif kind.gathers and is_gang:
                most = most * (self._catalog.fit(task).copies >= count)
        return most


def all_together(proposals: list[Proposal]) -> tuple[int, ...]:
    """Enough hosts for any one of them."""
    most = Counter[int]()
    for proposal in proposals:
        most |= Counter(proposal.templates)
    return tuple(sorted(most.elements()))
