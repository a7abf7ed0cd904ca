"""Writing journal entries, so that the writer's summary stays what a follower's would be."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from allotd import __version__
from allotd.journal import frames
from allotd.journal.entries import AnyEntry, Barrier, Catalogue, Cursor
from allotd.kafka.records import Writable
from allotd.runtime.leader.publishing import layout_notices
from allotd.runtime.log import INPUTS, ForTenants, Log, LogError, LogWriter, Orders, Span
from allotd.runtime.recovery.history import Replica
from allotd.runtime.recovery.reading import open_entries
from allotd.runtime.settings import Settings


class JournalWriter:
    def __init__(self, writer: LogWriter, replica: Replica, settings: Settings) -> None:
        self.writer = writer
        self._summary = replica.journal
        self._settings = settings
        self.wrote_at = asyncio.get_running_loop().time()

    async def write(
        self,
        entry: AnyEntry,
        events: Writable = (),
        payload: bytes | None = None,
        orders: Orders | None = None,
        tenants: ForTenants | None = None,
    ) -> None:
        """Commit an entry with its events and orders. `payload` is the entry, if it has been encoded already."""
        payload = payload or frames.encode_entry(entry)
        catalogue = self._summary.position if isinstance(entry, Catalogue) else self._summary.catalogue
        chunks = frames.cut(payload, catalogue, self._settings.chunk_bytes)
        spans = await self.writer.commit({"events": events, "journal": chunks}, orders, tenants)
        self._summary.apply(entry, len(payload), spans["journal"].end)
        self.wrote_at = asyncio.get_running_loop().time()

    async def write_parts(self, parts: Sequence[bytes]) -> Span:
        """Commit some of a snapshot."""
        chunks = [chunk for part in parts for chunk in frames.cut(part, chunk_bytes=self._settings.chunk_bytes)]
        return (await self.writer.commit({"snapshots": chunks}))["snapshots"]


@asynccontextmanager
async def take_the_lead(
    log: Log,
    replica: Replica,
    settings: Settings,
    nonce: str | None = None,
    plugins: dict[str, str] | None = None,
    *,
    importing: bool = False,
) -> AsyncIterator[JournalWriter]:
    """Fence all others, commit a barrier, and apply the journal up to it.

    Whatever an earlier leader committed is before the barrier, and it can commit nothing more. So this is safe at any
    time, even for a worker that was paused on its way here and now fences the rightful leader.
    """
    spans = await log.spans(INPUTS)
    starts = [Cursor(topic, at, span.start) for topic in INPUTS for (name, at), span in spans.items() if name == topic]
    nonce = nonce or settings.new_nonce()
    barrier = Barrier(settings.clock(), settings.name, nonce, __version__, plugins or {}, starts, importing)
    writer = await log.writer()
    try:
        # Its catalogue is not stated: there may be a later one than this replica has seen.
        chunks = frames.cut(frames.encode_entry(barrier), chunk_bytes=settings.chunk_bytes)
        end = (await writer.commit({"journal": chunks}, layout_notices(writer.order_partitions)))["journal"].end
        async with open_entries(log, "journal", replica.journal.position) as reader:
            async for stored in reader.entries(end):
                replica.apply(stored)
        if replica.journal.leader != barrier or replica.journal.position != end:
            raise LogError(f"{log.name('journal')} does not hold the barrier that was committed to it")
        yield JournalWriter(writer, replica, settings)
    finally:
        await writer.close()
