"""Grades hosts for keeping some amount of one resource, with what must go beside it, and takes from the best."""

import math
from typing import NamedTuple

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.reserved import Flags, idle_gpus
from allotd.kernels.rows import CPU, DEVICE, FENCES, GPU, MEMORY, RANK, SPARE, Floats, Ints

_GRADES = 1 << 12


class Stock(NamedTuple):
    """By slot."""

    rows: Ints
    capacity: Ints
    left: Ints  # what is free or lent, and not yet kept
    reluctance: Ints  # 2 for a taint, and 1 more for a hold


class Want(NamedTuple):
    column: int
    amount: int
    beside: Floats  # by column: the guarantee's proportion to that,
    most: Ints  # what the owner's ceilings let in,
    total: Ints  # and what is kept for it so far


class Graded(NamedTuple):
    """For each host that has some."""

    slots: Ints
    has: Ints
    useful: Ints  # the part that has enough beside it
    keys: Ints  # the lowest is the best


@lean_kernel
def take_stock(stock: Stock, lent: Ints, devices: Ints, avoided: int) -> None:
    """Spare hosts have nothing to keep. `avoided` is a fence that adds to a host's reluctance."""
    rows, left = stock.rows, stock.left
    for slot in range(len(rows)):
        stock.reluctance[slot] += rows[slot, FENCES] & avoided != 0
        for column in range(CPU, rows.shape[1]):
            free = idle_gpus(rows, devices, slot) if column == GPU else rows[slot, column]
            left[slot, column] = 0 if rows[slot, FENCES] & SPARE else max(free + lent[slot, column], 0)


@lean_kernel
def _beside(capacity: Ints, want: Want, slot: int, column: int) -> float:
    """What must go with each unit: the host's own proportion beside a GPU, and else the guarantee's."""
    if want.column != GPU:
        return float(want.beside[column])
    return float(capacity[slot, column] / max(capacity[slot, GPU], 1)) if CPU <= column <= MEMORY else 0.0


@lean_kernel
def _graded(key: int, share: float) -> int:
    return key * (_GRADES + 1) + math.ceil(share * _GRADES)


@lean_kernel
def grade(stock: Stock, want: Want, among: Flags, own: Flags, graded: Graded) -> int:
    """Those that hold most; then the owner's own, those with most really free, and the smallest. Returns how many."""
    rows, capacity, left, reluctance = stock
    column, amount, count, largest = want.column, want.amount, 0, 1
    last = MEMORY  # nothing need go beside it from the columns after this
    for other in range(CPU, left.shape[1]):
        last = other if want.beside[other] else last
    for slot in range(len(among)):
        has = left[slot, column]
        if not (among[slot] and has > 0):
            continue
        has -= has % DEVICE if column == GPU and amount >= DEVICE else 0
        useful = min(has, amount)
        for other in range(CPU, last + 1):
            ratio = _beside(capacity, want, slot, other)
            if ratio > 0:
                useful = min(useful, int(min(left[slot, other] / ratio + 0.5, amount)))
        graded.slots[count], graded.has[count], graded.useful[count] = slot, has, useful
        count, largest = count + 1, max(largest, has)
    for index in range(count):
        slot, useful = graded.slots[index], graded.useful[index]
        lent = max(useful - max(rows[slot, column], 0), 0)
        key = _graded(reluctance[slot], 1 - useful / min(largest, amount))
        key = _graded(_graded(key, 0.0 if own[slot] else 1.0), lent / largest)
        graded.keys[index] = (key * 17 + 16 * graded.has[index] // largest) << 20 | rows[slot, RANK]
    return count


@lean_kernel
def take(stock: Stock, want: Want, graded: Graded, order: Ints, shares: Ints, taken: Ints) -> int:
    """Moves each share from the stock to a row of `taken`. Returns how much of them the owner can surely use."""
    sure = 0
    for at, index in enumerate(order):
        slot, share = graded.slots[index], shares[at]
        for column in range(CPU, taken.shape[1]):
            beside = int(share * _beside(stock.capacity, want, slot, column) + 0.5)
            amount = share if column == want.column else min(beside, stock.left[slot, column])
            taken[at, column] = amount = min(amount, max(want.most[column] - want.total[column], 0))
            stock.left[slot, column] -= amount
            want.total[column] += amount
        # Room on a held host counts as doubtful too, or other work could push what is kept into the holder's way.
        sure += 0 if stock.reluctance[slot] else min(share, graded.useful[index])
    return sure
