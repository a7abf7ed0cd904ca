"""Works out where and when a piece of work could start, if the running tasks left as their limits or ages suggest."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import kept_inside
from allotd.engine.search.find import find_beside_guarantees
from allotd.kernels.compiler import bound
from allotd.kernels.copies import copies_in
from allotd.kernels.forecast import sweep
from allotd.kernels.rows import COUNT, CPU, DEVICE, FENCES, GPU, HELD, KEPT, RANK, SPARE, TASKS, Floats, Ints
from allotd.kernels.running import NO_HOST
from allotd.messages.commands import Amounts
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.rules import binds_outsiders
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, count_shapes

# A task with no limit is taken to end after all that have one. Those on hosts that are held already end first, so that
# a hold stays where it is, and those on hosts where it has lapsed last; among the rest, the youngest.
_NO_LIMIT, _STAGE = 1e12, 1e11
_GROWTH = 8  # after a search fails, this share more of the tasks leave


class HostPlan(NamedTuple):
    time: float  # infinite if a task with no limit must leave
    needs: dict[int, Amounts]  # by slot
    is_next_in_turn: bool  # one task has to leave, and no free room is kept from anybody meanwhile


class Forecast:
    """For one piece of work, whose tasks occupy nothing."""

    def __init__(self, record: RoundRecord, finder: Finder, work: Work, tasks: list[Task]) -> None:
        self._pool, self._record, self._finder, self._work, self._tasks = record.pool, record, finder, work, tasks
        self._table = table = finder.running.table()
        self._claim = self._pool.holds.claims.get(work.id)
        self._rights = finder.reserved.rights(tasks)
        self._ends = self._expected_ends()
        running = table.slot != NO_HOST
        if work.running:
            running[[finder.running.row_of[task] for task in tasks]] = False
        (rows,) = running.nonzero()
        self._order = rows[np.lexsort((-table.started[rows], self._ends[rows]))]
        record.spend(steps.FORECAST, len(rows) + len(self._pool.hosts.by_id))

    # Quota

    def quota_times(self, amounts: Mapping[str, int]) -> dict[tuple[Group, str], float]:
        """For each ceiling that could keep it out."""
        totals, group = self._pool.hosts.totals, self._work.group
        return {
            (node, key): self._quota_time(node, key, limit, amounts[key])
            for node, key, limit in (group.labelled_ceilings if self._work.running else group.ceilings)
            if key in amounts and limit < (totals[key] or math.inf)
        }

    def _quota_time(self, node: Group, key: str, limit: int, asked: int) -> float:
        """When there will be room for it under a ceiling; 0 if there is now."""
        holds, reserved = self._pool.holds, self._finder.reserved
        older = (
            c
            for c in holds.on_quota.get(node.path, {}).values()
            if not self._claim or c.seniority < self._claim.seniority
        )
        lacking = node.used[key] + asked + sum(dict(claim.amounts).get(key, 0) for claim in older) - limit
        if not self._rights.passes_kept:
            lacking += kept_inside(reserved.unused, node, self._work.group, key)
        if lacking <= 0:
            return 0.0
        rows, amounts = self._charged(node, key)
        enough = int(np.searchsorted(np.cumsum(amounts), lacking))
        return _as_time(self._ends[rows[enough]]) if enough < len(rows) else math.inf

    def returning(self, node: Group, key: str, time: float) -> int:
        """What a ceiling gets back by then."""
        rows, amounts = self._charged(node, key)
        gone = self._table.backfilled[rows] != 0
        return int(amounts[gone | (self._table.ends[rows] <= time) if time < math.inf else gone].sum())

    def _charged(self, node: Group, key: str) -> tuple[Ints, Ints]:
        pool, table = self._pool, self._table
        rows = self._order[self._finder.running.under(node)[self._order]]
        rows = rows[pool.labelled.hosts(key)[table.slot[rows]]] if "[" in key else rows
        return rows, table.ask[rows, pool.room.columns.get(resource_of(key), COUNT)]

    # Hosts

    def hosts(self, not_before: float) -> HostPlan | None:
        """The hosts that will be free soonest, among those that no other hold has."""
        pool, ends, order = self._pool, self._ends, self._order
        examples = {task.shape: task for task in self._tasks}
        kinds = count_shapes(self._tasks) if len(examples) > 1 else dict.fromkeys(examples, len(self._tasks))
        leaving = int(np.searchsorted(ends[order], not_before, "right")) if 0 < not_before < math.inf else 0
        free, open_to_some = self._free(), np.zeros(pool.hosts.slots, np.bool_)
        for shape, count in kinds.items():
            open_to_it, ready = self._open_to(examples[shape]), np.zeros(pool.hosts.slots)
            most, room, ask = open_to_it * count, free.copy(), pool.room.ask(shape)
            leaving = bound(sweep, self._table, order, ends, leaving, room, ask, most, count, ready)()
            open_to_some |= open_to_it
            self._record.spend(steps.SWEEP, len(order))
            if leaving < 0:
                return None
        if len(kinds) == 1 and self._is_a_matter_of_amounts():
            return self._by_count(copies_in(room, ask, most), ready, leaving, not_before)
        return self._by_search(open_to_some, leaving, not_before)

    def _by_count(self, copies: Ints, ready: Floats, leaving: int, not_before: float) -> HostPlan:
        room, count = self._pool.room, len(self._tasks)
        slots, time = copies.nonzero()[0], self._time_after(leaving, not_before)
        if len(slots) > 1:  # with a start time, hosts that are free sooner than they need be are left to others
            when = -ready[slots] if time < math.inf else ready[slots]
            slots = slots[np.lexsort((room.rows[slots, RANK], room.rows[slots, TASKS], -copies[slots], when))]
        ask = room.ask(self._tasks[0].shape)
        taken: dict[int, int] = {}
        for slot in slots[:count].tolist():
            if count:
                taken[slot] = min(count, copies.item(slot))
                count -= taken[slot]
        amounts = {each: room.amounts(ask * each) for each in set(taken.values())}
        is_next = len(taken) == 1 and self._is_next_in_turn(slots.item(0), ask * len(self._tasks), leaving)
        return HostPlan(time, {slot: amounts[each] for slot, each in taken.items()}, is_next)

    def _by_search(self, open_to_some: Mask, leaving: int, not_before: float) -> HostPlan | None:
        """Lets ever more tasks leave, until the engine's own search finds places."""
        pool, finder, order, ends = self._pool, self._finder, self._order, self._ends[self._order]
        has_rules = bool(pool.rules.exclusive) or any(task.shape.rules for task in self._tasks)
        matters = np.ones(len(order), np.bool_) if has_rules else open_to_some[self._table.slot[order]]
        lifted, finder.reserved.planning = 0, True
        try:
            with Trial(pool) as trial:
                while True:
                    trial.lift(
                        finder.running.tasks[row] for row in order[lifted:leaving][matters[lifted:leaving]].tolist()
                    )
                    found = find_beside_guarantees(finder, self._work, self._tasks)
                    self._record.spend(steps.SEARCH, found.steps)
                    self._record.spend(steps.LIFT, leaving - lifted)
                    if found.places:
                        needs = self._needs([slot for slot, _ in found.places])
                        break
                    if leaving == len(order):
                        return None
                    last = ends[min(leaving + leaving // _GROWTH, len(order) - 1)]
                    lifted, leaving = leaving, int(np.searchsorted(ends, last, "right"))
        finally:
            finder.reserved.planning = False
        is_next = len(needs) == 1 and self._is_next_in_turn(*next(iter(needs.items())), leaving)
        amounts = {slot: pool.room.amounts(need) for slot, need in needs.items()}
        return HostPlan(self._time_after(leaving, not_before), amounts, is_next)

    def _needs(self, slots: list[int]) -> dict[int, Ints]:
        """Where amounts do not tell what could get in its way, it needs all that will be free, of whole domains too."""
        pool, room, needs = self._pool, self._pool.room, dict[int, Ints]()
        whole = pool.hosts.mask(())
        for task, slot in zip(self._tasks, slots, strict=True):
            needs[slot] = needs.get(slot, 0) + room.ask(task.shape)
            whole[slot] |= task.shape.request.numa > 0 or (task.shape.gpu > 0 and (room.devices[slot] % DEVICE).any())
        domains = {
            (rule.level, slot)
            for t, slot in zip(self._tasks, slots, strict=True)
            for rule in filter(binds_outsiders, t.shape.rules)
        }
        for level in {level for level, _ in domains}:
            codes = pool.hosts.label(level).codes
            whole |= np.isin(codes, [codes[slot] for own, slot in domains if own == level])
        others = [slot for slot, claim in pool.holds.on_slot.items() if claim is not self._claim]
        whole[others] = False
        return needs | {slot: room.rows[slot].clip(0) for slot in np.flatnonzero(whole).tolist()}

    def _is_a_matter_of_amounts(self) -> bool:
        task = self._tasks[0]
        has_shares = task.shape.gpu and (task.shape.gpu < DEVICE or (self._table.ask[self._order, GPU] % DEVICE).any())
        has_rules = self._pool.rules.exclusive or any(not rule.soft for rule in task.shape.rules)
        is_special = bool(
            task.shape.request.numa or task.group.labelled_ceilings or self._finder.filter(task).reads_load
        )
        is_special |= bool(self._finder.reserved.binding(self._rights, KEPT))
        return not (has_shares or has_rules or is_special)

    def _is_next_in_turn(self, slot: int, need: Ints, leaving: int) -> bool:
        free = self._pool.room.rows[slot, CPU:]
        if any(0 < has < needed for has, needed in zip(free.tolist(), need[CPU:].tolist(), strict=True)):
            return False
        rows = self._order[:leaving]
        first = rows[self._table.slot[rows] == slot][:1]
        return bool((np.maximum(free, 0) + self._table.ask[first, CPU:].sum(axis=0) >= need[CPU:]).all())

    def _open_to(self, task: Task) -> Mask:
        pool = self._pool
        fences = HELD if task.displaced else HELD | SPARE
        unfenced: Mask = pool.room.rows[:, FENCES] & fences == 0
        if self._claim:
            unfenced.put(pool.holds.slots(self._claim), True)
        return unfenced & self._finder.filter(task).usable

    def _free(self) -> Ints:
        room, reserved = self._pool.room, self._finder.reserved
        if not reserved.binding(self._rights, KEPT):
            return room.rows
        free: Ints = room.rows - room.kept
        for own in filter(None, map(reserved.kept.get, self._work.group.lineage)):
            np.add.at(free, own.slots, own.amounts)
        return free

    def _expected_ends(self) -> Floats:
        pool, table = self._pool, self._table
        ends = np.maximum(table.ends, pool.time)
        ends[table.backfilled.nonzero()] = pool.time
        if len(unlimited := (ends == math.inf).nonzero()[0]):
            stage = np.ones(pool.hosts.slots)
            if setback := pool.holds.history.setbacks.get(self._work.id):
                for id in filter(pool.hosts.by_id.__contains__, setback.tried):
                    stage[pool.hosts.by_id[id].slot] += 1
            if self._claim:
                stage[pool.holds.slots(self._claim)] = 0
            ends[unlimited] = 2 * _NO_LIMIT + _STAGE * stage[table.slot[unlimited]] - table.since[unlimited]
        return ends

    def _time_after(self, leaving: int, not_before: float) -> float:
        return max(_as_time(self._ends[self._order[leaving - 1]]) if leaving else self._pool.time, not_before)


def _as_time(end: float) -> float:
    return float(end) if end < _NO_LIMIT else math.inf
