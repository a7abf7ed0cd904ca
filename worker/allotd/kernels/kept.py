"""Grades hosts for keeping some amount of one resource, with what must go beside it, and takes from the best."""

import math
from typing import NamedTuple

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.reserved import Flags, idle_gpus
from allotd.kernels.rows import CPU, DEVICE, FENCES, GPU, MEMORY, RANK, SPARE, Floats, Ints

# A host's drawbacks are a sum of these, so the worst counts most.
IS_HELD = 1
GOES_DOWN = 2  # once if it does at the last planned maintenance, twice at the one before, and so on
IS_TAINTED = 1 << 10
_GRADES = 1 << 12  # in which a share is measured
_SIZES = 16  # likewise for a host's size
_RANK_BITS = 20


class Stock(NamedTuple):
    rows: Ints
    capacity: Ints
    left: Ints  # by column and slot: what is free or lent, and not yet kept
    drawbacks: Ints  # by slot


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
def take_stock(stock: Stock, lent: Ints, devices: Ints, columns: Ints, avoided: int) -> None:
    """Fills these columns of `left`, and notes the hosts with the `avoided` fence. Spares have nothing to keep."""
    rows = stock.rows
    for slot in range(len(rows)):
        if rows[slot, FENCES] & avoided:
            stock.drawbacks[slot] += IS_HELD
        is_spare = rows[slot, FENCES] & SPARE != 0
        for column in columns:
            free = idle_gpus(rows, devices, slot) if column == GPU else rows[slot, column]
            stock.left[column, slot] = 0 if is_spare else max(free + lent[slot, column], 0)


@lean_kernel
def _beside(capacity: Ints, want: Want, slot: int, column: int) -> float:
    """What must go with each unit: beside a GPU its share of the host's cpu and memory, and else the guarantee's."""
    if want.column != GPU:
        return float(want.beside[column])
    if CPU <= column <= MEMORY:
        return float(capacity[slot, column] / max(capacity[slot, GPU], 1))
    return 0.0


@inlined
def _last_beside(want: Want) -> int:
    """The column after which nothing need go beside the resource."""
    last = MEMORY
    for column in range(CPU, len(want.beside)):
        if want.beside[column]:
            last = column
    return last


@inlined
def _useful(stock: Stock, want: Want, slot: int, has: int, last_beside: int) -> int:
    """The part of what a host has that is wanted, and has enough beside it."""
    useful = min(has, want.amount)
    for column in range(CPU, last_beside + 1):
        ratio = _beside(stock.capacity, want, slot, column)
        if ratio > 0:
            useful = min(useful, int(min(stock.left[column, slot] / ratio + 0.5, want.amount)))
    return int(useful)


@lean_kernel
def _then_by(key: int, share: float) -> int:
    """A key that orders as `key` does, and among equals by a share from 0 to 1."""
    return key * (_GRADES + 1) + math.ceil(share * _GRADES)


@lean_kernel
def grade(stock: Stock, want: Want, among: Flags, own: Flags, graded: Graded) -> int:
    """Fills `graded` for the hosts `among` these that have some of the resource. Returns how many they are."""
    rows = stock.rows
    left = stock.left
    column = want.column
    amount = want.amount
    last_beside = _last_beside(want)
    count = 0
    largest = 1
    for slot in range(len(among)):
        has = left[column, slot]
        if not (among[slot] and has > 0):
            continue
        if column == GPU and amount >= DEVICE:
            has -= has % DEVICE
        graded.slots[count] = slot
        graded.has[count] = has
        graded.useful[count] = _useful(stock, want, slot, has, last_beside)
        count += 1
        largest = max(largest, has)

    for index in range(count):
        slot = graded.slots[index]
        useful = graded.useful[index]
        to_reclaim = max(useful - max(rows[slot, column], 0), 0)
        key = stock.drawbacks[slot]  # First come the hosts with the least drawbacks,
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
                amount = min(beside, stock.left[column, slot]) if beside else 0
            amount = min(amount, max(want.most[column] - want.total[column], 0))
            if amount:
                taken[at, column] = amount
                stock.left[column, slot] -= amount
                want.total[column] += amount
        # Room on a held host counts as doubtful too, or other work could push what is kept into the holder's way.
        if not stock.drawbacks[slot] & (IS_TAINTED | IS_HELD):
            sure += min(share, graded.useful[index])
    return sure


@lean_kernel
def room_to_move(stock: Stock, want: Want, among: Flags, chosen: Ints, useful: Ints) -> int:
    """Fills `useful` with what each chosen host has left. Returns the most that any other has which is no worse.

    It takes the chosen out of `among`.
    """
    last_beside = _last_beside(want)
    worst = 0
    for index, slot in enumerate(chosen):
        useful[index] = _useful(stock, want, slot, stock.left[want.column, slot], last_beside)
        worst = max(worst, stock.drawbacks[slot])
        among[slot] = False
    most = 0
    for slot in range(len(among)):
        has = stock.left[want.column, slot]
        if has > most and among[slot] and stock.drawbacks[slot] <= worst:
            most = max(most, _useful(stock, want, slot, has, last_beside))
    return most
