"""When a standby should take the lead. This is only a matter of politeness: fencing is what makes it safe.

A leader writes to the journal at least every `BEAT_SECONDS`, so a journal that stands still has no leader. Silence is
measured on this worker's own clock, and only while the broker answers.
"""

import asyncio

from allotd.journal.summary import JournalSummary
from allotd.runtime.log import JOURNAL, Log
from allotd.runtime.settings import Settings

# For a leader that has not been heard since this worker started: most likely its own last run, killed.
_UNHEARD_SECONDS = 3.0
_SLOW_ANSWER_SECONDS = 1.0
_STAGGER_SECONDS = 0.4  # so that standbys seldom try at once


class ElectionTimer:
    def __init__(self, log: Log, settings: Settings) -> None:
        self._log, self._settings = log, settings
        self._end: int | None = None
        self._since: float | None = None
        self._silence = 0.0
        self._heard = False
        self._stagger = 0.0

    async def look(self) -> int:
        """Where the journal ends now."""
        loop = asyncio.get_running_loop()
        asked = loop.time()
        end = (await self._log.ends(["journal"]))[JOURNAL]
        now = loop.time()
        self._heard |= self._end is not None and end != self._end
        if self._since is None or end != self._end or now - asked > _SLOW_ANSWER_SECONDS:
            self._since = now
            self._stagger = self._settings.chance.uniform(0, _STAGGER_SECONDS)
        self._end, self._silence = end, now - self._since
        return end

    def start_again(self) -> None:
        """The broker did not answer, so the leader may have been silent through no fault of its own."""
        self._since = None

    def is_due(self, summary: JournalSummary, nonce_prefix: str) -> bool:
        """As of the last look, for a summary that has been brought up to it."""
        if summary.leader is None or summary.leader.nonce.startswith(nonce_prefix):
            return True
        if summary.resigned:
            return self._silence > (self._stagger if self._heard else 0)
        patience = self._settings.takeover_seconds
        return self._silence > (patience if self._heard else min(patience, _UNHEARD_SECONDS)) + self._stagger
