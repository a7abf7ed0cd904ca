"""Finds the best host for an ask, looking again only at the hosts that changed.

A host's key is its `bias` (what does not depend on load; BLOCKED if it may not be used) plus its score.
The lowest key wins, then the lowest rank. Bias plus standing cost is a floor on the key.

A `view` is one shape's memory of the recency list: a header, its ask, and a floor on the keys in each BLOCK of
entries and in each SECTION of blocks. Entries only ever go stale, so a floor stays true. A block or
section is scanned when its floor could win; its mark then names its best entry, whose key the floor is.
"""

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit import recency as hosts
from allotd.kernels.fit.recency import BLOCK, COUNTERS, NO_TWINS, SLOT, STALE, STANDING, SUMMARY, TWINS, covers
from allotd.kernels.fit.score import marginal_cost
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import CPU, FENCES, GPU, MISSING, PORTS, RANK, SPLIT, Ints, has_amounts, has_cells, has_devices

SECTION = 32
BLOCKED = 1 << 62
SEEN_LENGTH, SEEN_COMPACTIONS, SEEN_FULL_COMPACTIONS, FENCE_MASK, LEAST_BIAS, HEADER = range(6)
_UNMARKED = -1


def view_length(rows: Ints, recency: Ints) -> int:
    blocks = recency.shape[1] // BLOCK
    return int(HEADER + rows.shape[1] + 2 * (blocks + blocks // SECTION + 1))


@lean_kernel
def open_view(view: Ints, ask: Ints, fences: int, least_bias: int) -> None:
    """Make it one that has seen nothing."""
    view[SEEN_FULL_COMPACTIONS], view[FENCE_MASK], view[LEAST_BIAS] = -1, fences, least_bias
    for column in range(len(ask)):
        view[HEADER + column] = ask[column]


@lean_kernel
def fits(rows: Ints, devices: Ints, cells: Ints, slot: int, ask: Ints) -> bool:
    return bool(
        not ask[MISSING]
        and has_amounts(rows, slot, ask)
        and (ask[GPU] == 0 or has_devices(rows, devices, slot, ask))
        and (ask[SPLIT] == 0 or has_cells(rows, cells, slot, ask))
    )


@lean_kernel
def fitting(rows: Ints, devices: Ints, cells: Ints, ask: Ints, out: Ints) -> None:
    """Marks every host that has room."""
    for slot in range(len(out)):
        out[slot] = has_amounts(rows, slot, ask) and fits(rows, devices, cells, slot, ask)


@lean_kernel
def first_fitting(rows: Ints, devices: Ints, cells: Ints, ranked: Ints, bias: Ints, ask: Ints) -> int:
    """The host of lowest rank that may be used and has room, or -1."""
    best, least = -1, BLOCKED
    for slot in range(len(bias)):
        if ranked[slot, RANK] < least and bias[slot] < BLOCKED and fits(rows, devices, cells, slot, ask):
            best, least = slot, ranked[slot, RANK]
    return best


@lean_kernel
def _block_floor(recency: Ints, block: int, wanted: int, least_bias: int) -> int:
    """No branch, and an unsigned index that Numba need not test for wrapping, so that this is vectorised."""
    least = BLOCKED
    for offset in range(BLOCK):
        entry = np.uint64(block * BLOCK + offset)
        standing = recency[STANDING, entry]
        least = min(least, standing if covers(recency[SUMMARY, entry], wanted) else BLOCKED)
    return min(least + least_bias, BLOCKED) if least < BLOCKED else BLOCKED


@lean_kernel
def _scan_block(tables: Tables, bias: Ints, view: Ints, block: int, wanted: int, to_beat: int) -> tuple[int, int]:
    """The block's best entry and its key; or no mark and a floor, if that is above `to_beat`."""
    rows, devices, cells, recency = tables.rows, tables.devices, tables.cells, tables.recency
    floor = _block_floor(recency, block, wanted, view[LEAST_BIAS])
    if floor > to_beat:
        return _UNMARKED, floor
    ask, winner, least, rest = view[HEADER:], _UNMARKED, BLOCKED, BLOCKED
    beaten = NO_TWINS  # the rest of these twins can do no better than one that has been looked at
    for entry in range(block * BLOCK, (block + 1) * BLOCK):
        if not covers(recency[SUMMARY, entry], wanted) or recency[TWINS, entry] == beaten != NO_TWINS:
            continue
        slot, key = recency[SLOT, entry], recency[STANDING, entry] + view[LEAST_BIAS]
        if recency[TWINS, entry] != NO_TWINS and bias[slot] == view[LEAST_BIAS]:
            beaten = recency[TWINS, entry]
        if key <= min(least, to_beat):
            key = recency[STANDING, entry] + bias[slot] if bias[slot] < BLOCKED else BLOCKED
        if key > min(least, to_beat):
            rest = min(rest, key)
        elif not rows[slot, FENCES] & view[FENCE_MASK] and fits(rows, devices, cells, slot, ask):
            key += marginal_cost(tables, slot, ask)
            if key < least or (key == least and _outranks(rows, recency, entry, winner)):
                winner, least = entry, key
    return (winner, least) if least < rest else (_UNMARKED, rest)


@inlined
def _least(values: Ints, first: int, end: int) -> int:
    at, least = first, values[first]
    for index in range(first, end):
        at = index if values[index] <= least else at
        least = min(least, values[index])
    return at


@inlined
def _is_unmarked(recency: Ints, mark: int) -> bool:
    return bool(mark == _UNMARKED or recency[SUMMARY, mark] == STALE)


@inlined
def _outranks(rows: Ints, recency: Ints, entry: int, other: int) -> bool:
    return bool(rows[recency[SLOT, entry], RANK] < rows[recency[SLOT, other], RANK])


@lean_kernel
def best_host(tables: Tables, bias: Ints, view: Ints) -> int:
    """The slot of the best host that fits, or -1."""
    rows, log, recency = tables.rows, tables.log, tables.recency
    room, start = recency.shape[1] // BLOCK, HEADER + rows.shape[1]
    ask, floors, marks = view[HEADER:start], view[start : start + room], view[start + room :]
    tops, top_marks = marks[room:], marks[room + room // SECTION + 1 :]
    if ask[MISSING] or view[LEAST_BIAS] >= BLOCKED:
        return -1
    if recency[COUNTERS, hosts.LOG_SEEN] != log[0]:
        hosts.catch_up(tables)
    wanted = 0
    for column in range(CPU, PORTS):
        wanted |= hosts.lane(column, ask[column])

    seen, length = view[SEEN_LENGTH], recency[COUNTERS, hosts.LENGTH]
    if view[SEEN_FULL_COMPACTIONS] != recency[COUNTERS, hosts.FULL_COMPACTIONS]:
        seen = 0
    elif view[SEEN_COMPACTIONS] != recency[COUNTERS, hosts.COMPACTIONS]:
        seen = len(rows) - 1
    blocks = (length + BLOCK - 1) // BLOCK
    for block in range(seen // BLOCK if seen < length else blocks, blocks):
        floors[block], marks[block] = _block_floor(recency, block, wanted, view[LEAST_BIAS]), _UNMARKED
        tops[block // SECTION] = min(floors[block], tops[block // SECTION] if block % SECTION else BLOCKED)
        top_marks[block // SECTION] = _UNMARKED
    view[SEEN_LENGTH], view[SEEN_COMPACTIONS] = length, recency[COUNTERS, hosts.COMPACTIONS]
    view[SEEN_FULL_COMPACTIONS] = recency[COUNTERS, hosts.FULL_COMPACTIONS]

    # The sooner a good host is met, the fewer blocks are scanned, so each level starts from its lowest floor.
    best_key, best, sections = BLOCKED - 1, -1, (blocks + SECTION - 1) // SECTION
    section = _least(tops, 0, sections) + 1
    for _ in range(sections):
        section = section - 1 if section else sections - 1
        if tops[section] > best_key:
            continue
        if _is_unmarked(recency, top_marks[section]):
            first, end = section * SECTION, min((section + 1) * SECTION, blocks)
            block, to_beat = _least(floors, first, end) + 1 if best < 0 else end, best_key
            winner, rest = _UNMARKED, BLOCKED
            for _ in range(first, end):
                block = block - 1 if block > first else end - 1
                if floors[block] <= to_beat and _is_unmarked(recency, marks[block]):
                    marks[block], floors[block] = _scan_block(tables, bias, view, block, wanted, to_beat)
                if floors[block] > to_beat:
                    rest = min(rest, floors[block])
                elif floors[block] < to_beat or winner == _UNMARKED or _outranks(rows, recency, marks[block], winner):
                    winner, to_beat = marks[block], floors[block]
            top_marks[section], tops[section] = winner, rest if winner == _UNMARKED else to_beat
        if tops[section] < best_key or (
            tops[section] == best_key and (best < 0 or _outranks(rows, recency, top_marks[section], best))
        ):
            best_key, best = tops[section], top_marks[section]
    return int(recency[SLOT, best]) if best >= 0 else -1


@lean_kernel
def added_cost(tables: Tables, slot: int, ask: Ints) -> int:
    """So that the marginal cost is compiled once for all that are not in a hurry."""
    return marginal_cost(tables, slot, ask)


@lean_kernel
def add_scores(tables: Tables, ask: Ints, slots: Ints, keys: Ints) -> None:
    """For hosts that have room."""
    hosts.catch_up(tables)
    for index in range(len(slots)):
        keys[index] += tables.standing[slots[index]] + added_cost(tables, slots[index], ask)


def host_keys(tables: Tables, bias: Ints, ask: Ints) -> Ints:
    """Every host's key, fences aside."""
    keys = np.empty(len(bias), np.int64)
    fitting(tables.rows, tables.devices, tables.cells, ask, keys)
    slots = np.flatnonzero(keys * (bias < BLOCKED))
    keys[:], theirs = BLOCKED, bias[slots]
    add_scores(tables, ask, slots, theirs)
    keys[slots] = theirs
    return keys
