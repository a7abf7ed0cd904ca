"""The order in which waiting work has its turns, in one pass after another.

A turn goes to the group that ranks first, and there to the work with the highest priority, and then the oldest. That
work is an arrival, or the first in a line. The groups are ranked again after each placement.

The order is kept in arrays, so that the placement loop can follow it too: the groups' in a `TurnTable`, and that of
each group's work in an `Agenda`. A group's own work is listed under its leaf, which is a row in the table of accounts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.queue.lines import Line, Lines
from allotd.kernels.compiler import bound
from allotd.kernels.queue import agenda as work_order
from allotd.kernels.queue import turns as group_order
from allotd.kernels.queue.agenda import NO_ARRIVAL, Agenda, Arrivals
from allotd.kernels.queue.turns import HALF_LIFE, NOBODY, NOW, TurnTable
from allotd.kernels.rows import Ints, stacked
from allotd.state.caches import ACCOUNTS, COLUMNS, HOSTS, depends_on
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.work import Job, Task, Work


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


class _Order(NamedTuple):
    groups: TurnTable
    arrivals: Arrivals
    heap_start: Ints  # these two are for each pass's agenda
    heap_size: Ints


class Turns:
    """In a round: add arrivals and begin a pass, take turns until it is over, and so on; then end the round."""

    table: TurnTable  # set as a round's turns begin
    agenda: Agenda  # set as a pass begins

    def __init__(self, pool: Pool, lines: Lines) -> None:
        self.pool = pool
        self.leaf = NOBODY  # of the group that ranks first; NOBODY once the pass is over
        self.number = 0  # of the last turn that was served; 0 until the round's turns begin
        self._lines = lines
        self._arrived: list[Work] = []  # in this round, in the order of their entries in the arrays
        self._arrived_by_group: dict[Group, list[Work]] = {}  # the first so many of them, once anybody asks
        self._grouped = 0

    @depends_on(ACCOUNTS)
    def _order(self) -> _Order:
        accounts, columns = self.pool.groups.accounts.table.used.shape
        arrivals = Arrivals(
            entries=np.zeros((0, work_order.ARRIVAL_COLUMNS), np.int64),
            first=np.full(accounts, NO_ARRIVAL),
            leaves=np.zeros(accounts + 1, np.int64),
        )
        heap_start = np.zeros(accounts, np.int64)
        heap_size = np.zeros(accounts, np.int64)
        return _Order(group_order.new_table(accounts, columns), arrivals, heap_start, heap_size)

    @property
    def has_arrivals(self) -> bool:
        """Whether any arrival has yet to have its turn."""
        return bool(self._arrived) and bound(work_order.count_leaves, self._order.arrivals)() > 0

    @property
    def first_group_has_work(self) -> bool:
        """Whether the group that ranks first has any left in this pass."""
        in_pass = self._lines.table.in_pass
        return self.leaf != NOBODY and bound(work_order.has_work, self.agenda, in_pass, self.leaf)()

    def arrived_in(self, group: Group) -> list[Work]:
        """The group's own arrivals of this round, whether they have had their turn or not."""
        for work in self._arrived[self._grouped :]:
            self._arrived_by_group.setdefault(work.group, []).append(work)
        self._grouped = len(self._arrived)
        return self._arrived_by_group.get(group, [])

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
        if not self.number:
            self._begin_round()
        order = self._order
        heaps = np.empty((len(rows), work_order.HEAP_COLUMNS), np.int64)
        self.agenda = Agenda(order.arrivals, with_arrivals, heaps, order.heap_start, order.heap_size)
        accounts = self.pool.groups.accounts.table
        lines = self._lines.table
        scratch = np.empty(len(rows) + len(self._arrived), np.int64)
        self.leaf = bound(work_order.begin_pass, self.table, accounts, self.agenda, lines, rows, scratch)()

    def take(self) -> tuple[Work, Line | None] | None:
        """The work whose turn it is, with its line if it has one. Call `serve` if it is placed."""
        if self.leaf == NOBODY:
            return None
        in_pass = self._lines.table.in_pass
        self.leaf, arrival, row = bound(work_order.take_turn_in_leaf, self.agenda, in_pass, self.leaf)()
        if self.leaf == NOBODY:  # that group has nothing left, so the turn goes to another
            accounts = self.pool.groups.accounts.table
            self.leaf, arrival, row = bound(work_order.take_turn, self.table, accounts, self.agenda, in_pass)()
        if self.leaf == NOBODY:
            return None
        if arrival != NO_ARRIVAL:
            return self._arrived[arrival], None
        line = self._lines.by_row[row]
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
            count = bound(work_order.list_untried, self._order.arrivals, indexes)()
            untried = [self._arrived[index] for index in indexes[:count].tolist()]
        self._arrived = []
        self._arrived_by_group = {}
        self._grouped = 0
        self.number = 0
        return untried

    def _add(self, works: Sequence[Work], rows: Ints, ages: Ints, asks: Ints) -> None:
        """Lists arrivals under their leaves, by priority and age, and adds their asks to what their groups want.

        The arrays have an item for each: the row of its first task, its `arrival`, and what it asks for in all.
        """
        if not self.number:
            self._begin_round()
        start = len(self._arrived)
        self._arrived += works
        arrivals = self._arrivals_with_room_for(len(self._arrived))

        columns = self.pool.table.columns
        leaves = columns.account[rows]
        priorities = columns.priority[rows]
        in_order = np.lexsort((ages, -priorities, leaves))
        bound(work_order.add_arrivals, arrivals, start, rows, leaves, priorities, ages, in_order)()

        group_order.want_one_each(self.table.wanted, self.pool.groups.accounts.table.parent, leaves, asks)
        self._lines.changed_leaves.update(leaves.tolist())  # so that the next round takes these asks out again

    def _arrivals_with_room_for(self, count: int) -> Arrivals:
        arrivals = self._order.arrivals
        if count > len(arrivals.entries):
            arrivals = arrivals._replace(entries=np.pad(arrivals.entries, ((0, count), (0, 0))))
            self._order = self._order._replace(arrivals=arrivals)
        return arrivals

    def _begin_round(self) -> None:
        """Notes the time and what the lines want, on which groups are ranked.

        For the rest of the round, what is wanted changes only by what arrives and what is served.
        """
        pool = self.pool
        lines = self._lines
        self.number = pool.turn
        self.table = self._table_for_this_pool
        self.table.clock[NOW] = pool.time
        self.table.clock[HALF_LIFE] = pool.policy.half_life

        wanted = lines.count_wanted()
        changed = np.fromiter(lines.changed_leaves, np.int64, len(lines.changed_leaves))
        group_order.copy_lineages(wanted, self.table.wanted, pool.groups.accounts.table.parent, changed)
        lines.changed_leaves.clear()

    @depends_on(ACCOUNTS, COLUMNS, HOSTS, "pool.groups.accounts.vacated")
    def _table_for_this_pool(self) -> TurnTable:
        """The groups' table, with the pool's size and all that is wanted written anew.

        Copying only the leaves that have changed will not do once a leaf may have other groups above it.
        """
        table = self._order.groups
        table.totals[:] = self.pool.totals()
        table.wanted[:] = self._lines.count_wanted()
        return table
