"""Like work stands in one line, and the first in it answers for all.

A `Line` is the list of its work. So that compiled code can pick lines and place their work, `Lines` also keeps:

- `table`, with a row for each line. It says what the line waits for, and what its first work asks for.
- `links`, by the row of a task. They lead to the work that is next in its line, and to the next task in its gang.
- what is `wanted`: for each group, the sum of what its waiting work asks for. That tells which resources are contested.
"""

import bisect
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from operator import attrgetter

import numpy as np

from allotd.kernels.queue import lines as kernel
from allotd.kernels.queue.lines import AWAKE, DISPLACED, HOLDER, MOVING, USUAL, VACANT, LineTable, bucket_of
from allotd.kernels.queue.turns import want, want_each
from allotd.kernels.rows import Floats, Ints, resized
from allotd.kernels.tasks import NO_ROW
from allotd.messages.codes import WaitReason
from allotd.state.caches import ACCOUNTS, COLUMNS, depends_on
from allotd.state.groups import Group
from allotd.state.nested import unlist
from allotd.state.pool import Pool
from allotd.state.work import Job, Task, Work, count_shapes, one_of_each

NO_LINES: Ints = np.zeros(0, np.int64)
_arrival = attrgetter("arrival")


def order(work: Work) -> int:
    """A sort key for the work of one group: the highest priority first, and then the oldest."""
    return work.arrival - (work.terms.priority << 64)


def likeness(pool: Pool, work: Work) -> Hashable:
    """Equal for any two pieces of work that can be placed under just the same conditions."""
    terms = work.terms
    treatment = terms.priority, terms.preemptible, terms.strategy, terms.time_limit, terms.max_attempts == 1
    is_a_clean_up = bool(terms.after_any)
    has_held = work.id in pool.holds.claims or work.id in pool.holds.history.setbacks
    asks = _what_a_job_asks(pool, work) if isinstance(work, Job) else _what_a_task_asks(work)
    return work.group, terms.tenant, asks, treatment, is_a_clean_up, work.displaced, work.id if has_held else None


def _what_a_job_asks(pool: Pool, job: Job) -> Hashable:
    """The shapes of its gang. A job that has run is like no other, since its tasks have histories of their own."""
    gang = tuple(count_shapes(pool.tasks_of(job)).items())
    return gang, job.id if job.has_run else None


def _what_a_task_asks(task: Task) -> Hashable:
    """Its shape, and whatever in its job or its earlier attempts could change where it may go."""
    job = task.job
    has_rules = bool(task.shape.rules)
    counted_with = job.id if job and has_rules else None  # its rules may count the job's other tasks
    if not task.attempt:
        return task.shape, counted_with

    next_is_last = task.attempts_left == 1
    limit_runs_from = task.terms.time_limit and task.start_after
    unsuited = frozenset(task.unsuited_hosts)
    if not task.started:
        return task.shape, counted_with, next_is_last, limit_runs_from, unsuited

    # It must move. Where it is matters to its rules, and its job sets its pace.
    stands_alone = has_rules or task.restarts_with
    moves_with = task.id if stands_alone else ("moves", job and job.id)
    return task.shape, moves_with, next_is_last, limit_runs_from, unsuited


def urgency(pool: Pool, work: Work) -> int:
    """More urgent work is tried first, whatever its group's rank: moves and displaced work, and then holders."""
    if work.running:
        return MOVING
    if work.displaced and not work.terms.preemptible:
        return DISPLACED
    return HOLDER if work.id in pool.holds.claims else USUAL


def waiting_since(pool: Pool, work: Work) -> float:
    """When the work began to wait or, for a running task, when it came to have to move."""
    if isinstance(work, Job) or not work.started:
        return work.since
    host = pool.hosts.by_slot[work.slot]
    if host.state == "draining":
        return host.draining_since
    if work.job and work.job.shrunk_at:
        return work.job.shrunk_at
    return work.since


