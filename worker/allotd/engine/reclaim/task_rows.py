"""Reads many running tasks at once. All of preemption's use of the table of tasks is here."""

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.kernels.rows import PLENTY, Ints
from allotd.kernels.running import NO_HOST, RunningTable
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.work import Task


class TaskRows:
    """Some tasks that were running when they were selected. Each array and mask has an item for each of them.

    It is good while one round places work, since no task starts in that time. The order of the rows means nothing.
    """

    def __init__(self, finder: Finder, rows: Ints, slot: Ints) -> None:
        self._finder = finder
        self.rows = rows
        self.slot = slot

    @classmethod
    def all_preemptible(cls, finder: Finder) -> "TaskRows":
        table = finder.running.table()
        rows = np.flatnonzero((table.slot != NO_HOST) & (table.preemptible != 0))
        return cls(finder, rows, table.slot[rows]).not_evicted()

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: Mask | Ints) -> "TaskRows":
        return TaskRows(self._finder, self.rows[chosen], self.slot[chosen])

    def not_evicted(self) -> "TaskRows":
        """Those that have not been evicted since they were selected."""
        table = self.table()
        return self.where((table.started[self.rows] != 0) & (table.preemptible[self.rows] != 0))

    def table(self) -> RunningTable:
        return self._finder.running.table()

    def tasks(self) -> list[Task]:
        by_row = self._finder.running.tasks
        return [by_row[row] for row in self.rows.tolist()]

    def asks(self) -> Ints:
        return self.table().ask[self.rows]

    def accounts(self) -> Ints:
        return self.table().account[self.rows]

    def priorities(self) -> Ints:
        return self.table().priority[self.rows]

    def job_sizes(self) -> Ints:
        return self.table().tasks_in_job[self.rows]

    def seniorities(self) -> tuple[Ints, Ints]:
        """As `seniority_of` gives them."""
        table = self.table()
        return table.attempts[self.rows], -table.started[self.rows]

    def is_backfilled(self) -> Mask:
        backfilled: Mask = self.table().backfilled[self.rows] != 0
        return backfilled

    def is_under(self, top: Group) -> Mask:
        """Whether it is in this group or one of its subgroups."""
        is_inside = np.zeros(len(self._finder.pool.groups.accounts.table.parent), np.bool_)
        is_inside[[group.leaf for group in top.subtree()]] = True
        return is_inside[self.accounts()]

    def yields_to_fair_shares(self) -> Mask:
        """Whether it has run for `hold_after`, has an attempt left, and was not started by a hold."""
        pool = self._finder.pool
        table = self.table()
        has_run_long_enough = table.since[self.rows] + pool.policy.hold_after <= pool.time + 1e-6
        has_attempts_left = table.attempts[self.rows] < PLENTY
        yields: Mask = has_run_long_enough & has_attempts_left & (table.had_hold[self.rows] == 0)
        return yields


class TaskSet:
    """Rows that can also be looked up by task."""

    def __init__(self, finder: Finder, rows: TaskRows) -> None:
        self.rows = rows
        self._running = finder.running
        self._is_member = np.zeros(len(rows.table().slot), np.bool_)
        self._is_member[rows.rows] = True

    def among(self, running_tasks: list[Task]) -> list[Task]:
        is_member = self._is_member.item
        row_of = self._running.row_of
        return [task for task in running_tasks if is_member(row_of[task])]
