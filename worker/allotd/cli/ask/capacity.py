"""`allotd capacity`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from allotd.cli.common.files import INPUT_FILE, CouldNotRun, source_name
from allotd.cli.common.options import refuse_tenant
from allotd.cli.common.printing import causes_table, count, decimal, left_out, quantity, show, show_json, some, table
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.workloads import open_workload
from allotd.messages.checks import printable
from allotd.messages.commands import Rejection, SetHost
from allotd.messages.decode import Decoder

if TYPE_CHECKING:
    from allotd.analysis.capacity.growth import Growth
    from allotd.analysis.capacity.guarantees import Shortfall
    from allotd.analysis.capacity.loss import Failure, Move
    from allotd.analysis.capacity.survival import Capacity

_SHOWN = 20


@click.command("capacity")
@click.option("--lose", multiple=True, metavar="ID,ID|LABEL=VALUE", help="Try losing these hosts. May be repeated.")
@click.option("--add", type=INPUT_FILE, help="Host types, as host.set lines: how many would place the waiting work?")
@subject_options
def command(lose: tuple[str, ...], add: str | None, subject: Subject, as_json: bool) -> None:
    """Say how many hosts can be lost at once with room left for every running task and every guarantee.

    The exit status is 1 if the loss that --lose names is not survived, or if --add leaves work without room.
    """
    from allotd.analysis.capacity.growth import RefusedTypeError, growth
    from allotd.analysis.capacity.survival import capacity
    from allotd.analysis.host_names import UnknownHostsError, named_hosts

    if subject.connection:
        refuse_tenant(subject.connection)
    if lose and add is not None:
        raise CouldNotRun("give --lose or --add, not both")
    if add == subject.file == "-":
        raise CouldNotRun("the host types and the workload cannot both come from standard input")
    types = [] if add is None else _read_types(add)
    with Progress() as progress:
        finder = subject.load(progress).source.finder()
        try:
            grown = growth(finder.pool, finder.plugins, types, progress) if types else None
            slots = named_hosts(finder.pool, lose) if lose else None
        except (UnknownHostsError, RefusedTypeError) as error:
            raise CouldNotRun(printable(str(error))) from None
        report = capacity(finder, slots, progress) if as_json or not grown else None
    if as_json:
        show_json(msgspec.to_builtins(report) | msgspec.to_builtins(grown or {}))
    elif grown:
        show(_growth(grown))
    elif report:
        show(_capacity(report))
    if (lose and report and report.failure) or (grown and grown.unplaced):
        raise click.exceptions.Exit(1)


def _read_types(file: str) -> list[SetHost]:
    decoder, types = Decoder(), dict[str, SetHost]()
    with open_workload(file) as lines:
        for line in lines:
            host = line.verdict or decoder.decode(line.value, None)
            if isinstance(host, SetHost) and host.id not in types:
                types[host.id] = host
                continue
            why = f"the type {host.id!r} is given twice" if isinstance(host, SetHost) else "expected a host.set"
            why = f"{host.reason}: {host.message}" if isinstance(host, Rejection) else why
            raise CouldNotRun(printable(f"{source_name(file)}:{line.number}: {why}"))
    if not types:
        raise CouldNotRun(f"{source_name(file)} has no host types; give a host.set line for each")
    return list(types.values())


def _capacity(report: "Capacity") -> Iterator[str]:
    if isinstance(report.lost, list) and isinstance(report.moves, list):
        yield from _loss(report.lost, report.failure, report.moves)
        yield from ("", _bounds(report))
    else:
        yield _bounds(report)
        if report.failure:
            yield from ("", *_loss(report.failure.hosts, report.failure, []))
    cautions = {
        "overcommitted": report.overcommitted,
        "on their last attempt, so they would fail and not move": report.out_of_attempts,
        "over their quota, so their tasks would wait after a loss": report.over_quota,
    }
    for caution, names in cautions.items():
        if names:
            yield from ("", f"{caution}: {some(names)}")


def _bounds(report: "Capacity") -> str:
    least, most = report.survives.at_least, report.survives.at_most
    if not report.running and most == report.hosts:
        return f"nothing is running on the pool's {count(report.hosts, 'host')}"
    if not most:
        return f"the loss of a single host can be too much; the pool has {count(report.hosts, 'host')}"
    if least == most:
        return f"the pool can lose any {least:,} of its {count(report.hosts, 'host')} at once, and no more"
    return (
        f"the pool can lose any {least:,} of its {count(report.hosts, 'host')} at once (proven), and at most {most:,}"
    )


def _loss(hosts: list[str], failure: "Failure | None", moves: list["Move"]) -> Iterator[str]:
    losing = f"losing {count(len(hosts), 'host')} ({some(hosts)})"
    if not failure:
        yield f"{losing} is survived: {count(len(moves), 'task')} would move"
    elif not failure.stranded:
        yield f"{losing} is not survived: it strands no task, but it takes room from guarantees"
    else:
        first = failure.stranded[0]
        yield f"{losing} strands {count(len(failure.stranded), 'task')}: {some([one.id for one in failure.stranded])}"
        if not failure.proven:
            yield "  the search ended with neither a placement nor a proof that there is none"
        if first.job:
            yield f"  {first.id} restarts only with the rest of job {first.job}"
        if first.hosts.blocked:
            yield f"  what stops {first.id} on the {count(first.hosts.total, 'host')} left:"
            yield from ("", *causes_table(first.hosts))
    if failure and failure.guarantees:
        yield from ("", *_shortfalls(failure.guarantees))
    if moves:
        rows = [(move.id, move.source, move.to, move.alternatives) for move in moves[:_SHOWN]]
        yield from ("", *table(("task", "from", "to", "hosts that could take it"), rows, "<<<>"))
    yield from left_out(moves, _SHOWN)


def _shortfalls(shortfalls: list["Shortfall"]) -> Iterator[str]:
    rows = [
        (one.group, one.resource, *(quantity(one.resource, n) for n in (one.guaranteed, one.lacks, one.lacked)))
        for one in shortfalls[:_SHOWN]
    ]
    yield from table(("group", "resource", "guaranteed", "would lack", "lacks now"), rows, "<<>>>")
    yield from left_out(shortfalls, _SHOWN)


def _growth(grown: "Growth") -> Iterator[str]:
    if rows := [(one.type, one.count, decimal(one.cost)) for one in grown.add if one.count]:
        hosts, tasks = count(sum(one.count for one in grown.add), "host"), count(len(grown.placed), "waiting task")
        yield f"adding {hosts} would place {tasks}, at a cost of {decimal(grown.cost)}"
        yield from ("", *table(("type", "hosts", "cost"), rows, "<>>"))
    else:
        yield "no hosts of these types would help" if grown.unplaced else "no work waits for more hosts"
    if grown.awaiting_hosts:
        yield from ("", f"left out, as hosts are on their way for them: {some(grown.awaiting_hosts)}")
    if grown.unplaced:
        yield from ("", f"these types would not place {some([f'{one.id} ({one.reason})' for one in grown.unplaced])}")
    if grown.quota_blocked:
        yield from ("", f"left out, as a quota stops them: {some(grown.quota_blocked)}")
