"""Reading the pool beside the rounds: only as a committed one left it, and for a small share of the worker's time."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from typing import Any, Generic, TypeVar

from allotd.engine.rounds import Decided
from allotd.runtime.status import Status
from allotd.state.pool import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

# A long reading, which yields wherever rounds may run. It must not hold an iterator over the pool's dicts there.
Steps = Generator[None, None, Result]

# Of the worker's time, for each `PoolReader`, however many requests come.
_LEADER_SHARE = 0.02
_STANDBY_SHARE = 0.2
_SLICE_SECONDS = 0.003
_ITEMS_PER_STEP = 2_000
_BURST_SECONDS = 0.05
_MOST_QUEUED = 16
_LOOK_SECONDS = 0.05
_PATIENCE_SECONDS = 10


class UnavailableError(Exception):
    """The pool cannot be read now. It says why, for a person."""


def in_steps(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Pieces that are each small enough for one step."""
    return (items[start : start + _ITEMS_PER_STEP] for start in range(0, len(items), _ITEMS_PER_STEP))


class PoolReader:
    def __init__(self, status: Status, leader_share: float = _LEADER_SHARE) -> None:
        self._status = status
        self._leader_share = leader_share
        self._lock = asyncio.Lock()
        self._queued = 0
        self._paid_at = -math.inf  # when the time spent so far is within the share
        self._next: Callable[[], None] | None = None
        status.on_commit.append(self._after_commit)

    async def read(self, read: Callable[[Pool], Result]) -> Result:
        """`read` should take a few milliseconds, and return nothing that a round may change."""
        if self._queued >= _MOST_QUEUED:
            raise UnavailableError("too many requests are waiting")
        self._queued += 1
        try:
            async with self._lock:
                await self._rest()
                return await self._when_committed(read)
        finally:
            self._queued -= 1

    async def read_in_steps(self, begin: Callable[[Pool], Steps[Result]]) -> Result:
        """Read for a few milliseconds at a time. The result may therefore span several rounds."""
        first_pool = self._loaded_pool()
        steps = begin(first_pool)  # a generator, which reads nothing yet

        def advance(pool: Pool) -> list[Result]:
            if pool is not first_pool:
                raise UnavailableError("the worker has loaded the pool again")
            deadline = time.perf_counter() + _SLICE_SECONDS
            try:
                while True:
                    next(steps)
                    if time.perf_counter() > deadline:
                        return []
            except StopIteration as end:
                return [end.value]

        while not (finished := await self.read(advance)):
            pass
        return finished[0]

    async def compute(self, work: Callable[[], Result]) -> Result:
        """Charge work on what has been read to the same share."""
        await self._rest()
        return self._timed(work)

    def charge(self, seconds: float) -> None:
        """Count this much of the worker's time against the share."""
        self._paid_at = max(self._paid_at, time.monotonic()) + seconds / self._share()

    def _loaded_pool(self) -> Pool:
        if self._status.pool is None:
            raise UnavailableError("the worker is loading the pool")
        return self._status.pool

    def _share(self) -> float:
        return _STANDBY_SHARE if self._status.role == "standby" else self._leader_share

    async def _rest(self) -> None:
        await asyncio.sleep(max(0.0, self._paid_at - _BURST_SECONDS / self._share() - time.monotonic()))

    async def _when_committed(self, read: Callable[[Pool], Result]) -> Result:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

        def attempt() -> None:
            try:
                pool = self._loaded_pool()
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
            self.charge(time.thread_time() - started)


class SharedReading(Generic[Result]):
    """One reading for all who ask at about the same time. It goes on if one of them leaves."""

    def __init__(self, make: Callable[[], Coroutine[Any, Any, Result]], fresh_seconds: float) -> None:
        self.last: Result | None = None
        self._make = make
        self._fresh_seconds = fresh_seconds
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
