"""Keeps the table of running tasks that holds and preemption read. It is made only once one of them needs it."""

import math

import numpy as np

from allotd.kernels.rows import PLENTY, resized
from allotd.kernels.running import NO_HOST, RunningTable
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task


class RunningTasks:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._columns: dict[str, int] = {}
        self._start_again()

    def __len__(self) -> int:
        return len(self._pool.tasks) - len(self._pool.waiting)

    def table(self) -> RunningTable:
        """As the tasks were assigned: places on trial and in the draft are not in it."""
        pool = self._pool
        if pool.started_or_stopped is None or self._columns != pool.room.columns or self._is_too_narrow():
            self._start_again()
            self._columns, pool.started_or_stopped = dict(pool.room.columns), {}
            self._follow([task for host in pool.hosts.by_id.values() for task in host.tasks.values()])
        elif pool.started_or_stopped:
            changed, pool.started_or_stopped = list(pool.started_or_stopped), {}
            self._follow(changed)
        return self._table

    def under(self, top: Group) -> Mask:
        """By row, the tasks of a group and its subgroups."""
        inside = np.zeros(len(self._pool.groups.accounts.table.parent), np.bool_)
        inside[[group.leaf for group in top.subtree()]] = True
        return inside[self.table().account]

    def rest(self) -> None:
        """Stop following the pool if nobody has asked for long."""
        if len(self._pool.started_or_stopped or ()) > 1_000 + len(self):
            self._pool.started_or_stopped = None
            self._start_again()

    def _is_too_narrow(self) -> bool:
        return bool(self._table.ask.shape[1] != self._pool.room.rows.shape[1])

    def _start_again(self) -> None:
        width = self._pool.room.rows.shape[1]
        self._table = RunningTable._make(
            (*np.zeros((9, 0), np.int64), *np.zeros((2, 0)), np.zeros((0, width), np.int64))
        )
        self.tasks: list[Task] = []  # by row; a row that is not in use keeps its last
        self.row_of: dict[Task, int] = {}
        self._vacant: list[int] = []

    def _follow(self, changed: list[Task]) -> None:
        if (rows := len(self.tasks) + len(changed) - len(self._vacant)) > len(self._table.slot):
            known, self._table = len(self._table.slot), resized(self._table, rows + rows // 8, self._table.ask.shape[1])
            self._table.slot[known:] = NO_HOST
        table = self._table
        for task in changed:
            if (row := self.row_of.pop(task, None)) is not None:
                table.slot[row], table.preemptible[row] = NO_HOST, False
                self._vacant.append(row)
            if task.started:
                self.row_of[task] = row = self._vacant.pop() if self._vacant else len(self.tasks)
                self.tasks[row : row + 1] = [task]
                self._write(row, task)

    def _write(self, row: int, task: Task) -> None:
        table, terms = self._table, task.terms
        table.slot[row], table.account[row], table.priority[row] = task.slot, task.group.leaf, terms.priority
        table.started[row], table.attempts[row] = task.started, PLENTY if task.on_last_attempt else task.attempt
        table.preemptible[row], table.backfilled[row] = terms.preemptible, task.backfilled
        table.had_hold[row], table.tasks_in_job[row] = task.had_hold, len(task.job.members) if task.job else 1
        table.since[row], table.ends[row] = task.since, task.limit_ends() or math.inf
        table.ask[row] = self._pool.room.ask(task.shape)
