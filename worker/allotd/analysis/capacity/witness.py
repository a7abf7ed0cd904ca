"""Looks for a small loss that is sure to strand a task, or to take room from a guarantee."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.analysis.capacity.census import Census, Cohort, Entries, copies, homes
from allotd.analysis.capacity.loss import alternatives, replace, try_loss, without
from allotd.analysis.progress import Progress
from allotd.kernels.rows import CPU, Ints
from allotd.state.labels import Mask
from allotd.state.trial import Trial

_THRESHOLDS = 12  # for each resource
_LOOKS = 100_000_000  # at a host or a task, in all
_RANKINGS_TRIED = 3
_COHORTS_CORNERED = 8
_WIDENINGS = 6
_ROUNDING = 1 + 1e-12


class Suspect(NamedTuple):
    size: int  # losing so many of the ranking, from the first, leaves too little room
    ranking: list[int]


def find_witness(census: Census, progress: Progress) -> list[int] | None:
    """The slots of a loss that is proven not to be survived. None if the pool could lose every host."""
    best = _stranding_loss(census, progress) if census.running else None
    for margin in census.margins[:_RANKINGS_TRIED]:
        for ranking in margin.rankings:
            smaller = ranking[: len(best) - 1] if best else ranking
            if len(smaller) > margin.hosts:
                best = _shortest_prefix(census, smaller) or best
    return best


def _stranding_loss(census: Census, progress: Progress) -> list[int]:
    best: list[int] = census.alive.tolist()
    suspects: list[Suspect] = []
    for suspect in _Counting(census).suspects(progress):
        if suspect not in suspects:
            suspects = sorted([*suspects, suspect], key=lambda suspect: suspect.size)[:_RANKINGS_TRIED]
    # Counting leaves out the room that a restarting job gives up, and what a plug-in would make of the loss.
    if suspects and not (census.jobs_restart or census.finder.plugins.constraints):
        best = suspects[0].ranking[: suspects[0].size]
    rankings = [suspect.ranking for suspect in suspects]
    for done, cohort in enumerate(cornered := _cornered(census)):
        progress("looking for the worst loss", done, len(cornered))
        if loss := _corner(census, cohort, len(best)):
            best = loss
            rankings.insert(0, loss)
    for done, ranking in enumerate(rankings[:_RANKINGS_TRIED]):
        progress("narrowing the worst loss", done, _RANKINGS_TRIED)
        best = _shortest_prefix(census, ranking[: len(best) - 1]) or best
    return best


def _fails(census: Census, slots: list[int]) -> bool:
    found = try_loss(census.finder, slots)
    return found.is_impossible


def _shortest_prefix(census: Census, ranking: list[int]) -> list[int] | None:
    if not (ranking and _fails(census, ranking)):
        return None
    safe, fails = 0, len(ranking)
    while fails - safe > 1:
        middle = (safe + fails) // 2
        safe, fails = (safe, middle) if _fails(census, ranking[:middle]) else (middle, fails)
    return ranking[:fails]


class _Counting:
    """Finds sets of tasks that a few hosts' loss leaves with less room than they need."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self._asks = np.array([cohort.ask for cohort in census.cohorts])
        self._host_set_of = np.array([cohort.host_set for cohort in census.cohorts])
        self._entries = Entries([homes(cohort.tasks) for cohort in census.cohorts], census.pool.hosts.slots)
        self._packed = np.packbits(census.host_sets, axis=1)

    def suspects(self, progress: Progress) -> Iterator[Suspect]:
        census, asks = self._census, self._asks
        most = max(100, _LOOKS // (20 * len(census.alive) + 4 * census.running))
        sizes = (asks[:, CPU:] / census.room.capacity[census.alive, CPU:].mean(axis=0).clip(1)).max(axis=1)
        narrowest = np.argsort([np.count_nonzero(mask) for mask in census.host_sets], kind="stable")
        floors: dict[tuple[int, bytes], Ints] = {}
        for host_set in narrowest[: max(1, most // (4 * _THRESHOLDS))].tolist():
            for floor in self._thresholds(asks[self._host_set_of == host_set]):
                floors[host_set, floor.tobytes()] = floor
        for index in np.argsort(-sizes, kind="stable")[: most // 4].tolist():
            floors[self._host_set_of[index], asks[index].tobytes()] = asks[index]
        for done, ((host_set, _), floor) in enumerate(floors.items()):
            progress("counting room", done, len(floors))
            confined = ~(self._packed & ~self._packed[host_set]).any(axis=1)
            tasks = confined[self._host_set_of] & (asks >= floor).all(axis=1)
            if suspect := min(self._shortfalls(census.host_sets[host_set], tasks), default=None):
                yield suspect

    @staticmethod
    def _thresholds(asks: Ints) -> Iterator[Ints]:
        yield np.zeros(asks.shape[1], np.int64)
        for column in range(CPU, asks.shape[1]):
            amounts = np.unique(asks[asks[:, column] > 0, column])
            for amount in amounts[:: -(-len(amounts) // _THRESHOLDS) or 1]:
                yield np.where(np.arange(asks.shape[1]) == column, amount, 0)

    def _shortfalls(self, host_set: Mask, tasks: Mask) -> Iterator[Suspect]:
        """By their number, and by each resource that they ask for."""
        room, asks, alive = self._census.room, self._asks[tasks], self._census.alive
        places = copies(room, asks.min(axis=0)) * host_set * 1.0
        measures = [(tasks * 1.0, places.clip(0, self._census.running))]
        for column in CPU + np.flatnonzero(asks[:, CPU:].any(axis=0)):
            supply = np.minimum(room.rows[:, column].clip(0), places * asks[:, column].max())
            measures.append((self._asks[:, column] * 1.0 * tasks, supply))
        for weights, supply in measures:
            harm = (self._entries.by_host(weights) + supply)[alive]
            order = np.argsort(-harm, kind="stable")
            size = int(np.searchsorted(harm[order].cumsum(), supply.sum() * _ROUNDING, side="right")) + 1
            if size <= len(alive):
                yield Suspect(size, alive[order[: 2 * size + 8]].tolist())


def _cornered(census: Census) -> list[Cohort]:
    """Of the cohorts that rules or plug-ins may hem in, those with fewest places to go."""
    everybody = bool(census.pool.rules.exclusive) or census.reads_load or census.is_restricted
    choices: dict[Cohort, int] = {}
    hemmed_in = [cohort for cohort in census.cohorts if cohort.keys or everybody]
    for cohort in hemmed_in[: _LOOKS // 50 // len(census.alive)]:
        with Trial(census.pool) as trial:
            trial.lift(cohort.tasks[:1])
            choices[cohort] = len(alternatives(census.finder, cohort.tasks[0]))
    return sorted(choices, key=choices.__getitem__)[:_COHORTS_CORNERED]


def _corner(census: Census, cohort: Cohort, fewer_than: int) -> list[int] | None:
    """Loses a task's host and every other that it could go to, again if that loss opens more."""
    task = cohort.tasks[0]
    loss, room = [task.slot], copies(census.room, cohort.ask)
    for _ in range(_WIDENINGS):
        if len(loss) >= fewer_than:
            break
        with without(census.finder, loss) as displaced:
            found = replace(census.finder, displaced)
            if found.is_impossible:
                return loss
            exits = census.alive[np.isin(census.alive, alternatives(census.finder, task))]
        if not len(exits):
            break
        loss += exits[np.argsort(-room[exits], kind="stable")].tolist()
    return None
