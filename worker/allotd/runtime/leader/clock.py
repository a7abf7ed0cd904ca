"""The time of a leader's rounds.

Leases, time limits and time-outs are differences of round times, so round time has to pass as real time does, whatever
happens to this machine's clock. It runs on the monotonic clock, and is drawn slowly towards the machine's. It never
goes back, and leaps forward only as far as the broker's clock bears out.
"""

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple

from allotd.logs import logger
from allotd.runtime.log import Log
from allotd.runtime.recovery.history import Replica

_PULL = 0.01  # by how much round time may run fast or slow, to meet the machine's clock
_JUMP_SECONDS = 1.0
_DISAGREEMENT_SECONDS = 5.0  # by which this machine's clock may be ahead of the broker's, and still be believed
_LASTING_SECONDS = 30  # for which the clock must be ahead before the broker is asked


class LastEntry(NamedTuple):
    """What the journal ended with, before this term."""

    time: float  # 0 in a new pool
    end: int


class RoundClock:
    def __init__(self, log: Log, replica: Replica, machine: Callable[[], float]) -> None:
        self._log = log
        self._summary = replica.journal
        self._machine = machine
        self._loop = asyncio.get_running_loop()
        self._time = replica.pool.time + replica.journal.attended
        self._read_at = self._loop.time()
        self._broker_is_behind = 0.0  # seconds, as it was behind the last leader
        self._drift = 0.0  # of the machine's clock from round time
        self._ask_at = math.inf

    async def start(self, last: LastEntry) -> None:
        """Count the time for which the pool had no leader."""
        if not last.time:
            self._time = max(self.now(), self._machine())
        if (broker := await self._log.broker_time(last.end)) is not None:
            self._broker_is_behind = max(0.0, (last.time or self._time) - broker)
        await self._catch_up()
        if abs(drift := self._machine() - self.now()) > _JUMP_SECONDS:
            logger.warning("this machine's clock differs from the pool's time, which goes on", seconds=round(drift, 1))
        self._drift = drift

    def now(self) -> float:
        read_at = self._loop.time()
        elapsed = read_at - self._read_at
        self._read_at = read_at
        steady = self._time + elapsed
        most = _PULL * elapsed
        self._time = steady + max(-most, min(most, self._machine() - steady))
        return self._time

    async def check(self) -> float:
        """Call between rounds, to log a jump and to follow one that was a correction. Returns the machine's drift."""
        drift = self._machine() - self.now()
        if abs(jump := drift - self._drift) > _JUMP_SECONDS:
            logger.warning("this machine's clock jumped; rounds keep steady time", seconds=round(jump, 1))
        self._drift = drift
        if drift < _JUMP_SECONDS:
            self._ask_at = math.inf
        elif self._read_at < self._ask_at:
            self._ask_at = min(self._ask_at, self._read_at + _LASTING_SECONDS)
        else:
            await self._catch_up()
            self._drift = self._machine() - self.now()
            self._ask_at = math.inf
            if drift - self._drift > _JUMP_SECONDS:
                logger.warning("the pool's time leaps to meet the clocks", seconds=round(drift - self._drift, 1))
        return self._drift

    async def _catch_up(self) -> None:
        broker = await self._log.broker_time(self._summary.position)
        borne_out = math.inf if broker is None else broker + self._broker_is_behind
        machine = self._machine()
        self._time = max(self.now(), machine if machine <= borne_out + _DISAGREEMENT_SECONDS else borne_out)
