"""What entering, starting, stopping and ending do to the rows of tasks. state/apply/tasks.py does the rest."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.accounts import NO_PARENT
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import Floats, Ints
from allotd.kernels.shapes import ShapeTable
from allotd.kernels.tasks import ENDED, HAS_HOME, NO_HOST, NO_JOB, NO_ROW, RUNNING, WAITING, TaskTable, put
from allotd.kernels.time_limits import note_limit
from allotd.kernels.times import after

ROW, SHAPE, ACCOUNT, JOB, META_BYTES = range(5)  # the columns of an entry
PRIORITY, PREEMPTIBLE, STRATEGY, MAX_ATTEMPTS, ASKED_LIMIT = range(5)  # and those of its terms
TASK_OVERHEAD_BYTES = 256


class Totals(NamedTuple):
    """What is kept of many tasks together, and follows each of them."""

    parent: Ints  # these six are by account: see state/accounts.py
    waiting: Ints
    served: Ints
    time_limit: Floats
    waiting_bytes: Ints
    waiting_children: Ints
    job_sizes: Ints  # by job number, its live tasks
    last_on_host: Ints  # by slot, the row of the task that started there last
    soonest_ends: Floats  # see kernels/time_limits.py


@inlined
def _count_waiting(tasks: TaskTable, totals: Totals, row: int, sign: int) -> None:
    size = sign * int(tasks.size[row])
    account = tasks.account[row]
    more_children = 0
    while account != NO_PARENT:
        totals.waiting_bytes[account] += size
        totals.waiting_children[account] += more_children
        before = totals.waiting[account]
        totals.waiting[account] = before + sign
        more_children = sign if before == 0 or before + sign == 0 else 0
        account = totals.parent[account]


@lean_kernel
def enter(
    tasks: TaskTable, totals: Totals, shapes: ShapeTable, entries: Ints, terms: Floats, turn: int, now: float
) -> None:
    """Fills a vacant row for each entry, as a task that waits. They arrive in the turns that follow `turn`."""
    for index in range(len(entries)):
        row = entries[index, ROW]
        shape = entries[index, SHAPE]
        job = entries[index, JOB]

        tasks.shape[row] = shape
        tasks.account[row] = entries[index, ACCOUNT]
        tasks.size[row] = TASK_OVERHEAD_BYTES + shapes.size[shape] + entries[index, META_BYTES]
        tasks.arrival[row] = turn + index + 1
        put(tasks.rule_set, row, 0)
        put(tasks.job, row, job)
        put(tasks.priority, row, int(terms[index, PRIORITY]))
        put(tasks.preemptible, row, terms[index, PREEMPTIBLE] != 0)
        put(tasks.strategy, row, int(terms[index, STRATEGY]))
        put(tasks.max_attempts, row, int(terms[index, MAX_ATTEMPTS]))
        put(tasks.asked_limit, row, terms[index, ASKED_LIMIT])
        put(tasks.flags, row, shapes.flags[shape])

        tasks.state[row] = WAITING
        tasks.since[row] = now
        tasks.attempt[row] = 0
        put(tasks.reason, row, 0)
        put(tasks.excused, row, 0)
        put(tasks.delay, row, 0.0)
        put(tasks.pause, row, 0.0)
        put(tasks.start_after, row, 0.0)
        put(tasks.displaced, row, False)
        put(tasks.moved, row, False)

        shapes.live[shape] += 1
        if job != NO_JOB:
            totals.job_sizes[job] += 1
        _count_waiting(tasks, totals, row, 1)


@lean_kernel
def begin_attempts(tasks: TaskTable, totals: Totals, rows: Ints, turn: int, now: float) -> None:
    """They start in the turns that follow `turn`."""
    for row in rows:
        turn += 1
        tasks.started[row] = turn
        tasks.attempt[row] += 1
        tasks.since[row] = now
        put(tasks.reason, row, 0)
        put(tasks.displaced, row, False)
        put(tasks.flags, row, tasks.flags[row] & ~HAS_HOME)
        if tasks.start_after[row] <= now:
            put(tasks.start_after, row, 0.0)

        account = tasks.account[row]
        put(tasks.time_limit, row, tasks.asked_limit[row] or totals.time_limit[account])
        while account != NO_PARENT:
            totals.served[account] = turn
            account = totals.parent[account]


@lean_kernel
def list_as_running(tasks: TaskTable, totals: Totals, rows: Ints) -> None:
    """Assigns waiting tasks to the hosts that they occupy. They must come in the order in which they started."""
    for row in rows:
        _count_waiting(tasks, totals, row, -1)
        tasks.state[row] = RUNNING

        slot = tasks.host[row] = tasks.slot[row]
        last = totals.last_on_host[slot]
        tasks.earlier[row] = last
        tasks.later[row] = NO_ROW
        tasks.later[last] = row
        totals.last_on_host[slot] = row

        if tasks.time_limit[row]:
            tasks.ends[row] = after(tasks.start_after[row] or tasks.since[row], tasks.time_limit[row])
            tasks.limit_due[row] = tasks.ends[row]
            note_limit(totals.soonest_ends, row, tasks.ends[row])


@lean_kernel
def stop(tasks: TaskTable, totals: Totals, rows: Ints) -> None:
    """Ends the attempts of running tasks, which then wait."""
    for row in rows:
        earlier = tasks.earlier[row]
        later = tasks.later[row]
        tasks.later[earlier] = later
        if later == NO_ROW:
            totals.last_on_host[tasks.host[row]] = earlier
        else:
            tasks.earlier[later] = earlier

        tasks.host[row] = NO_HOST
        tasks.started[row] = 0
        put(tasks.time_limit, row, 0.0)
        put(tasks.ends, row, np.inf)
        put(tasks.limit_due, row, np.inf)
        put(tasks.backfilled, row, False)
        put(tasks.had_hold, row, False)
        tasks.state[row] = WAITING
        _count_waiting(tasks, totals, row, 1)


@lean_kernel
def end(tasks: TaskTable, totals: Totals, shapes: ShapeTable, rows: Ints) -> None:
    """Makes the rows of waiting tasks vacant."""
    for row in rows:
        _count_waiting(tasks, totals, row, -1)
        tasks.state[row] = ENDED
        shapes.live[tasks.shape[row]] -= 1
        if tasks.job[row] != NO_JOB:
            totals.job_sizes[tasks.job[row]] -= 1
