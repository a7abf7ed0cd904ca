"""Interim."""

import numpy as np

from allotd.kernels.rows import PLENTY
from allotd.kernels.running import RunningTable


class _Rows:
    def __getitem__(self, task):
        return task.row


class RunningTasks:
    def __init__(self, pool) -> None:
        self._pool = pool
        self.row_of = _Rows()
        self._at = None

    @property
    def tasks(self):
        return self._pool.table.by_row

    def __len__(self) -> int:
        return self._pool.table.running

    def table(self):
        pool = self._pool
        c = pool.table.columns
        at = (pool.stage, pool.seq, pool.room.layout, pool.table.running)
        if at != self._at:
            last = (c.max_attempts > 0) & (c.attempt - c.excused >= c.max_attempts)
            i = np.int64
            asks = pool.shapes.table.asks
            ask = asks[c.shape] if len(asks) else np.zeros((len(c.shape), pool.room.rows.shape[1]), i)
            self._at, self._table = (
                at,
                RunningTable(
                    c.host,
                    c.account,
                    c.priority,
                    c.started,
                    np.where(last, PLENTY, c.attempt),
                    (c.preemptible & (c.host >= 0)).astype(i),
                    c.backfilled.astype(i),
                    c.had_hold.astype(i),
                    pool.table.job_sizes[c.job],
                    c.since,
                    c.ends,
                    ask,
                ),
            )
        return self._table

    def under(self, top):
        inside = np.zeros(len(self._pool.groups.accounts.table.parent), np.bool_)
        inside[[group.leaf for group in top.subtree()]] = True
        return inside[self.table().account]
