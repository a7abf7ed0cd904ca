"""Each tenant's share of a round, and the order of their turns.

A quiet tenant waits for the round in flight and then for its own, so while few tenants flood, rounds are kept small.
Each tenant in a round has a fixed cost too, so while many do, rounds grow until they are as large as any.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Set
from typing import Any

from allotd.journal.summary import JournalSummary
from allotd.messages.decode import Decoder
from allotd.runtime.inputs.feed import Offer, first_of
from allotd.runtime.inputs.tenants.feed import TenantFeed
from allotd.runtime.inputs.tenants.watch import TenantWatch
from allotd.runtime.log import Log, LogError, TenantFailure, TenantTopic
from allotd.runtime.settings import Settings
from allotd.runtime.status import Status

_SMALL_ROUND = 1_000  # messages, for all who flood
_WORTHWHILE_SHARE = 200  # messages of one tenant in a round. One with a longer backlog floods.
_LATELY_SECONDS = 10  # for so long after a tenant's message, the pool's own `tasks` keeps to a share as well
_UNPACKED_AT_ONCE = 512  # messages
_SLICE_SECONDS = 0.015  # of unpacking and decoding, before other tasks get their turn
_REST_PER_SECOND = 2  # for a tenant whose messages are so costly that its share alone takes longer than a slice
# A tenant must not be able to put off its time limits for ever, since others' holds count on them.
_LIMITS_WAIT_SECONDS = 60


class TenantIntake:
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
        self._settings = settings
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._feeds: dict[str, TenantFeed] = {}
        self._watch = TenantWatch(log, settings, status, self._feeds, clock)
        self._fetcher = self._watch.fetcher
        self._decoder = Decoder()
        self._pending: dict[TenantFeed, None] = {}  # those whose queues have anything for a round
        self._may_unpack = asyncio.Event()
        self._rounds = 0
        self._pool_served = -1  # the last round that read any of the pool's own `tasks`
        self._offered_at = -math.inf
        self._led_until: float | None = led_until  # None once the tenants that the term began with are known
        self._began = self._loop.time()

    def background(
        self, before_queueing: Callable[[], Awaitable[None]], after_queueing: Callable[[], None]
    ) -> list[Coroutine[Any, Any, None]]:
        """All that must run beside the rounds. With no tenants, none of it wakes."""
        return [
            self._fetcher.run(before_queueing, self._may_unpack.set),
            self._keep_unpacking(after_queueing),
            self._watch.keep_examining(),
            self._watch.keep_surveying(),
        ]

    def follow(self, tenants: Set[str]) -> None:
        """Read the topics of just these. All that was taken from the queues must have been committed."""
        read_until = self._led_until
        self._led_until = None
        if self._feeds.keys() == tenants:
            return
        for tenant in sorted(self._feeds.keys() - tenants):
            feed = self._feeds.pop(tenant)
            self._watch.remove(feed)
            self._pending.pop(feed, None)
        for tenant in tenants:
            if tenant not in self._feeds:
                origin = self._log.name(TenantTopic(tenant, "tasks"))
                cursors = self._summary.tenant_cursors.get(tenant, {})
                self._feeds[tenant] = TenantFeed(tenant, origin, cursors, read_until or self._clock())
                self._watch.add(self._feeds[tenant])

    @property
    def is_pending(self) -> bool:
        """Whether a round would be offered anything."""
        now = self._loop.time()
        return any(now >= feed.paused_until or feed.is_owed_a_verdict for feed in self._pending)

    @property
    def is_behind(self) -> bool:
        """Whether more messages wait, of all tenants together, than one of the pool's own queues holds."""
        return sum([feed.backlog for feed in self._pending | self._fetcher.holding]) >= self._settings.queue_messages

    def in_turn_with(self, pools: list[Offer]) -> list[Offer]:
        """What tenants offer to a round, and the pool's own `tasks`.

        A round may stop short of the last. So whoever was read longest ago comes first, and then whoever has least.
        """
        now = self._loop.time()
        if not self._pending and now > self._offered_at + _LATELY_SECONDS:
            return pools
        share = self._share()
        turns = [(feed.served, feed.offer(share, now)) for feed in self._pending]
        from_tenants = sum([_count(offers) for _, offers in turns])
        if from_tenants:
            self._offered_at = now
        turns.append((self._pool_served, list(first_of(pools, max(_SMALL_ROUND, from_tenants)))))
        turns.sort(key=lambda turn: (turn[0], _count(turn[1])))

        offered: list[Offer] = []
        room = max(self._settings.queue_messages, 1)
        for _, offers in turns:
            if room > 0:
                offered += offers
                room -= _count(offers)
        return offered

    def without_stale(self, offers: Iterable[Offer]) -> list[Offer]:
        """Of an earlier offer, all but what is from tenants that have since been deleted or have had a fault."""
        kept = []
        for queue, count in offers:
            tenant = queue.applied.tenant
            if tenant is not None:
                feed = self._feeds.get(tenant)
                if feed is None or feed.queues.get(queue.applied.partition) is not queue:
                    continue
                if feed.suspects or self._loop.time() < feed.paused_until:
                    continue
            kept.append((queue, count))
        return kept

    def note_taken(self, taken: Iterable[Offer]) -> None:
        """A round has read so many messages of these queues, and they have been dropped from them."""
        self._rounds += 1
        for queue, count in taken:
            if queue.applied.tenant is not None:
                feed = self._feeds[queue.applied.tenant]
                feed.note_taken(queue, count, self._rounds)
                if not feed.is_pending:
                    self._pending.pop(feed, None)
            elif count and queue.applied.topic == "tasks":
                self._pool_served = self._rounds
        if self._fetcher.holding:
            self._may_unpack.set()

    def unread_since(self, tenant: str) -> float | None:
        """The round time from which a finish of this tenant's may be unread. It sets about bringing that up to now."""
        feed = self._feeds.get(tenant)
        if feed is None:
            return None
        self._watch.survey_soon(feed)
        if self._loop.time() - self._began < _LIMITS_WAIT_SECONDS:
            return feed.watermark.time
        return max(feed.watermark.time, self._clock() - _LIMITS_WAIT_SECONDS)

    def pause(self, tenant: str, seconds: float, offered: int) -> None:
        """Read nothing of a tenant's for a while, and then what is queued one message at a time.

        `offered` is how many of its messages the round had that failed. A lone one is answered first.
        """
        feed = self._feeds.get(tenant)
        if feed is not None:
            feed.suspects = feed.queued
            feed.is_owed_a_verdict = offered == 1
            self._watch.pause(feed, seconds)

    def _share(self) -> int:
        """How many messages one tenant may have in a round."""
        most = self._settings.queue_messages
        backlogs = [feed.backlog for feed in self._pending | self._fetcher.holding]
        short = [backlog for backlog in backlogs if backlog <= _WORTHWHILE_SHARE]
        if sum(short) > most:
            return math.ceil(most / len(backlogs))
        flooding = max(1, len(backlogs) - len(short))
        in_all = min(max(_SMALL_ROUND, flooding * _WORTHWHILE_SHARE), most)
        return math.ceil(in_all / flooding)

    async def _keep_unpacking(self, after_queueing: Callable[[], None]) -> None:
        """Fill each queue up to its share. Most of it happens while the round before is being committed."""
        settings = self._settings
        while True:
            await self._may_unpack.wait()
            self._may_unpack.clear()
            share = self._share()
            share_bytes = share * settings.queue_bytes // settings.queue_messages
            yield_at = self._loop.time() + _SLICE_SECONDS
            room = self._room_in_queues()
            for feed in sorted(self._fetcher.holding, key=lambda feed: feed.served):
                if room > 0 and feed.packed and self._loop.time() >= feed.rests_until:
                    room -= self._unpack(feed, share, share_bytes)
                if self._loop.time() > yield_at:
                    after_queueing()
                    await asyncio.sleep(0)
                    yield_at = self._loop.time() + _SLICE_SECONDS
            if self._pending:
                after_queueing()

    def _room_in_queues(self) -> int:
        """In bytes. A single message may be many times a share, so there is a limit for all together."""
        now = self._loop.time()
        flowing = [feed for feed in self._pending if now >= feed.paused_until]
        return 2 * self._settings.queue_bytes - sum([feed.queued_bytes for feed in flowing])

    def _unpack(self, feed: TenantFeed, share: int, share_bytes: int) -> int:
        """Returns the bytes that were added to its queues."""
        queued_before = feed.queued_bytes
        if feed.queued >= share or queued_before >= share_bytes:
            return 0
        began = self._loop.time()
        packed_before = feed.packed_bytes
        try:
            while feed.packed and feed.queued < share and feed.queued_bytes < share_bytes:
                feed.unpack(self._decoder, min(share - feed.queued, _UNPACKED_AT_ONCE), share_bytes)
                seconds = self._loop.time() - began
                if seconds > _SLICE_SECONDS:
                    feed.rests_until = self._loop.time() + _REST_PER_SECOND * seconds if feed.packed else 0.0
                    break
        except LogError as error:
            self._fetcher.stop(feed, TenantFailure(str(error)))
        self._fetcher.note_grown(feed, feed.packed_bytes - packed_before)
        if feed.is_pending:
            self._pending[feed] = None
        return feed.queued_bytes - queued_before


def _count(offers: list[Offer]) -> int:
    return sum([count for _, count in offers])
