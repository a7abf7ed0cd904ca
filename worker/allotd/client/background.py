"""An event loop on a thread of its own, for work that must go on whatever the caller's thread is doing."""

import asyncio
import functools
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

Result = TypeVar("Result")


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """One for all users in a process, since hundreds of threads would starve each other. A fork needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="allotd", daemon=True).start()
    return loop


class BackgroundWork:
    """What one client runs on that loop."""

    def __init__(self) -> None:
        self._loop = _loop_of(os.getpid())
        self._running: set[Future[Any]] = set()
        self._closed = False
        self._lock = threading.Lock()

    def start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        with self._lock:
            if self._closed:
                work.close()
                raise RuntimeError("the client is closed")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    async def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.wrap_future(self.start(work))

    def call(self, work: Coroutine[Any, Any, Result], timeout: float | None = None) -> Result:
        """Blocks. A time-out or a Ctrl-C cancels the work."""
        future = self.start(work)
        try:
            return future.result(timeout)
        except CancelledError:
            raise RuntimeError("the client is closed") from None
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancels whatever still runs."""
        with self._lock:
            self._closed = True
        for future in self._running.copy():
            future.cancel()
