"""What a placement costs. The lowest cost wins. docs/packing.md explains the costs.

A score is a host's standing cost, which no request changes, plus a `marginal_cost` that is never
below zero. So the first alone is a floor that lets a scan skip hosts. Each reads only the host's own
entries and `scoring`, and their sum stays within SCORE_LIMIT of zero.

A placement is charged the change in stranded GPUs: the standing cost takes off what is stranded now,
and the marginal cost adds what would be stranded afterwards.
"""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.stranding import TABLES_END, best_gap, starved_gpus
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.rows import (
    BIT_OF,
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


@lean_kernel
def skew_of(scoring: Ints, cpu: int, memory: int) -> int:
    """The cost of having more of the one than usual tasks could use beside the other; below zero for memory."""
    by_cpu, by_memory = _in_tasks(scoring, cpu, memory)
    return int(scoring[SKEW] * (by_cpu - by_memory))


@inlined
def widening(difference: int, taken: int) -> int:
    """How much further from zero a difference gets, if at all, when so much is taken from it."""
    same_way = difference if taken > 0 else -difference
    return min(max(abs(taken) - 2 * same_way, 0), abs(taken))


@inlined
def _usable(scoring: Ints, cells: Ints, slot: int, cell: int) -> int:
    return min(_in_tasks(scoring, cells[slot, cell, 0], cells[slot, cell, 1]))


@lean_kernel
def _best_cells(rows: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> tuple[int, int]:
    """The cells that strand the least, of those the fullest, one bit each; and their cost.

    A cell's cpu is of no use without its memory, nor, to tasks that span cells, without as much in another cell.
    """
    asked_cpu, asked_memory = _in_tasks(scoring, ask[CELL_CPU], ask[CELL_MEMORY])
    takes_one_cell = ask[SPLIT] == 1
    most = second_most = 0
    if takes_one_cell:
        for cell in range(rows[slot, CELLS]):
            usable = _usable(scoring, cells, slot, cell)
            second_most = max(second_most, min(most, usable))
            most = max(most, usable)
    chosen = total = 0
    for _ in range(ask[SPLIT]):
        best = -1
        least = 0
        for cell in range(rows[slot, CELLS]):
            if chosen >> cell & 1 or not cell_fits(cells, slot, cell, ask):
                continue
            cpu, memory = _in_tasks(scoring, cells[slot, cell, 0], cells[slot, cell, 1])
            cost = scoring[SKEW] * widening(cpu - memory, asked_cpu - asked_memory)
            if takes_one_cell:
                usable = min(cpu, memory)
                lead_over_others = usable - (second_most if usable == most else most)
                used = usable - min(cpu - asked_cpu, memory - asked_memory)
                cost += scoring[UNEVEN_CELLS] * widening(lead_over_others, used)
            if best < 0 or cost < least or (cost == least and cells[slot, cell, 0] < cells[slot, best, 0]):
                best = cell
                least = cost
        chosen |= 1 << best
        total += least
    return chosen, total


@lean_kernel
def load_cost(rows: Ints, capacity: Ints, scoring: Ints, slot: int) -> int:
    """What the strategy makes of how full a host is."""
    leftover = load = listed = 0
    for column in range(CPU, rows.shape[1]):
        if column != PORTS and capacity[slot, column] > 0:
            leftover += _worth(scoring, column, rows[slot, column])
            load += WHOLE - int(WHOLE * (max(rows[slot, column], 0) / capacity[slot, column]))
            listed += 1
    cost = scoring[LEFTOVER] * leftover + scoring[LOAD] * (load // max(listed, 1))
    cost = min(cost + scoring[FREE_GPUS] * _worth(scoring, GPU, rows[slot, GPU]), SCORE_LIMIT // 2)
    return int(cost)


@inlined
def cost_given(
    rows: Ints, scoring: Ints, slot: int, cpu: int, memory: int, gpu: int, unevenness: int, waste: int
) -> int:
    """The marginal cost of these amounts, given the cost of skew and scarcity, and what the devices would waste."""
    cost = min(unevenness, MOST_PER_COST)
    left = rows[slot, GPU] - gpu
    if left > 0 and scoring[STRANDED_GPUS]:
        starved = starved_gpus(scoring, rows[slot, CPU] - cpu, rows[slot, MEMORY] - memory, left)
        cost += min(scoring[STRANDED_GPUS] * (starved + waste), MOST_PER_COST)
    return int(cost)


@lean_kernel
def standing_cost(rows: Ints, capacity: Ints, devices: Ints, scoring: Ints, slot: int) -> tuple[int, int, int]:
    """The cost, what it has had taken off for stranded GPUs, and how much of those the devices waste."""
    waste = best_gap(rows, devices, scoring, slot, ZERO)[1] if rows[slot, GPU] > 0 else 0
    stranded = cost_given(rows, scoring, slot, 0, 0, 0, 0, waste)
    return load_cost(rows, capacity, scoring, slot) - stranded, stranded, waste


@lean_kernel
def marginal_cost(tables: Tables, slot: int, ask: Ints) -> int:
    """On a host that fits."""
    rows = tables.rows
    scoring = tables.scoring
    unevenness = tables.scarcity[slot] * ask[GPU]
    if ask[SPLIT]:
        unevenness += _best_cells(rows, tables.cells, scoring, slot, ask)[1]
    elif not ask[GPU]:
        skew = skew_of(scoring, rows[slot, CPU], rows[slot, MEMORY])
        unevenness = widening(skew, skew_of(scoring, ask[CPU], ask[MEMORY]))
    waste = best_gap(rows, tables.devices, scoring, slot, ask[GPU])[1] if rows[slot, GPU] > 0 else 0
    return cost_given(rows, scoring, slot, ask[CPU], ask[MEMORY], ask[GPU], unevenness, waste)


@lean_kernel
def choose_devices(rows: Ints, devices: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """The GPUs to take on a host that fits, one bit each."""
    if ask[GPU] < DEVICE:
        return int(BIT_OF[best_gap(rows, devices, scoring, slot, ask[GPU])[0]])
    chosen = 0
    wanted = ask[GPU]
    for device in range(rows[slot, DEVICES]):
        if wanted > 0 and devices[slot, device] == DEVICE:
            chosen |= int(BIT_OF[device])
            wanted -= DEVICE
    return chosen


@lean_kernel
def choose_cells(rows: Ints, cells: Ints, scoring: Ints, slot: int, ask: Ints) -> int:
    """The NUMA cells to take on a host that fits, one bit each."""
    return _best_cells(rows, cells, scoring, slot, ask)[0]
