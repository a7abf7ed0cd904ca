"""`allotd tail`: follow a pool's events."""

import asyncio
import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import get_args

import click
import msgspec

from allotd.cli.common.files import Output
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.connection import CannotRunError, Connection
from allotd.logs import logger
from allotd.messages.decode import UNREADABLE
from allotd.messages.events import AnyEvent
from allotd.messages.wire import type_of
from allotd.messages.work import is_named, job_of
from allotd.runtime.kafka.log import KafkaLog, open_log
from allotd.runtime.log import EVENTS, LogError
from allotd.runtime.log.seeking import offset_before

_RETRY_SECONDS = 0.5
_TRIES_WITHOUT_FOLLOWING = 3
_EVENT_TYPES = [type_of(event) for event in get_args(AnyEvent)]
_FAMILIES = dict.fromkeys(name.partition(".")[0] for name in _EVENT_TYPES)


@click.command("tail")
@connection_options()
@click.option("--from-seq", type=click.IntRange(min=1), default=1, metavar="SEQ", help="Leave out earlier events.")
@click.option("--new", is_flag=True, help="Leave out the events so far.")
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after the last one so far.")
@click.option("--id", "ids", multiple=True, help="Only events about this task, job or array, or on this host.")
@click.option("--group", "groups", multiple=True, type=GROUP, help="Only events about its work, subgroups included.")
@click.option(
    "--type",
    "types",
    multiple=True,
    type=click.Choice([*_EVENT_TYPES, *_FAMILIES]),
    metavar="TYPE",
    help="Only events of this type, such as task.evicted, or of a family, such as job.",
)
def command(
    connection: Connection,
    from_seq: int,
    new: bool,
    follow: bool,
    ids: tuple[str, ...],
    groups: tuple[str, ...],
    types: tuple[str, ...],
) -> None:
    """Print a pool's events as JSON Lines, from the oldest that is kept, and go on as more come.

    --id, --group and --type may each be repeated. An event must match one value of each that is given.
    """
    wanted = EventFilter(from_seq, ids, groups, types)
    with Output() as output, contextlib.suppress(KeyboardInterrupt):
        run_async(_tail(connection, wanted, output, new=new, follow=follow))


class _Headline(msgspec.Struct):
    type: str
    seq: int
    id: str = ""
    group: str = ""
    job: str = ""
    host: str = ""


class EventFilter:
    def __init__(self, from_seq: int, ids: Sequence[str], groups: Sequence[str], types: Sequence[str]) -> None:
        self._from_seq = from_seq
        self._ids = set(ids)
        self._types = set(types)
        self._group_prefixes = tuple(f"{group}/" for group in groups)
        self._live_in_groups: set[str] = set()
        self._read = msgspec.json.Decoder(_Headline).decode
        # An event that matches an id has a string which starts with it. That is far quicker to find than to decode.
        beginnings = (json.dumps(id, ensure_ascii=False).removesuffix('"').encode(errors="replace") for id in ids)
        self._may_have_id = re.compile(b"|".join(map(re.escape, beginnings))).search

    @property
    def first_seq_needed(self) -> int:
        """Only earlier events tell whose work some are about."""
        return 1 if self._group_prefixes else self._from_seq

    def keep(self, values: list[bytes | None]) -> Iterator[bytes]:
        events = filter(None, values)
        if self._from_seq == 1 and not (self._ids or self._group_prefixes or self._types):
            return events
        if self._ids and not self._group_prefixes:
            events = filter(self._may_have_id, events)
        return filter(self._matches, events)

    def _matches(self, value: bytes) -> bool:
        try:
            event = self._read(value)
        except UNREADABLE:
            return False  # no worker wrote it
        return (
            (not self._group_prefixes or self._is_in_groups(event))
            and event.seq >= self._from_seq
            and (not self._types or not self._types.isdisjoint((event.type, event.type.partition(".")[0])))
            and (not self._ids or event.host in self._ids or event.job in self._ids or is_named(event.id, self._ids))
        )

    def _is_in_groups(self, event: _Headline) -> bool:
        """An event that does not name its group goes by the earlier ones about the same work."""
        live = self._live_in_groups
        if not event.group:
            matches = event.type.startswith(("task.", "job.")) and not live.isdisjoint((event.id, _job_of(event)))
        elif matches := f"{event.group}/".startswith(self._group_prefixes):
            live.add(event.job or event.id)
        if event.type.endswith((".released", ".failed", ".ended")):
            live.discard(event.id)
        return matches


def _job_of(event: _Headline) -> str:
    """Not every event of a job's task names the job."""
    return event.job or job_of(event.id) or ""


async def _tail(connection: Connection, wanted: EventFilter, output: Output, *, new: bool, follow: bool) -> None:
    async with open_log(connection) as log:
        existed = await _await_topic(log, follow=follow)
        end = (await log.ends(["events"]))[EVENTS]
        position = end if new and existed else await offset_before(log, wanted.first_seq_needed - 1)
        stop, failures = math.inf if follow else end, 0
        while position < stop:
            try:
                await _check_position(log, position)
                reader = await log.reader("events", {0: position})
                try:
                    while position < stop:
                        for stretch in await reader.read(1):
                            output.write(b"".join(event + b"\n" for event in wanted.keep(stretch.values)))
                            output.flush()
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
