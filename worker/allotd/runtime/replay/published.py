"""The events topic, read in step with the journal."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from allotd.analysis.replay.verification import Published
from allotd.messages.events import seq_of
from allotd.runtime.log import EVENTS, Log, LogError, LogReader
from allotd.runtime.log.seeking import offset_before

_STALL_SECONDS = 20
_MARKER_SECONDS = 2  # a commit can become readable in the journal a little sooner than here


class EventsTopic:
    """Only its oldest events may be gone. After the first that it has, whatever is amiss is a difference."""

    def __init__(self, log: Log, reader: LogReader, position: int, seq: int) -> None:
        self._log, self._reader, self._position, self._end = log, reader, position, position
        self._seq = seq  # of the last event that has been asked for
        self._waiting: deque[bytes] = deque()
        self._first: float | None = None  # the seq of the first that it has, of those wanted

    async def through(self, seq: int) -> Published:
        """The next round's events, the last of which has this seq."""
        if seq <= self._seq:
            return Published([], 0)
        if self._first is None:
            self._first = await self._find_first()
        wanted = seq - self._seq
        gone, self._seq = int(min(max(self._first - self._seq - 1, 0), wanted)), seq
        while len(self._waiting) < wanted - gone and await self._fetch():
            pass
        return Published([self._waiting.popleft() for _ in range(min(wanted - gone, len(self._waiting)))], gone)

    async def _find_first(self) -> float:
        has_earlier = False
        while self._waiting or await self._fetch():
            while self._waiting:
                if (seq := seq_of(self._waiting[0])) > self._seq:
                    return self._seq + 1 if has_earlier else seq
                has_earlier |= seq > 0
                self._waiting.popleft()
        return self._seq + 1 if has_earlier else math.inf

    async def _fetch(self) -> bool:
        """False at the topic's end."""
        deadline = asyncio.get_running_loop().time() + _MARKER_SECONDS
        while self._position >= self._end:
            self._end = (await self._log.ends(["events"]))[EVENTS]
            if self._position >= self._end:
                if asyncio.get_running_loop().time() > deadline:
                    return False
                await asyncio.sleep(0.1)
        stretches = await self._reader.read(_STALL_SECONDS)
        if not stretches:
            raise LogError(f"{self._log.name('events')} gave nothing at offset {self._position} for {_STALL_SECONDS} s")
        for stretch in stretches:
            self._waiting.extend(value or b"" for value in stretch.values)
            self._position = stretch.next
        return True


@asynccontextmanager
async def open_events(log: Log, after: int) -> AsyncIterator[EventsTopic | None]:
    """From the event after this seq. None if the topic is gone."""
    if "events" in await log.missing():
        yield None
        return
    position = await offset_before(log, after)
    reader = await log.reader("events", {0: position})
    try:
        yield EventsTopic(log, reader, position, after)
    finally:
        await reader.close()
