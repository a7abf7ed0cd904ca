"""A copy of a live pool for a command that changes it: the command looks, sends, and sees what came of it."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager

import msgspec

from allotd.cli.change.delivery import Delivery, NoLeaderError, follow_journal
from allotd.cli.common.loading import open_history
from allotd.cli.common.progress import Progress
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire
from allotd.messages.commands import Rejection
from allotd.runtime.log import INPUTS, Log
from allotd.runtime.recovery.history import Replica
from allotd.runtime.recovery.reading import Stored
from allotd.state.pool import Pool


class LivePool:
    def __init__(self, connection: Connection, log: Log, replica: Replica) -> None:
        self._connection, self._log, self._replica = connection, log, replica
        self.entries = self._follow()

    @property
    def pool(self) -> Pool:
        return self._replica.pool

    @property
    def now(self) -> float:
        """On the leader's clock, which the journal gives twice a second even when there are no rounds."""
        return max(self._replica.journal.heard, self.pool.time)

    async def catch_up(self) -> None:
        """Wait until the worker has read all that has been sent so far, by anybody."""
        ends = await self._log.ends(INPUTS)
        while any(self._replica.journal.unread(ends).values()):
            await self.next_entry()

    async def next_entry(self) -> None:
        await anext(self.entries)

    async def send(self, messages: Iterable[wire.Message]) -> dict[int, Rejection]:
        """Returns once the worker has answered them all, with its rejections by the message's index."""
        delivery = Delivery()
        await delivery.send(self._connection, map(msgspec.json.encode, messages))
        try:
            await delivery.await_answers(self.entries)
        except NoLeaderError as error:
            raise CannotRunError(f"{error}. What was sent takes effect once a worker runs") from None
        return delivery.rejections

    async def _follow(self) -> AsyncGenerator[Stored]:
        async with aclosing(follow_journal(self._log, self._replica.journal.position)) as entries:
            async for stored in entries:
                self._replica.apply(stored)
                yield stored


@asynccontextmanager
async def open_live_pool(connection: Connection) -> AsyncIterator[LivePool]:
    async with open_history(connection) as history:
        with Progress() as progress:
            replica = await history.state(progress=functools.partial(progress, "reading the journal"))
        live = LivePool(connection, history.log, replica)
        async with aclosing(live.entries):
            yield live
