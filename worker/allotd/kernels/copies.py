"""How many copies of an ask fit a host, by amounts alone."""

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import CPU, Ints


@inlined
def times(free: int, amount: int, most: int) -> int:
    return most if amount == 0 else min(most, max(free, 0) // amount)


@inlined
def copies_on(free: Ints, slot: int, ask: Ints, most: int) -> int:
    for column in range(CPU, len(ask)):
        most = times(free[slot, column], ask[column], most)
    return most


@lean_kernel
def _lower_to_copies(free: Ints, ask: Ints, counts: Ints) -> None:
    for slot in range(len(counts)):
        counts[slot] = copies_on(free, slot, ask, counts[slot]) if counts[slot] else 0


def copies_in(free: Ints, ask: Ints, most: Ints) -> Ints:
    """For each row of `free`, up to its `most`."""
    counts = most.copy()
    _lower_to_copies(free, ask, counts)
    return counts
