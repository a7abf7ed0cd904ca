"""Fills the index that kernels/fit/best.py searches, with a row for each filter that is asked for."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from msgspec import structs

from allotd.engine.fit.bias import Eligibility, Filter
from allotd.engine.fit.scoring import Scorer
from allotd.engine.plugins import Plugins
from allotd.kernels.compiler import bound
from allotd.kernels.fit.best import ONE_OFF, HostIndex, find_host
from allotd.kernels.fit.rules import RuleTable
from allotd.kernels.rows import Ints
from allotd.messages.commands import Request
from allotd.state.hosts import HostTable

NO_RULES = RuleTable(np.zeros((0, 0), np.int64), np.zeros((0, 0), np.int64), np.zeros((0, 0, 0), np.int64))
_BIAS_BYTES = 32 << 20
_LEAST_FILTERS = 128
_MOST_FILTERS = 4_096


class Indexer:
    """One strategy's index, for the hosts as they are now.

    When hosts change, a filter is made again and takes the row that it had. The scorer's views then still hold, since
    only the hosts that changed have another bias, and those are in the log.
    """

    def __init__(self, hosts: HostTable, plugins: Plugins, scorer: Scorer) -> None:
        self.scorer = scorer
        self._hosts = hosts
        self._plugins = plugins
        self._has_plugins = plugins.are_any
        self._row_count = min(max(_BIAS_BYTES // (8 * hosts.slots), _LEAST_FILTERS), _MOST_FILTERS)
        if self._has_plugins and scorer.filter_rows:  # a plug-in's verdict on one host may depend on another
            scorer.drop_views()
        self._begin_index()

    def filter(self, request: Request, who: Eligibility) -> Filter:
        """The filter for a request, which is made if it is new. Making one may replace the index."""
        key = (request, who) if self._has_plugins else (request.require, request.prefer, request.tolerate, who)
        return self._filters.get(key) or self._add_filter(key, request, who)

    def _add_filter(self, key: Hashable, request: Request, who: Eligibility) -> Filter:
        if len(self.scorer.filter_rows) + 3 > self._row_count:  # for this one, its wider one, and ONE_OFF
            self.scorer.drop_views()
            self._begin_index()
        wider = None  # the same without `require`. What the index has learnt for it bounds the keys of this one.
        if request.require and not (request.prefer or self._has_plugins):
            wider = self.filter(structs.replace(request, require=()), who)
        filter = Filter(self._hosts, self._plugins, request, who, self.scorer.weights)
        rows = self.scorer.filter_rows
        filter.row = rows.setdefault(key, ONE_OFF + 1 + len(rows))
        self.write_row(filter.row, filter.bias, filter.floor, (wider or filter).row)
        filter.bias = self.index.biases[filter.row]  # so that it is not kept twice
        self._filters[key] = filter
        return filter

    def write_row(self, row: int, bias: Ints, least_bias: int, wider_row: int) -> None:
        self.index.biases[row] = bias
        self.index.least_biases[row] = least_bias
        self.index.wider_filters[row] = wider_row

    def _begin_index(self) -> None:
        """Makes an index with no filters in it. Only the rows that come to be used take memory."""
        self.index = HostIndex(
            tables=self.scorer.tables,
            biases=np.empty((self._row_count, self._hosts.slots), np.int64),
            least_biases=np.empty(self._row_count, np.int64),
            wider_filters=np.empty(self._row_count, np.int64),
            views=self.scorer.views,
        )
        self.find_host = bound(find_host, self.index, like=(self.index.least_biases, 0, 0, NO_RULES))
        self.large_enough_hosts: dict[tuple[int, bytes], int] = {}  # by filter row and ask
        self._filters: dict[Hashable, Filter] = {}


class Scan(NamedTuple):
    """Finds the best host for one ask, by a bias other than its filter's."""

    indexer: Indexer
    filter: Filter
    ask: Ints
    fences: int

    def best_among(self, bias: Ints) -> int:
        """The best host's slot, or -1, by a bias that is nowhere below the filter's. That lets it skip most hosts."""
        if self.filter.bias.base is not self.indexer.index.biases:  # the index has been replaced since
            return self.best_afresh(bias)
        if bias is self.filter.bias:
            return self.indexer.find_host(self.ask, self.filter.row, self.fences, NO_RULES)
        self.indexer.write_row(ONE_OFF, bias, self.filter.floor, self.filter.row)
        return self.indexer.find_host(self.ask, ONE_OFF, self.fences, NO_RULES)

    def best_afresh(self, bias: Ints) -> int:
        """The best host's slot, or -1, by any bias. It looks at every host."""
        self.indexer.write_row(ONE_OFF, bias, bias.min(), ONE_OFF)
        return self.indexer.find_host(self.ask, ONE_OFF, self.fences, NO_RULES)
