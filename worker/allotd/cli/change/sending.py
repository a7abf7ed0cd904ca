"""Hands submitted work to the pool, and waits until the worker has accepted it."""

import asyncio
import shlex

import click

from allotd.cli.change.arrays import ArraySubmit, send_the_rest
from allotd.cli.change.building import Work
from allotd.cli.change.prospects import tell_if_hopeless
from allotd.cli.common.console import Console
from allotd.cli.common.printing import count
from allotd.client import Client, Connection, RejectedError, Submission
from allotd.messages.checks import printable
from allotd.messages.events import JobFailed, TaskFailed

Sendable = Work | ArraySubmit


async def submit(connection: Connection, work: Sendable, twin: Sendable, console: Console) -> None:
    async with Client(connection) as client:
        event = (await accepted(client, work, twin, console, attach=False)).latest
        if isinstance(event, TaskFailed | JobFailed):
            console.note(f"{event.id} has failed already: {event.reason}: {event.message}")
        await tell_if_hopeless(connection, event, console, work.id)


async def accepted(client: Client, work: Sendable, twin: Sendable, console: Console, *, attach: bool) -> Submission:
    """`twin` differs only in how much output it keeps, so to the user it is the same submission.

    For an array, this returns its first task.
    """
    if isinstance(work, ArraySubmit):
        assert isinstance(twin, ArraySubmit)
        return await _array_accepted(client, work, twin, console, attach=attach)
    assert not isinstance(twin, ArraySubmit)
    try:
        submission, _ = await _submit_either(client, work, twin, console, attach=attach)
    except RejectedError as error:
        if error.reason == "DUPLICATE_ID" and error.state == "ended" and not attach:
            raise _ended_already(work.id) from None
        raise
    if submission.had_past and not attach:
        console.note(f"{work.id} was submitted before, and is still {submission.state}, so nothing new was submitted")
    return submission


async def _array_accepted(
    client: Client, array: ArraySubmit, twin: ArraySubmit, console: Console, *, attach: bool
) -> Submission:
    try:
        # Its first task may have ended while the array lives.
        first, as_twin = await _submit_either(client, array.first, twin.first, console, attach=True)
    except RejectedError as error:
        if error.reason != "DUPLICATE_ID":
            raise
        if not attach and await _has_ended(client, array.id):
            raise _ended_already(array.id) from None
        raise RejectedError(error.reason, f"the id {array.id} is taken by other work: {error.message}") from None
    if first.had_past and await _has_ended(client, array.id):
        if attach:
            return first
        raise _ended_already(array.id)

    new_tasks = await send_the_rest(client.connection, twin if as_twin else array)
    if first.had_past and new_tasks:
        console.note(f"{array.id} was submitted before, and now has the {count(new_tasks, 'task')} that were missing")
    elif first.had_past and not attach:
        console.note(f"{array.id} was submitted before, and has not ended, so nothing new was submitted")
    return first


async def _has_ended(client: Client, array_id: str) -> bool:
    array = await client.get_array(array_id)
    return array is not None and array.state == "ended"


def _ended_already(id: str) -> click.ClickException:
    rerun = f"`allotd rerun {shlex.quote(id)}` runs that work again, and --attach gives its old result"
    return click.ClickException(printable(f"nothing was submitted: {id} has ended. Give another --id or none; {rerun}"))


async def _submit_either(
    client: Client, work: Work, twin: Work, console: Console, *, attach: bool
) -> tuple[Submission, bool]:
    """Also returns whether it is the twin that the pool has."""
    patience = asyncio.get_running_loop().call_later(10, console.note, "no answer yet: does the pool have a worker?")
    try:
        return await client.submit(work, attach=attach), False
    except RejectedError as error:
        if error.reason != "DUPLICATE_ID" or (error.state == "ended" and not attach):
            raise
        return await client.submit(twin, attach=attach), True
    finally:
        patience.cancel()
