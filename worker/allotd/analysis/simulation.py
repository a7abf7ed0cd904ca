"""Runs the worker's engine over the lines of a workload, on the workload's own clock.

Lines with the same `at` are one round, and what falls due between lines gets a round of its own. A round that
a `round` line closes is a recorded one: the simulation adds none before or after it, since the worker did not.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from allotd.analysis.boots import Boots, Stated
from allotd.analysis.durations import Durations, Offer
from allotd.analysis.recording import DecidedLine, RoundLine, StateLine, read_recorded, unpacked
from allotd.analysis.workload import FILE_ONLY, FileLine, WorkloadError
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Batch, Conditions, Decided, EngineFaultError, Message
from allotd.messages.commands import AdoptTask, SetTemplate, SubmitJob, SubmitTask
from allotd.messages.decode import Decoder
from allotd.state.pool import Pool

_USUAL = Conditions()


class Simulation:
    """`name` is the file's, for events' sources."""

    pool: Pool
    engine: Engine
    now: float
    batches: list[Batch]  # what the latest round read,
    conditions: Conditions  # and how it was run

    def __init__(self, name: str, plugins: Plugins | None = None, pool: Pool | None = None) -> None:
        self._name = name
        self._plugins = plugins
        self._decoder = Decoder()
        self._durations = Durations()
        self._boots = Boots()
        self._templates: list[Stated] = []  # those read since the last round that had lines
        self._lines: list[Batch] = []  # those read since the last round
        self._offers: list[Offer] = []
        self._recorded = False  # whether the pool is as a recording left it
        self._start_from(Pool() if pool is None else pool)

    def run(self, lines: Iterable[FileLine], until: float | None = None) -> Iterator[Decided]:
        """Yield each round, to the workload's end or else to the time `until`. May be called again with more."""
        last = math.inf if until is None else until
        at = self.now
        for line in self._after_state(iter(lines), last):
            if line.at > at and self._lines:
                yield from self._own_round(at)
            if line.at > last:
                break
            at = max(line.at, self.now)
            if line.type not in FILE_ONLY:
                self._read(line)
            elif isinstance(recorded := read_recorded(line), RoundLine):
                yield self._recorded_round(recorded, at)
            elif isinstance(recorded, StateLine):
                raise WorkloadError(f"line {line.number}: `state` lines must come before all others")
            elif not isinstance(recorded, DecidedLine):
                add_line(self._lines, self._name, line, recorded)
        if self._lines:
            yield from self._own_round(at)
        if not self._recorded:
            yield from self._run_out() if until is None else self._advance(math.nextafter(until, math.inf))
        if until is not None:
            self.now = max(self.now, until)

    def _start_from(self, pool: Pool) -> None:
        self.pool = pool
        self.engine = Engine(pool, self._plugins)
        self.now = pool.time

    def _after_state(self, lines: Iterator[FileLine], last: float) -> Iterator[FileLine]:
        pool, line = opening_state(lines, last)
        if pool is not None:
            self._start_from(pool)
            self._recorded = True
        return lines if line is None else chain([line], lines)

    def _read(self, line: FileLine) -> None:
        command = line.verdict or self._decoder.decode(line.value, None, line.tenant)
        add_line(self._lines, self._name, line, command)
        if isinstance(command, SetTemplate):
            self._templates.append((line.number, command.template.id, line.boot))
        if line.duration is not None and (id := submitted_id(command)) is not None:
            self._offers.append((line.number, id, line.duration))

    def _recorded_round(self, line: RoundLine, at: float) -> Decided:
        if line.round is not None:
            self.pool.round = max(self.pool.round, line.round - 1)
        self._recorded = True
        return self._round(at, *self._take_lines(), line.conditions)

    def _own_round(self, at: float) -> Iterator[Decided]:
        self._recorded = False
        yield from self._advance(at)
        yield self._round(at, *self._take_lines())
        yield from self._settle()

    def _advance(self, before: float) -> Iterator[Decided]:
        while (due := self._next_due()) is not None and due < before:
            yield self._round(due)
            yield from self._settle()

    def _run_out(self) -> Iterator[Decided]:
        """Leases and holds still fall due, but only time-outs, durations and rented hosts keep the clock running."""
        while any(time is not None for time in (self.engine.next_timeout(), *self._stand_ins_due())):
            due = self._next_due()
            assert due is not None
            yield self._round(due)
            yield from self._settle()

    def _settle(self) -> Iterator[Decided]:
        while self.engine.busy:
            yield self._round(self.now)

    def _next_due(self) -> float | None:
        times = [t for t in (self.engine.next_deadline(), *self._stand_ins_due()) if t is not None]
        return max(self.now, min(times)) if times else None

    def _stand_ins_due(self) -> tuple[float | None, float | None]:
        return self._durations.next_due(self.pool), self._boots.next_due(self.pool)

    def _take_lines(self) -> tuple[list[Batch], list[Offer]]:
        taken = self._lines, self._offers
        self._lines = []
        self._offers = []
        return taken

    def _round(
        self, now: float, lines: Sequence[Batch] = (), offers: Sequence[Offer] = (), conditions: Conditions = _USUAL
    ) -> Decided:
        made_up = self._durations.take_due(self.pool, now) + self._boots.take_due(self.pool, now)
        batches = [Batch(self._name, None, [0] * len(made_up), made_up)] if made_up else []
        batches += lines
        try:
            decided = self.engine.run_round(batches, now, conditions)
        except EngineFaultError as fault:
            raise WorkloadError(_blame(fault, batches, now)) from fault
        self.now = now
        self.batches = batches
        self.conditions = conditions
        self._durations.watch(offers, decided.events)
        self._boots.watch(self._templates if lines else (), decided.events)
        if lines:
            self._templates = []
        return decided


