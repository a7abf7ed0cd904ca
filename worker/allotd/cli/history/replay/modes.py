"""The three things that `replay` does."""

from pathlib import Path

from allotd.analysis.replay.replayer import Redecided
from allotd.analysis.replay.rounds import RecordedRound
from allotd.analysis.replay.settings import Overrides, UnknownNameError
from allotd.cli.common.files import CouldNotRun, Output, source_name, spoken_name
from allotd.cli.common.printing import say, show, show_json
from allotd.cli.common.progress import Progress
from allotd.cli.common.workloads import open_workload
from allotd.cli.history.replay import comparison_page, comparison_text, events_text, verdict_text
from allotd.cli.history.source import open_source
from allotd.connection import Connection
from allotd.messages.checks import printable
from allotd.runtime.plugins import installed
from allotd.runtime.replay import passes
from allotd.runtime.replay.source import JournalSource, Period


async def verify(origin: Connection | str, period: Period, as_json: bool) -> bool:
    plugins = installed()
    with Progress() as progress:
        async with open_source(origin, period, plugins, progress) as source:
            verdict = await passes.verify(source, plugins, source.log if isinstance(source, JournalSource) else None)
    if as_json:
        show_json(verdict)
    else:
        show(verdict_text.lines(verdict, live=isinstance(origin, Connection)))
    return verdict.verified


async def show_events(origin: Connection | str, period: Period, as_json: bool) -> bool:
    """Only those of confirmed rounds, so what is printed is what was published."""

    def watch(recorded: RecordedRound, again: Redecided | None) -> None:
        if not (again and again.same and again.decided) or recorded.delta.time < (period.start or 0):
            return
        if as_json:
            output.write(b"".join(event + b"\n" for event in again.events))
        else:
            output.write("".join(f"{printable(line)}\n" for line in events_text.lines(again.decided.events)).encode())

    plugins = installed()
    with Output() as output, Progress() as progress:
        async with open_source(origin, period, plugins, progress) as source:
            verdict = await passes.verify(source, plugins, watch=watch)
    if verdict.confirmed_rounds < verdict.rounds:
        for line in verdict_text.lines(verdict, live=False):
            say(line)
    return verdict.verified


async def compare(
    origin: Connection | str, period: Period, changes: str, id: str | None, html: str | None, as_json: bool
) -> None:
    plugins, name = installed(), spoken_name(changes)
    with open_workload(changes) as lines:
        settings = Overrides(lines, plugins)
    try:
        with Progress() as progress:
            async with open_source(origin, period, plugins, progress, twice=True) as source:
                comparison = await passes.compare(source, settings, plugins, id)
    except UnknownNameError as error:
        raise CouldNotRun(f"{name}: {error}") from None
    if as_json:
        show_json(comparison)
    else:
        show(comparison_text.lines(comparison, name))
    if html is not None:
        subject = f"pool {origin.pool}" if isinstance(origin, Connection) else source_name(origin)
        try:
            Path(html).write_text(comparison_page.page(comparison, subject, name), encoding="utf-8")
        except OSError as error:
            raise CouldNotRun(f"cannot write {source_name(html)}: {error.strerror}") from None
