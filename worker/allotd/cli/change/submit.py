"""`allotd submit`: run a command somewhere in the pool."""

import asyncio
import contextlib
import os
import uuid
from typing import Any

import click

from allotd.cli.common.console import Console
from allotd.cli.common.durations import Duration
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.cli.common.output_printer import OutputPrinter
from allotd.cli.common.pairs import as_pairs
from allotd.cli.common.printing import show
from allotd.cli.common.task_output import open_output
from allotd.client import (
    CannotRunError,
    Client,
    Connection,
    EventsGoneError,
    JobSubmit,
    Part,
    RejectedError,
    Submission,
    TaskSubmit,
)
from allotd.client.errors import Ending
from allotd.messages.checks import TRACEPARENT, printable
from allotd.messages.events import JobFailed, JobPending, TaskFailed, TaskPending

_INTERRUPTED = 130  # as a shell gives it
_NOTICE_SECONDS = 1  # a shorter wait is not worth a word
_AS_GIVEN = ("group", "time_limit", "grace", "retries", "retry_delay", "max_attempts", "priority", "preemptible")

Work = TaskSubmit | JobSubmit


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
    work = _work(id, list(words), options, whole_output=is_exact)
    twin = _work(id, list(words), options, whole_output=not is_exact)
    try:
        if wait:
            ending, is_whole = run_async(_submit_and_wait(connection, work, twin, console))
            status = _report(ending, console)
            raise click.exceptions.Exit(1 if status == 0 and is_exact and not is_whole else status)
        run_async(_submit(connection, work, twin, console))
    except RejectedError as error:
        raise click.ClickException(printable(str(error))) from None
    except KeyboardInterrupt:
        console.note(f"{id} may still be in the pool: `allotd logs` shows its output, and `allotd cancel` ends it")
        raise click.exceptions.Exit(_INTERRUPTED) from None
    show([id])


def _work(id: str, words: list[str], options: dict[str, Any], *, whole_output: bool) -> Work:
    count = options["count"]
    meta = {"command": words, "env": options["env"], "image": options["image"], "whole_output": whole_output or None}
    each: dict[str, Any] = {
        "resources": {name: options[name] for name in ("cpu", "memory", "gpu") if options[name] is not None},
        "require": options["require"] or None,
        "meta": {name: value for name, value in meta.items() if value not in (None, [], {})},
    }
    whole = {name: options[name] for name in _AS_GIVEN}
    whole["after"] = list(options["after"]) or None
    whole["after_any"] = list(options["after_any"]) or None
    traceparent = os.environ.get("TRACEPARENT", "").strip()
    whole["traceparent"] = traceparent if TRACEPARENT.fullmatch(traceparent) else None  # W3C says to ignore a bad one
    if count:
        return JobSubmit(id, [Part("rank", count=count, ports=1, **each)], restart="job", **whole)
    return TaskSubmit(id, **each, **whole)


async def _submit(connection: Connection, work: Work, twin: Work, console: Console) -> None:
    async with Client(connection) as client:
        await _accepted(client, work, twin, console)


async def _accepted(client: Client, work: Work, twin: Work, console: Console) -> Submission:
    """`twin` differs only in how much output it keeps, so to the user it is the same submission."""
    patience = asyncio.get_running_loop().call_later(10, console.note, "no answer yet: does the pool have a worker?")
    try:
        return await client.submit(work)
    except RejectedError as error:
        if error.reason != "DUPLICATE_ID":
            raise
        return await client.submit(twin)
    finally:
        patience.cancel()


async def _submit_and_wait(connection: Connection, work: Work, twin: Work, console: Console) -> tuple[Ending, bool]:
    """How the work ended, and whether all of its output was shown."""
    printer = OutputPrinter(work.id, console)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(connection))
        follower = await stack.enter_async_context(open_output(connection, printer))
        submission = await _accepted(client, work, twin, console)
        if follower is None or submission.had_past:  # a new pool's topics may have come only now
            follower = follower or await stack.enter_async_context(open_output(connection, printer))
            if follower:
                follower.rewind()
        stack.callback(asyncio.create_task(_tell_why_it_waits(submission, console)).cancel)
        try:
            if follower is None:
                topic = connection.topic("output")
                console.note(f"its output is not shown: there is no topic {topic} that this user may read")
                return await submission.outcome(), False
            await follower.show_to_the_end(client, submission)
            return await submission.outcome(), follower.report(every_attempt=False)
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None


async def _tell_why_it_waits(submission: Submission, console: Console) -> None:
    told = None
    while True:
        await asyncio.sleep(_NOTICE_SECONDS)
        if isinstance(event := submission.latest, TaskPending | JobPending) and event.reason != told:
            told = event.reason
            console.note(f"{event.id} is waiting: {event.reason}: {event.message}")


def _report(ending: Ending, console: Console) -> int:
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
