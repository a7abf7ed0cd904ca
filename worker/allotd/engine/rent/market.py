"""What can be rented just now, and for which work."""

import numpy as np

from allotd.engine.plugins import Plugins
from allotd.engine.rent.catalog import Catalog
from allotd.kernels.rows import Floats, Ints
from allotd.state.caches import ROUND, depends_on
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

RENTALS = "pool.rentals.version"


class Market:
    """Its arrays are by template, as the catalog's are."""

    def __init__(self, pool: Pool, plugins: Plugins) -> None:
        self.pool = pool
        self._plugins = plugins

    @depends_on("pool.rentals.template_version")
    def catalog(self) -> Catalog:
        return Catalog(list(self.pool.rentals.supplies.values()), self._plugins)

    @depends_on(RENTALS, ROUND)
    def headroom(self) -> Ints:
        """How many more hosts each can give. One that is paused can give none."""
        rentals = self.pool.rentals
        headroom = np.zeros(len(self.catalog.supplies), np.int64)
        for supply in rentals.available(self.pool.time):
            headroom[self.catalog.index_of[supply.template.id]] = rentals.headroom(supply)
        return headroom

    @depends_on(RENTALS)
    def _failed_at(self) -> Floats:
        return np.array([-np.inf if each.failed_at is None else each.failed_at for each in self.catalog.supplies])

    def failures_since(self, since: float) -> Floats:
        """When each last failed, or minus infinity if that was earlier."""
        return np.where(self._failed_at >= since, self._failed_at, -np.inf)

    def choices(self, task: Task, since: float, among: Mask) -> Mask:
        """Those of some templates that are best for a task which has waited since then, whatever they cost.

        One that has failed in that time comes last, or two that keep failing could take turns for ever.
        """
        fit = self.catalog.fit(task)
        usable = among & (fit.copies > 0) & (self.headroom > 0)
        if not usable.any():
            return usable
        failed_at = self.failures_since(since)
        usable &= failed_at == failed_at[usable].min()
        best: Mask = usable & (fit.misses == fit.misses[usable].min())
        return best

    def own_price(self, task: Task) -> float:
        """Of the cheapest host that could be rented for the task alone; infinite if there is none."""
        catalog = self.catalog
        usable = np.flatnonzero((catalog.fit(task).copies > 0) & (self.headroom > 0))
        return float(catalog.prices[usable[0]]) if len(usable) else np.inf
