"""`allotd replay`"""

import os

import click

from allotd.cli.common.files import INPUT_FILE, CouldNotRun
from allotd.cli.common.options import run_async
from allotd.cli.history.options import history_options
from allotd.connection import Connection
from allotd.runtime import garbage


@click.command("replay")
@history_options
@click.option("--verify", is_flag=True, help="Confirm the recorded events, or show the first difference.")
@click.option("--with", "changes", type=INPUT_FILE, help="Compare with a run under this file's quotas, hosts, policy.")
@click.option("--id", metavar="ID", help="With --with: also follow this task or job, as it went and as it would have.")
@click.option("--html", type=click.Path(dir_okay=False), help="With --with: also write the comparison, with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    origin: Connection | str,
    start: float | None,
    end: float | None,
    verify: bool,
    changes: str | None,
    id: str | None,
    html: str | None,
    as_json: bool,
) -> None:
    """Decide a history again, and print its events. Nothing is changed.

    The exit status is 1 if the history is not what its messages lead to. A comparison (--with) ends with 0.
    """
    if changes is not None and verify:
        raise CouldNotRun("give --verify or --with, not both")
    if changes is None and id is not None:
        raise CouldNotRun("--id needs --with FILE; `allotd explain` tells what did happen to one task or job")
    if changes == origin == "-":
        raise CouldNotRun("only one of --file and --with can be standard input")
    if html is not None:
        _check_destination(html, changes, origin)

    # These load NumPy and Numba, which --help should not wait for.
    from allotd.cli.history.replay import modes
    from allotd.runtime.replay.source import Period

    garbage.collect_seldom()
    period = Period(start, end)
    if changes is not None:
        run_async(modes.compare(origin, period, changes, id, html, as_json))
    elif not run_async((modes.verify if verify else modes.show_events)(origin, period, as_json)):
        raise click.exceptions.Exit(1)


def _check_destination(html: str, changes: str | None, origin: Connection | str) -> None:
    """Before the long work, not after it."""
    if changes is None:
        raise CouldNotRun("--html writes a comparison, so it needs --with FILE")
    inputs = [path for path in (changes, origin) if isinstance(path, str) and os.path.exists(path)]
    if os.path.exists(html) and any(os.path.samefile(html, path) for path in inputs):
        raise CouldNotRun(f"--html would overwrite {click.format_filename(html)}, which is to be read")
    if not os.access(html if os.path.exists(html) else os.path.dirname(html) or ".", os.W_OK):
        raise CouldNotRun(f"cannot write {click.format_filename(html)}: no such folder, or no permission")
