"""A pool, and what each accepted message and each decision does to it.

Nothing here validates or decides. Applying the same changes in the same order gives the same pool,
whichever release decided them.
"""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from allotd.messages import commands
from allotd.messages.codes import WorkState
from allotd.messages.commands import Part
from allotd.state import changes
from allotd.state.changes import AnyChange, Delta
from allotd.state.ended import EndedIds
from allotd.state.fleet import Fleet
from allotd.state.groups import Group
from allotd.state.holds import Holds
from allotd.state.hosts import Host
from allotd.state.mix import Mix
from allotd.state.policy import Policy
from allotd.state.shapes import Shapes
from allotd.state.work import FINISHED, Job, Task, Work, demand, task_ids

TASK_OVERHEAD_BYTES = 256


class Pool(Fleet):
    def __init__(self) -> None:
        super().__init__()
        self.round = 0
        self.seq = 0
        self.turn = 0  # counts arrivals and starts, which is what orders them
        self.policy = Policy()
        self.tasks: dict[str, Task] = {}
        self.jobs: dict[str, Job] = {}
        self.waiting: dict[str, Task] = {}
        self.waiting_bytes = 0
        self.ended = EndedIds()
        self.shapes = Shapes()
        self.mix = Mix()
        self.holds = Holds(self.hosts)

    def state_of(self, id: str) -> WorkState | None:
        if task := self.tasks.get(id):
            return "running" if task.running else "waiting"
        if job := self.jobs.get(id):
            return "running" if any(self.tasks[member].running for member in job.members) else "waiting"
        return "ended" if id in self.ended.counts else None

    def work(self, id: str) -> Work:
        return self.tasks.get(id) or self.jobs[id]

    def tasks_of(self, work: Work) -> list[Task]:
        """The tasks that would start if this work were placed."""
        return [work] if isinstance(work, Task) else [self.tasks[id] for id in work.gang]

    def begin_round(self, number: int, time: float, absent: float) -> None:
        self.round, self.time = number, time
        self.leases.missed += absent

    def apply_round(self, delta: Delta) -> None:
        self.begin_round(delta.round, delta.time, delta.absent)
        for change in delta.changes:
            _APPLY[type(change)](self, change)
        self.seq = delta.seq

    def apply(self, change: AnyChange) -> None:
        _APPLY[type(change)](self, change)

    # Tasks

    def submit(self, change: commands.SubmitTask) -> Task:
        self.turn = turn = self.turn + 1
        group = self.groups.by_path.get(change.group) or self.groups.ensure(change.group, turn)
        task = Task(change.id, group, self.shapes[change.request], change.terms, change.meta, turn, self.time)
        self.mix.observe(task.shape)
        self.enter(task)
        return task

    def enter(self, task: Task) -> None:
        """Put a task in the pool, waiting."""
        self.tasks[task.id] = task
        task.group.live += 1
        self._wait(task)
        if task.shape.rules:
            self.rules.enrol(task, 1)

    def start(self, task: Task) -> Host:
        """Assign a task to the place that it occupies."""
        self.turn = task.started = turn = self.turn + 1
        task.attempt += 1
        task.since, task.reason, task.displaced, task.last_host = self.time, None, False, None
        for group in task.group.lineage:
            group.turn = turn
        if job := task.job:
            self._leave_gang(job, task)
            job.has_run = True
        return self.settle(task)

    def settle(self, task: Task) -> Host:
        """List a started task as running on its host."""
        self._stop_waiting(task)
        host = self.hosts.by_slot[task.slot]
        host.tasks[task.id] = task
        if task.terms.preemptible:
            self.lend(task, task.slot, 1)
        return host

    def release(self, change: changes.Release) -> None:
        task = self.tasks[change.id]
        self._end_task(task, FINISHED if change.reason == "FINISHED" else task.attempt)

    def _assign(self, change: changes.Assign) -> None:
        task = self.tasks[change.id]
        self.seat(task, change.host, change.seat)
        self.start(task)

    def _evict(self, change: changes.Evict) -> None:
        task = self.tasks[change.id]
        task.last_host = self._stop(task).id
        task.since, task.displaced = self.time, change.reason not in ("PREEMPTED", "RECLAIMED")
        self._wait(task)

    def _announce(self, change: changes.Announce) -> None:
        work = self.work(change.id)
        self._keep(work)
        work.reason = change.reason

    def _end(self, change: changes.End) -> None:
        if task := self.tasks.get(change.id):
            self._end_task(task, task.attempt)
            return
        if job := self.jobs.get(change.id):
            for id in list(job.members):
                self._end_task(self.tasks[id], 0)
            del self.jobs[job.id]
            self._leave_group(job.group)
        self.ended.add(change.id)

    def _end_task(self, task: Task, attempts: int) -> None:
        if task.started:
            self._stop(task)
        else:
            self._stop_waiting(task)
        del self.tasks[task.id]
        self.ended.add(task.id)
        if task.shape.rules:
            self.rules.enrol(task, -1)
        if job := task.job:
            self._leave_gang(job, task)
            del job.members[task.id]
            job.retired[task.id] = attempts
        self._leave_group(task.group)

    def _stop(self, task: Task) -> Host:
        host = self.hosts.by_slot[task.slot]
        self.vacate(task)
        del host.tasks[task.id]
        task.started = 0
        self.mix.ended += 1
        if task.terms.preemptible:
            self.lend(task, host.slot, -1)
        if self.holds.claims:
            self.holds.note_freed(task, host, self.time)
        return host

    def _wait(self, task: Task) -> None:
        self.waiting[task.id] = task
        self.waiting_bytes += TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes
        for group in task.group.lineage:
            group.waiting += 1

    def _stop_waiting(self, task: Task) -> None:
        del self.waiting[task.id]
        self.waiting_bytes -= TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes
        for group in task.group.lineage:
            group.waiting -= 1
        if self.holds.claims or self.holds.setbacks:
            self.holds.forget(task.id)

    def _leave_group(self, group: Group) -> None:
        group.live -= 1
        if not group.live:
            self.groups.prune(group)

    def _keep(self, work: Work) -> None:
        if self.frozen:
            self.frozen.keep(work)

    # Jobs

    def _submit_job(self, change: commands.SubmitJob) -> None:
        self.turn += 1
        group = self.groups.ensure(change.group, self.turn)
        group.live += 1
        parts = {part.name: part for part in change.parts}
        job = Job(change.id, group, change.terms, change.restart, parts, self.turn, self.time, {}, {}, {})
        self.jobs[job.id] = job
        for part in change.parts:
            self._add_tasks(job, part, 0)

    def _resize(self, change: commands.ResizeJob) -> None:
        """The tasks that a smaller count leaves out are released by changes of their own."""
        job = self.jobs[change.id]
        self._keep(job)
        before = job.parts[change.name]
        job.parts[change.name] = part = structs.replace(before, count=change.count)
        if not job.gang:
            job.since = self.time
        self._add_tasks(job, part, before.count)

    def _regroup(self, change: changes.Regroup) -> None:
        job = self.jobs[change.id]
        self._keep(job)
        job.gang, job.since, job.reason, job.displaced = dict(job.members), self.time, None, change.displaced

    def _add_tasks(self, job: Job, part: Part, first: int) -> None:
        """As `enter` would, but counting like tasks once."""
        shape, group, retired = self.shapes[part.request], job.group, job.retired
        ids = task_ids(job.id, part.name, range(first, part.count))
        new = dict.fromkeys([id for id in ids if retired.get(id) != FINISHED] if retired else ids)
        if not new:
            return
        for turn, id in enumerate(new, self.turn + 1):
            task = Task(id, group, shape, job.terms, part.meta, turn, self.time, job, retired.pop(id, 0))
            self.tasks[id] = self.waiting[id] = task
        self.mix.observe_like(shape, len(new))
        self.turn += len(new)
        job.members |= new
        job.gang |= new
        group.live += len(new)
        self.waiting_bytes += len(new) * (TASK_OVERHEAD_BYTES + len(part.meta) + shape.size_bytes)
        for node in group.lineage:
            node.waiting += len(new)
        self.rules.enrol(task, len(new))

    def start_gang(self, job: Job) -> list[Host]:
        """As `start` would for each of its gang in turn, but counting the job and its groups once."""
        self._keep(job)
        tasks, by_slot = list(map(self.waiting.pop, job.gang)), self.hosts.by_slot
        hosts = [by_slot[task.slot] for task in tasks]
        for turn, (task, host) in enumerate(zip(tasks, hosts, strict=True), self.turn + 1):
            task.attempt += 1
            task.started, task.since, task.reason, task.displaced, task.last_host = turn, self.time, None, False, None
            host.tasks[task.id] = task
            self.waiting_bytes -= TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes
        self.turn += len(tasks)
        for group in job.group.lineage:
            group.turn, group.waiting = self.turn, group.waiting - len(tasks)
        for task in tasks if job.terms.preemptible else ():
            self.lend(task, task.slot, 1)
        for id in (*job.gang, job.id) if self.holds.claims or self.holds.setbacks else ():
            self.holds.forget(id)
        job.gang, job.reason, job.displaced, job.has_run = {}, None, False, True
        return hosts

    def _leave_gang(self, job: Job, task: Task) -> None:
        self._keep(job)
        if job.gang.pop(task.id, True) is None and not job.gang:
            job.reason, job.displaced = None, False
            self.holds.forget(job.id)

    # Quotas, policy and holds

    def _set_quota(self, change: commands.SetQuota) -> None:
        self.turn += 1
        self.groups.set_quota(change, self.turn)

    def _delete_quota(self, change: commands.DeleteQuota) -> None:
        self.groups.delete_quota(change.group)

    def _set_policy(self, change: commands.SetPolicy) -> None:
        self.policy = self.policy.updated(change)

    def _hold(self, change: changes.Hold) -> None:
        self.turn += 1
        work = self.work(change.id)
        self.holds.begin(change, work, demand(self.tasks_of(work)), self.turn, self.time)

    def _unhold(self, change: changes.Unhold) -> None:
        self.holds.end(change.id, change.lapsed, self.time, self.policy.hold_after)


_APPLY: dict[type, Callable[[Pool, Any], object]] = {
    commands.SubmitTask: Pool.submit,
    commands.SubmitJob: Pool._submit_job,
    commands.ResizeJob: Pool._resize,
    commands.SetHost: Pool.set_host,
    commands.UpdateHost: Pool.update_host,
    commands.RemoveHost: Pool.remove_host,
    commands.Heartbeat: Pool.heartbeat,
    commands.SetQuota: Pool._set_quota,
    commands.DeleteQuota: Pool._delete_quota,
    commands.SetPolicy: Pool._set_policy,
    changes.Assign: Pool._assign,
    changes.Evict: Pool._evict,
    changes.Regroup: Pool._regroup,
    changes.Release: Pool.release,
    changes.End: Pool._end,
    changes.Announce: Pool._announce,
    changes.Lapse: Pool.lapse,
    changes.Hold: Pool._hold,
    changes.Unhold: Pool._unhold,
}
