"""Builds a pool from a snapshot's parts."""

import msgspec

from allotd.journal import migrations
from allotd.journal.rental_records import add_rental_part
from allotd.journal.snapshot_records import (
    AccountRecord,
    AccountsPart,
    AnyPart,
    ArraysPart,
    BookingsPart,
    DayPart,
    EndedPart,
    ForgottenPart,
    Header,
    HoldsPart,
    HostRecord,
    HostsPart,
    JobRecord,
    JobsPart,
    MarksPart,
    QuotasPart,
    RecentPart,
    RentalsPart,
    ReturnedPart,
    StopsPart,
    StreaksPart,
    SuppliesPart,
    TaskColumnsPart,
    TasksPart,
    TenantsPart,
    UsagePart,
)
from allotd.journal.task_columns import enter_tasks, run_tasks
from allotd.messages.commands import SetHost, UpdateHost
from allotd.state import apply
from allotd.state.arrays import Array
from allotd.state.ended import NOT_KEPT
from allotd.state.pool import Pool
from allotd.state.trails import TRAIL
from allotd.state.work import RUNNING, WAITING, Job


class Thaw:
    """The parts must be given in order."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._decode = msgspec.msgpack.Decoder(AnyPart).decode
        self._whole = False

    def add(self, stored: bytes) -> None:
        pool = self._pool
        match self._decode(stored):
            case Header() as header:
                pool.round = header.round
                pool.seq = header.seq
                pool.time = header.time
                pool.turn = header.turn
                pool.policy = header.policy
                pool.missed = header.missed
                pool.groups.had_quota = header.had_quota
                pool.follow_format(header.format)
                pool.mix.load(header.mix)
            case QuotasPart(quotas, turns):
                for path, turn in turns:
                    pool.groups.ensure(path, turn)
                for quota in quotas:
                    apply.policy.follow_keys(pool, None, quota)
                    pool.groups.set_quota(quota, 0)
            case TenantsPart(tenants, former):
                pool.tenants = {tenant.id: tenant for tenant in tenants}
                pool.former_tenants = {tenant.id: tenant for tenant in former}
            case HostsPart(hosts):
                for host in hosts:
                    self._add_host(host)
            case JobsPart(jobs):
                for job in jobs:
                    self._add_job(job)
            case ArraysPart(arrays):
                for array in arrays:
                    pool.arrays.add(Array(*msgspec.structs.astuple(array)))
            case TasksPart(tasks):
                enter_tasks(pool, migrations.task_columns(tasks, pool.jobs))
            case TaskColumnsPart() as part:
                enter_tasks(pool, part)
            case StopsPart(stops):
                for stop in stops:
                    pool.stops.add(stop)
            case SuppliesPart() | RentalsPart() | ReturnedPart() | BookingsPart() as rented:
                add_rental_part(pool, rented)
            case StreaksPart(kinds):
                for number, kind in kinds:
                    pool.streaks.load(number, kind)
            case EndedPart(ids, codes, tenant, trails):
                pool.ended.add(ids, codes or [NOT_KEPT] * len(ids), trails or bytes(len(ids) * TRAIL.itemsize), tenant)
            case ForgottenPart(tenant, forgotten):
                pool.ended.restore_forgotten(forgotten, tenant)
            case MarksPart(marks):
                pool.trails.marks |= marks
            case AccountsPart(accounts):
                for account in accounts:
                    self._add_account(account)
            case DayPart(day, seconds):
                pool.groups.accounts.history.days[day] = seconds
            case UsagePart(first_day, today, idle, split_from):
                pool.groups.accounts.on_hosts.kept_from = split_from
                history = pool.groups.accounts.history
                pool.groups.accounts.idle = dict(idle)
                history.first_day = first_day
                history.today = today
            case RecentPart() as recent:
                pool.recent.kept_from = recent.kept_from
                mishaps = pool.recent.failures if recent.are_failures else pool.recent.evictions
                for mishap in recent.mishaps:
                    mishaps.add(mishap)
                mishaps.total = recent.total
            case HoldsPart() as holds:
                run_tasks(pool)  # a hold counts the tasks on its hosts
                for claim in holds.claims:
                    pool.holds.enter(claim, pool.time)
                for group, claims in holds.by_priority.items():
                    pool.holds.by_priority.replace(group, claims, pool.time)
                pool.holds.history = holds.history
                pool.holds.history.resting_groups.pop(migrations.WHOLE_POOL, None)
                pool.holds.rests = holds.rests
                pool.holds.run_times = holds.run_times
                self._whole = True

    def finish(self) -> Pool:
        if not self._whole:
            raise ValueError("the snapshot lacks its last part")
        pool = self._pool
        accounts = self._pool.groups.accounts.table
        accounts.counted[:] = accounts.used - accounts.postponed if pool.format > 1 else 0
        return pool

    def _add_host(self, record: HostRecord) -> None:
        pool = self._pool
        id = record.id
        apply.apply(pool, SetHost(id, record.machine, UpdateHost(id, bad_gpus=record.bad_gpus)))
        with pool.hosts.changing(host := pool.hosts.by_id[id]):
            for name in HostRecord.__struct_fields__:
                if name != "machine":  # it has an equal one, which takes less memory
                    setattr(host, name, getattr(record, name))

    def _add_job(self, record: JobRecord) -> None:
        group = self._pool.groups.by_path[record.group]
        parts = {part.name: part for part in record.parts}
        job = Job(record.id, group, record.terms, record.restart, parts, record.arrival, record.since)
        job.members = dict.fromkeys(record.members)
        job.gang = dict.fromkeys(record.gang)
        job.retired = record.retired
        job.reason = record.reason
        job.displaced = record.displaced
        job.has_run = record.has_run
        job.state = record.state or (WAITING if record.gang else RUNNING)
        job.pause = record.pause
        job.delay = record.delay
        job.fingerprint = record.fingerprint
        job.failure = record.failure
        job.cancelled = record.cancelled
        job.shrunk_at = record.shrunk_at
        job.mending = record.mending
        job.traceparent = record.traceparent
        job.arrived = record.arrived
        job.deferred = dict.fromkeys(record.deferred)
        apply.jobs.enter(self._pool, job)
        apply.dependencies.block(self._pool, job, record.blockers)

    def _add_account(self, record: AccountRecord) -> None:
        accounts = self._pool.groups.accounts
        row = accounts.open(record.path)
        accounts.table.settled_at[row : row + 2] = record.settled_at
        for at, remembered in enumerate(record.remembered, row):
            accounts.set_amounts(accounts.table.remembered[at], remembered)
        accounts.set_amounts(accounts.table.spent[row + 1], record.spent)
        accounts.on_hosts.load(row + 1, self._pool.room.columns, record.on_hosts)
