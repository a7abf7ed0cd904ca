"""Which time counts against hosts' leases: only that in which a heartbeat could have been sent and read."""

import asyncio

from allotd.connection import CannotRunError
from allotd.logs import logger
from allotd.runtime.inputs.watermark import Watermark
from allotd.runtime.log import Log, LogError
from allotd.runtime.status import Status

RECONNECT_SECONDS = 15  # for executors to find their way again, once Kafka has

_STALL_SECONDS = 1.0  # a pass of the round loop that takes this much longer than it waited is an absence
_LEEWAY_SECONDS = 1.0  # by which leases may run ahead of the reading of `hosts`
_CHECK_SECONDS = 0.5
_TRUSTED_SECONDS = 2.0  # for how long a check of the brokers holds
_SLOW_CHECK_SECONDS = 3.0
_WARNING_SECONDS = 60


class Attendance:
    """Leases run no faster than the watermark of `hosts` advances.

    So they stand still while an open transaction holds heartbeats back, run slowly while a backlog grows, and run
    true behind a backlog that does not.
    """

    def __init__(self, status: Status, seconds: float, hosts: Watermark) -> None:
        self.seconds = seconds  # since the last round
        self._status = status
        self._counted = asyncio.get_running_loop().time()
        self._hosts = hosts
        self._read_until = hosts.time
        self._allowance = 0.0  # seconds that the watermark has advanced, and that have not been counted

    def count(self, waited: float) -> None:
        """Add the time since the last call, of which so much was spent in waiting for input."""
        now = asyncio.get_running_loop().time()
        elapsed = now - self._counted
        allowance = self._allowance + self._hosts.time - self._read_until
        heard = min(elapsed, allowance)
        self._allowance = min(allowance - heard, _LEEWAY_SECONDS)
        self._counted = now
        self._read_until = self._hosts.time

        was_away = elapsed > waited + _STALL_SECONDS
        if not (was_away or self.hosts_may_be_cut_off()):
            self.seconds += heard

    def hosts_may_be_cut_off(self) -> bool:
        now = asyncio.get_running_loop().time()
        status = self._status
        return now > status.hosts_writable_at + _TRUSTED_SECONDS or now < status.troubled_at + RECONNECT_SECONDS


async def watch_hosts_topic(log: Log, status: Status) -> None:
    """Keep checking that hosts can write. The broker that fails them may be one that this worker never needs.

    A standby checks too, since it may take the lead just as such a failure ends.
    """
    loop = asyncio.get_running_loop()
    warn_at = 0.0
    while True:
        asked = loop.time()
        try:
            await log.check_writable("hosts")
            status.hosts_writable_at = loop.time()
            cause = "a broker is slow to answer" if loop.time() - asked > _SLOW_CHECK_SECONDS else None
        except (LogError, CannotRunError) as error:
            cause = str(error)
        if cause:
            if status.role == "leader" and loop.time() >= warn_at:
                logger.warning("leases are suspended, since heartbeats may be held up", cause=cause)
                warn_at = loop.time() + _WARNING_SECONDS
            status.troubled_at = loop.time()
        await asyncio.sleep(_CHECK_SECONDS)
