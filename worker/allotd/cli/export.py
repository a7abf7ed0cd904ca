"""`allotd export`"""

import click

from allotd.cli.files import Output
from allotd.cli.history_options import history_options
from allotd.cli.options import run_async
from allotd.cli.printing import count
from allotd.cli.progress import Progress
from allotd.connection import Connection


@click.command("export")
@history_options
@click.option("--json", "quiet", is_flag=True, help="Leave out the closing summary. The output is JSON Lines anyway.")
def command(origin: Connection | str, start: float | None, end: float | None, quiet: bool) -> None:
    """Write a pool's history to standard output, as a file that simulate, replay and the questions read.

    A stretch opens with the pool's state at its start. The file has every message as it was sent, `meta` too.
    """
    with Output() as output, Progress() as progress:
        rounds = run_async(_export(origin, start, end, output, progress))
    if not quiet:
        click.echo(f"exported {count(rounds, 'round')}", err=True)


async def _export(
    origin: Connection | str, start: float | None, end: float | None, output: Output, progress: Progress
) -> int:
    # These load NumPy and Numba, which --help should not wait for.
    from allotd.cli.history_source import open_source
    from allotd.engine.plugins import Plugins
    from allotd.runtime.replay.passes import export
    from allotd.runtime.replay.source import Period

    async with open_source(origin, Period(start, end), Plugins(), progress) as source:
        return await export(source, output.write)
