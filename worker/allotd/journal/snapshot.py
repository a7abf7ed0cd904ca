"""A pool's whole state, as parts that can be written between rounds.

The first part is a header. Hosts, jobs, tasks and ended ids follow, in that order. Rounds go on while the
parts are made: work that is about to change first hands the view its record as it stood at the freeze.
"""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import msgspec

from allotd.journal.snapshot_records import (
    AnyPart,
    EndedPart,
    Header,
    HoldsPart,
    HostRecord,
    HostsPart,
    JobRecord,
    JobsPart,
    QuotasPart,
    TaskRecord,
    TasksPart,
)
from allotd.messages.commands import SetHost, Terms, UpdateHost
from allotd.state import apply
from allotd.state.changes import Lapse
from allotd.state.pool import Pool
from allotd.state.work import IN_GANG, RUNNING, WAITING, Job, Task, Work

Item = TypeVar("Item")
_PART_BYTES = 1 << 20
_RECORD_BYTES = 200  # as counted towards that, besides what can be long


def freeze(pool: Pool) -> Generator[bytes, None, None]:
    """The state as of this call. Only one snapshot can be under way; closing it abandons it."""
    parts = _parts(pool)
    next(parts)
    return parts


def thaw(parts: Iterable[bytes]) -> Pool:
    thawing = Thaw()
    for part in parts:
        thawing.add(part)
    return thawing.finish()


def digest(pool: Pool) -> bytes:
    """Equal for equal states. It may be taken while a snapshot is under way."""
    under_way, total = pool.frozen, hashlib.sha256()
    for part in freeze(pool):
        total.update(part)
    pool.frozen = under_way
    return total.digest()


class _View:
    def __init__(self, pool: Pool) -> None:
        self._hosts, self._turn = pool.hosts, pool.turn
        self._tasks: dict[int, TaskRecord] = {}  # by arrival
        self._jobs: dict[int, JobRecord] = {}
        self.written = 0  # the arrival of the last task in a part; tasks are listed as they arrived

    def keep(self, work: Work) -> None:
        if work.arrival > self._turn:
            return
        if isinstance(work, Job):
            self._jobs[work.arrival] = self.job(work)
        elif work.arrival > self.written:
            self._tasks[work.arrival] = self.task(work)

    def task(self, task: Task) -> TaskRecord:
        kept = self._tasks.pop(task.arrival, None)
        return kept or TaskRecord(
            task.id,
            task.group.path,
            task.shape.encoded,  # type: ignore[arg-type]  # it is read back as a Request
            task.terms,
            task.meta,
            task.arrival,
            task.since,
            task.job.id if task.job else None,
            self._hosts.by_slot[task.slot].id if task.started else None,
            task.attempt,
            task.seat,
            task.started,
            task.last_host,
            task.reason,
            task.displaced,
        )

    def job(self, job: Job) -> JobRecord:
        return self._jobs.get(job.arrival) or JobRecord(
            *(job.id, job.group.path, job.terms, job.restart, tuple(job.parts.values()), job.arrival, job.since),
            *(list(job.members), list(job.gang), dict(job.retired), job.reason, job.displaced, job.has_run),
        )


def _parts(pool: Pool) -> Generator[bytes, None, None]:
    encode, groups, holds = msgspec.msgpack.Encoder().encode, pool.groups, pool.holds
    header = encode(
        Header(
            *(pool.round, pool.seq, pool.time, pool.turn, pool.policy, pool.missed, pool.mix.dump()),
            groups.had_quota,
        )
    )
    quotas, turns = list(groups.quotas.values()), groups.turns()
    hosts = [
        HostRecord(host.id, host.machine, host.state, host.taints, host.reserved_for, host.lapsed, host.expires)
        for host in pool.hosts.by_id.values()
    ]
    claims = encode(HoldsPart(list(holds.claims.values()), holds.setbacks))
    jobs, tasks, ended = list(pool.jobs.values()), list(reversed(pool.tasks.values())), list(pool.ended.order)
    pool.frozen = view = _View(pool)
    try:
        yield b""
        yield header
        yield encode(QuotasPart(quotas, turns))
        for some_hosts in _pieces(hosts, lambda host: 64 * (16 + len(host.machine.labels))):
            yield encode(HostsPart(some_hosts))
        for some_jobs in _pieces(jobs, lambda job: sum(len(p.meta) + 64 * p.count for p in view.job(job).parts)):
            yield encode(JobsPart([view.job(job) for job in some_jobs]))
        unwritten = (tasks.pop() for _ in range(len(tasks)))  # so that ended ones are freed along the way
        for some_tasks in _pieces(unwritten, lambda task: len(task.meta) + task.shape.size_bytes):
            view.written = some_tasks[-1].arrival
            yield encode(TasksPart([view.task(task) for task in some_tasks]))
        for start in range(0, len(ended), 20_000):
            yield encode(EndedPart(ended[start : start + 20_000]))
        yield claims
    finally:
        if pool.frozen is view:
            pool.frozen = None


