"""Showing that a leader lives while a long round keeps its event loop from running."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable

from aiokafka.errors import KafkaError

from allotd.connection import CannotRunError, Connection
from allotd.kafka.cluster import Cluster
from allotd.runtime.log import LogError
from allotd.runtime.settings import BEAT_SECONDS

_LONGEST_SECONDS = 120  # a round that takes longer may never end, so a standby should have its turn


class KeepAlive:
    """While its `with` block runs long, another thread calls `beat`, with connections of its own.

    The block is not left during a beat. So if the block never awaits, `beat` may use whatever its caller could.
    """

    def __init__(self, connection: Connection, beat: Callable[[Cluster], Awaitable[None]]) -> None:
        self._connection = connection
        self._beat = beat
        self._busy_since: float | None = None
        self._beating = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> None:
        self._busy_since = time.monotonic()
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="keep-alive", daemon=True)
            self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._busy_since = None
        with self._beating:
            pass

    def close(self) -> None:
        self._closed.set()

    def _is_needed(self) -> bool:
        since = self._busy_since
        return since is not None and BEAT_SECONDS < time.monotonic() - since < _LONGEST_SECONDS

    def _watch(self) -> None:
        while not self._closed.wait(BEAT_SECONDS / 2):
            if self._is_needed():
                with contextlib.suppress(KafkaError, LogError, CannotRunError):  # the round's own commit will report it
                    asyncio.run(self._beat_while_needed())

    async def _beat_while_needed(self) -> None:
        with contextlib.closing(Cluster(self._connection)) as cluster:
            await cluster.refresh()  # so that a beat is begun only if it is likely to end well
            while True:
                with self._beating:
                    if not self._is_needed():
                        return
                    await self._beat(cluster)
                await asyncio.sleep(BEAT_SECONDS)
