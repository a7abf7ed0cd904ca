"""What an executor knows of its host's attempts, and what it tells the pool about each."""

import asyncio
import contextlib
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from allotd.messages import wire
from allotd.messages.codes import EvictReason, ReleaseReason
from allotd.messages.events import TaskAssigned

_QUIET_SECONDS = 1.0  # a shorter preparation is not worth two messages
_SETTLE_SECONDS = 0.5  # for a program that was paused to notice what has ended meanwhile
_STOPS_REMEMBERED = 50_000  # a program need not call `stopped`
_OVER_ALREADY = ("FINISHED", "FAILED", "HOST_LOST")  # after these, the pool waits for nothing


class _Reminder:
    """At most one call that is to come."""

    def __init__(self) -> None:
        self._handle: asyncio.TimerHandle | None = None

    def set(self, seconds: float, callback: Callable[..., None], *arguments: object) -> None:
        self.cancel()
        self._handle = asyncio.get_running_loop().call_later(seconds, callback, *arguments)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()


@dataclass
class _Attempt:
    may_start: asyncio.Event = field(default_factory=asyncio.Event)
    finish: wire.TaskFinish | None = None  # once it has ended by itself
    ordered_at: float = -math.inf  # on the monotonic clock; not known of one that an earlier process started
    is_preparing: bool = False
    has_said_so: bool = False  # that it is preparing
    stop_reason: EvictReason | ReleaseReason | None = None
    to_say_so: _Reminder = field(default_factory=_Reminder)
    to_answer: _Reminder = field(default_factory=_Reminder)  # whether it still runs

    def cancel_reminders(self) -> None:
        self.to_say_so.cancel()
        self.to_answer.cancel()


class Attempts:
    def __init__(
        self, send: Callable[[wire.Report], Future[Any]], lease: float, is_running: Callable[[str, int], bool] | None
    ) -> None:
        self._send = send
        self._lease = lease
        self._is_running = is_running
        self._has_begun = False
        self._live: dict[str, dict[int, _Attempt]] = {}  # by id and attempt, until they are told to stop
        self._stopping: OrderedDict[tuple[str, int], _Attempt] = OrderedDict()  # and from then until they have gone

    # What the pool says

    def keys(self) -> set[tuple[str, int]]:
        """The id and attempt of all that has not been told to stop."""
        return {(id, number) for id, attempts in self._live.items() for number in attempts}

    def of(self, id: str) -> list[int]:
        return list(self._live.get(id, ()))

    def begin_with(self, have: Iterable[tuple[str, int]]) -> None:
        """What is known of these is kept, and all others are forgotten."""
        known = {key: self._find(*key) or self._stopping.pop(key, None) or _Attempt() for key in have}
        for id, number in self.keys() - known.keys():
            self._live[id][number].cancel_reminders()
        self._has_begun = True
        self._live = {}
        for (id, number), attempt in known.items():
            self._live.setdefault(id, {})[number] = attempt

    def add(self, id: str, number: int) -> None:
        self._stopping.pop((id, number), None)  # ids can be used again, and its finish must not pass for the old one's
        self._live.setdefault(id, {})[number] = _Attempt(ordered_at=time.monotonic())

    def let_start(self, id: str, number: int) -> None:
        if attempt := self._find(id, number):
            attempt.may_start.set()

    def stop(self, id: str, number: int, reason: EvictReason | ReleaseReason | None) -> None:
        attempt = self._live[id].pop(number)
        if not self._live[id]:
            del self._live[id]
        attempt.stop_reason = reason
        attempt.cancel_reminders()
        attempt.may_start.set()
        if attempt.finish:
            self._report_gone(id, number, attempt)
            return
        self._stopping[id, number] = attempt
        if len(self._stopping) > _STOPS_REMEMBERED:
            self._stopping.popitem(last=False)

    def answer_overdue(self, id: str, number: int, time_limit: float) -> None:
        """If the attempt has ended, its finish is the answer."""
        if attempt := self._find(id, number):
            # The pool counts from the assignment, which a program that was paused or away has read late.
            seconds_left = max(attempt.ordered_at + time_limit - time.monotonic(), 0)
            seconds = seconds_left if self._is_running else seconds_left + _SETTLE_SECONDS
            attempt.to_answer.set(seconds, self._report_if_running, id, number, attempt)

    # What the program says

    async def may_start(self, task: TaskAssigned) -> None:
        attempt = self._find(task.id, task.attempt)
        if attempt and task.start_after:
            # The second bounds the wait on a machine whose clock is behind.
            seconds = min(task.start_after - time.time(), task.start_after - task.time)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):  # `wait_for` would swallow a cancellation that comes with a Stop
                    await attempt.may_start.wait()

    @contextlib.contextmanager
    def preparing(self, id: str, number: int) -> Iterator[None]:
        attempt = self._find(id, number) or _Attempt()
        attempt.is_preparing = True
        attempt.to_say_so.set(_QUIET_SECONDS, self._report_preparing, id, number, attempt)
        try:
            yield
        finally:
            attempt.is_preparing = False
            attempt.to_say_so.cancel()
            if attempt.has_said_so and self._find(id, number):
                attempt.has_said_so = False
                self._send(wire.TaskRunning(id, number))

    async def finish(self, message: wire.TaskFinish) -> None:
        number = message.attempt or 1
        if stopping := self._stopping.get((message.id, number)):
            stopping.finish = message  # the pool would refuse it now, so `stopped` passes it on
            return
        if not self._has_begun:  # a program that has restarted may report before it says what it has
            self._live.setdefault(message.id, {}).setdefault(number, _Attempt())
        if attempt := self._find(message.id, number):
            attempt.finish = message
            attempt.cancel_reminders()
        await asyncio.wrap_future(self._send(message))

    async def stopped(self, id: str, number: int, used: wire.Used | None = None) -> None:
        attempt = self._stopping.pop((id, number), None)
        sending = attempt and self._report_gone(id, number, attempt, used)
        if sending:
            await asyncio.wrap_future(sending)

    def close(self) -> None:
        for attempts in self._live.values():
            for attempt in attempts.values():
                attempt.cancel_reminders()
        self._live.clear()

    # What the pool is told

    def _report_gone(
        self, id: str, number: int, attempt: _Attempt, used: wire.Used | None = None
    ) -> Future[Any] | None:
        if attempt.stop_reason in _OVER_ALREADY:
            return None
        if attempt.finish:
            used = used or attempt.finish.used
        if attempt.finish and not attempt.finish.failed:
            return self._send(wire.TaskStopped(id, number, succeeded=True, result=attempt.finish.result, used=used))
        return self._send(wire.TaskStopped(id, number, used=used))

    def _report_preparing(self, id: str, number: int, attempt: _Attempt) -> None:
        if self._find(id, number) is attempt:
            attempt.has_said_so = True
            self._send(wire.TaskPreparing(id, number))
            attempt.to_say_so.set(self._lease / 3, self._report_preparing, id, number, attempt)

    def _report_if_running(self, id: str, number: int, attempt: _Attempt) -> None:
        if attempt.finish:
            return
        if attempt.is_preparing:
            self._report_preparing(id, number, attempt)
        elif self._is_running is None or self._is_running(id, number):
            self._send(wire.TaskRunning(id, number))
        else:  # it is about to begin, or to be reported
            attempt.to_answer.set(_SETTLE_SECONDS, self._report_if_running, id, number, attempt)

    def _find(self, id: str, number: int) -> _Attempt | None:
        return self._live.get(id, {}).get(number)
