"""Tries one loss of hosts with the engine's own search, and puts everything back."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from msgspec import Struct

from allotd.analysis.asking import supposing
from allotd.analysis.capacity.guarantees import Lacking, Shortfall, lacking, shortfalls
from allotd.engine.fit.finder import Finder
from allotd.engine.report.tallies import blocks, largest_share, tally
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.reserve.enforce.reserved import RESERVED
from allotd.engine.search import SEARCH_STEPS, Outcome, search
from allotd.engine.search.find import fences_to_try, find_within_quota
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import ALL_FENCES, KEPT, SPARE, Ints
from allotd.messages.events import HostTally
from allotd.state.pool import Pool
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work

OBEYED = ALL_FENCES & ~SPARE & ~KEPT  # by displaced tasks. Kept room gives way where it can be kept elsewhere
_STEPS_FOR_EACH_TASK = 10


class Move(Struct, rename={"source": "from"}):
    id: str
    source: str
    to: str  # the same, for a task that only starts again with its job
    alternatives: int  # the hosts that could take it before any other has moved, `to` among them


class Stranded(Struct, omit_defaults=True):
    id: str
    host: str
    hosts: HostTally
    job: str | None = None  # if it is placed only together with the rest of this job


class Failure(Struct, omit_defaults=True):
    hosts: list[str]
    stranded: list[Stranded]
    proven: bool  # False: a bounded search found no placement, though there may be one
    guarantees: list[Shortfall] = []


class Aftermath(Struct):
    failure: Failure | None
    moves: list[Move]
    displaced: list[Task]


@contextmanager
def as_displaced(pool: Pool, tasks: Collection[Task]) -> Iterator[None]:
    """Such tasks pass holds, and keep off silent hosts."""
    with Trial(pool) as trial:
        for task in tasks:
            if not task.displaced:
                trial.set(task, displaced=True)
        yield


@contextmanager
def without(finder: Finder, slots: Sequence[int]) -> Iterator[dict[Task, int]]:
    """Inside, the hosts are lost. Gives the tasks that this displaces, which occupy nothing, and where they were."""
    pool = finder.pool
    lost = [pool.hosts.by_slot[slot] for slot in slots if not pool.hosts.by_slot[slot].lost]
    tasks = {task for host in lost for task in pool.tasks_on(host.slot)}
    for job in {task.restarts_with for task in tasks if task.restarts_with}:
        tasks.update(pool.running_tasks(job))
    homes = {task: task.slot for task in sorted(tasks, key=lambda task: task.started)}
    with supposing(finder, lost=lost, lifted=list(homes)), as_displaced(pool, homes):
        yield homes


def try_loss(finder: Finder, slots: Sequence[int]) -> Outcome:
    """It has places only if the loss is survived."""
    before = lacking(finder.pool)
    with without(finder, slots) as displaced:
        found = place_again(finder, displaced)
        if found.places is not None and _shortfalls_with(finder.pool, list(displaced), found.places, before):
            return Outcome(None, True, found.steps)
    return found


def _shortfalls_with(pool: Pool, tasks: list[Task], places: list[Place], before: Lacking) -> list[Shortfall]:
    if not pool.groups.owners:
        return []
    with Trial(pool) as trial:
        trial.occupy(tasks, places)
        return shortfalls(pool, before)


def place_again(finder: Finder, displaced: dict[Task, int], effort: int = 1) -> Outcome:
    """Searches for places for all the displaced tasks at once. One whose host is not lost would rather stay."""
    homes = {task.id: slot for task, slot in displaced.items() if finder.pool.hosts.usable[slot]}
    steps = effort * (SEARCH_STEPS + _STEPS_FOR_EACH_TASK * len(displaced))
    found = search(finder, list(displaced), OBEYED & ~RESERVED, homes=homes, steps=steps)
    found.steps += len(displaced)
    if not (found.places and _is_confined(finder, displaced)):
        return found
    # One search gives all the tasks only what each may use. If that is too little, try them in turn as a worker does.
    confined = search(finder, list(displaced), OBEYED | KEPT, homes=homes, steps=steps)
    found.steps += confined.steps + 3 * finder.reserved.steps_to_keep_room + 10 * len(displaced)
    places = confined.places
    if not places:
        with _placed_in_turn(finder, displaced) as placed:
            places = [placed[task] for task in displaced] if len(placed) == len(displaced) else None
    return Outcome(places, True, found.steps)


def _is_confined(finder: Finder, tasks: Collection[Task]) -> bool:
    """Whether anything that is held or kept, or a ceiling, could bear on where they go."""
    return finder.reserved.in_force or any(turning_on_hosts(task.group, [task]) for task in tasks if task.shape.rules)


def alternatives(finder: Finder, task: Task) -> Ints:
    """The slots of the hosts that could take a task which occupies nothing."""
    return np.flatnonzero(finder.hosts_with_room(task) & (finder.bias(task, OBEYED) < BLOCKED))


def aftermath(finder: Finder, slots: Sequence[int], *, known_to_fail: bool = False) -> Aftermath:
    """Where each displaced task could go, what stops those that are left, and which guarantees lose room."""
    pool = finder.pool
    by_slot = finder.pool.hosts.by_slot
    before = lacking(pool)
    known_to_strand = known_to_fail and not pool.groups.owners
    with without(finder, slots) as displaced:
        found = Outcome(None, True, 0) if known_to_strand else place_again(finder, displaced, effort=4)
        choices = {key: len(alternatives(finder, task)) for key, task in _one_of_each(displaced).items()}
        targets = dict(zip(displaced, found.places or (), strict=False))
        stranded: list[Stranded] = []
        if found.places is None:
            with _placed_in_turn(finder, displaced) as targets:
                stuck = {task: home for task, home in displaced.items() if task not in targets}
                stranded = _tallied(finder, stuck, slots)
        short = _shortfalls_with(pool, list(targets), list(targets.values()), before)
    moves = [
        Move(task.id, by_slot[home].id, by_slot[targets[task][0]].id, max(choices[_likeness(task)], 1))
        for task, home in displaced.items()
        if task in targets
    ]
    failure = None
    if stranded or short:
        proven = found.proven or known_to_fail or not stranded
        failure = Failure([by_slot[slot].id for slot in slots], stranded, proven, short)
    return Aftermath(failure, moves, list(displaced))


@contextmanager
def _placed_in_turn(finder: Finder, displaced: dict[Task, int]) -> Iterator[dict[Task, Place]]:
    """Inside, as many as fit have their places, the largest first. None of those that are left has one."""
    pool = finder.pool
    units: dict[Work, list[Task]] = {}
    for task in displaced:
        units.setdefault(task.restarts_with or task, []).append(task)
    left = sorted(units.values(), key=lambda unit: (-sum(largest_share(pool, task) for task in unit), unit[0].started))
    placed: dict[Task, Place] = {}
    with ExitStack() as passes:
        # Under a balance rule, one placement can open a domain to a task that was passed over.
        while newly_placed := _one_pass(finder, left, displaced):
            passes.enter_context(supposing(finder, placed=newly_placed))
            placed |= newly_placed
            left = [unit for unit in left if unit[0] not in placed]
        yield placed


def _one_pass(finder: Finder, units: list[list[Task]], displaced: dict[Task, int]) -> dict[Task, Place]:
    """The places that the tasks would take, if each unit that fits took its own in turn."""
    placed: dict[Task, Place] = {}
    with Trial(finder.pool) as trial:
        for unit in units:
            if places := _places(finder, {task: displaced[task] for task in unit}):
                trial.occupy(unit, places)
                placed.update(zip(unit, places, strict=True))
    return placed


def _places(finder: Finder, tasks: dict[Task, int]) -> list[Place] | None:
    together = list(tasks)
    if len(tasks) > 1 and not _is_confined(finder, tasks):
        return place_again(finder, tasks).places
    for fences in fences_to_try(finder, together):
        found = find_within_quota(finder, together[0], together, fences & ~SPARE)
        if found and found.places:
            return found.places
    return None


def _tallied(finder: Finder, stuck: dict[Task, int], lost: Sequence[int]) -> list[Stranded]:
    """Each task with what keeps it off the hosts that are left."""
    hosts = finder.pool.hosts
    remaining = hosts.present & ~hosts.mask(lost)
    tallies = {
        key: tally((block for block in blocks(finder, task) if block.cause != "spare"), remaining)
        for key, task in _one_of_each(stuck).items()
    }
    stranded = []
    for task, home in stuck.items():
        job = task.restarts_with
        stranded.append(Stranded(task.id, hosts.by_slot[home].id, tallies[_likeness(task)], job.id if job else None))
    return stranded


def _likeness(task: Task) -> object:
    """Equal for tasks that the same hosts would take."""
    scope = (task.job or task) if any(not rule.name for rule in task.shape.rules) else None
    return task.shape.request, task.group, task.terms, task.attempts_left, scope


def _one_of_each(tasks: dict[Task, int]) -> dict[object, Task]:
    return {_likeness(task): task for task in tasks}
