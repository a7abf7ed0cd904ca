"""The pool's recent failures, and what was evicted from a host. Snapshots keep both, so a restart loses none."""

import heapq
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from allotd.answers.listing import is_within
from allotd.messages.work import is_named
from allotd.runtime.http.lists import ListQuery
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.state.pool import Pool
from allotd.state.recent import Mishap
from allotd.state.usage import DAY

_MOST_DEPARTURES = 200
_MOST_KINDS = 8


class MishapLine(Struct):
    id: str
    time: float
    reason: str
    group: str
    host: str | None
    attempt: int | None
    by: str | None
    exit: int | None
    cause: str | None
    is_final: bool
    next_host: str | None
    now: str | None  # waiting or running; or how it ended, if the pool remembers that


class MishapRows(Struct):
    rows: list[MishapLine]  # the latest first
    more: bool
    count: int  # of all that match
    whole_from: float  # earlier ones may be missing; 0 if none is


class FailureKind(Struct):
    reason: str
    exit: int | None
    count: int


class FailureCounts(Struct):
    """Of the last day, or of as much of it as the pool has kept."""

    count: int
    kinds: list[FailureKind]  # the commonest few
    since: float
    is_whole: bool


def count_failures(now: float, pool: Pool) -> Steps[FailureCounts]:
    whole_from = pool.recent.is_whole_from(pool.recent.failures)
    counts = Counter[tuple[str, int | None]]()
    for some in in_steps(list(pool.recent.failures.kept)):
        counts.update((failure.reason, failure.exit) for failure in some if failure.time >= now - DAY)
        yield
    kinds = [FailureKind(*kind, count) for kind, count in counts.most_common(_MOST_KINDS)]
    return FailureCounts(counts.total(), kinds, max(whole_from, now - DAY), whole_from <= now - DAY)


def list_failures(query: ListQuery, pool: Pool) -> Steps[MishapRows]:
    def matches(failure: Mishap) -> bool:
        is_of_the_kind = not query.reason or (failure.reason, failure.exit) == (query.reason, query.exit)
        return (
            is_of_the_kind
            and failure.time >= query.since
            and (not query.id or is_named(failure.id, {query.id}))
            and (not query.group or is_within(failure.group, query.group))
            and (find in failure.id.lower() or find in (failure.cause or "").lower())
        )

    find = query.find.lower()
    found: list[Mishap] = []
    for some in in_steps(list(reversed(pool.recent.failures.kept))):
        found += filter(matches, some)
        yield
    return _rows(pool, found, query.most, pool.recent.is_whole_from(pool.recent.failures))


def departures(pool: Pool, host: str) -> MishapRows:
    """The attempts that were evicted from a host, or failed there."""
    lists = (pool.recent.evictions, pool.recent.failures)
    on_host = ([mishap for mishap in reversed(each.kept) if mishap.host == host] for each in lists)
    found = list(heapq.merge(*on_host, key=attrgetter("time"), reverse=True))
    return _rows(pool, found, _MOST_DEPARTURES, max(map(pool.recent.is_whole_from, lists)))


def _rows(pool: Pool, found: list[Mishap], most: int, whole_from: float) -> MishapRows:
    return MishapRows([_line(pool, mishap) for mishap in found[:most]], len(found) > most, len(found), whole_from)


def _line(pool: Pool, mishap: Mishap) -> MishapLine:
    state = pool.state_of(mishap.id)
    fields = {name: getattr(mishap, name) for name in MishapLine.__struct_fields__ if name != "now"}
    return MishapLine(**fields, now=pool.ended.outcome(mishap.id) if state == "ended" else state)
