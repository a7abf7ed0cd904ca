"""`allotd tail`: follow a pool's events."""

import asyncio
import contextlib
import math

import click
import structlog

from allotd.cli.files import Output
from allotd.cli.options import connection_options, run_async
from allotd.connection import CannotRunError, Connection
from allotd.messages.events import seq_of
from allotd.runtime.kafka.log import KafkaLog, open_log
from allotd.runtime.log import EVENTS, LogError

logger = structlog.get_logger()

_RETRY_SECONDS = 0.5
_TRIES_WITHOUT_FOLLOWING = 3


@click.command("tail")
@connection_options()
@click.option("--from-seq", type=click.IntRange(min=1), default=1, metavar="SEQ", help="Leave out earlier events.")
@click.option("--new", is_flag=True, help="Leave out the events so far.")
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after the last one so far.")
def command(connection: Connection, from_seq: int, new: bool, follow: bool) -> None:
    """Print a pool's events as JSON Lines, from the oldest that is kept, and go on as more come."""
    with Output() as output, contextlib.suppress(KeyboardInterrupt):
        run_async(_tail(connection, _Printer(output, from_seq), new=new, follow=follow))


class _Printer:
    def __init__(self, output: Output, from_seq: int) -> None:
        self._output, self._from_seq = output, from_seq

    def show(self, values: list[bytes | None]) -> None:
        events = [value for value in values if value]
        if self._from_seq > 1:
            events = [event for event in events if seq_of(event) >= self._from_seq]
        self._output.write(b"".join(event + b"\n" for event in events))
        self._output.flush()


async def _tail(connection: Connection, printer: _Printer, *, new: bool, follow: bool) -> None:
    async with open_log(connection) as log:
        existed = await _await_topic(log, follow=follow)
        end = (await log.ends(["events"]))[EVENTS]
        position = end if new and existed else (await log.spans(["events"]))[EVENTS].start
        stop, failures = math.inf if follow else end, 0
        while position < stop:
            try:
                await _check_position(log, position)
                reader = await log.reader("events", {0: position})
                try:
                    while position < stop:
                        for stretch in await reader.read(1):
                            printer.show(stretch.values)
                            position, failures = stretch.next, 0
                finally:
                    await reader.close()
            except LogError as error:
                failures += 1
                if not follow and failures == _TRIES_WITHOUT_FOLLOWING:
                    raise
                if failures == 1:
                    logger.warning("trying again", cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)


async def _await_topic(log: KafkaLog, *, follow: bool) -> bool:
    """Whether it was there from the first."""
    name = log.name("events")
    if await log.admin.existing([name]):
        return True
    if not follow:
        raise CannotRunError(f"there is no topic {name}: has this pool ever had a worker?")
    logger.info("waiting for a worker to create the pool", topic=name)
    while not await log.admin.existing([name]):
        await asyncio.sleep(_RETRY_SECONDS)
    return False


async def _check_position(log: KafkaLog, position: int) -> None:
    span = (await log.spans(["events"]))[EVENTS]
    if not span.start <= position <= span.end:
        raise CannotRunError(f"{log.name('events')} no longer holds offset {position}: events that were due are gone")
