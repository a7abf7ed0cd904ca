"""`allotd import`"""

import socket
from itertools import chain, islice

import click

from allotd.cli.common.files import INPUT_FILE, source_name
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, moment, say
from allotd.cli.common.progress import Progress
from allotd.cli.common.workloads import open_workload
from allotd.connection import Connection
from allotd.runtime import garbage


@click.command("import")
@click.argument("file", type=INPUT_FILE)
@connection_options(for_tenants=False)
def command(file: str, connection: Connection) -> None:
    """Make a new pool go on from the end of FILE (- for standard input), which `allotd export` wrote.

    The pool gets the same hosts, quotas, work and attempts, and its events go on from the same seq. Stop the old
    workers before the export, and start the new ones after the import. If it is interrupted, they wait
    until you have run it again.
    """
    garbage.collect_seldom()
    with Progress() as progress:
        summary = run_async(_import(file, connection, progress))
    say(summary)


async def _import(file: str, connection: Connection, progress: Progress) -> str:
    # These load NumPy and Numba, which --help should not wait for.
    from allotd.analysis.replay.exported import final_state, opens_export
    from allotd.runtime.kafka.log import open_log
    from allotd.runtime.replay.importing import import_pool, reserve
    from allotd.runtime.settings import Settings

    settings = Settings(name=f"the import on {socket.gethostname()}")
    with open_workload(file, with_closing_line=True) as lines:
        first = list(islice(lines, 1))
        if first and opens_export(first[0]):  # any other file is refused below, and leaves the pool untouched
            async with open_log(connection) as log:
                await reserve(log, settings)
        pool = final_state(chain(first, lines), source_name(file), progress)
    async with open_log(connection) as log:
        await import_pool(log, pool, settings, progress)
    waiting = len(pool.waiting)
    return (
        f"pool {connection.pool} goes on from {moment(pool.time)}, with {count(len(pool.hosts.by_id), 'host')}, "
        f"{count(len(pool.tasks) - waiting, 'task')} running and {waiting:,} waiting; "
        f"its next event has seq {pool.seq + 1}. Start its workers now"
    )
