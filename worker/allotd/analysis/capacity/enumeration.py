"""Closes the gap between the two bounds by trying every loss of each size, for as long as there are few enough."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from msgspec import Struct

from allotd.analysis.capacity import alike
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.loss import try_loss
from allotd.analysis.progress import Progress
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS
from allotd.engine.steps import LOSE_HOSTS, PRESORT_LOSS, TRY_LOSS
from allotd.kernels.rows import EXCLUSIVE, FENCES, TASKS

_NARROWING_STEPS = 400_000
_LARGEST_LOSS = 200
_ALIKE_EFFORT = 5  # times the steps, where all tasks are alike and most losses need no search


class Bounds(Struct):
    at_least: int  # every loss of so many hosts is survived
    fatal: list[int]  # the slots of the smallest loss known that is not


def narrow(census: Census, bounds: Bounds, progress: Progress) -> None:
    """Raises `at_least` or finds a smaller fatal loss, size by size, until they meet or the steps run out."""
    if bounds.at_least + 1 == len(bounds.fatal):
        return
    # Twins and the sieve know only of tasks.
    guarantees_matter = any(margin.hosts < len(bounds.fatal) - 1 for margin in census.margins)
    twins = [[slot] for slot in census.alive.tolist()] if guarantees_matter else _twins(census)
    sieve = alike.Sieve(census, twins) if alike.applies(census) and not guarantees_matter else None
    steps_to_try = TRY_LOSS.of(len(census.alive))
    is_small = census.running <= EXACT_TASKS and len(census.alive) <= EXACT_HOSTS  # no budget stops these
    steps_left = math.inf if is_small else _NARROWING_STEPS * (_ALIKE_EFFORT if sieve else 1)
    for size in range(bounds.at_least + 1, min(len(bounds.fatal), _LARGEST_LOSS + 1)):
        total = None if sieve else _count(twins, size, _NARROWING_STEPS)
        are_too_many = total and total * steps_to_try > steps_left
        if are_too_many and size > 1:  # single hosts are worth trying even if only some can be
            return
        losses: Iterable[list[int] | None] = sieve.doubtful(size) if sieve else _losses(twins, size)
        all_survived = True
        for done, loss in enumerate(losses):
            progress(f"trying every loss of {size}", done, total)
            if steps_left <= 0 or loss is None:
                return
            survived = sieve.settle(loss) if sieve else None  # None while it is not known
            steps_left -= PRESORT_LOSS.of()
            if survived is None:
                found = try_loss(census.finder, loss)
                steps_left -= steps_to_try + LOSE_HOSTS.of(size) + found.steps
                if found.places is not None:
                    survived = True
                elif found.is_impossible:
                    survived = False
            if survived is False:
                bounds.fatal = loss
                return
            all_survived &= bool(survived)
        if all_survived and bounds.at_least == size - 1:
            bounds.at_least = size


def _twins(census: Census) -> list[list[int]]:
    """Sets of hosts of which it does not matter which are lost, only how many. The busiest come first."""
    hosts = census.pool.hosts
    room = census.room
    loads: dict[int, Counter[Hashable]] = {slot: Counter() for slot in census.alive.tolist()}
    for cohort in census.cohorts:
        for task in cohort.tasks:
            job = task.restarts_with
            loads[task.slot][cohort, job, job and task.seat] += 1
    levels = sorted({key.level for cohort in census.cohorts for key in cohort.keys} - {"host"})
    no_two_are_alike = census.finder.plugins.constraints or census.is_restricted
    columns = [*(hosts.label(level).codes for level in levels), *census.host_sets, room.rows[:, FENCES] // EXCLUSIVE]
    twins: dict[Hashable, list[int]] = {}
    for slot, load in loads.items():
        if no_two_are_alike:
            twins[slot] = [slot]
            continue
        free = [array.tobytes() for array in (room.rows[slot, TASKS:], room.devices[slot], room.cells[slot])]
        features = frozenset(load.items()), room.port_ranges[slot], *free, *(column[slot] for column in columns)
        twins.setdefault(features, []).append(slot)
    return sorted(twins.values(), key=lambda slots: -loads[slots[0]].total())


def _count(twins: list[list[int]], size: int, enough: int) -> int:
    """How many different losses have this size, or some number past `enough`."""
    ways = [1] + [0] * size
    for slots in twins:
        ways = [sum(ways[max(lost - len(slots), 0) : lost + 1]) for lost in range(size + 1)]
        if ways[size] > enough:
            break
    return ways[size]


def _losses(twins: list[list[int]], size: int) -> Iterator[list[int]]:
    """Each different loss: of each set of twins, the first so many."""
    after = [0] * (len(twins) + 1)  # the hosts in this set and the later ones
    for index in reversed(range(len(twins))):
        after[index] = after[index + 1] + len(twins[index])

    def extend(start: int, left: int) -> Iterator[list[int]]:
        if not left:
            yield []
            return
        for index in range(start, len(twins)):
            most = min(left, len(twins[index]))
            fewest = max(left - after[index + 1], 1)
            for count in range(most, fewest - 1, -1):
                for rest in extend(index + 1, left - count):
                    yield twins[index][:count] + rest

    return extend(0, size)
