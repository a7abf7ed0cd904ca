"""Keeps a provisioner told of what the pool wants. The events only say when it is worth asking again."""

import asyncio
import contextlib

from allotd.answers.questions import AskMachines, RefusedError
from allotd.client.asking import Asker, NoAnswerError
from allotd.client.errors import EventsGoneError
from allotd.client.reader import EventReader
from allotd.client.writer import MessageWriter
from allotd.connection import Connection
from allotd.logs import logger
from allotd.messages import wire
from allotd.provisioner.provisioner import Commands, Provisioner

_LEAST_GAP_SECONDS = 1.0  # between two questions, each of which costs the leader a little
_LONGEST_GAP_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_MARKS = (b'"host.wanted"', b'"host.unwanted"')


async def provision(connection: Connection, commands: Commands, told_to_stop: asyncio.Event) -> None:
    """Returns once it has been told to stop, and the commands that ran then have ended."""
    has_news = asyncio.Event()
    try:
        async with MessageWriter(connection) as writer, asyncio.TaskGroup() as tasks:

            async def report(message: wire.ProvisionersReport) -> None:
                await writer.write(writer.record(message))

            provisioner = Provisioner(commands, report, tasks)
            watching = tasks.create_task(_watch_events(connection, has_news))
            asking = tasks.create_task(_keep_asking(connection, provisioner, has_news))
            await told_to_stop.wait()
            watching.cancel()
            asking.cancel()
            provisioner.leave()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _watch_events(connection: Connection, has_news: asyncio.Event) -> None:
    while True:
        with contextlib.suppress(EventsGoneError):
            async with EventReader(connection) as reader:
                has_news.set()  # something may have come before the reader was open
                while True:
                    records = await reader.poll()
                    not_of_work = (value for key, value in zip(records.keys, records.values, strict=True) if not key)
                    if any(mark in value for value in not_of_work if value for mark in _MARKS):
                        has_news.set()


async def _keep_asking(connection: Connection, provisioner: Provisioner, has_news: asyncio.Event) -> None:
    while True:
        try:
            async with Asker(connection) as asker:
                await _follow(asker, provisioner, has_news)
        except (NoAnswerError, RefusedError) as error:
            logger.warning("the pool does not say which machines it wants; asking again", cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)


async def _follow(asker: Asker, provisioner: Provisioner, has_news: asyncio.Event) -> None:
    is_first = True
    while True:
        has_news.clear()
        answer = await asker.ask(AskMachines())
        if is_first:
            logger.info("ready")
            is_first = False
        provisioner.follow(answer.found, answer.now)
        await asyncio.sleep(_LEAST_GAP_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(has_news.wait(), _LONGEST_GAP_SECONDS)
