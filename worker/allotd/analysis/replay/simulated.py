"""A plain workload as a history: what the engine makes of it stands for what happened."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

from allotd.analysis.replay.rounds import SimulatedRound
from allotd.analysis.simulation import Simulation, submitted_id
from allotd.analysis.workload import FileLine
from allotd.engine.plugins import Plugins
from allotd.state.pool import Pool


def simulate(
    pool: Pool, lines: Iterator[FileLine], name: str, plugins: Plugins, start: float | None, end: float | None
) -> Iterator[SimulatedRound]:
    """Brings the pool to the time `start` at once, and through each later round as that is asked for."""
    simulation = Simulation(name, plugins, pool=pool)
    later = list[FileLine]()

    def earlier(start: float) -> Iterator[FileLine]:
        for line in lines:
            if line.at >= start:
                later.append(line)
                return
            yield line

    if start:
        for _ in simulation.run(earlier(start), until=math.nextafter(start, 0)):
            pass
    return _rounds(simulation, chain(later, lines), end)


def _rounds(simulation: Simulation, lines: Iterable[FileLine], end: float | None) -> Iterator[SimulatedRound]:
    stated: dict[int, float] = {}  # by line, until a round has read it

    def noting(line: FileLine) -> FileLine:
        if line.duration is not None:
            stated[line.number] = line.duration
        return line

    for decided in simulation.run(map(noting, lines), until=end):
        durations: dict[str, float] = {}
        for batch in simulation.batches if stated else ():
            for number, command in zip(batch.positions, batch.commands, strict=True):
                seconds = stated.pop(number, None)
                id = submitted_id(command)
                if seconds is not None and id is not None:
                    durations.setdefault(id, seconds)
        yield SimulatedRound(decided.delta, simulation.conditions, simulation.batches, decided.events, durations)
