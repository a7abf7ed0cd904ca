"""A pool or a file, as the source of a history."""

import asyncio
import math
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager
from itertools import chain
from typing import TypeVar

from allotd.analysis.progress import Progress
from allotd.analysis.replay import exported
from allotd.analysis.replay.rounds import HistoryError, Recorded, follow
from allotd.analysis.replay.simulated import simulate
from allotd.analysis.workload import Line
from allotd.cli.files import CouldNotRun, open_workload, source_name, spoken_name
from allotd.connection import Connection
from allotd.engine.plugins import Plugins
from allotd.runtime.replay.source import JournalSource, Period, Source, Stretch
from allotd.state.pool import Pool

Item = TypeVar("Item")
_AT_BYTES = 21  # of a line, besides its message


@asynccontextmanager
async def open_source(
    origin: Connection | str, period: Period, plugins: Plugins, progress: Progress, *, twice: bool = False
) -> AsyncIterator[Source]:
    """`origin` is a pool, or a file's path."""
    if isinstance(origin, Connection):
        from allotd.runtime.kafka.log import open_log

        async with open_log(origin) as log:
            yield await JournalSource.of(log, period, progress)
        return
    with ExitStack() as stack:
        path = _copied(origin, stack) if twice and (origin == "-" or not os.path.isfile(origin)) else origin
        yield FileSource(path, origin, period, plugins, progress)


def _copied(path: str, stack: ExitStack) -> str:
    """A pipe can be read only once."""
    try:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="allotd-"))  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")), copy)  # noqa: SIM115
        copy.flush()
    except OSError as error:
        raise CouldNotRun(f"cannot read {source_name(path)}: {error.strerror}") from None
    return copy.name


class FileSource:
    def __init__(self, path: str, given: str, period: Period, plugins: Plugins, progress: Progress) -> None:
        self._path, self._given, self._period, self._plugins, self._progress = path, given, period, plugins, progress

    @asynccontextmanager
    async def open(self, stage: str, *, exact_start: bool = True) -> AsyncIterator[Stretch]:
        name, (start, end) = source_name(self._given), self._period
        try:
            with open_workload(self._path) as all_lines:
                pool, lines, is_export = exported.read_opening(self._counted(all_lines, stage))
                if pool.round and any(time is not None and time < pool.time for time in self._period):
                    raise HistoryError(f"it opens with the pool's state at {pool.time!r}, and knows nothing earlier")
                if is_export:
                    rounds = _between(pool, exported.read_rounds(lines, name), start if exact_start else None, end)
                    yield Stretch(pool, _each(rounds))
                else:
                    yield Stretch(pool, _each(simulate(pool, lines, name, self._plugins, start, end)), simulated=True)
        except CouldNotRun as error:
            if self._path == self._given:
                raise
            raise CouldNotRun(error.message.replace(self._path, spoken_name(self._given))) from None

    def _counted(self, lines: Iterator[Line], stage: str) -> Iterator[Line]:
        size, done = os.path.getsize(self._path) if os.path.isfile(self._path) else None, 0
        for line in lines:
            done += len(line.value) + _AT_BYTES
            if line.number % 64 == 0:
                self._progress(stage, done if size else line.number, size)
            yield line


def _between(pool: Pool, rounds: Iterator[Recorded], start: float | None, end: float | None) -> Iterator[Recorded]:
    """Brings the pool to the time `start` at once."""
    for recorded in rounds:
        if start is None or recorded.delta.time >= start:
            return _until(chain([recorded], rounds), math.inf if end is None else end)
        follow(pool, recorded.delta)
    return iter(())


def _until(rounds: Iterable[Recorded], end: float) -> Iterator[Recorded]:
    for recorded in rounds:
        if recorded.delta.time > end:
            return
        yield recorded


async def _each(items: Iterable[Item]) -> AsyncIterator[Item]:
    for item in items:
        yield item
        await asyncio.sleep(0)  # where Ctrl-C takes effect
