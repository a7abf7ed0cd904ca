"""One pass over some waiting work, in the order in which it has its turn."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter, neg

import numpy as np

from allotd.engine.queue.lines import Line, Lines, order, place_of
from allotd.kernels.compiler import bound
from allotd.kernels.queue import turns as kernel
from allotd.kernels.queue.sift import NO_LINE, chain, unchain
from allotd.kernels.queue.turns import NOBODY
from allotd.kernels.rows import Ints, stacked
from allotd.kernels.streak import CLOSED
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task, Work

# Of a group's lines, one pass takes this many, or this share; it ends when those are done.
_FEWEST_LINES, _SHARE_OF_LINES = 256, 16


def compare_ranks(pool: Pool, group: Group, counted: Mask) -> Ints:
    """By leaf that runs preemptible work: 1 if the group's own work ranks before it, -1 if after, and else 0."""
    accounts = pool.groups.accounts.table
    table, leads = kernel.new_table(len(accounts.used), 0), np.zeros(len(accounts.used), np.int64)
    table = table._replace(
        totals=pool.totals(), counted=counted.astype(np.int64), columns=np.zeros(len(counted), np.int64)
    )
    table.clock[:] = pool.time, pool.policy.half_life
    bound(kernel.compare, table, accounts, group.leaf, leads)()
    return leads


