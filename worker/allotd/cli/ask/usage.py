"""`allotd usage`"""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import click
from msgspec import structs

from allotd.answers.questions import AskUsage
from allotd.answers.usage import KEPT_LABEL, GroupUsage, RentBill, Usage
from allotd.cli.common.csv_text import show_csv
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.printing import moment, show, show_json, table, warn
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.times import Time
from allotd.cli.common.workloads import rereadable
from allotd.messages.quantities import IN_BYTES, resource_order

_ROUNDING_SECONDS = 0.001  # of each row
_DAY = 86_400
_IDLE = "(idle)"


@click.command("usage")
@click.option(
    "--from", "start", type=Time(), help='A date, a date and time, or such as "7d ago". Default: all that is kept.'
)
@click.option("--to", "end", type=Time(), help="Likewise. Default: now.")
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="One calendar month, in UTC.")
@click.option(
    "--by", "label", metavar="LABEL", help="Split the use by this label of the hosts, or by `host` or `cost`."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, in which a group's row leaves out its subgroups.")
@subject_options
def command(
    start: float | None,
    end: float | None,
    month: datetime | None,
    label: str | None,
    as_csv: bool,
    subject: Subject,
    as_json: bool,
) -> None:
    """Show how much each group has used, in CPU-hours, GPU-hours and so on, and what that cost.

    A group includes its subgroups.
    """
    if as_csv and as_json:
        raise CouldNotRun("give --csv or --json, not both")
    if label not in (None, KEPT_LABEL) and subject.connection and subject.tenant is not None:
        raise CouldNotRun(f"a tenant can split its use only by {KEPT_LABEL}: other labels need the pool's journal")
    if month:
        if start is not None or end is not None:
            raise CouldNotRun("--month takes the place of --from and --to")
        following = (month + timedelta(days=31)).replace(day=1)
        start, end = (day.replace(tzinfo=UTC).timestamp() for day in (month, following))
    now = time.time() if subject.connection else math.inf
    end = min((limit for limit in (end, subject.at) if limit is not None), default=None)
    if end is not None and end > now:
        end = now if start is not None and start > now else None
    if start is not None and end is not None and start > end:
        raise CouldNotRun(f"the period would start at {moment(start)}, after its end at {moment(end)}")
    with ExitStack() as stack:
        if subject.file is not None and (start is not None or end is not None):
            subject = replace(subject, copy=rereadable(subject.file, stack))
        report = _measure(subject, start, end, label)
    is_split = label is not None or any(row.cost for row in report.groups)
    if is_split and report.groups and report.split_from > report.start:
        warn(f"the hosts of the use before {moment(report.split_from)} are not known, so that has no cost or label")
    elif label is not None and report.groups and not any(row.value for row in report.groups):
        lacking = "a cost" if label == "cost" else f"the label {label!r}"
        warn(f"nothing ran on a host that has {lacking}")
    if as_json:
        rent = {"rent": structs.asdict(report.rent) | {"idle": report.rent.idle}} if report.rent else {}
        show_json({"from": report.start, "to": report.end, "groups": report.groups} | rent)
    elif as_csv:
        _write_csv(report, label)
    else:
        show([*_lines(subject, report, label), *_bill_lines(report.rent)])


def _measure(subject: Subject, start: float | None, end: float | None, label: str | None) -> Usage:
    """Whole days come from the pool's totals. A part of a day needs the pool as it was at that time."""
    present = replace(subject, at=None)

    def as_it_was(at: float, question: AskUsage) -> Usage | None:
        if subject.connection and subject.tenant is not None:
            return None  # that is in the journal
        try:
            return _find(replace(subject, at=at), question)
        except CouldNotRun:  # any other cause than a history that is gone stops the question about the present too
            return None

    def warn_of_whole_day(asked: float, flag: str, taken: float) -> None:
        warn(f"only totals by UTC day are at hand for {moment(asked)}, so {flag} is taken as {moment(taken)}")

    question = AskUsage(start, end, label)
    needs_the_past = end is not None and (end % _DAY or subject.file is not None)
    report = as_it_was(end, question) if end is not None and needs_the_past else None
    if report is None:
        report = _find(present, question)
        if end is not None and report.end > end:
            warn_of_whole_day(end, "--to", report.end)
    if start is None or report.kept_from is None or report.kept_from >= report.end:
        return report
    if start < report.kept_from:
        warn(f"the pool has no record of use before {moment(report.kept_from)}")
    if start >= report.end:
        return Usage(start, report.end, [], report.kept_from)
    if start <= report.start:
        return report
    before = as_it_was(start, AskUsage(start, by=label))
    if before is None:
        warn_of_whole_day(start, "--from", report.start)
        return report
    rent = report.rent.less(before.rent) if report.rent and before.rent else report.rent
    return Usage(start, report.end, _less(report.groups, before.groups), report.kept_from, report.split_from, rent)


def _find(subject: Subject, question: AskUsage) -> Usage:
    if question.by in (None, KEPT_LABEL):
        return subject.ask(question).found

    from allotd.cli.ask.relabelling import recount

    return recount(subject, question)


def _less(groups: list[GroupUsage], before: list[GroupUsage]) -> list[GroupUsage]:
    earlier = {(row.group, row.value): [row] for row in before}
    rows = (row.less(earlier.get((row.group, row.value), [])) for row in groups)
    return [row for row in rows if row.is_used]


def _without_subgroups(groups: list[GroupUsage]) -> list[GroupUsage]:
    children: dict[tuple[str, str | None], list[GroupUsage]] = {}
    for row in groups:
        children.setdefault((row.group.rpartition("/")[0], row.value), []).append(row)
    own = []
    for row in groups:
        below = children.get((row.group, row.value), [])
        rest = row.less(below)
        if rest.seconds.get("tasks", 0) > _ROUNDING_SECONDS * len(below):
            own.append(rest)
    return own


def _figures(groups: list[GroupUsage], has_cost: bool) -> tuple[list[str], list[list[float]]]:
    """The titles of the columns, and each row's figures."""
    names = sorted({name for row in groups for name in row.seconds} - {"tasks"}, key=resource_order)
    units = [3_600 * (2**30 if name in IN_BYTES else 1) for name in names]
    titles = [f"{name} GiB-hours" if name in IN_BYTES else f"{name}-hours" for name in names]
    hours = [[row.seconds.get(name, 0) / unit for name, unit in zip(names, units, strict=True)] for row in groups]
    if not has_cost:
        return titles, hours
    return [*titles, "cost"], [[*figures, row.cost] for row, figures in zip(groups, hours, strict=True)]


def _headings(label: str | None) -> list[str]:
    return ["group"] if label is None else ["group", "host cost" if label == "cost" else label]


def _lines(subject: Subject, report: Usage, label: str | None) -> Iterator[str]:
    period = f"from {moment(report.start)} to {moment(report.end)}"
    if not report.groups:
        yield f"{subject.name} has no record of any use {period}"
        return
    headings = _headings(label)
    titles, figures = _figures(report.groups, any(row.cost for row in report.groups))
    rows = (
        (*(row.group, row.value or "(none)")[: len(headings)], *(f"{each:,.2f}" if each else "" for each in hours))
        for row, hours in zip(report.groups, figures, strict=True)
    )
    yield from (f"use of {subject.name} {period}", "")
    yield from table((*headings, *titles), rows, "<" * len(headings) + ">" * len(titles))


def _bill_lines(rent: RentBill | None) -> Iterator[str]:
    if rent is None or not (rent.total or rent.groups):
        return
    rows = list(rent.groups.items())
    if rent.total is not None:
        rows += [(_IDLE, rent.idle or 0.0), ("(all)", rent.total)]
    yield from ("", "the bill for rented hosts", "")
    yield from table(("group", "cost"), [(group, f"{cost:,.2f}") for group, cost in rows], "<>")


def _write_csv(report: Usage, label: str | None) -> None:
    """Each row has only the group's own tasks, so that a column can be summed. Rent that no task used has a row."""
    groups = report.groups
    headings = _headings(label)
    own = _without_subgroups(groups)
    if report.rent and report.rent.idle:
        own.append(GroupUsage(_IDLE, {}, cost=report.rent.idle))
    titles, figures = _figures(own, any(row.cost for row in own))
    rows = (
        (*(row.group, row.value)[: len(headings)], *(round(each, 4) for each in hours))
        for row, hours in zip(own, figures, strict=True)
    )
    show_csv([*headings, *titles], rows)
