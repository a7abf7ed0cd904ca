"""What `submit` and `rerun` do with the work that they have built."""

import click

from allotd.cli.change.arrays import ArraySubmit, how_to_go_on, report_array
from allotd.cli.change.sending import Sendable, submit
from allotd.cli.common.console import Console
from allotd.cli.common.options import run_async
from allotd.client import Connection, RejectedError
from allotd.client.errors import Ending
from allotd.messages.checks import printable
from allotd.messages.events import ArrayEnded

_INTERRUPTED = 130  # as a shell gives it


def launch(
    connection: Connection,
    work: Sendable,
    twin: Sendable,
    console: Console,
    *,
    wait: bool,
    attach: bool = False,
) -> tuple[Ending | None, int]:
    """Submits it. With `wait`, returns how it ended and the status to exit with."""
    try:
        if not wait:
            run_async(submit(connection, work, twin, console))
            return None, 0
        from allotd.cli.change.waiting import report, submit_and_wait

        ending, is_whole = run_async(submit_and_wait(connection, work, twin, console, attach=attach))
        if isinstance(ending, ArrayEnded):
            status = run_async(report_array(connection, ending, console))
        else:
            status = report(ending, console)
    except RejectedError as error:
        raise click.ClickException(printable(str(error))) from None
    except KeyboardInterrupt:
        console.note(f"{work.id} may still be in the pool: `allotd logs` shows its output, and `allotd cancel` ends it")
        if isinstance(work, ArraySubmit):
            console.note(f"Not all of its tasks may have been sent. {how_to_go_on(work.id)}")
        raise click.exceptions.Exit(_INTERRUPTED) from None
    lacks_output = "stdout" in console.exact and not is_whole
    return ending, 1 if status == 0 and lacks_output else status
