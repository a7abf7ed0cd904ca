"""Checks and applies the messages of the tasks topic."""

from itertools import chain

from allotd.engine import steps
from allotd.engine.admit.arrays import refuse_member
from allotd.engine.admit.queue_limits import queue_full, refuse_subgroup
from allotd.engine.admit.tenants import refuse_form
from allotd.engine.admit.verdicts import (
    ACKNOWLEDGED,
    Verdict,
    clash,
    duplicate,
    too_many,
    unknown_dependency,
    unknown_work,
)
from allotd.engine.place.moves import Moves
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.holds.overstaying import hold_put_off
from allotd.engine.work.attempts import Attempts
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.rows import Ints
from allotd.messages import commands, limits
from allotd.messages.codes import ReleaseReason
from allotd.messages.commands import Part, Rejection
from allotd.messages.tenancy import own_id
from allotd.messages.work import task_bytes
from allotd.state import apply
from allotd.state.arrays import is_held
from allotd.state.changes import CancelArray, Delays, End
from allotd.state.shapes import Shape
from allotd.state.work import FINISHED, Job, Task, Work, task_ids


class WorkAdmission:
    def __init__(
        self, record: RoundRecord, backlog: Backlog, lifecycle: Lifecycle, attempts: Attempts, moves: Moves
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._attempts = attempts
        self._moves = moves

    def submit_task(self, command: commands.SubmitTask) -> Verdict:
        pool = self._pool
        if pool.state_of(command.id):
            return duplicate(pool, command)
        if refusal := refuse_form(pool, command) or refuse_subgroup(pool, command):
            return refusal
        if command.terms.array and (refusal := refuse_member(pool, command, command.terms.array)):
            return refusal
        if refusal := queue_full(pool, command.id, command.group, 1, len(command.meta)):
            return refusal
        if refusal := self._refuse_dependencies(command):
            return refusal
        self._record.spend_on_tries(self.enter_tasks([command], [pool.shapes[command.request]]), are_new=True)
        return ACKNOWLEDGED if command.ack else None

    def enter_tasks(self, submissions: list[commands.SubmitTask], shapes: list[Shape]) -> list[Task]:
        """Enter accepted submissions in the pool and the backlog, and answer those with dependencies."""
        tasks = apply.tasks.submit(self._pool, submissions, shapes)
        self._record.changes += submissions
        self._backlog.add(tasks)
        if self._pool.rules.members and any(shape.rules for shape in shapes):
            self._backlog.note_members(task for task in tasks if task.shape.rules)
        for task in tasks:
            if task.terms.after or task.terms.after_any or task.terms.array:
                self._attempts.answer(task)
        return tasks

    def note_delays(self, tasks: list[Task], seconds: list[float]) -> None:
        """Record for how long their submissions lay unread."""
        apply.tasks.set_delays(self._pool, tasks, seconds)
        self._record.changes.append(Delays([task.id for task in tasks], seconds))

    def release_tasks(
        self, tasks: list[Task], rows: Ints, reason: ReleaseReason, finishes: list[commands.FinishTask]
    ) -> None:
        """Their finishes or cancellations have been accepted."""
        self._lifecycle.release(tasks, reason, finishes, rows)

    def cancel_task(self, command: commands.CancelTask) -> Verdict:
        if task := self._pool.tasks.get(command.id):
            self._lifecycle.release([task], "CANCELLED")
            return None
        if command.id in self._pool.arrays.by_id:
            self._record.apply(CancelArray(command.id))
            return None
        return self._refuse_cancel("task", command.id)

    def cancel_job(self, command: commands.CancelJob) -> Verdict:
        if job := self._pool.jobs.get(command.id):
            self._lifecycle.release([self._pool.tasks[id] for id in job.members], "CANCELLED")
            return None
        return self._refuse_cancel("job", command.id)

    def submit_job(self, command: commands.SubmitJob) -> Verdict:
        pool = self._pool
        id = command.id
        if pool.state_of(id):
            return duplicate(pool, command)
        if refusal := refuse_form(pool, command) or refuse_subgroup(pool, command):
            return refusal
        ids = list(chain.from_iterable(task_ids(id, part.name, range(part.count)) for part in command.parts))
        size = sum(part.count * len(part.meta) for part in command.parts)
        if refusal := self._refuse_taken_ids(id, ids) or queue_full(pool, id, command.group, len(ids), size):
            return refusal
        if refusal := self._refuse_dependencies(command):
            return refusal
        self._record.apply(command)
        self._record.spend(steps.JOB, len(ids))
        self._record.spend(steps.META, size)
        self._lifecycle.withdraw(pool.jobs[id])
        self._attempts.answer(pool.jobs[id])
        return ACKNOWLEDGED if command.ack else None

    def resize_job(self, command: commands.ResizeJob) -> Verdict:
        pool = self._pool
        job = pool.jobs.get(command.id)
        if job is None:
            return unknown_work(self._pool, "job", command.id)
        part = job.parts.get(command.name)
        if part is None:
            return Rejection("INVALID", f"`name`: the job has no tasks named {command.name!r}", job.id)
        if command.count > part.count:
            if refusal := self._refuse_growth(job, part, command.count):
                return refusal
            self._lifecycle.withdraw(job)
        self._record.apply(command)
        self._record.spend(steps.RESIZE, abs(command.count - part.count) * steps.TASK.of(len(part.meta)))
        left_out = reversed(task_ids(job.id, part.name, range(command.count, part.count)))
        if leaving := [pool.tasks[id] for id in left_out if id in job.members]:
            self._lifecycle.release(leaving, "RESIZED")
        self._moves.note_shrunk(job)
        return ACKNOWLEDGED if command.ack else None

    def update_task(self, command: commands.UpdateTask) -> Verdict:
        task = self._pool.tasks.get(command.id)
        if task and task.job:
            return Rejection(
                "INVALID", f"a job's tasks have the job's priority and time limit; update {task.job.id!r}", task.id
            )
        return self._update(command, [task]) if task else unknown_work(self._pool, "task", command.id)

    def update_job(self, command: commands.UpdateJob) -> Verdict:
        if job := self._pool.jobs.get(command.id):
            return self._update(command, [job, *map(self._pool.tasks.__getitem__, job.members)])
        return unknown_work(self._pool, "job", command.id)

    def _update(self, command: commands.UpdateTask | commands.UpdateJob, works: list[Work]) -> Verdict:
        """Changes a priority or a time limit. `works` is the task alone, or the job and then its tasks."""
        self._record.spend(steps.UPDATE, len(works))
        running = [work for work in works if isinstance(work, Task) and work.running]
        if command.time_limit is not None:
            refusal = self._refuse_limit(works[0], running, command.time_limit)
            if refusal:
                return refusal
            for task in running:
                self._moves.note_host(task.host)  # its limit decides whether it may stay on a host that drains
        for work in works:
            self._backlog.withdraw(work)
        self._record.apply(command)
        if is_held(works[0]):
            self._attempts.take_on(works[0])
        self._backlog.note_priorities(works)
        return ACKNOWLEDGED

    def _refuse_limit(self, work: Work, running: list[Task], limit: float) -> Rejection | None:
        """Refuses a time limit that is over the quota's, or that would put off the start of a hold."""
        most = work.group.time_limit
        if most is not None and limit > most:
            return Rejection("INVALID", f"time_limit is {limit:g}: the group's quota allows {most:g}", work.id)
        claim = hold_put_off(self._pool, {task: apply.clocks.end_under(task, limit) for task in running})
        if claim:
            left = (claim.starts_by or 0) - self._pool.time
            why = f"other work has been promised its room {max(left, 0):,.0f} s from now"
            return Rejection("INVALID", f"time_limit is {limit:g}: {why}", work.id)
        return None

    def _refuse_dependencies(self, command: commands.SubmitTask | commands.SubmitJob) -> Rejection | None:
        pool = self._pool
        terms = command.terms
        self._record.spend(steps.DEPENDENCIES, len(terms.dependencies))
        for id in terms.dependencies:
            if id in pool.tasks or id in pool.jobs:
                continue
            if array := pool.arrays.by_id.get(id):
                if array.terms.size is None:
                    return unknown_dependency(command, id, "that array has no size, so it is never known to be over")
                continue
            if id not in pool.ended:
                return unknown_dependency(command, id)
            if not pool.ended.outcome(id) and id in terms.after:
                return unknown_dependency(command, id, "it is not known how it ended")
        return None

    def _refuse_growth(self, job: Job, part: Part, count: int) -> Rejection | None:
        """Refuses to grow a part if the job would be too large, an id is taken, or a queue is full."""
        sizes = [(count if other is part else other.count, other) for other in job.parts.values()]
        if sum(tasks for tasks, _ in sizes) > limits.JOB_TASKS:
            return too_many("tasks in a job", limits.JOB_TASKS, job.id)
        name = own_id(job.tenant, job.id)
        if sum(tasks * task_bytes(name, job.group.path, other) for tasks, other in sizes) > limits.JOB_BYTES:
            return too_many("bytes in a job", limits.JOB_BYTES, job.id)
        ids = task_ids(job.id, part.name, range(part.count, count))
        added = sum(job.retired.get(id) != FINISHED for id in ids)
        # The job may use its own ended ids again, unless other work has taken them since they were forgotten.
        taken = self._refuse_taken_ids(job.id, [id for id in ids if id not in job.retired or id in self._pool.tasks])
        return taken or queue_full(self._pool, job.id, job.group.path, added, added * len(part.meta))

    def _refuse_taken_ids(self, job: str, ids: list[str]) -> Rejection | None:
        """Refuses a job if other work has one of the ids that its tasks would have."""
        taken = self._pool.taken_id(ids)
        return None if taken is None else clash(taken, job)

    def _refuse_cancel(self, kind: str, id: str) -> Rejection:
        """Refuses to cancel unknown work, and bars its id, in case the submission is still on its way."""
        rejection = unknown_work(self._pool, kind, id)
        if self._pool.state_of(id) is None:
            self._record.apply(End(id))
            rejection.message += "; a later submission with this id will be refused"
        return rejection
