"""What moves the time at which a running attempt begins, and the time at which its limit ends it."""

import math

from allotd.state.changes import Begin, Gone, Overdue, Postpone, StartAfter
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.work import Postponement, Task, after


def gone(pool: Pool, change: Gone) -> None:
    pool.stops.remove((change.id, change.attempt))


def start_after(pool: Pool, change: StartAfter) -> None:
    pool.tasks[change.id].start_after = change.time


def postpone(pool: Pool, change: Postpone) -> None:
    task = pool.tasks[change.id]
    pool.count_on_hosts(rows_of([task]))
    set_postponement(pool, task, Postponement(change.begins, change.clear_at, change.preparing_until))


def begin(pool: Pool, change: Begin) -> None:
    task = pool.tasks[change.id]
    task.start_after = pool.time
    if task.postponement:
        set_postponement(pool, task, None)
        pool.count_on_hosts(rows_of([task]), -1)
    else:
        follow_limit(pool, task)


def overdue(pool: Pool, change: Overdue) -> None:
    task = pool.tasks[change.id]
    task.answer_by = change.answer_by
    pool.table.columns.limit_due[task.row] = math.inf


def set_postponement(pool: Pool, task: Task, postponement: Postponement | None) -> None:
    """A running task is not billed while it has one."""
    more_postponed = (postponement is not None) - (task.postponement is not None)
    if more_postponed:
        pool.groups.accounts.postpone(task.group.leaf, pool.room.ask(task.shape), more_postponed)
    task.postponement = postponement
    follow_limit(pool, task)


def follow_limit(pool: Pool, task: Task) -> None:
    """A running task's limit, or the time from which it runs, has changed. A hold may have counted on its end."""
    concerns_a_hold = bool(pool.holds.concerned([task]))
    if concerns_a_hold:
        pool.holds.count(task, pool.charges(task), -1, pool.time)
    pool.table.set_end(task.row, end_under(task, task.time_limit))
    task.answer_by = None
    if concerns_a_hold:
        pool.holds.count(task, pool.charges(task), 1, pool.time)


def end_under(task: Task, limit: float | None) -> float:
    """When that limit would end the running attempt."""
    began = task.began
    return math.inf if limit is None or began == math.inf else after(began, limit)
