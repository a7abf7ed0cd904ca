"""What a placement costs. The lowest cost wins. docs/packing.md explains the costs.

A score is a host's `standing_cost`, which no request changes, plus a `marginal_cost` that is never
below zero. So the first alone is a floor that lets a scan skip hosts. Each reads only the host's own
row and `scoring`, and their sum stays within SCORE_LIMIT of zero.

A placement is charged the change in stranded GPUs: the standing cost takes off what is stranded now,
and the marginal cost adds what would be stranded afterwards.
"""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, GPU, MEMORY, PORTS, SPLIT, Ints, cell_fits
from allotd.kernels.stranding import TABLES_END, best_gap, stranded_gpus

SCORE_LIMIT = 1 << 43
WHOLE = 1 << 16  # a typical host's worth of one resource
MOST_PER_COST = SCORE_LIMIT // 8

# `scoring` goes on with multipliers. Then come a shift and a scale for each column, and last, from the
# end backwards, each host's scarcity.
LEFTOVER, LOAD, FREE_GPUS, STRANDED_GPUS, SKEW, CPU_SKEW, MEMORY_SKEW, UNITS = range(TABLES_END, TABLES_END + 8)


@inlined
def _worth(scoring: Ints, column: int, amount: int) -> int:
    """An amount as a share of the typical host's, of which WHOLE is all."""
    shifted = min(max(amount, 0) >> scoring[UNITS + 2 * column], 1 << 30)
    return int(min(shifted * scoring[UNITS + 2 * column + 1] >> 16, WHOLE << 10))


@inlined
def _skew(scoring: Ints, cpu: int, memory: int) -> int:
    """Above zero, cpu that the usual task would leave over for lack of memory; below, the other way round."""
    by_cpu = _worth(scoring, CPU, cpu) * scoring[CPU_SKEW]
    return int(by_cpu - _worth(scoring, MEMORY, memory) * scoring[MEMORY_SKEW] >> 16)


@lean_kernel
def standing_cost(rows: Ints, capacity: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int) -> int:
    leftover = load = listed = 0
    for column in range(CPU, rows.shape[1]):
        if column != PORTS and capacity[slot, column] > 0:
            leftover += _worth(scoring, column, rows[slot, column])
            load += WHOLE - int(WHOLE * (max(rows[slot, column], 0) / capacity[slot, column]))
            listed += 1
    cost = scoring[LEFTOVER] * leftover + scoring[LOAD] * (load // max(listed, 1))
    cost = min(cost + scoring[FREE_GPUS] * _worth(scoring, GPU, rows[slot, GPU]), SCORE_LIMIT // 2)
    if scoring[STRANDED_GPUS]:
        cost -= min(scoring[STRANDED_GPUS] * stranded_gpus(rows, devices, scoring, slot, 0, 0, 0), MOST_PER_COST)
    return int(cost)


@inlined
def marginal_cost(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    if ask[GPU]:
        cost = scoring[len(scoring) - 1 - slot] * ask[GPU]
    else:
        skew = _skew(scoring, rows[slot, CPU], rows[slot, MEMORY])
        cost = scoring[SKEW] * max(abs(skew - _skew(scoring, ask[CPU], ask[MEMORY])) - abs(skew), 0)
    cost = min(cost, MOST_PER_COST)
    if rows[slot, GPU] > 0 and scoring[STRANDED_GPUS]:
        stranded = stranded_gpus(rows, devices, scoring, slot, ask[CPU], ask[MEMORY], ask[GPU])
        cost += min(scoring[STRANDED_GPUS] * stranded, MOST_PER_COST)
    return int(cost)


@lean_kernel
def choose_devices(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """The GPUs to take on a host that fits, one bit each."""
    if ask[GPU] < DEVICE:
        return 1 << best_gap(rows, devices, scoring, slot, ask[GPU])[0]
    chosen, wanted = 0, ask[GPU]
    for device in range(rows[slot, DEVICES]):
        if wanted > 0 and devices[slot, device] == DEVICE:
            chosen |= 1 << device
            wanted -= DEVICE
    return chosen


@lean_kernel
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
