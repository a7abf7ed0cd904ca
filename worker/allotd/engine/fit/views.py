"""What the scan remembers, and which of its views serves each request. See kernels/fit/best.py."""

import struct

import numpy as np

from allotd.engine.fit.bias import Filter
from allotd.engine.fit.shelf import OFF_THE_SHELF, Shelf
from allotd.kernels.compiler import bound
from allotd.kernels.fit.best import BLOCKS_SCANNED, LEAST_BIAS, Query, best_host, new_view
from allotd.kernels.fit.recency import BLOCK
from allotd.kernels.fit.rules import RuleTable
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import GPU, PORTS, SPLIT, Ints

NO_RULES = RuleTable(np.zeros((0, 0), np.int64), np.zeros((0, 0), np.int64), np.zeros((0, 0, 0), np.int64))
_BLOCKS_WASTED = 500  # by a request that shares a view, before it gets its own
_USUAL_BLOCKS = 4
_FIELDS = struct.Struct("7q")  # of a request in kernels/streak.py


class Views(dict[object, tuple[int, Ints]]):
    def __init__(self, most_bytes: int) -> None:
        self.shelf = Shelf(most_bytes)


class Scan:
    """Finds the best host for one request, through a view that it shares for as long as that is quicker."""

    def __init__(self, views: Views, tables: Tables, fences: int, ask: Ints, filter: Filter, wider: Filter) -> None:
        self._views, self.tables, self._fences, self.query = views, tables, fences, Query(ask, filter.bias)
        self.filter, self._wasted, self._last_seen = filter, 0, 0
        self.witness: int | None = None
        self._use_view(_less_than(ask), wider)

    @property
    def blocks_scanned(self) -> int:
        return self._view.item(BLOCKS_SCANNED)

    def best_among(self, bias: Ints) -> int:
        """For a bias that is nowhere below the filter's."""
        return bound(best_host, self.tables, self._view, self.viewed, Query(self.query.ask, bias), True, NO_RULES)()

    def best_afresh(self, bias: Ints, fences: int) -> int:
        """For any bias. It looks at every host."""
        query, view = Query(self.query.ask, bias), new_view(self.tables, fences, bias.min())
        return bound(best_host, self.tables, view, query, query, False, NO_RULES)()

    def review(self, scans: int, blocks: int) -> None:
        """Call after scans, while it shares. A view of its own would have had to look at what changed meanwhile."""
        seen = self.tables.log.item(0)
        extra = blocks - scans * _USUAL_BLOCKS - (seen - self._last_seen) // BLOCK
        self._wasted, self._last_seen = max(self._wasted + extra, 0), seen
        if self._wasted > _BLOCKS_WASTED:
            self._use_view(self.query.ask, self.filter)

    def _use_view(self, ask: Ints, wider: Filter) -> None:
        key, views, filter = (ask.tobytes(), wider.key, self._fences), self._views, self.filter
        if key not in views:
            views[key] = views.shelf.keep(new_view(self.tables, self._fences, wider.floor))
        (row, self._view), self.viewed = views[key], Query(ask, wider.bias)
        self._view[LEAST_BIAS] = wider.floor  # the hosts that changed it are in the log
        self.is_shared = wider is not filter or ask is not self.query.ask
        self.best = bound(best_host, self.tables, self._view, self.viewed, self.query, self.is_shared, like=(NO_RULES,))
        wider_row = wider.row if wider.shelf is filter.shelf else OFF_THE_SHELF
        self.fields = _FIELDS.pack(row, filter.row, wider_row, filter.floor, self.is_shared, 0, 0)


def _less_than(ask: Ints) -> Ints:
    """An ask with no higher key on any host. Ports do not count in a key, and GPUs strand least when taken alone."""
    if not (ask[PORTS] or (ask[GPU] and not ask[SPLIT])):
        return ask
    less = np.zeros_like(ask) if ask[GPU] and not ask[SPLIT] else ask.copy()
    less[GPU], less[PORTS] = ask[GPU], 0
    return less
