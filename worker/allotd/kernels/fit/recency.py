"""The hosts in the order in which they last changed, each cut down to what rules most of them out.

A host that changes leaves a stale entry where it was, and is entered again at the end. So what a view has not yet
seen is one short stretch, which is read in order. When the list is full it is made anew. Hosts that are entered
together are sorted by the cost of their load, so that those which a search must look at lie in few blocks.

An entry has the host's SLOT, and its SUMMARY: its room in one word, coarsely, so that one subtraction shows whether
an ask might fit. The rest is parts of its score. Its STANDING cost is a floor for any ask, and FLOOR a higher one for
asks without GPUs, which cannot leave fewer stranded. Nor can they leave fewer than a smaller ask would, so the rows
BY_CPU and BY_MEMORY have the floors for a few sizes of each. BY_GPU has them for the commonest amounts of GPU.

A list that is made anew has like hosts together, by rank. Those that no ask can tell apart, as is usual for empty
hosts, have the same SERIES number. Each is a repeat of those before it, and would lose to them by rank.
"""

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.score import STRANDED_GPUS, cost_given, load_cost, skew_of, standing_cost
from allotd.kernels.fit.stranding import COMMON_GPUS, MOST_COMMON, best_gap
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, FENCES, GPU, LOGGED, MEMORY, PORTS, RANK, Ints

BLOCK = 32  # entries
NEVER = -(1 << 62)  # as what has been seen of the log or the list
STALE = 0  # as a summary
_NO_SERIES = 0  # for the entries that were added since the list was made
_MOST_UNSORTED = 2 * BLOCK
_SIZES, _LEAST_CPU, _LEAST_MEMORY = 6, 500, 1 << 30  # each size is twice the last

# The rows by entry,
SUMMARY, FLOOR, STANDING, SKEW, WASTE, SLOT, SERIES, BY_CPU = range(8)
BY_MEMORY = BY_CPU + _SIZES
BY_GPU = BY_MEMORY + _SIZES
# and the others. _ENTRY_OF is by slot, and _LIKE_TOGETHER lists the slots. The next four serve to sort.
_ENTRY_OF, _LIKE_TOGETHER, _PENDING, _GRADE, _GRADE_ENDS, _SORTED, COUNTERS = range(
    BY_GPU + MOST_COMMON, BY_GPU + MOST_COMMON + 7
)
LOG_SEEN, LENGTH, EDITION = range(3)  # the counters; EDITION goes up when the list is made anew

_GRADES = 44 * 16  # of the cost of load: sixteen for each doubling
_LANE_BITS = 12  # of a summary, for each standard resource; the top one catches a borrow
_BORROWS = sum(1 << _LANE_BITS * (lane + 1) - 1 for lane in range(PORTS - CPU))
_LEAST_SLACK, _AMPLE_SLACK = 1_024, 16_384  # entries, besides one for each slot. The least has room for the grades.


