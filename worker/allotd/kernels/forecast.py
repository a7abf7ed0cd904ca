"""When hosts would have room, as the running tasks leave one after another."""

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.copies import copies_on
from allotd.kernels.rows import CPU, Floats, Ints

NEVER = -1


@lean_kernel
def sweep(
    slots: Ints, asks: Ints, ends: Floats, fewest: int, ask: Ints, count: int, most: Ints, free: Ints, ready: Floats
) -> int:
    """Lets tasks leave, `fewest` at least, until `count` of an ask fit, with no more than `most` on each host.

    `slots`, `asks` and `ends` describe the tasks, in the order in which they leave. Returns how many left, or NEVER if
    all were not enough. `free` is then each host's room, and `ready` when it last gained room for a copy.
    """
    copies = 0
    for slot in range(len(most)):
        copies += copies_on(free, slot, ask, most[slot])
    for task, slot in enumerate(slots):
        leaves_with_the_last = task > 0 and ends[task] == ends[task - 1]
        if copies >= count and task >= fewest and not leaves_with_the_last:
            return task
        before = copies_on(free, slot, ask, most[slot])
        for column in range(CPU, len(ask)):
            free[slot, column] += asks[task, column]
        gained = copies_on(free, slot, ask, most[slot]) - before
        if gained:
            copies += gained
            ready[slot] = ends[task]
    return len(slots) if copies >= count else NEVER
