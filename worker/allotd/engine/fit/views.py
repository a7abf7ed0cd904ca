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
from allotd.kernels.rows import CPU, GPU, MEMORY, PORTS, SPLIT, Ints

NO_RULES = RuleTable(np.zeros((0, 0), np.int64), np.zeros((0, 0), np.int64), np.zeros((0, 0, 0), np.int64))
_BLOCKS_WASTED = 500  # by a request that shares a view, before it gets its own
_USUAL_BLOCKS = 4
_CPU_UNIT = 125  # so that the usual requests, from an eighth of a cpu up, are powers of two
_FIELDS = struct.Struct("7q")  # of a request in kernels/streak.py


class Views(dict[object, tuple[int, Ints]]):
    def __init__(self, most_bytes: int) -> None:
        self.shelf = Shelf(most_bytes)
        self.beside_gpus: tuple[float, float] | None = None  # the cpu and memory of all the hosts that have any


class Scan:
    """Finds the best host for one request, through a view that it shares for as long as that is quicker."""

    def __init__(self, views: Views, tables: Tables, fences: int, ask: Ints, filter: Filter, wider: Filter) -> None:
        self._views, self.tables, self._fences, self.query = views, tables, fences, Query(ask, filter.bias)
        self.filter, self._wasted, self._last_seen = filter, 0, 0
        self.witness: int | None = None
        self._use_view(_less_than(ask, views, tables), wider)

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


def _less_than(ask: Ints, views: Views, tables: Tables) -> Ints:
    """An ask with no higher key on any host, to which others round down as well.

    Ports do not count in a key. The less is taken with a GPU, the fewer others are stranded, and that turns on cpu
    or on memory: whichever the ask has the larger share of.
    """
    if not (ask[PORTS] or (ask[GPU] and not ask[SPLIT])):
        return ask
    less = ask.copy()
    if ask[GPU] and not ask[SPLIT]:
        views.beside_gpus = cpu, memory = views.beside_gpus or _beside_gpus(tables.capacity)
        column, unit = (CPU, _CPU_UNIT) if ask.item(CPU) * memory >= ask.item(MEMORY) * cpu else (MEMORY, 1)
        less[CPU:] = 0
        less[GPU], less[column] = ask[GPU], unit * (1 << (ask.item(column) // unit).bit_length() >> 1)
    less[PORTS] = 0
    return less


def _beside_gpus(capacity: Ints) -> tuple[float, float]:
    cpu, memory = capacity[capacity[:, GPU] > 0, CPU : MEMORY + 1].sum(axis=0, dtype=np.float64).tolist()
    return cpu, memory
