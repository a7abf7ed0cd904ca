"""Writing journal entries, so that the writer's ledger stays what a follower's would be."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from allotd import __version__
from allotd.journal import frames
from allotd.journal.entries import AnyEntry, Barrier, Catalogue, Cursor
from allotd.runtime.log import INPUTS, Log, LogError, Span, Writer
from allotd.runtime.reading import open_tape
from allotd.runtime.recovery import Replica
from allotd.runtime.settings import Settings


class Scribe:
    def __init__(self, writer: Writer, replica: Replica, settings: Settings) -> None:
        self.writer, self._ledger, self._settings = writer, replica.ledger, settings
        self.wrote_at = asyncio.get_running_loop().time()

    async def write(self, entry: AnyEntry, events: Sequence[bytes] = (), payload: bytes | None = None) -> None:
        """Commit an entry with its events. `payload` is the entry, if it has been encoded already."""
        payload = payload or frames.encode_entry(entry)
        catalogue = self._ledger.position if isinstance(entry, Catalogue) else self._ledger.catalogue
        chunks = frames.cut(payload, catalogue, self._settings.chunk_bytes)
        spans = await self.writer.commit({"events": events, "journal": chunks})
        self._ledger.apply(entry, len(payload), spans["journal"].end)
        self.wrote_at = asyncio.get_running_loop().time()

    async def write_parts(self, parts: Sequence[bytes]) -> Span:
        """Commit some of a snapshot."""
        chunks = [chunk for part in parts for chunk in frames.cut(part, chunk_bytes=self._settings.chunk_bytes)]
        return (await self.writer.commit({"snapshots": chunks}))["snapshots"]


@asynccontextmanager
async def take_the_lead(
    log: Log, replica: Replica, settings: Settings, nonce: str, plugins: dict[str, str]
) -> AsyncIterator[Scribe]:
    """Fence all others, commit a barrier, and apply the journal up to it.

    Whatever an earlier leader committed is before the barrier, and it can commit nothing more. So this is safe at any
    time, even for a worker that was paused on its way here and now fences the rightful leader.
    """
    spans = await log.spans(INPUTS)
    starts = [Cursor(topic, at, span.start) for topic in INPUTS for (name, at), span in spans.items() if name == topic]
    barrier = Barrier(settings.clock(), settings.name, nonce, __version__, plugins, starts)
    writer = await log.writer()
    try:
        # Its catalogue is not stated: there may be a later one than this replica has seen.
        chunks = frames.cut(frames.encode_entry(barrier), chunk_bytes=settings.chunk_bytes)
        end = (await writer.commit({"journal": chunks}))["journal"].end
        async with open_tape(log, "journal", replica.ledger.position) as tape:
            async for stored in tape.entries(end):
                replica.apply(stored)
        if replica.ledger.leader != barrier or replica.ledger.position != end:
            raise LogError(f"{log.name('journal')} does not hold the barrier that was committed to it")
        yield Scribe(writer, replica, settings)
    finally:
        await writer.close()
