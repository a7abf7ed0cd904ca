"""Which of some hosts can take an ask, how many times over, and at what score."""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import marginal_cost
from allotd.kernels.rows import (
    CELL_CPU,
    CELLS,
    CPU,
    DEVICE,
    DEVICES,
    FENCES,
    GPU,
    MISSING,
    SPLIT,
    Ints,
    has_amounts,
    has_cells,
    has_devices,
)


@lean_kernel
def open_hosts(
    rows: Ints, devices: Ints, cells: Ints, ask: Ints, bias: Ints, fence_mask: int, hosts: Ints, out: Ints
) -> int:
    """Copies to `out` the hosts that may be used and have room for one. Returns how many."""
    found = 0
    for slot in hosts:
        if ask[MISSING] or bias[slot] >= BLOCKED or rows[slot, FENCES] & fence_mask or not has_amounts(rows, slot, ask):
            continue
        if ask[GPU] and not has_devices(rows, devices, slot, ask):
            continue
        if ask[SPLIT] == 0 or has_cells(rows, cells, slot, ask):
            out[found] = slot
            found += 1
    return found


@lean_kernel
def added_cost(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """So that the marginal cost is compiled once for all of the search's kernels."""
    return marginal_cost(rows, devices, cells, scoring, slot, ask)


@lean_kernel
def add_scores(
    rows: Ints, devices: Ints, cells: Ints, scoring: Ints, standing: Ints, ask: Ints, hosts: Ints, keys: Ints
) -> None:
    for index in range(len(hosts)):
        keys[index] += standing[hosts[index]] + added_cost(rows, devices, cells, scoring, hosts[index], ask)


@inlined
def _times(free: int, amount: int, most: int) -> int:
    return most if amount == 0 else min(most, max(free, 0) // amount)


@lean_kernel
def how_many(rows: Ints, devices: Ints, cells: Ints, ask: Ints, hosts: Ints, counts: Ints) -> None:
    """Lowers each count to the number of these asks that the host has room for."""
    for index in range(len(hosts)):
        slot, most = hosts[index], counts[index]
        for column in range(CPU, rows.shape[1]):
            most = _times(rows[slot, column], ask[column], most)
        if ask[GPU]:
            shares = 0
            for device in range(rows[slot, DEVICES]):
                shares += _times(devices[slot, device], min(ask[GPU], DEVICE), most)
            most = min(most, shares // max(ask[GPU] // DEVICE, 1))
        # A cell serves each task once at most, so fewer tasks may leave fewer shares.
        while ask[SPLIT]:
            shares = 0
            for cell in range(rows[slot, CELLS]):
                by_cpu = _times(cells[slot, cell, 0], ask[CELL_CPU], most)
                shares += _times(cells[slot, cell, 1], ask[CELL_CPU + 1], by_cpu)
            if shares >= most * ask[SPLIT]:
                break
            most = shares // ask[SPLIT]
        counts[index] = most
