"""A pool or a file, as the source of a history."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager
from itertools import chain
from typing import TypeVar

from allotd.analysis.progress import Progress
from allotd.analysis.replay import exported
from allotd.analysis.replay.rounds import NOT_AN_EXPORT, HistoryError, RecordedRound, follow
from allotd.analysis.replay.simulated import simulate
from allotd.analysis.workload import FileLine
from allotd.cli.common.files import source_name
from allotd.cli.common.workloads import open_workload, rereadable
from allotd.connection import Connection
from allotd.engine.plugins import Plugins
from allotd.runtime.replay.source import HistorySource, JournalSource, OpenedHistory, Period
from allotd.state.pool import Pool

Item = TypeVar("Item")
_AT_BYTES = 21  # of a line, besides its message


@asynccontextmanager
async def open_source(
    origin: Connection | str, period: Period, plugins: Plugins, progress: Progress, *, twice: bool = False
) -> AsyncIterator[HistorySource]:
    """`origin` is a pool, or a file's path."""
    if isinstance(origin, Connection):
        from allotd.runtime.kafka.log import open_log

        async with open_log(origin) as log:
            yield await JournalSource.of(log, period, progress)
        return
    with ExitStack() as stack:
        path = rereadable(origin, stack) if twice else origin
        yield FileSource(path, origin, period, plugins, progress)


class FileSource:
    def __init__(self, path: str, given: str, period: Period, plugins: Plugins, progress: Progress) -> None:
        self._path, self._given, self.period, self._plugins, self._progress = path, given, period, plugins, progress

    @asynccontextmanager
    async def open(self, stage: str, *, exact_start: bool = True) -> AsyncIterator[OpenedHistory]:
        name, (start, end) = source_name(self._given), self.period
        with open_workload(self._path, called=self._given) as all_lines:
            pool, lines, is_export = exported.read_opening(self._counted(all_lines, stage))
            if pool.round and any(time is not None and time < pool.time for time in self.period):
                raise HistoryError(f"it opens with the pool's state at {pool.time!r}, and knows nothing earlier")
            if is_export:
                rounds = _between(pool, exported.read_rounds(lines, name), start if exact_start else None, end)
                yield OpenedHistory(pool, _each(rounds))
            elif start == math.inf:
                raise HistoryError(NOT_AN_EXPORT)
            else:
                yield OpenedHistory(pool, _each(simulate(pool, lines, name, self._plugins, start, end)), simulated=True)

    def _counted(self, lines: Iterator[FileLine], stage: str) -> Iterator[FileLine]:
        size, done = os.path.getsize(self._path) if os.path.isfile(self._path) else None, 0
        for line in lines:
            done += len(line.value) + _AT_BYTES
            if line.number % 64 == 0:
                self._progress(stage, done if size else line.number, size)
            yield line


def _between(
    pool: Pool, rounds: Iterator[RecordedRound], start: float | None, end: float | None
) -> Iterator[RecordedRound]:
    """Brings the pool to the time `start` at once."""
    for recorded in rounds:
        if start is None or recorded.delta.time >= start:
            return _until(chain([recorded], rounds), math.inf if end is None else end)
        follow(pool, recorded.delta)
    return iter(())


def _until(rounds: Iterable[RecordedRound], end: float) -> Iterator[RecordedRound]:
    for recorded in rounds:
        if recorded.delta.time > end:
            return
        yield recorded


async def _each(items: Iterable[Item]) -> AsyncIterator[Item]:
    for item in items:
        yield item
        await asyncio.sleep(0)  # where Ctrl-C takes effect
