"""The hosts in the order in which they last changed, each cut down to what rules most of them out.

A host that changes is struck out where it was and entered again at the end. So what a shape has not yet
looked at is one short run, which is read in order and is the same for every shape. When the trail is
full, the struck entries are squeezed out, and shapes must look again at those that moved. So the first
entries, one for each slot, are left alone for as long as squeezing the rest is enough.

An entry has the host's SLOT, its STANDING cost and its OUTLINE: its room in one word, coarsely, so that
one subtraction shows whether an ask might fit. `standing` has the costs by slot as well.

A trail that is made anew has like hosts together, by rank. Those that no ask can tell apart get the same KIN, so that
a scan need score only the first. Most empty hosts have many such.
"""

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.score import scarcity_of, standing_cost
from allotd.kernels.rows import CELLS, CPU, DEVICE, DEVICES, FENCES, GPU, LOGGED, PORTS, RANK, Ints

BLOCK = 32  # entries
NEVER = -(1 << 62)  # as what has been seen of the log or the trail
STRUCK = 0  # as an outline
NO_KIN = -1

# The rows of a trail. PLACE gives each slot's entry, ORDER the slots as first entered, and NOTES opens with the next.
OUTLINE, STANDING, SLOT, KIN, PLACE, ORDER, NOTES = range(7)
LOG_SEEN, LENGTH, SQUEEZES, WHOLE_SQUEEZES = range(4)

_LANE_BITS = 12  # of an outline, for each standard resource; the top one catches a borrow
_BORROWS = sum(1 << _LANE_BITS * (lane + 1) - 1 for lane in range(PORTS - CPU))
_LEAST_SLACK = 16_384


def new_trail(rows: Ints) -> Ints:
    slots = len(rows)
    trail = np.zeros((NOTES + 1, (slots + max(slots // 2, _LEAST_SLACK)) // BLOCK * BLOCK), np.int64)
    trail[ORDER, :slots] = np.lexsort((rows[:, RANK], rows[:, CPU:].sum(axis=1)))
    trail[NOTES, LOG_SEEN] = NEVER
    return trail


@inlined
def lane(column: int, amount: int) -> int:
    """An amount's part of an outline: a float's exponent and first five bits, which never shrink as it grows."""
    coarse = (np.float64(amount).view(np.int64) >> 47) - (1022 << 5) if amount > 0 else 0
    return int(coarse << _LANE_BITS * (column - CPU))


@inlined
def covers(outline: int, wanted: int) -> bool:
    return (outline - wanted) & outline & _BORROWS == _BORROWS


@lean_kernel
def _enter(rows: Ints, capacity: Ints, devices: Ints, scoring: Ints, standing: Ints, trail: Ints, slot: int) -> None:
    idle = gap = 0
    for device in range(rows[slot, DEVICES]):
        idle += devices[slot, device] == DEVICE
        gap = max(gap, devices[slot, device])
    outline = _BORROWS
    for column in range(CPU, PORTS):
        outline |= lane(column, max(idle * DEVICE, gap) if column == GPU else rows[slot, column])
    standing[slot] = standing_cost(rows, capacity, devices, scoring, slot)
    end = trail[NOTES, LENGTH]
    trail[OUTLINE, end], trail[STANDING, end], trail[SLOT, end] = outline, standing[slot], slot
    trail[KIN, end], trail[PLACE, slot], trail[NOTES, LENGTH] = NO_KIN, end, end + 1


@inlined
def _is_lesser_twin(rows: Ints, devices: Ints, cells: Ints, scoring: Ints, slot: int, other: int) -> bool:
    """Whether it equals the other in all that fit and marginal cost read, and so would lose to it by rank."""
    same = rows[slot, FENCES] == rows[other, FENCES] and scarcity_of(scoring, slot) == scarcity_of(scoring, other)
    for column in range(DEVICES, rows.shape[1]):
        same &= rows[slot, column] == rows[other, column]
    for device in range(rows[slot, DEVICES]):
        same &= devices[slot, device] == devices[other, device]
    for cell in range(rows[slot, CELLS]):
        same &= cells[slot, cell, 0] == cells[other, cell, 0] and cells[slot, cell, 1] == cells[other, cell, 1]
    return bool(same and rows[slot, RANK] > rows[other, RANK])


@inlined
def _squeeze(trail: Ints, first: int) -> None:
    kept = first
    for entry in range(first, trail[NOTES, LENGTH]):
        outline, slot = trail[OUTLINE, entry], trail[SLOT, entry]
        if outline != STRUCK:
            trail[OUTLINE, entry] = STRUCK
            trail[OUTLINE, kept], trail[STANDING, kept], trail[SLOT, kept] = outline, trail[STANDING, entry], slot
            trail[KIN, kept], trail[PLACE, slot] = trail[KIN, entry], kept
            kept += 1
    trail[NOTES, LENGTH] = kept
    trail[NOTES, SQUEEZES] += 1
    trail[NOTES, WHOLE_SQUEEZES] += first == 0


@lean_kernel
def catch_up(
    rows: Ints, capacity: Ints, devices: Ints, cells: Ints, log: Ints, scoring: Ints, standing: Ints, trail: Ints
) -> None:
    """Brings `standing` and the trail up to the end of the log."""
    if log[0] - trail[NOTES, LOG_SEEN] > len(rows):
        for entry in range(trail[NOTES, LENGTH]):
            trail[OUTLINE, entry] = STRUCK
        _squeeze(trail, 0)
        for entry in range(len(rows)):
            slot, before = trail[ORDER, entry], trail[ORDER, max(entry - 1, 0)]
            _enter(rows, capacity, devices, scoring, standing, trail, slot)
            twin = standing[slot] == standing[before] and _is_lesser_twin(rows, devices, cells, scoring, slot, before)
            trail[KIN, entry] = trail[KIN, entry - 1] if twin else entry
    else:
        for logged in range(trail[NOTES, LOG_SEEN], log[0]):
            slot = log[1 + (logged & (len(log) - 2))]
            if rows[slot, LOGGED] == logged:
                trail[OUTLINE, trail[PLACE, slot]] = STRUCK
                if trail[NOTES, LENGTH] == trail.shape[1]:
                    _squeeze(trail, len(rows))
                    if 3 * (trail.shape[1] - trail[NOTES, LENGTH]) < trail.shape[1] - len(rows):
                        _squeeze(trail, 0)
                _enter(rows, capacity, devices, scoring, standing, trail, slot)
    trail[NOTES, LOG_SEEN] = log[0]
