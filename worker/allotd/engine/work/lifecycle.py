"""Starts, evicts, releases and fails work: each with its change, its events and its note to the backlog."""

from collections.abc import Iterator, Sequence

from msgspec import Raw

from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.report.tallies import Details
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, ReleaseReason
from allotd.state import apply
from allotd.state.changes import Assign, End, Evict, Lapse, Regroup, Release, Unhold
from allotd.state.hosts import Host
from allotd.state.work import IN_GANG, Job, Task, Work, task_ids

# Lists are cut at this, counting a character as its longest escape would, so that an event fits a record.
LIST_BYTES = 800_000

Hosts = dict[str, list[str | None]]  # a job's, by part and index


def assignment(seq: int, round: int, time: float, task: Task, host: str) -> events.TaskAssigned:
    event = events.TaskAssigned(seq, round, time, task.id, task.group.path, host, task.attempt, task.shape.shown)
    if task.job:
        event.job = task.job.id
    if seat := task.seat:
        event.gpus, event.numa, event.ports = seat.gpus or None, seat.cells or None, seat.ports or None
    if task.meta:
        event.meta = Raw(task.meta)
    return event


class Lifecycle:
    def __init__(self, record: RoundRecord, backlog: Backlog) -> None:
        self._pool, self._record, self._backlog = record.pool, record, backlog

    def start(self, tasks: Sequence[Task]) -> None:
        """Assign tasks to the places that they occupy."""
        pool, record, jobs = self._pool, self._record, dict[Job, None]()
        note, emit, round, time = record.changes.append, record.events.append, pool.round, pool.time
        for seq, task in enumerate(tasks, pool.seq + 1):
            host = apply.tasks.start(pool, task).id
            note(Assign(task.id, host, task.seat))
            emit(assignment(seq, round, time, task, host))
            if task.job:
                jobs[task.job] = None
        pool.seq += len(tasks)
        if pool.groups.lenders and any(task.terms.preemptible for task in tasks):
            self._backlog.note_changed()  # work can be evicted only once it has started
        for job in jobs:
            pieces = list(_in_pieces(self._job_hosts(job)))
            for hosts in pieces:
                emit(events.JobAssigned(*record.stamp(), job.id, job.group.path, hosts, hosts is not pieces[-1]))

    def release(self, task: Task, reason: ReleaseReason, result: bytes = b"") -> None:
        pool, record, job, host = self._pool, self._record, task.job, None
        if task.started:
            host = pool.hosts.by_slot[task.slot].id
            self._backlog.note_room(task.slot)
        else:
            self.withdraw(job if job and task.state == IN_GANG else task)
        record.apply(Release(task.id, reason))
        record.events.append(
            events.TaskReleased(*record.stamp(), task.id, reason, host, Raw(result) if result else None)
        )
        if job and not job.members:
            record.apply(End(job.id))
            record.events.append(events.JobReleased(*record.stamp(), job.id))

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

    def evict(self, task: Task, reason: EvictReason, by: str | None = None) -> None:
        """The caller must see to it that the task is placed again or `requeue`d."""
        record, host = self._record, self._pool.hosts.by_slot[task.slot].id
        self._backlog.note_room(task.slot)
        record.apply(Evict(task.id, reason, by))
        record.events.append(events.TaskEvicted(*record.stamp(), task.id, host, task.attempt, reason, by))

    def requeue(self, job: Job | None, evicted: list[Task], reason: EvictReason) -> None:
        """Let one evicted task, or those of one job, wait again; or fail them if out of attempts."""
        if job and (job.restart == "job" or reason != "HOST_LOST" or any(task.on_last_attempt for task in evicted)):
            others = self._pool.running_tasks(job)
            for task in others:
                self.evict(task, "JOB_RESTART")
            evicted = evicted + others
            for id in job.members:
                self.withdraw(self._pool.tasks[id])
            self.withdraw(job)
            self._record.apply(Regroup(job.id, reason == "HOST_LOST"))
        else:
            for task in evicted:
                self._backlog.add(task)
        if spent := next((task for task in evicted if task.on_last_attempt), None):
            message = f"{spent.id} was evicted from attempt {spent.attempt}, its last"
            self.fail(job or spent, reason, Details(message))

    def fail(self, work: Work, reason: FailReason, details: Details) -> None:
        """None of its tasks may be running."""
        record = self._record
        self.withdraw(work)
        record.apply(End(work.id))
        failed = events.TaskFailed if isinstance(work, Task) else events.JobFailed
        record.events.append(failed(*record.stamp(), work.id, work.group.path, reason, *details))

    def condemn(self, id: str) -> None:
        """Fail work that made the engine throw."""
        work = self._pool.tasks.get(id) or self._pool.jobs.get(id)
        if work is None:
            return
        work = work.job or work if isinstance(work, Task) else work
        for task in [work] if isinstance(work, Task) else [self._pool.tasks[member] for member in work.members]:
            if task.started:
                self.evict(task, "JOB_RESTART" if task.job else "HOST_DRAINING")
            self.withdraw(task)
        self.fail(work, "INTERNAL_ERROR", Details("allotd failed while placing this work; its log has the cause"))

    def lapse(self, host: Host) -> None:
        self._record.apply(Lapse(host.id))
        self.note_change(host)

    def note_change(self, host: Host) -> None:
        """A host is no longer what it was."""
        self._backlog.note_host(host.slot)
        if claim := self._pool.holds.on_host.get(host.id):
            self.unhold(claim.id)
        if host.lost:
            self.evacuate(host)

    def evacuate(self, host: Host) -> None:
        by_owner: dict[Work, list[Task]] = {}
        for task in host.tasks_in_order():
            self.evict(task, "HOST_LOST")
            by_owner.setdefault(task.job or task, []).append(task)
        for evicted in by_owner.values():
            self.requeue(evicted[0].job, evicted, "HOST_LOST")

    def _job_hosts(self, job: Job) -> Hosts:
        by_slot, hosts = self._pool.hosts.by_slot, Hosts()
        for name, part in job.parts.items():
            tasks = map(self._pool.tasks.get, task_ids(job.id, name, range(part.count)))
            hosts[name] = [by_slot[t.slot].id if t and t.started and t.job is job else None for t in tasks]
        self._record.steps += len(job.members) // 20
        return hosts


def _in_pieces(whole: Hosts) -> Iterator[Hosts]:
    piece, size = Hosts(), 0
    for name, hosts in whole.items():
        size += 4 * len(name) + 6
        piece[name] = []
        for host in hosts:
            size += 4 * len(host or "") + 5
            if size > LIST_BYTES:
                yield piece
                piece, size = {name: []}, 0
            piece[name].append(host)
    yield piece
