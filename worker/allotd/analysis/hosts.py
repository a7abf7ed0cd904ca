"""Hosts by name or label, with what keeps each from being empty."""

from collections.abc import Iterator
from itertools import islice

from allotd.analysis.capacity.survival import UnknownHostsError, named_hosts
from allotd.analysis.explain import why_it_stays
from allotd.analysis.redaction import words_for
from allotd.analysis.scope import Scope
from allotd.analysis.status import attempts_on, why_unattended
from allotd.answers.hosts import ATTEMPTS_NAMED, AttemptOnHost, HostReport
from allotd.answers.questions import AskHosts, RefusedError
from allotd.engine.fit.finder import Finder
from allotd.state.hosts import Host


def host_reports(finder: Finder, scope: Scope, asked: AskHosts, now: float) -> list[HostReport]:
    pool = finder.pool
    try:
        hosts = [pool.hosts.by_slot[slot] for slot in named_hosts(pool, asked.names)]
    except UnknownHostsError as error:
        raise RefusedError("unknown", str(error)) from None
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


def _attempts(finder: Finder, scope: Scope, host: Host, now: float) -> Iterator[AttemptOnHost]:
    for task in filter(scope.owns, finder.pool.tasks_on(host.slot)):
        why = why_it_stays(finder, task)
        yield AttemptOnHost(scope.own_id(task.id), task.group.path, stays_because=why and words_for(scope, why))
    for stop in finder.pool.stops.on(host.id, now):
        if scope.owns_id(stop.id):
            yield AttemptOnHost(scope.own_id(stop.id), stop.group, stops_by=stop.until)
