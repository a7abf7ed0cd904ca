"""Looks for a small fatal loss: one that is sure to strand a task, or to take room from a guarantee."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.analysis.capacity.census import Census, Cohort, Entries, copies, homes
from allotd.analysis.capacity.loss import alternatives, place_again, try_loss, without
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


def find_fatal_loss(census: Census, progress: Progress) -> list[int] | None:
    """The slots of a loss that is proven not to be survived. None if the pool could lose every host."""
    best = _stranding_loss(census, progress) if census.running else None
    for margin in census.margins[:_RANKINGS_TRIED]:
        for ranking in margin.rankings:
            smaller = ranking[: len(best) - 1] if best else ranking
            if len(smaller) > margin.hosts:
                best = _shortest_prefix(census, smaller) or best
    return best


def _stranding_loss(census: Census, progress: Progress) -> list[int]:
    """The smallest that counting or cornering finds to leave some task with no place. Losing every host does."""
    best: list[int] = census.alive.tolist()
    suspects: list[Suspect] = []
    for suspect in _Counting(census).suspects(progress):
        if suspect not in suspects:
            suspects = sorted([*suspects, suspect], key=lambda suspect: suspect.size)[:_RANKINGS_TRIED]
    # Counting leaves out the room that a restarting job gives up, and what a plug-in would make of the loss.
    if suspects and not (census.jobs_restart or census.finder.plugins.constraints):
        best = suspects[0].ranking[: suspects[0].size]
    rankings = [suspect.ranking for suspect in suspects]
    cornered = _cornered(census)
    for done, cohort in enumerate(cornered):
        progress("looking for the worst loss", done, len(cornered))
        if loss := _corner(census, cohort, len(best)):
            best = loss
            rankings.insert(0, loss)
    for done, ranking in enumerate(rankings[:_RANKINGS_TRIED]):
        progress("narrowing the worst loss", done, _RANKINGS_TRIED)
        best = _shortest_prefix(census, ranking[: len(best) - 1]) or best
    return best


def _fails(census: Census, slots: list[int]) -> bool:
    return try_loss(census.finder, slots).is_impossible


def _shortest_prefix(census: Census, ranking: list[int]) -> list[int] | None:
    """The fewest of these hosts, from the first, whose loss is fatal; None if even that of all is not."""
    if not (ranking and _fails(census, ranking)):
        return None
    safe = 0
    fails = len(ranking)
    while fails - safe > 1:
        middle = (safe + fails) // 2
        if _fails(census, ranking[:middle]):
            fails = middle
        else:
            safe = middle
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
        """Each set is the tasks that can use only the hosts of one host set, and that ask for at least some floor."""
        floors = self._floors()
        for done, (host_set, floor) in enumerate(floors):
            progress("counting room", done, len(floors))
            lies_within = ~(self._packed & ~self._packed[host_set]).any(axis=1)  # by host set
            cohorts = lies_within[self._host_set_of] & (self._asks >= floor).all(axis=1)
            suspect = min(self._shortfalls(self._census.host_sets[host_set], cohorts), default=None)
            if suspect:
                yield suspect

    def _floors(self) -> list[tuple[int, Ints]]:
        """As many as there is time for: thresholds on the narrowest host sets, and then the largest asks."""
        census = self._census
        asks = self._asks
        most = max(100, _LOOKS // (20 * len(census.alive) + 4 * census.running))
        floors: dict[tuple[int, bytes], Ints] = {}
        narrowest_first = np.argsort([np.count_nonzero(mask) for mask in census.host_sets], kind="stable")
        for host_set in narrowest_first[: max(1, most // (4 * _THRESHOLDS))].tolist():
            for floor in _thresholds(asks[self._host_set_of == host_set]):
                floors[host_set, floor.tobytes()] = floor
        sizes = (asks[:, CPU:] / census.typical_host()).max(axis=1)
        for index in np.argsort(-sizes, kind="stable")[: most // 4].tolist():
            floors[self._host_set_of[index], asks[index].tobytes()] = asks[index]
        return [(host_set, floor) for (host_set, _), floor in floors.items()]

    def _shortfalls(self, host_set: Mask, cohorts: Mask) -> Iterator[Suspect]:
        """The hosts whose loss leaves these cohorts too little room: by their number, and by each resource.

        Losing a host does two kinds of harm. Its own tasks need room, and its free room is gone.
        """
        room = self._census.room
        alive = self._census.alive
        asks = self._asks[cohorts]
        places = copies(room, asks.min(axis=0)) * host_set * 1.0
        measures = [(cohorts * 1.0, places.clip(0, self._census.running))]
        for column in CPU + np.flatnonzero(asks[:, CPU:].any(axis=0)):
            supply = np.minimum(room.rows[:, column].clip(0), places * asks[:, column].max())
            measures.append((self._asks[:, column] * 1.0 * cohorts, supply))
        for weights, supply in measures:
            harm = (self._entries.by_host(weights) + supply)[alive]
            worst_first = np.argsort(-harm, kind="stable")
            size = int(np.searchsorted(harm[worst_first].cumsum(), supply.sum() * _ROUNDING, side="right")) + 1
            if size <= len(alive):
                yield Suspect(size, alive[worst_first[: 2 * size + 8]].tolist())


def _thresholds(asks: Ints) -> Iterator[Ints]:
    """An ask of nothing, and then asks of one resource each, at a few of the amounts that these have."""
    yield np.zeros(asks.shape[1], np.int64)
    for column in range(CPU, asks.shape[1]):
        amounts = np.unique(asks[asks[:, column] > 0, column])
        stride = max(math.ceil(len(amounts) / _THRESHOLDS), 1)
        for amount in amounts[::stride]:
            yield np.where(np.arange(asks.shape[1]) == column, amount, 0)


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
    loss = [task.slot]
    room = copies(census.room, cohort.ask)
    for _ in range(_WIDENINGS):
        if len(loss) >= fewer_than:
            break
        with without(census.finder, loss) as displaced:
            if place_again(census.finder, displaced).is_impossible:
                return loss
            exits = census.alive[np.isin(census.alive, alternatives(census.finder, task))]
        if not len(exits):
            break
        loss += exits[np.argsort(-room[exits], kind="stable")].tolist()
    return None
