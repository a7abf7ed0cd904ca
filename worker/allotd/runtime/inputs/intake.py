"""The inputs of a leader, and when a round is due.

A task is queued only after the ends of `quotas` and `hosts` have been asked for again, and is offered only together
with everything up to those ends. So a quota or host message that was readable before the task was sent is in force,
and so is a finish. What comes to those two afterwards cannot keep the task waiting for ever: see `_Turn`.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Self

from allotd.journal.summary import JournalSummary
from allotd.logs import logger
from allotd.runtime.inputs.attendance import Attendance
from allotd.runtime.inputs.feed import Feed, Offer, StallWarnings
from allotd.runtime.inputs.round_input import RoundInput
from allotd.runtime.inputs.tenants.intake import TenantIntake
from allotd.runtime.inputs.watermark import Offsets
from allotd.runtime.log import INPUTS, OUTPUTS, Log, LogError, Partition, TenantTopic
from allotd.runtime.settings import Settings
from allotd.runtime.status import Status

_FRESH_SECONDS = 0.1  # how old the ends may be in a round that no task or deadline has called for
_FETCH_SECONDS = 15
_WATCH_SECONDS = 1
_PASSES_TO_SHOW_ALL = 30  # since an earlier leader may have shown its progress late
_MARK_SECONDS = 0.25  # under load, a time limit takes effect about this much late
_FAILURES_WORTH_A_WARNING = 5  # in a row; a coordinator that has just moved refuses the first few


class _Turn(NamedTuple):
    """Tasks that are queued, and how far `quotas` and `hosts` must be read before them.

    If that takes several rounds, the turn is kept. Otherwise a steady stream on `hosts` would always be ahead.
    """

    tasks: list[Offer]
    ends: dict[Feed, Offsets]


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
        self._log = log
        self._summary = summary
        self._status = status
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._feeds = [Feed(log, topic, list(summary.cursors.values()), settings, led_until) for topic in INPUTS]
        self._quotas, self._hosts, self._tasks = self._feeds
        self._controls = [self._quotas, self._hosts]
        self._ends_asked = -math.inf
        self._rounds = 0
        self._turn: _Turn | None = None  # the one that was last offered
        self._keeps_turn = False
        self._stall_warnings = StallWarnings()

        self.tenants = TenantIntake(log, summary, settings, status, clock, led_until)
        self.attendance = Attendance(status, summary.attended, self._hosts.watermark)

        self._changed = asyncio.Event()
        self._closed = False
        self._background: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self._ask_ends()
        self._start(self._watch())
        self._start(self._keep_marking())
        self._start(self._tasks.run(self._ask_ends, self._changed.set))
        for feed in self._controls:
            self._start(feed.run(lambda: asyncio.sleep(0), self._changed.set))
        for work in self.tenants.background(self._ask_ends, self._changed.set):
            self._start(work)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._status.inputs = {}
        self._status.tenants = {}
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

        # Under load the watermarks are near enough. In a quiet pool, what is due should not wait for the next mark.
        is_marked = due and not self._pending()
        if is_marked:
            await self._mark()
        if due or self._loop.time() - self._ends_asked > _FRESH_SECONDS:
            await self._ask_ends()
        turn = self._turn = self._next_turn()
        caught_up = await self._fetch_controls(turn)
        self._attend(waited)
        for queue in self._tasks.queues.values():
            queue.sent_after = self._tasks.watermark.time
        return RoundInput(
            queues=self._offer(turn, caught_up),
            caught_up=caught_up,
            time=clock(),
            attended=self.attendance.seconds,
            unread_since=self._unread_since(self._tasks, is_marked),
            hosts_unread_since=self._unread_since(self._hosts, is_marked),
        )

    def take(self, round_input: RoundInput, taken: int) -> None:
        """A round has read this many of its input's messages."""
        self.attendance.seconds = 0.0
        self._rounds += 1
        read = list(round_input.first(taken))
        for queue, count in read:
            queue.drop(count)
        self.tenants.note_taken(read)
        for feed in self._feeds:
            feed.note_taken()

        controls = sum(count for queue, count in round_input.queues if queue.applied.topic != "tasks")
        if round_input.caught_up and (taken > controls or taken == round_input.size):
            self._keeps_turn = False
        elif taken:
            self._keeps_turn = True

    @property
    def is_behind(self) -> bool:
        """Whether more messages wait to be read than a queue holds, on one of the pool's inputs or on all tenants'."""
        return self.tenants.is_behind or any(feed.is_behind for feed in self._feeds)

    def _next_turn(self) -> _Turn:
        if self._turn and self._keeps_turn:
            return self._turn._replace(tasks=self.tenants.without_stale(self._turn.tasks))
        tasks = self.tenants.in_turn_with(self._queues(self._tasks))
        return _Turn(tasks, {feed: dict(feed.ends) for feed in self._controls})

    async def _fetch_controls(self, turn: _Turn) -> bool:
        """Wait for the quotas and hosts that come before the turn's tasks. False if their queues cannot hold all."""

        def is_ready() -> bool:
            return all(feed.has_fetched(ends) or feed.full for feed, ends in turn.ends.items())

        if not await self._wait(is_ready, _FETCH_SECONDS):
            raise LogError(f"quotas and hosts were not fetched in {_FETCH_SECONDS} s")
        return all(feed.has_fetched(ends) for feed, ends in turn.ends.items())

    def _offer(self, turn: _Turn, caught_up: bool) -> list[Offer]:
        if caught_up and self._keeps_turn:
            controls = [
                (queue, queue.count_before(ends.get(queue.applied.partition, 0)))
                for feed, ends in turn.ends.items()
                for queue, _ in self._queues(feed)
            ]
        else:
            controls = [queue for feed in self._controls for queue in self._queues(feed)]
        return controls + turn.tasks if caught_up else controls

    def _attend(self, waited: float) -> None:
        self._status.progress = self._loop.time()
        self.attendance.count(waited)

    def _unread_since(self, feed: Feed, is_marked: bool) -> float | None:
        """What a round is offered counts as unread, since it may stop short."""
        if self.attendance.hosts_may_be_cut_off():
            return 0.0  # a finish that an executor sent in time may still be on its way
        if is_marked and feed.watermark.is_current:
            return None
        return feed.watermark.time

    def _pending(self) -> bool:
        queues = (queue for feed in self._feeds for queue in feed.queues.values())
        return any(queue.applied.next != queue.fetched.next for queue in queues) or self.tenants.is_pending

    def _queues(self, feed: Feed) -> list[Offer]:
        """Partitions take turns to be first, since a round may stop short of the last."""
        queues = [(queue, len(queue.offsets)) for queue in feed.queues.values()]
        first = self._rounds % len(queues)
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
        asked = self._loop.time()
        self._note_readable(await self._log.ends(INPUTS))
        self._ends_asked = max(asked, self._ends_asked)

    def _note_readable(self, ends: dict[Partition, int]) -> None:
        for feed in self._feeds:
            feed.note_readable(ends)

    async def _mark(self) -> None:
        time = self._clock()
        ends = await self._log.ends(INPUTS, committed=False)
        for feed in self._feeds:
            feed.note_written(time, ends)

    async def _keep_marking(self) -> None:
        while True:
            await self._mark()
            await asyncio.sleep(_MARK_SECONDS)

    async def _watch(self) -> None:
        """Notice added partitions and deleted topics, and show the lag."""
        shown: dict[Partition, int] = {}
        failures = 0
        for passes in itertools.count():
            if passes % _PASSES_TO_SHOW_ALL == 0:
                shown = {}
            time = self._clock()
            self._note_readable(await self._log.ends((*INPUTS, *OUTPUTS)))
            if not self._status.committed:
                self._status.progress = self._loop.time()  # a commit may be slow, and ends by itself if it is stuck
            self._status.inputs = {feed.topic: feed.lag(time) for feed in self._feeds}
            for feed in self._feeds:
                stalled_seconds = self._status.inputs[feed.topic].stalled_seconds
                self._stall_warnings.note(self._log.name(feed.topic), stalled_seconds, feed.open_transactions())
            moved = self._progress_since(shown)
            if moved:
                try:
                    await self._log.show_progress(moved)
                    shown |= moved
                    failures = 0
                except LogError as error:
                    failures += 1
                    if failures == _FAILURES_WORTH_A_WARNING:
                        logger.warning("lag tools cannot be told of progress", cause=str(error))
            await asyncio.sleep(_WATCH_SECONDS)

    def _progress_since(self, shown: dict[Partition, int]) -> dict[Partition, int]:
        """The offsets of the tenants' partitions that have moved, and all of the pool's own if any of those has."""
        offsets: dict[Partition, int] = {key: cursor.next for key, cursor in self._summary.cursors.items()}
        if offsets.items() <= shown.items():
            offsets = {}
        for tenant in self._status.tenants:
            for index, cursor in self._summary.tenant_cursors.get(tenant, {}).items():
                partition = (TenantTopic(tenant, "tasks"), index)
                if shown.get(partition) != cursor.next:
                    offsets[partition] = cursor.next
        return offsets
