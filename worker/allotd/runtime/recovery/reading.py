"""Reading the journal and the snapshots back. Nothing here writes."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal, NamedTuple

import msgspec

from allotd.connection import CannotRunError
from allotd.journal import frames
from allotd.journal.entries import AnyEntry, Catalogue, Snapshot
from allotd.runtime.log import Log, LogError, LogReader, Span

Framed = Literal["journal", "snapshots"]

_STALL_SECONDS = 20


class UnreadableError(CannotRunError):
    """What a pool stored is damaged or gone."""


class Stored(NamedTuple):
    entry: AnyEntry
    size: int  # before compression
    end: int  # the offset after its last record


class EntryReader:
    """One topic, read onward from an offset. Each method stops at `end`, and a later call goes on from there."""

    def __init__(self, reader: LogReader, name: str, start: int) -> None:
        self._reader = reader
        self._name = name
        self._fetched = start
        self._waiting: deque[tuple[int, bytes | None]] = deque()
        self._joiner = frames.Joiner()

    async def records(self, end: int) -> AsyncIterator[tuple[int, bytes]]:
        while True:
            while self._waiting and self._waiting[0][0] < end:
                offset, value = self._waiting.popleft()
                yield offset, value or b""
            if self._fetched >= end:
                return
            stretches = await self._reader.read(_STALL_SECONDS)
            if not stretches:
                raise LogError(f"{self._name} gave nothing at offset {self._fetched} for {_STALL_SECONDS} s")
            for stretch in stretches:
                self._waiting.extend(zip(stretch.offsets, stretch.values, strict=True))
                self._fetched = stretch.next

    async def payloads(self, end: int) -> AsyncIterator[tuple[bytes, int]]:
        """Each whole payload, and the offset after it."""
        async for offset, record in self.records(end):
            with self.checking(offset):
                payload = self._joiner.add(record)
            if payload is not None:
                yield payload, offset + 1
                await asyncio.sleep(0)  # one fetch may hold seconds of work

    async def entries(self, end: int) -> AsyncIterator[Stored]:
        async for payload, after in self.payloads(end):
            with self.checking(after - 1):
                entry = frames.decode_entry(payload)
            yield Stored(entry, len(payload), after)

    @contextmanager
    def checking(self, offset: int) -> Iterator[None]:
        try:
            yield
        except frames.DamagedError as error:
            raise UnreadableError(f"{self._name} is damaged at offset {offset}: {error}") from None
        except frames.NewerFormatError as error:
            raise CannotRunError(f"{self._name} has {error}, at offset {offset}: run a later allotd") from None
        except msgspec.ValidationError as error:
            # Its checksum was right, so it is as some release meant it.
            unknown = f"what this release does not know ({error})"
            raise CannotRunError(f"{self._name} has {unknown}, at offset {offset}: run a later allotd") from None


@asynccontextmanager
async def open_entries(log: Log, topic: Framed, start: int) -> AsyncIterator[EntryReader]:
    reader = await log.reader(topic, {0: start})
    try:
        yield EntryReader(reader, log.name(topic), start)
    finally:
        await reader.close()


async def kept_snapshots(log: Log, journal: Span) -> list[Snapshot]:
    """The snapshots that count, oldest first. The journal's last records say where they are listed."""
    position = await _find_catalogue(log, journal)
    if position < journal.start:
        return []
    async with open_entries(log, "journal", position) as reader:
        async for stored in reader.entries(journal.end):
            if isinstance(stored.entry, Catalogue):
                return stored.entry.snapshots
    return []


async def _find_catalogue(log: Log, journal: Span) -> int:
    end = journal.end
    window = 8
    found = frames.NOT_STATED
    while end > journal.start and found == frames.NOT_STATED:
        start = max(journal.start, end - window)
        async with open_entries(log, "journal", start) as reader:
            async for offset, record in reader.records(end):
                with reader.checking(offset):
                    header = frames.header_of(record)
                if header and header.catalogue != frames.NOT_STATED:
                    found = header.catalogue
        end = start
        window = window * 8
    return found
