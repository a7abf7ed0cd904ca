"""Whether some tasks can all have GPUs, or all have NUMA cells, on one host.

Both are the same puzzle: each task takes a share from each of several distinct bins. A share has two amounts: the cpu
and memory of a cell, or the thousandths of a GPU and nothing. `free` has the same two for each bin.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel, lean_kernel
from allotd.kernels.rows import BIT_OF, Ints

# A row of `wants`: the two amounts of a share, how many bins, the answer as one bit a bin, and the caller's own index.
FIRST, SECOND, BINS, BITS, TASK, WANT = range(6)


@inlined
def _has_share(free: Ints, bin: int, wants: Ints, task: int) -> bool:
    return bool(free[bin, FIRST] >= wants[task, FIRST] and free[bin, SECOND] >= wants[task, SECOND])


@lean_kernel
def _hopeless(free: Ints, wants: Ints, start: int) -> bool:
    """Whether counting shows that the tasks from `start` on cannot all be served. It takes in one more at a time."""
    shares = 0
    wanted_first = 0
    wanted_second = 0
    least_first = wants[start, FIRST]
    least_second = wants[start, SECOND]
    for task in range(start, len(wants)):
        tasks = task - start + 1
        bins = wants[task, BINS]
        shares += bins
        wanted_first += wants[task, FIRST] * bins
        wanted_second += wants[task, SECOND] * bins
        least_first = min(least_first, wants[task, FIRST])
        least_second = min(least_second, wants[task, SECOND])

        bins_that_fit = 0
        room_for_shares = 0
        free_first = 0
        free_second = 0
        for bin in range(len(free)):
            bins_that_fit += _has_share(free, bin, wants, task)
            by_first = free[bin, FIRST] // least_first if least_first else tasks
            by_second = free[bin, SECOND] // least_second if least_second else tasks
            smallest_shares = min(by_first, by_second, tasks)
            room_for_shares += smallest_shares
            if smallest_shares:
                free_first += free[bin, FIRST]
                free_second += free[bin, SECOND]
        if bins_that_fit < bins or room_for_shares < shares or free_first < wanted_first or free_second < wanted_second:
            return True
    return False


@inlined
def _next_bin(free: Ints, wants: Ints, task: int, lowest: int, start: int, end: int) -> int:
    """The first bin from `start` to `end` that has a share for the task and is like none from `lowest` on, or -1."""
    for bin in range(start, end):
        is_worth_trying = _has_share(free, bin, wants, task)
        for earlier in range(lowest, bin):
            is_worth_trying &= free[earlier, FIRST] != free[bin, FIRST] or free[earlier, SECOND] != free[bin, SECOND]
        if is_worth_trying:
            return bin
    return -1


@kernel
def seat_all(free: Ints, wants: Ints, looks: Ints) -> bool:
    """Sets each task's BITS, by backtracking over its shares. `free` is used up.

    Counts `looks[0]` down, and gives up below zero. It is quickest with the largest tasks first.
    """
    shares = 0
    for task in range(len(wants)):
        shares += wants[task, BINS]
        wants[task, BITS] = 0
    chosen = np.empty(shares + 1, np.int64)  # the bin of each share so far
    depth = 0
    task = int(np.int64(0))  # not a literal, for which Numba would compile `_hopeless` once more
    bins_held = 0  # by that task
    start = 0  # the first bin that has not been tried for this share
    while depth < shares and looks[0] >= 0:
        looks[0] -= len(free)
        if start == 0 and bins_held == 0:
            looks[0] -= len(free) * (len(wants) - task)
            if _hopeless(free, wants, task):
                start = len(free)
        # A task takes its bins in rising order, and must leave enough for its other shares.
        lowest = chosen[depth - 1] + 1 if bins_held else 0
        end = len(free) - (wants[task, BINS] - bins_held) + 1
        bin = _next_bin(free, wants, task, lowest, start, end)
        if bin >= 0:
            sign = 1
            chosen[depth] = bin
        elif depth == 0:
            return False
        else:  # give back the last share
            sign = -1
            bin = chosen[depth - 1]
            if bins_held == 0:
                task -= 1
                bins_held = wants[task, BINS]
        depth += sign
        bins_held += sign
        free[bin, FIRST] -= sign * wants[task, FIRST]
        free[bin, SECOND] -= sign * wants[task, SECOND]
        wants[task, BITS] ^= BIT_OF[bin]
        start = bin + 1
        if bins_held == wants[task, BINS]:
            task += 1
            bins_held = 0
            start = 0
    return bool(depth == shares)
