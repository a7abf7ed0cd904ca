"""Finds the best host for an ask, looking again only at the hosts that changed.

A host's key is its `bias` (what does not depend on load; BLOCKED if it may not be used) plus its score.
The lowest key wins, then the lowest rank. Hosts lie in blocks of BLOCK slots.

A `view` is one shape's memory: a header, its ask, and for each block a key and a slot. Where the slot is
UNKNOWN the key is only a floor, and the block is scanned when that floor could win.

`standing` and `summary` serve every shape with the same `scoring`: each host's standing cost (the last
entry is how much of the log they have seen), and each block's least standing cost and most free amounts.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel
from allotd.kernels.rows import (
    CPU,
    FENCES,
    GPU,
    LOGGED,
    MISSING,
    RANK,
    SPLIT,
    Ints,
    has_amounts,
    has_cells,
    has_devices,
)
from allotd.kernels.score import marginal_cost, standing_cost

BLOCK = 32
BLOCKED = 1 << 62
NEVER = -(1 << 62)  # as SEEN: nothing is known yet
UNKNOWN = -1
SEEN, FENCE_MASK, BIAS_FLOOR, HEADER = range(4)
LEAST_STANDING = 0


@kernel
def fits(rows: Ints, devices: Ints, cells: Ints, slot: int, ask: Ints) -> bool:
    return bool(
        not ask[MISSING]
        and has_amounts(rows, slot, ask)
        and (ask[GPU] == 0 or has_devices(rows, devices, slot, ask))
        and (ask[SPLIT] == 0 or has_cells(rows, cells, slot, ask))
    )


@kernel
def fitting(rows: Ints, devices: Ints, cells: Ints, ask: Ints, out: Ints) -> None:
    """Marks every host that has room."""
    for slot in range(len(out)):
        out[slot] = has_amounts(rows, slot, ask) and fits(rows, devices, cells, slot, ask)


@kernel
def first_fitting(rows: Ints, devices: Ints, cells: Ints, ranked: Ints, bias: Ints, ask: Ints) -> int:
    """The host of lowest rank that may be used and has room, or -1."""
    best, least = -1, BLOCKED
    for slot in range(len(bias)):
        if ranked[slot, RANK] < least and bias[slot] < BLOCKED and fits(rows, devices, cells, slot, ask):
            best, least = slot, ranked[slot, RANK]
    return best


@kernel
def _summarise(rows: Ints, standing: Ints, summary: Ints, block: int) -> None:
    first = block * BLOCK
    least = standing[first]
    for slot in range(first, first + BLOCK):
        least = min(least, standing[slot])
    summary[block, LEAST_STANDING] = least
    for column in range(CPU, rows.shape[1]):
        most = 0
        for slot in range(first, first + BLOCK):
            most = max(most, rows[slot, column])
        summary[block, column] = most


@kernel
def catch_up(
    rows: Ints, capacity: Ints, devices: Ints, cells: Ints, log: Ints, scoring: Ints, standing: Ints, summary: Ints
) -> None:
    """Brings `standing` and `summary` up to the end of the log."""
    if log[0] - standing[-1] > len(rows):
        for slot in range(len(rows)):
            standing[slot] = standing_cost(rows, capacity, devices, cells, scoring, slot)
        for block in range(len(summary)):
            _summarise(rows, standing, summary, block)
    else:
        for entry in range(standing[-1], log[0]):
            slot = log[1 + (entry & (len(log) - 2))]
            if rows[slot, LOGGED] == entry:
                standing[slot] = standing_cost(rows, capacity, devices, cells, scoring, slot)
                _summarise(rows, standing, summary, slot // BLOCK)
    standing[-1] = log[0]


@inlined
def _is_open(rows: Ints, bias: Ints, slot: int, ask: Ints, fence_mask: int) -> bool:
    return bool(has_amounts(rows, slot, ask) and bias[slot] < BLOCKED and not rows[slot, FENCES] & fence_mask)


@kernel
def best_host(
    rows: Ints,
    capacity: Ints,
    devices: Ints,
    cells: Ints,
    log: Ints,
    scoring: Ints,
    standing: Ints,
    summary: Ints,
    bias: Ints,
    view: Ints,
) -> int:
    """The slot of the best host that fits, or -1."""
    blocks, width = summary.shape
    ask = view[HEADER : HEADER + width]
    keys = view[HEADER + width : HEADER + width + blocks]
    slots = view[HEADER + width + blocks :]
    fence_mask, has_seat = view[FENCE_MASK], ask[GPU] > 0 or ask[SPLIT] > 0
    if ask[MISSING]:
        return -1
    if standing[-1] != log[0]:
        catch_up(rows, capacity, devices, cells, log, scoring, standing, summary)

    if log[0] - view[SEEN] > len(rows):
        for block in range(blocks):
            has_room = has_amounts(summary, block, ask)
            keys[block] = view[BIAS_FLOOR] + summary[block, LEAST_STANDING] if has_room else BLOCKED
            slots[block] = UNKNOWN
    else:
        for entry in range(view[SEEN], log[0]):
            slot = log[1 + (entry & (len(log) - 2))]
            if rows[slot, LOGGED] != entry:
                continue
            block = slot // BLOCK
            if slots[block] == slot:
                slots[block] = UNKNOWN
            key = bias[slot] + standing[slot]
            if key > keys[block] or not _is_open(rows, bias, slot, ask, fence_mask):
                continue
            if has_seat and not fits(rows, devices, cells, slot, ask):
                continue
            key += marginal_cost(rows, devices, cells, scoring, slot, ask)
            if key < keys[block]:
                keys[block], slots[block] = key, slot
            elif key == keys[block] and slots[block] != UNKNOWN and rows[slot, RANK] < rows[slots[block], RANK]:
                slots[block] = slot
    view[SEEN] = log[0]

    # A key that is known rules out most of the floors before any block is scanned.
    best_key, best = BLOCKED - 1, -1
    for block in range(blocks):
        best_key = min(best_key, keys[block] if slots[block] != UNKNOWN else BLOCKED)
    for block in range(blocks):
        if keys[block] > best_key:
            continue
        if slots[block] == UNKNOWN:
            least, winner = BLOCKED, UNKNOWN
            for slot in range(block * BLOCK, (block + 1) * BLOCK):
                key = bias[slot] + standing[slot]
                if key > least or not _is_open(rows, bias, slot, ask, fence_mask):
                    continue
                if has_seat and not fits(rows, devices, cells, slot, ask):
                    continue
                key += marginal_cost(rows, devices, cells, scoring, slot, ask)
                if key < least or (key == least and rows[slot, RANK] < rows[winner, RANK]):
                    least, winner = key, slot
            keys[block], slots[block] = least, winner
        if keys[block] < best_key or (
            keys[block] == best_key and (best < 0 or rows[slots[block], RANK] < rows[best, RANK])
        ):
            best_key, best = keys[block], slots[block]
    return int(best)


@kernel
def host_keys(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, standing: Ints, bias: Ints, ask: Ints) -> Ints:
    """Every host's key, fences aside. `standing` must have caught up."""
    keys = np.empty(len(rows), np.int64)
    for slot in range(len(rows)):
        keys[slot] = BLOCKED
        if _is_open(rows, bias, slot, ask, 0) and fits(rows, devices, cells, slot, ask):
            keys[slot] = bias[slot] + standing[slot] + marginal_cost(rows, devices, cells, scoring, slot, ask)
    return keys
