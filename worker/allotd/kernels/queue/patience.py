"""Picks out the lines that have waited long enough for a hold."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.accounts import AccountTable
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.queue.lines import DISPLACED, HEADROOM, HOLDER, LineTable
from allotd.kernels.queue.waking import might_be_within_guarantee
from allotd.kernels.rows import Ints

_LIMITS_BEFORE_A_HOLD = 2


class Patience(NamedTuple):
    now: float
    hold_after: float
    most_with_a_limit: float
    with_no_limit: float


@inlined
def _wait_before_a_hold(lines: LineTable, row: int, patience: Patience) -> float:
    """Work waits in proportion to how long it will run, so that short work is not kept behind every long one."""
    if lines.urgency[row] >= DISPLACED:
        wait = 0.0
    elif lines.limit[row] < np.inf:
        wait = min(_LIMITS_BEFORE_A_HOLD * lines.limit[row], patience.most_with_a_limit)
    else:
        wait = patience.with_no_limit
    return max(wait, patience.hold_after)


@inlined
def _after(start: float, seconds: float) -> float:
    return float(np.rint((start + seconds) * 1e6) / 1e6)


@lean_kernel
def ripe_for_a_hold(
    lines: LineTable, accounts: AccountTable, patience: Patience, for_hosts: bool, guaranteed: Ints, ripe: Ints
) -> tuple[int, int, float]:
    """Lists the rows that may be `guaranteed` and have waited `hold_after`, and those that are `ripe` in any case.

    Returns how many each list has, and when one will next grow. Unless `for_hosts`, only waiting for quota ripens.
    """
    guaranteed_count = 0
    ripe_count = 0
    next_time = np.inf
    for row in range(len(lines.tried)):
        waits_for = lines.waits_for[row]
        is_far_off = lines.since[row] + patience.hold_after > next_time + 1e-3
        if waits_for < HEADROOM or lines.urgency[row] == HOLDER or is_far_off:
            continue

        if might_be_within_guarantee(lines, accounts, row):
            due = _after(lines.since[row], patience.hold_after)
            if due <= patience.now:
                guaranteed[guaranteed_count] = row
                guaranteed_count += 1
            else:
                next_time = min(next_time, due)

        if for_hosts or waits_for == HEADROOM:
            due = max(_after(lines.since[row], _wait_before_a_hold(lines, row, patience)), lines.barred_until[row])
            if due <= patience.now:
                ripe[ripe_count] = row
                ripe_count += 1
            else:
                next_time = min(next_time, due)
    return guaranteed_count, ripe_count, next_time
