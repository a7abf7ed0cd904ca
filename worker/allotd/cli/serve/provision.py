"""`allotd provision`"""

import asyncio
import signal

import click

from allotd.cli.common.durations import Duration
from allotd.cli.common.options import connection_options, run_async
from allotd.connection import Connection
from allotd.provisioner.following import provision
from allotd.provisioner.provisioner import Commands

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _not_blank(_: click.Context, __: click.Parameter, line: str) -> str:
    if not line.strip():
        raise click.BadParameter("it is empty, and would count as done without doing anything")
    return line


@click.command("provision")
@click.option("--start", required=True, metavar="COMMAND", callback=_not_blank, help="Starts one machine.")
@click.option("--stop", required=True, metavar="COMMAND", callback=_not_blank, help="Stops one, if it exists.")
@click.option(
    "--timeout",
    type=Duration(least_seconds=1),
    default="5m",
    show_default=True,
    help="A command that takes longer has failed.",
)
@click.option(
    "--at-once", type=click.IntRange(1), default=16, show_default=True, help="The most starts, and stops, at a time."
)
@connection_options(for_tenants=False)
def command(start: str, stop: str, timeout: float, at_once: int, connection: Connection) -> None:
    """Start a machine for each host that the pool wants, and stop each that it gives back.

    Both commands are lines for /bin/sh, and get ALLOTD_HOST, ALLOTD_TEMPLATE and ALLOTD_META in their environment.
    Both must be safe to repeat. The machine's agent must register as ALLOTD_HOST. After a start fails, the pool tries
    other templates. A stop that fails is tried again.
    """
    run_async(_serve(connection, Commands(start, stop, timeout, at_once)))


async def _serve(connection: Connection, commands: Commands) -> None:
    loop = asyncio.get_running_loop()
    told_to_stop = asyncio.Event()

    def on_signal() -> None:
        """The first waits for the commands that run. A second does not, which loses nothing."""
        told_to_stop.set()
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        loop.add_signal_handler(number, on_signal)
    await provision(connection, commands, told_to_stop)
