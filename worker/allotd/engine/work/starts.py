"""Follows each attempt from its assignment until it can really begin. Its time limit and its use run from then.

It may have to wait for attempts that are stopping, for the executor of a host that is provisioning, or for whatever its
executor says that it is preparing. The pool goes by the latest time that this can take, until it hears of a sooner one.

An attempt is clear once none of these is in its own way. It begins then, unless it is a rank of a gang: those begin
together, when the last is clear. A clean-up is work with `after_any`, and waits for that work's attempts to have gone.
"""

import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.timers import Timers
from allotd.engine.work.room_to_begin import times_with_room
from allotd.kernels.rows import Ints
from allotd.messages.events import TaskReady
from allotd.state.changes import Begin, Gone, Postpone, StartAfter
from allotd.state.hosts import Host
from allotd.state.stops import Stopping
from allotd.state.work import IN_GANG, Job, Postponement, Task, after

_started = attrgetter("started")


class Starts:
    def __init__(self, record: RoundRecord, timers: Timers, backlog: Backlog) -> None:
        self._pool = record.pool
        self._record = record
        self._backlog = backlog
        self._timer = timers.add(_begins)
        # What has changed since the last review. Between rounds, nothing has.
        self._slots: set[int] = set()  # of the hosts to review
        self._assigned: set[Task] = set()  # those that may have to wait
        self._preparing_until: dict[Task, float] = {}  # as executors have said; 0 for one that runs
        self._said_to_run: set[Task] = set()
        self._jobs_that_lost_a_rank: set[Job] = set()
        self._gone_work: set[str] = set()  # ids, of which nothing is stopping any more
        for task in self._postponed_tasks():
            self._timer.watch(task, task.id)

    # What has changed

    def note_assigned(self, tasks: Sequence[Task], rows: Ints) -> None:
        """Call before they are announced, because a clean-up gets its `start_after` here."""
        pool = self._pool
        stops = pool.stops
        any_may_wait = stops.by_attempt or pool.hosts.awaiting_executor or pool.table.columns.start_after[rows].any()
        if not any_may_wait:
            return
        for task in tasks:
            if task.terms.after_any:
                gone_by = stops.gone_by(task.terms.after_any)
                if gone_by > (task.start_after or 0):
                    self._record.apply(StartAfter(task.id, gone_by))
            host = pool.hosts.by_slot[task.host]
            if task.start_after or host.awaits_executor or host.id in stops.by_host:
                self._assigned.add(task)
                self._slots.add(host.slot)

    def note_hosts(self, slots: Sequence[int]) -> None:
        """These hosts have changed, or have more room."""
        if self._pool.table.rare.postponement:
            self._slots.update(slots)

    def note_leaving(self, tasks: Sequence[Task], slots: Sequence[int]) -> None:
        """These tasks are about to stop or end, and those that run leave these hosts."""
        if not self._pool.table.rare.postponement:
            return
        self._slots.update(slots)
        # One of them may be all that the rest of its gang waits for.
        self._jobs_that_lost_a_rank.update(task.job for task in tasks if task.job and task.postponement)

    def note_preparing(self, task: Task) -> None:
        """Its executor says that it cannot begin yet, and is to say so again within a lease."""
        host = self._pool.hosts.by_slot[task.host]
        self._preparing_until[task] = after(self._pool.time, host.lease_or_default)
        self._said_to_run.discard(task)
        self._slots.add(host.slot)

    def note_running(self, task: Task) -> None:
        """Its executor says that it has begun, which the pool did not know."""
        self._preparing_until[task] = 0.0
        self._said_to_run.add(task)
        self._slots.add(task.host)

    def has_begun(self, task: Task) -> bool:
        return task.postponement is None and task not in self._preparing_until

    def note_gone(self, stop: Stopping) -> None:
        """An attempt that was stopping is over, so its own next attempt need wait no longer."""
        pool = self._pool
        self._record.apply(Gone(stop.id, stop.attempt))
        self.note_hosts([pool.hosts.by_id[stop.host].slot])
        if pool.holds.in_force:
            self._backlog.note_loosened()  # work that need not wait for it may end before a hold starts
        self._gone_work.update(id for id in stop.work_ids if id not in pool.stops.by_work)
        job = pool.jobs.get(stop.job or "")
        if job and job.id not in pool.stops.by_work:
            followers = list(job.members)  # it was the last of its job to go
        elif stop.id in pool.tasks and not (job and job.restart == "job"):
            followers = [stop.id]  # it does not wait for the rest of a gang
        else:
            followers = []
        for id in followers:
            self._drop_start_after(pool.tasks[id])

    # Deciding

    def review(self) -> list[Task]:
        """Postpone the attempts that cannot begin, and begin those that can. Returns those whose times have changed."""
        if self._gone_work:
            clean_ups = [task for task in self._postponed_tasks() if task.terms.after_any]
            for task in sorted(clean_ups, key=_started):
                if not self._gone_work.isdisjoint(task.terms.after_any):
                    self._drop_start_after(task)
            self._gone_work.clear()
        while self._jobs_that_lost_a_rank:
            self._slots.update(rank.host for rank in self._pool.running_tasks(self._jobs_that_lost_a_rank.pop()))
        retimed = self._review_hosts()
        while due := self._timer.first_due(self._pool.time):
            self._slots.add(due.host)
            retimed += self._review_hosts()
        if self._pool.holds.in_force and any(task.time_limit for task in retimed):
            self._backlog.note_loosened()  # they may end sooner than a hold has reckoned
        return retimed

    def _review_hosts(self) -> list[Task]:
        """Decides when the attempts on the noted hosts begin, and drops the notes. Returns those that it retimed."""
        if not self._slots:
            return []
        clear_at: dict[Task, float] = {}
        for slot in self._slots:
            clear_at |= self._clear_times(self._pool.hosts.by_slot[slot])
        decided: set[Task] = set()
        retimed = []
        to_decide = [task for task, time in clear_at.items() if not self._stays_postponed(task, time)]
        for task in sorted(to_decide, key=_started):
            if task not in decided:
                together = self._begin_together(task)
                decided.update(together)
                retimed += self._set_beginning(together, clear_at)
        self._slots.clear()
        self._assigned.clear()
        self._preparing_until.clear()
        self._said_to_run.clear()
        return retimed

    def _clear_times(self, host: Host) -> dict[Task, float]:
        """For each of the host's attempts that has not begun, the time from which nothing keeps it."""
        pool = self._pool
        postponed = pool.table.rare.postponement
        unbegun = [
            task
            for task in pool.tasks_on(host.slot)
            if task in self._assigned or task in self._preparing_until or task.row in postponed
        ]
        self._record.spend(steps.BEGIN, len(unbegun))
        times = dict.fromkeys(unbegun, 0.0)
        to_check = [task for task in unbegun if self._may_not_be_clear(task)]
        for task, has_room_at in times_with_room(pool, host, to_check).items():
            latest = max(has_room_at, task.start_after or 0, self._prepares_until(task))
            times[task] = math.inf if host.awaits_executor else latest
        return times

    def _may_not_be_clear(self, task: Task) -> bool:
        """False if its executor says that it runs, or if it is a rank that waits only for the rest of its gang."""
        if task in self._said_to_run:
            return False
        return task in self._assigned or task in self._preparing_until or _last_known_clear_at(task) > 0

    def _stays_postponed(self, task: Task, clear_at: float) -> bool:
        """Whether it is in no job, and its times are as they were. That is so for most in a review."""
        if task.job or task in self._preparing_until:
            return False
        known = task.postponement
        return known is not None and known.clear_at == clear_at > self._pool.time

    def _begin_together(self, task: Task) -> list[Task]:
        """The tasks that begin when this one does: itself, or all the ranks of its gang that were assigned with it."""
        if gang := task.restarts_with:
            return [rank for rank in self._pool.running_tasks(gang) if rank.since == task.since]
        return [task]

    def _set_beginning(self, tasks: list[Task], clear_at: dict[Task, float]) -> list[Task]:
        """Postpones tasks until the last of them is clear, or begins them if all are. Returns those that changed."""
        now = self._pool.time
        retimed = []
        times = [clear_at[task] if task in clear_at else _last_known_clear_at(task) for task in tasks]
        begins = max(times)
        # Each rank that prepares keeps asking for more time. A gang's is renewed for all at once, when it runs out.
        known = tasks[0].postponement
        if len(tasks) > 1 and known and now < known.begins < begins:
            begins = known.begins
        for task, time in zip(tasks, times, strict=True):
            postponement = Postponement(begins, time if time > now else 0.0, self._prepares_until(task))
            if begins > now and postponement != task.postponement:
                self._record.apply(Postpone(task.id, begins, postponement.clear_at, postponement.preparing_until))
                self._timer.watch(task, task.id)
                retimed.append(task)
            elif begins <= now and (task.postponement or task in self._preparing_until):
                self._record.apply(Begin(task.id))
                retimed.append(task)
        return retimed

    def _drop_start_after(self, task: Task) -> None:
        """Frees the task from its `start_after`, unless something that it must start after is still stopping.

        If it is assigned already, `task.ready` tells its executor.
        """
        pool = self._pool
        job = task.job
        own_id = (task.restarts_with or task).id
        must_still_wait = any(id in pool.stops.by_work for id in (own_id, *task.terms.after_any))
        if must_still_wait or (task.start_after or 0) <= pool.time:
            return
        work = job if job and task.state == IN_GANG else task
        has_a_limit = task.terms.time_limit or task.group.time_limit
        if has_a_limit and self._backlog.line_of(work):  # its line goes by when that would end
            self._backlog.withdraw(work)
        self._record.apply(StartAfter(task.id, 0.0))
        if task.running:
            host = pool.hosts.by_slot[task.host]
            self._record.publish(
                TaskReady(*self._record.stamp(), task.id, host.id, task.attempt, task.group.path), task
            )
            self._slots.add(host.slot)

    def _prepares_until(self, task: Task) -> float:
        if task in self._preparing_until:
            return self._preparing_until[task]
        return task.postponement.preparing_until if task.postponement else 0.0

    def _postponed_tasks(self) -> list[Task]:
        table = self._pool.table
        return table.at(np.fromiter(table.rare.postponement, np.int64))


def _last_known_clear_at(task: Task) -> float:
    return task.postponement.clear_at if task.postponement else 0.0


def _begins(task: Task) -> float | None:
    """When its postponement runs out, if it has one that does."""
    postponement = task.postponement
    return postponement.begins if postponement and postponement.begins < math.inf else None
