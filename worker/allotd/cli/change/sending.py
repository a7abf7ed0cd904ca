"""Hands submitted work to the pool, and waits until the worker has accepted it."""

import asyncio
import shlex

import click

from allotd.cli.change.building import Work
from allotd.cli.change.prospects import tell_if_hopeless
from allotd.cli.common.console import Console
from allotd.client import Client, Connection, RejectedError, Submission
from allotd.messages.checks import printable
from allotd.messages.events import JobFailed, TaskFailed


async def submit(connection: Connection, work: Work, twin: Work, console: Console) -> None:
    async with Client(connection) as client:
        submission = await accepted(client, work, twin, console, attach=False)
        event = submission.latest
        if isinstance(event, TaskFailed | JobFailed):
            console.note(f"{event.id} has failed already: {event.reason}: {event.message}")
        await tell_if_hopeless(connection, event, console)


async def accepted(client: Client, work: Work, twin: Work, console: Console, *, attach: bool) -> Submission:
    """`twin` differs only in how much output it keeps, so to the user it is the same submission."""
    patience = asyncio.get_running_loop().call_later(10, console.note, "no answer yet: does the pool have a worker?")
    try:
        submission = await _submit_either(client, work, twin, attach=attach)
    except RejectedError as error:
        if error.reason == "DUPLICATE_ID" and error.state == "ended" and not attach:
            raise ended_already(work.id) from None
        raise
    finally:
        patience.cancel()
    if submission.had_past and not attach:
        console.note(f"{work.id} was submitted before, and is still {submission.state}, so nothing new was submitted")
    return submission


def ended_already(id: str) -> click.ClickException:
    rerun = f"`allotd rerun {shlex.quote(id)}` runs that work again, and --attach gives its old result"
    return click.ClickException(printable(f"nothing was submitted: {id} has ended. Give another --id or none; {rerun}"))


async def _submit_either(client: Client, work: Work, twin: Work, *, attach: bool) -> Submission:
    try:
        return await client.submit(work, attach=attach)
    except RejectedError as error:
        if error.reason != "DUPLICATE_ID" or (error.state == "ended" and not attach):
            raise
        return await client.submit(twin, attach=attach)
