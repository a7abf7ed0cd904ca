"""What a placement costs. The lowest cost wins.

A score is a host's `standing_cost`, which no request changes, plus a `marginal_cost` that is never
below zero. So the first alone is a floor that lets a scan skip hosts. Each reads only the host's own
row and `scoring`, and their sum stays within SCORE_LIMIT of zero.
"""

from allotd.kernels.compiler import inlined, kernel
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, GPU, PORTS, SPLIT, Ints, cell_fits

SCORE_LIMIT = 1 << 43
WHOLE = 1 << 16  # a typical host's worth of one resource

# `scoring[WEIGHTS]` has the costs' multipliers. An amount counts as `(amount >> SHIFTS) * SCALES >> 16`.
WEIGHTS, SHIFTS, SCALES = range(3)
LEFTOVER, LOAD = range(2)


@kernel
def standing_cost(rows: Ints, capacity: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int) -> int:
    leftover = load = listed = 0
    for column in range(CPU, rows.shape[1]):
        if column != PORTS and capacity[slot, column] > 0:
            free = max(rows[slot, column], 0)
            leftover += min((free >> scoring[SHIFTS, column]) * scoring[SCALES, column] >> 16, WHOLE << 10)
            load += WHOLE - int(WHOLE * (free / capacity[slot, column]))
            listed += 1
    cost = scoring[WEIGHTS, LEFTOVER] * leftover + scoring[WEIGHTS, LOAD] * (load // max(listed, 1))
    return int(min(cost, SCORE_LIMIT // 2))


@inlined
def marginal_cost(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    return 0


@kernel
def choose_devices(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """The GPUs to take on a host that fits, one bit each: the fullest that have room."""
    each, chosen = min(ask[GPU], DEVICE), 0
    for _ in range((ask[GPU] + DEVICE - 1) // DEVICE):
        best = -1
        for device in range(rows[slot, DEVICES]):
            usable = devices[slot, device] >= each and not chosen >> device & 1
            if usable and (best < 0 or devices[slot, device] < devices[slot, best]):
                best = device
        chosen |= 1 << best
    return chosen


@kernel
def choose_cells(rows: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """The NUMA cells to take on a host that fits, one bit each: the fullest that have room."""
    chosen = 0
    for _ in range(ask[SPLIT]):
        best = -1
        for cell in range(rows[slot, CELLS]):
            usable = cell_fits(cells, slot, cell, ask) and not chosen >> cell & 1
            if usable and (best < 0 or cells[slot, cell, 0] < cells[slot, best, 0]):
                best = cell
        chosen |= 1 << best
    return chosen
