"""A comparison as sentences and tables, for the terminal and for the page."""

from collections.abc import Iterator
from typing import NamedTuple

from allotd.analysis.replay.comparison import Comparison
from allotd.analysis.replay.meter import Waits
from allotd.cli.common.printing import count, decimal, moment, percent, some, span, table
from allotd.cli.common.timeline_text import timeline_lines

_MOST_GROUPS = 30
EVERYONE = "(all)"


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def lines(comparison: Comparison, changes: str) -> Iterator[str]:
    first, *rest = headline(comparison, changes)
    yield first
    yield from (f"  {line}" for line in rest)
    for header, rows in tables(comparison):
        yield ""
        yield from table(header, rows, "<" + ">" * (len(header) - 1))
    if remarks := list(notes(comparison)):
        yield ""
        yield from (f"  {note}" for note in remarks)
    if followed := comparison.followed:
        courses = {"what happened to": followed.recorded, "what would have happened to": followed.changed}
        for title, moments in courses.items():
            yield from ("", f"{title} {followed.id}" + ("" if moments else ": nothing, in this stretch"))
            yield from timeline_lines(followed.id, moments, "it was submitted before this stretch")


def headline(comparison: Comparison, changes: str) -> list[str]:
    if comparison.start is None:
        return ["this history has no work to compare"]
    extent = (
        f"over {span(comparison.end - comparison.start)}, from {moment(comparison.start)} to {moment(comparison.end)}"
    )
    if not comparison.settings:
        return [f"{changes} is empty, and so makes no difference", extent]
    if comparison.idle_groups:
        extent += f"; no work in it belongs to {some([repr(group) for group in comparison.idle_groups])}"
    if comparison.first_difference is None:
        return [f"{changes} makes no difference: every decision is the same", extent]
    return [
        f"{changes} first changes a decision at {moment(comparison.first_difference)}",
        f"{extent}; each arrow leads from what happened to what would have",
    ]


def tables(comparison: Comparison, most_groups: int = _MOST_GROUPS) -> Iterator[Table]:
    then, now = comparison.recorded, comparison.changed
    if comparison.start is None:
        return
    rows = [_waits(name, *pair) for name, pair in groups(comparison, most_groups).items()]
    yield Table(("waits", "tasks", "median", "p95", "never started"), rows)
    if resources := {**then.use, **now.use}:
        rows = [(name, _pair(percent(then.use.get(name)), percent(now.use.get(name)))) for name in resources]
        yield Table(("use of the pool", "mean"), rows)
    if then.rent or now.rent:
        hosts = _pair(f"{then.hosts_wanted:,}", f"{now.hosts_wanted:,}")
        yield Table(("renting", "in all"), [("cost", _pair(f"{then.rent:,.2f}", f"{now.rent:,.2f}")), ("hosts", hosts)])
    for title, unit, before, after in (
        ("evictions and failed attempts", "tasks", then.evictions, now.evictions),
        ("failures", "tasks and jobs", then.failures, now.failures),
    ):
        rows = [(key, _pair(f"{before.get(key, 0):,}", f"{after.get(key, 0):,}")) for key in sorted({*before, *after})]
        yield Table((title, unit), rows or [("none", "0")])


def groups(comparison: Comparison, most: int) -> dict[str, tuple[Waits, Waits]]:
    """Of too many groups, those whose p95 moved most. Several are followed by all together."""
    then, now = comparison.recorded, comparison.changed
    pairs = {name: (then.groups.get(name, Waits()), now.groups.get(name, Waits())) for name in then.groups | now.groups}
    moved = sorted(pairs, key=lambda name: -abs((pairs[name][0].p95 or 0) - (pairs[name][1].p95 or 0)))
    shown = {name: pairs[name] for name in sorted(moved[:most], key=lambda name: name.split("/"))}
    return shown if len(pairs) == 1 else shown | {EVERYONE: (then.waits, now.waits)}


def notes(comparison: Comparison, most_groups: int = _MOST_GROUPS) -> Iterator[str]:
    then, now = comparison.recorded, comparison.changed
    if (left_out := len(then.groups | now.groups) - most_groups) > 0:
        yield f"{count(left_out, 'group')} whose p95 moved less are left out; --json has them"
    if then.waits.never_started or now.waits.never_started:
        yield "a task that never started counts with its wait until it failed, was cancelled or the history ended"
    if now.hosts_wanted and comparison.first_difference is not None:
        yield "with the changes, each rented host boots in its template's usual time, and none is lost"
    if guessed := comparison.guessed_lengths:
        yield f"{count(guessed, 'task')} never really ran, and took the median length of the group's tasks that did"
    if late := comparison.late_tasks:
        yield f"{count(late, 'task')} that really started would still wait at the history's end"
    if unconfirmed := comparison.unconfirmed_rounds:
        yield (
            f"this version does not repeat {count(unconfirmed, 'round')} even without the changes, so not every "
            "difference is theirs; `allotd replay --verify` says more"
        )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{decimal(seconds / length, 1)} {unit}"
    return f"{decimal(seconds, 1 if seconds >= 1 else 3)} s"


def _waits(name: str, then: Waits, now: Waits) -> tuple[str, ...]:
    return (
        name,
        _pair(f"{then.tasks:,}", f"{now.tasks:,}"),
        _pair(duration(then.median), duration(now.median)),
        _pair(duration(then.p95), duration(now.p95)),
        _pair(f"{then.never_started:,}", f"{now.never_started:,}"),
    )


def _pair(then: str, now: str) -> str:
    return then if then == now else f"{then} → {now}"
