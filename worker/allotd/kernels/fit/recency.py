"""The hosts in the order in which they last changed, each cut down to what rules most of them out.

A host that changes leaves a stale entry where it was, and is entered again at the end. So what a shape has not yet
looked at is one short run, which is read in order and is the same for every shape. When the list is full it is
compacted, and shapes must look again at the entries that moved. So the first entries, one for each slot, are left
alone for as long as compacting the rest is enough.

An entry has the host's SLOT, and its SUMMARY: its room in one word, coarsely, so that one subtraction shows whether
an ask might fit. The rest is parts of its score. Its STANDING cost is a floor for any ask, and FLOOR a higher one for
asks without GPUs, which cannot leave fewer stranded. Nor can they leave fewer than a smaller ask would, so the rows
BY_CPU and BY_MEMORY have the floors for a few sizes of each.

A list that is made anew has like hosts together, by rank. Those that no ask can tell apart get the same TWINS number,
so that a scan need score only the first. Most empty hosts have many twins.
"""

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.score import STRANDED_GPUS, cost_given, skew_of, standing_cost
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, FENCES, GPU, LOGGED, MEMORY, PORTS, RANK, Ints

BLOCK = 32  # entries
NEVER = -(1 << 62)  # as what has been seen of the log or the list
STALE = 0  # as a summary
NO_TWINS = -1
_SIZES, _LEAST_CPU, _LEAST_MEMORY = 6, 500, 1 << 30  # each size is twice the last

# The list's rows. PLACE gives each slot's entry, ORDER the slots as first entered, and COUNTERS opens with the next.
SUMMARY, FLOOR, STANDING, SKEW, WASTE, SLOT, TWINS, BY_CPU = range(8)
BY_MEMORY = BY_CPU + _SIZES
PLACE, ORDER, COUNTERS = range(BY_MEMORY + _SIZES, BY_MEMORY + _SIZES + 3)
LOG_SEEN, LENGTH, COMPACTIONS, FULL_COMPACTIONS = range(4)

_LANE_BITS = 12  # of a summary, for each standard resource; the top one catches a borrow
_BORROWS = sum(1 << _LANE_BITS * (lane + 1) - 1 for lane in range(PORTS - CPU))
_LEAST_SLACK = 16_384


