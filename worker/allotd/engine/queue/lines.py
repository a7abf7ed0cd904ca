"""Like work stands in one line, and the first in it answers for all."""

import bisect
import heapq
import itertools
import math
from collections.abc import Hashable, Iterator
from operator import attrgetter

import numpy as np

from allotd.kernels.queue.sift import AWAKE, DISPLACED, HOLDER, MOVING, USUAL, VACANT, LineTable
from allotd.kernels.queue.turns import copy_lineages, want, want_each
from allotd.kernels.rows import Ints, resized
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, count_shapes, one_of_each

_arrival = attrgetter("arrival")


def order(work: Work) -> int:
    """Its place in its group: by priority, then by arrival."""
    return place_of(work.terms.priority, work.arrival) if work.terms.priority else work.arrival


def place_of(priority: int, arrival: int) -> int:
    return arrival - (priority << 64)


def likeness(pool: Pool, work: Work) -> Hashable:
    """Equal for any two pieces of work that can be placed under just the same conditions."""
    terms = work.terms
    if isinstance(work, Task):
        asks: Hashable = work.shape.request
        job = work.job.id if work.job and work.shape.rules else None  # its rules may count the job's other tasks
        if work.attempt:
            asks = asks, work.attempt - work.excused + 1 == terms.max_attempts, terms.time_limit and work.start_after
        if work.started:  # it must move. Where it is matters to its rules, and its job sets its pace.
            job = (
                work.id
                if work.shape.rules or (work.job and work.job.restart == "job")
                else f"{work.job and work.job.id} moves"
            )
    else:
        asks = tuple((shape.request, count) for shape, count in count_shapes(pool.tasks_of(work)).items())
        job = work.id if work.has_run else None
    holder = work.id if work.id in pool.holds.claims or work.id in pool.holds.history.setbacks else None
    treated = (
        terms.priority,
        terms.preemptible,
        terms.strategy,
        terms.time_limit,
        terms.max_attempts == 1,
        work.displaced,
    )
    return work.group, asks, treated, job, holder


def urgency(pool: Pool, work: Work) -> int:
    if work.running:
        return MOVING
    if work.displaced and not work.terms.preemptible:
        return DISPLACED
    return HOLDER if work.id in pool.holds.claims else USUAL


def waiting_since(pool: Pool, work: Work) -> float:
    if not (isinstance(work, Task) and work.started):
        return work.since
    host = pool.hosts.by_slot[work.slot]
    return host.draining_since if host.state == "draining" else (work.job and work.job.shrunk_at) or work.since


class Line:
    __slots__ = ("_start", "_works", "announced", "group", "hopeless", "key", "pause", "reason", "retry_at", "row")

    def __init__(self, group: Group, key: Hashable, row: int) -> None:
        self.group, self.key, self.row = group, key, row
        self._works: list[Work] = []  # by arrival, from `_start` on
        self._start = 0
        self.forget()

    def forget(self) -> None:
        self.reason: WaitReason | None = None
        self.announced: WaitReason | None = None  # the reason that those at the front were last given
        self.hopeless: Hashable = None  # the circumstances in which not even an empty pool would take it
        self.pause = self.retry_at = 0.0

    def __len__(self) -> int:
        return len(self._works) - self._start

    def __iter__(self) -> Iterator[Work]:
        return (self._works[index] for index in range(self._start, len(self._works)))

    @property
    def head(self) -> Work:
        return self._works[self._start]

    def insert(self, work: Work) -> None:
        if not self._works or self._works[-1].arrival < work.arrival:
            self._works.append(work)
        else:
            bisect.insort(self._works, work, self._start, key=_arrival)

    def remove(self, work: Work) -> None:
        if work is self.head:
            self._start += 1
            if self._start * 2 >= len(self._works):
                del self._works[: self._start]
                self._start = 0
        else:
            del self._works[bisect.bisect_left(self._works, work.arrival, self._start, key=_arrival)]


