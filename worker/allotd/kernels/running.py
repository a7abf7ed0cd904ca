"""The running tasks as arrays, and what could be had of each host if some of them left."""

from typing import NamedTuple

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.rows import Floats, Ints

NO_HOST = -1  # as a slot: the row is not in use


class RunningTable(NamedTuple):
    """A row for each task. Their order must not reach a decision."""

    slot: Ints
    account: Ints
    priority: Ints
    started: Ints
    attempts: Ints  # PLENTY on its last
    preemptible: Ints
    backfilled: Ints
    had_hold: Ints
    tasks_in_job: Ints  # 1 for a task by itself
    since: Floats
    ends: Floats  # by its limit; infinite without one
    ask: Ints


@lean_kernel
def write_rows(running: RunningTable, rows: Ints, whole: Ints, times: Floats, asks: Ints, kinds: Ints) -> None:
    """For each of `rows`: its whole numbers in the order of the fields, its two times, and which of `asks` it has."""
    for at, row in enumerate(rows):
        for field, column in enumerate(running[:9]):
            column[row] = whole[at, field]
        running.since[row], running.ends[row] = times[0, at], times[1, at]
        for index in range(asks.shape[1]):
            running.ask[row, index] = asks[kinds[at], index]
