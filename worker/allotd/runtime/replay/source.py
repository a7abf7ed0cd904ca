"""Where a history comes from, and a live pool's journal as one such source."""

import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple, Protocol

from allotd.analysis.progress import Progress
from allotd.analysis.replay.rounds import HistoryError, RecordedRound, SimulatedRound, from_journal
from allotd.connection import CannotRunError
from allotd.journal.entries import Messages, Round
from allotd.journal.summary import JournalSummary
from allotd.messages.decode import Decoder
from allotd.runtime.log import Log, TenantTopic
from allotd.runtime.recovery.history import History, Replica
from allotd.runtime.replay.past import with_import
from allotd.state.pool import Pool


class Period(NamedTuple):
    """Both ends belong to it."""

    start: float | None = None
    end: float | None = None


class OpenedHistory(NamedTuple):
    """A pool, and the rounds that follow. Recorded rounds are not applied to it; simulated ones are."""

    pool: Pool
    rounds: AsyncIterator[RecordedRound | SimulatedRound]
    simulated: bool = False


class HistorySource(Protocol):
    """It gives the same rounds each time that it is opened."""

    period: Period

    def open(self, stage: str, *, exact_start: bool = True) -> AbstractAsyncContextManager[OpenedHistory]:
        """Without `exact_start` it may open earlier: at a point where the worker's caches were empty."""


class JournalSource:
    def __init__(self, history: History, period: Period, progress: Progress) -> None:
        self.log, self._history, self.period, self._progress = history.log, history, period, progress
        self.journal = JournalSummary()  # as far as it has been read

    @classmethod
    async def of(cls, log: Log, period: Period, progress: Progress) -> "JournalSource":
        if "journal" in await log.missing():
            raise CannotRunError(f"there is no topic {log.name('journal')}: has this pool ever had a worker?")
        return cls(await History.open(log), period, progress)

    @asynccontextmanager
    async def open(self, stage: str, *, exact_start: bool = True) -> AsyncIterator[OpenedHistory]:
        history, loading = self._history, partial(self._progress, "loading the opening state")
        if self.period.start is None:
            replica = await history.earliest(loading)
        else:
            before = math.nextafter(self.period.start, -math.inf)
            replica = await (history.state if exact_start else history.opening)(before, loading)
        replica = await with_import(history, replica, math.inf if self.period.end is None else self.period.end)
        self.journal = replica.journal
        if self.period.end is not None and replica.pool.time > self.period.end:
            await history.opening(self.period.end)  # refuses, and says from when the history is kept
        try:
            async with aclosing(self._rounds(replica, stage)) as rounds:
                yield OpenedHistory(replica.pool, rounds)
        except HistoryError as error:
            raise CannotRunError(f"{self.log.name('journal')}: {error}") from None

    async def _rounds(self, replica: Replica, stage: str) -> AsyncGenerator[RecordedRound]:
        summary = replica.journal
        decoder = Decoder()
        start, end = summary.position, self.period.end
        async with aclosing(self._history.entries(start)) as entries:
            async for stored in entries:
                summary.apply(*stored)
                self._progress(stage, stored.end - start, self._history.journal.end - start)
                if isinstance(stored.entry, Round):
                    if end is not None and stored.entry.time > end:
                        return
                    if summary.leader is None:
                        raise HistoryError(f"round {stored.entry.delta.round} comes before any leader")
                    yield from_journal(stored.entry, summary.leader, self._topic_of, decoder)

    def _topic_of(self, read: Messages) -> str:
        return self.log.name(read.topic if read.tenant is None else TenantTopic(read.tenant, read.topic))