class Lines:
    """All of a pool's lines, and their rows in the table that the kernels read."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.table = LineTable._make((*np.zeros((8, 0), np.int64), *np.zeros((3, 0)), *np.zeros((2, 0, 0), np.int64)))
        self.by_key: dict[Hashable, Line] = {}
        self.by_row: dict[int, Line] = {}
        self.by_group: dict[Group, dict[Line, None]] = {}
        self.wanted: Ints = np.zeros((0, 0), np.int64)  # by all the lines under each account
        self._copy: Ints | None = None
        self._changed_leaves: set[int] = set()  # since that was brought up to date
        self._accounts_vacated = 0  # by then
        self._vacant: list[int] = []
        self._columns = dict(pool.room.columns)

    def open(self, key: Hashable, work: Work) -> Line:
        self.follow_columns()
        if not self._vacant:
            rows = len(self.table.tried)
            self.table = resized(self.table, 2 * rows + 8, self._pool.room.rows.shape[1])
            self._vacant += range(2 * rows + 7, rows - 1, -1)
        line = self.by_key[key] = Line(work.group, key, self._vacant.pop())
        self.by_row[line.row] = line
        self.by_group.setdefault(work.group, {})[line] = None
        table, row = self.table, line.row
        table.waits_for[row], table.account[row], table.priority[row] = AWAKE, work.group.leaf, work.terms.priority
        setback = self._pool.holds.history.setbacks.get(work.id)
        table.urgency[row], table.barred_until[row] = urgency(self._pool, work), setback.barred_until if setback else 0
        self._write_asks(row, work)
        return line

    def like(self, work: Work) -> Line | None:
        return self.by_key.get(likeness(self._pool, work))

    def close(self, line: Line) -> None:
        self._set_length(line, 0)
        self.table.waits_for[line.row] = VACANT
        del self.by_key[line.key], self.by_row[line.row], self.by_group[line.group][line]
        if not self.by_group[line.group]:
            del self.by_group[line.group]
        self._vacant.append(line.row)

    def note_change(self, line: Line) -> None:
        table, row, head, setbacks = self.table, line.row, line.head, self._pool.holds.history.setbacks
        table.arrival[row], table.since[row] = head.arrival, waiting_since(self._pool, head)
        self._set_length(line, len(line))
        table.limit[row] = head.terms.time_limit or head.group.time_limit or math.inf
        if setbacks and (setback := setbacks.get(head.id)):
            table.since[row] = setback.lapsed_at

    def follow_columns(self) -> None:
        room, accounts = self._pool.room, self._pool.groups.accounts.table
        is_stale = self._columns != room.columns or self.table.total.shape[1] != room.rows.shape[1]
        if is_stale:
            self._columns = dict(room.columns)
            self.table = resized(self.table, len(self.table.tried), room.rows.shape[1])
            for row, line in self.by_row.items():
                self._write_asks(row, line.head)
        if is_stale or self.wanted.shape != accounts.used.shape:
            self.wanted, self._copy = np.zeros_like(accounts.used), None
            want_each(self.wanted, accounts.parent, self.table.account, self.table.total, self.table.length)

    def copy_wanted(self, copy: Ints, changed: list[int]) -> None:
        """Brings the one copy of `wanted` up to date. Its owner has `changed` it under these leaves."""
        accounts = self._pool.groups.accounts
        if self._copy is copy and self._accounts_vacated == accounts.vacated:  # else a leaf may have other groups now
            leaves = np.array([*self._changed_leaves, *changed], np.int64)
            copy_lineages(self.wanted, copy, accounts.table.parent, leaves)
        else:
            self._copy, copy[:], self._accounts_vacated = copy, self.wanted, accounts.vacated
        self._changed_leaves.clear()

    def in_order(self, rows: Ints) -> Ints:
        """Of one group."""
        return rows[np.lexsort((self.table.arrival[rows], -self.table.priority[rows]))]

    def front(self, group: Group, count: int) -> Iterator[Work]:
        """The first so many pieces of a group's work, across its lines."""
        rows = self.in_order(np.array([line.row for line in self.by_group[group]]))
        lines = [self.by_row[row] for row in rows[:count].tolist()]
        return itertools.islice(heapq.merge(*lines, key=order), count)

    def _set_length(self, line: Line, length: int) -> None:
        table, parents = self.table, self._pool.groups.accounts.table.parent
        if more := length - table.length.item(line.row):
            table.length[line.row] = length
            self._changed_leaves.add(line.group.leaf)
            want(self.wanted, parents, line.group.leaf, table.total, line.row, more)

    def _write_asks(self, row: int, work: Work) -> None:
        pool, tasks = self._pool, self._pool.tasks_of(work)
        self.table.total[row] = least = pool.ask(tasks)
        if len(tasks) > 1:
            least = np.min([pool.room.ask(task.shape) for task in one_of_each(tasks)], axis=0)
        self.table.least[row] = least
