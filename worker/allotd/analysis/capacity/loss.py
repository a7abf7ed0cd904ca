"""Tries one loss of hosts with the engine's own search, and puts everything back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec import Struct

from allotd.engine.fit.finder import Finder, Place
from allotd.engine.fit.lifting import Lifting
from allotd.engine.report.tallies import blocks, largest_share, tally
from allotd.engine.search import SEARCH_STEPS, Outcome, search
from allotd.kernels.fit.scan import BLOCKED, fitting
from allotd.kernels.rows import ALL_FENCES, SPARE, Ints
from allotd.messages.events import HostTally
from allotd.state.hosts import Host
from allotd.state.work import Job, Task, Work

FENCES = ALL_FENCES & ~SPARE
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


class Failure(Struct):
    hosts: list[str]
    stranded: list[Stranded]
    proven: bool  # False: a bounded search found no placement, though there may be one


class Aftermath(Struct):
    failure: Failure | None
    moves: list[Move]
    displaced: list[Task]


def restarting_job(task: Task) -> Job | None:
    return task.job if task.job and task.job.restart == "job" else None


@contextmanager
def without(finder: Finder, slots: Sequence[int]) -> Iterator[dict[Task, int]]:
    """Inside, the hosts are lost. Gives the tasks that this displaces, which occupy nothing, and where they were."""
    pool = finder.pool
    lost = [host for slot in slots if not (host := pool.hosts.by_slot[slot]).lost]
    tasks = {task: task.slot for host in lost for task in host.tasks.values()}
    for job in dict.fromkeys(filter(None, map(restarting_job, tasks))):
        tasks.update((task, task.slot) for task in pool.running_tasks(job))
    tasks = dict(sorted(tasks.items(), key=lambda pair: pair[0].started))
    _set_lost(finder, lost, True)
    try:
        with Lifting(pool) as trial:
            trial.lift(tasks)
            yield tasks
    finally:
        _set_lost(finder, lost, False)


def try_loss(finder: Finder, slots: Sequence[int]) -> Outcome:
    with without(finder, slots) as displaced:
        return replace(finder, displaced)


def replace(finder: Finder, displaced: dict[Task, int], effort: int = 1) -> Outcome:
    homes = {task.id: slot for task, slot in displaced.items() if finder.pool.hosts.usable[slot]}
    steps = effort * (SEARCH_STEPS + _STEPS_FOR_EACH_TASK * len(displaced))
    found = search(finder, list(displaced), FENCES, homes=homes, steps=steps)
    found.steps += len(displaced)
    return found


def alternatives(finder: Finder, task: Task) -> Ints:
    """The slots of the hosts that could take a task which occupies nothing."""
    room = finder.pool.room
    fits = np.empty(len(room.rows), np.int64)
    fitting(room.rows, room.devices, room.cells, room.ask(task.shape), fits)
    return np.flatnonzero((fits > 0) & (finder.bias(task, FENCES) < BLOCKED))


def aftermath(finder: Finder, slots: Sequence[int], *, known_to_fail: bool = False) -> Aftermath:
    """Where each displaced task could go, and what stops those that are left."""
    pool, by_slot = finder.pool, finder.pool.hosts.by_slot
    with without(finder, slots) as displaced:
        found = Outcome(None, True, 0) if known_to_fail else replace(finder, displaced, effort=4)
        choices = {key: len(alternatives(finder, task)) for key, task in _one_of_each(displaced).items()}
        if found.places is None:
            targets, stranded = _as_many_as_fit(finder, displaced, slots)
        else:
            targets, stranded = {task: slot for task, (slot, _) in zip(displaced, found.places, strict=True)}, []
    moves = [
        Move(task.id, by_slot[home].id, by_slot[targets[task]].id, max(choices[_likeness(task)], 1))
        for task, home in displaced.items()
        if task in targets
    ]
    failure = Failure([pool.hosts.by_slot[slot].id for slot in slots], stranded, found.proven) if stranded else None
    return Aftermath(failure, moves, list(displaced))


def _as_many_as_fit(
    finder: Finder, displaced: dict[Task, int], lost: Sequence[int]
) -> tuple[dict[Task, int], list[Stranded]]:
    """The largest go first. In the end none of those that are left has a place."""
    pool, placed = finder.pool, dict[Task, int]()
    units: dict[Work, list[Task]] = {}
    for task in displaced:
        units.setdefault(restarting_job(task) or task, []).append(task)
    left = sorted(units.values(), key=lambda tasks: -sum(largest_share(pool, task) for task in tasks))
    try:
        # Under a balance rule, one placement can open a domain to a task that was passed over.
        before = -1
        while left and len(placed) > before:
            before, waiting, left = len(placed), left, []
            for tasks in waiting:
                if (places := _places(finder, {task: displaced[task] for task in tasks})) is None:
                    left.append(tasks)
                    continue
                for task, place in zip(tasks, places, strict=True):
                    pool.occupy(task, *place)
                    placed[task] = place[0]
        stuck = {task: displaced[task] for task in displaced if task not in placed}
        return placed, _tallied(finder, stuck, lost)
    finally:
        for task in placed:
            pool.vacate(task)


def _places(finder: Finder, tasks: dict[Task, int]) -> list[Place] | None:
    if len(tasks) > 1:
        return replace(finder, tasks).places
    (task,) = tasks
    slot = finder.best(task, FENCES)
    return [(slot, finder.seat(task, slot))] if slot >= 0 else None


def _tallied(finder: Finder, stuck: dict[Task, int], lost: Sequence[int]) -> list[Stranded]:
    hosts = finder.pool.hosts
    remaining = hosts.present & ~hosts.mask(lost)
    tallies = {
        key: tally((block for block in blocks(finder, task) if block.cause != "spare"), remaining)
        for key, task in _one_of_each(stuck).items()
    }
    return [
        Stranded(task.id, hosts.by_slot[home].id, tallies[_likeness(task)], job.id if job else None)
        for task, home in stuck.items()
        for job in [restarting_job(task)]
    ]


def _likeness(task: Task) -> object:
    """Equal for tasks that the same hosts would take."""
    scope = (task.job or task) if any(not rule.name for rule in task.shape.rules) else None
    return task.shape.request, task.group, task.terms.priority, scope


def _one_of_each(tasks: dict[Task, int]) -> dict[object, Task]:
    return {_likeness(task): task for task in tasks}


def _set_lost(finder: Finder, hosts: list[Host], lost: bool) -> None:
    for host in hosts:
        with finder.pool.hosts.changing(host):
            host.lapsed = lost
    finder.refresh()
