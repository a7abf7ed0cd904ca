"""`allotd cordon`"""

import click

from allotd.answers.hosts import HostReport
from allotd.cli.change.host_change import open_host_change
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, show
from allotd.connection import Connection
from allotd.messages import wire


@click.command("cordon")
@click.argument("names", nargs=-1, required=True, metavar="HOST... | LABEL=VALUE")
@click.option("--undo", is_flag=True, help="Let cordoned hosts take work again.")
@connection_options(for_tenants=False)
def command(names: tuple[str, ...], undo: bool, connection: Connection) -> None:
    """Keep new work off hosts, and leave alone what runs there. A host that is draining or down stays so.

    The exit status is 1 if a host is unknown, and then none is changed.
    """
    run_async(_uncordon(connection, names) if undo else _cordon(connection, names))


async def _cordon(connection: Connection, names: tuple[str, ...]) -> None:
    async with open_host_change(connection, names) as change:
        in_service = [host.id for host in change.hosts if host.state in ("ready", "provisioning")]
        await change.send([wire.HostUpdate(id, state="cordoned") for id in in_service])
        show(map(_standing, await change.hosts_now()))


async def _uncordon(connection: Connection, names: tuple[str, ...]) -> None:
    async with open_host_change(connection, names) as change:
        await change.put_back({host.id: host.state for host in change.hosts if host.state == "cordoned"})


def _standing(host: HostReport) -> str:
    if host.state != "cordoned":
        plan = "; until it goes down, it takes work that ends in time" if host.down_at is not None else ""
        return f"{host.id} stays {host.state}{plan}"
    return f"{host.id} is cordoned, and " + (f"still runs {count(host.attempts, 'task')}" if host.attempts else "empty")
