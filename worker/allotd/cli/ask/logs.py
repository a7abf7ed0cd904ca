"""`allotd logs`: what a task or a job has printed."""

import asyncio
import contextlib

import click

from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.task_output import OutputPrinter, open_output, show_so_far, show_until
from allotd.client import CannotRunError, Client, Connection, EventsGoneError
from allotd.messages.checks import printable


@click.command("logs")
@connection_options()
@click.argument("id")
@click.option("--follow", "-f", is_flag=True, help="Go on until it has ended.")
@click.option("--raw", is_flag=True, help="Leave terminal escapes and carriage returns as they are.")
def command(connection: Connection, id: str, follow: bool, raw: bool) -> None:
    """Print what a task has printed, in all of its attempts. For a job, what all of its tasks have.

    The exit status is 1 if the pool knows no such work.
    """
    with contextlib.closing(OutputPrinter(id, raw=raw)) as printer, contextlib.suppress(KeyboardInterrupt):
        if not run_async(_show(connection, printer, follow=follow)):
            raise click.ClickException(f"the pool has no output or event of {printable(id)}")


async def _show(connection: Connection, printer: OutputPrinter, *, follow: bool) -> bool:
    async with open_output(connection, printer.id) as reader, Client(connection) as client:
        if reader is None:
            raise CannotRunError(
                f"there is no topic {connection.topic('output')}, or this user may not read it: check the pool's "
                "name, or run `allotd topics --create`"
            )
        try:
            reader.seek(reader.start)
            await show_so_far(reader, printer)
            work = await client.get(printer.id) if follow or not printer.has_seen_any else None
            if work and follow:
                outcome = asyncio.ensure_future(work.outcome())
                try:
                    await show_until(reader, printer, outcome)
                finally:
                    outcome.cancel()
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None
        return printer.has_seen_any or work is not None
