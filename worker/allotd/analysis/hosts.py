"""Hosts by name or label, with what each has and uses, and what keeps it from being empty."""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from allotd.analysis.explain import why_it_stays
from allotd.analysis.host_names import UnknownHostsError, named_hosts
from allotd.analysis.redaction import OTHER_GROUP, words_for
from allotd.analysis.scope import Scope
from allotd.analysis.status import attempts_on, in_plain_units, why_unattended
from allotd.answers.hosts import ATTEMPTS_NAMED, AttemptOnHost, HostList, HostReport, ListedHost, ShownState
from allotd.answers.questions import AskHostList, AskHosts, RefusedError
from allotd.engine.fit.finder import Finder
from allotd.messages.quantities import plain
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.rentals import Rental


def shown_state(host: Host) -> ShownState:
    """A host whose lease ran out is down. One that should take work, and cannot, has a state that says why."""
    if host.lost:
        return "down"
    if host.usable or host.state in ("cordoned", "draining"):
        return host.state
    if host.left:
        return "unattended"
    return "faulty" if host.fault else "probation"


def list_hosts(pool: Pool, scope: Scope, asked: AskHostList, now: float) -> HostList:
    hosts = _named(pool, asked.names) if asked.names else [host for _, host in sorted(pool.hosts.by_id.items())]
    if asked.state:
        hosts = [host for host in hosts if shown_state(host) == asked.state]
    listed = [_listed(pool, scope, host, now) for host in hosts[: asked.most]]
    booting = list(pool.rentals.booting.values()) if not asked.names and asked.state in (None, "booting") else []
    listed += (_booting(scope, rental) for rental in booting[: asked.most])
    listed = sorted(listed, key=attrgetter("id"))[: asked.most] if booting else listed
    return HostList(listed, more=len(listed) < len(hosts) + len(booting))


def _booting(scope: Scope, rental: Rental) -> ListedHost:
    """As its template describes it."""
    template = rental.template
    return ListedHost(
        rental.id,
        "booting",
        labels=dict(template.machine.labels),
        resources=in_plain_units(template.machine.resources),
        used={name: 0 for name, _ in template.machine.resources},
        tasks=0,
        stopping=0,
        cost=plain("cost", template.machine.cost),
        taints=template.taints,
        reserved_for=_reserved_for(scope, template.reserved_for),
        template=template.id,
        wanted_at=rental.wanted_at,
    )


def _reserved_for(scope: Scope, group: str) -> str | None:
    if not group:
        return None
    return group if scope.owns_group(group) else OTHER_GROUP


def _listed(pool: Pool, scope: Scope, host: Host, now: float) -> ListedHost:
    room = pool.room
    offered = dict(host.machine.resources)
    charged = dict(room.amounts(room.capacity[host.slot] - room.rows[host.slot]))
    used = dict.fromkeys(offered, 0) | {name: charged[name] for name in room.columns if name in charged}
    unattended = why_unattended(host)
    rental = pool.rentals.by_id.get(host.id)
    return ListedHost(
        host.id,
        shown_state(host),
        labels=dict(host.machine.labels),
        resources=in_plain_units(offered.items()),
        used=in_plain_units(used.items()),
        tasks=pool.count_on(host.slot),
        stopping=len(pool.stops.on(host.id, now)),
        cost=plain("cost", host.machine.cost),
        taints=host.taints,
        bad_gpus=host.bad_gpus,
        reserved_for=_reserved_for(scope, host.reserved_for),
        address=host.address,
        down_at=host.down_at,
        down_since=host.down_since,
        unattended=unattended and words_for(scope, unattended),
        template=rental.template.id if rental else None,
        wanted_at=rental.wanted_at if rental else None,
    )


def host_reports(finder: Finder, scope: Scope, asked: AskHosts, now: float) -> list[HostReport]:
    pool = finder.pool
    hosts = _named(pool, asked.names)
    hosts += filter(None, map(pool.hosts.by_id.get, dict.fromkeys(asked.ids)))
    reports = []
    explained = 0
    for host in hosts:
        unattended = why_unattended(host)
        report = HostReport(
            host.id,
            host.state,
            attempts=attempts_on(pool, host, now),
            stopping=len(pool.stops.on(host.id, now)),
            down_at=host.down_at,
            unattended=unattended and words_for(scope, unattended),
            fails_work=bool(host.failing_kind),
            doubted=host.doubt_ends is not None,
        )
        if report.attempts and explained < asked.explained:
            report.first = list(islice(_attempts(finder, scope, host, now), ATTEMPTS_NAMED))
            explained += 1
        reports.append(report)
    return reports


def _named(pool: Pool, names: list[str]) -> list[Host]:
    try:
        return [pool.hosts.by_slot[slot] for slot in named_hosts(pool, names)]
    except UnknownHostsError as error:
        raise RefusedError("unknown", str(error)) from None


def _attempts(finder: Finder, scope: Scope, host: Host, now: float) -> Iterator[AttemptOnHost]:
    for task in filter(scope.owns, finder.pool.tasks_on(host.slot)):
        why = why_it_stays(finder, task)
        yield AttemptOnHost(scope.own_id(task.id), task.group.path, stays_because=why and words_for(scope, why))
    for stop in finder.pool.stops.on(host.id, now):
        if scope.owns_id(stop.id):
            yield AttemptOnHost(scope.own_id(stop.id), stop.group, stops_by=stop.until)
