"""Gathers scattered room for a newcomer, by placing it and some movable tasks again together.

Any newcomer may have the round's draft moved for it. One that is within its guarantee may also have running tasks
moved, if they are preemptible.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import likeness
from allotd.engine.reclaim.movable import MOST_AT_ONCE, DraftedTasks, Movable, PreemptibleTasks
from allotd.engine.reclaim.victims import Eviction
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import search
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import ALL_FENCES, CPU, RANK, UNSUMMED, Ints, has_in_all
from allotd.state.caches import LAYOUT, LOAD, ROUND, depends_on
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work, one_of_each

_MOST_KINDS = 32  # of a newcomer's tasks, for which hosts are looked for
# A full pool would otherwise spend every round on rearranging its draft.
_MOST_FAILURES = 8
_MOST_HOPELESS = 64


class _Effort(NamedTuple):
    tries: int  # sets of hosts
    steps: int  # for each search
    few_tasks: int  # so many in all are simply placed again together


_FOR_THE_DRAFT = _Effort(tries=6, steps=300, few_tasks=12)
_FOR_A_GUARANTEE = _Effort(tries=16, steps=1_000, few_tasks=16)
_STEPS_PER_TASK = 4


class _Arrangement(NamedTuple):
    places: list[Place]  # for the newcomer's tasks
    moves: dict[Task, Place]


class _Rearrangement:
    """One newcomer's search for an arrangement. It leaves the pool as it was."""

    def __init__(
        self, record: RoundRecord, finder: Finder, tasks: list[Task], movable: Movable, fences: int, effort: _Effort
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._tasks = tasks
        self._movable = movable
        self._fences = fences
        self._effort = effort
        self._are_few = movable.at_most() + len(tasks) <= effort.few_tasks
        # A round may rearrange its draft for very many tasks, and a search for each would take too long.
        self._is_routine = len(tasks) == 1 and not self._are_few and not movable.moving_evicts
        self.has_tried = False

    def find(self) -> _Arrangement | None:
        needs_a_host_cleared = self._is_routine and not self._has_room_somewhere(self._tasks[0])
        for movable in self._sets_to_try():
            if not movable:
                continue
            self.has_tried = True
            if needs_a_host_cleared and not self._could_enough_leave(movable):
                continue
            with Trial(self._pool) as trial:
                trial.lift(movable)
                arrangement = self._place_again(trial, movable)
                if arrangement is None:
                    continue
                if self._movable.moving_evicts:
                    return self._with_fewest_moves(trial, arrangement)
                return arrangement
        return None

    def _sets_to_try(self) -> Iterator[list[Task]]:
        """The movable tasks on a few hosts at a time, and at last on many hosts at once."""
        if self._are_few and not self._movable.moving_evicts:  # there is nothing to gain by moving fewer
            yield self._movable.all()
            return
        slots = self._promising_slots()
        hosts_at_once = 2 * len(self._tasks) - 1
        for start in range(0, len(slots), hosts_at_once)[: self._effort.tries]:
            yield self._movable.on(slots[start : start + hosts_at_once])
        if self._are_few:
            yield self._movable.all()
        elif len(self._tasks) > 1 and len(slots) > hosts_at_once:  # a gang's rules may need hosts of different sets
            yield self._movable.on(slots[:MOST_AT_ONCE])[:MOST_AT_ONCE]

    def _promising_slots(self) -> list[int]:
        """The hosts that would take one of the tasks but for what is movable, those that lack least first."""
        room = self._pool.room
        slots, loads = self._movable.loads()
        free = room.rows[slots, CPU:]
        free_after_moves = np.maximum(free + loads[:, CPU:], 0)
        # A host that has 3 of a task's 4 cpu and all of its memory lacks 0.25. The task that lacks least counts.
        lacking = np.full(len(slots), np.inf)
        for task in one_of_each(self._tasks)[:_MOST_KINDS]:
            ask = room.ask(task.shape)[CPU:]
            able = np.flatnonzero(self._finder.filter(task).usable[slots] & (free_after_moves >= ask).all(axis=1))
            lacking_for_it = ((ask - np.maximum(free[able], 0)) / np.maximum(ask, 1)).max(axis=1, initial=0)
            lacking[able] = np.minimum(lacking[able], lacking_for_it)
            self._record.spend(steps.FIND_HOSTS_TO_CLEAR, len(slots))
        able = np.flatnonzero(lacking < np.inf)
        order = np.lexsort((room.rows[slots[able], RANK], lacking[able]))
        promising: list[int] = slots[able][order].tolist()
        return promising

    def _could_enough_leave(self, on_one_host: list[Task]) -> bool:
        """Whether those of a host's tasks that have room elsewhere would leave enough of it for the newcomer.

        In a full pool they seldom would, and this costs far less than a trial.
        """
        room = self._pool.room
        self._record.spend(steps.TRY, times=len(on_one_host))
        free = room.rows[on_one_host[0].slot]
        for task in filter(self._has_room_somewhere, on_one_host):
            free = free + room.ask(task.shape)
        ask = self._pool.ask(self._tasks)
        return all(asked <= max(left, 0) for asked, left in zip(ask[CPU:].tolist(), free[CPU:].tolist(), strict=True))

    def _has_room_somewhere(self, task: Task) -> bool:
        """Whether some host has room for it. Rules and reserved room are left out, since moves could change those."""
        return self._finder.best(task, fences=0) >= 0

    def _place_again(self, trial: Trial, lifted: list[Task]) -> _Arrangement | None:
        # Exclusive domains could take up the quota that was counted on for the tasks that come after them.
        may_go_singly = self._is_routine and not shut_others_out([*self._tasks, *lifted])
        places = self._place_one_by_one(lifted) if may_go_singly else self._place_together(trial, lifted)
        if not places:
            return None
        count = len(self._tasks)
        new_places = zip(lifted, places[count:], strict=True)
        moves = {task: place for task, place in new_places if place != trial.origins[task]}
        return _Arrangement(places[:count], moves)

    def _place_together(self, trial: Trial, lifted: list[Task]) -> list[Place] | None:
        """Places for the newcomer's tasks and then for the lifted ones, which stay where they were if they can."""
        homes = {task.id: trial.origins[task][0] for task in lifted}
        budget = self._effort.steps + _STEPS_PER_TASK * len(lifted)
        found = search(self._finder, [*self._tasks, *lifted], self._fences, homes=homes, steps=budget)
        self._record.spend(steps.SEARCH, found.steps)
        self._record.spend(steps.LIFT, len(lifted))
        return found.places

    def _place_one_by_one(self, lifted: list[Task]) -> list[Place] | None:
        """The newcomer takes its best host, and then each lifted task does, the largest first."""
        largest_first = sorted(lifted, key=lambda task: (task.shape.request.resources, -task.arrival), reverse=True)
        with Trial(self._pool) as trial:
            for task in (*self._tasks, *largest_first):
                self._record.spend_on_tries([task])
                slot = self._finder.best(task, self._fences)
                if slot < 0:
                    return None
                trial.occupy([task], [(slot, self._finder.seat(task, slot))])
            return [(task.slot, task.seat) for task in (*self._tasks, *lifted)]

    def _with_fewest_moves(self, trial: Trial, arrangement: _Arrangement) -> _Arrangement:
        """Puts back each task that was to move, and leaves it there if the others can then still be placed."""
        if len(arrangement.moves) > self._effort.few_tasks:
            return arrangement
        lifted = list(arrangement.moves)
        trial.put_back([task for task in trial.origins if task not in arrangement.moves])
        for task in list(lifted):
            others = [other for other in lifted if other is not task]
            trial.put_back([task])
            fewer = self._place_again(trial, others)
            if fewer is None:
                trial.lift([task])
            else:
                arrangement = fewer
                lifted = others
        return arrangement


def move_running_tasks(
    record: RoundRecord, finder: Finder, work: Work, tasks: list[Task], fences: int
) -> Eviction | None:
    """A plan that admits work within its guarantee by moves alone."""
    pool = finder.pool
    free_in_all = pool.room.rows[pool.hosts.usable, CPU:].clip(0).sum(axis=0)
    record.spend(steps.JUDGE_HOSTS, len(pool.hosts.by_id))
    if (pool.ask(tasks)[CPU:] > free_in_all).any() or not quotas.allows(finder.reserved, work, tasks, fences):
        return None
    arrangement = _Rearrangement(record, finder, tasks, PreemptibleTasks(finder), fences, _FOR_A_GUARANTEE).find()
    if arrangement is None:
        return None
    return Eviction([], arrangement.places, arrangement.moves)


class Rearranger:
    """Moves the tasks of one round's draft."""

    def __init__(self, record: RoundRecord, backlog: Backlog, finder: Finder, draft: Draft) -> None:
        self.pool = record.pool
        self._record = record
        self._backlog = backlog
        self._finder = finder
        self._draft = draft
        self._failures = 0

    @depends_on(ROUND)
    def _movable(self) -> DraftedTasks:
        return DraftedTasks(self.pool, self._draft)

    @depends_on(ROUND)
    def _hopeless(self) -> set[Hashable]:
        """The kinds of newcomer that no host would take even without its part of the draft."""
        return set()

    @depends_on(LAYOUT, LOAD)
    def _free_in_all(self) -> Ints:
        """By column, on all the hosts together. `has_in_all` adds up each when it first needs it."""
        return np.full(self.pool.room.rows.shape[1], UNSUMMED)

    def admit(self, tasks: list[Task]) -> list[Place] | None:
        """Moves the draft to make room for these tasks, and returns their places. On failure nothing has moved."""
        if len(self._draft.tasks) == len(self._draft.pinned):
            return None
        if self._failures >= _MOST_FAILURES or len(self._hopeless) >= _MOST_HOPELESS:
            return None
        if not has_in_all(self.pool.room.rows, self.pool.ask(tasks), self._free_in_all):
            return None
        kinds = one_of_each(tasks)
        kind = tuple(likeness(self.pool, task) for task in kinds)
        if kind in self._hopeless or any(self._finder.large_enough_host(task) < 0 for task in kinds):
            return None

        rearrangement = _Rearrangement(self._record, self._finder, tasks, self._movable, ALL_FENCES, _FOR_THE_DRAFT)
        with self._finder.reserved.passing_no_hold():  # to fit more in is no reason to put a holder off
            arrangement = rearrangement.find()
        if arrangement is not None:
            self._move(arrangement.moves)
            return arrangement.places
        if rearrangement.has_tried:
            self._failures += 1
        else:
            self._hopeless.add(kind)
        return None

    def _move(self, moves: dict[Task, Place]) -> None:
        self._backlog.note_use(list(moves))
        for task, (slot, _) in moves.items():
            self._backlog.note_room(task.slot)
            self._movable.will_move(task, slot)
        with Trial(self.pool) as trial:
            trial.lift(moves)
            trial.occupy(list(moves), list(moves.values()))
            trial.keep()
