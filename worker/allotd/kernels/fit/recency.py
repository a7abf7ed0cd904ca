"""The hosts in the order in which they last changed, each cut down to what rules most of them out.

A host that changes leaves a stale entry where it was, and is entered again at the end. So what a view has not yet
seen is one short stretch, which is read in order. When the list is full it is compacted, and views must look again at
the entries that moved. So the first entries, one for each slot, are left alone for as long as compacting the rest is
enough.

An entry has the host's SLOT, and its SUMMARY: its room in one word, coarsely, so that one subtraction shows whether
an ask might fit. The rest is parts of its score. Its STANDING cost is a floor for any ask, and FLOOR a higher one for
asks without GPUs, which cannot leave fewer stranded. Nor can they leave fewer than a smaller ask would, so the rows
BY_CPU and BY_MEMORY have the floors for a few sizes of each.

A list that is made anew has like hosts together, by rank. Those that no ask can tell apart, as is usual for empty
hosts, have the same SERIES number. Each is a repeat of those before it, and would lose to them by rank.
"""

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.score import STRANDED_GPUS, cost_given, skew_of, standing_cost
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, FENCES, GPU, LOGGED, MEMORY, PORTS, RANK, Ints

BLOCK = 32  # entries
NEVER = -(1 << 62)  # as what has been seen of the log or the list
STALE = 0  # as a summary
_NO_SERIES = 0
_SIZES, _LEAST_CPU, _LEAST_MEMORY = 6, 500, 1 << 30  # each size is twice the last

# The list's rows. PLACE gives each slot's entry, ORDER the slots as first entered, and COUNTERS opens with the next.
SUMMARY, FLOOR, STANDING, SKEW, WASTE, SLOT, SERIES, BY_CPU = range(8)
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
def floor_rows(scoring: Ints, ask: Ints) -> tuple[int, int]:
    """The two rows whose higher entry is the best floor for an ask."""
    if ask[GPU]:
        return STANDING, STANDING
    by_cpu = by_memory = FLOOR
    if scoring[STRANDED_GPUS]:
        for size in range(_SIZES):
            by_cpu = BY_CPU + size if ask[CPU] >= _LEAST_CPU << size else by_cpu
            by_memory = BY_MEMORY + size if ask[MEMORY] >= _LEAST_MEMORY << size else by_memory
    return by_cpu, by_memory


@lean_kernel
def is_repeat(recency: Ints, original: int, first: int, last: int) -> bool:
    """Whether all the entries from `first` to `last` are repeats of an earlier one. An `original` of -1 has none."""
    if not 0 <= original < first:
        return False
    series = recency[SERIES, original]
    return bool(series != _NO_SERIES and recency[SERIES, last] == series)


@inlined
def _summary_of_host(rows: Ints, devices: Ints, slot: int) -> int:
    """For GPUs it has the most that one task could take: all the idle ones, or else the largest share."""
    idle = largest_share = 0
    for device in range(rows[slot, DEVICES]):
        idle += devices[slot, device] == DEVICE
        largest_share = max(largest_share, devices[slot, device])
    summary = _BORROWS
    for column in range(CPU, PORTS):
        summary |= _lane(column, max(idle * DEVICE, largest_share) if column == GPU else rows[slot, column])
    return summary


@lean_kernel
def _enter(tables: Tables, slot: int) -> None:
    """Adds a host at the end of the list."""
    rows = tables.rows
    scoring = tables.scoring
    recency = tables.recency
    standing, stranded, waste = standing_cost(rows, tables.capacity, tables.devices, scoring, slot)
    tables.standing[slot] = standing
    entry = recency[COUNTERS, LENGTH]
    recency[COUNTERS, LENGTH] += 1
    recency[PLACE, slot] = entry
    recency[SLOT, entry] = slot
    recency[SUMMARY, entry] = _summary_of_host(rows, tables.devices, slot)
    recency[STANDING, entry] = standing
    recency[FLOOR, entry] = standing + stranded
    recency[WASTE, entry] = waste
    recency[SKEW, entry] = skew_of(scoring, rows[slot, CPU], rows[slot, MEMORY])
    recency[SERIES, entry] = _NO_SERIES
    if scoring[STRANDED_GPUS]:
        for size in range(_SIZES):
            by_cpu = cost_given(rows, scoring, slot, _LEAST_CPU << size, 0, 0, 0, waste)
            by_memory = cost_given(rows, scoring, slot, 0, _LEAST_MEMORY << size, 0, 0, waste)
            recency[BY_CPU + size, entry] = standing + by_cpu
            recency[BY_MEMORY + size, entry] = standing + by_memory


