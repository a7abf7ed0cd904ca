"""A pool's whole state, as parts that can be written between rounds.

The first part is a header. Quotas, hosts, jobs, tasks, ended ids, past use and holds follow. Rounds go on while the
parts are made: work that is about to change first hands the view its record as it stood at the freeze.
"""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, starmap
from operator import attrgetter
from typing import TypeVar

import msgspec

from allotd.journal.snapshot_records import (
    AccountRecord,
    AccountsPart,
    AnyPart,
    DayPart,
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
    UsagePart,
)
from allotd.journal.thaw import Thaw
from allotd.state.accounts import named
from allotd.state.pool import Pool
from allotd.state.work import Job, Task, Work

Item = TypeVar("Item")
_PART_BYTES = 1 << 20
_host_fields = attrgetter(*HostRecord.__struct_fields__)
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
            task.state,
            task.time_limit,
            task.start_after,
            task.shuns_last_host,
            task.excused,
            tuple(sorted(task.blockers)) if task.blockers else (),
            task.pause,
            task.delay,
            task.fingerprint,
            task.backfilled,
            task.had_hold,
            task.moved,
        )

    def job(self, job: Job) -> JobRecord:
        return self._jobs.get(job.arrival) or JobRecord(
            *(job.id, job.group.path, job.terms, job.restart, tuple(job.parts.values()), job.arrival, job.since),
            *(list(job.members), list(job.gang), dict(job.retired), job.reason, job.displaced, job.has_run),
            *(job.state, tuple(sorted(job.blockers or ())), job.pause, job.delay, job.fingerprint),
            *(job.failure, job.cancelled, job.shrunk_at, job.mending),
        )


def _parts(pool: Pool) -> Generator[bytes, None, None]:
    encode, groups, holds = msgspec.msgpack.Encoder().encode, pool.groups, pool.holds
    header = encode(
        Header(
            *(pool.round, pool.seq, pool.time, pool.turn, pool.policy, pool.missed, pool.mix.dump()),
            *(groups.had_quota, pool.format),
        )
    )
    quotas, turns = list(groups.quotas.values()), groups.turns()
    hosts = [HostRecord(*_host_fields(host)) for host in pool.hosts.by_id.values()]
    codes, past_use = list(pool.ended.codes_in_order), _past_use(pool)
    claims = encode(HoldsPart([], {}, list(holds.claims.values()), holds.history))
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
            yield encode(EndedPart(ended[start : start + 20_000], codes[start : start + 20_000]))
        yield from map(encode, past_use)
        yield claims
    finally:
        if pool.frozen is view:
            pool.frozen = None


def _past_use(pool: Pool) -> Iterator[AnyPart]:
    """As of this call, though the parts are made later."""
    accounts, columns = pool.groups.accounts, dict(pool.room.columns)
    table, history, rows = accounts.table, accounts.history, sorted(accounts.rows.items())
    settled_at, remembered, spent = table.settled_at.tolist(), table.remembered.copy(), table.spent.copy()
    today = {path: dict(sorted(seconds.items())) for path, seconds in sorted(history.today.items())}
    last: list[AnyPart] = [
        *starmap(DayPart, history.days.items()),
        UsagePart(history.first_day, today, list(accounts.idle.items())),
    ]

    def record(path: str, row: int) -> AccountRecord:
        both = named(columns, remembered[row]), named(columns, remembered[row + 1])
        return AccountRecord(path, (settled_at[row], settled_at[row + 1]), both, named(columns, spent[row + 1]))

    return chain((AccountsPart(list(starmap(record, some))) for some in _pieces(rows, lambda _: 0)), last)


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
