"""Finds the plan of evictions that makes room for a newcomer.

A plan is found by lifting victims in some order until the newcomer has a place, and then putting back each that it
can do without. The cheapest hosts are tried first, and last of all everything that could be evicted.
"""

import itertools
from collections.abc import Hashable
from typing import NamedTuple

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.candidates import Candidates
from allotd.engine.reclaim.comparison import cheapest_plan
from allotd.engine.reclaim.costs import Shares, VictimCosts
from allotd.engine.reclaim.entitlement import Entitlement
from allotd.engine.reclaim.for_gang import batches_for_gang, could_fit_by_evicting
from allotd.engine.reclaim.for_task import plan_for_task
from allotd.engine.reclaim.host_queue import HostQueue
from allotd.engine.reclaim.newcomer import Newcomer
from allotd.engine.reclaim.planner import Planner, in_growing_batches
from allotd.engine.reclaim.rearranging import move_running_tasks
from allotd.engine.reclaim.task_rows import TaskRows, TaskSet
from allotd.engine.reclaim.victims import Eviction, tasks_of
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import quotas
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import KEPT
from allotd.state.caches import ROUND, depends_on
from allotd.state.labels import Mask
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, after

_TASKS_SAMPLED = 8  # of a gang, for whether any host could take them
_ALL_COMBINATIONS = 8  # of up to so many victims are tried
_ALL_PAIRS = 16
_MOST_TASKS_COMBINED = 32


class Preemption(NamedTuple):
    """The outcome of a search for victims."""

    plan: Eviction | None
    gave_up: bool = False  # there may be a plan that was not found


class _RoundCache(NamedTuple):
    """What the newcomers of one round share. No task starts while they are being placed."""

    preemptible: TaskRows
    shares: Shares
    candidates: dict[Hashable, TaskSet]  # by the key of an entitlement
    host_queues: dict[Hashable, HostQueue]


