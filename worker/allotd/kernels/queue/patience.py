"""Picks out the lines that have waited long enough for a hold."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.queue.lines import DISPLACED, HEADROOM, LineTable
from allotd.kernels.rows import Ints

_LIMITS_BEFORE_A_HOLD = 2
_LONGEST_BEFORE_A_HOLD = 36 * 3600.0
_LONGEST_WITH_NO_LIMIT = 24 * 3600.0


class Patience(NamedTuple):
    now: float
    hold_after: float
    typical_run: float


@inlined
def _wait_before_a_hold(lines: LineTable, row: int, patience: Patience) -> float:
    """Work waits in proportion to how long it will run, so that short work is not kept behind every long one."""
    if lines.urgency[row] >= DISPLACED:
        wait = 0.0
    elif lines.limit[row] < np.inf:
        wait = min(_LIMITS_BEFORE_A_HOLD * lines.limit[row], _LONGEST_BEFORE_A_HOLD)
    else:
        wait = min(patience.typical_run, _LONGEST_WITH_NO_LIMIT)
    return max(wait, patience.hold_after)


@lean_kernel
def ripe_for_a_hold(lines: LineTable, patience: Patience, for_hosts: bool, ripe: Ints) -> tuple[int, float]:
    """Lists the rows that have waited long enough. Returns how many they are, and when the next will have.

    Unless `for_hosts`, only lines that wait for quota count.
    """
    count = 0
    next_ripe = np.inf
    for row in range(len(lines.tried)):
        waits_for = lines.waits_for[row]
        could_use_a_hold = waits_for == HEADROOM or (for_hosts and waits_for > HEADROOM)
        is_far_from_ripe = lines.since[row] + patience.hold_after > next_ripe + 1e-3
        if not could_use_a_hold or is_far_from_ripe:
            continue
        ripens = np.rint((lines.since[row] + _wait_before_a_hold(lines, row, patience)) * 1e6) / 1e6
        ripens = max(ripens, lines.barred_until[row])
        if ripens <= patience.now:
            ripe[count] = row
            count += 1
        else:
            next_ripe = min(next_ripe, ripens)
    return count, next_ripe
