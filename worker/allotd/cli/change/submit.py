"""`allotd submit`: run a command somewhere in the pool."""

import uuid
from typing import Any

import click

from allotd.cli.change.building import build_work
from allotd.cli.change.sending import submit
from allotd.cli.change.waiting import report, submit_and_wait
from allotd.cli.common.console import Console
from allotd.cli.common.durations import Duration
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.cli.common.pairs import as_pairs
from allotd.cli.common.printing import show
from allotd.client import Connection, RejectedError
from allotd.messages.checks import printable

_INTERRUPTED = 130  # as a shell gives it


@click.command("submit", context_settings={"allow_interspersed_args": False})
@connection_options()
@click.option("--id", help="Its id. Without one, it gets a new one.")
@click.option("--group", type=GROUP, help="The group that it counts against.")
@click.option("--cpu", default="1", show_default=True, metavar="N", help="Cores, for each task.")
@click.option("--memory", metavar="QUANTITY", help="Such as 4Gi.")
@click.option("--gpu", metavar="N", help="Devices, or a share of one.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Run so many together, as a gang.")
@click.option("--time-limit", type=Duration(), help="How long an attempt may run, such as 2h.")
@click.option("--grace", type=Duration(), help="How long it has to stop before it is killed.")
@click.option("--after", multiple=True, metavar="ID", help="Work that must finish first. May be repeated.")
@click.option("--after-any", multiple=True, metavar="ID", help="Work that must end first, in any way. May be repeated.")
@click.option("--retries", type=int, metavar="N", help="How many failed attempts are tried again.")
@click.option("--retry-delay", type=Duration(), help="The pause before the first retry.")
@click.option("--max-attempts", type=int, metavar="N", help="The most attempts, evicted ones included.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first, inside its group.")
@click.option("--preemptible", is_flag=True, default=None, help="Let it be evicted for other work.")
@click.option("--require", multiple=True, metavar="LABEL=VALUE", callback=as_pairs, help="May be repeated.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", callback=as_pairs, help="May be repeated.")
@click.option("--image", help="Run it in a container of this image.")
@click.option("--wait", is_flag=True, help="Print its output, and exit with its status.")
@click.option("--raw", is_flag=True, help="With --wait, print the exact bytes on a terminal too.")
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
def command(connection: Connection, words: tuple[str, ...], wait: bool, raw: bool, **options: Any) -> None:
    """Submit a command for an agent to run, and print its id.

    The exit status is 1 if the pool rejects it. With --wait it is the command's own, or 1 if there is none, as when
    the task is cancelled or runs out of time. It is never 0 if a file or a pipe did not get all of the output.
    """
    if not words and not options["image"]:
        raise click.UsageError("give the command to run, after --")
    id = options["id"]
    if id is None:
        id = f"{'job' if options['count'] else 'task'}-{uuid.uuid4().hex[:12]}"
    console = Console(raw=raw, as_the_command=True)
    is_exact = wait and "stdout" in console.exact
    work = build_work(id, list(words), options, whole_output=is_exact)
    twin = build_work(id, list(words), options, whole_output=not is_exact)
    try:
        if wait:
            ending, is_whole = run_async(submit_and_wait(connection, work, twin, console))
            status = report(ending, console)
            raise click.exceptions.Exit(1 if status == 0 and is_exact and not is_whole else status)
        run_async(submit(connection, work, twin, console))
    except RejectedError as error:
        raise click.ClickException(printable(str(error))) from None
    except KeyboardInterrupt:
        console.note(f"{id} may still be in the pool: `allotd logs` shows its output, and `allotd cancel` ends it")
        raise click.exceptions.Exit(_INTERRUPTED) from None
    show([id])
