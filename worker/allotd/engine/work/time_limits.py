"""Ends the attempts that reach their time limits, but never one that may have succeeded unheard.

An executor that can say whether an attempt still runs is asked first. For any other, the limit waits until all that was
sent before it has been read.
"""

from collections.abc import Mapping

import numpy as np

from allotd.engine.record import RoundRecord
from allotd.engine.report.details import Details
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.events import TaskOverdue
from allotd.messages.words import exact_span
from allotd.state.changes import Overdue
from allotd.state.work import Task, after

_LEASES_TO_ANSWER = 2  # an executor may be away for one, and must then find its feet
_LOOK_AGAIN_SECONDS = 0.25  # at limits that unread messages hold back


class TimeLimits:
    def __init__(self, record: RoundRecord, timers: Timers, lifecycle: Lifecycle) -> None:
        self._pool = record.pool
        self._record = record
        self._lifecycle = lifecycle
        self._held_back_at: float | None = None
        timers.follow(self._next_due, keeps_clock_running=True)
        self._answers = timers.add(self._answer_is_due, keeps_clock_running=True)
        table = self._pool.table
        for task in table.by_row.take(list(table.rare.answer_by)):
            self._answers.watch((task, task.attempt), task.started)

    @property
    def are_held_back(self) -> bool:
        """Whether the last look left any that are due, because messages may be unread."""
        return self._held_back_at is not None

    def enforce(self, read_until: float, tenant_lags: Mapping[str, float]) -> None:
        """Deals with the attempts at their limits, and ends those whose executors have not answered in time.

        `read_until` is the time before which every message that was sent to the pool's own topics has been read.
        """
        pool = self._pool
        record = self._record
        self._held_back_at = None
        first = pool.table.first_limit()
        if first is not None and first <= pool.time:
            self._enforce_those_due(read_until, tenant_lags)
        while not record.spent:
            due = self._answers.first_due(pool.time)
            if due is None:
                return
            task, _ = due
            self._end(task)

    def note_running(self, task: Task) -> None:
        """Its executor says that the attempt still runs, which ends it if it is overdue."""
        if task.answer_by is not None:
            self._end(task)

    def ask_again(self, tasks: list[Task]) -> None:
        """Their executor has come back, and may have missed the question."""
        for task in tasks:
            if task.answer_by is not None:
                self._ask(task)

    def _enforce_those_due(self, read_until: float, tenant_lags: Mapping[str, float]) -> None:
        """Asks about each attempt at its limit, or ends it. It holds back those whose finish may lie unread."""
        pool = self._pool
        columns = pool.table.columns
        rows = pool.table.over_their_limits(pool.time)
        slots = columns.host[rows]
        confirming = [slot for slot in set(slots.tolist()) if pool.hosts.by_slot[slot].confirms_limits]
        is_read = columns.ends[rows] <= read_until
        if tenant_lags:
            lags = np.array([tenant_lags.get(task.tenant or "", 0.0) for task in pool.table.at(rows)])
            is_read &= columns.ends[rows] <= pool.time - lags
        may_act = np.isin(slots, confirming) | is_read
        for task in pool.table.at(rows[may_act]):
            if self._record.spent:
                return
            if not task.running:
                continue  # its job has just failed
            host = pool.hosts.by_slot[task.host]
            if host.confirms_limits:
                answer_by = pool.on_lease_clock(_LEASES_TO_ANSWER * host.lease_or_default)
                self._record.apply(Overdue(task.id, answer_by))
                self._answers.watch((task, task.attempt), task.started)
                self._ask(task)
            else:
                self._end(task)
        if not may_act.all():
            self._held_back_at = pool.time

    def _ask(self, task: Task) -> None:
        host = self._pool.hosts.by_slot[task.host].id
        assert task.time_limit is not None
        overdue = TaskOverdue(*self._record.stamp(), task.id, host, task.attempt, task.group.path, task.time_limit)
        self._record.publish(overdue, task)

    def _end(self, task: Task) -> None:
        """Stops the attempt, and fails its task with TIME_LIMIT. A job fails whole."""
        job = task.job
        details = Details(f"{task.id} reached its time limit of {exact_span(task.time_limit or 0)}")
        running = self._pool.running_tasks(job) if job else [task]
        self._lifecycle.evict([each for each in running if each.ends <= self._pool.time], "TIME_LIMIT")
        if job:
            self._lifecycle.regroup(job)
        self._lifecycle.fail(job or task, "TIME_LIMIT", details)

    def _next_due(self) -> float | None:
        """When the first limit falls due, or, if that is held back, when to look at it again."""
        first = self._pool.table.first_limit()
        if first is not None and self._held_back_at is not None and first <= self._held_back_at:
            return self._held_back_at + _LOOK_AGAIN_SECONDS
        return first

    def _answer_is_due(self, key: tuple[Task, int]) -> float | None:
        task, attempt = key
        if task.attempt != attempt or task.answer_by is None:
            return None
        return after(task.answer_by, self._pool.missed)
