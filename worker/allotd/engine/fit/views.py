"""What the scan remembers, and which of its views serves each request. See kernels/fit/best.py."""

from collections.abc import Callable

import numpy as np

from allotd.engine.fit.bias import Filter
from allotd.kernels.compiler import bound
from allotd.kernels.fit.best import BLOCKS_SCANNED, LEAST_BIAS, Query, best_host, new_view
from allotd.kernels.fit.recency import BLOCK
from allotd.kernels.fit.rules import RuleTable
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import GPU, PORTS, SPLIT, Ints

NO_RULES = RuleTable(np.zeros((0, 0), np.int64), np.zeros((0, 0), np.int64), np.zeros((0, 0, 0), np.int64))
_BLOCKS_WASTED = 500  # by a request that shares a view, before it gets its own


class Views(dict[object, Ints]):
    nbytes = 0

    def scan(
        self, tables: Tables, fences: int, viewed: tuple[Ints, Filter], query: Query
    ) -> tuple[Ints, Callable[[RuleTable], int]]:
        """The view of an ask under a filter, and a call that answers the query from it."""
        ask, filter = viewed
        key = ask.tobytes(), filter.key, fences
        if (view := self.get(key)) is None:
            view = self[key] = new_view(tables, fences, filter.floor)
            self.nbytes += view.nbytes
        view[LEAST_BIAS] = filter.floor  # the hosts that changed it are in the log
        is_narrower = query.bias is not filter.bias or query.ask.tobytes() != key[0]
        return view, bound(best_host, tables, view, Query(ask, filter.bias), query, is_narrower, like=(NO_RULES,))


class Scan:
    """Finds the best host for one request, through a view that it shares for as long as that is quicker."""

    __slots__ = (
        "_fences",
        "_last_seen",
        "_query",
        "_tables",
        "_view",
        "_views",
        "_wasted",
        "best",
        "filter",
        "is_shared",
        "witness",
    )

    def __init__(self, views: Views, tables: Tables, fences: int, ask: Ints, filter: Filter, wider: Filter) -> None:
        self._views, self._tables, self._fences, self._query = views, tables, fences, Query(ask, filter.bias)
        self.filter, self._wasted, self._last_seen = filter, 0, 0
        self.witness: int | None = None
        less = _less_than(ask)
        self.is_shared = wider is not filter or less is not ask
        self._view, self.best = views.scan(tables, fences, (less, wider), self._query)

    def best_among(self, bias: Ints) -> int:
        """For a bias that is nowhere below the filter's."""
        return bound(best_host, *self.best.args[:3], Query(self._query.ask, bias), True, NO_RULES)()

    def review(self) -> None:
        """Call after each scan, while it shares. A view of its own would have had to look at what changed meanwhile."""
        seen = self._tables.log.item(0)
        self._wasted = max(self._wasted + self._view.item(BLOCKS_SCANNED) - 4 - (seen - self._last_seen) // BLOCK, 0)
        self._last_seen = seen
        if self._wasted > _BLOCKS_WASTED:
            self.is_shared, own = False, (self._query.ask, self.filter)
            self._view, self.best = self._views.scan(self._tables, self._fences, own, self._query)


def scan_once(tables: Tables, fences: int, ask: Ints, bias: Ints) -> int:
    query = Query(ask, bias)
    return best_host(tables, new_view(tables, fences, bias.min()), query, query, False, NO_RULES)


def _less_than(ask: Ints) -> Ints:
    """An ask with no higher key on any host. Ports do not count in a key, and GPUs strand least when taken alone."""
    if ask[GPU] and not ask[SPLIT]:
        less = np.zeros_like(ask)
        less[GPU] = ask[GPU]
    elif ask[PORTS]:
        less = ask.copy()
        less[PORTS] = 0
    else:
        return ask
    return less
