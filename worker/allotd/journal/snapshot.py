"""A pool's whole state, as parts that can be written between rounds.

The first part is a header. Quotas, tenants, hosts, jobs, arrays, tasks, stops, rentals, failures, ended ids, past use
and holds follow. Rounds go on while the parts are made, so all that can change is copied first.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import chain, starmap
from operator import attrgetter
from typing import TypeVar

import msgspec

from allotd.journal.rental_records import rental_parts
from allotd.journal.snapshot_records import (
    AccountRecord,
    AccountsPart,
    AnyPart,
    ArrayRecord,
    ArraysPart,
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
    StopsPart,
    StreaksPart,
    TenantsPart,
    UsagePart,
)
from allotd.journal.task_columns import FrozenTasks
from allotd.journal.thaw import Thaw
from allotd.kernels.rows import Ints
from allotd.state.accounts import named
from allotd.state.arrays import Array
from allotd.state.ended import Remembered
from allotd.state.forgotten import Forgotten
from allotd.state.holds import Holds
from allotd.state.pool import Pool
from allotd.state.recent import Recent
from allotd.state.streaks import Kind
from allotd.state.trails import TRAIL
from allotd.state.work import Job

Item = TypeVar("Item")
_PART_BYTES = 1 << 20
_RECORD_BYTES = 200  # as counted towards that, besides what can be long
_ENDED_IDS = 20_000  # in one part
_MISHAPS = 500  # likewise
_host_fields = attrgetter(*HostRecord.__struct_fields__)


def freeze(pool: Pool, rows: Ints | None = None) -> Iterator[bytes]:
    """The state as of this call. With `rows`, an excerpt that has only those tasks, their jobs, and no ended ids."""
    encode = msgspec.msgpack.Encoder().encode
    groups = pool.groups
    header = Header(
        *(pool.round, pool.seq, pool.time, pool.turn, pool.policy, pool.missed, pool.mix.dump()),
        *(groups.had_quota, pool.format),
    )
    quotas = QuotasPart(list(groups.quotas.values()), groups.turns())
    tenants = TenantsPart(list(pool.tenants.values()), list(pool.former_tenants.values()))
    hosts = [HostRecord(*_host_fields(host)) for host in pool.hosts.by_id.values()]
    numbers = None if rows is None else set(pool.table.columns.job[rows].tolist())
    jobs = [_record_of(job) for job in pool.jobs.values() if numbers is None or job.number in numbers]
    arrays = [_record_of_array(array) for array in pool.arrays.by_id.values()]
    stops = list(pool.stops.by_attempt.values())
    streaks = [
        (number, Kind({host: copy(streak)}, kind.last_success))
        for number, kind in pool.streaks.kinds.items()
        for host, streak in kind.streaks.items()
    ]
    ended = pool.ended.in_order() if rows is None else []
    holds = encode(_holds_part(pool.holds))
    parts: Iterator[AnyPart] = chain(
        (header, quotas),
        [tenants] if pool.has_tenants else [],
        map(HostsPart, _pieces(hosts, lambda host: 64 * (16 + len(host.machine.labels) + 2 * len(host.suspicions)))),
        map(JobsPart, _pieces(jobs, lambda job: len(encode(job)))),
        map(ArraysPart, _pieces(arrays, lambda array: len(array.id) + len(array.group))),
        FrozenTasks(pool, rows).parts(_PART_BYTES),
        map(StopsPart, _pieces(stops, lambda stop: len(encode(stop)))),
        rental_parts(pool),
        map(StreaksPart, _pieces(streaks, lambda streak: len(encode(streak)))),
        chain.from_iterable(map(_ended_parts, ended)),
        _marks_parts(pool.trails.marks.copy() if rows is None else {}),
        _past_use(pool),
        _recent(pool.recent) if rows is None else [],
    )
    return chain(map(encode, parts), [holds])


def thaw(parts: Iterable[bytes]) -> Pool:
    thawing = Thaw()
    for part in parts:
        thawing.add(part)
    return thawing.finish()


def digest(pool: Pool) -> bytes:
    """Equal for equal states."""
    total = hashlib.sha256()
    for part in freeze(pool):
        total.update(part)
    return total.digest()


def _record_of(job: Job) -> JobRecord:
    return JobRecord(
        *(job.id, job.group.path, job.terms, job.restart, tuple(job.parts.values()), job.arrival, job.since),
        *(list(job.members), list(job.gang), dict(job.retired), job.reason, job.displaced, job.has_run),
        *(job.state, tuple(sorted(job.blockers or ())), job.pause, job.delay, job.fingerprint),
        *(job.failure, job.cancelled, job.shrunk_at, job.mending),
        traceparent=job.traceparent,
        deferred=tuple(job.deferred),
        arrived=job.arrived,
    )


def _record_of_array(array: Array) -> ArrayRecord:
    as_submitted = array.id, array.group, array.tenant, array.terms, array.traceparent
    return ArrayRecord(*as_submitted, array.arrived, copy(array.ended), array.is_cancelled)


def _ended_parts(ended: Remembered) -> Iterator[AnyPart]:
    for start in range(0, len(ended.ids), _ENDED_IDS):
        end = start + _ENDED_IDS
        trails = bytes(ended.trails[start * TRAIL.itemsize : end * TRAIL.itemsize])
        yield EndedPart(ended.ids[start:end], ended.codes[start:end].tolist(), ended.tenant, trails)
    if ended.forgotten != Forgotten():
        yield ForgottenPart(ended.tenant, ended.forgotten)


def _marks_parts(marks: dict[str, tuple[float, ...]]) -> Iterator[AnyPart]:
    for some in _pieces(marks.items(), lambda pair: 9 * len(pair[1])):
        yield MarksPart(dict(some))


def _past_use(pool: Pool) -> Iterator[AnyPart]:
    """As of this call, though the parts are made later."""
    accounts = pool.groups.accounts
    columns = dict(pool.room.columns)
    table = accounts.table
    history = accounts.history
    rows = sorted(accounts.rows.items())
    settled_at = table.settled_at.tolist()
    remembered = table.remembered.copy()
    spent = table.spent.copy()
    today = {path: dict(sorted(seconds.items())) for path, seconds in sorted(history.today.items())}
    last: list[AnyPart] = [
        *starmap(DayPart, history.days.items()),
        UsagePart(history.first_day, today, list(accounts.idle.items()), accounts.on_hosts.kept_from),
    ]
    on_hosts = accounts.on_hosts.copy()

    def record(path: str, row: int) -> AccountRecord:
        both = named(columns, remembered[row]), named(columns, remembered[row + 1])
        settled = (settled_at[row], settled_at[row + 1])
        return AccountRecord(path, settled, both, named(columns, spent[row + 1]), on_hosts.of(row + 1, columns))

    return chain((AccountsPart(list(starmap(record, some))) for some in _pieces(rows, lambda _: 0)), last)


def _recent(recent: Recent) -> list[AnyPart]:
    parts: list[AnyPart] = []
    for mishaps in (recent.failures, recent.evictions) if recent.kept_from is not None else ():
        kept = list(map(copy, mishaps.kept))  # later rounds fill in `next_host`
        for start in range(0, len(kept) or 1, _MISHAPS):
            some = kept[start : start + _MISHAPS]
            parts.append(RecentPart(recent.kept_from, mishaps is recent.failures, mishaps.total, some))
    return parts


def _pieces(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    piece: list[Item] = []
    size = 0
    for item in items:
        piece.append(item)
        size += _RECORD_BYTES + size_of(item)
        if size >= _PART_BYTES:
            yield piece
            piece = []
            size = 0
    if piece:
        yield piece


def _holds_part(holds: Holds) -> HoldsPart:
    by_priority = {group: list(claims.values()) for group, claims in holds.by_priority.of_group.items()}
    return HoldsPart([], {}, list(holds.claims.values()), holds.history, holds.rests, holds.run_times, by_priority)
