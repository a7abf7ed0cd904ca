"""`allotd export`"""

import math

import click

from allotd.cli.common.files import CouldNotRun, Output
from allotd.cli.common.options import run_async
from allotd.cli.common.printing import count, moment, say, warn
from allotd.cli.common.progress import Progress
from allotd.cli.history.options import history_options
from allotd.connection import Connection
from allotd.runtime import garbage


@click.command("export")
@history_options
@click.option("--state-only", is_flag=True, help="Write only the present state, or the state at --to: a backup.")
@click.option("--json", "quiet", is_flag=True, help="Leave out the closing summary. The output is JSON Lines anyway.")
def command(origin: Connection | str, start: float | None, end: float | None, state_only: bool, quiet: bool) -> None:
    """Write a pool's history to standard output, as a file that import, simulate, replay and the questions read.

    A stretch opens with the pool's state at its start. The file has every message as it was sent, `meta` too.
    """
    if state_only:
        if start is not None:
            raise CouldNotRun("--state-only writes no history, so it takes no --from; --to chooses the time")
        start = math.inf if end is None else math.nextafter(end, math.inf)
    garbage.collect_seldom()
    with Output() as output, Progress() as progress:
        rounds, time, unread = run_async(_export(origin, start, end, output, progress))
    if not quiet:
        say(f"exported the state at {moment(time)}" if state_only else f"exported {count(rounds, 'round')}")
        if unread and end is None:
            warn(f"the export leaves out {count(unread, 'message')} that no worker had read")


async def _export(
    origin: Connection | str, start: float | None, end: float | None, output: Output, progress: Progress
) -> tuple[int, float, int]:
    """Returns how many rounds it wrote, the time that it reached, and how many messages are unread after that."""
    # These load NumPy and Numba, which --help should not wait for.
    from allotd.cli.history.source import open_source
    from allotd.engine.plugins import Plugins
    from allotd.runtime.log import INPUTS
    from allotd.runtime.replay.passes import export
    from allotd.runtime.replay.source import JournalSource, Period

    async with open_source(origin, Period(start, end), Plugins(), progress) as source:
        rounds, time = await export(source, output.write)
        if not isinstance(source, JournalSource):
            return rounds, time, 0
        missing = await source.log.missing()  # a backup is most wanted when something is amiss
        ends = await source.log.ends(kept) if (kept := [topic for topic in INPUTS if topic not in missing]) else {}
        return rounds, time, sum(source.journal.unread(ends).values())
