"""`allotd send`: write a file's messages to their topics, and report what the worker rejects."""

import tempfile
from array import array
from collections.abc import Iterable, MutableSequence
from contextlib import aclosing
from typing import IO

import click

from allotd.cli.change.delivery import Delivery, NoLeaderError, await_topics, follow_journal
from allotd.cli.common.files import INPUT_FILE, open_workload, source_name
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, say, warn
from allotd.cli.common.sendable import fault_of
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire
from allotd.messages.codes import Topic
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder
from allotd.runtime.kafka.log import KafkaLog, open_log
from allotd.runtime.log import JOURNAL, LogError

_SHOWN_FAULTS = 20
_SPOOL_BYTES = 32 << 20


@click.command("send")
@click.argument("file", type=INPUT_FILE)
@click.option("--wait/--no-wait", default=True, help="Wait for the worker's answers, or only for Kafka.")
@connection_options()
def command(file: str, wait: bool, connection: Connection) -> None:
    """Write the messages of FILE (- for standard input) to their topics, in order, and wait for the worker's answers.

    The whole file is checked first, and if any line is wrong, nothing is sent. The exit status is 1 then, or if the
    worker rejects a message.
    """
    line_numbers = array("q")
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        topics = _check(file, spool, line_numbers)
        spool.seek(0)
        rejections = run_async(_send(connection, (line[:-1] for line in spool), topics, wait=wait))
    for index in sorted(rejections)[:_SHOWN_FAULTS]:
        say(f"{source_name(file)}:{line_numbers[index]}: {rejections[index].reason}: {rejections[index].message}")
    if rejections:
        say(f"the worker rejected {len(rejections):,} of {count(len(line_numbers), 'message')}")
        raise click.exceptions.Exit(1)


def _check(file: str, spool: IO[bytes], line_numbers: MutableSequence[int]) -> set[Topic]:
    """Copy the file's messages, one to a line, and return their topics."""
    decoder, topics, faults = Decoder(), set[Topic | None](), 0
    with open_workload(file) as lines:
        for line in lines:
            if fault := fault_of(line, decoder):
                faults += 1
                if faults <= _SHOWN_FAULTS:
                    say(f"{source_name(file)}:{line.number}: {fault}")
            elif not faults:
                topics.add(wire.topic_of(line.type or ""))
                line_numbers.append(line.number)
                spool.write(line.value + b"\n")
    if faults:
        say(f"nothing was sent: {faults:,} line{' is' if faults == 1 else 's are'} wrong")
        raise click.exceptions.Exit(1)
    return set(filter(None, topics))


async def _send(
    connection: Connection, values: Iterable[bytes], topics: set[Topic], *, wait: bool
) -> dict[int, Rejection]:
    async with open_log(connection) as log:
        if topics and not await await_topics(log, sorted(topics)):
            raise CannotRunError(
                f"nothing was sent: there is no pool {connection.pool!r} at {connection.brokers}, and no worker leads "
                "one. Check --pool. A new pool is made by `allotd run` or `allotd topics --create`"
            )
        delivery = Delivery()
        unanswered: Exception | None = None
        try:
            start = await _journal_end(log) if wait and topics else None
        except CannotRunError as error:
            start, unanswered = None, error
        await delivery.send(connection, values)
        say(f"sent {count(delivery.sent, 'message')} to pool {connection.pool}")
        # The messages are stored, so nothing from here on may look like a reason to send them again.
        if start is not None:
            try:
                async with aclosing(follow_journal(log, start)) as entries:
                    await delivery.await_answers(entries)
            except (CannotRunError, LogError) as error:
                unanswered = error
    if isinstance(unanswered, NoLeaderError):
        warn(f"{unanswered}. The messages wait in Kafka until one does")
    elif unanswered:
        warn(f"the worker's answers are not known: {unanswered}")
    return delivery.rejections


async def _journal_end(log: KafkaLog) -> int:
    if not await await_topics(log, ["journal"]):
        raise NoLeaderError(log)
    return (await log.ends(["journal"]))[JOURNAL]
