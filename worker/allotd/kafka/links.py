"""The open connections to the brokers.

A broker answers one connection's requests in turn, so each request has a connection to itself while it is under way,
and nothing waits behind a fetch. A request that is given up takes its connection with it.

Clusters limit their connections, and a fleet of executors has many. So those that lie idle are closed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aiokafka.conn import get_ip_port_afi
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest

from allotd.connection import Connection
from allotd.kafka import login
from allotd.kafka.errors import TokenError, UnansweredError, UnreachableError
from allotd.kafka.internals import Link

SILENT_SECONDS = 10  # a broker that has sent and taken nothing for this long is given up

_IDLE_SECONDS = 120  # load balancers drop idle connections without a word, some after four minutes
_LOOKUP_SECONDS = 1  # for which a connection that has carried no records is kept for the next request
_NEVER_MS = 1 << 40


class Links:
    """With `keeps_spares`, connections that have only looked something up stay open as long as any."""

    def __init__(self, connection: Connection, client_id: str, *, keeps_spares: bool) -> None:
        self.throttled_seconds = 0.0  # waited in all, because of the brokers' quotas
        self._connection = connection
        self._client_id = client_id
        self._security = login.security_arguments(connection)
        self._idle: dict[str, list[Link]] = defaultdict(list)
        self._throttled_until: dict[tuple[str, int], float] = {}  # by address and kind of request
        self._has_worked = self._closed = False
        self._keeps_spares = keeps_spares
        self._tidying: asyncio.TimerHandle | None = None

    def is_open_to(self, address: str) -> bool:
        return any(link.connected() for link in self._idle[address])

    def throttle_left(self) -> float:
        """Seconds until no broker holds back any kind of request."""
        latest = max(self._throttled_until.values(), default=0)
        return max(latest - asyncio.get_running_loop().time(), 0)

    async def exchange(
        self, address: str, request: Any, held_seconds: float = 0, while_waiting: Callable[[], None] = lambda: None
    ) -> Any:
        """Send a request once, and return its answer.

        The broker may rightly hold it for `held_seconds`. `while_waiting` is called each second, and gives the request
        up by raising TimeoutError.
        """
        if self._closed:
            raise RuntimeError("the client is closed")
        loop = asyncio.get_running_loop()
        if (throttle := self._throttled_until.get((address, request.API_KEY), 0) - loop.time()) > 0:
            self.throttled_seconds += throttle
            await asyncio.sleep(throttle)
        link = self._take_idle(address) or await self._open(address, while_waiting)
        try:
            async with _Watchdog(link, SILENT_SECONDS + held_seconds, while_waiting):
                response = await link.send(request)
        except BaseException as error:
            link.abort()
            if isinstance(error, TimeoutError):
                self._drop_idle(address)  # whatever cut this one off has most likely cut them off too
                raise UnansweredError(f"the broker at {address} did not answer: {error}") from None
            if isinstance(error, KafkaConnectionError):
                # A broker gives its versions even to those who are not logged in, and hangs up at their next request.
                is_let_in = self._has_worked or self._connection.sasl_username
                doubt = "" if is_let_in else ": does it want SASL (sasl_username)?"
                raise UnansweredError(f"the broker at {address} closed the connection{doubt}") from None
            raise
        link.used_at = loop.time()
        self._has_worked = True
        if throttle_ms := getattr(response, "throttle_time_ms", 0):
            link.muted_until = self._throttled_until[address, request.API_KEY] = link.used_at + throttle_ms / 1000
        if self._keeps_spares or isinstance(request, FetchRequest | ProduceRequest):
            link.idle_seconds = _IDLE_SECONDS
        self._idle[address].append(link)
        self._tidy_at(link.closes_at)
        if self._closed:
            self.close()
        return response

    def close(self) -> None:
        self._closed = True
        if self._tidying:
            self._tidying.cancel()
        for address in list(self._idle):
            self._drop_idle(address)

    def _drop_idle(self, address: str) -> None:
        for link in self._idle.pop(address, ()):
            link.abort()

    def _tidy_at(self, time: float) -> None:
        if self._tidying:
            if self._tidying.when() <= time:
                return
            self._tidying.cancel()
        self._tidying = asyncio.get_running_loop().call_at(time, self._tidy)

    def _tidy(self) -> None:
        """Close the connections that have been idle for long enough."""
        self._tidying = None
        now = asyncio.get_running_loop().time()
        for idle in self._idle.values():
            for link in idle.copy():
                if now >= link.closes_at:
                    idle.remove(link)
                    link.abort()
                else:
                    self._tidy_at(link.closes_at)

    def _take_idle(self, address: str) -> Link | None:
        now = asyncio.get_running_loop().time()
        idle = self._idle[address]
        for link in reversed(idle.copy()):
            if not link.connected() or now >= link.closes_at:
                idle.remove(link)
                link.abort()
            elif link.muted_until <= now + 0.01:
                idle.remove(link)
                return link
        return None

    async def _open(self, address: str, while_waiting: Callable[[], None]) -> Link:
        host, port, _ = get_ip_port_afi(address)
        link = Link(host, port, client_id=self._client_id, request_timeout_ms=_NEVER_MS, **self._security)
        link.idle_seconds = _LOOKUP_SECONDS
        try:
            async with _Watchdog(link, SILENT_SECONDS, while_waiting):
                await link.connect()
        except BaseException as error:
            link.abort()
            if isinstance(error, OSError | KafkaError | TokenError):
                raise UnreachableError(
                    login.explain(self._connection, address, error, has_worked=self._has_worked)
                ) from None
            raise
        return link


class _Watchdog:
    """Ends an `async with` block with a TimeoutError once the link has been silent for so many seconds.

    They are counted one by one, so that time in which this process stood still is not held against the broker.
    """

    def __init__(self, link: Link, seconds: float, while_waiting: Callable[[], None]) -> None:
        self._link = link
        self._seconds = seconds
        self._while_waiting = while_waiting
        self._loop = asyncio.get_running_loop()
        self._timeout = asyncio.timeout(None)
        self._silent_seconds = 0
        self._buffered = link.buffered()
        self._cause: TimeoutError | None = None

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._timer = self._loop.call_later(1, self._look)

    async def __aexit__(self, *exception: Any) -> None:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(*exception)
        except TimeoutError as error:
            raise self._cause or error from None

    def _look(self) -> None:
        buffered = self._link.buffered()
        self._silent_seconds = self._silent_seconds + 1 if buffered == self._buffered else 0
        self._buffered = buffered
        try:
            if self._silent_seconds >= self._seconds:
                raise TimeoutError(f"it was silent for {self._silent_seconds} s")
            self._while_waiting()
        except TimeoutError as error:
            self._cause = error
            self._timeout.reschedule(self._loop.time())
        else:
            self._timer = self._loop.call_later(1, self._look)


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancel a task whose result nobody will ask for, and keep asyncio from logging its failure."""
    if task.cancel():
        task.add_done_callback(abandon)
    elif not task.cancelled():
        task.exception()
