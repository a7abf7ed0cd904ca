"""What the scan remembers, and which of its views serves each request. See kernels/fit/best.py."""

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
_USUAL_BLOCKS = 4


class Views(dict[object, Ints]):
    nbytes = 0


class Scan:
    """Finds the best host for one request, through a view that it shares for as long as that is quicker."""

    def __init__(self, views: Views, tables: Tables, fences: int, ask: Ints, filter: Filter, wider: Filter) -> None:
        self._views, self._tables, self._fences, self._query = views, tables, fences, Query(ask, filter.bias)
        self.filter, self._wasted, self._last_seen = filter, 0, 0
        self.witness: int | None = None
        self._use_view(_less_than(ask), wider)

    def best_among(self, bias: Ints) -> int:
        """For a bias that is nowhere below the filter's."""
        return bound(best_host, self._tables, self._view, self._viewed, Query(self._query.ask, bias), True, NO_RULES)()

    def best_afresh(self, bias: Ints, fences: int) -> int:
        """For any bias. It looks at every host."""
        query = Query(self._query.ask, bias)
        return bound(
            best_host, self._tables, new_view(self._tables, fences, bias.min()), query, query, False, NO_RULES
        )()

    def review(self) -> None:
        """Call after each scan, while it shares. A view of its own would have had to look at what changed meanwhile."""
        seen = self._tables.log.item(0)
        extra = self._view.item(BLOCKS_SCANNED) - _USUAL_BLOCKS - (seen - self._last_seen) // BLOCK
        self._wasted, self._last_seen = max(self._wasted + extra, 0), seen
        if self._wasted > _BLOCKS_WASTED:
            self._use_view(self._query.ask, self.filter)

    def _use_view(self, ask: Ints, filter: Filter) -> None:
        key = ask.tobytes(), filter.key, self._fences
        if (view := self._views.get(key)) is None:
            view = self._views[key] = new_view(self._tables, self._fences, filter.floor)
            self._views.nbytes += view.nbytes
        view[LEAST_BIAS] = filter.floor  # the hosts that changed it are in the log
        self._view, self._viewed = view, Query(ask, filter.bias)
        self.is_shared = filter is not self.filter or ask is not self._query.ask
        self.best = bound(best_host, self._tables, view, self._viewed, self._query, self.is_shared, like=(NO_RULES,))


def _less_than(ask: Ints) -> Ints:
    """An ask with no higher key on any host. Ports do not count in a key, and GPUs strand least when taken alone."""
    if not (ask[PORTS] or (ask[GPU] and not ask[SPLIT])):
        return ask
    less = np.zeros_like(ask) if ask[GPU] and not ask[SPLIT] else ask.copy()
    less[GPU], less[PORTS] = ask[GPU], 0
    return less
