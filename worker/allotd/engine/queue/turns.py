"""The order in which waiting work has its turns, in one pass after another.

kernels/queue/turns.py ranks the groups, and kernels/queue/agenda.py orders each group's work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.queue.lines import Line, Lines
from allotd.kernels.compiler import bound
from allotd.kernels.queue import agenda as work_order
from allotd.kernels.queue import turns as group_order
from allotd.kernels.queue.agenda import NO_ARRIVAL, Agenda
from allotd.kernels.queue.turns import NOBODY, TurnTable
from allotd.kernels.rows import Ints, stacked
from allotd.state.caches import ACCOUNTS, COLUMNS, depends_on
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.work import Job, Task, Work

_NO_LEAVES: Ints = np.zeros(0, np.int64)


def compare_ranks(pool: Pool, group: Group, counted: Mask) -> Ints:
    """By leaf that runs preemptible work: 1 if the group's own work ranks before it, -1 if after, and else 0."""
    accounts = pool.groups.accounts.table
    table = group_order.new_table(len(accounts.used), 0)._replace(
        totals=pool.totals(), counted=counted.astype(np.int64), columns=np.zeros(len(counted), np.int64)
    )
    table.clock[:] = pool.time, pool.policy.half_life
    leads = np.zeros(len(accounts.used), np.int64)
    bound(group_order.compare, table, accounts, group.leaf, leads)()
    return leads


class _ByAccount(NamedTuple):
    table: TurnTable
    first_arrival: Ints
    heap_start: Ints
    heap_size: Ints


