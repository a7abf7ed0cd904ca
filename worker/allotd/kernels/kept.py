"""Grades hosts for keeping some amount of one resource, with what must go beside it, and takes from the best."""

import math
from typing import NamedTuple

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.reserved import Flags, idle_gpus
from allotd.kernels.rows import CPU, DEVICE, FENCES, GPU, MEMORY, RANK, SPARE, Floats, Ints

MAINTENANCE_TIMES = 1 << 9  # so many are told apart, counting from the last
_GRADES = 1 << 12  # in which a share is measured
_SIZES = 16  # likewise for a host's size
_RANK_BITS = 20


class Stock(NamedTuple):
    """By slot."""

    rows: Ints
    capacity: Ints
    left: Ints  # what is free or lent, and not yet kept
    is_tainted: Flags
    goes_down: Ints  # 0 if it stays up, 1 at the last planned maintenance, 2 at the one before, and so on
    avoided: int  # fences


class Want(NamedTuple):
    """An amount of one resource. The arrays are by column."""

    column: int
    amount: int
    beside: Floats  # what the guarantee lists of other resources, for each unit of this one
    most: Ints  # what the owner's ceilings let in
    total: Ints  # what is kept for the owner so far


class Graded(NamedTuple):
    """An entry for each host that has some of the resource."""

    slots: Ints
    has: Ints
    useful: Ints  # the part that has enough beside it
    keys: Ints  # the lowest is the best, and no two are equal


@lean_kernel
def take_stock(stock: Stock, lent: Ints, devices: Ints) -> None:
    """Fills `left`. Spare hosts have nothing to keep."""
    rows = stock.rows
    for slot in range(len(rows)):
        is_spare = rows[slot, FENCES] & SPARE != 0
        for column in range(CPU, rows.shape[1]):
            free = idle_gpus(rows, devices, slot) if column == GPU else rows[slot, column]
            stock.left[slot, column] = 0 if is_spare else max(free + lent[slot, column], 0)


@lean_kernel
def _beside(capacity: Ints, want: Want, slot: int, column: int) -> float:
    """What must go with each unit: beside a GPU its share of the host's cpu and memory, and else the guarantee's."""
    if want.column != GPU:
        return float(want.beside[column])
    if CPU <= column <= MEMORY:
        return float(capacity[slot, column] / max(capacity[slot, GPU], 1))
    return 0.0


@lean_kernel
def _is_avoided(stock: Stock, slot: int) -> bool:
    return bool(stock.rows[slot, FENCES] & stock.avoided != 0)


@lean_kernel
def _then_by(key: int, share: float) -> int:
    """A key that orders as `key` does, and among equals by a share from 0 to 1."""
    return key * (_GRADES + 1) + math.ceil(share * _GRADES)


@lean_kernel
def grade(stock: Stock, want: Want, among: Flags, own: Flags, graded: Graded) -> int:
    """Fills `graded` for the hosts `among` these that have some of the resource. Returns how many they are."""
    rows = stock.rows
    capacity = stock.capacity
    left = stock.left
    column = want.column
    amount = want.amount
    last_beside = MEMORY  # nothing need go beside it from the columns after this
    for other in range(CPU, left.shape[1]):
        if want.beside[other]:
            last_beside = other
    count = 0
    largest = 1
    for slot in range(len(among)):
        has = left[slot, column]
        if not (among[slot] and has > 0):
            continue
        if column == GPU and amount >= DEVICE:
            has -= has % DEVICE
        useful = min(has, amount)
        for other in range(CPU, last_beside + 1):
            ratio = _beside(capacity, want, slot, other)
            if ratio > 0:
                useful = min(useful, int(min(left[slot, other] / ratio + 0.5, amount)))
        graded.slots[count] = slot
        graded.has[count] = has
        graded.useful[count] = useful
        count += 1
        largest = max(largest, has)

    for index in range(count):
        slot = graded.slots[index]
        useful = graded.useful[index]
        to_reclaim = max(useful - max(rows[slot, column], 0), 0)
        key = int(stock.is_tainted[slot])  # First come the hosts with no taint,
        key = key * (MAINTENANCE_TIMES + 1) + stock.goes_down[slot]  # those that stay up longest,
        key = key * 2 + _is_avoided(stock, slot)  # those that are not held,
        key = _then_by(key, 1 - useful / min(largest, amount))  # those that hold most of the amount,
        key = key * 2 + (not own[slot])  # those that are reserved for the owner,
        key = _then_by(key, to_reclaim / largest)  # those where least would be evicted,
        key = key * (_SIZES + 1) + _SIZES * graded.has[index] // largest  # and the smallest
        graded.keys[index] = key << _RANK_BITS | rows[slot, RANK]
    return count


@lean_kernel
def take(stock: Stock, want: Want, graded: Graded, order: Ints, shares: Ints, taken: Ints) -> int:
    """Moves each share, and what goes beside it, from the stock to a row of `taken`.

    Returns how much of the shares the owner can surely use.
    """
    sure = 0
    for at, index in enumerate(order):
        slot = graded.slots[index]
        share = shares[at]
        for column in range(CPU, taken.shape[1]):
            amount = share
            if column != want.column:
                beside = int(share * _beside(stock.capacity, want, slot, column) + 0.5)
                amount = min(beside, stock.left[slot, column])
            amount = min(amount, max(want.most[column] - want.total[column], 0))
            taken[at, column] = amount
            stock.left[slot, column] -= amount
            want.total[column] += amount
        # Room on a held host counts as doubtful too, or other work could push what is kept into the holder's way.
        if not (stock.is_tainted[slot] or _is_avoided(stock, slot)):
            sure += min(share, graded.useful[index])
    return sure
