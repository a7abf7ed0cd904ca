"""Starts, evicts, releases and fails work: each with its change, its events and its news."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from operator import attrgetter

from msgspec import Raw

from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.news import News
from allotd.engine.record import RoundRecord
from allotd.engine.report.tallies import Details
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, ReleaseReason
from allotd.state.changes import Assign, End, Evict, Lapse, Regroup, Release, Unhold
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import Job, Task, Work, task_ids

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


def running_tasks(pool: Pool, job: Job) -> list[Task]:
    return [task for id in job.members if (task := pool.tasks[id]).started]


class Lifecycle:
    def __init__(self, ledger: RoundRecord, news: News, backlog: Backlog) -> None:
        self._pool, self._ledger, self._news, self._backlog = ledger.pool, ledger, news, backlog

    def start(self, tasks: Sequence[Task]) -> None:
        """Assign tasks to the places that they occupy."""
        pool, ledger, jobs = self._pool, self._ledger, dict[Job, None]()
        record, emit, round, time = ledger.changes.append, ledger.events.append, pool.round, pool.time
        for job, together in groupby(tasks, attrgetter("job")):
            run = list(together)
            is_gang = job and len(run) == len(job.gang) and [task.id for task in run] == list(job.gang)
            started = pool.start_gang(job) if job and is_gang else map(pool.start, run)
            for seq, task, host in zip(count(pool.seq + 1), run, started):
                record(Assign(task.id, host.id, task.seat))
                emit(assignment(seq, round, time, task, host.id))
            pool.seq += len(run)
            if job:
                jobs[job] = None
        for job in jobs:
            pieces = list(_in_pieces(self._job_hosts(job)))
            for hosts in pieces:
                emit(events.JobAssigned(*ledger.stamp(), job.id, job.group.path, hosts, hosts is not pieces[-1]))

    def release(self, task: Task, reason: ReleaseReason, result: bytes = b"") -> None:
        pool, ledger, job, host = self._pool, self._ledger, task.job, None
        if task.started:
            host = pool.hosts.by_slot[task.slot].id
            self._news.free(task.slot, task.group)
        else:
            self.withdraw(job if job and task.id in job.gang else task)
        change = Release(task.id, reason)
        pool.release(change)
        ledger.changes.append(change)
        ledger.events.append(
            events.TaskReleased(*ledger.stamp(), task.id, reason, host, Raw(result) if result else None)
        )
        if job and not job.members:
            ledger.record(End(job.id))
            ledger.events.append(events.JobReleased(*ledger.stamp(), job.id))

    def withdraw(self, work: Work) -> None:
        """Waiting work is about to change or end. If it still waits afterwards, it is tried as new."""
        self.unhold(work.id)
        backlog = self._backlog
        if work.id in backlog.parked or not (backlog.arrivals and backlog.arrivals[-1] is work):
            backlog.unpark(work)
            backlog.arrivals.append(work)
        self._news.loosen()  # a quorum counts waiting members too

    def unhold(self, id: str, lapsed: bool = False) -> None:
        if claim := self._pool.holds.claims.get(id):
            work, was_parked = self._pool.work(id), id in self._backlog.parked
            for slot in self._pool.holds.slots(claim):
                self._news.open(slot)
            self._news.loosen()
            self._backlog.unpark(work)
            self._ledger.record(Unhold(id, lapsed))
            if was_parked:
                self._backlog.park(work)

    def evict(self, task: Task, reason: EvictReason, by: str | None = None) -> None:
        """The caller must see to it that the task is placed again or `requeue`d."""
        ledger, host = self._ledger, self._pool.hosts.by_slot[task.slot].id
        self._news.free(task.slot, task.group)
        ledger.record(Evict(task.id, reason, by))
        ledger.events.append(events.TaskEvicted(*ledger.stamp(), task.id, host, task.attempt, reason, by))

    def requeue(self, job: Job | None, evicted: list[Task], reason: EvictReason) -> None:
        """Let one evicted task, or those of one job, wait again; or fail them if out of attempts."""
        if job and (job.restart == "job" or reason != "HOST_LOST" or any(task.on_last_attempt for task in evicted)):
            others = running_tasks(self._pool, job)
            for task in others:
                self.evict(task, "JOB_RESTART")
            evicted = evicted + others
            for id in job.members:
                self.unhold(id)
                self._backlog.unpark(self._pool.tasks[id])
            self.withdraw(job)
            self._ledger.record(Regroup(job.id, reason == "HOST_LOST"))
        else:
            self._backlog.arrivals += evicted
        if spent := next((task for task in evicted if task.on_last_attempt), None):
            message = f"{spent.id} was evicted from attempt {spent.attempt}, its last"
            self.fail(job or spent, reason, Details(message))

    def fail(self, work: Work, reason: FailReason, details: Details) -> None:
        """None of its tasks may be running."""
        ledger = self._ledger
        self.withdraw(work)
        ledger.record(End(work.id))
        failed = events.TaskFailed if isinstance(work, Task) else events.JobFailed
        ledger.events.append(failed(*ledger.stamp(), work.id, work.group.path, reason, *details))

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
        self._ledger.record(Lapse(host.id))
        self.note_change(host)

    def note_change(self, host: Host) -> None:
        """A host is no longer what it was."""
        self._news.redescribe(host.slot)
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
        self._ledger.steps += len(job.members) // 20
        return hosts


def _in_pieces(whole: Hosts) -> Iterator[Hosts]:
    piece, size = Hosts(), 0
    for name, hosts in whole.items():
        size += 4 * len(name) + 6
        most = 5 * len(hosts) + 4 * sum(map(len, filter(None, hosts)))
        if size + most <= LIST_BYTES:
            piece[name], size = hosts, size + most
            continue
        piece[name] = []
        for host in hosts:
            size += 4 * len(host or "") + 5
            if size > LIST_BYTES:
                yield piece
                piece, size = {name: []}, 0
            piece[name].append(host)
    yield piece
