"""What is left to some work on the hosts that are held, or kept for guarantees.

`withheld` and `left` have a row for each of `slots`. The other arrays are by slot.
"""

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.copies import copies_on, times
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import CPU, DEVICE, GPU, PLENTY, Ints

Flags = NDArray[np.bool_]


@inlined
def idle_gpus(rows: Ints, devices: Ints, slot: int) -> int:
    """The GPUs that are wholly free, in thousandths. A part of a GPU is of no use to most work."""
    if rows[slot, GPU] <= 0:
        return int(rows[slot, GPU])
    idle = 0
    for device in range(devices.shape[1]):
        idle += devices[slot, device] == DEVICE
    return int(min(rows[slot, GPU], idle * DEVICE))


@lean_kernel
def add_kept(kept: Ints, lent: Ints, slots: Ints, withheld: Ints) -> None:
    """Adds what is kept, less what preemptible work takes: the owner can reclaim that, so it need not be free."""
    for index, slot in enumerate(slots):
        for column in range(CPU, kept.shape[1]):
            withheld[index, column] = max(withheld[index, column] + kept[slot, column] - lent[slot, column], 0)


@lean_kernel
def add_held(needed: Ints, closed: Flags, whole_hosts: bool, slots: Ints, withheld: Ints) -> None:
    """On the `closed` hosts, adds what the holder needs, or with `whole_hosts` more than any host has."""
    for index, slot in enumerate(slots):
        if closed[slot]:
            for column in range(CPU, needed.shape[1]):
                withheld[index, column] += PLENTY // 2 if whole_hosts else max(needed[slot, column], 0)


@lean_kernel
def find_left(rows: Ints, devices: Ints, slots: Ints, withheld: Ints, left: Ints) -> None:
    """Fills `left` with what is free and not withheld. GPUs are withheld whole."""
    for index, slot in enumerate(slots):
        for column in range(CPU, rows.shape[1]):
            left[index, column] = rows[slot, column] - withheld[index, column]
        if withheld[index, GPU]:
            left[index, GPU] = idle_gpus(rows, devices, slot) - withheld[index, GPU]


@lean_kernel
def mark_short(slots: Ints, withheld: Ints, left: Ints, ask: Ints, short: Flags) -> None:
    """Marks the hosts on which an ask needs something that is withheld."""
    for index, slot in enumerate(slots):
        for column in range(CPU, len(ask)):
            if withheld[index, column] > 0 and ask[column] > max(left[index, column], 0):
                short[slot] = True


@lean_kernel
def has_what_is_needed(free: Ints, needed: Ints, slots: Ints) -> bool:
    """Whether these hosts have free all that their holder needs beyond what it will get back."""
    for slot in slots:
        for column in range(CPU, free.shape[1]):
            if needed[slot, column] > max(free[slot, column], 0):
                return False
    return True


@lean_kernel
def has_room_for(free: Ints, needed: Ints, closed: Flags, bias: Ints, ask: Ints, count: int) -> bool:
    """Whether `count` of an ask fit by amounts alone, beside what holders need on the `closed` hosts."""
    for slot in range(len(bias)):
        if bias[slot] >= BLOCKED:
            continue
        copies = copies_on(free, slot, ask, count)
        if copies and closed[slot]:
            for column in range(CPU, len(ask)):
                copies = times(free[slot, column] - max(needed[slot, column], 0), ask[column], copies)
        count -= copies
        if count == 0:
            return True
    return False
