"""One task, job or host, for the page. `meta` may hold secrets, and is never read here."""

from msgspec import Struct

from allotd.analysis.attempts import stopping_attempts
from allotd.analysis.hosts import shown_state
from allotd.analysis.queries import Source, answer
from allotd.analysis.status import doubt_ends, in_plain_units, probation_ends
from allotd.answers.explanation import Explanation, Obstacle
from allotd.answers.listing import StoppingAttempt
from allotd.answers.questions import AskExplain
from allotd.engine.reserve.enforce import kept
from allotd.messages.events import Number
from allotd.messages.quantities import plain, resource_order
from allotd.runtime.http.mishaps import MishapRows, departures
from allotd.runtime.http.summary import capacity_and_free
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.rentals import Rental

_MOST_STOPPING = 25


class HostView(Struct):
    id: str
    state: str
    lease_ran_out: bool
    executor_left: bool
    fault: str
    probation_ends: float | None
    fails_work: bool  # which is why it is on probation
    doubt_ends: float | None
    down_at: float | None
    bad_gpus: tuple[int, ...]
    labels: dict[str, str]
    taints: tuple[str, ...]
    reserved_for: str
    capacity: dict[str, Number]
    used: dict[str, Number]
    held_for: str | None  # waiting work
    kept_for: dict[str, dict[str, Number]]  # groups' unused guarantees
    stopping: list[StoppingAttempt]  # the last few to go
    stopping_count: int


class RentalView(Struct):
    template: str
    hourly_cost: Number
    wanted_at: float


class LookupResult(Struct):
    """A host may have the same id as a task. A removed one has only its departures, and a booting one its rental."""

    work: Explanation | None
    outcome: str | None  # of work that has ended
    tenant: str | None
    obstacles: list[Obstacle]
    host: HostView | None
    rental: RentalView | None
    departures: MishapRows


def look_up(id: str, source: Source) -> LookupResult:
    pool = source.pool
    host = pool.hosts.by_id.get(id)
    rental = pool.rentals.by_id.get(id)
    explained = answer(AskExplain(id), source)
    return LookupResult(
        work=explained.work,
        outcome=explained.outcome,
        tenant=explained.tenant,
        # For what fills a quota, the page links to the group's work.
        obstacles=[obstacle for obstacle in explained.in_the_way if obstacle.host],
        host=_view(pool, host, source.now) if host else None,
        rental=_rental_view(rental) if rental else None,
        departures=departures(pool, id),
    )


def host_in_slot(slot: int, pool: Pool) -> str | None:
    hosts = pool.hosts
    return hosts.by_slot[slot].id if 0 <= slot < hosts.slots and hosts.present[slot] else None


def _rental_view(rental: Rental) -> RentalView:
    return RentalView(rental.template.id, plain("cost", rental.template.machine.cost), rental.wanted_at)


def _view(pool: Pool, host: Host, now: float) -> HostView:
    capacity, used = {}, {}
    for name in sorted(pool.room.columns, key=resource_order):
        has, free = (int(column[host.slot]) for column in capacity_and_free(pool, name))
        if has or free:
            capacity[name], used[name] = plain(name, has), plain(name, has - free)
    stopping = stopping_attempts(pool.stops.on(host.id, now), now)
    return HostView(
        id=host.id,
        state=shown_state(host),
        lease_ran_out=host.lapsed,
        executor_left=host.left,
        fault=host.fault,
        probation_ends=probation_ends(pool, host),
        fails_work=bool(host.failing_kind),
        doubt_ends=doubt_ends(pool, host),
        down_at=host.down_at,
        bad_gpus=host.bad_gpus,
        labels=dict(host.machine.labels),
        taints=host.taints,
        reserved_for=host.reserved_for,
        capacity=capacity,
        used=used,
        held_for=hold.id if (hold := pool.holds.on_slot.get(host.slot)) else None,
        kept_for=_kept_on(pool, host),
        stopping=stopping[-_MOST_STOPPING:],
        stopping_count=len(stopping),
    )


def _kept_on(pool: Pool, host: Host) -> dict[str, dict[str, Number]]:
    return {
        owner.path: in_plain_units(pool.room.amounts(room.amounts[room.slots == host.slot].sum(axis=0)))
        for owner, room in kept.choose(pool).items()
        if host.slot in room.slots
    }