class Line:
    """Waiting work that is alike, the oldest first."""

    __slots__ = (
        "_start",
        "_works",
        "announced",
        "bucket",
        "group",
        "hopeless",
        "key",
        "pause",
        "reason",
        "retry_at",
        "row",
    )

    def __init__(self, group: Group, key: Hashable, row: int, bucket: int) -> None:
        self.group = group
        self.key = key
        self.row = row  # in `Lines.table`
        self.bucket = bucket  # in `Lines.by_bucket`
        self._works: list[Work] = []  # by arrival, from `_start` on
        self._start = 0
        self.forget()

    def forget(self) -> None:
        """Drops what was learnt from its tries."""
        self.reason: WaitReason | None = None
        self.announced: WaitReason | None = None  # the reason that those at the front were last given
        self.hopeless: Hashable = None  # the circumstances in which not even an empty pool would take it
        self.pause = 0.0  # in seconds, after a search that ran out of steps. It doubles each time.
        self.retry_at = 0.0

    def __len__(self) -> int:
        return len(self._works) - self._start

    def __iter__(self) -> Iterator[Work]:
        return (self._works[index] for index in range(self._start, len(self._works)))

    @property
    def head(self) -> Work:
        return self._works[self._start]

    def insert(self, work: Work) -> tuple[Work | None, Work | None]:
        """Puts the work in by its age. Returns the work that is now just ahead of it, and just behind it."""
        works = self._works
        if works and works[-1].arrival < work.arrival:  # as nearly always
            works.append(work)
            return works[-2], None
        index = self._index_of(work)
        works.insert(index, work)
        return self._neighbours(index)

    def remove(self, work: Work) -> tuple[Work | None, Work | None]:
        """Takes the work out. Returns the work that was just ahead of it, and just behind it."""
        index = self._start if work is self.head else self._index_of(work)
        neighbours = self._neighbours(index)
        if index == self._start:
            self.remove_first(1)
        else:
            del self._works[index]
        return neighbours

    def remove_first(self, count: int) -> None:
        """Moves the start on. The list is cut only once half of it is behind that, since cutting copies the rest."""
        self._start += count
        if self._start * 2 >= len(self._works):
            del self._works[: self._start]
            self._start = 0

    def _index_of(self, work: Work) -> int:
        return bisect.bisect_left(self._works, work.arrival, self._start, key=_arrival)

    def _neighbours(self, index: int) -> tuple[Work | None, Work | None]:
        ahead = self._works[index - 1] if index > self._start else None
        behind = self._works[index + 1] if index + 1 < len(self._works) else None
        return ahead, behind


def _empty_table() -> LineTable:
    by_resource = ("total", "least")
    return LineTable._make(
        np.zeros((0, 0) if name in by_resource else 0, np.float64 if kind is Floats else np.int64)
        for name, kind in LineTable.__annotations__.items()
    )


