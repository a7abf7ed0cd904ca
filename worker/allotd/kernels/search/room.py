"""Which of some hosts can take an ask, and how many times over."""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.rows import CELL_CPU, CELLS, CPU, DEVICE, DEVICES, FENCES, GPU, SPLIT, Ints, has_amounts


@lean_kernel
def open_hosts(rows: Ints, devices: Ints, cells: Ints, ask: Ints, bias: Ints, fences: int, hosts: Ints) -> int:
    """Moves to the front of `hosts` those that may be used and have room for one. Returns how many."""
    found = 0
    for slot in hosts:
        is_open = bias[slot] < BLOCKED and not rows[slot, FENCES] & fences and has_amounts(rows, slot, ask)
        if is_open and fits(rows, devices, cells, slot, ask):
            hosts[found] = slot
            found += 1
    return found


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
