"""Works out which hosts will have room for a piece of work soonest, as the running tasks leave."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.rights import Rights
from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.search.find import find_beside_guarantees, find_splitting_kept_room
from allotd.kernels.compiler import bound
from allotd.kernels.copies import copies_in
from allotd.kernels.forecast import NEVER, sweep
from allotd.kernels.rows import ALL_FENCES, CPU, DEVICE, FENCES, GPU, HELD, RANK, SPARE, TASKS, Floats, Ints
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work, count_shapes, one_of_each

_GROWTH = 8  # after a search fails, one task more leaves for every so many that have left


class HostPlan(NamedTuple):
    time: float  # infinite if a task with no limit must leave
    needs: dict[int, Ints]  # by slot
    leaving: int  # how many of the forecast's first tasks must have left by then
    is_next_in_turn: bool  # the next room to come free will do, and no free room is kept from anybody meanwhile
    pieces: int = 1  # of like work that it has room for. Only the first is sure to start at its time.
    hosts_short_of_room: int = 0  # now, for what its tasks ask. Only a search counts them.


@contextmanager
def starting_at(pool: Pool, tasks: list[Task], time: float) -> Iterator[None]:
    """Inside, the tasks may use only hosts on which they would end before maintenance, if they began then."""
    with Trial(pool) as trial:
        if time and pool.hosts.planned:
            for task in tasks:
                trial.set(task, start_after=max(time, task.start_after or 0.0))
        yield


class HostPlanner:
    """For one piece of work, whose tasks occupy nothing. `leaving` counts the first tasks of the forecast."""

    def __init__(
        self, record: RoundRecord, finder: Finder, forecast: Forecast, work: Work, tasks: list[Task], rights: Rights
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._forecast = forecast
        self._work = work
        self._tasks = tasks
        self._rights = rights

    def plan(self, not_before: float, closed: Mask, taken: Ints | None = None, count: int = 1) -> HostPlan | None:
        """The hosts that will be free soonest, for up to `count` such pieces of work.

        It leaves out the `closed` hosts, the room that is `taken` on each, and hosts that would go down too soon.
        """
        self._closed = closed
        self._taken = taken
        self._count = count
        assumed_start = 0.0
        while True:
            with starting_at(self._pool, self._tasks, assumed_start):
                plan = self._plan(not_before)
            if plan is None or plan.time in (math.inf, assumed_start) or not self._meets_maintenance(plan):
                return plan
            assumed_start = plan.time  # no other hosts are free sooner, so what is too late for this is for all
            not_before = plan.time

    def _meets_maintenance(self, plan: HostPlan) -> bool:
        planned = self._pool.hosts.planned
        if not planned:
            return False
        ends = max(task.would_end(plan.time) for task in self._tasks)
        return any(planned.get(slot, math.inf) < ends for slot in plan.needs)

    def _plan(self, not_before: float) -> HostPlan | None:
        leaving = self._forecast.count_ending_by(not_before) if 0 < not_before < math.inf else 0
        if len(count_shapes(self._tasks)) == 1 and self._amounts_tell_all():
            return self._by_amounts(leaving, not_before)
        plan = self._outside(self._closed, leaving, not_before)
        if plan and self._moves_with_no_start_in_sight(plan):
            # The search takes the best hosts that have room, which may always be those that are not held.
            staying = self._outside(self._closed | ~self._forecast.held_now, plan.leaving, not_before)
            if staying and self._in_the_way(staying) <= self._in_the_way(plan):
                return staying
        return plan

    def _moves_with_no_start_in_sight(self, plan: HostPlan) -> bool:
        """Whether it goes to other hosts than are held, and still waits for a task with no limit."""
        if self._forecast.time_when_gone(plan.leaving) < math.inf:
            return False
        held = self._forecast.held_now
        return bool(held.any() and not held[list(plan.needs)].all())

    def _in_the_way(self, plan: HostPlan) -> tuple[int, int]:
        """How many of its hosts lack room now, and how many tasks must leave if it needs them whole."""
        return plan.hosts_short_of_room, int(np.isin(self._forecast.slots, list(plan.needs)).sum())

    def _outside(self, closed: Mask, leaving: int, not_before: float) -> HostPlan | None:
        """Searches the other hosts, once so many have left that each kind of task would fit by its amounts alone."""
        counts = count_shapes(self._tasks)
        free_now = self._free()
        open_to_some = self._pool.hosts.mask(())
        for task in one_of_each(self._tasks):
            is_open = self._open_to(task) & ~closed
            open_to_some |= is_open
            leaving, _, _ = self._sweep(free_now, self._pool.room.ask(task.shape), counts[task.shape], is_open, leaving)
            if leaving == NEVER:
                return None
        return self._by_search(closed, open_to_some, leaving, not_before)

    def _sweep(self, free: Ints, ask: Ints, count: int, is_open: Mask, leaving: int) -> tuple[int, Ints, Floats]:
        """How many must leave for `count` of an ask to fit, or NEVER; and by slot, what is then free, and from when."""
        forecast = self._forecast
        free = free.copy()
        ready = np.zeros(len(free))
        departures = forecast.slots, forecast.asks, forecast.ends
        self._record.spend(steps.SWEEP, len(forecast))
        return bound(sweep, *departures, leaving, ask, count, is_open * count, free, ready)(), free, ready

    def _by_amounts(self, leaving: int, not_before: float) -> HostPlan | None:
        """Plans for like tasks without a search."""
        room = self._pool.room
        tasks = len(self._tasks)
        ask = room.ask(self._tasks[-1].shape)
        is_open = self._open_to(self._tasks[-1])
        leaving, free, ready = self._sweep(self._free(), ask, tasks, is_open, leaving)
        if leaving == NEVER:
            return None
        time = max(self._forecast.time_when_gone(leaving), not_before)
        if self._count > 1:
            _, free, ready = self._sweep(self._free(), ask, self._count * tasks, is_open, leaving)
        copies = copies_in(free, ask, is_open * self._count * tasks)
        count = min(self._count, int(copies.sum()) // tasks)
        (slots,) = copies.nonzero()
        if len(slots) > 1:
            # With a start time, hosts that are free sooner than they need be are left to others.
            when = -ready[slots] if time < math.inf else ready[slots]
            slots = slots[np.lexsort((room.rows[slots, RANK], room.rows[slots, TASKS], -copies[slots], when))]
        unplaced = count * tasks
        tasks_on: dict[int, int] = {}
        for slot in slots[:unplaced].tolist():
            tasks_on[slot] = min(unplaced, copies.item(slot))
            unplaced -= tasks_on[slot]
            if not unplaced:
                break
        is_next = len(tasks_on) == 1 and self._is_next_in_turn(slots.item(0), ask * tasks, leaving)
        return HostPlan(time, {slot: ask * there for slot, there in tasks_on.items()}, leaving, is_next, count)

    def _by_search(self, closed: Mask, open_to_some: Mask, leaving: int, not_before: float) -> HostPlan | None:
        """Lets ever more tasks leave, until the engine's own search finds places."""
        pool = self._pool
        forecast = self._forecast
        # Under rules, a task can be in the way from a host that the work could not use.
        has_rules = bool(pool.rules.exclusive) or any(task.shape.rules for task in self._tasks)
        could_be_in_the_way = open_to_some[forecast.slots] | has_rules
        find = find_splitting_kept_room if self._rights.splits_kept_room else find_beside_guarantees
        gone = 0
        with Trial(pool) as trial:
            trial.withhold(*self._off_limits(closed))
            while True:
                trial.lift(forecast.tasks(gone + np.flatnonzero(could_be_in_the_way[gone:leaving])))
                found = find(self._finder, self._work, self._tasks, ALL_FENCES & ~HELD)
                self._record.spend(steps.SEARCH, found.steps)
                self._record.spend(steps.LIFT, leaving - gone)
                if found.places and self._may_hold(found.places, closed):
                    slots = [slot for slot, _ in found.places]
                    asks = self._asks(slots)
                    needs = asks | self._whole_hosts(slots)
                    break
                if leaving == len(forecast):
                    return None
                gone = leaving
                last_to_go = min(leaving + leaving // _GROWTH, len(forecast) - 1)
                leaving = forecast.count_ending_by(forecast.ends[last_to_go])
        is_next = len(needs) == 1 and all(self._is_next_in_turn(slot, need, leaving) for slot, need in needs.items())
        is_short = np.array(list(asks.values()))[:, CPU:] > pool.room.rows[list(asks), CPU:].clip(0)
        time = max(forecast.time_when_gone(leaving), not_before)
        return HostPlan(time, needs, leaving, is_next, hosts_short_of_room=int(is_short.any(axis=1).sum()))

    def _off_limits(self, closed: Mask) -> tuple[Ints, Ints]:
        """The slots with room that the plan may not have, and a row of that room for each."""
        room = self._pool.room
        amounts = room.capacity * closed[:, None]
        if self._taken is not None:
            amounts += self._taken
        slots = np.flatnonzero(amounts[:, CPU:].any(axis=1))
        return slots, amounts[slots]

    def _may_hold(self, places: list[Place], closed: Mask) -> bool:
        """A task that asks for nothing fits even on a closed host."""
        if any(closed[slot] for slot, _ in places):
            return False
        return self._rights.splits_kept_room or not self._finder.reserved.do_guarantees_need(self._tasks, places)

    def _asks(self, slots: list[int]) -> dict[int, Ints]:
        """By slot, what the tasks ask if they go to these."""
        asks: dict[int, Ints] = {}
        for task, slot in zip(self._tasks, slots, strict=True):
            asks[slot] = asks.get(slot, 0) + self._pool.room.ask(task.shape)
        return asks

    def _whole_hosts(self, slots: list[int]) -> dict[int, Ints]:
        """By slot, all that is free, where it is not enough to hold what the tasks ask."""
        rows = self._pool.room.rows
        return {slot: rows[slot].clip(0) for slot in np.flatnonzero(self._needed_whole(slots)).tolist()}

    def _needed_whole(self, slots: list[int]) -> Mask:
        """The hosts where other work could take its NUMA cells, split its GPUs, or enter its exclusive domains."""
        pool = self._pool
        whole = pool.hosts.mask(())
        exclusive_slots: dict[str, list[int]] = {}  # by level
        for task, slot in zip(self._tasks, slots, strict=True):
            if task.shape.request.numa or (task.shape.gpu and (pool.room.devices[slot] % DEVICE).any()):
                whole[slot] = True
            for rule in filter(binds_outsiders, task.shape.rules):
                exclusive_slots.setdefault(rule.level, []).append(slot)
        for level, own_slots in exclusive_slots.items():
            domain_of = pool.hosts.label(level).codes
            whole |= np.isin(domain_of, domain_of[own_slots])
        return whole & ~self._closed

    def _amounts_tell_all(self) -> bool:
        """Whether like tasks are sure to fit wherever their amounts do."""
        task = self._tasks[0]
        shape = task.shape
        gpus_are_shared = shape.gpu and (shape.gpu < DEVICE or (self._forecast.asks[:, GPU] % DEVICE).any())
        has_hard_rules = self._pool.rules.exclusive or any(not rule.soft for rule in shape.rules)
        must_leave_room = task.group.labelled_ceilings or not self._rights.passes_kept
        if gpus_are_shared or shape.request.numa or has_hard_rules or must_leave_room:
            return False
        return not self._finder.filter(task).reads_load

    def _is_next_in_turn(self, slot: int, need: Ints, leaving: int) -> bool:
        """Whether the need is no more than the host's tasks are on average, and the first to leave makes room."""
        free = self._pool.room.rows[slot, CPU:]
        would_idle_some = any(0 < has < needed for has, needed in zip(free.tolist(), need[CPU:].tolist(), strict=True))
        if would_idle_some:
            return False
        (there,) = (self._forecast.slots == slot).nonzero()
        if not len(there) or there[0] >= leaving:
            return bool((np.maximum(free, 0) >= need[CPU:]).all())
        asks = self._forecast.asks[there, CPU:]
        freed = np.minimum(asks[0], asks.mean(axis=0))
        return bool((np.maximum(free, 0) + freed >= need[CPU:]).all())

    def _open_to(self, task: Task) -> Mask:
        """The hosts that could be held for a task."""
        is_open: Mask = self._finder.filter(task).usable & ~self._closed
        if not task.displaced:
            is_open &= self._pool.room.rows[:, FENCES] & SPARE == 0
        return is_open

    def _free(self) -> Ints:
        """Each host's free room, less what is taken, or kept for others' guarantees. It is not to be changed."""
        room = self._pool.room
        free: Ints = room.rows if self._taken is None else room.rows - self._taken
        if self._rights.passes_kept or self._rights.splits_kept_room:
            return free
        free = free - room.kept
        for own in self._finder.reserved.keep_room().own(self._work.group):
            np.add.at(free, own.slots, own.amounts)
        return free
