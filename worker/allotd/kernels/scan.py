"""Finds the best host for an ask, looking again only at the hosts that changed.

A host's key is its `bias` (what does not depend on load; BLOCKED if it may not be used) plus its score.
The lowest key wins, then the lowest rank.

Two arrays serve every shape with the same `scoring`. `standing` has each host's standing cost, which with
its bias is a floor on its key; the last entry is how much of the log they have seen. `outlines` has each
host's room in one word, coarsely, so that one subtraction rules out most hosts that do not fit.

A `view` is one shape's memory: a header, its ask, and a floor on the keys in each BLOCK of slots and in
each SECTION of blocks. A block is scanned only when its floor could win. Its mark then names the host
whose key the floor is, until that host changes.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel, lean_kernel
from allotd.kernels.rows import (
    CPU,
    DEVICE,
    DEVICES,
    FENCES,
    GPU,
    LOGGED,
    MISSING,
    PORTS,
    RANK,
    SPLIT,
    Ints,
    has_amounts,
    has_cells,
    has_devices,
)
from allotd.kernels.score import marginal_cost, standing_cost

BLOCK = SECTION = 32
BLOCKED = 1 << 62
NEVER = -(1 << 62)  # as SEEN: nothing is known yet
SEEN, FENCE_MASK, HEADER = range(3)

_UNMARKED = -1
_SLOT_BITS = 21  # of a mark; above them is the host's LOGGED
_LANE_BITS = 12  # of an outline, for each standard resource; the top one catches a borrow
_BORROWS = sum(1 << _LANE_BITS * (lane + 1) - 1 for lane in range(PORTS - CPU))


def view_length(slots: int, width: int) -> int:
    blocks = slots // BLOCK
    return HEADER + width + 2 * blocks + -(-blocks // SECTION)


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


@inlined
def _lane(column: int, amount: int) -> int:
    """A float's exponent and first five bits: larger amounts never get a smaller one."""
    coarse = (np.float64(amount).view(np.int64) >> 47) - (1022 << 5) if amount > 0 else 0
    return int(coarse << _LANE_BITS * (column - CPU))


@lean_kernel
def _reassess(
    rows: Ints, capacity: Ints, devices: Ints, cells: Ints, scoring: Ints, standing: Ints, outlines: Ints, slot: int
) -> None:
    standing[slot] = standing_cost(rows, capacity, devices, cells, scoring, slot)
    idle = gap = 0
    for device in range(rows[slot, DEVICES]):
        idle += devices[slot, device] == DEVICE
        gap = max(gap, devices[slot, device])
    outline = _BORROWS
    for column in range(CPU, PORTS):
        outline |= _lane(column, max(idle * DEVICE, gap) if column == GPU else rows[slot, column])
    outlines[slot] = outline


@lean_kernel
def catch_up(
    rows: Ints, capacity: Ints, devices: Ints, cells: Ints, log: Ints, scoring: Ints, standing: Ints, outlines: Ints
) -> None:
    """Brings `standing` and `outlines` up to the end of the log."""
    if log[0] - standing[-1] > len(rows):
        for slot in range(len(rows)):
            _reassess(rows, capacity, devices, cells, scoring, standing, outlines, slot)
    else:
        for entry in range(standing[-1], log[0]):
            slot = log[1 + (entry & (len(log) - 2))]
            if rows[slot, LOGGED] == entry:
                _reassess(rows, capacity, devices, cells, scoring, standing, outlines, slot)
    standing[-1] = log[0]


@inlined
def _floor(standing: Ints, outlines: Ints, bias: Ints, slot: int, wanted: int) -> int:
    """Without a branch, since which hosts fit cannot be predicted. Unsigned, so Numba adds no test for wrapping."""
    at = np.uint64(slot)
    may_fit = ((outlines[at] - wanted) & _BORROWS == _BORROWS) & (bias[at] < BLOCKED)
    return int(BLOCKED + ((bias[at] + standing[at] - BLOCKED) & -np.int64(may_fit)))


@lean_kernel
def _lower_floors(
    log: Ints, seen: int, standing: Ints, outlines: Ints, bias: Ints, wanted: int, floors: Ints, marks: Ints, tops: Ints
) -> None:
    for entry in range(seen, log[0]):
        slot = log[np.uint64(1 + (entry & (len(log) - 2)))]
        floor, block = _floor(standing, outlines, bias, slot, wanted), np.uint64(slot) // np.uint64(BLOCK)
        if (floor < BLOCKED) & (floor <= floors[block]):
            floors[block], marks[block] = floor, _UNMARKED
            section = block // np.uint64(SECTION)
            tops[section] = min(tops[section], floor)


