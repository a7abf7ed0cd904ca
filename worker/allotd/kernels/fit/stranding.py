"""How much of a host the requests that the pool gets could not use. engine/fit/mix_tables.py fills the tables.

Floats serve only to divide amounts too large to multiply. Every machine rounds them alike.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel, lean_kernel
from allotd.kernels.rows import DEVICE, DEVICES, GPU, Ints

FINE = 256  # stranded GPUs are counted in this many parts of a thousandth
ALL = 1 << 16  # a share of 1
MOST_IDLE = 64
MOST_COMMON = 4
# A curve gives the share of free GPUs that a lack of cpu (or memory) strands. Its knots are 1/USUAL of
# what the mix asks for with a GPU apart.
USUAL, KNOTS = 64, 256

# The opening of `scoring`.
PER_GPU = 0  # the cpu, and the memory, that the mix asks for with one GPU
CURVES = PER_GPU + 2
GAP_WASTE = CURVES + 2 * (KNOTS + 2)  # by the thousandths free on a device
IDLE_WASTE = GAP_WASTE + DEVICE + 1  # by a host's number of idle devices
COMMON_GPUS = IDLE_WASTE + MOST_IDLE + 1  # the amounts that are most often asked for, or 0
TABLES_END = COMMON_GPUS + MOST_COMMON

_NO_GAP = 1 << 48


@kernel
def expect_waste(shares: Ints, chances: Ints, often: int, waste: Ints) -> None:
    """What is left of each gap in the end, if shares that fit keep coming at random. `shares` is sorted.

    Where they come less often than `often`, the gap may as well stay as it is.
    """
    for gap in range(DEVICE):
        total = chance = 0
        for index in range(len(shares)):
            if shares[index] > gap:
                break
            total += chances[index] * waste[gap - shares[index]]
            chance += chances[index]
        waste[gap] = (total + max(often - chance, 0) * gap * FINE) // max(chance, often)


@inlined
def _starved_share(scoring: Ints, curve: int, free: int, gpu: int) -> int:
    """The curve's value for so much free beside so many GPUs, in ALL parts of ALL."""
    in_knots = max(free, 0) * float(USUAL * ALL * DEVICE) / (float(gpu) * scoring[PER_GPU + curve])
    position = int(min(in_knots, KNOTS * ALL))
    knot = CURVES + curve * (KNOTS + 2) + (position >> 16)
    here = scoring[np.uint64(knot)]
    there = scoring[np.uint64(knot + 1)]
    return int(here * ALL + (there - here) * (position & (ALL - 1)))


@lean_kernel
def best_gap(rows: Ints, devices: Ints, scoring: Ints, slot: int, share: int) -> tuple[int, int]:
    """The device on which a share strands the least, the fullest of those; and what the devices then strand.

    A share of 0 takes no device, and one above DEVICE takes whole ones.
    """
    waste = idle = 0
    to_look_at = rows[slot, DEVICES]
    if rows[slot, GPU] == rows[slot, DEVICES] * DEVICE:  # all are idle, so the first stands for the rest
        idle = rows[slot, DEVICES] - 1
        to_look_at = 1
    for device in range(to_look_at):
        gap = max(devices[slot, device], 0)
        waste += scoring[np.uint64(GAP_WASTE + gap)]
        idle += gap == DEVICE
    if share == 0 or share >= DEVICE:
        return -1, waste + scoring[IDLE_WASTE + max(idle - share // DEVICE, 0)]

    one_fewer_idle = scoring[IDLE_WASTE + max(idle - 1, 0)] - scoring[IDLE_WASTE + idle]
    best = _NO_GAP
    for device in range(to_look_at):
        gap = max(devices[slot, device], 0)
        change = scoring[np.uint64(GAP_WASTE + max(gap - share, 0))] - scoring[np.uint64(GAP_WASTE + gap)]
        change += one_fewer_idle * (gap == DEVICE)
        # One number orders the devices by change, then by gap, and then by index, so the loop has no branch.
        order = change << 16 | gap << 6 | device
        best = min(best, order + _NO_GAP * 2 * (gap < share))
    return best & 63, waste + scoring[IDLE_WASTE + idle] + (best >> 16)


@inlined
def starved_gpus(scoring: Ints, cpu: int, memory: int, gpu: int) -> int:
    """How much of its free GPUs a host strands for lack of cpu or memory, in parts of a thousandth."""
    share = max(_starved_share(scoring, 0, cpu, gpu), _starved_share(scoring, 1, memory, gpu))
    return int(share * gpu * FINE >> 32)
