"""Remembers why nothing more could be rented for each line, so that it gets no other look until that has changed.

A line is parked behind an obstacle, which has a level, such as what is left under a ceiling. It is worth a look once
the level is at least what the line needs, once the line itself has changed, or once it has been tried again, which
stands for all other changes. This is only a cache.
"""

from collections.abc import Callable, Hashable

import numpy as np

from allotd.engine.queue.lines import Line, Lines
from allotd.kernels.queue.lines import HEADROOM, NEW_QUOTA, VACANT
from allotd.kernels.rows import Floats, Ints
from allotd.state.labels import Mask
from allotd.state.work import Task

_NOT_PARKED = 0
_MOST_OBSTACLES = 10_000


class Parking:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.forget()

    def forget(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._levels: list[Callable[[], float]] = [lambda: np.inf]  # by the obstacle's number
        self._obstacles: Ints = np.zeros(0, np.int64)  # by line, as are the next three
        self._needs: Floats = np.zeros(0)
        self._is_firm: Mask = np.zeros(0, np.bool_)
        self._seen: Ints = np.zeros((3, 0), np.int64)  # its last try, its length and its first work's age

    def park(
        self, line: Line, obstacle: Hashable, level: Callable[[], float], need: float, *, firm: bool = False
    ) -> None:
        """`level` must be the same for equal obstacles. If `firm`, only that can help, so tries do not count."""
        if obstacle not in self._numbers:
            self._numbers[obstacle] = len(self._levels)
            self._levels.append(level)
        table = self._lines.table
        row = line.row
        self._obstacles[row] = self._numbers[obstacle]
        self._needs[row] = need
        self._is_firm[row] = firm and isinstance(line.head, Task)  # a gang may be resized
        self._seen[:, row] = table.tried[row], table.length[row], table.arrival[row]

    def worth_a_look(self) -> Ints:
        """The rows of those lines. One that waits for its quota is left out, since the backlog follows that."""
        table = self._lines.table
        if len(self._levels) > _MOST_OBSTACLES + 2 * len(self._lines.by_row):
            self.forget()
        more = len(table.length) - len(self._needs)
        if more:
            self._obstacles = np.pad(self._obstacles, (0, more))
            self._needs = np.pad(self._needs, (0, more))
            self._is_firm = np.pad(self._is_firm, (0, more))
            self._seen = np.pad(self._seen, ((0, 0), (0, more)))
        waits_for = table.waits_for
        rows = np.flatnonzero((waits_for != VACANT) & (waits_for != NEW_QUOTA) & (waits_for != HEADROOM))
        tried, length, arrival = self._seen[:, rows]
        was_tried = (tried != table.tried[rows]) & ~self._is_firm[rows]
        has_changed = was_tried | (length != table.length[rows]) | (arrival != table.arrival[rows])
        self._obstacles[rows[has_changed]] = _NOT_PARKED
        obstacles = self._obstacles[rows]
        levels = np.zeros(len(self._levels))
        for number in np.flatnonzero(np.bincount(obstacles)).tolist():
            levels[number] = self._levels[number]()
        found: Ints = rows[self._needs[rows] <= levels[obstacles]]
        return found
