"""Writing snapshots between rounds, and trimming what they make needless."""

import itertools
from collections.abc import Sequence

from allotd.connection import CannotRunError
from allotd.journal.entries import Catalogue, Snapshot
from allotd.journal.snapshot import freeze
from allotd.logs import logger
from allotd.runtime.leader.journal_writer import JournalWriter
from allotd.runtime.log import Log, LogError
from allotd.runtime.recovery.history import Replica
from allotd.runtime.settings import Settings

_KEPT_AT_LEAST = 2
_LISTED_AT_MOST = 200
_IDLE_EAGERNESS = 4
_BUSY_RELUCTANCE = 3


def is_due(replica: Replica, settings: Settings, *, idle: bool, is_behind: bool) -> bool:
    """Once the journal since the last snapshot is as large as that, start-up and snapshots both cost in proportion.

    An idle leader writes one sooner, since it then delays nobody, and one whose input is waiting does so later.
    """
    snapshots = replica.journal.snapshots
    weight = replica.journal.tail_weight
    if idle and replica.pool.round > (snapshots[-1].round if snapshots else 0):
        weight *= _IDLE_EAGERNESS
    elif is_behind:
        weight //= _BUSY_RELUCTANCE
    return replica.needs_snapshot or weight >= max(settings.snapshot_bytes, snapshots[-1].size if snapshots else 0)


def retain(snapshots: Sequence[Snapshot], horizon: float) -> list[Snapshot]:
    """Those worth listing if history must reach back to the time `horizon`."""
    kept = list(snapshots)
    while len(kept) > _KEPT_AT_LEAST and kept[1].time <= horizon:
        del kept[0]
    while len(kept) > _LISTED_AT_MOST:
        between = range(1, len(kept) - _KEPT_AT_LEAST)
        del kept[min(between, key=lambda index: kept[index + 1].time - kept[index - 1].time)]
    return kept


class SnapshotWriter:
    """One snapshot, of the replica as it is when this is made. It counts only once `finish` has listed it."""

    def __init__(self, log: Log, journal: JournalWriter, replica: Replica, settings: Settings) -> None:
        self._log = log
        self._journal = journal
        self._summary = replica.journal
        self._settings = settings
        self._round = replica.pool.round
        self._time = replica.pool.time
        self._resume = replica.journal.position
        replica.pool.shed_gaps(1 / 4)  # now, so that its copy and the snapshot's are not in memory together
        self._parts = itertools.chain([replica.journal.encode()], freeze(replica.pool))
        self._start = self._end = self._count = self._size = 0

    async def advance(self, most: int) -> bool:
        """Write up to this many parts. False if none was left."""
        parts = list(itertools.islice(self._parts, most))
        if parts:
            start, self._end = await self._journal.write_parts(parts)
            self._start = self._start if self._count else start
            self._count += len(parts)
            self._size += sum(map(len, parts))
        return bool(parts)

    async def finish(self, now: float) -> None:
        written = Snapshot(self._round, self._time, self._resume, self._start, self._end, self._count, self._size)
        # Any that end later were in a topic that has since been made again.
        earlier = [snapshot for snapshot in self._summary.snapshots if snapshot.end <= written.start]
        horizon = now - self._settings.history_seconds
        kept = retain([*earlier, written], horizon)
        await self._journal.write(Catalogue(now, kept))
        logger.info("wrote a snapshot", round=written.round, bytes=written.size)
        if len(kept) >= _KEPT_AT_LEAST and kept[0].time <= horizon:
            try:
                await self._log.trim("journal", kept[0].resume)
                await self._log.trim("snapshots", kept[0].start)
            except (LogError, CannotRunError) as error:
                logger.warning("history was not trimmed; trying again after the next snapshot", cause=str(error))