def submitted_id(command: Message) -> str | None:
    """That of the task or job which the message submits or adopts, if it does."""
    work = command.task if isinstance(command, AdoptTask) else command
    return work.id if isinstance(work, SubmitTask | SubmitJob) else None


def add_line(batches: list[Batch], name: str, line: FileLine, command: Message) -> None:
    """Adds a line of the file with this name to the last of the batches, or to a new one if its sender is another."""
    if not batches or batches[-1].tenant != line.tenant:
        batches.append(Batch(name, None, [], [], tenant=line.tenant))
    batches[-1].positions.append(line.number)
    batches[-1].commands.append(command)


def opening_state(lines: Iterator[FileLine], last: float = math.inf) -> tuple[Pool | None, FileLine | None]:
    """The pool that a file's `state` lines hold, which may be no later than `last`; and the line after them."""
    parts = []
    line = next(lines, None)
    while line is not None and line.type == "state" and isinstance(part := read_recorded(line), StateLine):
        if line.at > last:
            raise WorkloadError(f"it opens with the pool's state at {line.at!r}, and knows nothing earlier")
        parts.append(part)
        line = next(lines, None)
    return _thawed(parts) if parts else None, line


def _thawed(parts: list[StateLine]) -> Pool:
    from allotd.journal.snapshot import thaw

    try:
        return thaw(unpacked(parts))
    except Exception as error:  # damaged bytes can fail anywhere in zstd, msgpack or the pool
        raise WorkloadError(f"its `state` lines are damaged or incomplete ({type(error).__name__})") from error


def _blame(fault: EngineFaultError, batches: list[Batch], now: float) -> str:
    where = f"at time {now!r}"
    if fault.message_index is not None:
        where += f", on line {[number for batch in batches for number in batch.positions][fault.message_index]}"
    if fault.work_id is not None:
        where += f", on {fault.work_id!r}"
    return f"the engine failed {where}: {fault.__cause__!r}. This is a fault of allotd or of a plug-in"
