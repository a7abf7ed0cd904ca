"""Says when waiting work may evict preemptible work for its group's fair share.

Ranks drift as memory fades, so this is looked at when work has waited long enough, and from then on at even times.
"""

import numpy as np

from allotd.engine.queue.backlog import Backlog
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.kernels.queue.lines import ANY_CHANGE, ROOM
from allotd.kernels.rows import Ints
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

_LOOKS_PER_HOLD_AFTER = 4
_SHORTEST_TICK = 0.25


class FairShare:
    def __init__(self, pool: Pool, timers: Timers, backlog: Backlog) -> None:
        self._pool, self._backlog = pool, backlog
        self._alarm = timers.add_alarm()
        self.is_unfinished = False  # a look ran out of steps, and goes on in the next round

    def claimants(self, last_round: float) -> Ints:
        """The lines that should try now."""
        pool, table = self._pool, self._backlog.lines.table
        if not (pool.groups.lenders and self._backlog.lines.by_row):
            self._alarm.set(None)
            return table.tried[:0]
        lacks_room = (table.waits_for == ROOM) | (table.waits_for == ANY_CHANGE)
        if len(pool.groups.lenders) == 1:
            lacks_room &= table.account != next(iter(pool.groups.lenders.values())).leaf
        rows = np.flatnonzero(lacks_room)
        ripens = (table.since[rows] + pool.policy.hold_after).round(6)
        is_ripe, tick = ripens <= pool.time, max(pool.policy.hold_after / _LOOKS_PER_HOLD_AFTER, _SHORTEST_TICK)
        self._alarm.set(
            min(ripens[~is_ripe].min(initial=np.inf), next_tick(pool.time, tick) if is_ripe.any() else np.inf)
        )
        is_due = self.is_unfinished or ticked(last_round, pool.time, tick)
        claimants: Ints = rows[is_ripe if is_due else is_ripe & (ripens > last_round)]
        return claimants

    def contested(self, tasks: list[Task]) -> Mask:
        """The columns on which ranks are compared: those of which more is wanted than is free, or else what it asks."""
        pool, table = self._pool, self._backlog.lines.table
        free = pool.totals() - pool.groups.accounts.table.used[0]
        contested: Mask = (table.length @ table.total.astype(np.float64) > free) & (pool.totals() > 0)
        asked: Mask = (pool.ask(tasks) > 0) & (pool.totals() > 0)
        return contested if (contested & asked).any() else asked
