"""Asks the worker where some work's events are, so that a search need not read all the others.

The answer only saves time. If no worker runs, or this user may not ask, the search reads everything.
"""

import asyncio
from collections.abc import Iterable
from typing import Self

from allotd.answers.whereabouts import Whereabouts
from allotd.connection import CannotRunError, Connection
from allotd.kafka.links import abandon

_HEAD_START_SECONDS = 0.25  # that the worker has, before a search goes on by itself until the answer comes
_SILENCE_SECONDS = 1.0  # a worker shows a sign of life in a quarter of that
_PATIENCE_SECONDS = 5.0  # a tenant's question waits behind all that the tenant has sent


async def ask_whereabouts(connection: Connection, ids: list[str]) -> Whereabouts | None:
    """None if no worker answers soon."""
    from allotd.answers.questions import AskWhereabouts
    from allotd.client.asking import Asker

    try:
        async with asyncio.timeout(_PATIENCE_SECONDS), Asker(connection) as asker:
            return (await asker.ask(AskWhereabouts(ids), _SILENCE_SECONDS)).found
    except (CannotRunError, TimeoutError):
        return None


class Guide:
    """Use it in `with`. It asks only when it is first needed, which it is not for work that has just had an event."""

    def __init__(self, connection: Connection, ids: Iterable[str], known: Whereabouts | None = None) -> None:
        self._connection = connection
        self._ids = list(ids)
        self._known = known
        self._asking: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._asking:
            abandon(self._asking)

    async def whereabouts(self) -> Whereabouts | None:
        """None until the worker has answered. Only the first call waits for it."""
        if self._known is None and self._asking is None:
            self._asking = asyncio.create_task(self._ask())
            await asyncio.wait([self._asking], timeout=_HEAD_START_SECONDS)
        return self._known

    async def _ask(self) -> None:
        self._known = await ask_whereabouts(self._connection, self._ids)
