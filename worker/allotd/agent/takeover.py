"""Attempts that were running when the agent was upgraded from 0.2, which gave each one a supervisor of its own.

Such a supervisor reads a named pipe for as long as it lives, takes a byte there for "stop", and saves the outcome last.
"""

import asyncio
import contextlib
import os
from typing import Self

from allotd.agent.records import AttemptFiles, AttemptOutcome


class PipeWatch:
    def __init__(self, files: AttemptFiles, pipe: int) -> None:
        self.report: asyncio.Future[AttemptOutcome | None] = asyncio.Future()
        self.printed = asyncio.Event()  # such a supervisor never says
        self._files = files
        self._pipe = pipe
        # The writing end has nothing to read, so this is called only for the error of having no reader.
        asyncio.get_running_loop().add_reader(pipe, self._on_exit)

    @classmethod
    def find(cls, files: AttemptFiles) -> Self | None:
        try:
            return cls(files, os.open(files.directory / "control", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return None

    def stop(self) -> None:
        if not self.report.done():
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, b".")

    def command_runs(self) -> bool:
        return not (self.report.done() or self._files.outcome.exists())

    def _on_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)
        if not self.report.cancelled():
            self.report.set_result(None)
