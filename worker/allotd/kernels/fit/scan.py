"""Whether hosts have room for an ask, and their keys.

A host's key is its `bias` (what does not depend on load; BLOCKED if it may not be used) plus its score.
"""

import numpy as np

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.fit.recency import catch_up
from allotd.kernels.fit.score import marginal_cost
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import GPU, MISSING, SPLIT, Ints, has_amounts, has_cells, has_devices

BLOCKED = 1 << 62


@lean_kernel
def fits(rows: Ints, devices: Ints, cells: Ints, slot: int, ask: Ints) -> bool:
    return bool(
        not ask[MISSING]
        and has_amounts(rows, slot, ask)
        and (ask[GPU] == 0 or has_devices(rows, devices, slot, ask))
        and (ask[SPLIT] == 0 or has_cells(rows, cells, slot, ask))
    )


@lean_kernel
def fitting(rows: Ints, devices: Ints, cells: Ints, ask: Ints, out: Ints) -> None:
    """Marks every host that has room."""
    for slot in range(len(out)):
        out[slot] = has_amounts(rows, slot, ask) and fits(rows, devices, cells, slot, ask)


@lean_kernel
def first_fitting(rows: Ints, devices: Ints, cells: Ints, slots: Ints, bias: Ints, ask: Ints) -> int:
    """The first of these hosts that may be used and has room, or -1."""
    for index in range(len(slots)):
        slot = slots[index]
        if bias[slot] < BLOCKED and fits(rows, devices, cells, slot, ask):
            return int(slot)
    return -1


@lean_kernel
def add_scores(tables: Tables, ask: Ints, slots: Ints, keys: Ints) -> None:
    """For hosts that have room."""
    catch_up(tables)
    for index in range(len(slots)):
        keys[index] += tables.standing[slots[index]] + marginal_cost(tables, slots[index], ask)


def host_keys(tables: Tables, bias: Ints, ask: Ints) -> Ints:
    """Every host's key, fences aside."""
    keys = np.empty(len(bias), np.int64)
    fitting(tables.rows, tables.devices, tables.cells, ask, keys)
    slots = np.flatnonzero(keys * (bias < BLOCKED))
    theirs = bias[slots]
    add_scores(tables, ask, slots, theirs)
    keys[:] = BLOCKED
    keys[slots] = theirs
    return keys
