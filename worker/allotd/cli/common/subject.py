"""What a question is about: a live pool or a workload, at its end or at a time. The answer is read from a copy."""

import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
from msgspec import Struct

from allotd.analysis.workload import FileLine
from allotd.cli.common.files import INPUT_FILE, CouldNotRun, open_workload, source_name, spoken_name
from allotd.cli.common.options import Callback, connection_options, file_or_pool, run_async
from allotd.cli.common.printing import count, warn
from allotd.cli.common.progress import Progress
from allotd.cli.common.times import Time
from allotd.connection import CannotRunError, Connection
from allotd.engine.rounds import Decided, EngineFaultError
from allotd.journal.entries import AnyEntry, Barrier
from allotd.messages.events import MessageRejected
from allotd.runtime import garbage
from allotd.runtime.log import INPUTS, Partition, kind_of

# These load NumPy and Numba, which --help should not wait for.
if TYPE_CHECKING:
    from allotd.analysis.simulation import Simulation
    from allotd.engine.fit.finder import Finder
    from allotd.journal.summary import JournalSummary
    from allotd.runtime.recovery.history import History
    from allotd.runtime.replay.past import Playback
    from allotd.state.pool import Pool

_SILENCE_SECONDS = 10  # a leader with nothing to do still writes twice a second
_MISSED_BEAT_SECONDS = 1


class Leader(Struct):
    worker: str
    version: str
    since: float
    heard: float  # when it last wrote to the journal
    state: str  # leading, silent or stopped


class Loaded(Struct):
    finder: "Finder"
    now: float
    leader: Leader | None = None
    lag: dict[str, int] | None = None  # by input topic, the offsets that no round has read; only of a live pool now

    def warn_of_unread(self, answer: str) -> None:
        """Only with no leader: under one, a few messages are always on their way."""
        unread = sum((self.lag or {}).values())
        if unread and not (self.leader and self.leader.state == "leading"):
            warn(f"no worker leads the pool, so this {answer} leaves out {count(unread, 'unread message')}")


@dataclass
class Subject:
    connection: Connection | None
    file: str | None
    at: float | None
    copy: str | None = None  # of the file, to be read in its place

    @property
    def name(self) -> str:
        if self.connection:
            return f"pool {self.connection.pool}"
        return spoken_name(self.file or "")

    def load(self, progress: Progress) -> Loaded:
        if self.connection:
            return run_async(self._recover(progress))
        with self.simulation(progress) as (simulation, rounds):
            for _ in rounds:
                pass
        return Loaded(finder_of(simulation.pool), simulation.now)

    @contextmanager
    def simulation(
        self, progress: Progress, watch: Callable[[FileLine], None] | None = None
    ) -> Iterator[tuple["Simulation", Iterator[Decided]]]:
        from allotd.analysis.simulation import Simulation
        from allotd.runtime.plugins import installed

        assert self.file is not None
        simulation, rejected = Simulation(source_name(self.file), installed()), list[MessageRejected]()

        def watched(lines: Iterator[FileLine]) -> Iterator[FileLine]:
            for line in lines:
                if watch:
                    watch(line)
                if not line.number % 4_096:
                    progress("simulating, at line", line.number)
                yield line

        def rounds(lines: Iterator[FileLine]) -> Iterator[Decided]:
            for decided in simulation.run(watched(lines), self.at):
                rejected.extend(event for event in decided.events if type(event) is MessageRejected)
                if not decided.delta.round % 4_096:
                    progress("simulating, at round", decided.delta.round)
                yield decided

        with open_workload(self.copy or self.file, called=self.file) as lines:
            yield simulation, rounds(lines)
        if rejected:
            first = rejected[0]
            warn(
                f"this answer leaves out {count(len(rejected), 'rejected line')} of {self.name}; "
                f"the first is line {first.source.line}, {first.reason}: {first.message}"
            )

    def loaded(self, playback: "Playback", asked: float) -> Loaded:
        """`asked` is the clock's time when the journal's end was looked up."""
        journal, finder = playback.replica.journal, finder_of(playback.replica.pool)
        loaded = Loaded(finder, max(asked, finder.pool.time) if self.at is None else self.at)
        if barrier := journal.leader:
            silent = _is_silent(journal.heard, min(loaded.now, asked), playback.next_entry)
            state = "stopped" if journal.resigned else "silent" if silent else "leading"
            loaded.leader = Leader(barrier.worker, barrier.version, barrier.time, journal.heard, state)
            if barrier.plugins != finder.plugins.versions:
                warn(f"the worker's plug-ins are {barrier.plugins}, and those here are {finder.plugins.versions}")
        return loaded

    async def _recover(self, progress: Progress) -> Loaded:
        from allotd.runtime.replay.past import state_at

        assert self.connection
        async with open_history(self.connection) as history:
            asked, ends = time.time(), await history.log.ends(INPUTS, committed=False) if self.at is None else None
            playback = await state_at(history, self.until, functools.partial(progress, "reading the journal"))
        loaded = self.loaded(playback, asked)
        if ends is not None:
            loaded.lag = unread_messages(playback.replica.journal, ends)
        return loaded

    @property
    def until(self) -> float:
        return math.inf if self.at is None else self.at


def _is_silent(heard: float, now: float, next_entry: AnyEntry | None) -> bool:
    """Of a past time, what was written next shows at once whether the leader had gone."""
    if next_entry and now - heard > _MISSED_BEAT_SECONDS:
        return isinstance(next_entry, Barrier) or next_entry.time - heard > _SILENCE_SECONDS
    return now - heard > _SILENCE_SECONDS


@asynccontextmanager
async def open_history(connection: Connection) -> AsyncIterator["History"]:
    from allotd.runtime.kafka.log import open_log
    from allotd.runtime.recovery.history import History

    async with open_log(connection) as log:
        if not await log.admin.existing([log.name("journal")]):
            where = f"{connection.brokers} has no topic {log.name('journal')}"
            raise CannotRunError(f"there is no pool {connection.pool!r}: {where}")
        yield await History.open(log)


def unread_messages(journal: "JournalSummary", ends: Mapping[Partition, int]) -> dict[str, int]:
    """By input topic, the offsets before these ends that no round has read."""
    unread = dict.fromkeys(map(str, INPUTS), 0)
    read: dict[Partition, int] = {key: cursor.next for key, cursor in journal.cursors.items()}
    for (topic, index), end in ends.items():
        unread[kind_of(topic)] += max(end - read.get((topic, index), 0), 0)
    return unread


def finder_of(pool: "Pool") -> "Finder":
    from allotd.engine.fit.finder import Finder
    from allotd.runtime.plugins import installed

    return Finder(pool, installed())


def subject_options(callback: Callback) -> Callback:
    """Give a command --file, --at, --json and the broker's settings. It gets `subject` and `as_json`."""

    @click.option("--file", "workload", type=INPUT_FILE, help="Ask about a workload file (- for standard input).")
    @click.option("--at", type=Time(), help='Ask as of then: seconds, an ISO date and time, or such as "10m ago".')
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @connection_options(required=False)
    @functools.wraps(callback)
    def with_subject(connection: Connection | None, workload: str | None, at: float | None, **given: Any) -> Any:
        origin = file_or_pool(workload, connection)
        garbage.collect_seldom()
        try:
            return callback(subject=Subject(origin if isinstance(origin, Connection) else None, workload, at), **given)
        except EngineFaultError as fault:
            raise CouldNotRun(f"{fault}: {fault.__cause__!r}. This is a fault of allotd or of a plug-in") from None

    return with_subject
