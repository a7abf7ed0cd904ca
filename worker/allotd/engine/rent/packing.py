"""Packs kinds of task by their amounts: into room that is paid for already, and into the cheapest new hosts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.record import RoundRecord
from allotd.engine.rent.bins import Bins, charge, copies
from allotd.engine.rent.catalog import Catalog, Fit
from allotd.engine.reserve.enforce.set_aside import is_worth_joining
from allotd.kernels.rows import CPU, TASKS, Floats, Ints


class Demand(NamedTuple):
    """Like tasks that need room."""

    fit: Fit
    tasks: int
    most: Ints  # by template, how many one new host may take


class Lot(NamedTuple):
    """What goes on one host."""

    where: int  # the index of a template, or of a bin
    counts: list[int]  # of each demand


class _Shortcut(NamedTuple):
    """Choosing host by host can leave a small rest, when one larger host would have held the last few lots."""

    bill: int
    lots_before: int
    last_lot: Lot


class Packer:
    """Each choice takes the host that holds the most worth for its price. Of equals, the smallest empties soonest."""

    def __init__(self, record: RoundRecord, catalog: Catalog, demands: Sequence[Demand]) -> None:
        self._record = record
        self._catalog = catalog
        self._demands = demands
        self.left: Ints = np.array([demand.tasks for demand in demands], np.int64)
        self._worths: Floats = np.array([max(demand.fit.worth, 1e-9) for demand in demands])  # a host may be free
        self._order: list[int] = np.argsort(-self._worths, kind="stable").tolist()  # the largest are packed first

    def join(self, bins: Bins, prices: Ints, allowed: Ints) -> Iterator[Lot]:
        """Lots for the bins that are worth joining. `allowed` is by demand and bin, as `Demand.most` is."""
        own_prices = np.array([self._own_price(demand) for demand in self._demands])
        indexes = np.arange(len(prices))
        while len(indexes) and self.left.any():
            taken = self._fill(bins.some(indexes), allowed[:, indexes], self.left)
            joining = taken.sum(axis=0)
            is_worth_it = is_worth_joining(prices[indexes], bins.rows[indexes, TASKS], joining, own_prices @ taken)
            candidates = np.flatnonzero(is_worth_it & (joining > 0))
            if not len(candidates):
                return
            shares = prices[indexes] / np.maximum(bins.rows[indexes, TASKS] + joining, 1)
            for at in candidates[np.argsort(shares[candidates], kind="stable")].tolist():
                if (taken[:, at] > self.left).any():
                    break  # the other bins must be filled again, from what is left
                self.left -= taken[:, at]
                joining[at] = 0
                yield Lot(int(indexes[at]), taken[:, at].tolist())
            indexes = indexes[joining > 0]

    def rent(self, headroom: Ints) -> list[Lot]:
        """Lots for new hosts, of which each template can give so many. What they do not hold stays in `left`."""
        headroom = headroom.copy()
        most = np.array([demand.most for demand in self._demands])
        lots: list[Lot] = []
        bill = 0
        shortcut: _Shortcut | None = None
        while self.left.any():
            usable = np.flatnonzero((headroom > 0) & most[self.left > 0].any(axis=0))
            if not len(usable):
                break
            templates, taken = self._fill_new_hosts(usable, most)
            prices = self._catalog.prices[templates]
            holds_the_rest = (taken == self.left[:, None]).all(axis=0)
            if holds_the_rest.any():
                cheapest = holds_the_rest.argmax()  # the templates are in the order of their prices
                whole_bill = bill + int(prices[cheapest])
                if shortcut is None or whole_bill < shortcut.bill:
                    shortcut = _Shortcut(whole_bill, len(lots), Lot(int(templates[cheapest]), self.left.tolist()))

            best = _best(self._worths @ taken / np.maximum(prices, 1e-9))
            counts = taken[:, best]
            template = int(templates[best])
            possible = min(int((self.left[counts > 0] // counts[counts > 0]).min()), int(headroom[template]))
            repeats = possible - possible // 2  # the last few are chosen one by one
            lots += [Lot(template, counts.tolist())] * repeats
            bill += repeats * int(prices[best])
            headroom[template] -= repeats
            self.left -= repeats * counts
        if shortcut and (shortcut.bill < bill or self.left.any()):
            self.left[:] = 0
            return [*lots[: shortcut.lots_before], shortcut.last_lot]
        return lots

    def _fill_new_hosts(self, usable: Ints, most: Ints) -> tuple[Ints, Ints]:
        """The templates, and what a host of each would take. Each may come twice, filled in two ways."""
        empty = self._catalog.empty
        if np.count_nonzero(self.left) == 1:
            return usable, self._fill(empty.some(usable), most[:, usable], self.left)
        # The second way begins with a like part of every demand, so that tasks which complement each other meet.
        asked = self.left.astype(np.float64) @ np.array([demand.fit.ask[CPU:] for demand in self._demands])
        parts = (empty.rows[usable, CPU:][:, asked > 0] / asked[asked > 0]).min(axis=1, initial=1.0)
        templates = usable.repeat(2)
        allowed = most[:, templates]
        first = allowed.copy()
        first[:, 1::2] = np.minimum(first[:, 1::2], (self.left[:, None] * parts + 1e-9).astype(np.int64))
        bins = empty.some(templates)
        taken = self._fill(bins, first, self.left)
        taken += self._fill(bins, allowed - taken, self.left[:, None] - taken)
        return templates, taken

    def _fill(self, bins: Bins, allowed: Ints, left: Ints) -> Ints:
        """Charges each bin with all that it holds, as if it were the only one. Returns that by demand and bin."""
        taken = np.zeros_like(allowed)
        wanted = np.minimum(allowed, left.reshape(len(allowed), -1))
        is_wanted: list[bool] = (wanted.max(axis=1, initial=0) > 0).tolist()
        for index in self._order:
            if is_wanted[index]:
                ask = self._demands[index].fit.ask
                taken[index] = np.minimum(copies(bins, ask), wanted[index])
                charge(bins, ask, taken[index])
        self._record.spend(steps.FILL_BINS, len(bins.rows), times=sum(is_wanted))
        return taken

    def _own_price(self, demand: Demand) -> float:
        """Of the cheapest new host for one such task. If there is none, any room is worth having."""
        return float(self._catalog.prices[demand.most > 0].min(initial=1 << 60))


def _best(values: Floats) -> int:
    """The first of the greatest. Rounding must not decide between values that are equal."""
    return int(np.argmax(values >= values.max() * (1 - 1e-9)))
