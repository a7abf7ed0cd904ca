"""One group's waiting work. Like work stands in one line, and the first in it answers for all."""

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from operator import attrgetter

import numpy as np

from allotd.kernels.queue import sift
from allotd.kernels.queue.sift import ARRIVAL, AWAKE, PRIORITY, SIFTED, STATUS, STATUSES, VACANT
from allotd.kernels.rows import Ints
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand, one_of_each

PLENTY = (1 << 63) - 1
_arrival = attrgetter("arrival")


def order(work: Work) -> int:
    """Its place in its group's line: by priority, then by arrival."""
    return work.arrival - (work.terms.priority << 64)


def likeness(pool: Pool, work: Work) -> Hashable:
    """Equal for any two pieces of a group's work that can be placed under just the same conditions."""
    terms, holds = work.terms, pool.holds.claims
    if isinstance(work, Task):
        asks: Hashable = work.shape.request
        job = work.job.id if work.job and work.shape.rules else None  # its rules may count the job's other tasks
    else:
        asks = tuple(Counter(task.shape.request for task in pool.tasks_of(work)).items())
        job = work.id if work.has_run else None
    holder = work.id if work.id in holds else None
    return asks, terms.priority, terms.preemptible, terms.strategy, work.displaced, job, holder


class Line:
    __slots__ = ("_start", "_works", "hopeless", "key", "pause", "queue", "reason", "retry_at", "row", "told")

    def __init__(self, queue: "Queue", key: Hashable, row: int) -> None:
        self.queue, self.key, self.row = queue, key, row
        self._works: list[Work] = []  # by arrival, from `_start` on
        self._start = 0
        self.forget()

    def forget(self) -> None:
        self.reason: WaitReason | None = None
        self.told: WaitReason | None = None  # the reason that those at the front were last given
        self.hopeless: Hashable = None  # the circumstances in which a hold was found to be no help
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


class Queue:
    """A group's lines, and the work that is to be tried in this pass."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.lines: dict[Hashable, Line] = {}
        self.by_row: dict[int, Line] = {}
        self.table: Ints = np.zeros((0, sift.COLUMNS), np.int64)
        self.counts = [0] * len(STATUSES)
        self.ready: list[tuple[int, Work]] = []  # a heap: arrivals, and the next in lines that are moving
        self.woken: list[int] = []  # rows, the first to be tried last
        self.failures = 0  # since `woken` was sifted
        self._vacant: list[int] = []

    def open_line(self, key: Hashable, tasks: list[Task]) -> Line:
        if not self._vacant:
            rows = len(self.table)
            self.table = np.concatenate((self.table, np.zeros((rows + 2, sift.COLUMNS), np.int64)))
            self._vacant += range(len(self.table) - 1, rows - 1, -1)
        line = self.lines[key] = Line(self, key, self._vacant.pop())
        self.by_row[line.row] = line
        total, kinds = demand(tasks), one_of_each(tasks)
        self.table[line.row] = (
            *(VACANT, 0, -1, tasks[0].terms.priority, 0),
            *(min(total.get(resource, 0), PLENTY) for resource in SIFTED),
            *(min(task.shape.amounts.get(resource, 0) for task in kinds) for resource in SIFTED),
        )
        self.mark(line.row, AWAKE)
        return line

    def close_line(self, line: Line) -> None:
        self.mark(line.row, VACANT)
        del self.lines[line.key], self.by_row[line.row]
        self._vacant.append(line.row)

    def mark(self, row: int, status: int) -> None:
        self.counts[self.table.item(row, STATUS)] -= 1
        self.counts[status] += 1
        self.table[row, STATUS] = status

    def rouse(self, which: np.typing.NDArray[np.bool_] | bool = True) -> None:
        statuses = self.table[:, STATUS]
        statuses[which & (statuses != VACANT)] = AWAKE
        self.counts = np.bincount(statuses, minlength=len(STATUSES)).tolist()

    def outranks(self, priority: int) -> bool:
        """Whether any work in its lines has a higher priority."""
        return bool(((self.table[:, STATUS] != VACANT) & (self.table[:, PRIORITY] > priority)).any())

    def in_order(self, rows: Ints) -> Ints:
        return rows[np.lexsort((self.table[rows, ARRIVAL], -self.table[rows, PRIORITY]))] if len(rows) > 1 else rows

    def front(self, count: int) -> Iterator[Work]:
        """The first so many pieces of work, across the lines."""
        rows = self.in_order(np.flatnonzero(self.table[:, STATUS]))[:count]
        return itertools.islice(heapq.merge(*(self.by_row[row] for row in rows.tolist()), key=order), count)

    def pop(self) -> Work | None:
        """The next to try. It may have been placed or have ended since it was listed."""
        while self.woken:
            if line := self.by_row.get(self.woken[-1]):
                if self.ready and self.ready[0][0] < order(line.head):
                    break
                self.woken.pop()
                return line.head
            self.woken.pop()
        return heapq.heappop(self.ready)[1] if self.ready else None
