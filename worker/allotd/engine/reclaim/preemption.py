"""Chooses whom to evict for a newcomer.

A plan is found by lifting victims in some order until the newcomer has a place, and then putting back each that it
can do without. The cheapest hosts are tried first, and last of all everything that could be evicted.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.reclaim import reprieve
from allotd.engine.reclaim.grounds import Grounds
from allotd.engine.reclaim.offers import RoundCache, VictimOffers
from allotd.engine.reclaim.victims import Victim, size_of
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import cover_of
from allotd.engine.search.find import find_within_quota
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS
from allotd.engine.work.draft import Draft
from allotd.kernels.copies import copies_in
from allotd.kernels.rows import FENCES, SPARE, Ints
from allotd.state.labels import Mask
from allotd.state.rules import traits
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, count_shapes

_LEAST_STEPS, _STEPS_PER_TASK, _STEPS_PER_RUNNING_TASK = 20_000, 30, 4
_MOST_COMBINED = 8
_MOST_KINDS = 8  # of a job's tasks, for each of which hosts are cleared in turn

Batch = tuple[list[Victim], bool]  # victims to lift, and whether it is then worth looking for places


class Eviction(NamedTuple):
    victims: list[Victim]
    places: list[Place]
    moves: dict[Task, Place] = {}  # noqa: RUF012  # other tasks, which go elsewhere at once


class Preemption:
    """One newcomer's search for victims. It leaves the pool as it was."""

    def __init__(
        self,
        record: RoundRecord,
        finder: Finder,
        draft: Draft,
        cache: RoundCache,
        work: Work,
        tasks: list[Task],
        grounds: Grounds,
        fences: int,
    ) -> None:
        self._pool, self._record, self._finder, self._cache = record.pool, record, finder, cache
        self._work, self._tasks, self._grounds, self._fences = work, tasks, grounds, fences
        self._offers = VictimOffers(record, finder, draft, cache, work, grounds)
        budget = _LEAST_STEPS + _STEPS_PER_TASK * len(tasks) + _STEPS_PER_RUNNING_TASK * len(finder.running)
        self._last_step = record.steps + budget
        self._has_rules = bool(self._pool.rules.exclusive) or any(task.shape.rules for task in tasks)
        self._met_a_floor = False  # a guarantee kept some victim, or plan, from being taken
        self.gave_up = False  # there may be a plan that was not found

    def plan(self) -> Eviction | None:
        if not self._offers.offered.any():
            return None
        self._for_quota = self._victims_for_quota()
        plan = self._try(_one_by_one(self._for_quota)) if self._for_quota else None
        if len(self._tasks) == 1:
            plan = self._best([found for found in (plan, self._on_one_host()) if found])
        elif not plan and self._could_be_enough():
            plan = self._try(self._host_by_host())
        elif not plan:
            return None
        if not plan and (self._has_rules or len(self._tasks) > 1):
            plan = self._try(_one_by_one(self._offers.in_order()), heeding_floors=False)
        if not plan and self._met_a_floor and not self._grounds.is_for_a_fair_share:
            plan = self._any_combination()
        self.gave_up = not plan and (self.gave_up or self._record.steps > self._last_step)
        return plan

    # For one task

    def _on_one_host(self) -> Eviction | None:
        task, shortlists, plans = self._tasks[0], self._cache.shortlists, dict[int, Eviction]()

        def victims_on(slot: int) -> list[Victim] | None:
            if self._record.steps > self._last_step or not (plan := self._clear(slot)):
                return None
            plans[slot] = plan
            return plan.victims

        key = self._grounds.key, task.shape.request, self._finder.eligibility(task), task.displaced
        for is_new in (False, True) if key in shortlists else (True,):
            if is_new:
                shortlists[key] = self._offers.shortlist(
                    self._pool.room.rows, self._pool.ask([task]), self._open_to(task)
                )
            if shortlists[key].hosts <= EXACT_HOSTS:
                for slot in sorted(shortlists.pop(key).all_hosts(), key=lambda slot: self._pool.hosts.by_slot[slot].id):
                    victims_on(slot)
                return self._best(list(plans.values()))
            if victims := shortlists[key].best(victims_on):
                return next(plan for plan in plans.values() if plan.victims is victims)
        return None

    def _clear(self, slot: int) -> Eviction | None:
        offers = self._offers
        victims = offers.on_host(slot)
        first = offers.covering_on(slot, victims, self._pool.room.ask(self._tasks[0].shape), 1)
        if first is None:
            self._met_a_floor |= any(victim.group.guarded for victim in victims)
            return None

        def batches() -> Iterator[Batch]:
            yield first, True
            rest = sorted(victims, key=lambda v: (v.is_own, v.priority * v.is_own, v.size, offers.cost(v)))
            yield from _one_by_one(
                [*self._for_quota, *rest] if not self._tasks[0].shape.has_seat else [*rest, *self._for_quota]
            )

        plan = self._try(batches())
        if not plan and self._met_a_floor:  # the largest should be the one that takes its group below its guarantee
            plan = self._try(_one_by_one([*sorted(victims, key=lambda victim: victim.size), *self._for_quota]))
        return plan

    def _best(self, plans: list[Eviction]) -> Eviction | None:
        if len(plans) < 2:
            return next(iter(plans), None)
        tops = [
            {v.group: max(o.priority for o in plan.victims if o.group is v.group) for v in plan.victims}
            for plan in plans
        ]

        def loss(index: int) -> tuple[object, ...]:
            victims = plans[index].victims
            outranks = any(top > other.get(group, top) for group, top in tops[index].items() for other in tops)
            costs = list(map(self._offers.cost, victims))
            worst = [max(cost[at] for cost in costs) for at in range(3)]  # type: ignore[type-var]
            return (
                any(victim.is_own for victim in victims),
                outranks,
                size_of(victims),
                *worst[:2],
                len(victims),
                worst[2],
            )

        return plans[min(range(len(plans)), key=loss)]

    # For a gang

    def _could_be_enough(self) -> bool:
        """By amounts alone, for each kind of task, if all that is offered left."""
        table, room = self._finder.running.table(), self._pool.room
        rows, free = np.flatnonzero(self._offers.offered & (table.preemptible != 0)), room.rows.copy()
        np.add.at(free, table.slot[rows], table.ask[rows])
        self._record.spend(steps.ADD_UP_VICTIMS, len(rows))
        return all(
            copies_in(free, room.ask(task.shape), self._most(task)).sum() >= count for task, count in self._kinds()
        )

    def _host_by_host(self) -> Iterator[Batch]:
        """Makes room for one more task on the cheapest host each time, and looks for places ever more seldom."""
        yield self._for_quota[: len(self._tasks)], False
        room, offers = self._pool.room, self._offers
        for task, count in self._kinds()[:_MOST_KINDS]:
            ask, most = room.ask(task.shape), self._most(task)
            copies = copies_in(room.rows, ask, most)
            lacking = stride = max(count - int(copies.sum()), 1)
            shortlist = offers.shortlist(room.rows - copies[:, None] * ask, ask, copies < most)

            def victims_on(slot: int, ask: Ints = ask, most: Ints = most) -> list[Victim] | None:
                held = copies_in(room.rows[slot : slot + 1], ask, most[slot : slot + 1]).item()
                if held == most[slot]:
                    return None
                return offers.covering_on(slot, offers.on_host(slot), ask, held + 1)

            while victims := shortlist.best(victims_on, again=int(most.max()) > 1):
                lacking -= max(len(victim.tasks) for victim in victims)
                yield victims, lacking <= 0
                self._cache.follow_evictions()
                if lacking <= 0:
                    lacking = stride = stride + max(stride // 2, 1)
                    if len(count_shapes(self._tasks)) > 1 and copies_in(room.rows, ask, most).sum() >= 2 * count:
                        break
            yield [], True
        yield from _one_by_one(self._for_quota)

    def _kinds(self) -> list[tuple[Task, int]]:
        """A task of each, with how many there are; the largest first."""
        counts, totals = count_shapes(self._tasks), self._pool.hosts.totals
        kinds = [(task, counts[shape]) for shape, task in {task.shape: task for task in self._tasks}.items()]
        return sorted(
            kinds, key=lambda kind: -sum(n / (totals[name] or 1) for name, n in kind[0].shape.request.resources)
        )

    def _most(self, task: Task) -> Ints:
        """How many such tasks each host may take."""
        caps = (
            rule.max
            for rule in task.shape.rules
            if traits(rule).caps and not (rule.soft or traits(rule).counts_waiting)
        )
        return self._open_to(task) * min(caps, default=len(self._tasks))

    # For either

    def _open_to(self, task: Task) -> Mask:
        pool, cover, usable = self._pool, self._grounds.cover, self._finder.filter(task).usable
        if pool.policy.spares and not task.displaced:
            usable &= pool.room.rows[:, FENCES] & SPARE == 0
        if cover and all("[" in key for key in cover.keys) and not self._work.group.preemptible:
            usable &= np.logical_or.reduce([pool.labelled.hosts(key) for key in cover.keys])
        return usable

    def _victims_for_quota(self) -> list[Victim]:
        """Those that bring it under its ceilings, and then those of its own that bring it within its guarantee."""
        group, amounts, cover, victims = self._work.group, self._grounds.amounts, self._grounds.cover, list[Victim]()
        limits = [] if self._work.running else list(group.ceilings)
        if cover and group.preemptible and cover_of(group, amounts) != cover:
            limits += [(cover.owner, key, cover.owner.guaranteed[key]) for key in cover.keys]
        over = [
            (node, key, excess)
            for node, key, most in limits
            if key in amounts and (excess := node.used[key] + amounts[key] - most) > 0
        ]
        for node in dict.fromkeys(node for node, _, _ in over):
            victims += self._offers.under(
                node, {key: excess for own, key, excess in over if own is node}, len(self._tasks)
            )
        return victims

    def _any_combination(self) -> Eviction | None:
        """A guarantee lets only some go, and each order tried may have used that up on the wrong ones."""
        few = self._offers.in_order(most=4 * _MOST_COMBINED)
        self.gave_up |= len(few) > _MOST_COMBINED and len(self._tasks) > 1
        for count in range(1, len(few) + 1) if len(few) <= _MOST_COMBINED else (1, 2):
            tried = (
                self._try([(list(some), True)], heeding_floors=False)
                for some in itertools.combinations(few[: 2 * _MOST_COMBINED], count)
            )
            if plan := self._best([plan for plan in tried if plan]):
                return plan
        return None

    def _try(self, batches: Iterable[Batch], *, heeding_floors: bool = True) -> Eviction | None:
        with Trial(self._pool) as trial:
            lifted, places, looked_at = list[Victim](), None, 0
            for victims, is_worth_a_look in batches:
                if self._record.steps > self._last_step:
                    return None
                taken = [self._lift(trial, victim, heeding_floors) for victim in sorted(victims, key=lambda v: v.size)]
                lifted += filter(None, taken)
                if is_worth_a_look and len(lifted) > looked_at:
                    looked_at = len(lifted)
                    if places := self._find(lifted):
                        break
            if not places:
                return None
            # A search under a ceiling on a label is not exact for unlike tasks, so it may miss these very places.
            if len(lifted) > _MOST_COMBINED or (len(lifted) > 1 and self._work.group.labelled_ceilings):
                reprieve.around_places(self._pool, trial, lifted, self._tasks, places, self._grounds)
                self._record.spend(steps.LIFT, len(self._tasks) + looked_at)
            if (len(self._tasks) <= EXACT_TASKS and len(lifted) <= 8 * _MOST_COMBINED) or len(lifted) <= _MOST_COMBINED:
                places = reprieve.by_searching(trial, lifted, places, self._find, self._has_rules)
            if lifted and self._grounds.permit(trial, lifted, places):
                return Eviction(lifted, places)
        self._met_a_floor = True
        return None

    def _lift(self, trial: Trial, victim: Victim, heeding_floors: bool) -> Victim | None:
        if victim.tasks[0].slot < 0:
            return None
        if heeding_floors and not self._grounds.may_take(victim):
            self._met_a_floor = True
            return None
        trial.lift(victim.tasks)
        self._record.spend(steps.LIFT, len(victim.tasks))
        return victim

    def _find(self, lifted: list[Victim]) -> list[Place] | None:
        if not self._grounds.is_covered(lifted):
            return None
        found = find_within_quota(self._finder, self._work, self._tasks, self._fences)
        self._record.spend(steps.LOOK_AFTER_LIFTING)
        self._record.spend(steps.SEARCH, found.steps if found else 0)
        self.gave_up = bool(found and not (found.places or found.proven))
        return found.places if found else None


def _one_by_one(victims: list[Victim]) -> Iterator[Batch]:
    """The first few singly, and then in ever larger batches."""
    start = 0
    while start < len(victims):
        end = start + max(start // 2, 1)
        yield victims[start:end], True
        start = end