class Preemptor:
    def __init__(self, record: RoundRecord, finder: Finder, draft: Draft) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._draft = draft

    @depends_on(ROUND)
    def _cache(self) -> _RoundCache:
        return _RoundCache(TaskRows.all_preemptible(self.pool), Shares(self.pool), {}, {})

    def search(self, work: Work, tasks: list[Task], fences: int, contested: Mask | None = None) -> Preemption:
        """Looks for a plan, and leaves the pool as it was.

        With `contested`, the columns on which groups' ranks are compared, the work may evict for its fair share.
        """
        if self._is_beyond_help(work, tasks):
            return Preemption(None)
        found = self._search_in_time(work, tasks, fences, contested)
        reserved = self._finder.reserved
        if found.plan and self.pool.holds.in_force and reserved.passes_a_hold(tasks, found.plan.places):
            with reserved.passing_no_hold():
                elsewhere = self._search_in_time(work, tasks, fences, contested)
            return elsewhere if elsewhere.plan else found
        return found

    def _search_in_time(self, work: Work, tasks: list[Task], fences: int, contested: Mask | None) -> Preemption:
        found = self._search(work, tasks, fences, contested)
        if not (found.plan and self.pool.holds.in_force):
            return found
        # Its limit runs only once its victims have gone, which may be too late for it to go ahead of a hold.
        with Trial(self.pool) as trial:
            while found.plan and self._would_outlast_a_start(tasks[0], self._gone_by(found.plan)):
                for task in tasks:
                    trial.set(task, start_after=self._gone_by(found.plan))
                found = self._search(work, tasks, fences, contested)
        return found

    def _gone_by(self, plan: Eviction) -> float:
        graces = [task.grace for task in (*tasks_of(plan.victims), *plan.moves)]
        return after(self.pool.time, max(graces, default=0))

    def _would_outlast_a_start(self, task: Task, begins: float) -> bool:
        """Whether it would have gone by some hold's start if it began now, and not if it began then."""
        holds = self.pool.holds
        soonest = task.would_end(self.pool.time) + task.next_grace
        latest = task.would_end(begins) + task.next_grace
        claims = (*holds.claims.values(), *holds.by_priority.claims_of(task.group.path))
        return any(soonest <= (claim.starts_by or 0) < latest for claim in claims)

    def _search(self, work: Work, tasks: list[Task], fences: int, contested: Mask | None) -> Preemption:
        cache = self._cache
        entitlement = Entitlement(self._finder, work, tasks, cache.preemptible, contested)
        candidates = self._candidate_tasks(cache, entitlement)
        plan = None
        gave_up = False
        if len(candidates.rows):
            cache.shares.update_excess()
            newcomer = Newcomer(
                pool=self.pool,
                finder=self._finder,
                work=work,
                tasks=tasks,
                entitlement=entitlement,
                candidates=Candidates(self._record, self._finder, self._draft, cache.shares, work, candidates),
                shares=cache.shares,
                costs=VictimCosts(self._finder, cache.shares),
                planner=Planner(self._record, self._finder, work, tasks, entitlement, fences),
            )
            plan, gave_up = _find_plan(newcomer, cache.host_queues)
            if plan is None and not gave_up and fences & KEPT and entitlement.could_pass_kept_room_by_preempting():
                entitlement.take_kept_room()
                newcomer.planner = Planner(self._record, self._finder, work, tasks, entitlement, fences & ~KEPT)
                plan, gave_up = _find_plan(newcomer, cache.host_queues)
        if plan is None and entitlement.guarantee and self._finder.reserved.rights(tasks).guarantee:
            plan = move_running_tasks(self._record, self._finder, work, tasks, fences)
        return Preemption(plan, gave_up and plan is None)

    def _is_beyond_help(self, work: Work, tasks: list[Task]) -> bool:
        """Whether it could not start even in an empty pool."""
        if quotas.never_admit(work, tasks):
            return True
        sample = tasks[:: max(len(tasks) // _TASKS_SAMPLED, 1)]
        return any(self._finder.large_enough_host(task) < 0 for task in sample)

    def _candidate_tasks(self, cache: _RoundCache, entitlement: Entitlement) -> TaskSet:
        key = entitlement.key
        if key not in cache.candidates:
            cache.candidates[key] = TaskSet(self.pool, entitlement.candidates())
            self._record.spend(steps.FIND_CANDIDATES, self.pool.table.running)
        return cache.candidates[key]


def _find_plan(newcomer: Newcomer, host_queues: dict[Hashable, HostQueue]) -> Preemption:
    """Tries the victims under its quotas, then the cheapest hosts, then all victims, and at last combinations."""
    planner = newcomer.planner
    is_gang = len(newcomer.tasks) > 1

    # If only a quota is in the way, the victims may be on any host.
    for_quotas = newcomer.select_for_quotas()
    plan = planner.plan(in_growing_batches(for_quotas)) if for_quotas else None

    if not is_gang:
        on_one_host = plan_for_task(newcomer, for_quotas, host_queues)
        plan = cheapest_plan([found for found in (plan, on_one_host) if found is not None], newcomer.costs)
    elif plan is None:
        if not could_fit_by_evicting(newcomer):
            return Preemption(None, planner.has_given_up())
        plan = planner.plan(batches_for_gang(newcomer, for_quotas))

    # A rule may need a victim gone from a host that the newcomer will not use, and a gang may need certain hosts.
    if plan is None and (planner.rules_apply or is_gang):
        plan = planner.plan(in_growing_batches(newcomer.candidates.in_order()), skip_protected=False)

    if plan is not None:
        return Preemption(plan)
    gave_up = planner.has_given_up()
    if planner.met_a_guarantee and not newcomer.entitlement.is_for_fair_share:
        combined = _try_combinations(newcomer)
        return Preemption(combined.plan, gave_up or combined.gave_up)
    return Preemption(None, gave_up)


def _try_combinations(newcomer: Newcomer) -> Preemption:
    """Tries each victim alone, then each pair, and so on, and takes the cheapest plan of the fewest victims.

    A guarantee lets only some victims go, and each order that was tried may have used that up on the wrong ones.
    """
    planner = newcomer.planner
    victims = newcomer.candidates.in_order(_MOST_TASKS_COMBINED)
    most_together = len(victims)
    gave_up = False
    if len(victims) > _ALL_COMBINATIONS:
        victims = victims[:_ALL_PAIRS]
        most_together = 2
        gave_up = len(newcomer.tasks) > 1  # a single task has had a search on each host
    for count in range(1, most_together + 1):
        plans = []
        for combination in itertools.combinations(victims, count):
            plan = planner.plan([(list(combination), True)], skip_protected=False)
            if plan is not None:
                plans.append(plan)
            elif planner.has_given_up():
                gave_up = True
        if plans:
            return Preemption(cheapest_plan(plans, newcomer.costs))
    return Preemption(None, gave_up)
