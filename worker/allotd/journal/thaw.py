"""Builds a pool from a snapshot's parts."""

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
from allotd.messages.commands import SetHost, Terms, UpdateHost
from allotd.state import apply
from allotd.state.ended import NOT_KEPT
from allotd.state.pool import Pool
from allotd.state.work import IN_GANG, RUNNING, WAITING, Job, Task


class Thaw:
    """The parts must be given in order."""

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
                pool.format = header.format
                pool.mix.load(header.mix)
            case QuotasPart(quotas, turns):
                for path, turn in turns:
                    pool.groups.ensure(path, turn)
                for quota in quotas:
                    apply.policy.follow_keys(pool, None, quota)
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
            case EndedPart(ids, codes):
                for id, code in zip(ids, codes or [NOT_KEPT] * len(ids), strict=True):
                    pool.ended.add(id, code)
            case AccountsPart(accounts):
                for account in accounts:
                    self._add_account(account)
            case DayPart(day, seconds):
                pool.groups.accounts.history.days[day] = seconds
            case UsagePart(first_day, today, idle):
                history, pool.groups.accounts.idle = pool.groups.accounts.history, dict(idle)
                history.first_day, history.today = first_day, today
            case HoldsPart() as holds:
                for claim in holds.claims:
                    pool.holds.enter(claim, pool.time)
                pool.holds.history, self._whole = holds.history, True

    def finish(self) -> Pool:
        if not self._whole:
            raise ValueError("the snapshot lacks its last part")
        pool, accounts = self._pool, self._pool.groups.accounts.table
        accounts.counted[:] = accounts.used if pool.format > 1 else 0
        return pool

    def _add_host(self, record: HostRecord) -> None:
        pool, id = self._pool, record.id
        pool.apply(SetHost(id, record.machine, UpdateHost(id, bad_gpus=record.bad_gpus)))
        with pool.hosts.changing(host := pool.hosts.by_id[id]):
            for name in HostRecord.__struct_fields__:
                setattr(host, name, getattr(record, name))

    def _add_job(self, record: JobRecord) -> None:
        group = self._pool.groups.by_path[record.group]
        group.live += 1
        parts = {part.name: part for part in record.parts}
        job = Job(record.id, group, record.terms, record.restart, parts, record.arrival, record.since)
        job.members, job.gang, job.retired = dict.fromkeys(record.members), dict.fromkeys(record.gang), record.retired
        job.reason, job.displaced, job.has_run = record.reason, record.displaced, record.has_run
        job.state = record.state or (WAITING if record.gang else RUNNING)
        job.pause, job.delay, job.fingerprint = record.pause, record.delay, record.fingerprint
        job.failure, job.cancelled, job.shrunk_at = record.failure, record.cancelled, record.shrunk_at
        job.mending = record.mending
        self._pool.jobs[job.id] = job
        apply.dependencies.block(self._pool, job, record.blockers)

    def _add_task(self, record: TaskRecord) -> None:
        pool = self._pool
        if len(self._terms) > 10_000:
            self._terms.clear()
        job, terms = pool.jobs[record.job] if record.job else None, self._terms.setdefault(record.terms, record.terms)
        group, shape = pool.groups.by_path[record.group], pool.shapes[record.request]
        task = Task(record.id, group, shape, terms, record.meta, record.arrival, record.since, job, record.attempt)
        task.state = record.state or (IN_GANG if job and task.id in job.gang else WAITING)
        task.started, task.last_host, task.shuns_last_host = record.started, record.last_host, record.shuns_last_host
        task.reason, task.displaced, task.excused = record.reason, record.displaced, record.excused
        task.time_limit, task.start_after = record.time_limit, record.start_after
        task.pause, task.delay, task.fingerprint = record.pause, record.delay, record.fingerprint
        task.backfilled, task.had_hold, task.moved = record.backfilled, record.had_hold, record.moved
        apply.tasks.enter(pool, task)
        if record.blockers:
            apply.dependencies.block(pool, task, record.blockers)
        if record.host is not None:
            pool.seat(task, record.host, record.seat)
            apply.tasks.list_as_running(pool, task)

    def _add_account(self, record: AccountRecord) -> None:
        accounts = self._pool.groups.accounts
        row = accounts.open(record.path)
        accounts.table.settled_at[row : row + 2] = record.settled_at
        for at, remembered in enumerate(record.remembered, row):
            accounts.set_amounts(accounts.table.remembered[at], remembered)
        accounts.set_amounts(accounts.table.spent[row + 1], record.spent)
