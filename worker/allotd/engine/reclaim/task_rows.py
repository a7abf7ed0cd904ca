"""Reads many running tasks at once. All of preemption's use of the table of tasks is here."""

import numpy as np

from allotd.kernels.evictions import Candidates
from allotd.kernels.rows import PLENTY, Ints
from allotd.kernels.tasks import NO_JOB, RUNNING
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task


class TaskRows:
    """Some tasks that were running when they were selected. Each array and mask has an item for each of them.

    It is good while one round places work, since no task starts in that time. The order of the rows means nothing.
    """

    def __init__(self, pool: Pool, rows: Ints, slot: Ints) -> None:
        self._pool = pool
        self._columns = pool.table.columns
        self.rows = rows
        self.slot = slot

    @classmethod
    def all_preemptible(cls, pool: Pool) -> "TaskRows":
        columns = pool.table.columns
        rows = np.flatnonzero((columns.state == RUNNING) & columns.preemptible)
        return cls(pool, rows, columns.host[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: Mask | Ints) -> "TaskRows":
        return TaskRows(self._pool, self.rows[chosen], self.slot[chosen])

    def not_evicted(self) -> "TaskRows":
        """Those that have not been evicted since they were selected."""
        return self.where(self._columns.state[self.rows] == RUNNING)

    def tasks(self) -> list[Task]:
        return self._pool.table.at(self.rows)

    def asks(self) -> Ints:
        return self._pool.table.asks(self.rows)

    def accounts(self) -> Ints:
        return self._columns.account[self.rows]

    def priorities(self) -> Ints:
        return self._columns.priority[self.rows]

    def job_sizes(self) -> Ints:
        """1 for a task by itself."""
        return self._pool.table.job_sizes[self._columns.job[self.rows]]

    def seniorities(self) -> tuple[Ints, Ints]:
        """As `seniority_of` gives them."""
        attempts = np.where(self._is_on_last_attempt(), PLENTY, self._columns.attempt[self.rows])
        return attempts, -self._columns.started[self.rows]

    def shapes(self) -> Ints:
        return self._columns.shape[self.rows]

    def rule_sets(self) -> Ints:
        """Tasks that have the same number here are under the same rules."""
        return self._columns.rule_set[self.rows]

    def youngest_first(self) -> Ints:
        """Indexes, from the task that started last to the one that started first."""
        return np.argsort(-self._columns.started[self.rows])

    def for_kernels(self, would_wait: Mask) -> Candidates:
        return Candidates(
            self.slot,
            self.accounts(),
            self.priorities(),
            self.job_sizes(),
            would_wait,
            *self.seniorities(),
            self.asks(),
        )

    def could_start_again_alone(self) -> Mask:
        """Whether it is in no job, and has an attempt left."""
        is_single: Mask = self._columns.job[self.rows] == NO_JOB
        return is_single & ~self._is_on_last_attempt()

    def is_backfilled(self) -> Mask:
        return self._columns.backfilled[self.rows]

    def is_under(self, top: Group) -> Mask:
        """Whether it is in this group or one of its subgroups."""
        return self._pool.groups.leaves_under(top)[self.accounts()]

    def yields_to_fair_shares(self) -> Mask:
        """Whether it has run for `hold_after`, and was not started by a hold.

        Its work must also have an attempt left, and a limit that does not end it within `hold_after` anyway.
        """
        pool = self._pool
        jobs = self._columns.job[self.rows]
        ends_soon = self._columns.ends[self.rows] <= pool.time + pool.policy.hold_after + 1e-6
        is_spared = ends_soon | self._is_on_last_attempt()
        is_spared |= (jobs != NO_JOB) & np.isin(jobs, jobs[is_spared])  # a job is evicted whole, and ends whole
        has_run_long_enough = self._columns.since[self.rows] + pool.policy.hold_after <= pool.time + 1e-6
        yields: Mask = has_run_long_enough & ~is_spared & ~self._columns.had_hold[self.rows]
        return yields

    def _is_on_last_attempt(self) -> Mask:
        columns = self._columns
        most = columns.max_attempts[self.rows]
        is_last: Mask = (most != 0) & (columns.attempt[self.rows] - columns.excused[self.rows] >= most)
        return is_last


class TaskSet:
    """Rows that can also be looked up by task."""

    def __init__(self, pool: Pool, rows: TaskRows) -> None:
        self.rows = rows
        self._is_member = np.zeros(len(pool.table.by_row), np.bool_)
        self._is_member[rows.rows] = True

    def among(self, running_tasks: list[Task]) -> list[Task]:
        is_member = self._is_member.data
        return [task for task in running_tasks if is_member[task.row]]
