"""`allotd usage`"""

import csv
import io
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from allotd.cli.common.files import CouldNotRun, Output, rereadable
from allotd.cli.common.printing import moment, show, show_json, table, warn
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Loaded, Subject, subject_options
from allotd.cli.common.times import Time
from allotd.messages.checks import printable
from allotd.messages.quantities import IN_BYTES

if TYPE_CHECKING:
    from allotd.answers.usage import GroupUsage

_STARTS_A_FORMULA = tuple("=+-@＝＋－＠")


class _Report(Struct):
    start: float
    end: float
    groups: list["GroupUsage"]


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
    limits = (end, subject.at, time.time() if subject.connection and end is not None else None)
    end = min((limit for limit in limits if limit is not None), default=None)
    if start is not None and end is not None and start > end:
        raise CouldNotRun(f"the period would start at {moment(start)}, after its end at {moment(end)}")
    with Progress() as progress, ExitStack() as stack:
        if subject.file is not None and (start is not None or end is not None):
            subject = replace(subject, copy=rereadable(subject.file, stack))
        report = _measure(subject, start, end, progress)
    if as_json:
        show_json({"from": report.start, "to": report.end, "groups": report.groups})
    elif as_csv:
        _write_csv(report.groups)
    else:
        show(_lines(subject, report))


def _measure(subject: Subject, start: float | None, end: float | None, progress: Progress) -> _Report:
    """Whole days come from the pool's totals. A part of a day needs the pool as it was at that time."""
    from allotd.analysis.usage import by_group, kept_from, used_until
    from allotd.state.usage import DAY

    def as_it_was(at: float) -> Loaded | None:
        try:
            return replace(subject, at=at).load(progress)
        except CouldNotRun:  # any other cause than a history that is gone stops the load of the present too
            return None

    def nearest_midnight(at: float, flag: str) -> float:
        if (midnight := round(at / DAY) * DAY) != at:
            warn(f"only totals by UTC day are kept for {moment(at)}, so {flag} is taken as {moment(midnight)}")
        return midnight

    loaded = None if end is None else as_it_was(end)
    if loaded is None:
        loaded = replace(subject, at=None).load(progress)
        end = loaded.now if end is None else min(nearest_midnight(end, "--to"), loaded.now)
    assert end is not None
    pool, before = loaded.finder.pool, None
    if (earliest := kept_from(pool)) is None or earliest >= end:
        return _Report(end if start is None else start, end, [])
    if start is None or start <= earliest:
        if start is not None and start < earliest:
            warn(f"the pool has no record of use before {moment(earliest)}")
        start = earliest
    elif start < end and start % DAY:
        if earlier := as_it_was(start):
            before = used_until(earlier.finder.pool, int(start // DAY), start, start)
        else:
            start = nearest_midnight(start, "--from")
    totals = used_until(pool, int(start // DAY), end, loaded.now) if start < end else {}
    return _Report(start, end, by_group(totals, before))


def _hours(groups: list["GroupUsage"]) -> tuple[list[str], list[list[float]]]:
    """The titles of the columns, and each group's figures."""
    from allotd.messages.quantities import resource_order

    names = sorted({name for row in groups for name in row.seconds} - {"tasks"}, key=resource_order)
    units = [3_600 * (2**30 if name in IN_BYTES else 1) for name in names]
    titles = [f"{name} GiB-hours" if name in IN_BYTES else f"{name}-hours" for name in names]
    return titles, [
        [row.seconds.get(name, 0) / unit for name, unit in zip(names, units, strict=True)] for row in groups
    ]


def _lines(subject: Subject, report: _Report) -> Iterator[str]:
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


def _write_csv(groups: list["GroupUsage"]) -> None:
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