class Turns:
    def __init__(self, pool: Pool, lines: Lines) -> None:
        self.pool = pool
        self.leaf = NOBODY  # the one whose turn it is
        self.number = 0  # of the last turn that was served; 0 until the round's turns begin
        self._lines = lines
        self._arrived: list[Work] = []  # in this round
        self._arrivals: Ints = np.zeros((0, work_order.ARRIVAL_COLUMNS), np.int64)  # likewise, with room for more
        self._leaves_with_arrivals = _NO_LEAVES

    @depends_on(ACCOUNTS)
    def _by_account(self) -> _ByAccount:
        accounts, columns = self.pool.groups.accounts.table.used.shape
        table = group_order.new_table(accounts, columns)
        return _ByAccount(table, np.full(accounts, NO_ARRIVAL), *np.zeros((2, accounts), np.int64))

    @property
    def table(self) -> TurnTable:
        return self._by_account.table

    @property
    def has_arrivals(self) -> bool:
        """Whether any arrival has yet to have its turn."""
        leaves = self._leaves_with_arrivals
        if len(leaves):
            count = work_order.keep_leaves_with_arrivals(self._by_account.first_arrival, leaves)
            self._leaves_with_arrivals = leaves[:count]
        return len(self._leaves_with_arrivals) > 0

    def add_tasks(self, tasks: Sequence[Task]) -> None:
        """Gives turns to tasks that have arrived, and that are in no gang and no line."""
        rows = rows_of(tasks)
        self._add(tasks, rows, self.pool.table.columns.arrival[rows], self.pool.table.asks(rows))

    def add_jobs(self, jobs: Sequence[Job]) -> None:
        """Gives turns to jobs that have arrived, and that are in no line."""
        rows = np.array([self._lines.link_gang(job) for job in jobs])
        asks = stacked([self.pool.ask(self.pool.tasks_of(job)) for job in jobs])
        self._add(jobs, rows, np.array([job.arrival for job in jobs]), asks)

    def begin_pass(self, rows: Ints, *, with_arrivals: bool) -> None:
        """Ranks the groups, and orders the work of each, for a pass over these lines and perhaps the arrivals."""
        self._begin_round()
        table, first_arrival, heap_start, heap_size = self._by_account
        accounts = self.pool.groups.accounts.table
        lines = self._lines.table
        leaves = lines.account[rows]
        if with_arrivals and self.has_arrivals:
            leaves = np.concatenate((leaves, self._leaves_with_arrivals))
        heaps = np.empty((len(rows), work_order.HEAP_COLUMNS), np.int64)
        self.agenda = Agenda(self._arrivals, heaps, first_arrival, heap_start, heap_size, with_arrivals)
        bound(work_order.list_lines, self.agenda, lines, rows, leaves)()
        self.leaf = bound(group_order.line_up, table, accounts, leaves)()

    def take(self) -> tuple[Work, Line | None] | None:
        """The work whose turn it is, with its line if it has one. Call `serve` if it is placed."""
        accounts = self.pool.groups.accounts.table
        lines = self._lines
        self.leaf, arrival, row = bound(work_order.take_turn, self.table, accounts, self.agenda, lines.table.in_pass)()
        if self.leaf == NOBODY:
            return None
        if arrival != NO_ARRIVAL:
            return self._arrived[arrival], None
        line = lines.by_row[row]
        return line.head, line

    def serve(self, line: Line | None, ask: Ints) -> None:
        """Ends the turn of work that was placed. If more is left in its `line`, that gets another turn in this pass."""
        if line:
            head = line.head
            bound(work_order.push_line, self.agenda, self.leaf, line.row, head.terms.priority, head.arrival)()
        self.number += 1
        accounts = self.pool.groups.accounts.table
        self.leaf = bound(group_order.serve, self.table, accounts, self.leaf, ask, 1, self.number)()

    def end_round(self) -> list[Work]:
        """Returns the arrivals that have not had their turn."""
        untried: list[Work] = []
        if self._arrived:
            indexes = np.empty(len(self._arrived), np.int64)
            first_arrival = self._by_account.first_arrival
            count = work_order.list_untried(self._arrivals, first_arrival, self._leaves_with_arrivals, indexes)
            untried = [self._arrived[index] for index in indexes[:count].tolist()]
        self._arrived = []
        self._leaves_with_arrivals = _NO_LEAVES
        self.number = 0
        return untried

    def _add(self, works: Sequence[Work], rows: Ints, arrivals: Ints, asks: Ints) -> None:
        """Lists arrivals under their leaves, by priority and age, and adds their asks to what their groups want."""
        self._begin_round()
        first = len(self._arrived)
        self._arrived += works
        if len(self._arrived) > len(self._arrivals):
            self._arrivals = np.pad(self._arrivals, ((0, len(self._arrived)), (0, 0)))

        columns = self.pool.table.columns
        leaves = columns.account[rows]
        priorities = columns.priority[rows]
        in_order = np.lexsort((arrivals, -priorities, leaves))
        work_order.describe_arrivals(self._arrivals, first, priorities, arrivals, leaves, rows)
        work_order.add_arrivals(self._arrivals, self._by_account.first_arrival, first, in_order)

        own_leaves = set(leaves.tolist())
        self._leaves_with_arrivals = np.array(list(own_leaves.union(self._leaves_with_arrivals.tolist())))
        self._lines.changed_leaves |= own_leaves  # so that the next round takes these arrivals out of what is wanted
        parents = self.pool.groups.accounts.table.parent
        group_order.want_each(self.table.wanted, parents, leaves, asks, np.ones(len(asks), np.int64))

    def _begin_round(self) -> None:
        """On a round's first call, notes the time, the pool's size and what the lines want, on which groups are ranked.

        For the rest of the round, what is wanted changes only by what arrives and what is served.
        """
        if self.number:
            return
        pool = self.pool
        lines = self._lines
        table = self._table_with_all_wanted
        self.number = pool.turn
        table.clock[:] = pool.time, pool.policy.half_life
        table.totals[:] = pool.totals()
        wanted = lines.count_wanted()
        changed = np.fromiter(lines.changed_leaves, np.int64)
        group_order.copy_lineages(wanted, table.wanted, pool.groups.accounts.table.parent, changed)
        lines.changed_leaves.clear()

    @depends_on(ACCOUNTS, COLUMNS, "pool.groups.accounts.vacated")
    def _table_with_all_wanted(self) -> TurnTable:
        """Copying only the leaves that have changed will not do once a leaf may have other groups above it."""
        self.table.wanted[:] = self._lines.count_wanted()
        return self.table
