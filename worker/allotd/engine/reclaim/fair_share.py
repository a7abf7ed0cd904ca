"""Says when waiting work may evict preemptible work for its group's fair share.

Ranks drift as memory fades, so work tries once it has waited for `hold_after`, and from then on at even times.
"""

import numpy as np

from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import NO_LINES
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.kernels.accounts import ROOT
from allotd.kernels.queue.lines import OBSTACLE, ROOM
from allotd.kernels.rows import Ints
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

_TRIES_PER_HOLD_AFTER = 4
_SHORTEST_INTERVAL = 0.25  # seconds


class FairShare:
    def __init__(self, pool: Pool, timers: Timers, backlog: Backlog) -> None:
        self._pool = pool
        self._backlog = backlog
        self._alarm = timers.add_alarm()
        self.is_unfinished = False  # the last tries placed something, so all should try again without waiting

    def claimants(self, last_round: float) -> Ints:
        """The rows of the lines that should try now. It also sets the alarm for the next time that some should."""
        pool = self._pool
        if not pool.groups.lenders or not self._backlog.lines.by_row:
            self._alarm.set(None)
            return NO_LINES

        lines = self._backlog.lines.table
        could_gain = (lines.waits_for == ROOM) | (lines.waits_for == OBSTACLE)
        if len(pool.groups.lenders) == 1:
            (only_lender,) = pool.groups.lenders.values()
            could_gain &= lines.account != only_lender.leaf
        rows = np.flatnonzero(could_gain)
        first_try_at = (lines.since[rows] + pool.policy.hold_after).round(6)
        has_waited = first_try_at <= pool.time

        interval = max(pool.policy.hold_after / _TRIES_PER_HOLD_AFTER, _SHORTEST_INTERVAL)
        next_first_try = first_try_at[~has_waited].min(initial=np.inf)
        next_repeat = next_tick(pool.time, interval) if has_waited.any() else np.inf
        self._alarm.set(min(next_first_try, next_repeat))

        should_try = has_waited
        if not (self.is_unfinished or ticked(last_round, pool.time, interval)):
            should_try = has_waited & (first_try_at > last_round)
        claimants: Ints = rows[should_try]
        return claimants

    def contested(self, tasks: list[Task]) -> Mask:
        """The columns on which groups' ranks are compared for these tasks.

        They are those of which more is wanted than is free. If the tasks ask for none of them, they are what they ask.
        """
        pool = self._pool
        lines = self._backlog.lines.table
        totals = pool.totals()
        free = totals - pool.groups.accounts.table.used[ROOT]
        wanted = lines.length @ lines.total.astype(np.float64)
        is_scarce: Mask = (wanted > free) & (totals > 0)
        is_asked: Mask = (pool.ask(tasks) > 0) & (totals > 0)
        return is_scarce if (is_scarce & is_asked).any() else is_asked
