"""Starts, evicts, releases and fails work: each with its changes, its events and its note to the backlog."""

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter
from typing import cast

import numpy as np
from msgspec import Raw

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord, attribute
from allotd.engine.report.details import Details
from allotd.engine.work.assignments import assignments, job_hosts
from allotd.engine.work.starts import Starts
from allotd.kernels.rows import Ints
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, ReleaseReason
from allotd.messages.commands import FinishTask, StoppedTask
from allotd.state import apply
from allotd.state.changes import Assigns, End, Evict, Regroup, Releases, Unhold
from allotd.state.task_table import rows_of
from allotd.state.work import FINISHED, IN_GANG, Job, Task, Work, after

_STARTED_TOGETHER = 1_024  # so that a batch stays in the processor's cache from one step to the next

Report = FinishTask | StoppedTask


class Lifecycle:
    def __init__(self, record: RoundRecord, backlog: Backlog, starts: Starts) -> None:
        self._pool = record.pool
        self._record = record
        self._backlog = backlog
        self._starts = starts

    def start(self, tasks: Sequence[Task], *, have_begun: bool = False) -> None:
        """Assign tasks to the places that they occupy. Adopted tasks `have_begun` already."""
        jobs: dict[Job, None] = {}
        for first in range(0, len(tasks), _STARTED_TOGETHER):
            batch = tasks[first : first + _STARTED_TOGETHER]
            self._start(batch, have_begun)
            jobs.update(dict.fromkeys([task.job for task in batch if task.job]))
        for job in jobs:
            self._announce_hosts(job)
            if job.gang:  # its growth may have been deferred until now
                self._backlog.add([job])
                self._backlog.note_changed()

    def _start(self, tasks: Sequence[Task], have_begun: bool) -> None:
        pool = self._pool
        record = self._record
        columns = pool.table.columns
        rows = rows_of(tasks)
        waits = self._first_waits(rows)
        apply.tasks.start(pool, tasks, rows)

        seats = [task.seat if task.shape.has_seat else None for task in tasks]
        ids = [task.id for task in tasks]
        hosts = pool.hosts.ids.take(columns.host[rows]).tolist()
        backfilled = columns.backfilled[rows].tolist()
        record.changes.append(Assigns(ids, hosts, seats, backfilled, columns.had_hold[rows].tolist()))
        if have_begun:
            self._backlog.note_use(tasks)
        else:
            self._starts.note_assigned(tasks, rows)

        # These events cost no steps: a task pays for its start when it is tried.
        assigned = assignments(pool, tasks, rows, seats, range(pool.seq + 1, pool.seq + 1 + len(tasks)))
        for event, waited in zip(assigned, waits, strict=False):
            event.waited = waited or None
        record.events += assigned
        pool.seq += len(tasks)

        if pool.groups.lenders and columns.preemptible[rows].any():
            self._backlog.note_changed()  # work can be evicted only once it has started

    def _first_waits(self, rows: Ints) -> list[float]:
        """For how long each of these waiting tasks has waited, or 0 if it has run. Empty if all are 0."""
        columns = self._pool.table.columns
        waits = self._pool.time - columns.since[rows] + columns.delay[rows]
        if not waits.any():
            return []
        return list(np.where(columns.attempt[rows] == 0, waits.round(3), 0.0).tolist())

    def _note_if_never_run(self, event: events.TaskReleased | events.TaskFailed, task: Task) -> None:
        """No other event says what such a task had asked for."""
        if not task.attempt:
            event.resources = task.shape.shown
            event.waited = self._waited(task) or None

    def _waited(self, work: Work) -> float:
        return round(self._pool.time - work.since + work.delay, 3)

    def release(
        self, tasks: Sequence[Task], reason: ReleaseReason, reports: Sequence[Report] = (), rows: Ints | None = None
    ) -> None:
        """End tasks, and each job just after its last. `rows` are theirs, from a caller that has them at hand."""
        pool = self._pool
        record = self._record
        rows = rows_of(tasks) if rows is None else rows
        slots = pool.table.columns.host[rows]
        self._note_leaving(tasks, slots.tolist())
        if reason == "FINISHED" and self._backlog.lines.of_work:
            self._call_off_moves(tasks)

        ids = [task.id for task in tasks]
        hosts = pool.hosts.ids.take(slots).tolist()
        nothing = [None] * len(tasks)
        shown = [Raw(report.result) if report.result else None for report in reports] or nothing
        used = [report.used for report in reports] or nothing
        groups = [task.group.path for task in tasks]
        fingerprints = pool.fingerprints(tasks)
        pieces = _up_to_each_jobs_end(tasks)

        # All leave their hosts at once. They are listed as ended piece by piece, so that each job follows its last.
        ending = apply.tasks.begin_release(pool, tasks, rows, reason)
        for some, job in pieces:
            some_ids = ids[some]
            apply.tasks.list_as_ended(pool, tasks[some], fingerprints[some], pool.trails.end(rows[some]), ending)
            record.changes.append(Releases(some_ids, reason))
            first_event = len(record.events)
            record.events += map(
                events.TaskReleased,
                record.number_events(len(some_ids)),
                repeat(pool.round),
                repeat(pool.time),
                some_ids,
                repeat(reason),
                hosts[some],
                shown[some],
                groups[some],
                used[some],
            )
            if reason != "FINISHED":
                for event, task in zip(record.events[first_event:], tasks[some], strict=True):
                    self._note_if_never_run(cast(events.TaskReleased, event), task)
            attribute(pool, record.events[first_event:], tasks[some])
            if job:
                self._end_job(job)
        apply.tasks.free_rows(pool, tasks, rows)

    def withdraw(self, work: Work) -> None:
        """Take waiting work out of the backlog, and end its hold, because it is about to change or end."""
        self.unhold(work.id)
        self._backlog.withdraw(work)

    def unhold(self, id: str, lapsed: bool = False) -> None:
        """End the work's holds, if it has any."""
        holds = self._pool.holds
        if not holds.has(id):
            return
        work = self._pool.work(id)
        if id in holds.by_priority.claims:
            self._backlog.note_priority_holds(work.group)
        if id in holds.claims:
            self._backlog.note_room(*holds.slots(holds.claims[id]))
            self._backlog.withdraw(work)
        self._record.apply(Unhold(id, lapsed))

    def evict(
        self,
        tasks: Sequence[Task],
        reason: EvictReason,
        by: str | None = None,
        *,
        excused: bool = False,
        moved: bool = False,
    ) -> None:
        """Stop running tasks. The caller must see to it that they are placed again, `requeue`d or failed."""
        if not tasks:
            return
        evictions = []
        for task in tasks:
            stops_by = None if reason == "HOST_LOST" else after(self._pool.time, task.grace)
            evictions.append(Evict(task.id, reason, by, stops_by, 0.0, excused, moved))
        self.carry_out(evictions, tasks, [None] * len(tasks))

    def carry_out(
        self, evictions: Sequence[Evict], tasks: Sequence[Task], finishes: Sequence[FinishTask | None]
    ) -> None:
        """Apply and publish an eviction for each task, with its attempt's result. See `evict` for what must follow."""
        pool = self._pool
        record = self._record
        slots = [task.host for task in tasks]
        self._note_leaving(tasks, slots)
        record.apply_all(evictions)

        seqs = record.number_events(len(tasks))
        for seq, task, slot, change, finish in zip(seqs, tasks, slots, evictions, finishes, strict=True):
            host = pool.hosts.by_slot[slot].id
            evicted = events.TaskEvicted(
                seq, pool.round, pool.time, task.id, host, task.attempt, change.reason, change.by, task.group.path
            )
            if finish:
                evicted.result = Raw(finish.result) if finish.result else None
                evicted.used = finish.used
            if change.by:
                evicted.by_tenant = pool.work(change.by).tenant
            record.publish(evicted, task)

    def requeue(self, evicted: list[Task], reason: EvictReason, *, excused: bool = False) -> None:
        """Let one evicted task, or those of one job, wait again; or fail them if out of attempts."""
        job = evicted[0].job
        is_lost = reason == "HOST_LOST"
        is_out_of_attempts = any(task.on_last_attempt for task in evicted)
        # A job's tasks wait by themselves only if they restart singly, lost their host, and can start again.
        if job and (job.restart == "job" or not is_lost or is_out_of_attempts):
            evicted = evicted + self.regroup(job, displaced=is_lost, excused=excused)
        else:
            self._backlog.add(evicted)
        for task in evicted:
            if task.on_last_attempt:
                self.fail(job or task, reason, Details(f"{task.id} was evicted from attempt {task.attempt}, its last"))
                return

    def regroup(self, job: Job, *, displaced: bool = False, pause: float = 0.0, excused: bool = False) -> list[Task]:
        """All of its tasks wait to start together. Returns those that had to be stopped for it."""
        stopped = self._pool.running_tasks(job)
        self.evict(stopped, "JOB_RESTART", excused=excused)
        for id in job.members:
            self.withdraw(self._pool.tasks[id])
        self.withdraw(job)
        self._record.apply(Regroup(job.id, displaced, pause))
        return stopped

    def fail(self, work: Work, reason: FailReason, details: Details, result: bytes = b"") -> None:
        """End work as failed. None of its tasks may be running."""
        if isinstance(work, Task):
            self.fail_tasks([work], reason, [details], [result])
            return
        record = self._record
        self.withdraw(work)
        waited = None if work.has_run else self._waited(work)
        record.apply(End(work.id, reason))
        shown = Raw(result) if result else None
        failed = events.JobFailed(*record.stamp(), work.id, work.group.path, reason, *details, shown, waited)
        record.publish(failed, work)

    def fail_tasks(
        self, tasks: Sequence[Task], reason: FailReason, details: Sequence[Details], results: Sequence[bytes]
    ) -> None:
        """End waiting tasks as failed, and each job just after its last."""
        record = self._record
        for some, job in _up_to_each_jobs_end(tasks):
            ends = []
            for task, told, result in zip(tasks[some], details[some], results[some], strict=True):
                self.withdraw(task)
                ends.append(End(task.id, reason, result if task.job else b""))
                shown = Raw(result) if result else None
                failed = events.TaskFailed(*record.stamp(), task.id, task.group.path, reason, *told, shown)
                self._note_if_never_run(failed, task)
                record.publish(failed, task)
            record.apply_all(ends)
            if job:
                self._end_job(job)

    def condemn(self, id: str) -> None:
        """Fail work that made the engine throw. A job fails whole."""
        task = self._pool.tasks.get(id)
        job = task.job if task else self._pool.jobs.get(id)
        details = Details("allotd failed while placing this work; its log has the cause")
        if job:
            self.regroup(job)
            self.fail(job, "INTERNAL_ERROR", details)
        elif task:
            if task.running:
                self.evict([task], "HOST_DRAINING")
            self.fail(task, "INTERNAL_ERROR", details)

    def _announce_hosts(self, job: Job) -> None:
        """Publish `job.assigned`, in as many events as the job's list of hosts needs."""
        record = self._record
        pieces = list(job_hosts(self._pool, job))
        record.spend(steps.LIST_JOB, len(job.members))
        for hosts in pieces:
            has_more = hosts is not pieces[-1]
            record.publish(events.JobAssigned(*record.stamp(), job.id, job.group.path, hosts, has_more), job)

    def _note_leaving(self, tasks: Sequence[Task], slots: list[int]) -> None:
        """Tell the backlog of tasks that are about to stop or end. `slots` is below 0 for those that wait."""
        in_line = self._backlog.lines.of_work
        holds = self._pool.holds.claims
        any_may_be_in_backlog = in_line or holds or min(slots) < 0
        if any_may_be_in_backlog:
            leaving_gangs: dict[Job, int] = {}
            for task, slot in zip(tasks, slots, strict=True):
                if slot < 0 and task.job and task.state == IN_GANG:
                    leaving_gangs[task.job] = leaving_gangs.get(task.job, 0) + 1
                elif slot < 0 or task in in_line or task.id in holds:  # it waits, or was to move
                    self.withdraw(task)
            for job, count in leaving_gangs.items():
                if job.id in holds and count < len(job.gang):
                    self._backlog.withdraw(job)  # the rest of it keeps the hold, and so its promised start
                else:
                    self.withdraw(job)
            slots = [slot for slot in slots if slot >= 0]
        self._backlog.note_use(tasks)
        self._backlog.note_room(*slots)
        self._starts.note_leaving(tasks, slots)

    def _call_off_moves(self, finishing: Sequence[Task]) -> None:
        """Once any rank of a gang has finished, the gang can no longer restart, and so can no longer move."""
        gangs = [
            task.job
            for task in finishing
            if task.job and task.job.restart == "job" and task.part_name not in task.job.incomplete_parts
        ]
        for gang in dict.fromkeys(gangs):
            for rank in self._pool.running_tasks(gang):
                if self._backlog.line_of(rank):
                    self.withdraw(rank)

    def _end_job(self, job: Job) -> None:
        """Release or fail a job whose last task has gone."""
        if job.failure and not job.cancelled:
            self.fail(job, "FAILED", Details(f"its task {job.failure.id} failed"), job.failure.result)
            return
        has_finished = FINISHED in job.retired.values() and not job.cancelled
        ended = events.JobReleased(*self._record.stamp(), job.id, "FINISHED" if has_finished else "CANCELLED")
        self._record.apply(End(job.id, ended.reason))
        self._record.publish(ended, job)


def _up_to_each_jobs_end(tasks: Sequence[Task]) -> list[tuple[slice, Job | None]]:
    """Cuts tasks that are about to end after each that is the last of its job. Each piece comes with that job."""
    pieces: list[tuple[slice, Job | None]] = []
    start = 0
    if any(map(attrgetter("job"), tasks)):
        left: dict[Job, int] = {}
        for end, task in enumerate(tasks, 1):
            if job := task.job:
                left[job] = left.get(job, len(job.members)) - 1
                if not left[job]:
                    pieces.append((slice(start, end), job))
                    start = end
    if start < len(tasks):
        pieces.append((slice(start, None), None))
    return pieces
