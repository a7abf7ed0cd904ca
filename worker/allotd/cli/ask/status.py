"""`allotd status`"""

from collections.abc import Iterator

import click
from msgspec import structs

from allotd.answers.questions import Answer, AskStatus
from allotd.answers.status import GroupStatus, HoldStatus, PoolStatus, TenantStatus
from allotd.answers.timeline import held_quota
from allotd.cli.ask.rentals_text import rentals_lines
from allotd.cli.common.printing import (
    ahead,
    amounts,
    count,
    left_out,
    moment,
    percent,
    quantity,
    show,
    show_json,
    some,
    span,
    table,
)
from allotd.cli.common.subject import Subject, subject_options
from allotd.runtime.log import INPUTS

_GROUPS_SHOWN = 30
_ROWS_SHOWN = 10
_HOSTS_NAMED = 4


@click.command("status")
@click.option("--all", "every_group", is_flag=True, help=f"List every group, not only the busiest {_GROUPS_SHOWN}.")
@subject_options
def command(subject: Subject, as_json: bool, every_group: bool) -> None:
    """Show the hosts, the groups against their quotas, waiting work by reason, and the leader with its lag."""
    answer = subject.ask(AskStatus(None if as_json or every_group else _GROUPS_SHOWN))
    report = answer.found
    if as_json:
        show_json(structs.asdict(report) | {"now": answer.now, "leader": answer.leader, "lag": answer.lag})
        return
    heading = [f"{subject.name} at {moment(answer.now)}, after round {report.round:,}"]
    if subject.connection:
        heading += _leadership(answer)
    show([*heading, *(line for section in _sections(report, answer.now) for line in ("", *section))])


def _leadership(answer: Answer[PoolStatus]) -> Iterator[str]:
    if not (leader := answer.leader):
        yield "  no worker has led it yet"
    elif leader.state == "leading":
        yield f"  leader: {leader.worker} (allotd {leader.version}), for {span(answer.now - leader.since)}"
    else:
        what = "stopped" if leader.state == "stopped" else "was last heard"
        yield f"  NO LEADER: {leader.worker} {what} {span(answer.now - leader.heard)} ago"
    if answer.lag is not None:
        lags = (f"{topic} {answer.lag[topic]:,}" for topic in INPUTS if topic in answer.lag)
        yield "  lag, in unread messages: " + ", ".join(lags)


def _sections(report: PoolStatus, now: float) -> Iterator[list[str]]:
    hosts = report.hosts
    counts = [*hosts.states.items(), ("overcommitted", hosts.overcommitted), ("held", hosts.held)]
    counts += [("on probation", hosts.probation), ("with a fault", hosts.faulty)]
    states = ", ".join(f"{number:,} {state}" for state, number in counts if number)
    rows = [
        (
            name,
            *(quantity(name, amount) for amount in (use.used, use.capacity)),
            f"{use.used / use.capacity:.0%}" if use.capacity else "",
            quantity(name, use.free),
        )
        for name, use in report.resources.items()
    ]
    titles = ("resource", "used", "capacity", "", "free for new work") if rows else ()
    yield [count(hosts.total, "host") + (f": {states}" if states else ""), *table(titles, rows, "<>>>>")]
    if notes := _host_notes(report, now):
        yield [*table((), notes[:_ROWS_SHOWN], "<<"), *left_out(notes, _ROWS_SHOWN)]
    if report.rented:
        yield list(rentals_lines(report.rented, now))

    waiting = table(("reason", "tasks") if report.reasons else (), report.reasons.items(), "<>")
    yield [_task_counts(report), *waiting]

    if report.groups:
        header = ("group", "running", "waiting", "share", "remembered", "resource", "used", "guaranteed", "max", "")
        lines = list(table(header, (row for group in report.groups for row in _rows(group)), "<>>>><>>><"))
        hidden = report.group_count - len(report.groups)
        yield [count(report.group_count, "group"), *lines, *([f"  and {hidden:,} more; see --all"] if hidden else [])]
    if graces := [f"{group.group} {span(group.grace)}" for group in report.groups if group.grace is not None]:
        yield [f"the most grace that quotas allow: {some(graces)}"]
    if idle := [
        f"{group} {percent(share)}" for group, share in sorted(report.remembered.items(), key=lambda pair: -pair[1])
    ]:
        yield [f"remembered shares of groups that have no work now: {some(idle)}"]
    if kept := [
        (group, amounts(room.amounts), some(room.hosts, _HOSTS_NAMED, room.host_count))
        for group, room in report.kept.items()
        if room.hosts
    ]:
        yield [
            "room kept for unused guarantees",
            *table(("group", "amount", "on"), kept[:_ROWS_SHOWN], "<<<"),
            *left_out(kept, _ROWS_SHOWN),
        ]
    if holds := [_hold_row(hold, now) for hold in report.holds]:
        lines = list(table(("for", "group", "held", "starts by"), holds[:_ROWS_SHOWN], "<<<<"))
        yield [count(len(holds), "hold"), *lines, *left_out(holds, _ROWS_SHOWN)]
    if report.tenants:
        tenants = map(_tenant_row, report.tenants[:_ROWS_SHOWN])
        lines = list(table(("tenant", "group", "runs as", "unread", ""), tenants, "<<<><"))
        yield [count(len(report.tenants), "tenant"), *lines, *left_out(report.tenants, _ROWS_SHOWN)]


