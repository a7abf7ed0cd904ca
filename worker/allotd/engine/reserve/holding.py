"""Decides which work gets a hold, keeps each hold's plan up to date, and gives up those that get nowhere.

Holds are looked at in the first round of each tick. Ticks are longer in a larger pool, where a plan costs more.
"""

import math
from collections.abc import Hashable, Iterator
from functools import reduce

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.fit.guarantees import anywhere
from allotd.engine.fit.lifting import as_waiting
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.forecast import Forecast, HostPlan
from allotd.engine.search import could_ever_fit
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.compiler import bound
from allotd.kernels.queue.sift import Patience, ripe_for_a_hold
from allotd.kernels.rows import CPU, Ints
from allotd.state.changes import Hold
from allotd.state.groups import Group
from allotd.state.holds import BUDGET_RATE, WHOLE_POOL, Claim
from allotd.state.usage import DAY
from allotd.state.work import Task, Work, after, demand, one_of_each

_TICK_SECONDS = 0.0005  # for each host and running task, and each hold
_PATIENCE = 8  # typical run times, for a hold with no start time
_LARGE_SHARE = 0.5  # a group that runs so much of the pool is not starved, however old its work


class Holding:
    def __init__(self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog, lifecycle: Lifecycle):
        self._pool, self._record, self._finder = record.pool, record, finder
        self._backlog, self._lifecycle = backlog, lifecycle
        self._alarm = timers.add_alarm()
        self._is_due = self._found_no_hosts = False
        self._planned_at: dict[str, int] = {}  # by hold, on the backlog's clock

    def review(self, last_round: float) -> None:
        """Call before the round places anything."""
        pool = self._pool
        self._is_due = ticked(last_round, pool.time, self._tick())
        if not (self._is_due and pool.holds.claims):
            return
        self._finder.reserved.choose_kept()
        claims = list(pool.holds.claims.values())
        self._planned_at = {id: at for id, at in self._planned_at.items() if id in pool.holds.claims}
        first = int(pool.time // self._tick()) % len(claims)  # so that all are reached if steps run out
        for claim in claims[first:] + claims[:first]:
            if self._gives_up_at(claim) <= pool.time:
                self._lifecycle.unhold(claim.id, lapsed=True)
            elif not self._record.spent:
                self._replan(claim)

    def grant(self) -> None:
        """Call after the round's placements have started. Every line must have its reason."""
        pool, holds = self._pool, self._pool.holds
        if not (self._backlog.lines.by_row or holds.claims):
            self._alarm.set(None)
            return
        rows, next_ripe = self._ripe()
        if self._is_due and len(rows) and self._grant_in_order(rows):
            rows, next_ripe = self._ripe()
        is_owed = (len(rows) or holds.claims) and (not self._is_due or self._record.spent)
        recovers = (
            after(pool.time, 1 - holds.budget(pool.time) / BUDGET_RATE) if holds.budget(pool.time) < 0 else math.inf
        )
        rests = (until for until in holds.history.resting.values() if until > pool.time)
        due = min(pool.time if is_owed else next_ripe, recovers, *rests, *map(self._gives_up_at, holds.claims.values()))
        self._alarm.set(max(due, next_tick(pool.time, self._tick())))

    # Who gets one

    def _ripe(self) -> tuple[Ints, float]:
        """The lines that have waited long enough, and when the next will have."""
        pool, table = self._pool, self._backlog.lines.table
        patience = Patience(pool.time, pool.policy.hold_after, pool.holds.typical_run)
        rows = np.empty(len(table.tried) + 1, np.int64)
        count, next_ripe = bound(ripe_for_a_hold, table, patience, self._may_hold_hosts(), rows)()
        return rows[:count], next_ripe

    def _grant_in_order(self, rows: Ints) -> bool:
        """Returns whether any hold began."""
        holds, passed = self._pool.holds, set[Group]()
        version, self._hosts_are_free = holds.version, self._may_hold_hosts()
        self._finder.reserved.choose_kept()
        self._first = self._backlog.first_group()
        for line, by_age in self._in_order(rows):
            if self._record.spent:
                break
            if line.group in passed or line.group.path in holds.of_group or not len(line):
                continue
            if (self._hosts_are_free or line.reason == "QUOTA_EXCEEDED") and not self._is_hopeless(line):
                if not self._offer(line.head, by_age) and not (by_age or self._found_no_hosts):
                    passed.add(line.group)
                self._hosts_are_free &= self._may_hold_hosts()
            if not (self._hosts_are_free or self._backlog.has_lines_over_quota):
                break
        return holds.version != version

    def _in_order(self, rows: Ints) -> Iterator[tuple[Line, bool]]:
        """Work that has waited a day goes first, within its tier; then all of it goes by rank."""
        lines, first = self._backlog.lines, self._first
        old = rows[lines.table.since[rows] <= self._pool.time - DAY]
        for line in [
            lines.by_row[row] for row in old[np.lexsort((lines.table.arrival[old], lines.table.since[old]))].tolist()
        ]:
            if _tiers(line.group) <= _tiers(first) and self._share_beyond(line.head) < _LARGE_SHARE:
                yield line, True
        yield from ((line, False) for line in self._backlog.in_rank(rows[np.isin(rows, list(lines.by_row))]))

    def _offer(self, work: Work, by_age: bool) -> bool:
        holds, now = self._pool.holds, self._pool.time
        self._record.working_on = work.id
        hold, plan = self._plan(work, self._hosts_are_free)
        if (
            plan
            and plan.is_next_in_turn
            and work.group is not self._first
            and not (by_age and not work.group.used["tasks"])
        ):
            return False  # it would only take the turn of a group that ranks before it
        if hold is None or (hold.starts_by is None and holds.history.resting.get(work.group.path, now) > now):
            return False
        self._backlog.withdraw(work)
        self._record.apply(hold)
        return True

    def _is_hopeless(self, line: Line) -> bool:
        pool, work = self._pool, line.head
        circumstances: Hashable = pool.hosts.version, pool.policy.spares
        if isinstance(work, Task) and not (work.shape.rules or work.running):
            return False
        if line.hopeless != circumstances:
            with as_waiting(pool, work) as tasks:
                found = could_ever_fit(self._finder, tasks)
            self._record.steps += found.steps
            # A rule's verdict may change with its members, so only one on room alone is kept.
            is_lasting = not (found.places or any(task.shape.rules for task in tasks))
            self._backlog.note_hopeless(line, circumstances if is_lasting else None)
            return not found.places
        return True

    def _may_hold_hosts(self) -> bool:
        pool = self._pool
        if len(pool.holds.on_slot) >= max(len(pool.hosts.by_id) // 10, 1):
            return False
        return self._may_hold_blindly() or self._lifecycle.limits.next_time() is not None

    def _may_hold_blindly(self) -> bool:
        holds, now = self._pool.holds, self._pool.time
        return holds.budget(now) >= 0 and holds.history.resting.get(WHOLE_POOL, now) <= now

    def _share_beyond(self, work: Work) -> float:
        """The share of the pool that its group runs, less one such piece of work."""
        used, asked, totals = work.group.used, demand(self._pool.tasks_of(work)), self._pool.hosts.totals
        return max(((used[name] - asked.get(name, 0)) / total for name, total in totals.items()), default=0.0)

    # What it holds

    def _plan(self, work: Work, with_hosts: bool) -> tuple[Hold | None, HostPlan | None]:
        pool, claim = self._pool, self._pool.holds.claims.get(work.id)
        with as_waiting(pool, work) as tasks:
            forecast, amounts = Forecast(self._record, self._finder, work, tasks), anywhere(pool, demand(tasks))
            ceilings = forecast.ceilings()
            # A ceiling on a label is in its way only if other hosts will not do.
            times = {(node, key): forecast.quota_time(node, key, limit, amounts[key]) for node, key, limit in ceilings}
            time = max((time for (_, key), time in times.items() if "[" not in key), default=0.0)
            has_hosts, self._found_no_hosts = bool(claim and claim.hosts), False
            if time == math.inf and not claim and any(node.path in pool.holds.on_quota for node, _ in times):
                return None, None  # it would let nothing in; its turn comes after the hold that is there
            plan = forecast.hosts(time) if with_hosts and (time < math.inf or has_hosts) else None
            self._found_no_hosts = with_hosts and time < math.inf and plan is None
            if with_hosts and not self._has_room_for(plan, claim) and (time < math.inf or has_hosts):
                others = len(pool.holds.on_slot) - (len(claim.hosts) if claim else 0)
                plan, self._hosts_are_free = None, self._hosts_are_free and not others  # it is next, when they end
            if plan and plan.time == math.inf and not (has_hosts or self._may_hold_blindly()):
                plan = None
            if plan:
                time, slots = plan.time, list(plan.needs)
                amounts = {
                    key: n for key, n in amounts.items() if "[" not in key or pool.labelled.hosts(key)[slots].any()
                }
            else:
                time = max(times.values(), default=0.0)
            held = {
                node for (node, key), when in times.items() if key in amounts and (when or (plan and time < math.inf))
            }
            held |= {node for node, _ in times if claim and node.path in claim.groups}
            nodes = sorted(held, key=lambda node: node.path)
            if not (plan or (nodes and (time or claim))):
                return None, None
            time = time or math.inf
            returning = (
                tuple((key, forecast.returning(n, key, time)) for own, key in times if own is n) for n in nodes
            )
            needs = sorted(
                (pool.hosts.by_slot[slot].id, pool.room.amounts(need))
                for slot, need in (plan.needs if plan else {}).items()
            )
            hold = Hold(work.id, tuple(id for id, _ in needs), tuple(node.path for node in nodes))
            hold.amounts, hold.needs = tuple(sorted(amounts.items())), tuple(need for _, need in needs)
            hold.returning, hold.starts_by = tuple(returning), time if time < math.inf else None
        return hold, plan

    def _has_room_for(self, plan: HostPlan | None, claim: Claim | None) -> bool:
        """Holds cover a tenth of the hosts, or one piece of work."""
        others = len(self._pool.holds.on_slot) - (len(claim.hosts) if claim else 0)
        return plan is not None and (not others or others + len(plan.needs) <= len(self._pool.hosts.by_id) // 10)

    def _replan(self, claim: Claim) -> None:
        """A start time is put off only when the hold can no longer keep it."""
        work = self._pool.work(claim.id)
        self._record.working_on, self._hosts_are_free = work.id, True
        planned_at, self._planned_at[work.id] = self._planned_at.get(work.id), self._backlog.loosened_at
        is_sound = self._is_sound(claim, work)
        if is_sound and claim.hosts and planned_at == self._backlog.loosened_at:
            return
        hold, _ = self._plan(work, bool(claim.hosts) or self._may_hold_hosts())
        is_sooner = (
            hold
            and len(hold.hosts) >= bool(claim.hosts)
            and (hold.starts_by or math.inf) < (claim.starts_by or math.inf)
        )
        is_wider = hold and hold.hosts and not claim.hosts
        if not (is_sooner or is_wider) and is_sound:
            return
        if hold is None:
            self._lifecycle.unhold(claim.id)
        elif (dict(zip(hold.hosts, hold.needs, strict=True)), hold.groups, hold.starts_by, hold.amounts) != (
            (claim.hosts, tuple(claim.groups), claim.starts_by, claim.amounts)
        ):
            for slot in self._pool.holds.slots(claim):
                self._backlog.note_room(slot)
            self._record.apply(hold)
            self._backlog.wake_work(work)

    def _is_sound(self, claim: Claim, work: Work) -> bool:
        """Whether its hosts and its quota will still be there for it at its start time."""
        if claim.starts_by is None:
            return False
        pool, slots = self._pool, np.array(self._pool.holds.slots(claim), np.int64)
        with as_waiting(pool, work) as tasks:
            usable = reduce(np.logical_or, (self._finder.filter(task).usable[slots] for task in one_of_each(tasks)))
        amounts, lacking = (
            dict(claim.amounts),
            pool.room.needed[slots, CPU:] > np.maximum(pool.room.rows[slots, CPU:], 0),
        )
        return (
            bool(usable.all())
            and not lacking.any()
            and all(
                node.used[key] - claim.groups.get(node.path, {}).get(key, 0) + amounts[key] <= limit
                for node, key, limit in (() if work.running else work.group.ceilings)
                if key in amounts
            )
        )

    # When it ends

    def _gives_up_at(self, claim: Claim) -> float:
        pool, hold_after = self._pool, self._pool.policy.hold_after
        if claim.starts_by is not None:
            return after(claim.starts_by, hold_after)
        setback = pool.holds.history.setbacks.get(claim.id)
        patience = max(hold_after, _PATIENCE * pool.holds.typical_run) * 2 ** (setback.lapses if setback else 0)
        return after(claim.progress, max(min(patience, DAY), hold_after))

    def _tick(self) -> float:
        pool = self._pool
        size = (len(pool.hosts.by_id) + len(self._finder.running)) * (1 + len(pool.holds.claims))
        # A power of two, so that ticks of different lengths begin together.
        return min(2.0 ** (size + 1).bit_length() * _TICK_SECONDS, max(pool.policy.hold_after / 2, _TICK_SECONDS))


def _tiers(group: Group | None) -> list[int]:
    tiers = [node.quota.tier for node in reversed(group.lineage)] if group else []
    return tiers + [0] * (8 - len(tiers))
