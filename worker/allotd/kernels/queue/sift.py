"""Picks out the lines of waiting work that are worth another try.

A group's table has a row for each line. Amounts are those of SIFTED; TOTAL is what the line's first work
asks in all, and LEAST the smallest amounts that any one of its tasks asks.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel
from allotd.kernels.rows import Ints

SIFTED = ("cpu", "memory", "gpu", "disk", "network", "tasks")
WIDTH = len(SIFTED)
STATUS, TRIED, WITNESS, PRIORITY, ARRIVAL, TOTAL = range(6)
LEAST = TOTAL + WIDTH
COLUMNS = LEAST + WIDTH

# What a line waits for.
(
    VACANT,  # nothing: the row is not in use
    AWAKE,  # its turn
    BARRED,  # a change of quota
    UNMATCHED,  # a change of hosts
    OVER,  # its group to use less
    FULL,  # room on a host
    LIMITED,  # a pause after a search that ran out of steps, and then room
    RESTLESS,  # any change at all
) = STATUSES = range(8)

# The rows of `bounds`: what is left under the ceilings, on hosts that gained room, and within guarantees.
HEADROOM, ROOM, RECLAIMABLE = range(3)


@inlined
def _within(table: Ints, row: int, first: int, bounds: Ints, bound: int) -> bool:
    within = True
    for column in range(WIDTH):
        amount = table[row, first + column]
        within &= (amount == 0) | (amount <= bounds[bound, column])
    return within


@kernel
def sift(table: Ints, rows: Ints, bounds: Ints, changed: int, loosened: int, outranks: int) -> Ints:
    """Those of `rows` that might now be placed, or wait for another reason. The others count as tried.

    `changed` and `loosened` are when anything last changed and when room last grew, on TRIED's clock.
    Work with a priority above `outranks` has something to preempt.
    """
    kept, count = np.empty(len(rows), np.int64), 0
    for row in rows:
        status, tried = table[row, STATUS], table[row, TRIED]
        wakes = status == AWAKE or (status == RESTLESS and tried < changed)
        if OVER <= status <= LIMITED and tried < changed:
            wakes = _within(table, row, TOTAL, bounds, HEADROOM) == (status == OVER)
            if status != LIMITED:
                wakes |= table[row, PRIORITY] > outranks or _within(table, row, TOTAL, bounds, RECLAIMABLE)
                wakes |= status == FULL and tried < loosened and _within(table, row, LEAST, bounds, ROOM)
                if not wakes:
                    table[row, TRIED] = changed
        kept[count] = row
        count += wakes
    return kept[:count]


@kernel
def next_in_line(table: Ints, priority: int, arrival: int) -> int:
    """The row of the first line after that place whose work only waits its turn for room, or -1."""
    best = -1
    for row in range(len(table)):
        place = -table[row, PRIORITY], table[row, ARRIVAL]
        if table[row, STATUS] >= OVER and place > (-priority, arrival):
            is_first = best < 0 or place < (-table[best, PRIORITY], table[best, ARRIVAL])
            best = row if is_first else best
    return best