class Lines:
    """All of a pool's lines. A line is opened for its first work, and closed when its last leaves."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.of_work: dict[Work, Line] = {}
        self.by_key: dict[Hashable, Line] = {}  # by the likeness of its work
        self.by_row: dict[int, Line] = {}
        self.by_group: dict[Group, dict[Line, None]] = {}
        # How many lines there are, by a hash of group and shape. Where there is none, a new task has no line to join.
        self.by_bucket = np.zeros(kernel.BUCKETS, np.int32)
        self.changed_leaves: set[int] = set()  # of the groups whose `wanted` has changed; the turns empty this
        self._table = _empty_table()
        self._links: Ints = np.zeros((0, kernel.LINKS), np.int64)
        self._vacant: list[int] = []  # rows of the table
        self._uncounted: defaultdict[Line, int] = defaultdict(int)  # how much each has grown since `count_wanted`

    @depends_on(COLUMNS)
    def table(self) -> LineTable:
        """A row for each line. Their asks are written again when the columns of resources change."""
        self._table = resized(self._table, len(self._table.length), self.pool.room.rows.shape[1])
        for row, line in self.by_row.items():
            if len(line):  # else its last work is just leaving
                self._write_asks(self._table, row, line.head)
        return self._table

    def count_wanted(self) -> Ints:
        """By account and resource, what all the lines under it ask for. It brings `changed_leaves` up to date too."""
        wanted = self._wanted
        totals = self.table.total
        parents = self.pool.groups.accounts.table.parent
        for line, more in self._uncounted.items():
            want(wanted, parents, line.group.leaf, totals, line.row, more)
            self.changed_leaves.add(line.group.leaf)
        self._uncounted.clear()
        return wanted

    @depends_on(COLUMNS, ACCOUNTS)
    def _wanted(self) -> Ints:
        """What is wanted, added up anew from all the lines. `count_wanted` then adds what changes."""
        self.changed_leaves.update(line.group.leaf for line in self._uncounted)
        self._uncounted.clear()
        accounts = self.pool.groups.accounts.table
        table = self.table
        wanted = np.zeros_like(accounts.used)
        want_each(wanted, accounts.parent, table.account, table.total, table.length)
        return wanted

    @property
    def links(self) -> Ints:
        """By task row: the row BEHIND it in its line, its work's ARRIVAL, and the row that is NEXT_IN_GANG.

        It grows with the task table.
        """
        missing = len(self.pool.table.by_row) - len(self._links)
        if missing:
            known = self._links
            self._links = np.zeros((len(known) + missing, kernel.LINKS), np.int64)  # only what is written takes memory
            if self.of_work:  # the table grows only while messages are read, when no other links matter
                self._links[: len(known)] = known
        return self._links

    def like(self, work: Work) -> Line | None:
        """The line in which the work would stand, if there is such a line already."""
        if work.group not in self.by_group:
            return None
        return self.by_key.get(likeness(self.pool, work))

    def join(self, work: Work, line: Line | None = None) -> Line:
        """Puts the work in its line, which is opened if need be. A caller that has found the line may pass it."""
        if line is None:
            key = likeness(self.pool, work)
            line = self.by_key.get(key) or self._open(key, work)
        ahead, behind = line.insert(work)
        self.of_work[work] = line
        self._note_length(line, 1)

        row = self.link_gang(work) if isinstance(work, Job) else work.row
        links = self.links
        links[row, kernel.ARRIVAL] = work.arrival
        links[row, kernel.BEHIND] = self._row_of(behind)
        if ahead is None:
            self.describe_head(line)
        else:
            links[self._row_of(ahead), kernel.BEHIND] = row
        return line

    def leave(self, work: Work) -> Line | None:
        """Takes the work out of its line, if it has one, and returns that. A line that is left empty is closed."""
        line = self.of_work.pop(work, None)
        if line is None:
            return None
        ahead, behind = line.remove(work)
        self._note_length(line, -1)
        if ahead is None:
            self._follow_head(line)
        else:
            self.links[self._row_of(ahead), kernel.BEHIND] = self._row_of(behind)
        return line

    def leave_front(self, line: Line, works: list[Work]) -> None:
        """Takes out these pieces of work, which are the first in the line."""
        for work in works:
            del self.of_work[work]
        line.remove_first(len(works))
        self._note_length(line, -len(works))
        self._follow_head(line)

    def link_gang(self, job: Job) -> int:
        """Links each task of its gang to the next. Returns the row of the first, which stands for the job."""
        rows = [task.row for task in self.pool.tasks_of(job)]
        links = self.links.data
        for row, following in zip(rows, [*rows[1:], NO_ROW], strict=True):
            links[row, kernel.NEXT_IN_GANG] = following
        return rows[0]

    def describe_head(self, line: Line) -> None:
        """Writes into the line's row which work is first, its age, since when it waits, and its time limit."""
        table = self.table
        row = line.row
        head = line.head
        setback = self.pool.holds.history.setbacks.get(head.id)
        table.head[row] = self._row_of(head)
        table.arrival[row] = head.arrival
        table.since[row] = setback.lapsed_at if setback else waiting_since(self.pool, head)
        table.limit[row] = head.terms.time_limit or head.group.time_limit or math.inf

    def front(self, group: Group, count: int) -> Iterator[Work]:
        """The first so many pieces of a group's work, across its lines."""
        table = self.table
        rows = np.array([line.row for line in self.by_group[group]])
        rows = rows[np.lexsort((table.arrival[rows], -table.priority[rows]))]
        lines = [self.by_row[row] for row in rows[:count].tolist()]
        return itertools.islice(heapq.merge(*lines, key=order), count)

    def _row_of(self, work: Work | None) -> int:
        """Its row in the task table. The first task of a gang stands for the job."""
        return NO_ROW if work is None else self.pool.first_task(work).row

    def _open(self, key: Hashable, work: Work) -> Line:
        """Makes an empty line for work like this, and gives it a row."""
        if not self._vacant:
            self._add_rows()
        table = self.table
        row = self._vacant.pop()
        leaf = work.group.leaf
        first_task = self.pool.first_task(work)
        line = Line(work.group, key, row, bucket_of(leaf, first_task.shape.row))
        self.by_key[key] = line
        self.by_row[row] = line
        self.by_group.setdefault(work.group, {})[line] = None
        self.by_bucket[line.bucket] += 1

        setback = self.pool.holds.history.setbacks.get(work.id)
        table.waits_for[row] = AWAKE
        table.account[row] = leaf
        table.priority[row] = work.terms.priority
        table.urgency[row] = urgency(self.pool, work)
        table.barred_until[row] = setback.barred_until if setback else 0
        self._write_asks(table, row, work)
        return line

    def _add_rows(self) -> None:
        """Doubles the table."""
        table = self.table
        before = len(table.length)
        after = 2 * before + 8
        self._table = resized(table, after, table.total.shape[1])
        self.table = self._table
        self._vacant += reversed(range(before, after))  # so that the lowest is taken first

    def _follow_head(self, line: Line) -> None:
        """Describes a line's new first work, after the old has left. A line that has none is closed."""
        if len(line):
            self.describe_head(line)
        else:
            self._close(line)

    def _close(self, line: Line) -> None:
        self.count_wanted()  # before its row and its group's account can go to others
        table = self.table
        table.waits_for[line.row] = VACANT
        table.in_pass[line.row] = False  # so that it loses any turn that it has in this pass
        self._vacant.append(line.row)
        self.by_bucket[line.bucket] -= 1
        del self.by_key[line.key]
        del self.by_row[line.row]
        unlist(self.by_group, line.group, line)

    def _note_length(self, line: Line, more: int) -> None:
        """The line has grown by so much, or shrunk."""
        self._table.length[line.row] = len(line)
        self._uncounted[line] += more

    def _write_asks(self, table: LineTable, row: int, work: Work) -> None:
        """Writes what the work asks for in all, and the least that any of its tasks asks for in each column."""
        tasks = self.pool.tasks_of(work)
        total = self.pool.ask(tasks)
        table.total[row] = total
        if len(tasks) > 1:
            table.least[row] = np.min([self.pool.room.ask(task.shape) for task in one_of_each(tasks)], axis=0)
        else:
            table.least[row] = total
