"""Runs the operator's shell line for one machine. What the pool says of the machine is only in the environment."""

import asyncio
import contextlib
import os
import signal
import subprocess
from typing import NamedTuple

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5.0


class Machine(NamedTuple):
    id: str
    template: str
    meta: str  # as JSON


class ShellCommand:
    """It has a session of its own, so that what it has started outlives the provisioner and its terminal.

    It is polled, because asyncio kills the processes that still run when its loop closes.
    """

    def __init__(self, line: str, machine: Machine) -> None:
        """Raises `OSError` if no process can be made."""
        told = {b"ALLOTD_HOST": machine.id, b"ALLOTD_TEMPLATE": machine.template, b"ALLOTD_META": machine.meta}
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", line],
            env={**os.environb, **{name: text.encode() for name, text in told.items()}},  # UTF-8 in any locale
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def failure(self, seconds: float) -> str | None:
        """Waits so long for it to end. Returns what went wrong, or None if it has succeeded."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.is_running:
                    await asyncio.sleep(_POLL_SECONDS)
        status = self._process.poll()
        if status is None:
            return f"it has not ended in {seconds:g} s"
        if status < 0:
            return f"it was ended by signal {-status}"
        return f"its exit status is {status}" if status else None

    async def end(self) -> None:
        """With all that it has started in its process group, unless it has ended by itself."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.is_running:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, number)
                await self.failure(_GRACE_SECONDS)
