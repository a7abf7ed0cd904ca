"""The hosts that come closest to taking a task, and what each of them lacks."""

import numpy as np

from allotd.answers.explanation import CloseHost
from allotd.engine.fit.finder import Finder
from allotd.engine.report.tallies import blocks, by_cause, shortages
from allotd.engine.search.emptied import emptied
from allotd.kernels.rows import DEVICE, RANK, Ints
from allotd.messages.quantities import plain
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

_SHOWN = 3


class Closeness:
    """What stops each host from taking one task: now, and for as long as the host stays as it is."""

    def __init__(self, finder: Finder, task: Task) -> None:
        pool = finder.pool
        empty = emptied(pool, [task])
        self._pool = pool
        self._now = by_cause(blocks(finder, task))
        self.unsuited = by_cause(finder.filter(task).blocks())  # by state, labels, taints, reservation or plug-in
        self.undersized = by_cause(shortages(empty, task))
        self._too_small = self.any_of(self.undersized)
        self._short = {
            name: np.where(self._too_small, _short(empty, name, amount), _short(pool, name, amount))
            for name, amount in task.shape.request.resources
        }
        self._missing = sum((self._short[name] / amount for name, amount in task.shape.request.resources), 0.0)

    def any_of(self, causes: dict[str, Mask]) -> Mask:
        return self._count(causes) > 0

    def fitting(self) -> int:
        return int(np.count_nonzero(self._pool.hosts.present & ~self.any_of(self._now)))

    def order(self) -> Ints:
        """Those that only need to be emptier first. A host without the labels that the task requires is not close."""
        pool = self._pool
        labels = {cause: where for cause, where in self.unsuited.items() if cause.startswith("label:")}
        slots = np.flatnonzero(pool.hosts.present & ~self.any_of(labels))
        lasting = self._count(self.unsuited) + self._too_small
        causes = np.where(self._too_small, self._count(self.undersized), self._count(self._now))
        missing = np.broadcast_to(self._missing, pool.hosts.slots)
        keys = pool.room.rows[:, RANK], missing, causes, self._too_small, lasting
        return slots[np.lexsort([key[slots] for key in keys])]

    def closest(self) -> list[CloseHost]:
        return [self._describe(slot) for slot in self.order()[:_SHOWN].tolist()]

    def _describe(self, slot: int) -> CloseHost:
        too_small = bool(self._too_small[slot])
        causes = self.unsuited | self.undersized if too_small else self._now
        return CloseHost(
            self._pool.hosts.by_slot[slot].id,
            sorted(cause for cause, where in causes.items() if where[slot]),
            {name: plain(name, int(amounts[slot])) for name, amounts in self._short.items() if amounts[slot]},
            too_small,
        )

    def _count(self, causes: dict[str, Mask]) -> Ints:
        counts = np.zeros(self._pool.hosts.slots, np.int64)
        for where in causes.values():
            counts += where
        return counts


def _short(pool: Pool, name: str, amount: int) -> Ints:
    free = pool.hosts.free(name)
    if name == "gpu":
        devices = pool.room.devices
        free = np.minimum(free, devices.max(axis=1) if amount < DEVICE else (devices == DEVICE).sum(axis=1) * DEVICE)
    return np.maximum(amount - free, 0)
