"""`allotd submit`: run a command somewhere in the pool."""

import asyncio
import contextlib
import uuid
from typing import Any

import click

from allotd.cli.common.durations import Duration
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.cli.common.pairs import as_pairs
from allotd.cli.common.printing import show
from allotd.cli.common.task_output import OutputPrinter, note, open_output, show_until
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
from allotd.messages.checks import printable
from allotd.messages.events import JobFailed, JobPending, TaskFailed, TaskPending

_INTERRUPTED = 130  # as a shell gives it
_NOTICE_SECONDS = 1  # a shorter wait is not worth a word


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
@click.option("--max-attempts", type=int, metavar="N", help="Try it again if it fails.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first, inside its group.")
@click.option("--preemptible", is_flag=True, default=None, help="Let it be evicted for other work.")
@click.option("--require", multiple=True, metavar="LABEL=VALUE", callback=as_pairs, help="May be repeated.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", callback=as_pairs, help="May be repeated.")
@click.option("--image", help="Run it in a container of this image.")
@click.option("--wait", is_flag=True, help="Print its output, and exit with its status.")
@click.option("--raw", is_flag=True, help="With --wait, leave terminal escapes and carriage returns as they are.")
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
def command(connection: Connection, words: tuple[str, ...], wait: bool, raw: bool, **options: Any) -> None:
    """Submit a command for an agent to run, and print its id.

    The exit status is 1 if the pool rejects it. With --wait it is the command's own, or 1 if there is none, as when
    the task is cancelled or runs out of time.
    """
    if not words and not options["image"]:
        raise click.UsageError("give the command to run, after --")
    work = _work(list(words), options)
    try:
        if wait:
            with contextlib.closing(OutputPrinter(work.id, raw=raw)) as printer:
                ending = run_async(_submit_and_wait(connection, work, printer))
            raise click.exceptions.Exit(_report(ending))
        run_async(_submit(connection, work))
    except RejectedError as error:
        raise click.ClickException(printable(str(error))) from None
    except KeyboardInterrupt:
        note(f"{work.id} may still be in the pool: `allotd logs` shows its output, and `allotd cancel` ends it")
        raise click.exceptions.Exit(_INTERRUPTED) from None
    show([work.id])


def _work(words: list[str], options: dict[str, Any]) -> TaskSubmit | JobSubmit:
    count, meta = options["count"], {"command": words, "env": options["env"], "image": options["image"]}
    id = f"{'job' if count else 'task'}-{uuid.uuid4().hex[:12]}" if options["id"] is None else options["id"]
    each: dict[str, Any] = {
        "resources": {name: options[name] for name in ("cpu", "memory", "gpu") if options[name] is not None},
        "require": options["require"] or None,
        "meta": {name: value for name, value in meta.items() if value not in (None, [], {})},
    }
    whole = {
        name: options[name] for name in ("group", "time_limit", "grace", "max_attempts", "priority", "preemptible")
    }
    whole["after"] = list(options["after"]) or None
    if count:
        return JobSubmit(id, [Part("rank", count=count, ports=1, **each)], restart="job", **whole)
    return TaskSubmit(id, **each, **whole)


async def _submit(connection: Connection, work: TaskSubmit | JobSubmit) -> None:
    async with Client(connection) as client:
        await _accepted(client, work)


async def _accepted(client: Client, work: TaskSubmit | JobSubmit) -> Submission:
    patience = asyncio.get_running_loop().call_later(10, note, "no answer yet: does the pool have a worker?")
    try:
        return await client.submit(work)
    finally:
        patience.cancel()


async def _submit_and_wait(connection: Connection, work: TaskSubmit | JobSubmit, printer: OutputPrinter) -> Ending:
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(connection))
        reader = await stack.enter_async_context(open_output(connection, work.id))
        submission = await _accepted(client, work)
        if reader is None or submission.had_past:  # a new pool's topics may have come only now
            reader = reader or await stack.enter_async_context(open_output(connection, work.id))
            if reader:
                reader.seek(reader.start)
        outcome = asyncio.ensure_future(submission.outcome())
        stack.callback(outcome.cancel)
        stack.callback(asyncio.create_task(_tell_why_it_waits(submission)).cancel)
        try:
            if reader:
                await show_until(reader, printer, outcome)
            else:
                note(f"its output is not shown: there is no topic {connection.topic('output')} that this user may read")
            return await outcome
        except EventsGoneError as error:
            raise CannotRunError(str(error)) from None
        except click.exceptions.Exit:  # whoever read the output has left, but the status must still be the task's
            return await outcome


async def _tell_why_it_waits(submission: Submission) -> None:
    told = None
    while True:
        await asyncio.sleep(_NOTICE_SECONDS)
        if isinstance(event := submission.latest, TaskPending | JobPending) and event.reason != told:
            told = event.reason
            note(f"{event.id} is waiting: {event.reason}: {event.message}")


def _report(ending: Ending) -> int:
    """Says why it did not succeed, and returns the exit status."""
    result = getattr(ending, "result", None)
    result = result if isinstance(result, dict) else {}
    status = result.get("exit")
    has_status = isinstance(status, int) and 0 < status < 256
    if isinstance(ending, TaskFailed | JobFailed):
        cause = result.get("error") or (f"it exited with {status}" if has_status else ending.message)
        note(f"{ending.id} failed: {cause if ending.reason == 'FAILED' else f'{ending.reason}: {ending.message}'}")
    elif ending.reason != "FINISHED":
        note(f"{ending.id} was cancelled")
    elif status in (None, 0):
        return 0
    return status if isinstance(status, int) and has_status else 1
