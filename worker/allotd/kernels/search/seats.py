"""Whether some tasks can all have GPUs, or all have NUMA cells, on one host.

Both are the same puzzle: each task takes a share from each of several distinct bins.
"""

import numpy as np

from allotd.kernels.compiler import kernel, lean_kernel
from allotd.kernels.rows import BIT_OF, Ints

# A row of `wants`: the two amounts of a share, how many bins, and the answer, one bit a bin.
BINS, BITS, WANT = 2, 3, 4


@lean_kernel
def _hopeless(free: Ints, wants: Ints, first: int) -> bool:
    """Whether counting shows that the tasks from `first` on cannot all be served."""
    shares = total_a = total_b = 0
    least_a, least_b = wants[first, 0], wants[first, 1]
    for task in range(first, len(wants)):
        a, b, tasks = wants[task, 0], wants[task, 1], task - first + 1
        bins = wants[task, BINS]
        shares, total_a, total_b = shares + bins, total_a + a * bins, total_b + b * bins
        least_a, least_b = min(least_a, a), min(least_b, b)
        fitting = room = room_a = room_b = 0
        for bin in range(len(free)):
            fitting += free[bin, 0] >= a and free[bin, 1] >= b
            held = min(free[bin, 0] // least_a if least_a else tasks, free[bin, 1] // least_b if least_b else tasks)
            room += min(held, tasks)
            if held:
                room_a, room_b = room_a + free[bin, 0], room_b + free[bin, 1]
        if fitting < wants[task, BINS] or room < shares or room_a < total_a or room_b < total_b:
            return True
    return False


@kernel
def seat_all(free: Ints, wants: Ints, looks: Ints) -> bool:
    """Sets each task's BITS. `free` is used up. Counts `looks[0]` down, and gives up below zero.

    It is quickest with the largest tasks first.
    """
    shares = 0
    for task in range(len(wants)):
        shares += wants[task, BINS]
        wants[task, BITS] = 0
    chosen = np.empty(shares + 1, np.int64)
    depth = task = had = bin = int(np.int64(0))  # `had`: how many bins the task has so far
    while depth < shares and looks[0] >= 0:
        looks[0] -= len(free)
        a, b = wants[task, 0], wants[task, 1]
        lowest = chosen[depth - 1] + 1 if had else 0
        if bin == 0 and had == 0:
            looks[0] -= len(free) * (len(wants) - task)
            bin = len(free) if _hopeless(free, wants, task) else 0
        last = len(free) - (wants[task, BINS] - had)
        while bin <= last:
            worth_trying = free[bin, 0] >= a and free[bin, 1] >= b
            for earlier in range(lowest, bin):
                worth_trying &= free[earlier, 0] != free[bin, 0] or free[earlier, 1] != free[bin, 1]
            if worth_trying:
                break
            bin += 1
        if bin <= last:
            chosen[depth], sign = bin, 1
            depth, had = depth + 1, had + 1
        elif depth == 0:
            return False
        else:
            if had == 0:
                task -= 1
                had = wants[task, BINS]
            depth, had = depth - 1, had - 1
            bin, sign = chosen[depth], -1
        free[bin, 0] -= sign * wants[task, 0]
        free[bin, 1] -= sign * wants[task, 1]
        wants[task, BITS] ^= BIT_OF[bin]
        bin += 1
        if had == wants[task, BINS]:
            task, had, bin = task + 1, 0, 0
    return bool(depth == shares)