@inlined
def _repeats_host(tables: Tables, slot: int, other: int) -> bool:
    """Whether it equals the other in all that fit and score read, and so would lose to it by rank."""
    rows = tables.rows
    same = rows[slot, FENCES] == rows[other, FENCES]
    same &= tables.standing[slot] == tables.standing[other]
    same &= tables.scarcity[slot] == tables.scarcity[other]
    for column in range(DEVICES, rows.shape[1]):
        same &= rows[slot, column] == rows[other, column]
    for device in range(rows[slot, DEVICES]):
        same &= tables.devices[slot, device] == tables.devices[other, device]
    for cell in range(rows[slot, CELLS]):
        same &= tables.cells[slot, cell, 0] == tables.cells[other, cell, 0]
        same &= tables.cells[slot, cell, 1] == tables.cells[other, cell, 1]
    return bool(same and rows[slot, RANK] > rows[other, RANK])


@lean_kernel
def _compact(recency: Ints, scoring: Ints, first: int) -> None:
    """Closes up the stale entries from `first` on."""
    rows_in_use = PLACE if scoring[STRANDED_GPUS] else BY_CPU
    kept = first
    for entry in range(first, recency[COUNTERS, LENGTH]):
        if recency[SUMMARY, entry] != STALE:
            for row in range(rows_in_use):
                recency[row, kept] = recency[row, entry]
            recency[PLACE, recency[SLOT, kept]] = kept
            kept += 1
    for entry in range(kept, recency[COUNTERS, LENGTH]):
        recency[SUMMARY, entry] = STALE
        recency[SERIES, entry] = _NO_SERIES
    recency[COUNTERS, LENGTH] = kept
    recency[COUNTERS, COMPACTIONS] += 1
    recency[COUNTERS, FULL_COMPACTIONS] += first == 0


@inlined
def _make_anew(tables: Tables) -> None:
    recency = tables.recency
    for entry in range(recency[COUNTERS, LENGTH]):
        recency[SUMMARY, entry] = STALE
    _compact(recency, tables.scoring, ZERO)
    for entry in range(len(tables.rows)):
        slot = recency[ORDER, entry]
        _enter(tables, slot)
        if entry > 0 and _repeats_host(tables, slot, recency[ORDER, entry - 1]):
            recency[SERIES, entry] = recency[SERIES, entry - 1]
        else:
            recency[SERIES, entry] = entry + 1


@inlined
def _enter_again(tables: Tables, slot: int) -> None:
    recency = tables.recency
    recency[SUMMARY, recency[PLACE, slot]] = STALE
    most = recency.shape[1]
    if recency[COUNTERS, LENGTH] == most:
        _compact(recency, tables.scoring, len(tables.rows))
        slack = most - len(tables.rows)
        if 3 * (most - recency[COUNTERS, LENGTH]) < slack:
            _compact(recency, tables.scoring, ZERO)
    _enter(tables, slot)


@lean_kernel
def catch_up(tables: Tables) -> None:
    """Brings the standing costs and the list up to the end of the log."""
    log = tables.log
    seen = tables.recency[COUNTERS, LOG_SEEN]
    if log[0] - seen > len(tables.rows):
        _make_anew(tables)
    else:
        for logged in range(seen, log[0]):
            slot = log[1 + (logged & (len(log) - 2))]
            is_latest_change = tables.rows[slot, LOGGED] == logged
            if is_latest_change:
                _enter_again(tables, slot)
    tables.recency[COUNTERS, LOG_SEEN] = log[0]
