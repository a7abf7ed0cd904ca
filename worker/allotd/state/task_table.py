"""The one home of all that changes in a task. kernels/tasks.py describes the columns, and `Task` is a view of a row."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from allotd.kernels import lives, tasks, time_limits
from allotd.kernels.accounts import ROOT
from allotd.kernels.compiler import bound
from allotd.kernels.rows import Floats, Ints, stacked
from allotd.kernels.tasks import ENDED, NO_JOB, NO_ROW, RUNNING, TaskTable
from allotd.messages.codes import Strategy
from allotd.messages.commands import Terms
from allotd.state.accounts import Accounts
from allotd.state.padding import padded
from allotd.state.shapes import Shapes
from allotd.state.work import RareColumns, Task

_STRATEGIES = (None, *get_args(Strategy))
_pack_entry = struct.Struct("5q").pack
_pack_terms = struct.Struct("5d").pack
_VACANT_ROW: list[Any] = list(tasks.new_table(1))
_QUICKLY_COPIED = 30_000  # rows
_ROWS_IN_RESERVE = 2_000_000


class Tasks:
    def __init__(self, accounts: Accounts, shapes: Shapes) -> None:
        self._accounts = accounts
        self._shapes = shapes
        self.columns: TaskTable = tasks.new_table(0)
        self._space: list[NDArray[Any]] = list(self.columns)  # of which the columns are the beginnings
        self.rare = RareColumns._make({} for _ in RareColumns._fields)
        self.cells: list[object] = []  # what the views read: each column's memory, and then the rare columns
        self.by_row: NDArray[Any] = np.empty(0, object)  # each row's Task, or None
        self.by_id: dict[str, Task] = {}
        self.job_sizes: Ints = np.ones(1, np.int64)  # by job number; 1 for NO_JOB
        self._gaps_in_by_id = 0  # one for each task that has ended since it was made
        self._vacant_rows: list[int] = []
        self._vacant_jobs: list[int] = []
        self._last_on_host: Ints = np.zeros(0, np.int64)
        self._soonest_ends: Floats = np.zeros(0)
        self._grow(time_limits.BLOCK)

    # Reading

    @property
    def waiting(self) -> int:
        return int(self._accounts.table.waiting.item(ROOT))

    @property
    def running(self) -> int:
        return len(self.by_id) - self.waiting

    @property
    def waiting_bytes(self) -> int:
        return int(self._accounts.waiting_bytes.item(ROOT))

    def at(self, rows: Ints) -> list[Task]:
        found: list[Task] = self.by_row.take(rows).tolist()
        return found

    def on_host(self, slot: int) -> list[Task]:
        """Those that are assigned to it, in the order in which they started."""
        earlier = self.columns.earlier.data
        found = []
        row = self._last_on_host.item(slot)
        while row != NO_ROW:
            found.append(self.by_row[row])
            row = earlier[row]
        found.reverse()
        return found

    def running_rows(self) -> Ints:
        """In no order that means anything."""
        return np.flatnonzero(self.columns.state == RUNNING)

    def moved(self) -> list[Task]:
        """The running tasks whose last start was a move."""
        return self.at(np.flatnonzero(self.columns.moved & (self.columns.state == RUNNING)))

    def asks(self, rows: Ints) -> Ints:
        return self._shapes.table.asks.take(self.columns.shape[rows], axis=0)

    def first_limit(self) -> float | None:
        """When the first running task reaches its time limit."""
        first = time_limits.first_end(self.columns.limit_due, self._soonest_ends)
        return None if first == np.inf else first

    def over_their_limits(self, time: float) -> Ints:
        """The rows of the running tasks whose limits have fallen due by then, the earliest first."""
        rows = time_limits.ended_by(self.columns.limit_due, self._soonest_ends, time)
        return rows.take(np.lexsort((self.columns.started[rows], self.columns.ends[rows])))

    # Changing, which only state/apply/ and the loading of a snapshot do

    def take_rows(self, count: int) -> list[int]:
        """Vacant rows, for tasks that are about to enter."""
        if count > len(self._vacant_rows):
            self._grow(len(self.by_row) + max(count, len(self.by_row) // 8))
        first = len(self._vacant_rows) - count
        rows = self._vacant_rows[first:]
        del self._vacant_rows[first:]
        return rows

    def take_job_number(self) -> int:
        if not self._vacant_jobs:
            known = len(self.job_sizes)
            self.job_sizes = np.pad(self.job_sizes, (0, known))
            self._vacant_jobs += range(known, 2 * known)
        return self._vacant_jobs.pop()

    def give_back_job_number(self, number: int) -> None:
        self._vacant_jobs.append(number)

    def follow_hosts(self, slots: int) -> None:
        if slots > len(self._last_on_host):
            self._last_on_host = np.pad(self._last_on_host, (0, slots - len(self._last_on_host)))

    def enter(self, new: Sequence[Task], turn: int, now: float) -> None:
        entries = stacked(
            [
                _pack_entry(
                    task.row, task.shape.row, task.group.leaf, task.job.number if task.job else NO_JOB, len(task.meta)
                )
                for task in new
            ]
        )
        terms = stacked([_packed(task.terms) for task in new]).view(np.float64)
        bound(lives.enter, self.columns, self._totals(), self._shapes.table, entries, terms, turn, float(now))()
        by_row = self.by_row
        by_id = self.by_id
        for task in new:
            by_row[task.row] = task
            by_id[task.id] = task

    def begin_attempts(self, rows: Ints, turn: int, now: float) -> None:
        bound(lives.begin_attempts, self.columns, self._totals(), rows, turn, float(now))()
        _clear(rows, self.rare.last_host)

    def list_as_running(self, rows: Ints) -> None:
        bound(lives.list_as_running, self.columns, self._totals(), rows)()

    def stop(self, rows: Ints) -> None:
        bound(lives.stop, self.columns, self._totals(), rows)()
        _clear(rows, self.rare.cut_grace, self.rare.answer_by)  # a postponement has been ended, for its billing

    def set_end(self, row: int, ends: float) -> None:
        """Move the end of a running task's limit."""
        self.columns.ends[row] = self.columns.limit_due[row] = ends
        time_limits.note_limit(self._soonest_ends, row, ends)

    def end(self, ended: Sequence[Task], rows: Ints) -> None:
        """From now on their views read as ENDED, whoever gets their rows."""
        bound(lives.end, self.columns, self._totals(), self._shapes.table, rows)()
        self._vacant_rows += rows.tolist()
        rare = self.rare
        _clear(rows, rare.last_host, rare.fingerprint, rare.failures, rare.traceparent)  # the others are clear already
        by_id = self.by_id
        self.by_row[rows] = None
        for task in ended:
            del by_id[task.id]
            task.row = NO_ROW
        self._gaps_in_by_id += len(ended)

    def shed_gaps(self, least_share: float) -> None:
        """Replaces `by_id` if it has so many. A dict that fills with gaps grows to twice the size of a copy of it."""
        if self._gaps_in_by_id > max(least_share * len(self.by_id), _QUICKLY_COPIED):
            self.by_id = dict(self.by_id)
            self._gaps_in_by_id = 0

    def _totals(self) -> lives.Totals:
        accounts = self._accounts.table
        return lives.Totals(
            accounts.parent,
            accounts.waiting,
            accounts.served,
            accounts.time_limit,
            self._accounts.waiting_bytes,
            self._accounts.waiting_children,
            self.job_sizes,
            self._last_on_host,
            self._soonest_ends,
        )

    def _grow(self, at_least: int) -> None:
        known = len(self.by_row)
        blocks = -(-at_least // time_limits.BLOCK)
        rows = blocks * time_limits.BLOCK
        if rows > len(self._space[0]):
            # Copying a large table holds up a round, and rows that are not in use take no memory. So take plenty.
            self._space = padded(self.columns, 0, rows + _ROWS_IN_RESERVE if rows > _QUICKLY_COPIED else rows)
        self.columns = TaskTable._make(space[:rows] for space in self._space)
        self.cells[:] = [*(column.data for column in self.columns), *self.rare]
        for space, vacant in zip(self._space, _VACANT_ROW, strict=True):
            if vacant.any():
                space[known:rows] = vacant
        self.by_row = np.concatenate((self.by_row, np.empty(rows - known, object)))
        self._vacant_rows[:0] = range(rows - 1, max(known, NO_ROW + 1) - 1, -1)
        more_blocks = np.full(blocks - len(self._soonest_ends), np.inf)
        self._soonest_ends = np.concatenate((self._soonest_ends, more_blocks))


class WaitingTasks(Mapping[str, Task]):
    """The tasks that do not run, by id, in the order in which they arrived. It keeps nothing of its own."""

    def __init__(self, table: Tasks) -> None:
        self._table = table

    def __len__(self) -> int:
        return self._table.waiting

    def __getitem__(self, id: str) -> Task:
        task = self._table.by_id[id]
        if task.started:
            raise KeyError(id)
        return task

    def __iter__(self) -> Iterator[str]:
        return (task.id for task in self.values())

    def values(self) -> list[Task]:  # type: ignore[override]
        columns = self._table.columns
        rows = np.flatnonzero((columns.state != ENDED) & (columns.state != RUNNING))
        return self._table.at(rows[np.argsort(columns.arrival[rows])])


def _clear(rows: Ints, *rare_columns: dict[int, Any]) -> None:
    for column in rare_columns:
        if column:
            for row in rows.tolist():
                column.pop(row, None)


def rows_of(some: Sequence[Task]) -> Ints:
    return np.fromiter([task.row for task in some], np.int64, len(some))


@lru_cache(maxsize=16_384)
def _packed(terms: Terms) -> bytes:
    """In the order that kernels/lives.py reads them."""
    strategy = _STRATEGIES.index(terms.strategy)
    return _pack_terms(terms.priority, terms.preemptible, strategy, terms.max_attempts or 0, terms.time_limit or 0)