def _tenant_row(tenant: TenantStatus) -> tuple[object, ...]:
    topics = tenant.topics
    if topics is None:
        return tenant.id, tenant.group, tenant.user or "", "", ""
    troubles = [topics.trouble, topics.events_trouble]
    if topics.stalled_seconds:
        troubles.append(f"an open transaction has held its messages back for {span(topics.stalled_seconds)}")
    return tenant.id, tenant.group, tenant.user or "", topics.lag, "; ".join(filter(None, troubles))


def _task_counts(report: PoolStatus) -> str:
    unusual = {"not begun": report.not_begun, "overdue": report.overdue}
    of_them = ", ".join(f"{number:,} {state}" for state, number in unusual.items() if number)
    running = f"{count(report.running, 'task')} running" + (f" ({of_them})" if of_them else "")
    return f"{running}, {report.waiting:,} waiting" + (f", {report.stopping:,} stopping" if report.stopping else "")


def _host_notes(report: PoolStatus, now: float) -> list[tuple[str, str]]:
    notes = [(host, f"takes no work: {fault}") for host, fault in report.faults.items()]
    notes += [(host, f"goes down at {ahead(time, now)}") for host, time in report.down_at.items()]
    failing = set(report.failing)
    for host, ends in report.probation.items():
        if ends is None:
            notes.append((host, "will be on probation once it is back"))
        elif host in failing:
            notes.append((host, f"is on probation until {ahead(ends, now)} for failing work; `drain --undo` ends it"))
        else:
            notes.append((host, f"is on probation until {ahead(ends, now)} for losing its lease"))
    for host, ends in report.doubted.items():
        notes.append((host, f"is chosen last until {ahead(ends, now)}, because work has failed there"))
    return notes


def _hold_row(hold: HoldStatus, now: float) -> tuple[str, ...]:
    held = filter(None, (some(hold.hosts, _HOSTS_NAMED, hold.host_count), *map(held_quota, hold.quotas)))
    return hold.id, hold.group, ", ".join(held), "not known" if hold.starts_by is None else ahead(hold.starts_by, now)


def _rows(group: GroupStatus) -> Iterator[tuple[object, ...]]:
    """One for each resource that its quota names; or, without any, for each that it uses."""
    lead: tuple[object, ...] = group.group, group.running, group.waiting
    lead += percent(group.share), percent(group.remembered_share)
    if not (group.max or group.guaranteed):
        used = {name: amount for name, amount in group.used.items() if name != "tasks"}
        note = "" if group.covered else "no quota covers it"
        for name, amount in used.items() or [("", None)]:
            yield *lead, name, "" if amount is None else quantity(name, amount), "", "", note
            lead, note = ("",) * len(lead), ""
    for name in {**group.max, **group.guaranteed}:
        amount, most = group.used.get(name, 0), group.max.get(name)
        limits = (quantity(name, limit[name]) if name in limit else "" for limit in (group.guaranteed, group.max))
        note = "" if most is None or amount < most else "full" if amount == most else "over"
        yield *lead, name, quantity(name, amount), *limits, note
        lead = ("",) * len(lead)