def new_recency(rows: Ints) -> Ints:
    slots = len(rows)
    entries = slots + max(_LEAST_SLACK, min(2 * slots, _AMPLE_SLACK), slots // 2)
    recency = np.zeros((COUNTERS + 1, entries // BLOCK * BLOCK), np.int64)
    recency[_LIKE_TOGETHER, :slots] = np.lexsort((rows[:, RANK], rows[:, CPU:].sum(axis=1)))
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
    """Whether no part of a host's summary is below an ask's. A stale one covers nothing."""
    return (summary - wanted) & summary & _BORROWS == _BORROWS


@inlined
def floor_rows(scoring: Ints, ask: Ints) -> tuple[int, int]:
    """The two rows whose higher entry is the best floor for an ask."""
    if ask[GPU]:
        by_gpu = STANDING
        for index in range(MOST_COMMON):
            by_gpu = BY_GPU + index if ask[GPU] == scoring[COMMON_GPUS + index] else by_gpu
        return by_gpu, by_gpu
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


@inlined
def _write_floors(tables: Tables, slot: int, entry: int, standing: int, waste: int) -> None:
    """Each is the score of an ask for one resource alone."""
    rows = tables.rows
    scoring = tables.scoring
    for size in range(_SIZES):
        by_cpu = cost_given(rows, scoring, slot, _LEAST_CPU << size, 0, 0, 0, waste)
        by_memory = cost_given(rows, scoring, slot, 0, _LEAST_MEMORY << size, 0, 0, waste)
        tables.recency[BY_CPU + size, entry] = standing + by_cpu
        tables.recency[BY_MEMORY + size, entry] = standing + by_memory
    for index in range(MOST_COMMON):
        gpu = scoring[COMMON_GPUS + index]
        if 0 < gpu <= rows[slot, GPU]:
            waste_after = best_gap(rows, tables.devices, scoring, slot, gpu)[1]
            by_gpu = cost_given(rows, scoring, slot, 0, 0, gpu, tables.scarcity[slot] * gpu, waste_after)
            tables.recency[BY_GPU + index, entry] = standing + by_gpu
        else:
            tables.recency[BY_GPU + index, entry] = standing


@inlined
def _enter(tables: Tables, slot: int) -> None:
    """Adds a host at the end of the list."""
    rows = tables.rows
    scoring = tables.scoring
    recency = tables.recency
    standing, stranded, waste = standing_cost(rows, tables.capacity, tables.devices, scoring, slot)
    tables.standing[slot] = standing
    entry = recency[COUNTERS, LENGTH]
    recency[COUNTERS, LENGTH] += 1
    recency[_ENTRY_OF, slot] = entry
    recency[SLOT, entry] = slot
    recency[SUMMARY, entry] = _summary_of_host(rows, tables.devices, slot)
    recency[STANDING, entry] = standing
    recency[FLOOR, entry] = standing + stranded
    recency[WASTE, entry] = waste
    recency[SKEW, entry] = skew_of(scoring, rows[slot, CPU], rows[slot, MEMORY])
    if scoring[STRANDED_GPUS]:
        _write_floors(tables, slot, entry, standing, waste)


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


@inlined
def _list_changed(tables: Tables) -> int:
    """Makes the entries of the hosts that have changed stale, lists those as pending, and returns how many."""
    log = tables.log
    recency = tables.recency
    count = 0
    for logged in range(recency[COUNTERS, LOG_SEEN], log[0]):
        slot = log[1 + (logged & (len(log) - 2))]
        is_latest_change = tables.rows[slot, LOGGED] == logged
        if is_latest_change:
            recency[SUMMARY, recency[_ENTRY_OF, slot]] = STALE
            recency[_PENDING, count] = slot
            count += 1
    return count


@inlined
def _list_all(recency: Ints, slots: int) -> None:
    """Empties the list, and makes every host pending."""
    for entry in range(recency[COUNTERS, LENGTH]):
        recency[SUMMARY, entry] = STALE
    for index in range(slots):
        recency[_PENDING, index] = recency[_LIKE_TOGETHER, index]
    recency[COUNTERS, LENGTH] = 0
    recency[COUNTERS, EDITION] += 1


@inlined
def _sort_pending(tables: Tables, count: int) -> None:
    """A counting sort by the cost of load, roughly. Hosts of one grade stay in their order."""
    recency = tables.recency
    for grade in range(_GRADES):
        recency[_GRADE_ENDS, grade] = 0
    for index in range(count):
        cost = load_cost(tables.rows, tables.capacity, tables.scoring, recency[_PENDING, index])
        grade = int(np.float64(max(cost, 1)).view(np.int64) >> 48) - (1023 << 4)
        recency[_GRADE, index] = grade
        recency[_GRADE_ENDS, grade] += 1
    for grade in range(1, _GRADES):
        recency[_GRADE_ENDS, grade] += recency[_GRADE_ENDS, grade - 1]
    for index in range(count - 1, -1, -1):
        grade = recency[_GRADE, index]
        recency[_GRADE_ENDS, grade] -= 1
        recency[_SORTED, recency[_GRADE_ENDS, grade]] = recency[_PENDING, index]


@inlined
def _number_series(tables: Tables) -> None:
    recency = tables.recency
    for entry in range(len(tables.rows)):
        if entry > 0 and _repeats_host(tables, recency[SLOT, entry], recency[SLOT, entry - 1]):
            recency[SERIES, entry] = recency[SERIES, entry - 1]
        else:
            recency[SERIES, entry] = entry + 1


@lean_kernel
def catch_up(tables: Tables) -> None:
    """Brings the standing costs and the list up to the end of the log."""
    recency = tables.recency
    slots = len(tables.rows)
    changes = tables.log[0] - recency[COUNTERS, LOG_SEEN]
    is_anew = changes > slots or recency[COUNTERS, LENGTH] + changes > recency.shape[1]
    if is_anew:
        _list_all(recency, slots)
        count = slots
    else:
        count = _list_changed(tables)
    order = _PENDING
    if count > _MOST_UNSORTED:
        _sort_pending(tables, count)
        order = _SORTED
    for index in range(count):
        _enter(tables, recency[order, index])
    if is_anew:
        _number_series(tables)
    recency[COUNTERS, LOG_SEEN] = tables.log[0]
