"""An explanation in words."""

import math
from collections.abc import Iterator

from allotd.answers.explanation import (
    CloseHost,
    Ending,
    Estimate,
    Explanation,
    Obstacle,
    PartStatus,
    Remedy,
    Running,
    Waiting,
)
from allotd.answers.timeline import held_quota
from allotd.cli.ask.array_text import array_in_words, array_lines
from allotd.cli.common import printing
from allotd.cli.common.printing import ahead, amounts, count, endpoints, ordinal, some, span, table
from allotd.messages.quantities import resource_of

_OCCUPANTS_SHOWN = 5
_STOPS_SHOWN = 5


def explanation_lines(
    found: Explanation, ending: Ending | None, in_the_way: list[Obstacle], now: float
) -> Iterator[str]:
    """All but the timeline. Only work that has ended has an `ending`."""
    if ending:
        yield _ended(found.id, ending, now)
    else:
        yield from _present(found, now)
    if found.array:
        yield from array_lines(found.id, found.array)
        if found.waiting:
            yield from ("", *_waiting(f"the next, {found.waiting.id}, is waiting", found.waiting, found, None, now))
    yield from _attempts(found, now)
    yield from _in_the_way(in_the_way, now)


def _ended(id: str, ending: Ending, now: float) -> str:
    verbs = {"FINISHED": "finished", "FAILED": "failed", "CANCELLED": "was cancelled", "BARRED": "was barred"}
    when = "" if ending.time is None else f" {span(now - ending.time)} ago"
    return ": ".join(
        filter(None, (f"{id} {verbs.get(ending.outcome or '', 'ended')}{when}", ending.reason, ending.detail))
    )


def _present(found: Explanation, now: float) -> Iterator[str]:
    asks, waiting = f"asks for {amounts(found.resources or {})}", found.waiting
    if found.array:
        yield f"{found.id} is {found.state}: {array_in_words(found.array)}, in {found.group}"
    elif found.running:
        yield from _running(found, found.running, asks, now)
    elif found.state == "running":
        parts = found.parts or []
        yield f"{found.id} is running: {count(sum(part.running for part in parts), 'task')} in {found.group}"
        yield from ("", *table(("name", "running", "waiting", "on"), map(_part_row, parts), "<>><"))
        yield from ("", *(f"  why there, for {part.first}: {part.why.message}" for part in parts if part.why))
        yield from (f"  {part.first} is at {endpoints(part.address, part.ports)}" for part in parts if part.address)
        yield from (f"  {id} stays on a draining host: {why}" for part in parts for id, why in part.staying.items())
        yield from (f"  {id} has not begun: it waits for {why}" for part in parts for id, why in part.not_begun.items())
        if waiting:
            subject = f"{count(waiting.tasks, 'more task')} of it" if waiting.id == found.id else waiting.id
            yield from ("", *_waiting(f"{subject} must wait", waiting, found, None, now))
    elif waiting:
        together = f" with job {found.job}" if waiting.id == found.job else ""
        yield from _waiting(f"{found.id} is waiting{together}", waiting, found, asks, now)


def _attempts(found: Explanation, now: float) -> Iterator[str]:
    """What is stopping, what has failed, and what may still be tried."""
    lines = []
    for stop in found.stopping[:_STOPS_SHOWN]:
        lines.append(f"attempt {stop.attempt} of {stop.id} is stopping on {stop.host}, until {ahead(stop.until, now)}")
    if len(found.stopping) > _STOPS_SHOWN:
        lines.append("more are stopping; `allotd list --state stopping` has them")
    retries = found.retries
    if retries and retries.failed_on:
        excused = f"; a host was to blame for {retries.host_faults:,}" if retries.host_faults else ""
        failed = count(retries.failed + retries.host_faults, "attempt")
        lines.append(f"{failed} failed, on {some(retries.failed_on)}{excused}")
    if found.cannot_restart:
        lines.append("this is its last attempt: a task of the gang has finished, and none restarts with one missing")
    elif retries and retries.left is not None:
        lines.append(f"retries left: {retries.left:,}")
    if lines:
        yield from ("", *(f"  {line}" for line in lines))


def _part_row(part: PartStatus) -> tuple[object, ...]:
    hosts = [host if tasks == 1 else f"{host} ({tasks})" for host, tasks in part.hosts.items()]
    return part.name, part.running, part.waiting, ", ".join(hosts[:8]) + (", ..." if hosts[8:] else "")


def _running(found: Explanation, running: Running, asks: str, now: float) -> Iterator[str]:
    why, since = running.why, span(now - running.since)
    state = "is assigned to" if running.begins_after else "is running on"
    yield f"{found.id} {state} {running.host} (for {since}; attempt {running.attempt}; in {found.group})"
    seat = {"gpus": running.gpus, "numa cells": running.numa, "ports": running.ports}
    yield f"  {asks}" + "".join(f"; has {name} {some(list(map(str, held)))}" for name, held in seat.items() if held)
    if running.address:
        yield f"  its address is {endpoints(running.address, running.ports)}"
    if running.begins_after:
        latest = "" if running.begins_by is None else f", until {ahead(running.begins_by, now)} as things stand"
        yield f"  it has not begun: it waits for {running.begins_after}{latest}"
        yield "  neither a time limit nor its use runs meanwhile"
    elif running.answer_by is not None:
        yield "  it is at its time limit, and its executor has been asked whether it still runs"
        yield f"  with no answer, it fails at {ahead(running.answer_by, now)}"
    elif running.limit_ends is not None:
        yield f"  its time limit ends it at {ahead(running.limit_ends, now)}"
    if running.cut_grace is not None:
        yield f"  a quota has cut its grace to {span(running.cut_grace)}"
    if running.stays_because:
        yield f"  {running.host} is draining, and the task stays for now: {running.stays_because}"
    yield f"  why there: {why.message}"
    if why.hosts:
        when = "when it was placed" if why.when == "assigned" else "judged as things stand now"
        yield f"  {why.fitting:,} of {count(why.hosts.total, 'host')} fit, {when}"
        if why.hosts.blocked:
            yield from ("", *printing.causes_table(why.hosts))


