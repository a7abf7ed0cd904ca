"""When hosts would have room, as the running tasks leave one after another."""

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.copies import copies_on
from allotd.kernels.rows import CPU, Floats, Ints
from allotd.kernels.running import RunningTable


@lean_kernel
def sweep(
    running: RunningTable,
    order: Ints,
    ends: Floats,
    fewest: int,
    free: Ints,
    ask: Ints,
    most: Ints,
    count: int,
    ready: Floats,
) -> int:
    """Lets the tasks in `order` leave, `fewest` at least, until `count` of an ask fit, with `most` on each host.

    Returns how many left, or -1 if all were not enough. `free` is then each host's room, and `ready` when it last
    gained a copy.
    """
    total = left = 0
    for slot in range(len(most)):
        total += copies_on(free, slot, ask, most[slot])
    for row in order:
        if total >= count and left >= fewest and not (left and ends[row] == ends[order[left - 1]]):
            break
        slot, left = running.slot[row], left + 1
        before = copies_on(free, slot, ask, most[slot])
        for column in range(CPU, len(ask)):
            free[slot, column] += running.ask[row, column]
        gained = copies_on(free, slot, ask, most[slot]) - before
        if gained:
            total, ready[slot] = total + gained, ends[row]
    return left if total >= count else -1
