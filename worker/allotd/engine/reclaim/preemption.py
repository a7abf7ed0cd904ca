"""Chooses whom to evict for a newcomer.

A plan is found by lifting victims in some order until the newcomer has a place, and then putting back
each that it can do without. Several orders are tried, and the plan that loses least wins.

It cannot loop. Inside a group only higher priority evicts. Between groups the taker stays within its
guarantee and the victim's group does not go below its own, so the victim cannot reclaim in return.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine.fit import quotas
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.fit.lifting import Lifting
from allotd.engine.reclaim.victims import Sources, Victim, lending, victims
from allotd.engine.record import RoundRecord
from allotd.engine.report.reasons import find
from allotd.engine.search.problem import EXACT_TASKS
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import CPU, Ints
from allotd.state.labels import Mask
from allotd.state.work import Job, Task, Work, demand, one_of_each

_MOST_CANDIDATES = 2_000  # and four more for each of the newcomer's tasks
_HOSTS_COMPARED = 8
_LOOK_FURTHER = 256  # candidates past a plan with several victims, for one with fewer
_STEPS = 5_000
_MOST_COMBINED = 8


class Eviction(NamedTuple):
    victims: list[Victim]
    places: list[Place]

    @property
    def loss(self) -> tuple[object, ...]:
        worst = max(victim.loss for victim in self.victims)
        return *worst[:2], sum(len(victim.tasks) for victim in self.victims), worst[2]


class Preemption:
    """One newcomer's search for victims. It leaves the pool as it was."""

    def __init__(self, record: RoundRecord, finder: Finder, draft: Draft, work: Work) -> None:
        self._pool, self._record, self._finder, self._draft, self._work = record.pool, record, finder, draft, work
        self._tasks = self._pool.tasks_of(work)
        self._amounts = demand(self._tasks)
        self._scarce = quotas.scarce(self._pool, self._amounts)
        self._last_step = record.steps + _STEPS + 10 * len(self._tasks)
        self._met_a_floor = False  # some victim was passed over because of those lifted before it
        self._indexed_places: list[Place] = []
        self._wanted: dict[int, Ints] = {}  # by slot, under those places

    def plan(self) -> Eviction | None:
        pool, work = self._pool, self._work
        sources = lending(pool, work, self._amounts)
        if not sources or (promising := self._promising()) is None:
            return None
        lacks_room_alone = quotas.allows(pool, work, self._tasks)
        plans = list(self._host_by_host(sources, promising)) if lacks_room_alone and len(self._tasks) == 1 else []
        has_rules = bool(pool.rules.exclusive) or any(task.shape.rules for task in self._tasks)
        if has_rules or not lacks_room_alone or len(self._tasks) > 1:
            plans += self._pool_wide(sources, promising, lacks_room_alone and not has_rules)
        if not plans and self._met_a_floor:
            return self._any_combination(sources, promising)
        return min(plans, key=lambda plan: plan.loss, default=None)

    def _promising(self) -> Mask | None:
        """Hosts that could take one of the tasks if all that is preemptible left; None if some task has none."""
        room, promising = self._pool.room, np.zeros(self._pool.hosts.slots, np.bool_)
        for task in one_of_each(self._tasks):
            ask, could = room.ask(task.shape), self._finder.filter(task).usable
            for column in CPU + np.flatnonzero(ask[CPU:]):
                could &= room.rows[:, column] + room.lent[:, column] >= ask[column]
            self._record.spend_scan()
            if self._finder.witness(task) < 0 or not could.any():
                return None
            promising |= could
        return promising

    def _candidates(self, sources: Sources) -> Iterator[Victim]:
        pool = self._pool
        for count, victim in enumerate(victims(pool, self._work.group, sources)):
            self._record.steps += count % 8 == 0
            job = victim.tasks[0].job
            if job and len(job.members) > len(victim.tasks) and self._has_drafted(job):
                self._draft.deferred = True
            elif quotas.can_spare(victim.group, victim.amounts, self._work.group, self._scarce):
                yield victim

    def _has_drafted(self, job: Job) -> bool:
        return any(task.slot >= 0 and not task.started for task in map(self._pool.tasks.__getitem__, job.members))

    def _host_by_host(self, sources: Sources, promising: Mask) -> Iterator[Eviction]:
        """For one task: try a host as soon as the victims met so far would free enough of it."""
        room = self._pool.room
        ask = room.ask(self._tasks[0].shape)[CPU:]
        wanted = np.flatnonzero(ask)
        met: dict[int, list[Victim]] = {}
        short: dict[int, Ints] = {}
        plans, last = 0, None
        for count, victim in enumerate(self._candidates(sources)):
            if plans >= _HOSTS_COMPARED or (last is not None and count > last):
                return
            for slot, tasks in _by_host(victim).items():
                if not promising[slot]:
                    continue
                before = met.setdefault(slot, [])
                if not before:
                    short[slot] = (ask - room.rows[slot, CPU:])[wanted]
                for task in tasks:
                    short[slot] -= room.ask(task.shape)[CPU:][wanted]
                if (short[slot] <= 0).all() and (plan := self._try([victim, *before])):
                    yield plan
                    if len(plan.victims) == len(victim.tasks) == 1:
                        return
                    plans, last = plans + 1, last or count + _LOOK_FURTHER
                before.append(victim)
            if self._record.steps > self._last_step + count:
                return

    def _pool_wide(self, sources: Sources, promising: Mask, for_room: bool) -> Iterator[Eviction]:
        useful = (v for v in self._candidates(sources) if not for_room or any(promising[t.slot] for t in v.tasks))
        listed = list(itertools.islice(useful, _MOST_CANDIDATES + 4 * len(self._tasks)))
        if first := self._try(listed):
            yield first
            if len(first.victims) == len(first.victims[0].tasks) == 1:
                return
        for order in (self._best_sized(listed), *(() if first else (_together(listed),))):
            if self._record.steps < self._last_step and order != listed and (plan := self._try(order)):
                yield plan

    def _any_combination(self, sources: Sources, promising: Mask) -> Eviction | None:
        """A guarantee lets only some go, and each order tried may have used that up on the wrong ones."""
        useful = (victim for victim in self._candidates(sources) if any(promising[t.slot] for t in victim.tasks))
        few = list(itertools.islice(useful, _MOST_COMBINED))
        for count in (1, 2, 3):
            for chosen in itertools.combinations(few, count):
                if self._record.steps < self._last_step and (plan := self._try(list(chosen))):
                    return plan
        return None

    def _best_sized(self, candidates: list[Victim]) -> list[Victim]:
        """Within each priority, first those that free the most of what is wanted for each task evicted."""
        wanted = [(name, amount) for name, amount in self._amounts.items() if name != "tasks"]

        def freed(victim: Victim) -> float:
            return sum(min(victim.amounts.get(name, 0) / amount, 1) for name, amount in wanted) / len(victim.tasks)

        return sorted(candidates, key=lambda victim: (victim.loss[:2], -freed(victim)))

    def _try(self, order: list[Victim]) -> Eviction | None:
        with Lifting(self._pool) as trial:
            lifted: list[Victim] = []
            places, next_look = None, 1
            for victim in order:
                if not quotas.can_spare(victim.group, victim.amounts, self._work.group, self._scarce):
                    self._met_a_floor = True
                    continue
                trial.lift(victim.tasks)
                self._record.steps += len(victim.tasks)
                lifted.append(victim)
                if len(lifted) == next_look:
                    next_look += 1 if len(self._tasks) == 1 else len(lifted)
                    if places := self._find():
                        break
            if places is None and lifted:
                places = self._find()
            return self._reprieve(trial, lifted, places) if places else None

    def _reprieve(self, trial: Lifting, lifted: list[Victim], places: list[Place]) -> Eviction | None:
        """Put back every victim that the newcomer can do without, those that would lose most first."""
        lifted, places = self._reprieve_bystanders(trial, lifted, places)
        # Under `balance` and `affinity`, putting one back can make another needless.
        again = True
        while again:
            again = False
            for victim in lifted[::-1]:
                if len(self._tasks) > EXACT_TASKS and self._is_in_the_way(trial, victim, places):
                    continue
                if found := self._find_with(trial, [victim]):
                    lifted.remove(victim)
                    places, again = found, any(task.shape.rules for task in self._tasks)
        return Eviction(lifted, places) if lifted else None

    def _reprieve_bystanders(
        self, trial: Lifting, lifted: list[Victim], places: list[Place]
    ) -> tuple[list[Victim], list[Place]]:
        """Those on hosts that the newcomer does not use can most often go back all at once."""
        used = {slot for slot, _ in places}
        near = [any(trial.lifted[task][0] in used for task in victim.tasks) for victim in lifted]
        far = [victim for victim, is_near in zip(lifted, near, strict=True) if not is_near]
        if len(far) > EXACT_TASKS and (found := self._find_with(trial, far)):
            return list(itertools.compress(lifted, near)), found
        return lifted, places

    def _find_with(self, trial: Lifting, spared: list[Victim]) -> list[Place] | None:
        """These go back, and stay back if the newcomer still has a place."""
        tasks = [task for victim in spared for task in victim.tasks]
        trial.restore(tasks)
        if (places := self._find()) is None:
            trial.lift(tasks)
        return places

    def _is_in_the_way(self, trial: Lifting, victim: Victim, places: list[Place]) -> bool:
        """Whether these very places need it gone. For a large job that stands in for a search."""
        room, here = self._pool.room, dict[int, Ints]()
        for task in victim.tasks:
            slot = trial.lifted[task][0]
            here[slot] = here.get(slot, 0) + room.ask(task.shape)[CPU:]
        if places is not self._indexed_places:
            self._indexed_places, self._wanted = places, {}
            for task, (slot, _) in zip(self._tasks, places, strict=True):
                self._wanted[slot] = self._wanted.get(slot, 0) + room.ask(task.shape)[CPU:]
        return any(
            (self._wanted[slot] > (room.rows[slot, CPU:] - amounts).clip(0)).any()
            for slot, amounts in here.items()
            if slot in self._wanted
        )

    def _find(self) -> list[Place] | None:
        if not quotas.allows(self._pool, self._work, self._tasks):
            return None
        found = find(self._finder, self._work, self._tasks)
        self._record.steps += found.steps if len(self._tasks) > 1 else self._record.weigh(self._tasks[0])
        return found.places


def _by_host(victim: Victim) -> dict[int, list[Task]]:
    found: dict[int, list[Task]] = {}
    for task in victim.tasks:
        found.setdefault(task.slot, []).append(task)
    return found


def _together(candidates: list[Victim]) -> list[Victim]:
    """Host after host, so that what a guarantee lets go is not scattered over many."""
    found: dict[int, list[Victim]] = {}
    for victim in candidates:
        found.setdefault(victim.tasks[0].slot, []).append(victim)
    return [victim for on_host in found.values() for victim in on_host]