def _pieces(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    piece: list[Item] = []
    size = 0
    for item in items:
        piece.append(item)
        size += _RECORD_BYTES + size_of(item)
        if size >= _PART_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


class Thaw:
    """Builds a pool from a snapshot's parts, given in order."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._decode = msgspec.msgpack.Decoder(AnyPart).decode
        self._terms: dict[Terms, Terms] = {}
        self._whole = False

    def add(self, stored: bytes) -> None:
        pool = self._pool
        match self._decode(stored):
            case Header() as header:
                pool.round, pool.seq, pool.time, pool.turn = header.round, header.seq, header.time, header.turn
                pool.policy, pool.missed, pool.groups.had_quota = header.policy, header.missed, header.had_quota
                pool.mix.load(header.mix)
            case QuotasPart(quotas, turns):
                for path, turn in turns:
                    pool.groups.ensure(path, turn)
                for quota in quotas:
                    pool.groups.set_quota(quota, 0)
            case HostsPart(hosts):
                for host in hosts:
                    self._add_host(host)
            case JobsPart(jobs):
                for job in jobs:
                    self._add_job(job)
            case TasksPart(tasks):
                for task in tasks:
                    self._add_task(task)
            case EndedPart(ids):
                for id in ids:
                    pool.ended.add(id)
            case HoldsPart(claims, setbacks):
                for claim in claims:
                    pool.holds.enter(claim)
                pool.holds.setbacks, self._whole = setbacks, True

    def finish(self) -> Pool:
        if not self._whole:
            raise ValueError("the snapshot lacks its last part")
        pool = self._pool
        for group in pool.groups.lenders.values():
            for priority, ids in group.preemptible.items():
                group.preemptible[priority] = dict.fromkeys(sorted(ids, key=lambda id: pool.tasks[id].started))
        return pool

    def _add_host(self, record: HostRecord) -> None:
        pool, id = self._pool, record.id
        pool.apply(SetHost(id, record.machine, UpdateHost(id, record.state, record.taints, record.reserved_for)))
        if record.lapsed:
            pool.apply(Lapse(id))
        pool.hosts.by_id[id].expires = record.expires

    def _add_job(self, record: JobRecord) -> None:
        group = self._pool.groups.by_path[record.group]
        group.live += 1
        self._pool.jobs[record.id] = Job(
            *(record.id, group, record.terms, record.restart, {part.name: part for part in record.parts}),
            *(record.arrival, record.since, dict.fromkeys(record.members), dict.fromkeys(record.gang)),
            *(record.retired, record.reason, record.displaced, record.has_run),
            state=WAITING if record.gang else RUNNING,
        )

    def _add_task(self, record: TaskRecord) -> None:
        pool = self._pool
        if len(self._terms) > 10_000:
            self._terms.clear()
        job, terms = pool.jobs[record.job] if record.job else None, self._terms.setdefault(record.terms, record.terms)
        group, shape = pool.groups.by_path[record.group], pool.shapes[record.request]
        task = Task(record.id, group, shape, terms, record.meta, record.arrival, record.since, job, record.attempt)
        task.started, task.last_host = record.started, record.last_host
        task.reason, task.displaced = record.reason, record.displaced
        task.state = IN_GANG if job and task.id in job.gang else WAITING
        apply.tasks.enter(pool, task)
        if record.host is not None:
            pool.seat(task, record.host, record.seat)
            apply.tasks.list_as_running(pool, task)
