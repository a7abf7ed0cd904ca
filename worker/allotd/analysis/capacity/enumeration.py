"""Closes the gap between the two bounds by trying every loss of each size, for as long as there are few enough."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from msgspec import Struct

from allotd.analysis.capacity import alike
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.loss import restarting_job, try_loss
from allotd.analysis.progress import Progress
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS
from allotd.kernels.rows import EXCLUSIVE, FENCES, TASKS

_NARROWING_STEPS = 400_000
_STEPS_TO_TRY = 100  # besides the search's own
_STEPS_TO_SETTLE = 5
_HOSTS_PER_STEP = 100
_LARGEST_LOSS = 200
_ALIKE_EFFORT = 5


class Bounds(Struct):
    at_least: int
    witness: list[int]


def narrow(census: Census, bounds: Bounds, progress: Progress) -> None:
    if bounds.at_least + 1 == len(bounds.witness):
        return
    twins = _twins(census)
    sieve = alike.Sieve(census, twins) if alike.applies(census) else None
    each = _STEPS_TO_TRY + len(census.alive) // _HOSTS_PER_STEP
    is_small = census.running <= EXACT_TASKS and len(census.alive) <= EXACT_HOSTS  # no budget stops these
    steps = math.inf if is_small else _NARROWING_STEPS * (_ALIKE_EFFORT if sieve else 1)
    for size in range(bounds.at_least + 1, min(len(bounds.witness), _LARGEST_LOSS + 1)):
        losses: Iterable[list[int] | None]
        total = None if sieve else _count(twins, size, _NARROWING_STEPS)
        if total and size > 1 and total * each > steps:  # single hosts are worth trying even if only some can be
            return
        losses = sieve.doubtful(size) if sieve else _losses(twins, size)
        all_survived = True
        for done, loss in enumerate(losses):
            progress(f"trying every loss of {size}", done, total)
            if steps <= 0 or loss is None:
                return
            survived = sieve.settle(loss) if sieve else None
            steps -= _STEPS_TO_SETTLE
            if survived is None:
                found = try_loss(census.finder, loss)
                survived = True if found.places is not None else False if found.proven else None
                steps -= each + size + found.steps
            if survived is False:
                bounds.witness = loss
                return
            all_survived &= bool(survived)
        if all_survived and bounds.at_least == size - 1:
            bounds.at_least = size


def _twins(census: Census) -> list[list[int]]:
    """Sets of hosts of which it does not matter which are lost, only how many. The busiest come first."""
    hosts, room = census.pool.hosts, census.room
    loads: dict[int, Counter[Hashable]] = {slot: Counter() for slot in census.alive.tolist()}
    for cohort in census.cohorts:
        for task in cohort.tasks:
            job = restarting_job(task)
            loads[task.slot][cohort, job, job and task.seat] += 1
    levels = sorted({key.level for cohort in census.cohorts for key in cohort.keys} - {"host"})
    by_itself = census.finder.plugins.constraints or census.is_restricted
    columns = [*(hosts.label(level).codes for level in levels), *census.host_sets, room.rows[:, FENCES] // EXCLUSIVE]
    twins: dict[Hashable, list[int]] = {}
    for slot, load in loads.items():
        free = (array.tobytes() for array in (room.rows[slot, TASKS:], room.devices[slot], room.cells[slot]))
        ports = room.port_ranges[slot]
        key = slot if by_itself else (frozenset(load.items()), ports, *free, *(column[slot] for column in columns))
        twins.setdefault(key, []).append(slot)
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
            for count in range(min(left, len(twins[index])), max(left - after[index + 1], 1) - 1, -1):
                yield from (twins[index][:count] + rest for rest in extend(index + 1, left - count))

    return extend(0, size)
