"""What the scan remembers for each shape, as the rows of one table."""

from collections.abc import Hashable

import numpy as np

from allotd.engine.fit.bias import Filter
from allotd.engine.fit.scoring import Scorer
from allotd.kernels.fit import scan
from allotd.kernels.rows import Ints

CACHE_BYTES = 96 << 20  # for views, and again for filters
MOST_ENTRIES = 4096
SCRATCH = 0  # the row for a scan that is not remembered


class View:
    __slots__ = ("filter", "memory", "scorer", "witness")

    def __init__(self, scorer: Scorer, filter: Filter, table: Ints, row: int) -> None:
        self.scorer, self.filter = scorer, filter
        self.memory: Ints = table[row]
        self.witness: int | None = None


class Views:
    """When the table is full it starts again, so a view is good only until the next is opened."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, View] = {}
        self.table: Ints = np.empty((0, 0), np.int64)

    def clear(self) -> None:
        self.by_key.clear()

    def table_for(self, scorer: Scorer) -> Ints:
        if self.table.shape[1] != scorer.view_length:
            rows = min(MOST_ENTRIES, CACHE_BYTES // (8 * scorer.view_length))
            self.table = np.empty((max(rows, 2), scorer.view_length), np.int64)
            self.clear()
        return self.table

    def open(self, key: Hashable, scorer: Scorer, filter: Filter, ask: Ints, fences: int) -> View:
        table = self.table_for(scorer)
        if len(self.by_key) + 1 == len(table):
            self.clear()
        view = self.by_key[key] = View(scorer, filter, table, len(self.by_key) + 1)
        scan.open_view(view.memory, ask, fences, filter.floor)
        return view
