"""Checks each message against the pool, and applies it or says why not."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from allotd.engine.admit.hosts import HostAdmission
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, duplicate, too_many, unknown
from allotd.engine.constraints import COSTS
from allotd.engine.fit.scoring import LOAD_COSTS
from allotd.engine.plugins import Plugins
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import BYTES_PER_STEP, RoundRecord
from allotd.engine.rounds import Batch
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages import commands, limits
from allotd.messages.commands import Part, Rejection
from allotd.messages.events import MessageApplied, MessageRejected
from allotd.messages.work import task_bytes
from allotd.state import apply
from allotd.state.changes import End
from allotd.state.work import FINISHED, Job, task_ids


class Admission:
    def __init__(
        self, record: RoundRecord, timers: Timers, backlog: Backlog, lifecycle: Lifecycle, plugins: Plugins
    ) -> None:
        self.reading: int | None = None  # the message in hand, counted across the round's batches
        self._pool, self._record = record.pool, record
        self._backlog, self._lifecycle = backlog, lifecycle
        self._costs = sorted({*LOAD_COSTS, *COSTS, *plugins.costs})
        self.hosts = hosts = HostAdmission(record, timers, backlog, lifecycle)
        self._handlers: dict[type, Callable[[Any], Verdict]] = {
            commands.SubmitTask: self._submit_task,
            commands.FinishTask: self._finish_task,
            commands.CancelTask: self._cancel_task,
            commands.SubmitJob: self._submit_job,
            commands.ResizeJob: self._resize_job,
            commands.CancelJob: self._cancel_job,
            commands.SetQuota: self._set_quota,
            commands.DeleteQuota: self._delete_quota,
            commands.SetPolicy: self._set_policy,
            commands.SetHost: hosts.set,
            commands.UpdateHost: hosts.update,
            commands.RemoveHost: hosts.remove,
            commands.Heartbeat: hosts.heartbeat,
            commands.SyncHost: hosts.sync,
            commands.AdoptTask: hosts.adopt,
            Rejection: lambda rejection: rejection,
        }

    def read(self, batch: Batch, before: int, steps: float) -> int:
        """Applies messages until the round has spent so many steps. Returns how many it read."""
        record, handlers = self._record, self._handlers
        for index, command in enumerate(batch.commands):
            if record.steps >= steps:
                return index
            self.reading = before + index
            verdict = handlers[type(command)](command)
            if verdict is ACKNOWLEDGED:
                record.events.append(MessageApplied(*record.stamp(), batch.source(index)))
            elif verdict is not None:
                why, source = (verdict.reason, verdict.message), batch.source(index)
                record.events.append(MessageRejected(*record.stamp(), *why, source, verdict.id, verdict.state))
        return len(batch.commands)

    # Tasks and jobs

    def _submit_task(self, command: commands.SubmitTask) -> Verdict:
        pool, id, record = self._pool, command.id, self._record
        if id in pool.tasks or id in pool.ended.counts or id in pool.jobs:
            return duplicate(pool, id, id)
        if full := self._queue_full(id, command.group, 1, len(command.meta)):
            return full
        task = apply.tasks.submit(pool, command)
        record.changes.append(command)
        record.steps += record.weigh(task)
        self._backlog.add(task)
        if task.shape.rules:
            self._backlog.note_loosened()  # a quorum grows with its members
        return None

    def _finish_task(self, command: commands.FinishTask) -> Verdict:
        task = self._pool.tasks.get(command.id)
        if task is None:
            return self._unknown_work("task", command.id)
        if not task.started or task.attempt != command.attempt:
            now = f"attempt {task.attempt} is" if task.started else "the task is waiting"
            return Rejection("STALE_ATTEMPT", f"attempt {command.attempt} is not running; {now}", command.id)
        self._lifecycle.release(task, "FINISHED", command.result)
        self._record.steps += len(command.result) // BYTES_PER_STEP
        return None

    def _cancel_task(self, command: commands.CancelTask) -> Verdict:
        if task := self._pool.tasks.get(command.id):
            self._lifecycle.release(task, "CANCELLED")
            return None
        return self._bar("task", command.id)

    def _cancel_job(self, command: commands.CancelJob) -> Verdict:
        if job := self._pool.jobs.get(command.id):
            for id in list(job.members):
                self._lifecycle.release(self._pool.tasks[id], "CANCELLED")
            return None
        return self._bar("job", command.id)

    def _submit_job(self, command: commands.SubmitJob) -> Verdict:
        pool, id = self._pool, command.id
        if pool.state_of(id):
            return duplicate(pool, id, id)
        ids = list(chain.from_iterable(task_ids(id, part.name, range(part.count)) for part in command.parts))
        size = sum(part.count * len(part.meta) for part in command.parts)
        if refusal := self._taken(id, ids) or self._queue_full(id, command.group, len(ids), size):
            return refusal
        self._record.apply(command)
        self._record.steps += len(ids) + size // BYTES_PER_STEP
        self._lifecycle.withdraw(pool.jobs[id])
        return None

    def _resize_job(self, command: commands.ResizeJob) -> Verdict:
        pool, job = self._pool, self._pool.jobs.get(command.id)
        if job is None:
            return self._unknown_work("job", command.id)
        part = job.parts.get(command.name)
        if part is None:
            return Rejection("INVALID", f"`name`: the job has no tasks named {command.name!r}", job.id)
        if command.count > part.count and (refusal := self._refuse_growth(job, part, command.count)):
            return refusal
        if command.count > part.count:
            self._lifecycle.withdraw(job)
        self._record.apply(command)
        self._record.steps += 1 + abs(command.count - part.count) * (1 + len(part.meta) // BYTES_PER_STEP)
        for id in reversed(task_ids(job.id, part.name, range(command.count, part.count))):
            if id in job.members:
                self._lifecycle.release(pool.tasks[id], "RESIZED")
        return None

    def _refuse_growth(self, job: Job, part: Part, count: int) -> Rejection | None:
        sizes = [(count if other is part else other.count, other) for other in job.parts.values()]
        if sum(tasks for tasks, _ in sizes) > limits.JOB_TASKS:
            return too_many("tasks in a job", limits.JOB_TASKS, job.id)
        if sum(tasks * task_bytes(job.id, job.group.path, other) for tasks, other in sizes) > limits.JOB_BYTES:
            return too_many("bytes in a job", limits.JOB_BYTES, job.id)
        ids = task_ids(job.id, part.name, range(part.count, count))
        added = sum(job.retired.get(id) != FINISHED for id in ids)
        taken = self._taken(job.id, [id for id in ids if id not in job.retired or id in self._pool.tasks])
        return taken or self._queue_full(job.id, job.group.path, added, added * len(part.meta))

    def _taken(self, job: str, ids: list[str]) -> Rejection | None:
        pool = self._pool
        for used in (pool.tasks, pool.jobs, pool.ended.counts):
            if not used.keys().isdisjoint(ids):
                return duplicate(pool, next(id for id in ids if id in used), job)
        return None

    def _queue_full(self, id: str, path: str, tasks: int, size: int) -> Rejection | None:
        pool = self._pool
        if len(pool.waiting) + tasks > pool.policy.max_waiting:
            return Rejection("QUEUE_FULL", f"the pool may have {pool.policy.max_waiting} tasks waiting", id)
        if pool.waiting_bytes + size > limits.WAITING_BYTES:
            return Rejection("QUEUE_FULL", f"the pool may have {limits.WAITING_BYTES} bytes of work waiting", id)
        while pool.groups.queue_limits and path:
            quota, group = pool.groups.quota_of(path), pool.groups.by_path.get(path)
            if quota and quota.max_waiting is not None and (group.waiting if group else 0) + tasks > quota.max_waiting:
                return Rejection("QUEUE_FULL", f"group {path} may have {quota.max_waiting} tasks waiting", id)
            path = path.rpartition("/")[0]
        return None

    def _bar(self, kind: str, id: str) -> Rejection:
        rejection = self._unknown_work(kind, id)
        if self._pool.state_of(id) is None:
            self._record.apply(End(id))
            rejection.message += "; a later submission with this id will be refused"
        return rejection

    def _unknown_work(self, kind: str, id: str) -> Rejection:
        rejection = unknown(f"live {kind}", id)
        if id in self._pool.tasks or id in self._pool.jobs:
            rejection.message += f"; that is a {'job' if kind == 'task' else 'task'}"
        elif id in self._pool.ended.counts:
            rejection.message, rejection.state = f"{rejection.message}; it has ended", "ended"
        return rejection

    # Quotas and policy

    def _set_quota(self, command: commands.SetQuota) -> Verdict:
        groups = self._pool.groups
        if command.group not in groups.quotas and len(groups.quotas) >= limits.QUOTAS:
            return too_many("quotas in a pool", limits.QUOTAS, None)
        if groups.quotas.get(command.group) != command:
            self._requote(command, command.group if groups.had_quota else "*")
        return ACKNOWLEDGED

    def _delete_quota(self, command: commands.DeleteQuota) -> Verdict:
        if command.group not in self._pool.groups.quotas:
            return Rejection("UNKNOWN_ID", f"group {command.group!r} has no quota")
        self._requote(command, command.group)
        return ACKNOWLEDGED

    def _requote(self, command: commands.SetQuota | commands.DeleteQuota, affected: str) -> None:
        self._record.apply(command)
        groups = self._pool.groups
        self._backlog.note_quota(groups.by_path.get(affected, groups.root))
        if affected == "*":
            self._record.steps += len(self._pool.groups.by_path)

    def _set_policy(self, command: commands.SetPolicy) -> Verdict:
        for name, _ in command.weights or ():
            if name not in self._costs:
                return Rejection("INVALID", f"`weights`: no cost is named {name!r}; there are {', '.join(self._costs)}")
        self._record.apply(command)
        self._backlog.note_quota(self._pool.groups.root)
        return ACKNOWLEDGED
