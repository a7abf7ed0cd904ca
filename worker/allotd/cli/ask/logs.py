"""`allotd logs`: what a task or a job has printed."""

import asyncio

import click

from allotd.cli.common.console import Console
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.output_printer import OutputPrinter
from allotd.cli.common.task_output import open_output
from allotd.client import CannotRunError, Client, Connection, EventsGoneError, Submission
from allotd.client.guide import ask_whereabouts
from allotd.client.writer import MessageWriter
from allotd.messages.arrays import array_of
from allotd.messages.checks import TENANT_ID, printable
from allotd.messages.tenancy import own_id, prefix_of

_LOOK_UP_SECONDS = 2  # events are searched from the newest back, so work that has just ended is found at once


@click.command("logs")
@connection_options()
@click.argument("id")
@click.option("--follow", "-f", is_flag=True, help="Go on until it has ended.")
@click.option("--raw", is_flag=True, help="Print the exact bytes, terminal escapes included.")
def command(connection: Connection, id: str, follow: bool, raw: bool) -> None:
    """Print what a task has printed, in all of its attempts. For a job or an array, what all of its tasks have.

    An operator names a tenant's work as the pool does, such as ml:build-1.

    The exit status is 1 if the pool knows no such work, or if --raw cannot give all of its output.
    """
    try:
        is_whole = run_async(_show(connection, id, follow=follow, raw=raw))
    except KeyboardInterrupt:
        is_whole = False
    if raw and not is_whole:
        raise click.exceptions.Exit(1)


async def _show(connection: Connection, id: str, *, follow: bool, raw: bool) -> bool:
    """Returns whether the output so far is whole."""
    if connection.tenant is None and (tenant := await _tenant_of(connection, id)):
        connection = connection.for_tenant(tenant)
        id = own_id(tenant, id)
    printer = OutputPrinter(id, Console(raw=raw))
    async with open_output(connection, printer) as follower, Client(connection) as client:
        if follower is None:
            raise CannotRunError(
                f"there is no topic {connection.topic('output')}, or this user may not read it: check the pool's "
                "name, or run `allotd topics --create`"
            )
        whereabouts = await ask_whereabouts(connection, [id])
        unknown = click.ClickException(f"the pool has no output or event of {printable(id)}")
        if whereabouts and not whereabouts.spans:
            raise unknown
        try:
            await follower.go_to_start(connection, whereabouts)
            await follower.show_so_far()
            work = await _array(client, printer, must_know=follow or raw)
            work = work or await _look_up(client, printer.id, must_know=follow or raw or not printer.tasks)
            if work is None and not printer.tasks:
                raise unknown
            if work and (follow or work.state == "ended"):
                await follower.show_to_the_end(client, work)
            elif work is None and raw:
                follower.expect_no_more()
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None
        return follower.report(every_attempt=True)


async def _tenant_of(connection: Connection, id: str) -> str | None:
    """Whose work this is. The pool's own may have an id like a tenant's, if it is older than the tenant."""
    prefix = prefix_of(id)
    if prefix is None or not TENANT_ID.fullmatch(prefix):
        return None
    async with Client(connection) as client:
        work = await _look_up(client, id, must_know=False)
    if work:
        return work.latest.tenant
    async with MessageWriter(connection.for_tenant(prefix)) as writer:
        return prefix if await writer.partitions("output") else None


async def _array(client: Client, printer: OutputPrinter, *, must_know: bool) -> Submission | None:
    """One that is live has no event of its own, so the worker is asked, unless the output shows other work."""
    if any(array_of(id) != printer.id for id in printer.tasks):
        return None
    try:
        return await asyncio.wait_for(client.get_array(printer.id), None if must_know else _LOOK_UP_SECONDS)
    except (TimeoutError, CannotRunError):
        return None


async def _look_up(client: Client, id: str, *, must_know: bool) -> Submission | None:
    try:
        return await asyncio.wait_for(client.get(id), None if must_know else _LOOK_UP_SECONDS)
    except TimeoutError:
        return None