@inlined
def _least(values: Ints, first: int, end: int, preferred: int) -> int:
    least = preferred if first <= preferred < end else first
    for index in range(first, end):
        least = index if values[index] < values[least] else least
    return least


@lean_kernel
def _scan_block(
    rows: Ints,
    devices: Ints,
    cells: Ints,
    scoring: Ints,
    standing: Ints,
    outlines: Ints,
    bias: Ints,
    view: Ints,
    block: int,
    wanted: int,
    to_beat: int,
) -> tuple[int, int]:
    """The block's best slot and its key; or -1 and a floor, if that is above `to_beat`."""
    first, ask = block * BLOCK, view[HEADER:]
    rest = BLOCKED
    for slot in range(first, first + BLOCK):
        rest = min(rest, _floor(standing, outlines, bias, slot, wanted))
    if rest > to_beat:
        return -1, rest
    winner, least, rest = -1, BLOCKED, BLOCKED
    for slot in range(first, first + BLOCK):
        key = _floor(standing, outlines, bias, slot, wanted)
        if key > min(least, to_beat):
            rest = min(rest, key)
        elif not rows[slot, FENCES] & view[FENCE_MASK] and fits(rows, devices, cells, slot, ask):
            key += marginal_cost(rows, devices, cells, scoring, slot, ask)
            if key < least or (key == least and rows[slot, RANK] < rows[winner, RANK]):
                winner, least = slot, key
    return (winner, least) if least < rest else (-1, rest)


@lean_kernel
def best_host(
    rows: Ints,
    capacity: Ints,
    devices: Ints,
    cells: Ints,
    log: Ints,
    scoring: Ints,
    standing: Ints,
    outlines: Ints,
    bias: Ints,
    view: Ints,
) -> int:
    """The slot of the best host that fits, or -1."""
    blocks, start = len(rows) // BLOCK, HEADER + rows.shape[1]
    ask, floors = view[HEADER:start], view[start : start + blocks]
    marks, tops = view[start + blocks : start + 2 * blocks], view[start + 2 * blocks :]
    if ask[MISSING]:
        return -1
    if standing[-1] != log[0]:
        catch_up(rows, capacity, devices, cells, log, scoring, standing, outlines)
    wanted = 0
    for column in range(CPU, PORTS):
        wanted |= _lane(column, ask[column])
    if log[0] - view[SEEN] > len(rows):
        floors[:], marks[:], tops[:] = NEVER, _UNMARKED, NEVER
    else:
        _lower_floors(log, view[SEEN], standing, outlines, bias, wanted, floors, marks, tops)
    view[SEEN] = log[0]

    # The sooner a good host is met, the fewer blocks are scanned. With no floors to go by, the last to change is one.
    best_key, best = BLOCKED - 1, -1
    recent = log[1 + ((log[0] - 1) & (len(log) - 2))] // BLOCK
    section = _least(tops, 0, len(tops), recent // SECTION) - 1
    for _ in range(len(tops)):
        section = section + 1 if section + 1 < len(tops) else 0
        if tops[section] > best_key:
            continue
        first, end = section * SECTION, min((section + 1) * SECTION, blocks)
        block, top = _least(floors, first, end, recent) - 1, BLOCKED
        for _ in range(first, end):
            block = block + 1 if block + 1 < end else first
            if floors[block] <= best_key:
                slot = marks[block] & ((1 << _SLOT_BITS) - 1)
                if marks[block] == _UNMARKED or rows[slot, LOGGED] != marks[block] >> _SLOT_BITS:
                    slot, floors[block] = _scan_block(
                        rows, devices, cells, scoring, standing, outlines, bias, view, block, wanted, best_key
                    )
                    marks[block] = _UNMARKED if slot < 0 else rows[slot, LOGGED] << _SLOT_BITS | slot
                key = floors[block]
                if key < best_key or (key == best_key and slot >= 0 and rows[slot, RANK] < rows[best, RANK]):
                    best_key, best = key, slot
            top = min(top, floors[block])
        tops[section] = top
    return int(best)


@kernel
def host_keys(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, standing: Ints, bias: Ints, ask: Ints) -> Ints:
    """Every host's key, fences aside. `standing` must have caught up."""
    keys = np.empty(len(rows), np.int64)
    for slot in range(len(rows)):
        keys[slot] = BLOCKED
        if bias[slot] < BLOCKED and fits(rows, devices, cells, slot, ask):
            keys[slot] = bias[slot] + standing[slot] + marginal_cost(rows, devices, cells, scoring, slot, ask)
    return keys
