"""Hands submitted work to the pool, and waits until the worker has accepted it."""

import asyncio

from allotd.cli.change.building import Work
from allotd.cli.common.console import Console
from allotd.client import Client, Connection, RejectedError, Submission


async def submit(connection: Connection, work: Work, twin: Work, console: Console) -> None:
    async with Client(connection) as client:
        await accepted(client, work, twin, console)


async def accepted(client: Client, work: Work, twin: Work, console: Console) -> Submission:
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
