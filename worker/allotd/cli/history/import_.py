"""`allotd import`"""

import socket

import click

from allotd.cli.common.files import INPUT_FILE, open_workload, source_name
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, moment, say
from allotd.cli.common.progress import Progress
from allotd.connection import Connection
from allotd.runtime import garbage


@click.command("import")
@click.argument("file", type=INPUT_FILE)
@connection_options()
def command(file: str, connection: Connection) -> None:
    """Make a new pool go on from the end of FILE (- for standard input), which `allotd export` wrote.

    The pool gets the same hosts, quotas, work and attempts, and its events go on from the same seq. Stop the old
    workers before the export, and start the new ones after the import.
    """
    garbage.collect_seldom()
    with Progress() as progress:
        summary = run_async(_import(file, connection, progress))
    say(summary)


async def _import(file: str, connection: Connection, progress: Progress) -> str:
    # These load NumPy and Numba, which --help should not wait for.
    from allotd.analysis.replay.exported import final_state
    from allotd.runtime.kafka.log import open_log
    from allotd.runtime.replay.importing import import_pool, refuse_unless_new
    from allotd.runtime.settings import Settings

    async with open_log(connection) as log:
        await refuse_unless_new(log)  # before the long work, not only after it
    with open_workload(file, with_closing_line=True) as lines:
        pool = final_state(lines, source_name(file), progress)
    async with open_log(connection) as log:
        await import_pool(log, pool, Settings(name=f"the import on {socket.gethostname()}"), progress)
    waiting = len(pool.waiting)
    return (
        f"pool {connection.pool} goes on from {moment(pool.time)}, with {count(len(pool.hosts.by_id), 'host')}, "
        f"{count(len(pool.tasks) - waiting, 'task')} running and {waiting:,} waiting; "
        f"its next event has seq {pool.seq + 1}. Start its workers now"
    )
