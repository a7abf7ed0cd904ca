"""What `--wait` does: shows the work's output, says why it waits, and gives its exit status."""

import asyncio
import contextlib

from allotd.cli.change.arrays import ArraySubmit
from allotd.cli.change.prospects import LACKS_A_HOST, tell_if_hopeless
from allotd.cli.change.sending import Sendable, accepted
from allotd.cli.common.console import Console
from allotd.cli.common.output_printer import OutputPrinter
from allotd.cli.common.task_output import open_output
from allotd.client import CannotRunError, Client, Connection, EventsGoneError, Submission
from allotd.client.errors import Ending
from allotd.client.guide import ask_whereabouts
from allotd.messages.events import JobFailed, JobPending, TaskFailed, TaskPending

_NOTICE_SECONDS = 1  # a shorter wait is not worth a word


async def submit_and_wait(
    connection: Connection, work: Sendable, twin: Sendable, console: Console, *, attach: bool = False
) -> tuple[Ending, bool]:
    """How the work ended, and whether all of its output was shown."""
    printer = OutputPrinter(work.id, console)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(connection))
        follower = await stack.enter_async_context(open_output(connection, printer))
        submission = await accepted(client, work, twin, console, attach=attach)
        if follower is None or submission.had_past:  # a new pool's topics may have come only now
            follower = follower or await stack.enter_async_context(open_output(connection, printer))
            if follower:
                await follower.go_to_start(connection, await ask_whereabouts(connection, [work.id]))
        stack.callback(asyncio.create_task(_tell_why_it_waits(connection, work.id, submission, console)).cancel)
        if isinstance(work, ArraySubmit):
            submission = await _whole_array(client, work.id)
        try:
            if follower is None:
                topic = connection.topic("output")
                console.note(f"its output is not shown: there is no topic {topic} that this user may read")
                return await submission.outcome(), False
            await follower.show_to_the_end(client, submission)
            return await submission.outcome(), follower.report(every_attempt=False)
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None


async def _whole_array(client: Client, id: str) -> Submission:
    array = await client.get_array(id)
    if array is None:
        raise CannotRunError(f"the pool has forgotten the array {id}")
    return array


async def _tell_why_it_waits(connection: Connection, id: str, submission: Submission, console: Console) -> None:
    first = submission.latest
    first_reason = getattr(first, "reason", None)
    is_hopeless = await tell_if_hopeless(connection, first, console, id)
    expects_a_host = not is_hopeless and first_reason in LACKS_A_HOST
    told = first_reason if is_hopeless else None
    while True:
        await asyncio.sleep(_NOTICE_SECONDS)
        if isinstance(event := submission.latest, TaskPending | JobPending) and event.reason != told:
            told = event.reason
            if expects_a_host and event.reason in LACKS_A_HOST:
                console.note(f"{event.id} is waiting for a host that the pool can rent; `allotd explain` says more")
            else:
                console.note(f"{event.id} is waiting: {event.reason}: {event.message}")


def report(ending: Ending, console: Console) -> int:
    """Says why it did not succeed, and returns the exit status."""
    result = getattr(ending, "result", None)
    result = result if isinstance(result, dict) else {}
    status = result.get("exit")
    has_status = isinstance(status, int) and 0 < status < 256
    if isinstance(ending, TaskFailed | JobFailed):
        cause = result.get("error") or (f"it exited with {status}" if has_status else ending.message)
        if ending.reason != "FAILED":
            cause = f"{ending.reason}: {ending.message}"
        console.note(f"{ending.id} failed: {cause}")
    elif ending.reason != "FINISHED":
        console.note(f"{ending.id} was cancelled")
    elif status in (None, 0):
        return 0
    return status if isinstance(status, int) and has_status else 1
