"""`allotd send`: write a file's messages to their topics."""

import tempfile
from collections.abc import Iterator
from typing import IO

import click
import msgspec

from allotd.analysis.workload import FILE_ONLY, Line
from allotd.cli.files import open_workload, source_name
from allotd.cli.options import connection_options, run_async
from allotd.connection import CannotRunError, Connection, partition_key
from allotd.messages import wire
from allotd.messages.codes import Topic
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder
from allotd.runtime.kafka.log import open_log
from allotd.runtime.kafka.sending import MESSAGE_BYTES, OutgoingMessage, send_in_order
from allotd.runtime.log import LogError
from allotd.runtime.recovery.gaps import ensure_topics

_SHOWN_FAULTS = 20
_SPOOL_BYTES = 32 << 20


class _Subject(msgspec.Struct):
    """The fields that a key is made of."""

    type: str
    id: object = None
    group: object = None
    host: object = None


@click.command("send")
@click.argument("file")
@connection_options()
def command(file: str, connection: Connection) -> None:
    """Write the messages of FILE (- for standard input) to their topics, in order, at once.

    The whole file is checked first: if any line is wrong, nothing is sent and the exit status is 1.
    """
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        topics = _check(file, spool)
        spool.seek(0)
        count = run_async(_send(connection, _unspool(spool), topics))
    click.echo(f"sent {count:,} message{'' if count == 1 else 's'} to pool {connection.pool}", err=True)


def _check(file: str, spool: IO[bytes]) -> set[Topic | None]:
    """Copy the file's messages, one to a line, and return their topics."""
    decoder, topics, faults = Decoder(), set(), 0
    with open_workload(file) as lines:
        for line in lines:
            if fault := fault_of(line, decoder):
                faults += 1
                if faults <= _SHOWN_FAULTS:
                    click.echo(f"{source_name(file)}:{line.number}: {fault}", err=True)
            elif not faults:
                topics.add(wire.topic_of(line.type or ""))
                spool.write(line.value + b"\n")
    if faults:
        click.echo(f"nothing was sent: {faults:,} line{' is' if faults == 1 else 's are'} wrong", err=True)
        raise click.exceptions.Exit(1)
    return topics


def fault_of(line: Line, decoder: Decoder) -> str | None:
    """Why this line cannot be sent, if it cannot."""
    if line.duration is not None:
        return "`duration` is only for simulation; in a live pool, an executor sends task.finish"
    if line.type in FILE_ONLY:
        return f"a line of type {line.type} is only for simulation"
    if len(line.value) > MESSAGE_BYTES:
        return f"TOO_LARGE: the message has {len(line.value):,} bytes, and a broker takes {MESSAGE_BYTES:,}"
    verdict = line.verdict or decoder.decode(line.value, None)
    return f"{verdict.reason}: {verdict.message}" if isinstance(verdict, Rejection) else None


def _unspool(spool: IO[bytes]) -> Iterator[OutgoingMessage]:
    read_subject = msgspec.json.Decoder(_Subject).decode
    for line in spool:
        value = line[:-1]
        subject = read_subject(value)
        topic = wire.topic_of(subject.type)
        assert topic
        yield OutgoingMessage(topic, partition_key(msgspec.structs.asdict(subject)), value)


async def _send(connection: Connection, messages: Iterator[OutgoingMessage], topics: set[Topic | None]) -> int:
    async with open_log(connection) as log:
        # Only if it must: a producer may have no right to ask about the pool's other topics.
        names = [log.name(topic) for topic in topics if topic]
        if names and await log.admin.existing(names) != names:
            await ensure_topics(log, may_create=True)
    counts: list[int] = []
    try:
        await send_in_order(connection, messages, lambda places: counts.append(len(places)))
    except (CannotRunError, LogError) as error:
        if not counts:
            raise
        raise CannotRunError(f"{error}; the first {sum(counts):,} messages were sent, and perhaps some more") from None
    return sum(counts)
