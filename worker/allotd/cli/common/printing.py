"""Answers for a person. All goes through `show`, which keeps users' ids and labels from acting on a terminal."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from datetime import UTC, datetime
from itertools import islice, repeat

import click
import msgspec

from allotd.cli.common.files import Output
from allotd.messages.checks import printable
from allotd.messages.events import HostTally, QuotaLimit
from allotd.messages.words import amounts as amounts
from allotd.messages.words import count as count
from allotd.messages.words import decimal as decimal
from allotd.messages.words import quantity as quantity
from allotd.messages.words import some as some

_FIRST_DATE = 10**9  # below this, a time is a workload's own
_LAST_DATE = 10**11
_MOST_CAUSES = 10
_LINES_AT_ONCE = 1_000


def show(lines: Iterable[str]) -> None:
    unwritten = iter(lines)
    with Output() as output:
        while lot := [line.rstrip(" ") for line in islice(unwritten, _LINES_AT_ONCE)]:
            output.write("\n".join(_all_safe(lot)).encode() + b"\n")


def _all_safe(texts: list[str]) -> list[str]:
    return texts if "".join(texts).isprintable() else [printable(text) for text in texts]


def say(text: str) -> None:
    """On standard error."""
    click.echo(printable(text), err=True)


def warn(text: str) -> None:
    say(f"note: {text}")


def show_json(report: object) -> None:
    with Output() as output:
        output.write(msgspec.json.encode(report) + b"\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> Iterator[str]:
    """`align` has a < or a > for each column. An empty header is left out."""
    return table_of_columns(zip(*filter(None, (header, *rows)), strict=True), align)


def table_of_columns(columns: Iterable[Sequence[object]], align: str) -> Iterator[str]:
    """Each begins with its heading. For a long table, this is quicker than making its rows."""
    return ("  " + "   ".join(row) for row in zip(*map(_padded, columns, align), strict=True))


def _padded(column: Sequence[object], side: str) -> list[str]:
    texts = _all_safe([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in column])
    pad = str.ljust if side == "<" else str.rjust
    if all(map(str.isascii, texts)):
        return list(map(pad, texts, repeat(max(map(len, texts)))))

    from rich.cells import cell_len  # other characters may take two of a terminal's cells, or none

    widest = max(map(cell_len, texts))
    return [pad(text, len(text) + widest - cell_len(text)) for text in texts]


def some_indexes(indexes: str, most: int = 12) -> str:
    """The start of a list such as 1,3,5-7."""
    ranges = indexes.split(",", most)
    return indexes if len(ranges) <= most else ",".join([*ranges[:most], "..."])


def endpoints(address: str, ports: Sequence[int]) -> str:
    """Such as 10.0.0.7:21000,21001."""
    if not ports:
        return address
    host = f"[{address}]" if ":" in address else address
    return f"{host}:{some(list(map(str, ports))).replace(', ', ',')}"


def percent(share: float | None) -> str:
    return "-" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def left_out(listed: Sized, shown: int, what: str = "more") -> Iterator[str]:
    """The line that ends a table which was cut short, if it was."""
    if len(listed) > shown:
        yield f"  and {len(listed) - shown:,} {what}; --json has them"


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length):,} {unit}"
    return f"{decimal(max(seconds, 0), 1)} s"


def is_a_date(time: float) -> bool:
    return _FIRST_DATE <= time < _LAST_DATE


def moment(time: float, precision: str = "milliseconds") -> str:
    """A date in the local zone, in a form that --at takes; or seconds, on a workload's own clock."""
    if not is_a_date(time):
        return f"{decimal(time, 6)} s"
    return datetime.fromtimestamp(time, UTC).astimezone().isoformat(timespec=precision)


def ahead(time: float, now: float) -> str:
    return f"{moment(time)} (in {span(time - now)})"


def causes_table(tally: HostTally) -> Iterator[str]:
    rows = [(cause, hosts, tally.only.get(cause, 0)) for cause, hosts in tally.blocked.items()]
    yield from table(("cause", "hosts", "as the only cause"), rows[:_MOST_CAUSES], "<>>")
    yield from left_out(rows, _MOST_CAUSES, "more causes")


def limits_table(limits: Iterable[QuotaLimit]) -> Iterator[str]:
    rows = (
        (limit.group, limit.resource, *(quantity(limit.resource, n) for n in (limit.asked, limit.used, limit.limit)))
        for limit in limits
    )
    return table(("group", "resource", "asked", "used", "limit"), rows, "<<>>>")
