"""Decides which work gets a hold, keeps each hold's plan up to date, and gives up those that get nowhere.

Holds are looked at in the first round of each tick. Ticks are longer in a larger pool, where a plan costs more.
"""

import math
from collections.abc import Hashable, Iterator
from operator import attrgetter

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.plan.proposal import Proposal, most_held_hosts, propose
from allotd.engine.search import could_ever_fit
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.compiler import bound
from allotd.kernels.queue.patience import Patience, ripe_for_a_hold
from allotd.kernels.rows import CPU, Ints
from allotd.state.groups import Group
from allotd.state.holds import BUDGET_RATE, WHOLE_POOL, Claim
from allotd.state.trial import as_waiting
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
        self._is_due = False
        self._planned_at: dict[str, int] = {}  # by hold, on the backlog's clock

    def review(self, last_round: float) -> None:
        """Call before the round places anything."""
        pool = self._pool
        self._is_due = ticked(last_round, pool.time, self._tick())
        if not (self._is_due and pool.holds.claims):
            return
        self._finder.pool.begin_stage()
        _ = self._finder.reserved.kept  # before any trial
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
        due = min(pool.time if is_owed else next_ripe, recovers, *rests, self._next_lapse())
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
        version, hosts_are_free = holds.version, self._may_hold_hosts()
        self._finder.pool.begin_stage()
        _ = self._finder.reserved.kept  # before any trial
        first = self._backlog.first_group()
        for line, by_age in self._in_order(rows, first):
            if self._record.spent:
                break
            if line.group in passed or line.group.path in holds.of_group or not len(line):
                continue
            if (hosts_are_free or line.reason == "QUOTA_EXCEEDED") and not self._is_hopeless(line):
                work = line.head
                proposal = self._propose(work, hosts_are_free)
                may_take_a_turn = work.group is first or (by_age and not work.group.used["tasks"])
                if not (self._begin(work, proposal, may_take_a_turn) or by_age or proposal.found_no_hosts):
                    passed.add(line.group)
                hosts_are_free &= self._may_hold_hosts() and not proposal.awaits_held_hosts
            if not (hosts_are_free or self._backlog.has_lines_over_quota):
                break
        return holds.version != version

    def _in_order(self, rows: Ints, first: Group | None) -> Iterator[tuple[Line, bool]]:
        """Work that has waited a day goes first, within its tier; then all of it goes by rank."""
        lines = self._backlog.lines
        old = rows[lines.table.since[rows] <= self._pool.time - DAY]
        for line in [
            lines.by_row[row] for row in old[np.lexsort((lines.table.arrival[old], lines.table.since[old]))].tolist()
        ]:
            if _tiers(line.group) <= _tiers(first) and self._share_beyond(line.head) < _LARGE_SHARE:
                yield line, True
        left = np.array([row for row in rows.tolist() if row in lines.by_row], np.int64)
        yield from ((line, False) for line in self._backlog.in_rank(left))

    def _begin(self, work: Work, proposal: Proposal, may_take_a_turn: bool) -> bool:
        hold, now = proposal.hold, self._pool.time
        if proposal.is_next_in_turn and not may_take_a_turn:
            return False  # it would only take the turn of a group that ranks before it
        if hold is None or (
            hold.starts_by is None and self._pool.holds.history.resting.get(work.group.path, now) > now
        ):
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
            self._record.spend(steps.SEARCH, found.steps)
            # A rule's verdict may change with its members, so only one on room alone is kept.
            is_lasting = not (found.places or any(task.shape.rules for task in tasks))
            self._backlog.note_hopeless(line, circumstances if is_lasting else None)
            return not found.places
        return True

    def _may_hold_hosts(self) -> bool:
        pool = self._pool
        if len(pool.holds.on_slot) >= max(most_held_hosts(pool), 1):
            return False
        return self._may_hold_blindly() or self._pool.table.first_limit() is not None

    def _may_hold_blindly(self) -> bool:
        holds, now = self._pool.holds, self._pool.time
        return holds.budget(now) >= 0 and holds.history.resting.get(WHOLE_POOL, now) <= now

    def _share_beyond(self, work: Work) -> float:
        """The share of the pool that its group runs, less one such piece of work."""
        used, asked, totals = work.group.used, demand(self._pool.tasks_of(work)), self._pool.hosts.totals
        return max(((used[name] - asked.get(name, 0)) / total for name, total in totals.items()), default=0.0)

    # What it holds

    def _propose(self, work: Work, with_hosts: bool) -> Proposal:
        self._record.working_on = work.id
        return propose(self._record, self._finder, work, with_hosts=with_hosts, blindly=self._may_hold_blindly())

    def _replan(self, claim: Claim) -> None:
        """A start time is put off only when the hold can no longer keep it."""
        work = self._pool.work(claim.id)
        self._record.working_on = work.id
        planned_at, self._planned_at[work.id] = self._planned_at.get(work.id), self._backlog.loosened_at
        is_sound = self._is_sound(claim, work)
        if is_sound and claim.hosts and planned_at == self._backlog.loosened_at:
            return
        hold = self._propose(work, bool(claim.hosts) or self._may_hold_hosts()).hold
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
        if (pool.room.needed.take(slots, 0) > np.maximum(pool.room.rows.take(slots, 0), 0))[:, CPU:].any():
            return False
        with as_waiting(pool, work) as tasks:
            usable = [self._finder.filter(task).usable[slots].tolist() for task in one_of_each(tasks)]
        if not all(map(any, zip(*usable, strict=True))):
            return False
        amounts = dict(claim.amounts)
        return all(
            node.used[key] - claim.groups.get(node.path, {}).get(key, 0) + amounts[key] <= limit
            for node, key, limit in (() if work.running else work.group.ceilings)
            if key in amounts
        )

    # When it ends

    def _next_lapse(self) -> float:
        """Holds that are treated alike lapse in order, so only the first of them need be worked out."""
        claims, setbacks = self._pool.holds.claims.values(), self._pool.holds.history.setbacks
        firsts = [claim for claim in claims if claim.id in setbacks]
        if timed := [claim for claim in claims if claim.starts_by is not None]:
            firsts.append(min(timed, key=attrgetter("starts_by")))
        if blind := [claim for claim in claims if claim.starts_by is None and claim.id not in setbacks]:
            firsts.append(min(blind, key=attrgetter("progress")))
        return min(map(self._gives_up_at, firsts), default=math.inf)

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
