"""One pass over some waiting work, in the order in which it has its turn."""

import bisect
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from allotd.engine.queue.lines import Line, Lines, order
from allotd.kernels.compiler import bound
from allotd.kernels.queue import turns as kernel
from allotd.kernels.queue.sift import NO_LINE, chain
from allotd.kernels.queue.turns import NOBODY, TurnTable
from allotd.kernels.rows import Ints
from allotd.state.pool import Pool
from allotd.state.work import Work

# Of a group's lines, one pass takes this many, or this share; it ends when those are done.
_FEWEST_LINES, _SHARE_OF_LINES = 256, 16
_FEW_LINES = 8  # are sorted sooner without NumPy


class Turns:
    """Iterating gives each piece of work once, with its line if it has one. Call `served` when it has been placed."""

    def __init__(self, pool: Pool, lines: Lines) -> None:
        self._pool, self._lines = pool, lines
        self.arrivals: dict[int, list[Work]] = {}  # work that is in no line, by account, the first to be tried last
        self._woken: dict[int, list[tuple[int, Line | None]]] = {}  # likewise; None ends the pass
        self._leaf, self._turn, self._made_for = NOBODY, 0, [object(), object()]

    def add(self, arrivals: list[Work]) -> None:
        added: dict[int, list[Work]] = {}
        for work in reversed(arrivals):
            added.setdefault(work.group.leaf, []).append(work)
        for account, works in added.items():
            works += self.arrivals.get(account, ())
            works.sort(key=order, reverse=True)
        self.arrivals |= added

    def line_up(self, rows: Ints) -> None:
        """Begin a pass over these lines and the arrivals."""
        pool = self._pool
        self._follow_pool()
        self.arrivals = {account: works for account, works in self.arrivals.items() if works}
        accounts, with_arrivals = self._lines.table.account[rows], np.fromiter(self.arrivals, np.int64)
        self._first_line[with_arrivals] = NO_LINE
        chain(rows, accounts, self._first_line, self._next_line)
        self._woken.clear()
        self._turn = max(self._turn, pool.turn)
        self._leaf = self._line_up(np.concatenate((accounts, with_arrivals)))

    def __iter__(self) -> Iterator[tuple[Work, Line | None]]:
        arrivals, woken = self.arrivals, self._woken
        while (leaf := self._leaf) != NOBODY:
            new, lines = arrivals.get(leaf), woken.get(leaf)
            if lines is None:
                lines = woken[leaf] = self._lines_of(leaf)
            if lines and not (new and order(new[-1]) < -lines[-1][0]):
                if (line := lines.pop()[1]) is None:
                    return
                if len(line):
                    yield line.head, line
            elif new:
                yield new.pop(), None
            else:
                self._leaf = self._drop(leaf)

    def served(self, line: Line | None) -> None:
        """`line` is that of the work, if more is left in it."""
        if line:
            bisect.insort(self._woken[self._leaf], (-order(line.head), line), key=itemgetter(0))
        self._turn += 1
        self._leaf = self._serve(self._leaf, self._turn)

    def end_round(self) -> list[Work]:
        """Returns the arrivals that have not had their turn."""
        left, self.arrivals, self._turn = [work for works in self.arrivals.values() for work in works], {}, 0
        return left

    def _lines_of(self, leaf: int) -> list[tuple[int, Line | None]]:
        rows, row = [], self._first_line.item(leaf)
        while row != NO_LINE:
            if (line := self._lines.by_row.get(row)) and line.group.leaf == leaf:
                rows.append(row)
            row = self._next_line.item(row)
        most = max(_FEWEST_LINES, len(rows) // _SHARE_OF_LINES)
        lines = map(self._lines.by_row.__getitem__, rows) if len(rows) <= _FEW_LINES else self._lines.first(rows, most)
        listed: list[tuple[int, Line | None]] = [(-order(line.head), line) for line in lines]
        listed.sort(key=itemgetter(0))
        return [(listed[0][0] - 1, None), *listed] if len(rows) > most else listed

    def _follow_pool(self) -> None:
        pool, accounts, lines = self._pool, self._pool.groups.accounts.table, self._lines.table
        if self._made_for[0] is not accounts or self._made_for[1] is not lines:
            self._made_for, size = [accounts, lines], len(accounts.parent)
            totals, by_account = np.zeros(accounts.used.shape[1]), np.zeros((6, size + 1), np.int64)
            self._table = TurnTable._make((totals, *by_account, np.zeros(size)))
            self._first_line, self._next_line = np.zeros(size, np.int64), np.zeros(len(lines.tried), np.int64)
            self._line_up = bound(kernel.line_up, self._table, accounts, like=(accounts.turn,))
            self._serve = bound(kernel.serve, self._table, accounts, like=(0, 0))
            self._drop = bound(kernel.drop, self._table, accounts, like=(0,))
        self._table.totals[:] = 0
        for resource, total in pool.hosts.totals.items():
            self._table.totals[pool.room.columns[resource]] = total
