"""What a placement costs. The lowest cost wins. docs/packing.md explains the costs.

A score is a host's `standing_cost`, which no request changes, plus a `marginal_cost` that is never
below zero. So the first alone is a floor that lets a scan skip hosts. Each reads only the host's own
entries and `scoring`, and their sum stays within SCORE_LIMIT of zero.

A placement is charged the change in stranded GPUs: the standing cost takes off what is stranded now,
and the marginal cost adds what would be stranded afterwards.
"""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.stranding import TABLES_END, best_gap, stranded_gpus
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import (
    CELL_CPU,
    CELL_MEMORY,
    CELLS,
    CPU,
    DEVICE,
    DEVICES,
    GPU,
    MEMORY,
    PORTS,
    SPLIT,
    Ints,
    cell_fits,
)

SCORE_LIMIT = 1 << 43
WHOLE = 1 << 16  # a typical host's worth of one resource
MOST_PER_COST = SCORE_LIMIT // 8

# `scoring` goes on with multipliers. Then come a shift and a scale for each column.
LEFTOVER, LOAD, FREE_GPUS, STRANDED_GPUS, SKEW, UNEVEN_CELLS = range(TABLES_END, TABLES_END + 6)
CPU_SERVES, MEMORY_SERVES, UNITS = range(UNEVEN_CELLS + 1, UNEVEN_CELLS + 4)


@inlined
def _worth(scoring: Ints, column: int, amount: int) -> int:
    """An amount as a share of the typical host's, of which WHOLE is all."""
    shifted = min(max(amount, 0) >> scoring[UNITS + 2 * column], 1 << 30)
    return int(min(shifted * scoring[UNITS + 2 * column + 1] >> 16, WHOLE << 10))


@inlined
def _in_tasks(scoring: Ints, cpu: int, memory: int) -> tuple[int, int]:
    """Cpu and memory, each as the worth of as many usual tasks as it would serve."""
    by_cpu = _worth(scoring, CPU, cpu) * scoring[CPU_SERVES] >> 16
    return by_cpu, _worth(scoring, MEMORY, memory) * scoring[MEMORY_SERVES] >> 16


@inlined
def _widening(difference: int, taken: int) -> int:
    return max(abs(difference - taken) - abs(difference), 0)


@lean_kernel
def _best_cells(rows: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> tuple[int, int]:
    """The cells that strand the least, of those the fullest, one bit each; and their cost.

    A cell's cpu is of no use without its memory, nor, to tasks that span cells, without as much in another cell.
    """
    asked_cpu, asked_memory = _in_tasks(scoring, ask[CELL_CPU], ask[CELL_MEMORY])
    most = second = 0
    for cell in range(rows[slot, CELLS] if ask[SPLIT] == 1 else 0):
        usable = min(_in_tasks(scoring, cells[slot, cell, 0], cells[slot, cell, 1]))
        most, second = max(most, usable), max(second, min(most, usable))
    chosen = total = 0
    for _ in range(ask[SPLIT]):
        best, least = -1, 0
        for cell in range(rows[slot, CELLS]):
            if chosen >> cell & 1 or not cell_fits(cells, slot, cell, ask):
                continue
            cpu, memory = _in_tasks(scoring, cells[slot, cell, 0], cells[slot, cell, 1])
            cost = scoring[SKEW] * _widening(cpu - memory, asked_cpu - asked_memory)
            if ask[SPLIT] == 1:
                usable = min(cpu, memory)
                lead = usable - (second if usable == most else most)
                cost += scoring[UNEVEN_CELLS] * _widening(lead, usable - min(cpu - asked_cpu, memory - asked_memory))
            if best < 0 or cost < least or (cost == least and cells[slot, cell, 0] < cells[slot, best, 0]):
                best, least = cell, cost
        chosen |= 1 << best
        total += least
    return chosen, total


@lean_kernel
def standing_cost(rows: Ints, capacity: Ints, devices: Ints, scoring: Ints, slot: int) -> int:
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
def marginal_cost(tables: Tables, slot: int, ask: Ints) -> int:
    rows, devices, cells, scoring = tables.rows, tables.devices, tables.cells, tables.scoring
    cost = tables.scarcity[slot] * ask[GPU] if ask[GPU] else 0
    if ask[SPLIT]:
        cost += _best_cells(rows, cells, scoring, slot, ask)[1]
    elif not ask[GPU]:
        cpu, memory = _in_tasks(scoring, rows[slot, CPU], rows[slot, MEMORY])
        asked_cpu, asked_memory = _in_tasks(scoring, ask[CPU], ask[MEMORY])
        cost = scoring[SKEW] * _widening(cpu - memory, asked_cpu - asked_memory)
    cost = min(cost, MOST_PER_COST)
    if rows[slot, GPU] > 0 and scoring[STRANDED_GPUS]:
        stranded = stranded_gpus(rows, devices, scoring, slot, ask[CPU], ask[MEMORY], ask[GPU])
        cost += min(scoring[STRANDED_GPUS] * stranded, MOST_PER_COST)
    return int(cost)


@lean_kernel
def choose_devices(rows: Ints, devices: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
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
    """The NUMA cells to take on a host that fits, one bit each."""
    return _best_cells(rows, cells, scoring, slot, ask)[0]
