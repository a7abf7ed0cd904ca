"""`allotd send`: write a file's messages to their topics, and report what the worker rejects."""

import tempfile
from array import array
from collections.abc import Iterable, Iterator, MutableSequence
from contextlib import AsyncExitStack
from typing import IO

import click

from allotd.cli.change.delivery import Delivery, NoLeaderError, Outgoing, await_topics, no_such_pool, open_answers
from allotd.cli.common.files import INPUT_FILE, source_name
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, say
from allotd.cli.common.sendable import SHOWN_FAULTS, WrongLines, fault_of
from allotd.cli.common.workloads import open_workload
from allotd.connection import CannotRunError, Connection, PoolTopic
from allotd.messages import wire
from allotd.messages.commands import ChangeConfig, SetTenant
from allotd.messages.decode import Decoder
from allotd.messages.events import MessageRejected
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import LogError, TenantTopic

_UNANSWERED = 3  # a status of its own, because the messages are stored and must not be sent again
_SPOOL_BYTES = 32 << 20

_Topic = tuple[str | None, PoolTopic]  # with its tenant


@click.command("send")
@click.argument("file", type=INPUT_FILE)
@click.option("--wait/--no-wait", default=True, help="Wait for the worker's answers, or only for Kafka.")
@connection_options()
def command(file: str, wait: bool, connection: Connection) -> None:
    """Write the messages of FILE (- for standard input) to their topics, in order, and wait for the worker's answers.

    A line with a "tenant" goes to that tenant's topic. The whole file is checked first, and if any line is wrong,
    nothing is sent. The exit status is 1 then, or if the worker rejects a message. It is 3 if the messages are stored
    in Kafka, but no worker has answered them.
    """
    line_numbers = array("q")
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        topics = _check(file, connection.tenant, spool, line_numbers)
        spool.seek(0)
        rejections = run_async(_send(connection, _unspooled(spool), topics, wait=wait))
    if rejections is None:
        raise click.exceptions.Exit(_UNANSWERED)
    for index in sorted(rejections)[:SHOWN_FAULTS]:
        say(f"{source_name(file)}:{line_numbers[index]}: {rejections[index].reason}: {rejections[index].message}")
    if rejections:
        say(f"the worker rejected {len(rejections):,} of {count(len(line_numbers), 'message')}")
        raise click.exceptions.Exit(1)


def _check(file: str, own_tenant: str | None, spool: IO[bytes], line_numbers: MutableSequence[int]) -> set[_Topic]:
    """Copy the file's messages, one to a line after its tenant, and return the topics that must exist already."""
    decoder = Decoder()
    topics: set[_Topic] = set()
    new_tenants: set[str | None] = set()  # whose topics the worker will make
    faults = WrongLines(file)
    with open_workload(file) as lines:
        for line in lines:
            if fault := fault_of(line, decoder, own_tenant):
                faults.report(line, fault)
            elif not faults.count:
                tenant = line.tenant or own_tenant
                if line.type in ("tenant.set", "config.change"):
                    new_tenants.update(_tenants_set_by(decoder.decode(line.value, None)))
                if tenant is None:
                    topics.add((None, wire.topic_of(line.type or "") or "tasks"))
                elif tenant not in new_tenants:
                    topics.add((tenant, "tasks"))
                line_numbers.append(line.number)
                spool.write(b"%s %s\n" % ((tenant or "").encode(), line.value))
    faults.exit_if_any()
    return topics


def _tenants_set_by(command: object) -> list[str]:
    parts = command.parts if isinstance(command, ChangeConfig) else [command]
    return [part.tenant.id for part in parts if isinstance(part, SetTenant)]


def _unspooled(spool: IO[bytes]) -> Iterator[Outgoing]:
    for line in spool:
        tenant, _, value = line[:-1].partition(b" ")
        yield Outgoing(tenant.decode() or None, value)


async def _send(
    connection: Connection, messages: Iterable[Outgoing], topics: set[_Topic], *, wait: bool
) -> dict[int, MessageRejected] | None:
    """The rejections, by the message's index; or None if the worker's answers were wanted and are not known."""
    rejections: dict[int, MessageRejected] = {}
    unanswered: Exception | None = None
    async with open_log(connection) as log, AsyncExitStack() as stack:
        for tenant, kind in sorted(topics, key=lambda topic: (topic[0] or "", topic[1])):
            if not await await_topics(log, [kind if tenant is None else TenantTopic(tenant, kind)]):
                raise CannotRunError(f"nothing was sent: {no_such_pool(connection.for_tenant(tenant))}")
        answers = None
        if wait and topics:
            try:
                answers = await stack.enter_async_context(open_answers(connection, log))
            except (CannotRunError, LogError) as error:
                unanswered = error
        delivery = Delivery(connection)
        await delivery.send(messages)
        say(f"sent {count(delivery.sent, 'message')} to pool {connection.pool}")
        if answers:
            try:
                rejections = await answers.rejections(delivery)
            except (CannotRunError, LogError) as error:
                unanswered = error
    if isinstance(unanswered, NoLeaderError):
        say(f"{unanswered}. The messages wait in Kafka until one does, so do not send them again")
    elif unanswered:
        say(f"the worker's answers are not known: {unanswered}. With --no-wait, they are not asked for")
    return None if unanswered else rejections
