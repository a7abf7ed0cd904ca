"""Progress on standard error: a bar on a terminal, elsewhere a line now and then. Quick work shows nothing."""

import sys
import time
from typing import TYPE_CHECKING, Self

import click

if TYPE_CHECKING:
    from rich import progress

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Call it with what is being done, how much of it is done, and of how much, if that is known."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (_QUIET_SECONDS if self._on_terminal else _SECONDS_BETWEEN_LINES)
        self._bar: progress.Progress | None = None
        self._stage = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if (now := time.monotonic()) < self._due and (stage == self._stage or not self._bar):
            return
        figure = f"{min(done / total, 1):.0%}" if total else f"{done:,}" if done else ""
        if not self._on_terminal:
            click.echo(f"{stage} {figure}".rstrip(), err=True)
            self._due = now + _SECONDS_BETWEEN_LINES
            return
        if self._bar is None:
            # Only now, since most commands are done in less time than these take to load.
            from rich import progress
            from rich.console import Console

            columns = "{task.description}", progress.BarColumn(), "{task.fields[figure]}"
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.start()
        if stage != self._stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(stage, total=total, figure=figure)
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, figure=figure)
        self._stage, self._due = stage, now + 0.1
