"""`allotd status`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
from msgspec import structs

from allotd.cli.printing import count, moment, quantity, show, show_json, span, table
from allotd.cli.progress import Progress
from allotd.cli.subject import Loaded, Subject, subject_options

if TYPE_CHECKING:
    from allotd.analysis.status import GroupStatus, PoolStatus

_GROUPS_SHOWN = 30


@click.command("status")
@click.option("--all", "every_group", is_flag=True, help=f"List every group, not only the busiest {_GROUPS_SHOWN}.")
@subject_options
def command(subject: Subject, as_json: bool, every_group: bool) -> None:
    """Show the hosts, the groups against their quotas, waiting work by reason, and the leader with its lag."""
    from allotd.analysis.asking import count_reasons_now
    from allotd.analysis.status import status

    with Progress() as progress:
        loaded = subject.load(progress)
        reasons = count_reasons_now(loaded.finder, progress)
    report = status(loaded.finder.pool, None if as_json or every_group else _GROUPS_SHOWN, reasons)
    if as_json:
        show_json(structs.asdict(report) | {"now": loaded.now, "leader": loaded.leader, "lag": loaded.lag})
        return
    heading = [f"{subject.name} at {moment(loaded.now)}, after round {report.round:,}"]
    if subject.connection:
        heading += _leadership(loaded)
    show([*heading, *(line for section in _sections(report) for line in ("", *section))])


def _leadership(loaded: Loaded) -> Iterator[str]:
    if not (leader := loaded.leader):
        yield "  no worker has led it yet"
    elif leader.state == "leading":
        yield f"  leader: {leader.worker} (allotd {leader.version}), for {span(loaded.now - leader.since)}"
    else:
        what = "stopped" if leader.state == "stopped" else "was last heard"
        yield f"  NO LEADER: {leader.worker} {what} {span(loaded.now - leader.heard)} ago"
    if loaded.lag is not None:
        yield "  lag, in unread messages: " + ", ".join(f"{topic} {lag:,}" for topic, lag in loaded.lag.items())


def _sections(report: "PoolStatus") -> Iterator[list[str]]:
    hosts = report.hosts
    counts = [*hosts.states.items(), ("overcommitted", hosts.overcommitted), ("held", hosts.held)]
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

    waiting = table(("reason", "tasks") if report.reasons else (), report.reasons.items(), "<>")
    yield [f"{count(report.running, 'task')} running, {report.waiting:,} waiting", *waiting]

    if report.groups:
        header = ("group", "running", "waiting", "resource", "used", "guaranteed", "max", "")
        lines = list(table(header, (row for group in report.groups for row in _rows(group)), "<>><>>><"))
        hidden = report.group_count - len(report.groups)
        yield [count(report.group_count, "group"), *lines, *([f"  and {hidden:,} more; see --all"] if hidden else [])]


def _rows(group: "GroupStatus") -> Iterator[tuple[object, ...]]:
    """One for each resource that its quota names; or, without any, for each that it uses."""
    lead: tuple[object, ...] = group.group, group.running, group.waiting
    if not (group.max or group.guaranteed):
        used = {name: amount for name, amount in group.used.items() if name != "tasks"}
        note = "" if group.covered else "no quota covers it"
        for name, amount in used.items() or [("", None)]:
            yield *lead, name, "" if amount is None else quantity(name, amount), "", "", note
            lead, note = ("", "", ""), ""
    for name in {**group.max, **group.guaranteed}:
        amount, most = group.used.get(name, 0), group.max.get(name)
        limits = (quantity(name, limit[name]) if name in limit else "" for limit in (group.guaranteed, group.max))
        note = "" if most is None or amount < most else "full" if amount == most else "over"
        yield *lead, name, quantity(name, amount), *limits, note
        lead = "", "", ""
