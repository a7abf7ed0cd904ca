"""Room on hosts that may not exist yet, and how many tasks it takes. The arrays are laid out as in kernels/rows.py."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allotd.kernels.rows import CELL_CPU, CELL_MEMORY, CPU, DEVICE, GPU, MISSING, SPLIT, TASKS, Ints
from allotd.state.labels import Mask

ANY_NUMBER = 1 << 40  # of tasks that ask for nothing


class Bins(NamedTuple):
    rows: Ints
    devices: Ints
    cells: Ints  # they are never charged, since work that asks for cells is searched for

    def some(self, chosen: Ints | Mask) -> "Bins":
        """A copy."""
        return Bins(self.rows[chosen], self.devices[chosen], self.cells[chosen])


def joined(parts: Sequence[Bins]) -> Bins:
    """Without their cells."""
    rows = np.concatenate([part.rows for part in parts])
    devices = np.zeros((len(rows), max(part.devices.shape[1] for part in parts)), np.int64)
    start = 0
    for part in parts:
        count, width = part.devices.shape
        devices[start : start + count, :width] = part.devices
        start += count
    return Bins(rows, devices, np.zeros((len(rows), 1, 2), np.int64))


def copies(bins: Bins, ask: Ints) -> Ints:
    """How many tasks with this ask each bin has room for."""
    held = np.full(len(bins.rows), 0 if ask[MISSING] else ANY_NUMBER)
    for column, amount in enumerate(ask[CPU:].tolist(), CPU):
        if amount:
            np.minimum(held, bins.rows[:, column] // amount, out=held)
    if ask[GPU]:
        shares, each = _shares(ask)
        np.minimum(held, np.maximum(bins.devices // each, 0).sum(axis=1) // shares, out=held)
    if ask[SPLIT]:
        on_each_cell = ask[CELL_CPU : CELL_MEMORY + 1]
        by_resource = bins.cells // np.maximum(on_each_cell, 1)
        per_cell = by_resource[:, :, on_each_cell > 0].min(axis=2, initial=ANY_NUMBER).clip(0)
        has_enough_cells = (per_cell > 0).sum(axis=1) >= ask[SPLIT]
        np.minimum(held, per_cell.sum(axis=1) // ask[SPLIT] * has_enough_cells, out=held)
    np.maximum(held, 0, out=held)
    return held


def charge(bins: Bins, ask: Ints, counts: Ints) -> None:
    """Puts so many tasks with this ask in each bin."""
    bins.rows[:, CPU:] -= counts[:, None] * ask[CPU:]
    bins.rows[:, TASKS] += counts
    if ask[GPU]:
        shares, each = _shares(ask)
        room = np.maximum(bins.devices // each, 0)
        on_earlier_devices = room.cumsum(axis=1) - room
        bins.devices[:] -= each * np.minimum(np.maximum((counts * shares)[:, None] - on_earlier_devices, 0), room)


def _shares(ask: Ints) -> tuple[int, int]:
    """On how many devices the task has a share, and how large that is."""
    gpu = int(ask[GPU])
    return -(-gpu // DEVICE), min(gpu, DEVICE)
