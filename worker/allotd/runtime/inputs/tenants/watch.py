"""Making sure of a tenant's topic before it is read, and showing each tenant's lag and trouble."""

import asyncio
import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from allotd.journal.entries import Cursor
from allotd.logs import logger
from allotd.runtime.inputs.feed import StallWarnings
from allotd.runtime.inputs.tenants.feed import TenantFeed
from allotd.runtime.inputs.tenants.fetcher import Fetcher
from allotd.runtime.log import Log, Span, TenantFailure, TenantTopic
from allotd.runtime.recovery.tenant_gaps import Examined, examine_tenants
from allotd.runtime.settings import Settings
from allotd.runtime.status import Status, TenantInput, Trouble

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5
# For so long trouble must last, or be over, to be believed. Topics take a moment to be made, and leaders to change.
_BELIEVED_SECONDS = 2
_SURVEY_SECONDS = 1
_SURVEYED_BUSY = 250  # at a time, in turn
_SURVEYED_IDLE = 20  # the same. Only this finds a partition that has been added to an idle tenant's topic.


@dataclass
class _Health:
    """Of a feed that is stopped, or was a moment ago. Its times are the event loop's."""

    examine_at: float | None = 0.0  # None once it has been started
    started_at: float = 0.0
    started_from: Mapping[int, Cursor] | None = None
    retry_seconds: float = _FIRST_RETRY_SECONDS
    failing_since: float | None = None
    lost_since: float | None = None
    trouble: Trouble | None = None
    cause: str = ""


