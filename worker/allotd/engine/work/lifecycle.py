"""Starts, evicts, releases and fails work: each with its change, its events and its note to the backlog."""

from collections.abc import Sequence

from msgspec import Raw

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.report.tallies import Details
from allotd.engine.timers import Timers
from allotd.engine.work.assignments import assignment, job_hosts
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, ReleaseReason
from allotd.state import apply
from allotd.state.changes import Assign, End, Evict, Regroup, Release, Unhold
from allotd.state.work import FINISHED, IN_GANG, Job, Task, Work, after


class Lifecycle:
    def __init__(self, record: RoundRecord, timers: Timers, backlog: Backlog) -> None:
        self._pool, self._record, self._backlog = record.pool, record, backlog
        self.limits = timers.add(_limit_ends, self._pool.tasks, keeps_clock_running=True)
        for task in self._pool.tasks.values():
            if task.time_limit is not None:
                self.limits.watch((task, task.started), task.started)

    def start(self, tasks: Sequence[Task]) -> None:
        """Assign tasks to the places that they occupy."""
        pool, record = self._pool, self._record
        jobs: dict[Job, None] = {}
        note, emit, start = record.changes.append, record.events.append, apply.tasks.start
        for seq, task in enumerate(tasks, pool.seq + 1):
            host = start(pool, task)
            note(Assign(task.id, host.id, task.seat, task.backfilled, task.had_hold))
            emit(assignment(pool, seq, task, host))
            if task.time_limit is not None:
                self.limits.watch((task, task.started), task.started)
            if task.job:
                jobs[task.job] = None
        pool.seq += len(tasks)
        if pool.groups.lenders and any(task.terms.preemptible for task in tasks):
            self._backlog.note_changed()  # work can be evicted only once it has started
        for job in jobs:
            pieces = list(job_hosts(pool, job))
            record.spend(steps.LIST_JOB, len(job.members))
            for hosts in pieces:
                emit(events.JobAssigned(*record.stamp(), job.id, job.group.path, hosts, hosts is not pieces[-1]))

    def release(self, task: Task, reason: ReleaseReason, result: bytes = b"") -> None:
        pool, record, host = self._pool, self._record, None
        if task.started:
            host = pool.hosts.by_slot[task.slot].id
            self._note_stop(task)
        else:
            self.withdraw(task.job if task.job and task.state == IN_GANG else task)
        apply.tasks.release(pool, change := Release(task.id, reason))
        record.changes.append(change)
        seq, round, time = record.stamp()
        record.events.append(
            events.TaskReleased(
                seq, round, time, task.id, reason, host, Raw(result) if result else None, task.group.path
            )
        )
        if task.job and not task.job.members:
            self._end_job(task.job)

    def withdraw(self, work: Work) -> None:
        """Waiting work is about to change or end."""
        self.unhold(work.id)
        self._backlog.withdraw(work)

    def unhold(self, id: str, lapsed: bool = False) -> None:
        if claim := self._pool.holds.claims.get(id):
            for slot in self._pool.holds.slots(claim):
                self._backlog.note_room(slot)
            self._backlog.withdraw(self._pool.work(id))
            self._record.apply(Unhold(id, lapsed))

    def evict(
        self,
        task: Task,
        reason: EvictReason,
        by: str | None = None,
        *,
        result: bytes = b"",
        pause: float = 0.0,
        excused: bool = False,
        moved: bool = False,
    ) -> None:
        """The caller must see to it that the task is placed again, `requeue`d or failed."""
        pool, record = self._pool, self._record
        host = pool.hosts.by_slot[task.slot].id
        stops_by = None if reason in ("HOST_LOST", "FAILED") else after(pool.time, task.grace)
        self._note_stop(task)
        record.apply(Evict(task.id, reason, by, stops_by, pause, excused, moved))
        evicted = events.TaskEvicted(*record.stamp(), task.id, host, task.attempt, reason, by, task.group.path)
        evicted.result = Raw(result) if result else None
        record.events.append(evicted)

    def requeue(self, evicted: list[Task], reason: EvictReason, *, excused: bool = False) -> None:
        """Let one evicted task, or those of one job, wait again; or fail them if out of attempts."""
        job = evicted[0].job
        if job and (job.restart == "job" or reason != "HOST_LOST" or any(task.on_last_attempt for task in evicted)):
            evicted = evicted + self.regroup(job, displaced=reason == "HOST_LOST", excused=excused)
        else:
            for task in evicted:
                self._backlog.add(task)
        if spent := next((task for task in evicted if task.on_last_attempt), None):
            message = f"{spent.id} was evicted from attempt {spent.attempt}, its last"
            self.fail(job or spent, reason, Details(message))

    def regroup(self, job: Job, *, displaced: bool = False, pause: float = 0.0, excused: bool = False) -> list[Task]:
        """All of its tasks wait to start together. Returns those that had to be stopped for it."""
        stopped = self._pool.running_tasks(job)
        for task in stopped:
            self.evict(task, "JOB_RESTART", excused=excused)
        for id in job.members:
            self.withdraw(self._pool.tasks[id])
        self.withdraw(job)
        self._record.apply(Regroup(job.id, displaced, pause))
        return stopped

    def fail(self, work: Work, reason: FailReason, details: Details, result: bytes = b"") -> None:
        """None of its tasks may be running."""
        record = self._record
        self.withdraw(work)
        record.apply(End(work.id, reason, result if isinstance(work, Task) and work.job else b""))
        failed = events.TaskFailed if isinstance(work, Task) else events.JobFailed
        about = work.id, work.group.path, reason
        record.events.append(failed(*record.stamp(), *about, *details, Raw(result) if result else None))
        if isinstance(work, Task) and work.job and not work.job.members:
            self._end_job(work.job)

    def condemn(self, id: str) -> None:
        """Fail work that made the engine throw."""
        if work := self._pool.tasks.get(id) or self._pool.jobs.get(id):
            if isinstance(work := work.job or work if isinstance(work, Task) else work, Job):
                self.regroup(work)
            elif work.started:
                self.evict(work, "HOST_DRAINING")
            self.fail(work, "INTERNAL_ERROR", Details("allotd failed while placing this work; its log has the cause"))

    def _note_stop(self, task: Task) -> None:
        if task in self._backlog.parked or task.id in self._pool.holds.claims:  # it was to move
            self.withdraw(task)
        self._backlog.note_room(task.slot)

    def _end_job(self, job: Job) -> None:
        """Its last task has gone."""
        if job.failure and not job.cancelled:
            self.fail(job, "FAILED", Details(f"its task {job.failure.id} failed"), job.failure.result)
            return
        has_finished = FINISHED in job.retired.values() and not job.cancelled
        ended = events.JobReleased(*self._record.stamp(), job.id, "FINISHED" if has_finished else "CANCELLED")
        self._record.apply(End(job.id, ended.reason))
        self._record.events.append(ended)


def _limit_ends(attempt: tuple[Task, int]) -> float | None:
    """A reminder is for one attempt, or a later one would fall due in the order in which the first had started."""
    task, started = attempt
    return task.limit_ends() if task.started == started else None