def _waiting(opening: str, waiting: Waiting, found: Explanation, asks: str | None, now: float) -> Iterator[str]:
    where = f"{ordinal(waiting.place)} in the queue of {found.group}" if waiting.place else f"in {found.group}"
    yield f"{opening}: {waiting.reason} (for {span(now - waiting.since)}; {where})"
    facts = [asks] if asks else []
    if waiting.hosts:
        facts.append(f"{waiting.fitting:,} of {count(waiting.hosts.total, 'host')} fit")
    if facts:
        yield "  " + "; ".join(facts)
    if waiting.requires:
        yield f"  requires {'; '.join(waiting.requires)}"
    if not _limits_tell_all(waiting, found):
        yield f"  {waiting.message}"
    if waiting.gives_way_to:
        yield f"  it gives way to {some(waiting.gives_way_to)}"
    if renting := waiting.renting:
        yield f"  {renting.message}" + ("" if renting.until is None else f"; next try at {ahead(renting.until, now)}")
    if waiting.remedy:
        yield f"  what would help: {_remedy(waiting.remedy, waiting.place)}"
    if found.after_any:
        yield f"  {some(found.after_any)} need only end, in any way"
    if waiting.deadline is not None:
        yield f"  it fails in {span(waiting.deadline - now)} unless it is placed"
    if held := [*waiting.held_hosts, *map(held_quota, waiting.held_quotas)]:
        yield f"  held for it as room frees up: {some(held)}"
    if hold := waiting.priority_hold:
        kept = some([*hold.hosts, *map(held_quota, hold.quotas)])
        yield f"  its group's work of lower priority may not put it off on: {kept}"
    if found.starts_by is not None:
        yield f"  it starts by {ahead(found.starts_by, now)}, as its hold promises"
    if waiting.estimate:
        yield f"  {_estimate(waiting.estimate, now)}"
    if waiting.quota:
        yield from ("", *printing.limits_table(waiting.quota))
    if waiting.hosts and waiting.hosts.blocked:
        yield from ("", *printing.causes_table(waiting.hosts))
    if waiting.closest:
        yield ""
    for index, host in enumerate(waiting.closest):
        yield f"  {'' if index else 'closest:':8} {host.host}, {_lacks(host, waiting.out_of_service.get(host.host))}"


def _limits_tell_all(waiting: Waiting, found: Explanation) -> bool:
    """Not if something else is in the way for good, or if exclusivity has the work count for more than it asks."""
    if not waiting.quota or (waiting.lasting and waiting.reason == "QUOTA_EXCEEDED"):
        return False
    asked = {"tasks": math.inf, "time_limit": math.inf} | (found.resources or {})
    return all(limit.asked <= asked.get(resource_of(limit.resource), 0) for limit in waiting.quota)


def _remedy(remedy: Remedy, place: int | None) -> str:
    if remedy.work:
        caveat = "" if place == 1 else ", unless work that is ahead in the queue takes the room"
        return f"the end of {some(remedy.work, total=remedy.count or 0)}{caveat}"
    return remedy.message


def _estimate(estimate: Estimate, now: float) -> str:
    if estimate.start is not None:
        return f"estimated start: {ahead(estimate.start, now)}, {estimate.message}"
    later = estimate.not_before is not None and estimate.not_before > now
    bound = f"; it is not expected before {ahead(estimate.not_before or now, now)}" if later else ""
    return f"no start can be estimated: {estimate.message}{bound}"


def _lacks(host: CloseHost, state: str | None) -> str:
    others = [cause for cause in host.causes if cause.removeprefix("resource:") not in (*host.short, "state")]
    words = ([state] if state else []) + ([f"short of {amounts(host.short)}"] if host.short else [])
    if host.too_small:
        words.append("too small even when empty")
    return "; ".join([*words, *([f"stopped by {some(others)}"] if others else [])]) or "which fits"


def _in_the_way(obstacles: list[Obstacle], now: float) -> Iterator[str]:
    rows: list[tuple[str, ...]] = []
    for obstacle in obstacles:
        named = [
            (
                one.id + (f" ({one.tasks:,} tasks)" if one.tasks > 1 else ""),
                one.group,
                amounts(one.uses) if one.uses and "tasks" not in one.uses else "",
                span(now - one.since),
                "preemptible" if one.preemptible else "",
            )
            for one in obstacle.work[:_OCCUPANTS_SHOWN]
        ]
        if more := obstacle.work_count - len(named):
            named.append((f"and {more:,} more", "", "", "", ""))
        if obstacle.held_for:
            named.append((obstacle.held_for, "", "", "", "waits, and the host is held for it"))
        named += (("", group, "", "", "has room kept here for its guarantee") for group in obstacle.kept_for)
        where = obstacle.host or f"{obstacle.group}: {obstacle.resource}"
        rows += ((where if not index else "", *row) for index, row in enumerate(named))
    if rows:
        header = "host" if obstacles[0].host else "limit", "work in the way", "group", "uses", "for", ""
        yield from ("", *table(header, rows, "<<<>><"))
