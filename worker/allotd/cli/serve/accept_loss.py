"""`allotd accept-loss`: let a pool go on past input or events that are gone."""

import click

from allotd.cli.common.options import connection_options, run_async
from allotd.connection import Connection
from allotd.runtime.kafka.log import open_log
from allotd.runtime.recovery.gaps import Gap
from allotd.runtime.settings import Settings


@click.command("accept-loss")
@connection_options()
@click.option("--dry-run", is_flag=True, help="Only show what is gone; the exit status is 1 if anything is.")
@click.option(
    "--from-end",
    is_flag=True,
    help="Skip what a re-created or shortened partition holds now, as it may have been read before.",
)
def command(connection: Connection, dry_run: bool, from_end: bool) -> None:
    """Record in the journal that what stopped the worker is gone for good, so that it can be started again.

    With --tenant, do the same for what stopped that tenant. It takes a worker's rights, and the pool may be running.
    """
    tenant = connection.tenant
    shown: list[Gap] = []

    def agree(gaps: list[Gap]) -> bool:
        shown.extend(gaps)
        for gap in gaps:
            click.echo(gap.description)
            if gap.resume:
                click.echo(f"  reading {'would go' if dry_run else 'goes'} on from offset {gap.resume.next}")
        return not dry_run

    async def accept() -> None:
        from allotd.runtime.recovery.loss import accept_loss

        async with open_log(connection.for_tenant(None)) as log:
            await accept_loss(log, Settings(), agree, from_end=from_end, tenant=tenant)

    run_async(accept())
    if not shown:
        click.echo(f"tenant {tenant} has lost nothing" if tenant else f"pool {connection.pool} has lost nothing")
    elif dry_run:
        raise click.exceptions.Exit(1)
    else:
        click.echo("accepted: the tenant's topic will be read again" if tenant else "accepted: start the worker again")
