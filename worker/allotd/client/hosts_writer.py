"""An executor's connection for writing to `hosts`, which any number of hosts can share."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

import msgspec

from allotd.client.background import BackgroundWork
from allotd.client.errors import RejectedError
from allotd.client.outbox import Outbox
from allotd.client.writer import EncodedMessage, MessageWriter, Position
from allotd.connection import Connection
from allotd.messages import wire

_log = logging.getLogger("allotd.executor")


class HostsWriter:
    """All is written from another thread, so that work which blocks the caller's does not cost a lease."""

    def __init__(self, writer: MessageWriter, background: BackgroundWork) -> None:
        self._writer = writer
        self._background = background
        self._outbox = Outbox(writer, background)

    def send(self, host: str, *messages: wire.Message) -> Future[list[Position]]:
        """A host's messages all go to one partition, so that the pool reads them in the order in which they were sent.

        Raises RejectedError for what the worker's decoder would refuse.
        """
        key = host.encode()
        return self._outbox.send([EncodedMessage("hosts", key, self._encoded(message)) for message in messages])

    def check(self, message: wire.Message) -> None:
        """Raise what `send` would."""
        self._writer.record(message)

    def in_background(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Future[None]:
        return self._background.start(work())

    async def write_heartbeats(self, heartbeats: list[wire.HostHeartbeat]) -> None:
        """Only for work that runs in the background."""
        await self._writer.write(*map(self._writer.record, heartbeats))

    def _encoded(self, message: wire.Message) -> bytes:
        try:
            return self._writer.record(message).value
        except (RejectedError, TypeError, ValueError, RecursionError) as error:
            if not isinstance(message, wire.TaskFinish | wire.TaskStopped):
                raise
            _log.warning("the result of %r is too large, or is not JSON, and was left out", message.id)
            result = {"error": f"the result was left out: {str(error)[:1000]}"}
            return self._writer.record(msgspec.structs.replace(message, result=result)).value


@contextlib.asynccontextmanager
async def open_hosts_writer(connection: Connection) -> AsyncIterator[HostsWriter]:
    with contextlib.closing(BackgroundWork()) as background:
        writer = await background.run(MessageWriter(connection).__aenter__())
        try:
            yield HostsWriter(writer, background)
        finally:
            await background.run(writer.__aexit__())
