"""A pool's state, rebuilt from a snapshot and the recorded decisions. Nothing here writes, or decides again."""

import math
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from allotd.connection import CannotRunError
from allotd.journal.entries import Barrier, ImportedPart, Resignation, Round, Snapshot
from allotd.journal.summary import JournalSummary
from allotd.journal.thaw import Thaw
from allotd.logs import logger
from allotd.runtime.log import JOURNAL, Log, Span
from allotd.runtime.recovery.reading import Stored, UnreadableError, kept_snapshots, open_entries
from allotd.state.apply import apply_round
from allotd.state.pool import Pool

Progress = Callable[[int, int], None]  # offsets done, of offsets in all; first a snapshot's, then the journal's


def _no_progress(done: int, total: int) -> None:
    pass


@dataclass
class Replica:
    """A pool and its summary, as the journal has them up to `journal.position`."""

    pool: Pool = field(default_factory=Pool)
    journal: JournalSummary = field(default_factory=JournalSummary)
    needs_snapshot: bool = False  # the newest that is listed cannot be used
    awaits_import: bool = False  # one has begun, and none has finished: the pool is not to be led
    _imported: Thaw | None = None  # the parts so far

    def apply(self, stored: Stored) -> None:
        match stored.entry:
            case Round(delta=delta):
                if delta.round != self.pool.round + 1:
                    raise UnreadableError(
                        f"the journal has round {delta.round} after round {self.pool.round}, at offset "
                        f"{stored.end - 1}: part of it is gone. Restore the topic, or move to a new pool"
                    )
                apply_round(self.pool, delta)
                self.awaits_import = False  # earlier releases did not wait
            case Barrier(importing=True) if self.is_new:
                self.awaits_import = True
                self._imported = Thaw()
            case ImportedPart() as part:
                self._import(part)
            case Resignation() if self._imported is None:
                self.awaits_import = False
        self.journal.apply(*stored)

    @property
    def is_new(self) -> bool:
        """No worker has run it, and no import into it has finished."""
        return self.awaits_import or not self.pool.round

    def _import(self, part: ImportedPart) -> None:
        if self._imported is None or part.index == 0:
            self._imported = Thaw()
        self._imported.add(part.part)
        self.awaits_import = True
        if part.last:
            self.pool = self._imported.finish()
            self._imported = None
            self.needs_snapshot = True


@dataclass(frozen=True)
class History:
    """What a pool's journal held at one moment."""

    log: Log
    journal: Span
    snapshots: list[Snapshot]  # oldest first

    @classmethod
    async def open(cls, log: Log, at_least: int = 0) -> "History":
        """`at_least` is an offset known to be committed: a commit becomes readable a little after it is answered."""
        start = (await log.spans(["journal"]))[JOURNAL].start
        journal = Span(start, max(start, at_least, (await log.ends(["journal"]))[JOURNAL]))
        return cls(log, journal, await kept_snapshots(log, journal))

    async def state(self, at: float = math.inf, progress: Progress = _no_progress) -> Replica:
        """The pool after its last round, or after the last one at or before a time."""
        replica = await self.opening(at, progress)
        start = replica.journal.position
        async with open_entries(self.log, "journal", start) as reader:
            async for stored in reader.entries(self.journal.end):
                if isinstance(stored.entry, Round) and stored.entry.time > at:
                    break
                replica.apply(stored)
                progress(stored.end - start, self.journal.end - start)
        return replica

    async def entries(self, start: int) -> AsyncGenerator[Stored]:
        """The journal from a replica's `journal.position` on. To leave it early, use `contextlib.aclosing`."""
        async with open_entries(self.log, "journal", start) as reader:
            async for stored in reader.entries(self.journal.end):
                yield stored

    async def earliest(self, progress: Progress = _no_progress) -> Replica:
        """The oldest state from which the journal is whole."""
        if self.journal.start == 0:
            return Replica()
        usable = self._usable()
        return await self.opening(usable[0].time if usable else math.inf, progress)

    async def opening(self, at: float = math.inf, progress: Progress = _no_progress) -> Replica:
        """The newest snapshot from at or before a time, else the empty pool. The round after either is `fresh`."""
        usable = self._usable()
        passed_over = False
        for snapshot in reversed(usable):
            if snapshot.time <= at:
                try:
                    return replace(await self._restore(snapshot, progress), needs_snapshot=passed_over)
                except UnreadableError as error:
                    logger.warning("snapshot passed over", round=snapshot.round, cause=str(error))
                    passed_over = True
        if self.journal.start == 0:
            return Replica(needs_snapshot=passed_over)
        if usable and usable[0].time > at:
            since = datetime.fromtimestamp(math.ceil(usable[0].time), UTC).isoformat()
            raise CannotRunError(f"the pool's history is kept only from {since}")
        raise UnreadableError(
            f"{self.log.name('journal')} is gone before offset {self.journal.start}, and no snapshot in "
            f"{self.log.name('snapshots')} covers that. Restore the topics, or move to a new pool"
        )

    def _usable(self) -> list[Snapshot]:
        return [snapshot for snapshot in self.snapshots if snapshot.resume >= self.journal.start]

    async def _restore(self, snapshot: Snapshot, progress: Progress) -> Replica:
        held = (await self.log.spans(["snapshots"]))["snapshots", 0]
        if snapshot.start < held.start or snapshot.end > held.end:
            raise UnreadableError("its records are gone")
        summary = None
        thaw = Thaw()
        parts = 0
        async with open_entries(self.log, "snapshots", snapshot.start) as reader:
            async for payload, after in reader.payloads(snapshot.end):
                with reader.checking(after - 1):
                    if summary is None:
                        summary = JournalSummary.decode(payload)
                    else:
                        thaw.add(payload)
                if summary.position != snapshot.resume:
                    raise UnreadableError("another snapshot is in its place")
                parts += 1
                progress(after - snapshot.start, snapshot.end - snapshot.start)
        if summary is None or parts != snapshot.parts:
            raise UnreadableError(f"it has {parts} of its {snapshot.parts} parts")
        return Replica(thaw.finish(), summary)
