"""Waiting for something to become true of an object that others change."""

import asyncio
import contextlib
from collections.abc import Callable


class Changes:
    def __init__(self) -> None:
        self._next: asyncio.Event | None = None  # only while somebody waits

    def announce(self) -> None:
        if self._next:
            self._next.set()
            self._next = None

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """False if the time ran out first."""
        if condition():
            return True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._next = self._next or asyncio.Event()
                    await self._next.wait()
        return bool(condition())
