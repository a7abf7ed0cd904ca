"""How HTTP reads the pool: only as a committed round left it, and only for a small share of the worker's time."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from allotd.engine.rounds import Decided
from allotd.runtime.status import Status
from allotd.state.pool import Pool

Result = TypeVar("Result")

_SHARE = 0.02  # of the worker's time, for each `Turns`, however many requests come
_BURST_SECONDS = 0.05
_MOST_IN_LINE = 16
_LOOK_SECONDS = 0.05
_PATIENCE_SECONDS = 10


class UnavailableError(Exception):
    """The pool cannot be read now. It says why, for a person."""


class Turns:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._lock = asyncio.Lock()
        self._in_line = 0
        self._paid_at = -math.inf  # when the time spent so far is within the share
        self._next: Callable[[], None] | None = None
        status.on_commit.append(self._after_commit)

    async def take(self, read: Callable[[Pool], Result]) -> Result:
        """`read` should take a few milliseconds, and return nothing that a round may change."""
        if self._in_line >= _MOST_IN_LINE:
            raise UnavailableError("too many requests are waiting")
        self._in_line += 1
        try:
            async with self._lock:
                await self._rest()
                return await self._when_committed(read)
        finally:
            self._in_line -= 1

    async def compute(self, work: Callable[[], Result]) -> Result:
        """Charge work on what has been read to the same share."""
        await self._rest()
        return self._timed(work)

    async def _rest(self) -> None:
        await asyncio.sleep(max(0.0, self._paid_at - _BURST_SECONDS / _SHARE - time.monotonic()))

    async def _when_committed(self, read: Callable[[Pool], Result]) -> Result:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

        def attempt() -> None:
            pool = self._status.pool
            try:
                if pool is None:
                    raise UnavailableError("the worker is loading the pool")
                if self._status.committed:
                    answer.set_result(self._timed(lambda: read(pool)))
            except Exception as error:  # it may be running in the round loop, which must not suffer for it
                answer.set_exception(error)

        # A busy leader starts its next round without yielding, so its commit is the only moment to read.
        self._next = lambda: None if answer.done() else attempt()
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not answer.done():
                if time.monotonic() > deadline:
                    raise UnavailableError("the worker is waiting for the broker")
                attempt()
                await asyncio.wait([answer], timeout=_LOOK_SECONDS)
            return answer.result()
        finally:
            self._next = None

    def _after_commit(self, _decided: Decided, _seconds: float) -> None:
        if self._next:
            self._next()

    def _timed(self, work: Callable[[], Result]) -> Result:
        started = time.thread_time()
        try:
            return work()
        finally:
            self._paid_at = max(self._paid_at, time.monotonic()) + (time.thread_time() - started) / _SHARE


class Shared(Generic[Result]):
    """One reading for all who ask at about the same time. It goes on if one of them leaves."""

    def __init__(self, make: Callable[[], Coroutine[Any, Any, Result]], fresh_seconds: float) -> None:
        self.last: Result | None = None
        self._make, self._fresh_seconds = make, fresh_seconds
        self._reading: asyncio.Task[Result] | None = None
        self._made_at = -math.inf

    async def get(self) -> Result:
        if self._reading is None or (self._reading.done() and time.monotonic() - self._made_at > self._fresh_seconds):
            self._reading = asyncio.create_task(self._renew())
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._reading)

    async def _renew(self) -> Result:
        self.last = made = await self._make()
        self._made_at = time.monotonic()
        return made
