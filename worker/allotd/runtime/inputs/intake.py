"""The three inputs of a leader, and when a round is due.

A task is queued only after the ends of `quotas` and `hosts` have been asked for again, and is offered only together
with everything up to those ends. So a quota or host message that was readable before the task was sent is in force.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine
from typing import Any, Self

import structlog

from allotd.journal.summary import JournalSummary
from allotd.runtime.inputs.attendance import Attendance
from allotd.runtime.inputs.feed import Feed, PartitionQueue
from allotd.runtime.inputs.round_input import RoundInput
from allotd.runtime.log import INPUTS, OUTPUTS, Log, LogError, Partition
from allotd.runtime.settings import Settings
from allotd.runtime.status import InputLag, Status

logger = structlog.get_logger()

_FRESH_SECONDS = 0.1  # how old the ends may be in a round that no task or deadline has called for
_FETCH_SECONDS = 15
_WATCH_SECONDS = 1
_FAILURES_WORTH_A_WARNING = 5  # in a row; a coordinator that has just moved refuses the first few


class Intake:
    """`clock` gives round time. `led_until` is when the pool last had a leader."""

    def __init__(
        self,
        log: Log,
        summary: JournalSummary,
        settings: Settings,
        status: Status,
        clock: Callable[[], float],
        led_until: float,
    ) -> None:
        self._log, self._summary, self._status, self._clock = log, summary, status, clock
        self._loop = asyncio.get_running_loop()
        self._feeds = [Feed(log, topic, list(summary.cursors.values()), settings) for topic in INPUTS]
        *self._controls, self._tasks = self._feeds
        self._ends: dict[Partition, int] = {}
        self._ends_asked = -math.inf
        self._turn, self._queue_messages = 0, settings.queue_messages

        self._sent_after = led_until  # no task that is yet to be read is older
        self._fetched_until = 0.0  # every task that was readable at this time has been fetched
        self._tasks_ends: list[tuple[float, dict[Partition, int]]] = []  # the first and the last that have not

        self.attendance = Attendance(status, summary.attended)
        self._behind = False

        self._changed = asyncio.Event()
        self._closed = False
        self._background: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self._ask_ends()
        self._start(self._watch())
        self._start(self._tasks.run(self._ask_ends, self._changed.set))
        for feed in self._controls:
            self._start(feed.run(lambda: asyncio.sleep(0), self._changed.set))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._status.inputs = {}
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    def close(self) -> None:
        """Stop waiting, and offer nothing more."""
        self._closed = True
        self._changed.set()

    async def next_input(self, until: float | None, patience: float) -> RoundInput | None:
        """Wait for messages, or for the clock to reach `until`. None if neither happens in `patience` seconds."""
        clock = self._clock
        left = math.inf if until is None else until - clock()
        started = self._loop.time()
        await self._wait(lambda: self._closed or self._pending(), min(left, patience))
        waited = min(self._loop.time() - started, patience)
        due = until is not None and (left <= waited or until <= clock())
        if self._closed or not (due or self._pending()):
            self._attend(waited)
            return None

        if due or self._loop.time() - self._ends_asked > _FRESH_SECONDS:
            await self._ask_ends()
        ends, tasks, unread_since = dict(self._ends), self._queues(self._tasks), self._unread_since()
        if not await self._wait(lambda: all(f.has_fetched(ends) or f.full for f in self._controls), _FETCH_SECONDS):
            raise LogError(f"quotas and hosts were not fetched in {_FETCH_SECONDS} s")
        caught_up = all(feed.has_fetched(ends) for feed in self._controls)
        self._behind |= not caught_up
        self._attend(waited)
        controls = [queue for feed in self._controls for queue in self._queues(feed)]
        if not caught_up or self.attendance.hosts_may_be_cut_off():
            unread_since = 0.0  # a finish that an executor sent in time may still be on its way
        return RoundInput(
            queues=controls + tasks if caught_up else controls,
            caught_up=caught_up,
            time=clock(),
            attended=self.attendance.seconds,
            unread_since=unread_since,
            sent_after=self._sent_after,
        )

    def take(self, round_input: RoundInput, taken: int) -> None:
        """A round has read this many of its input's messages."""
        self.attendance.seconds, self._behind = 0.0, not round_input.caught_up
        for (queue, offered), (_, count) in zip(round_input.queues, round_input.first(taken), strict=True):
            queue.drop(count)
            self._behind |= count < offered and queue.applied.topic == "hosts"
        self._turn += 1
        if not self._tasks.queued:
            self._sent_after = max(self._sent_after, self._fetched_until)
        for feed in self._feeds:
            feed.made_room()

    @property
    def is_behind(self) -> bool:
        """Whether more tasks wait to be read than their queue holds."""
        return self._tasks.full or self._lag(self._tasks).lag >= self._queue_messages

    def _attend(self, waited: float) -> None:
        self._status.progress = self._loop.time()
        self.attendance.count(waited, behind=self._behind)

    def _unread_since(self) -> float | None:
        """The time from which tasks may not have been fetched yet; None if all have been."""
        while self._tasks_ends and self._tasks.has_fetched(self._tasks_ends[0][1]):
            self._fetched_until = self._tasks_ends.pop(0)[0]
        return self._fetched_until if self._tasks_ends else None

    def _pending(self) -> bool:
        return any(queue.applied.next != queue.fetched.next for feed in self._feeds for queue in feed.queues.values())

    def _queues(self, feed: Feed) -> list[tuple[PartitionQueue, int]]:
        """Partitions take turns to be first, since a round may stop short of the last."""
        queues = [(queue, len(queue.offsets)) for queue in feed.queues.values()]
        first = self._turn % len(queues)
        return queues[first:] + queues[:first]

    async def _wait(self, ready: Callable[[], bool], seconds: float) -> bool:
        self._raise_failure()
        if seconds > 0 and not ready():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not ready():
                        self._changed.clear()
                        await self._changed.wait()
                        self._raise_failure()
        return ready()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._changed.set())
        self._background.append(task)

    def _raise_failure(self) -> None:
        # Only here, between rounds: a failed fetch need not cost a commit, and with it the state in memory.
        for task in self._background:
            if task.done():
                task.result()

    async def _ask_ends(self) -> None:
        asked, time = self._loop.time(), self._clock()
        self._note_ends(await self._log.ends(INPUTS))
        if asked >= self._ends_asked:
            self._tasks_ends[1:] = [(time, dict(self._ends))]
        self._ends_asked = max(asked, self._ends_asked)

    def _note_ends(self, ends: dict[Partition, int]) -> None:
        for feed in self._feeds:
            feed.notice(ends)
        for partition, end in ends.items():
            self._ends[partition] = max(end, self._ends.get(partition, 0))

    async def _watch(self) -> None:
        """Notice added partitions and deleted topics, and show the lag."""
        shown: dict[Partition, int] = {}
        failures = 0
        while True:
            time = self._clock()
            self._note_ends(await self._log.ends((*INPUTS, *OUTPUTS)))
            if not self._tasks.queued and self._tasks.has_fetched(self._ends):
                self._sent_after = max(self._sent_after, time)
            if not self._status.committed:
                self._status.progress = self._loop.time()  # a commit may be slow, and ends by itself if it is stuck
            self._status.inputs = {feed.topic: self._lag(feed) for feed in self._feeds}
            offsets: dict[Partition, int] = {key: cursor.next for key, cursor in self._summary.cursors.items()}
            if offsets != shown:
                try:
                    await self._log.show_progress(offsets)
                    shown, failures = offsets, 0
                except LogError as error:
                    failures += 1
                    if failures == _FAILURES_WORTH_A_WARNING:
                        logger.warning("lag tools cannot be told of progress", cause=str(error))
            await asyncio.sleep(_WATCH_SECONDS)

    def _lag(self, feed: Feed) -> InputLag:
        lags = (self._ends.get((feed.topic, index), 0) - queue.applied.next for index, queue in feed.queues.items())
        return InputLag(sum(max(0, lag) for lag in lags), feed.queued, feed.queued_bytes)
