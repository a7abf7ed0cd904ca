"""Decides which of the work that has waited long gets a hold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.plan.limits import may_hold_more_hosts, must_rest
from allotd.engine.reserve.plan.proposal import propose
from allotd.engine.search import could_ever_fit
from allotd.kernels.compiler import bound
from allotd.kernels.queue.patience import Patience, ripe_for_a_hold
from allotd.kernels.rows import Ints
from allotd.messages.limits import GROUP_DEPTH
from allotd.state.caches import HOSTS, depends_on
from allotd.state.groups import Group
from allotd.state.trial import as_waiting
from allotd.state.usage import DAY
from allotd.state.work import Task, Work, demand

_LARGE_SHARE = 0.5  # a group that runs so much of the pool is not starved, however old its work


class Eligible(NamedTuple):
    rows: Ints  # of the backlog's lines that have waited long enough for a hold
    next_time: float  # when another will have


class Granting:
    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog

    def eligible(self) -> Eligible:
        pool = self.pool
        table = self._backlog.lines.table
        patience = Patience(pool.time, pool.policy.hold_after, pool.holds.typical_run)
        rows = np.empty(len(table.tried) + 1, np.int64)
        count, next_time = bound(ripe_for_a_hold, table, patience, may_hold_more_hosts(pool), rows)()
        return Eligible(rows[:count], next_time)

    def grant(self, rows: Ints) -> int:
        """Gives holds to the first work of these lines, in order, for as long as there is any to give. Counts them."""
        pool = self.pool
        first_group = self._backlog.first_group()
        may_hold_hosts = may_hold_more_hosts(pool)
        passed_over: set[Group] = set()  # groups whose later work must not get the hold that was refused to their first
        granted = 0
        for line, by_age in self._in_order(rows, first_group):
            if self._record.spent:
                break
            group = line.group
            has_had_its_turn = group.path in pool.holds.of_group or group in passed_over
            could_hold_something = may_hold_hosts or line.reason == "QUOTA_EXCEEDED"
            if has_had_its_turn or not could_hold_something or not len(line):
                continue
            work = line.head
            if self._record.has_had_its_part(work):
                continue
            steps_before = self._record.steps
            could_ever_start = self._try_in_empty_pool(line)
            if not could_ever_start:
                self._record.note_vain_try(work, steps_before)
                continue

            proposal = propose(self._record, self._finder, work, with_hosts=may_hold_hosts)
            # A hold on the very next room to come free would only take the turn of a group that ranks better.
            is_starved = by_age and not group.used["tasks"]
            jumps_the_queue = proposal.is_next_in_turn and not (group is first_group or is_starved)
            if proposal.hold and not jumps_the_queue and not must_rest(pool, group, proposal.hold):
                self._backlog.withdraw(work)
                self._record.apply(proposal.hold)
                granted += 1
            else:
                self._record.note_vain_try(work, steps_before)
                if not (by_age or proposal.found_no_hosts):
                    passed_over.add(group)

            if proposal.awaits_held_hosts or not may_hold_more_hosts(pool):
                may_hold_hosts = False
            if not (may_hold_hosts or self._backlog.has_lines_over_quota):
                break
        return granted

    def _in_order(self, rows: Ints, first_group: Group | None) -> Iterator[tuple[Line, bool]]:
        """Each line, and whether it comes for its age. Work that has waited a day goes first; then all goes by rank."""
        lines = self._backlog.lines
        old = rows[lines.table.since[rows] <= self.pool.time - DAY]
        oldest_first = old[np.lexsort((lines.table.arrival[old], lines.table.since[old]))]
        old_lines = [lines.by_row[row] for row in oldest_first.tolist()]
        for line in old_lines:
            a_better_tier_waits = _tiers(first_group) < _tiers(line.group)
            if not a_better_tier_waits and self._share_besides(line.head) < _LARGE_SHARE:
                yield line, True
        still_there = np.array([row for row in rows.tolist() if row in lines.by_row], np.int64)
        for line in self._backlog.in_rank(still_there):
            yield line, False

    def _try_in_empty_pool(self, line: Line) -> bool:
        """Whether the line's work would fit if nothing else ran. If it would not, no hold can help it."""
        work = line.head
        is_plain_waiting_task = isinstance(work, Task) and not (work.shape.rules or work.running)
        if is_plain_waiting_task:
            return True  # or it would be waiting as one that no host is large enough for
        if line.hopeless is self._hosts_version:
            return False
        with as_waiting(self.pool, work) as tasks:
            found = could_ever_fit(self._finder, tasks)
        self._record.spend(steps.SEARCH, found.steps)
        # A failure is remembered until the hosts change; but not under a rule, whose members may change sooner.
        will_fail_again = not found.places and not any(task.shape.rules for task in tasks)
        self._backlog.note_hopeless(line, self._hosts_version if will_fail_again else None)
        return bool(found.places)

    @depends_on(HOSTS, "pool.policy.spares")
    def _hosts_version(self) -> object:
        """A token that is replaced whenever an empty pool might fit other work than before."""
        return object()

    def _share_besides(self, work: Work) -> float:
        """The share of the pool that its group runs, less one such piece of work."""
        asked = demand(self.pool.tasks_of(work))
        used = work.group.used
        shares = ((used[name] - asked.get(name, 0)) / total for name, total in self.pool.hosts.totals.items())
        return max(shares, default=0.0)


def _tiers(group: Group | None) -> list[int]:
    """The tiers on its path from the top, padded so that groups of any depth compare."""
    tiers = [node.quota.tier for node in reversed(group.lineage)] if group else []
    return tiers + [0] * (GROUP_DEPTH - len(tiers))
