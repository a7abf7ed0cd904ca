"""The table of tasks, which has a row for each that is live. state/task_table.py owns it.

Rows are reused, and differ between a worker and one that recovered its state, so they must never order anything:
`arrival` and `started` do.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined
from allotd.kernels.rows import Floats, Ints

Bools = NDArray[np.bool_]
Codes = NDArray[np.int8]
Int32s = NDArray[np.int32]

NO_ROW = 0  # no task has this row, so it reads as one that has ended
NO_HOST = -1
NO_JOB = 0
NO_MORE_ATTEMPTS = -1  # whichever attempt it is on is its last
ENDED, WAITING, IN_GANG, BLOCKED, DOOMED, BACKING_OFF, DRAFTED, RUNNING = range(8)  # state/work.py explains these

# Flags. A feature that the placement loop cannot handle sets one, and the loop then hands the task to the placer.
HAS_HOME = 1  # it was evicted, and prefers or avoids the host where it ran
NEEDS_SEARCH = 2  # the best host for each task in turn may not be the best for its job or its rules
# These three matter only while some room is reserved.
IS_IN_JOB = 4
PREFERS_BY_RULE = 8
BARS_OTHER_HOSTS = 16


class TaskTable(NamedTuple):
    # What was submitted
    shape: Ints
    account: Ints  # its group's leaf
    rule_set: Ints
    job: Int32s  # its job's number, or NO_JOB
    size: Int32s  # the bytes that it counts for while it waits
    priority: Ints
    preemptible: Bools
    strategy: Codes
    max_attempts: Int32s  # 0 for any number, or NO_MORE_ATTEMPTS
    asked_limit: Floats  # the time limit that it names, or 0
    arrival: Ints
    flags: Codes

    # How it has fared
    state: Codes
    reason: Codes  # why it waits, as last announced, or 0
    since: Floats  # when it began to wait, or to run
    delay: Floats  # for which its submission lay unread
    pause: Floats  # its last back-off
    attempt: Ints
    excused: Int32s  # attempts that were never started, or that failed through their host's fault
    displaced: Bools  # by a loss or a drain, so that it may use a spare
    moved: Bools  # its last eviction was for a move
    start_after: Floats  # when what this attempt, or the next, must start after has surely stopped; or 0

    # The place that it occupies, be that on trial, in the round's draft or for good
    slot: Ints
    gpus: Ints  # one bit for each
    cells: Ints

    # The attempt that is running
    host: Ints  # the slot that it is assigned to, which a trial does not change
    started: Ints  # orders starts; 0 unless it runs
    time_limit: Floats  # that is in force, or 0
    ends: Floats  # by that limit; infinite without one
    limit_due: Floats  # the same, but infinite while its executor is being asked whether it has ended
    backfilled: Bools  # it has held room, and gives way to the holder
    had_hold: Bools
    earlier: Int32s  # the rows of the tasks that started just before and after it on its host
    later: Int32s


_TYPES = {Ints: np.int64, Floats: np.float64, Bools: np.bool_, Codes: np.int8, Int32s: np.int32}


@inlined
def put(column: NDArray[Any], row: int, value: float) -> None:
    """Writes a cell unless it has that value. A column that only ever has zeros then takes no memory."""
    if column[row] != value:
        column[row] = value


def new_table(rows: int) -> TaskTable:
    table = TaskTable._make(np.zeros(rows, _TYPES[kind]) for kind in TaskTable.__annotations__.values())
    table.slot.fill(NO_HOST)
    table.host.fill(NO_HOST)
    table.ends.fill(np.inf)
    table.limit_due.fill(np.inf)
    return table
