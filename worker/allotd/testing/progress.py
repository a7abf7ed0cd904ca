"""How far a pool's worker has read, by its journal."""

import asyncio
import time
from collections.abc import Callable

from allotd.client.reader import TopicReader
from allotd.connection import Connection
from allotd.journal.entries import Beat, Round
from allotd.messages.commands import ChangeConfig, DeleteTenant, SetTenant
from allotd.messages.decode import Decoder
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import INPUTS, JOURNAL, Log, Partition, TenantTopic, kind_of
from allotd.runtime.recovery.reading import open_entries

_POLL_SECONDS = 0.05
_BUSY_SECONDS = 3  # under steady traffic, the worker never falls idle


class ReadingProgress:
    def __init__(self) -> None:
        self._position = 0
        self._cursors: dict[Partition, int] = {}
        self._idle = False

    async def wait(self, connection: Connection, worth_waiting: Callable[[], bool]) -> None:
        """Until the worker has read all that the inputs hold now, and has nothing more to place."""
        async with open_log(connection) as log:
            while worth_waiting() and await log.missing():
                await asyncio.sleep(_POLL_SECONDS)
            ends = await _ends_of_inputs(connection, log) if worth_waiting() else {}
            for partition, end in ends.items():
                await self._read_journal(log)
                while worth_waiting() and await self._has_unread(connection, partition, end):
                    await self._read_journal(log, after=_POLL_SECONDS)
            give_up = time.monotonic() + _BUSY_SECONDS
            while worth_waiting() and not self._idle and time.monotonic() < give_up:
                await self._read_journal(log, after=_POLL_SECONDS)

    async def _has_unread(self, connection: Connection, partition: Partition, end: int) -> bool:
        if (cursor := self._cursors.get(partition, 0)) >= end:
            return False
        topic, index = partition
        owner = connection.for_tenant(topic.tenant) if isinstance(topic, TenantTopic) else connection
        # A producer's transactions leave offsets unused.
        async with TopicReader(owner, kind_of(topic), index) as reader:
            return bool((await reader.between(max(cursor, reader.start), end, enough=1)).offsets)

    async def _read_journal(self, log: Log, after: float = 0) -> None:
        await asyncio.sleep(after)
        start, end = (await log.spans(["journal"]))[JOURNAL].start, (await log.ends(["journal"]))[JOURNAL]
        if end > self._position:
            async with open_entries(log, "journal", max(start, self._position)) as reader:
                async for stored in reader.entries(end):
                    if isinstance(stored.entry, Round):
                        for at in stored.entry.cursors:
                            topic = at.topic if at.tenant is None else TenantTopic(at.tenant, at.topic)
                            self._cursors[topic, at.partition] = at.next
                    self._idle, self._position = isinstance(stored.entry, Beat), stored.end


async def _ends_of_inputs(connection: Connection, log: Log) -> dict[Partition, int]:
    """Those of the pool, and of each tenant that has been set and not deleted."""
    ends = await log.ends(INPUTS)
    tenants = set()
    for index in [index for (topic, index), end in ends.items() if topic == "quotas" and end > 0]:
        async with TopicReader(connection, "quotas", index) as reader:
            records = await reader.between(reader.start, reader.end)
        decoded = Decoder().decode_all(records.values, "quotas")
        for command in [part for each in decoded for part in (each.parts if type(each) is ChangeConfig else [each])]:
            if isinstance(command, SetTenant):
                tenants.add(command.tenant.id)
            elif isinstance(command, DeleteTenant):
                tenants.discard(command.id)
    for tenant in sorted(tenants):
        if await log.partitions(TenantTopic(tenant, "tasks")):
            ends |= await log.ends([TenantTopic(tenant, "tasks")])
    return ends
