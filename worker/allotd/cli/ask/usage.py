"""`allotd usage`"""

import csv
import io
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import click

from allotd.answers.questions import AskUsage
from allotd.answers.usage import GroupUsage, Usage
from allotd.cli.common.files import CouldNotRun, Output, rereadable
from allotd.cli.common.printing import moment, show, show_json, table, warn
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.times import Time
from allotd.messages.checks import printable
from allotd.messages.quantities import IN_BYTES, resource_order

_STARTS_A_FORMULA = tuple("=+-@＝＋－＠")
_DAY = 86_400


@click.command("usage")
@click.option(
    "--from", "start", type=Time(), help='A date, a date and time, or such as "7d ago". Default: all that is kept.'
)
@click.option("--to", "end", type=Time(), help="Likewise. Default: now.")
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="One calendar month, in UTC.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV, for a spreadsheet.")
@subject_options
def command(
    start: float | None, end: float | None, month: datetime | None, as_csv: bool, subject: Subject, as_json: bool
) -> None:
    """Show how much each group has used, in CPU-hours, GPU-hours and so on. A group includes its subgroups."""
    if as_csv and as_json:
        raise CouldNotRun("give --csv or --json, not both")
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
        report = _measure(subject, start, end)
    if as_json:
        show_json({"from": report.start, "to": report.end, "groups": report.groups})
    elif as_csv:
        _write_csv(report.groups)
    else:
        show(_lines(subject, report))


def _measure(subject: Subject, start: float | None, end: float | None) -> Usage:
    """Whole days come from the pool's totals. A part of a day needs the pool as it was at that time."""
    present = replace(subject, at=None)

    def as_it_was(at: float, question: AskUsage) -> Usage | None:
        if subject.connection and subject.tenant is not None:
            return None  # that is in the journal
        try:
            return replace(subject, at=at).ask(question).found
        except CouldNotRun:  # any other cause than a history that is gone stops the question about the present too
            return None

    def warn_of_whole_day(asked: float, flag: str, taken: float) -> None:
        warn(f"only totals by UTC day are at hand for {moment(asked)}, so {flag} is taken as {moment(taken)}")

    question = AskUsage(start, end)
    needs_the_past = end is not None and (end % _DAY or subject.file is not None)
    report = as_it_was(end, question) if end is not None and needs_the_past else None
    if report is None:
        report = present.ask(question).found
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
    before = as_it_was(start, AskUsage(start))
    if before is None:
        warn_of_whole_day(start, "--from", report.start)
        return report
    return Usage(start, report.end, _less(report.groups, before.groups), report.kept_from)


def _less(groups: list[GroupUsage], before: list[GroupUsage]) -> list[GroupUsage]:
    earlier = {row.group: row.seconds for row in before}
    rows = []
    for row in groups:
        then = earlier.get(row.group, {})
        rows.append(GroupUsage.of(row.group, {name: used - then.get(name, 0) for name, used in row.seconds.items()}))
    return [row for row in rows if row.seconds]


def _hours(groups: list[GroupUsage]) -> tuple[list[str], list[list[float]]]:
    """The titles of the columns, and each group's figures."""
    names = sorted({name for row in groups for name in row.seconds} - {"tasks"}, key=resource_order)
    units = [3_600 * (2**30 if name in IN_BYTES else 1) for name in names]
    titles = [f"{name} GiB-hours" if name in IN_BYTES else f"{name}-hours" for name in names]
    return titles, [
        [row.seconds.get(name, 0) / unit for name, unit in zip(names, units, strict=True)] for row in groups
    ]


def _lines(subject: Subject, report: Usage) -> Iterator[str]:
    period = f"from {moment(report.start)} to {moment(report.end)}"
    if not report.groups:
        yield f"{subject.name} has no record of any use {period}"
        return
    titles, figures = _hours(report.groups)
    rows = (
        (row.group, *(f"{figure:,.2f}" if figure else "" for figure in hours))
        for row, hours in zip(report.groups, figures, strict=True)
    )
    yield from (f"use of {subject.name} {period}", "", *table(("group", *titles), rows, "<" + ">" * len(titles)))


def _write_csv(groups: list[GroupUsage]) -> None:
    titles, figures = _hours(groups)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["group", *map(_as_text, titles)])
    for row, hours in zip(groups, figures, strict=True):
        writer.writerow([_as_text(row.group), *(round(figure, 4) for figure in hours)])
    with Output() as output:
        # Excel takes a file for UTF-8 only if it has a byte order mark.
        output.write(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _as_text(name: str) -> str:
    """Anybody who submits work chooses a group's name, so a spreadsheet must not run it as a formula."""
    return ("'" if name.lstrip().startswith(_STARTS_A_FORMULA) else "") + printable(name)
