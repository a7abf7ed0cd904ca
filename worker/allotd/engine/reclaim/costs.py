"""What it costs to evict a victim: its size, and what decides between victims of one size."""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.task_rows import TaskRows
from allotd.engine.reclaim.victims import Seniority, Victim
from allotd.kernels.compiler import bound
from allotd.kernels.evictions import write_excesses
from allotd.kernels.rows import CPU, NAMED, SHUNNED
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.trial import Trial
from allotd.state.work import Task

_MOST_KINDS = 64  # of candidates, for which another place is looked for before hosts are compared


class Shares:
    """The shares of the pool that tasks and groups take. It is good while the hosts and the groups stay the same."""

    def __init__(self, pool: Pool) -> None:
        self._totals_by_name = pool.hosts.totals
        self._sizes: dict[Shape, float] = {}
        self.totals = pool.totals()
        # A sum of floats depends on its order, and the columns of named resources differ from worker to worker.
        named = [column for _, column in sorted(pool.room.columns.items()) if column >= NAMED]
        self.columns = [*range(CPU, NAMED), *named]
        accounts = pool.groups.accounts.table
        self.excess = np.zeros(len(accounts.parent))  # by account, how far it is above its share
        self.update_excess = bound(write_excesses, accounts, self.totals, np.flatnonzero(self.totals), self.excess)

    def size_of(self, shape: Shape) -> float:
        """Its shares of the pool's resources, added up."""
        size = self._sizes.get(shape)
        if size is None:
            totals = self._totals_by_name
            size = sum([amount / totals[name] for name, amount in shape.request.resources if name in totals], 0.0)
            self._sizes[shape] = size
        return size


class Cost(NamedTuple):
    """Among victims of one size, the lowest goes first. No two victims have the same."""

    minus_excess: float  # so the group that is furthest above its share loses first
    would_wait: bool  # it has no other place at once
    seniority: Seniority


class VictimCosts:
    """Compares victims for one newcomer."""

    def __init__(self, finder: Finder, shares: Shares) -> None:
        self._pool = finder.pool
        self._finder = finder
        self._excess_of = shares.excess.item
        self._fits_elsewhere: dict[Hashable, bool] = {}

    def of(self, victim: Victim) -> Cost:
        return Cost(-self._excess_of(victim.group.leaf), not self.has_another_place(victim), victim.seniority)

    def cheapest(self, victims: list[Victim]) -> Victim:
        """The victim of the lowest cost. Other places are looked for only if that could decide, since it is slow."""
        if len(victims) == 1:
            return victims[0]
        excesses = [self._excess_of(victim.group.leaf) for victim in victims]
        most = max(excesses)
        tied = [victim for victim, excess in zip(victims, excesses, strict=True) if excess == most]
        if len(tied) == 1 or len({self._likeness(victim.tasks[0]) for victim in tied}) == 1:
            return min(tied, key=attrgetter("seniority"))
        return min(tied, key=self.of)

    def has_another_place(self, victim: Victim) -> bool:
        """Whether it could start again at once on another host. Jobs and tasks with rules are taken not to."""
        task = victim.tasks[0]
        if task.job or task.shape.rules or victim.is_lifted or task.on_last_attempt:
            return False
        likeness = self._likeness(task)
        if likeness not in self._fits_elsewhere:
            self._fits_elsewhere[likeness] = self._fits_another_host(task)
        return self._fits_elsewhere[likeness]

    def likely_to_wait(self, tasks: TaskRows) -> Mask:
        """Estimates which of many tasks have no other place. The youngest of each kind answers for the rest."""
        pool = self._pool
        most_free = pool.room.rows[pool.hosts.usable, CPU:].max(axis=0, initial=0)
        might_fit: Mask = tasks.could_start_again_alone() & (tasks.asks()[:, CPU:] <= most_free).all(axis=1)
        if not might_fit.any():
            return ~might_fit
        kinds = tasks.shapes()
        if pool.hosts.reservations.code_of:  # a task's group then decides which hosts it may use
            kinds = kinds * len(pool.groups.accounts.table.parent) + tasks.accounts()

        youngest_first = tasks.youngest_first()
        youngest_first = youngest_first[might_fit[youngest_first]]
        _, first_of_each_kind = np.unique(kinds[youngest_first], return_index=True)
        examples = youngest_first[np.sort(first_of_each_kind)[:_MOST_KINDS]]
        kinds_with_a_place = []
        for kind, task in zip(kinds[examples].tolist(), tasks.where(examples).tasks(), strict=True):
            if not task.shape.rules and self._finder.best(task) >= 0:
                kinds_with_a_place.append(kind)
        has_a_place: Mask = might_fit & np.isin(kinds, kinds_with_a_place)
        return ~has_a_place

    def _likeness(self, task: Task) -> Hashable:
        """Tasks that are alike in this are taken to have the same chance of another place."""
        has_reservations = bool(self._pool.hosts.reservations.code_of)
        return task.shape.request, task.slot, task.job is None, task.group if has_reservations else None

    def _fits_another_host(self, task: Task) -> bool:
        best = self._finder.best(task)
        if best == task.slot:
            with Trial(self._pool) as trial:
                trial.fence([task.slot], SHUNNED)
                best = self._finder.best(task)
        return best >= 0