class TenantWatch:
    """It starts and stops the feeds of its `fetcher`. `clock` gives round time."""

    def __init__(
        self, log: Log, settings: Settings, status: Status, feeds: Mapping[str, TenantFeed], clock: Callable[[], float]
    ) -> None:
        self.fetcher = Fetcher(log, settings, feeds, clock, self._note_stopped)
        self._log = log
        self._status = status
        self._feeds = feeds
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._health: dict[TenantFeed, _Health] = {}
        self._busy = self.fetcher.heard  # and those in trouble; the others' lag is zero
        self._idle_turns: deque[TenantFeed] = deque()
        self._wanted: dict[TenantFeed, None] = {}
        self._stall_warnings = StallWarnings()
        self._has_stopped = asyncio.Event()
        self._is_wanted = asyncio.Event()

    def add(self, feed: TenantFeed) -> None:
        self._status.tenants[feed.tenant] = TenantInput()
        self._note_stopped(feed, None)
        self._is_wanted.set()

    def remove(self, feed: TenantFeed) -> None:
        self.fetcher.stop(feed)
        del self._status.tenants[feed.tenant]
        del self._health[feed]
        self._busy.pop(feed, None)

    def pause(self, feed: TenantFeed, seconds: float) -> None:
        """Until then, nothing of it is fetched or offered."""
        feed.paused_until = self._loop.time() + seconds
        self.fetcher.stop(feed)
        health = self._health[feed]
        if health.trouble != "lost":
            health.examine_at = feed.paused_until
            self._tell(feed, "paused", f"its messages or its work keep making allotd fail: paused for {seconds:g} s")

    def survey_soon(self, feed: TenantFeed) -> None:
        """Something waits for its watermark."""
        self._wanted[feed] = None
        self._is_wanted.set()

    async def keep_examining(self) -> None:
        """Start each feed that is stopped, once its topic is found to go on from where it was left."""
        while True:
            self._has_stopped.clear()
            times = {feed: each.examine_at for feed, each in self._health.items() if each.examine_at is not None}
            now = self._loop.time()
            due = {feed.tenant: feed for feed, time in times.items() if time <= now}
            if due:
                await self._examine(due)
                await asyncio.sleep(_FIRST_RETRY_SECONDS)  # so that those which fall due meanwhile share the requests
            else:
                await _wait(self._has_stopped, min(times.values(), default=math.inf) - now)

    async def keep_surveying(self) -> None:
        """Note where topics end, which moves their watermarks, and show the lag."""
        survey_at = 0.0
        while True:
            await _wait(self._is_wanted, survey_at - self._loop.time() if self._feeds else math.inf)
            self._is_wanted.clear()
            chosen = self._wanted
            self._wanted = {}
            is_regular = self._loop.time() >= survey_at
            if is_regular:
                survey_at = self._loop.time() + _SURVEY_SECONDS
                chosen |= dict.fromkeys(self._next_in_turn())
            await self._survey([feed for feed in chosen if feed.written])
            if is_regular:
                self._forget_past_trouble()
                self._show()

    async def _examine(self, due: Mapping[str, TenantFeed]) -> None:
        time = self._clock()
        cursors = {tenant: feed.cursors() for tenant, feed in due.items()}
        async with contextlib.aclosing(examine_tenants(self._log, cursors)) as findings:
            async for tenant, found in findings:
                feed = due[tenant]
                if feed not in self._health or self._loop.time() < feed.paused_until:
                    continue  # deleted or paused meanwhile
                if isinstance(found, TenantFailure):
                    self._note_stopped(feed, found)
                elif found.gaps:
                    feed.note_written(time, found.spans)
                    self._note_lost(feed, found)
                else:
                    self._start(feed, time, found.spans)

    def _start(self, feed: TenantFeed, time: float, spans: Mapping[int, Span]) -> None:
        for index, span in spans.items():
            if span.start and index not in feed.queues:
                source = {"topic": feed.origin, "partition": index, "offset": span.start}
                logger.warning("a tenant's first messages expired before any was read", tenant=feed.tenant, **source)
        self.fetcher.start(feed, spans)
        feed.note_written(time, spans)
        health = self._health[feed]
        health.examine_at = None
        health.lost_since = None
        health.started_at = self._loop.time()
        health.started_from = feed.cursors()

    def _note_stopped(self, feed: TenantFeed, failure: TenantFailure | None) -> None:
        health = self._health.setdefault(feed, _Health())
        self._busy[feed] = None
        self._has_stopped.set()
        now = self._loop.time()
        if failure is None:
            health.examine_at = math.inf if health.trouble == "lost" else now
            return
        health.examine_at = now + health.retry_seconds
        health.retry_seconds = min(2 * health.retry_seconds, _LONGEST_RETRY_SECONDS)
        is_being_made = TenantTopic(feed.tenant, "tasks") in self._status.topics_to_make
        if health.failing_since is None or is_being_made:
            health.failing_since = now
        if now - health.failing_since >= _BELIEVED_SECONDS:
            self._tell(feed, "missing" if failure.is_missing else "unreadable", failure.cause)

    def _note_lost(self, feed: TenantFeed, found: Examined) -> None:
        """A broker that has just started or woken may deny what exists, so a loss must be seen twice."""
        health = self._health[feed]
        now = self._loop.time()
        if health.lost_since is None:
            health.lost_since = now
            health.examine_at = now + _BELIEVED_SECONDS
            return
        health.examine_at = math.inf  # `accept-loss` begins a new term
        gone = "; ".join(gap.description for gap in found.gaps)
        self._tell(
            feed, "lost", f"{gone}. To go on without what is gone, run `allotd accept-loss --tenant {feed.tenant}`"
        )

    def _tell(self, feed: TenantFeed, trouble: Trouble, cause: str) -> None:
        health = self._health[feed]
        if trouble != health.trouble or trouble == "paused":
            logger.error("a tenant's messages are not being read", tenant=feed.tenant, trouble=trouble, cause=cause)
        health.trouble = trouble
        health.cause = cause

    def _forget_past_trouble(self) -> None:
        for feed, health in list(self._health.items()):
            if health.examine_at is not None or self._loop.time() - health.started_at < _BELIEVED_SECONDS:
                continue
            if feed.cursors() != health.started_from or not feed.lag(self._clock()).lag:
                del self._health[feed]
                if health.trouble:
                    logger.info("a tenant's messages are being read again", tenant=feed.tenant)

    def _next_in_turn(self) -> list[TenantFeed]:
        now = self._clock()
        behind = (feed for feed in self._busy if feed.lag(now).lag)
        chosen = list(itertools.islice(behind, _SURVEYED_BUSY))
        for feed in chosen:
            self._busy[feed] = self._busy.pop(feed)
        if not self._idle_turns:
            self._idle_turns.extend(self._feeds.values())
        for _ in range(min(_SURVEYED_IDLE, len(self._idle_turns))):
            chosen.append(self._idle_turns.popleft())
        return chosen

    async def _survey(self, feeds: list[TenantFeed]) -> None:
        if not feeds:
            return
        time = self._clock()
        fetched_until = {feed: dict(feed.positions) for feed in feeds}
        found = await self._log.tenant_spans(list({feed.tenant: None for feed in feeds}))
        for feed, positions in fetched_until.items():
            spans = found[feed.tenant]
            if isinstance(spans, TenantFailure):
                if feed.positions and spans.is_missing:
                    self.fetcher.stop(feed, spans)
                continue
            has_changed = len(spans) != len(positions) or feed.has_shrunk(spans, positions)
            if positions and feed.positions and has_changed:
                self.fetcher.stop(feed)
            else:
                feed.note_written(time, spans)

    def _show(self) -> None:
        now = self._clock()
        for feed in list(self._busy):
            shown = self._status.tenants[feed.tenant] = feed.lag(now)
            health = self._health.get(feed)
            if health:
                shown.trouble = health.trouble
                shown.cause = health.cause
            elif not shown.lag:
                del self._busy[feed]
            if shown.stalled_seconds:
                self._stall_warnings.note(feed.origin, shown.stalled_seconds, feed.open_transactions())


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()