class Turns:
    """Iterating gives each piece of work once, with its line if it has one. Call `served` when it has been placed."""

    def __init__(self, pool: Pool, lines: Lines) -> None:
        self._pool, self._lines = pool, lines
        self.arrivals: dict[int, list[Work]] = {}  # work that is in no line, by account, the first to be tried last
        self._woken: dict[int, list[tuple[int, Line | None]]] = {}  # likewise; None ends the pass
        self._in_pass = self.arrivals
        self._uncounted: list[tuple[int, list[Work]]] = []  # by leaf, arrivals not yet in what their groups want
        self.leaf, self.turn, self._next_line = NOBODY, 0, np.zeros(0, np.int64)
        self._accounts: object = None
        self._wanted_by: list[int] = []  # the leaves whose arrivals are in what their groups want
        self._opened: set[int] = set()  # to a streak: the leaves whose arrivals are as it knows them
        self.left: Ints = np.zeros(0, np.int64)  # by leaf, how many of those there are

    @property
    def has_arrivals(self) -> bool:
        """Whether this pass has any."""
        return bool(self._in_pass)

    def add(self, arrivals: list[Work]) -> None:
        if not arrivals:
            return
        added: dict[int, list[Work]] = defaultdict(list)
        for work in reversed(arrivals):
            added[work.group.leaf].append(work)
        self._uncounted += ((leaf, works.copy()) for leaf, works in added.items())
        for account, works in added.items():
            works += self.arrivals.get(account, ())
            works.sort(key=order, reverse=True)
            self.close(account)
        self.arrivals |= added

    def line_up(self, rows: Ints, *, with_arrivals: bool) -> None:
        """Begin a pass over these lines."""
        self._follow_pool()
        self.arrivals = {account: works for account, works in self.arrivals.items() if works}
        self._in_pass = self.arrivals if with_arrivals else {}
        accounts, new = self._lines.table.account[rows], np.fromiter(self._in_pass, np.int64)
        self.first_line[new] = NO_LINE
        chain(rows, accounts, self.first_line, self._next_line)
        self._woken.clear()
        self.leaf = self._line_up(np.concatenate((accounts, new)))

    def __iter__(self) -> Iterator[tuple[Work, Line | None]]:
        arrivals, woken = self._in_pass, self._woken
        while (leaf := self.leaf) != NOBODY:
            new, lines = arrivals.get(leaf), woken.get(leaf)
            if lines is None:
                lines = woken[leaf] = self._lines_of(leaf)
            if lines and not (new and order(new[-1]) < -lines[-1][0]):
                if (line := lines.pop()[1]) is None:
                    return
                if len(line):
                    yield line.head, line
            elif new:
                if leaf in self._opened:
                    self.left[leaf] -= 1
                    if not lines:
                        self.first_line[leaf] = NO_LINE
                yield new.pop(), None
            else:
                self.leaf = self._drop(leaf)

    def served(self, line: Line | None, ask: Ints) -> None:
        """`line` is that of the work, if more is left in it."""
        if line:
            bisect.insort(self._woken[self.leaf], (-order(line.head), line), key=itemgetter(0))
        self.turn += 1
        self.leaf = self._serve(self.leaf, ask, self.turn)

    def open(self, leaf: int) -> None:
        self.left[leaf] = len(self.arrivals[leaf])
        self._opened.add(leaf)

    def close(self, leaf: int) -> None:
        if leaf in self._opened:
            self.left[leaf] = CLOSED
            self._opened.remove(leaf)

    def skip_to(self, leaf: int, served: list[int]) -> list[Work]:
        """A streak has placed the next arrival of each of these leaves. Returns those."""
        arrivals, self.leaf, self.turn = self.arrivals, leaf, self.turn + len(served)
        return [arrivals[each].pop() for each in served]

    def end_round(self) -> list[Work]:
        """Returns the arrivals that have not had their turn."""
        left, self.arrivals, self.turn = [work for works in self.arrivals.values() for work in works], {}, 0
        self._uncounted = []
        if self._opened:
            self.left[list(self._opened)] = CLOSED
            self._opened.clear()
        return left

    def _lines_of(self, leaf: int) -> list[tuple[int, Line | None]]:
        lines, table = self._lines, self._lines.table
        if (first := self.first_line.item(leaf)) == NO_LINE:
            return []
        if self._next_line.item(first) == NO_LINE:  # the usual case, which needs no sorting
            line = lines.by_row.get(first)
            return [(-order(line.head), line)] if line and line.group.leaf == leaf else []
        count = unchain(self.first_line, self._next_line, table.account, table.length, leaf, self._rows)
        most = max(_FEWEST_LINES, count // _SHARE_OF_LINES)
        rows = lines.in_order(self._rows[:count])[:most][::-1]
        places = map(neg, map(place_of, table.priority[rows].tolist(), table.arrival[rows].tolist()))
        listed = list[tuple[int, Line | None]](zip(places, map(lines.by_row.__getitem__, rows.tolist()), strict=True))
        return [(listed[0][0] - 1, None), *listed] if count > most else listed

    def _follow_pool(self) -> None:
        pool, accounts, lines = self._pool, self._pool.groups.accounts.table, self._lines.table
        if self._accounts is not accounts:
            self._accounts, self.table = accounts, kernel.new_table(*accounts.used.shape)
            self.first_line = np.zeros(len(accounts.parent), np.int64)
            self.left = np.full(len(accounts.parent), CLOSED)
            self._line_up = bound(kernel.line_up, self.table, accounts, like=(accounts.turn,))
            self._serve = bound(kernel.serve, self.table, accounts, like=(0, accounts.turn, 0))
            self._drop = bound(kernel.drop, self.table, accounts, like=(0,))
        if len(self._next_line) < len(lines.tried):
            self._next_line, self._rows = np.zeros((2, len(lines.tried)), np.int64)
        if not self.turn:  # the round's first pass
            table, self.turn = self.table, pool.turn
            self._lines.follow_columns()
            table.clock[:], table.totals[:] = (pool.time, pool.policy.half_life), pool.totals()
            self._lines.copy_wanted(table.wanted, self._wanted_by)
            self._wanted_by.clear()
        if uncounted := self._uncounted:
            ask, layout = pool.ask, pool.room.layout
            asks = [
                work.shape.packed if type(work) is Task and work.shape.layout == layout else ask(pool.tasks_of(work))
                for _, works in uncounted
                for work in works
            ]
            leaves = np.array([leaf for leaf, _ in uncounted]).repeat([len(works) for _, works in uncounted])
            kernel.want_each(self.table.wanted, accounts.parent, leaves, stacked(asks), np.ones(len(asks), np.int64))
            self._wanted_by += (leaf for leaf, _ in uncounted)
            self._uncounted = []
