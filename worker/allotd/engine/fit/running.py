"""Keeps the table of running tasks that holds and preemption read. It is made only once one of them needs it."""

import math
from itertools import chain

import numpy as np

from allotd.kernels.compiler import bound
from allotd.kernels.rows import PLENTY, resized
from allotd.kernels.running import NO_HOST, RunningTable, write_rows
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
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
        while pool.resized:
            job = pool.resized.pop()
            self._table.tasks_in_job[[self.row_of[task] for task in pool.running_tasks(job)]] = len(job.members)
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
            self._pool.resized.clear()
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
        if (most := len(self.tasks) + len(changed) - len(self._vacant)) > len(self._table.slot):
            known, self._table = len(self._table.slot), resized(self._table, most + most // 8, self._table.ask.shape[1])
            self._table.slot[known:] = NO_HOST
        table, row_of, vacant, rows = self._table, self.row_of, self._vacant, []
        for task in changed:
            if (row := row_of.pop(task, None)) is not None:
                table.slot[row], table.preemptible[row] = NO_HOST, False
                vacant.append(row)
            if task.started:
                if vacant:
                    self.tasks[row := vacant.pop()] = task
                else:
                    row = len(self.tasks)
                    self.tasks.append(task)
                row_of[task] = row
                rows.append(row)
        if rows:
            self._write(rows)

    def _write(self, rows: list[int]) -> None:
        tasks, room = [self.tasks[row] for row in rows], self._pool.room
        whole = np.fromiter(chain.from_iterable(map(_whole_numbers, tasks)), np.int64).reshape(len(rows), -1)
        since, ends = [task.since for task in tasks], [task.limit_ends() or math.inf for task in tasks]
        shapes: dict[Shape, int] = {}
        kinds = np.array([shapes.setdefault(task.shape, len(shapes)) for task in tasks])
        asks = np.array([room.ask(shape) for shape in shapes])
        bound(write_rows, self._table, np.array(rows), whole, np.array([since, ends], np.float64), asks, kinds)()


def _whole_numbers(task: Task) -> tuple[int, ...]:
    """In the order of the table's fields."""
    terms = task.terms
    return (
        task.slot,
        task.group.leaf,
        terms.priority,
        task.started,
        PLENTY if task.on_last_attempt else task.attempt,
        terms.preemptible,
        task.backfilled,
        task.had_hold,
        len(task.job.members) if task.job else 1,
    )