def new_recency(rows: Ints) -> Ints:
    slots = len(rows)
    recency = np.zeros((COUNTERS + 1, (slots + max(slots // 2, _LEAST_SLACK)) // BLOCK * BLOCK), np.int64)
    recency[ORDER, :slots] = np.lexsort((rows[:, RANK], rows[:, CPU:].sum(axis=1)))
    recency[COUNTERS, LOG_SEEN] = NEVER
    return recency


@inlined
def _lane(column: int, amount: int) -> int:
    """An amount's part of a summary: a float's exponent and first five bits, which never shrink as it grows."""
    coarse = (np.float64(amount).view(np.int64) >> 47) - (1022 << 5) if amount > 0 else 0
    return int(coarse << _LANE_BITS * (column - CPU))


@lean_kernel
def summary_of(ask: Ints) -> int:
    wanted = 0
    for column in range(CPU, PORTS):
        wanted |= _lane(column, ask[column])
    return wanted


@inlined
def covers(summary: int, wanted: int) -> bool:
    return (summary - wanted) & summary & _BORROWS == _BORROWS


@inlined
def floors_for(scoring: Ints, ask: Ints) -> tuple[int, int]:
    """The two rows whose higher entry is the best floor for an ask."""
    by_cpu = by_memory = STANDING if ask[GPU] else FLOOR
    for size in range(_SIZES if scoring[STRANDED_GPUS] and not ask[GPU] else 0):
        by_cpu = BY_CPU + size if ask[CPU] >= _LEAST_CPU << size else by_cpu
        by_memory = BY_MEMORY + size if ask[MEMORY] >= _LEAST_MEMORY << size else by_memory
    return by_cpu, by_memory


@lean_kernel
def _enter(tables: Tables, slot: int) -> None:
    rows, devices, standing, recency = tables.rows, tables.devices, tables.standing, tables.recency
    idle = gap = 0
    for device in range(rows[slot, DEVICES]):
        idle += devices[slot, device] == DEVICE
        gap = max(gap, devices[slot, device])
    summary = _BORROWS
    for column in range(CPU, PORTS):
        summary |= _lane(column, max(idle * DEVICE, gap) if column == GPU else rows[slot, column])
    standing[slot], stranded, waste = standing_cost(rows, tables.capacity, devices, tables.scoring, slot)
    end = recency[COUNTERS, LENGTH]
    recency[SUMMARY, end], recency[SLOT, end] = summary, slot
    recency[FLOOR, end], recency[STANDING, end], recency[WASTE, end] = standing[slot] + stranded, standing[slot], waste
    for size in range(_SIZES if tables.scoring[STRANDED_GPUS] else 0):
        by_cpu = cost_given(rows, tables.scoring, slot, _LEAST_CPU << size, 0, 0, 0, waste)
        by_memory = cost_given(rows, tables.scoring, slot, 0, _LEAST_MEMORY << size, 0, 0, waste)
        recency[BY_CPU + size, end], recency[BY_MEMORY + size, end] = (
            standing[slot] + by_cpu,
            standing[slot] + by_memory,
        )
    recency[SKEW, end] = skew_of(tables.scoring, rows[slot, CPU], rows[slot, MEMORY])
    recency[TWINS, end], recency[PLACE, slot], recency[COUNTERS, LENGTH] = NO_TWINS, end, end + 1


@inlined
def _is_lesser_twin(tables: Tables, slot: int, other: int) -> bool:
    """Whether it equals the other in all that fit and marginal cost read, and so would lose to it by rank."""
    rows, devices, cells = tables.rows, tables.devices, tables.cells
    same = rows[slot, FENCES] == rows[other, FENCES] and tables.scarcity[slot] == tables.scarcity[other]
    for column in range(DEVICES, rows.shape[1]):
        same &= rows[slot, column] == rows[other, column]
    for device in range(rows[slot, DEVICES]):
        same &= devices[slot, device] == devices[other, device]
    for cell in range(rows[slot, CELLS]):
        same &= cells[slot, cell, 0] == cells[other, cell, 0] and cells[slot, cell, 1] == cells[other, cell, 1]
    return bool(same and rows[slot, RANK] > rows[other, RANK])


@inlined
def _compact(tables: Tables, first: int) -> None:
    recency, kept, rows = tables.recency, first, PLACE if tables.scoring[STRANDED_GPUS] else BY_CPU
    for entry in range(first, recency[COUNTERS, LENGTH]):
        if recency[SUMMARY, entry] != STALE:
            for row in range(rows):
                recency[row, kept] = recency[row, entry]
            recency[PLACE, recency[SLOT, kept]], kept = kept, kept + 1
    for entry in range(kept, recency[COUNTERS, LENGTH]):
        recency[SUMMARY, entry] = STALE
    recency[COUNTERS, LENGTH] = kept
    recency[COUNTERS, COMPACTIONS] += 1
    recency[COUNTERS, FULL_COMPACTIONS] += first == 0


@lean_kernel
def catch_up(tables: Tables) -> None:
    """Brings the standing costs and the list up to the end of the log."""
    rows, log, standing, recency = tables.rows, tables.log, tables.standing, tables.recency
    if log[0] - recency[COUNTERS, LOG_SEEN] > len(rows):
        for entry in range(recency[COUNTERS, LENGTH]):
            recency[SUMMARY, entry] = STALE
        _compact(tables, 0)
        for entry in range(len(rows)):
            slot, before = recency[ORDER, entry], recency[ORDER, max(entry - 1, 0)]
            _enter(tables, slot)
            twin = standing[slot] == standing[before] and _is_lesser_twin(tables, slot, before)
            recency[TWINS, entry] = recency[TWINS, entry - 1] if twin else entry
    else:
        for logged in range(recency[COUNTERS, LOG_SEEN], log[0]):
            slot = log[1 + (logged & (len(log) - 2))]
            if rows[slot, LOGGED] == logged:
                recency[SUMMARY, recency[PLACE, slot]] = STALE
                if recency[COUNTERS, LENGTH] == recency.shape[1]:
                    _compact(tables, len(rows))
                    if 3 * (recency.shape[1] - recency[COUNTERS, LENGTH]) < recency.shape[1] - len(rows):
                        _compact(tables, 0)
                _enter(tables, slot)
    recency[COUNTERS, LOG_SEEN] = log[0]
