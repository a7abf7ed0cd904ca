"""Finding what is gone from tenants' `tasks`, for any number of tenants in a few requests."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping
from typing import NamedTuple

from allotd.journal.entries import Cursor
from allotd.runtime.log import Fetched, Log, LogError, Span, TenantFailure, TenantTopic
from allotd.runtime.recovery.gaps import READ_SECONDS, Gap, begins_with_last, gaps_in, last_messages

_FETCH_BYTES = 16 << 10  # only one message of each is wanted, and a larger batch still comes in its turn
_WAIT_SECONDS = 0.05


class Examined(NamedTuple):
    spans: dict[int, Span]  # by partition
    gaps: list[Gap]


async def examine_tenants(
    log: Log, cursors: Mapping[str, Mapping[int, Cursor]]
) -> AsyncGenerator[tuple[str, Examined | TenantFailure]]:
    """Compare each tenant's topic with how far it was read. Each is given as soon as it is done with."""
    spans: dict[str, dict[int, Span]] = {}
    owed: dict[str, dict[int, int]] = {}  # the offsets of the last messages, which must still be the same
    changed: dict[str, set[int]] = {}

    def examined(tenant: str) -> Examined:
        name = log.name(TenantTopic(tenant, "tasks"))
        return Examined(spans[tenant], gaps_in(name, cursors[tenant], spans[tenant], changed[tenant]))

    with contextlib.closing(log.tenant_reader()) as reader:
        for tenant, found in (await log.tenant_spans(list(cursors))).items():
            if isinstance(found, TenantFailure):
                yield tenant, found
                continue
            spans[tenant] = found
            changed[tenant] = set()
            lasts = last_messages(cursors[tenant], found)
            if lasts:
                owed[tenant] = lasts
                reader.ask(tenant, lasts, _FETCH_BYTES)
            else:
                yield tenant, examined(tenant)

        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + READ_SECONDS
        while owed and loop.time() < give_up_at:
            for news in await reader.read(_WAIT_SECONDS):
                tenant = news.tenant
                is_yet_to_come = news.unread is None and news.failure is None and news.readable > news.offset
                if is_yet_to_come or news.partition not in owed.get(tenant, ()):
                    continue
                give_up_at = loop.time() + READ_SECONDS
                del owed[tenant][news.partition]
                is_same = _is_the_same(news, cursors[tenant][news.partition])
                if is_same is False:
                    changed[tenant].add(news.partition)
                if owed[tenant] and not isinstance(is_same, TenantFailure):
                    reader.ask(tenant, owed[tenant], _FETCH_BYTES)
                    continue
                del owed[tenant]
                reader.forget(tenant)
                yield tenant, is_same if isinstance(is_same, TenantFailure) else examined(tenant)
    for tenant in owed:
        yield tenant, TenantFailure(f"{log.name(TenantTopic(tenant, 'tasks'))} gave nothing for {READ_SECONDS} s")


def _is_the_same(news: Fetched, cursor: Cursor) -> bool | TenantFailure:
    """Whether what was fetched begins with the last message that was read."""
    if news.failure:
        return news.failure
    if news.unread is None:
        return False  # an open transaction begins before it, so it could not have been read
    try:
        return begins_with_last(news.unread.take(1, _FETCH_BYTES), cursor)
    except LogError as error:
        return TenantFailure(str(error))
