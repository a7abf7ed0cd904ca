"""Rebuilds a pool in this process, from a live pool's journal or from a workload. This loads NumPy and Numba."""

import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from allotd.analysis.queries import Source, answer
from allotd.analysis.simulation import Simulation
from allotd.analysis.workload import FileLine
from allotd.answers.questions import Answer, Question
from allotd.answers.status import Leader
from allotd.cli.common.files import CouldNotRun, source_name, spoken_name
from allotd.cli.common.printing import count, warn
from allotd.cli.common.progress import Progress
from allotd.cli.common.workloads import open_workload
from allotd.connection import CannotRunError, Connection
from allotd.engine.fit.finder import Finder
from allotd.engine.rounds import Decided, EngineFaultError
from allotd.journal.entries import AnyEntry, Barrier
from allotd.messages.events import Event, MessageRejected
from allotd.messages.tenancy import as_tenant_sees
from allotd.runtime import garbage
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import INPUTS
from allotd.runtime.plugins import installed
from allotd.runtime.recovery.history import History
from allotd.runtime.replay.past import Playback, state_at
from allotd.state.pool import Pool

Found = TypeVar("Found")

_SILENCE_SECONDS = 10  # a leader with nothing to do still writes twice a second
_MISSED_BEAT_SECONDS = 1


@dataclass
class Loaded:
    source: Source
    leader: Leader | None = None
    lag: dict[str, int] | None = None

    def answer(self, question: Question[Found], tenant: str | None) -> Answer[Found]:
        with engine_faults_explained():
            found = answer(question, self.source, tenant)
        return Answer(found, self.source.now, self.leader, self.lag)


@contextmanager
def engine_faults_explained() -> Iterator[None]:
    try:
        yield
    except EngineFaultError as fault:
        raise CouldNotRun(f"{fault}: {fault.__cause__!r}. This is a fault of allotd or of a plug-in") from None


def finder_of(pool: Pool) -> Finder:
    return Finder(pool, installed())


# From a workload


def simulate(
    file: str,
    copy: str | None,
    at: float | None,
    tenant: str | None,
    progress: Progress,
    on_line: Callable[[FileLine], None] = lambda _: None,
    on_round: Callable[[Finder, Decided], None] = lambda *_: None,
) -> Loaded:
    """`copy` is read in the file's place. A note tells of the lines that were rejected, or of the tenant's."""
    garbage.collect_seldom()
    simulation = Simulation(source_name(file), installed())
    rejected: list[Event] = []

    def watched(lines: Iterator[FileLine]) -> Iterator[FileLine]:
        for line in lines:
            on_line(line)
            if not line.number % 4_096:
                progress("simulating, at line", line.number)
            yield line

    with open_workload(copy or file, called=file) as lines, engine_faults_explained():
        for decided in simulation.run(watched(lines), at):
            rejected.extend(event for event in decided.events if type(event) is MessageRejected)
            if not decided.delta.round % 4_096:
                progress("simulating, at round", decided.delta.round)
            on_round(simulation.engine.finder, decided)
    if tenant is not None:
        rejected = as_tenant_sees(event for event in rejected if event.tenant == tenant)
    if rejected:
        first = rejected[0]
        assert isinstance(first, MessageRejected)
        warn(
            f"this answer leaves out {count(len(rejected), 'rejected line')} of {spoken_name(file)}; "
            f"the first is line {first.source.line}, {first.reason}: {first.message}"
        )
    return Loaded(Source(simulation.pool, installed(), simulation.now))


# From a journal


@asynccontextmanager
async def open_history(connection: Connection) -> AsyncIterator[History]:
    """Of the whole pool, even if the connection has a tenant."""
    garbage.collect_seldom()
    async with open_log(connection.for_tenant(None)) as log:
        if not await log.admin.existing([log.name("journal")]):
            where = f"{connection.brokers} has no topic {log.name('journal')}"
            raise CannotRunError(f"there is no pool {connection.pool!r}: {where}")
        yield await History.open(log)


async def recover(
    connection: Connection, at: float | None, progress: Progress, earlier: Playback | None = None
) -> tuple[Loaded, Playback]:
    """The pool as it was at a time, or is now. It goes on from an `earlier` playback, if there is one."""
    reading = functools.partial(progress, "reading the journal")
    until = math.inf if at is None else at
    async with open_history(connection) as history:
        asked = time.time()
        ends = await history.log.ends(INPUTS, committed=False) if at is None else None
        if earlier is None:
            playback = await state_at(history, until, reading)
        else:
            playback = Playback(history, earlier.replica, until)
            async for _ in playback.rounds(reading):
                pass
    loaded = played_back(playback, at, asked)
    if ends is not None:
        loaded.lag = playback.replica.journal.unread(ends)
    return loaded, playback


def played_back(playback: Playback, at: float | None, asked: float) -> Loaded:
    """`asked` is the clock's time when the journal's end was looked up."""
    journal = playback.replica.journal
    pool = playback.replica.pool
    source = Source(pool, installed(), max(asked, pool.time) if at is None else at, journal)
    loaded = Loaded(source)
    if barrier := journal.leader:
        loaded.leader = Leader(barrier.worker, barrier.version, barrier.time, journal.heard, "leading")
        if journal.resigned:
            loaded.leader.state = "stopped"
        elif _is_silent(journal.heard, min(source.now, asked), playback.next_entry):
            loaded.leader.state = "silent"
        if barrier.plugins != source.plugins.versions:
            warn(f"the worker's plug-ins are {barrier.plugins}, and those here are {source.plugins.versions}")
    return loaded


def _is_silent(heard: float, now: float, next_entry: AnyEntry | None) -> bool:
    """Of a past time, what was written next shows at once whether the leader had gone."""
    if next_entry and now - heard > _MISSED_BEAT_SECONDS:
        return isinstance(next_entry, Barrier) or next_entry.time - heard > _SILENCE_SECONDS
    return now - heard > _SILENCE_SECONDS
