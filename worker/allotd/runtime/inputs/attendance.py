"""Which time counts against hosts' leases: only that in which a heartbeat could have been sent and read."""

import asyncio

import structlog

from allotd.runtime.log import Log, LogError

logger = structlog.get_logger()

RECONNECT_SECONDS = 15  # for executors to find their way again, once Kafka has

_STALL_SECONDS = 1.0  # a pass of the round loop that takes this much longer than it waited is an absence
_CHECK_SECONDS = 0.5
_TRUSTED_SECONDS = 2.0  # for how long a check of the brokers holds
_SLOW_CHECK_SECONDS = 3.0


class Attendance:
    """`troubled_at` is the event loop's time when Kafka last failed this worker."""

    def __init__(self, log: Log, seconds: float, troubled_at: float) -> None:
        self.seconds = seconds  # since the last round
        self._log, self._troubled_at = log, troubled_at
        self._loop = asyncio.get_running_loop()
        self._counted = self._checked = self._loop.time()

    def count(self, waited: float, *, behind: bool) -> None:
        """Add the time since the last call, of which so much was spent in waiting for input."""
        now = self._loop.time()
        stalled = now - self._counted > waited + _STALL_SECONDS
        if not (behind or stalled or self._is_excused(now) or now > self._checked + _TRUSTED_SECONDS):
            self.seconds += now - self._counted
        self._counted = now

    async def watch(self) -> None:
        """Keep checking that hosts can write. The broker that fails them may be one that this worker never needs."""
        while True:
            asked, cause = self._loop.time(), "a broker is slow to answer"
            try:
                await self._log.check_writable("hosts")
                self._checked = self._loop.time()
            except LogError as error:
                cause = str(error)
            now = self._loop.time()
            if self._checked < asked or now - asked > _SLOW_CHECK_SECONDS:
                if not self._is_excused(now):
                    logger.warning("leases are suspended, since heartbeats may be held up", cause=cause)
                self._troubled_at = now
            await asyncio.sleep(_CHECK_SECONDS)

    def _is_excused(self, now: float) -> bool:
        return now < self._troubled_at + RECONNECT_SECONDS
