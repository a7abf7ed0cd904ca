"""Fetching for all tenants at once, within one budget of memory.

Every tenant may hold an equal portion of the budget, and is listened to while it holds less, so that a quiet one is
heard at once. Those that are further behind wait their turn for large fetches, as far as the budget has room for them.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping

from allotd.runtime.inputs.feed import TRUSTED_PAUSE_SECONDS
from allotd.runtime.inputs.tenants.feed import TenantFeed
from allotd.runtime.log import Fetched, Log, Span, TenantFailure
from allotd.runtime.settings import Settings

_LARGE_BYTES = 1 << 20  # room for any batch that a topic takes by default
_FEW_OFFSETS = 1_000  # a tenant that is no further behind need not wait for those that flood
_IDLE_WAIT_SECONDS = 0.5
_BUSY_WAIT_SECONDS = 0.02  # a tenant can be added to a fetch only once the one before has been answered


class Fetcher:
    """`on_stop` is told of each feed that has been stopped here, with the failure, if there was one."""

    def __init__(
        self,
        log: Log,
        settings: Settings,
        feeds: Mapping[str, TenantFeed],
        clock: Callable[[], float],
        on_stop: Callable[[TenantFeed, TenantFailure | None], None],
    ) -> None:
        self.holding: dict[TenantFeed, None] = {}  # those with packed records, and some that have just run out
        self.heard: dict[TenantFeed, None] = {}  # those that have had news, until somebody takes them off
        self._reader = log.tenant_reader()
        self._budget = settings.tenants_bytes
        self._feeds = feeds
        self._clock = clock
        self._on_stop = on_stop
        self._waiting: dict[TenantFeed, None] = {}  # to be asked for, the longest waiting first
        self._asked_large: set[TenantFeed] = set()
        self._held = 0  # bytes, with those that large fetches will bring
        self._started = asyncio.Event()

    def start(self, feed: TenantFeed, spans: Mapping[int, Span]) -> None:
        feed.start(spans)
        self._waiting[feed] = None
        self._started.set()

    def stop(self, feed: TenantFeed, failure: TenantFailure | None = None) -> None:
        """Fetch no more of it until it is started again."""
        self._stop_asking(feed)
        self._waiting.pop(feed, None)
        feed.stop()
        self._on_stop(feed, failure)

    def note_grown(self, feed: TenantFeed, by_bytes: int) -> None:
        """Batches may be larger than was asked for, and larger again when unpacked. Too many are put back."""
        self._held += by_bytes
        if self._held > 3 * self._budget and feed.packed_bytes > self._portion():
            self._held -= feed.packed_bytes
            feed.put_back()
            self._wait(feed)

    async def run(self, before_queueing: Callable[[], Awaitable[None]], on_packed: Callable[[], None]) -> None:
        """Fetch for ever. `on_packed` is called often while any feed has packed records."""
        loop = asyncio.get_running_loop()
        with contextlib.closing(self._reader):
            while True:
                if not self._feeds or not self._started.is_set():
                    self._started.clear()
                    await self._started.wait()
                began = loop.time()
                self._ask_for_more()
                news = await self._reader.read(
                    _BUSY_WAIT_SECONDS if self._waiting or self.holding else _IDLE_WAIT_SECONDS
                )
                if any(each.unread for each in news):
                    await before_queueing()
                if loop.time() - began > TRUSTED_PAUSE_SECONDS:
                    self._stop_all()
                had_room_kept = set(self._asked_large)
                for each in news:
                    self._take_in(each, had_room_kept)
                if self.holding:
                    on_packed()

    def _portion(self) -> int:
        return min(_LARGE_BYTES, self._budget // max(1, len(self._feeds)))

    def _ask_for_more(self) -> None:
        self.holding = {feed: None for feed in self.holding if feed.packed}
        self._held = sum([feed.packed_bytes for feed in self.holding]) + _LARGE_BYTES * len(self._asked_large)
        portion = self._portion()
        for feed in list(self._waiting):
            if feed.packed and feed.packed_bytes >= portion:
                continue
            unfetched = feed.unfetched
            if unfetched:
                room = 2 * self._budget if unfetched <= _FEW_OFFSETS else self._budget
                if self._held >= room:
                    continue
                self._held += _LARGE_BYTES
                self._asked_large.add(feed)
            del self._waiting[feed]
            self._reader.ask(feed.tenant, feed.positions, _LARGE_BYTES if unfetched else portion)

    def _take_in(self, news: Fetched, had_room_kept: set[TenantFeed]) -> None:
        feed = self._feeds.get(news.tenant)
        if feed is None or feed.positions.get(news.partition) != news.offset:
            return  # it answers an earlier question
        if news.failure:
            self.stop(feed, news.failure)
            return
        feed.note_fetched(news, self._clock())
        self.heard[feed] = None
        if news.unread:
            self._wait(feed)
            self.holding[feed] = None
            if feed not in had_room_kept:
                self.note_grown(feed, news.unread.size)
        elif feed.unfetched and feed not in self._asked_large:
            self._wait(feed)

    def _wait(self, feed: TenantFeed) -> None:
        self._stop_asking(feed)
        self._waiting[feed] = None

    def _stop_asking(self, feed: TenantFeed) -> None:
        self._reader.forget(feed.tenant)
        self._asked_large.discard(feed)

    def _stop_all(self) -> None:
        for feed in self._feeds.values():
            if feed.positions:
                self.stop(feed)
