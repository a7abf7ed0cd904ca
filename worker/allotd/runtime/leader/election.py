"""When a standby should take the lead. This is only a matter of politeness: fencing is what makes it safe.

A leader writes to the journal at least every `BEAT_SECONDS`, so a journal that stands still has no leader. Silence is
measured on this worker's own clock, and only while the broker answers. A leader whose commit is slow is not silent, as
long as more of it keeps arriving.
"""

import asyncio
from typing import NamedTuple

from allotd.journal.entries import Cursor
from allotd.runtime.log import JOURNAL, OUTPUTS, Log
from allotd.runtime.recovery.history import Replica
from allotd.runtime.settings import BEAT_SECONDS, Settings

# For a leader that has not been heard since this worker started: most likely its own last run, killed.
_UNHEARD_SECONDS = 3.0
_SLOW_ANSWER_SECONDS = 1.0
_STAGGER_SECONDS = 0.4  # so that standbys seldom try at once


class UncommittedRound(NamedTuple):
    """A round that this worker decided and could not commit. Its successor will take about as long over it."""

    seconds: float
    round: int
    cursors: list[Cursor]

    def is_behind(self, replica: Replica) -> bool:
        if replica.pool.round < self.round:
            return False
        for cursor in self.cursors:
            read = replica.journal.cursor(cursor.tenant, cursor.topic, cursor.partition)
            if read is not None and read.next < cursor.next:
                return False
        return True


class ElectionTimer:
    def __init__(self, log: Log, settings: Settings) -> None:
        self._log = log
        self._settings = settings
        self._end: int | None = None
        self._since: float | None = None
        self._silence = 0.0
        self._heard = False
        self._stagger = 0.0
        self._written: int | None = None  # offsets in all outputs, committed or not, since the leader fell silent
        self.uncommitted: UncommittedRound | None = None

    async def look(self) -> int:
        """Where the journal ends now."""
        loop = asyncio.get_running_loop()
        asked = loop.time()
        end = (await self._log.ends(["journal"]))[JOURNAL]
        written = await self._count_written() if end == self._end and self._silence > 1.5 * BEAT_SECONDS else None
        arriving = None not in (written, self._written) and written != self._written
        self._written = written
        now = loop.time()
        self._heard |= self._end is not None and end != self._end
        if self._since is None or end != self._end or arriving or now - asked > _SLOW_ANSWER_SECONDS:
            self._since = now
            self._stagger = self._settings.chance.uniform(0, _STAGGER_SECONDS)
        self._end = end
        self._silence = now - self._since
        return end

    def start_again(self) -> None:
        """The broker did not answer, so the leader may have been silent through no fault of its own."""
        self._since = None

    def is_due(self, replica: Replica, nonce_prefix: str) -> bool:
        """As of the last look, for a replica that has been brought up to it."""
        summary = replica.journal
        if self.uncommitted and self.uncommitted.is_behind(replica):
            self.uncommitted = None
        if summary.leader is None or summary.leader.nonce.startswith(nonce_prefix):
            return True
        if summary.resigned:
            return self._silence > (self._stagger if self._heard else 0)
        patience = self._settings.takeover_seconds
        if self.uncommitted:
            # Otherwise workers could replace each other for ever, over a round that takes each of them too long.
            patience = max(patience, 2 * self.uncommitted.seconds)
        elif not self._heard:
            patience = min(patience, _UNHEARD_SECONDS)
        return self._silence > patience + self._stagger

    async def _count_written(self) -> int:
        spans = await self._log.spans([*OUTPUTS, "orders"])
        return sum(span.end for span in spans.values())
