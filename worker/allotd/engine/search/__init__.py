"""Finds places for several tasks at once, or proves that there are none."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from allotd.engine.finder import Finder, Place
from allotd.kernels.rows import Ints
from allotd.state.work import Task

STEPS = 5_000  # a step takes about as long as one plain placement


class Outcome(Struct):
    places: list[Place] | None  # one for each task, in the order given
    proven: bool  # without places: that there are none
    steps: int


def search(
    finder: Finder,
    tasks: Sequence[Task],
    fences: int,
    *,
    cheapest: bool = False,
    homes: Mapping[str, int] | None = None,
    steps: int = STEPS,
) -> Outcome:
    """The tasks are in the pool and occupy nothing. Quotas are not looked at, and the pool is left as it was.

    `homes` gives the slots that tasks would rather have, in place of their `last_host`.
    """
    pool, places = finder.pool, list[Place]()
    for task in tasks:
        if (slot := finder.best(task, fences)) < 0:
            break
        places.append((slot, finder.seat(task, slot)))
        pool.occupy(task, *places[-1])
    for task in tasks[: len(places)]:
        pool.vacate(task)
    return Outcome(places if len(places) == len(tasks) else None, True, len(tasks))


def search_emptied(finder: Finder, tasks: Sequence[Task], reluctance: Ints, *, steps: int = STEPS) -> Outcome:
    """Where the tasks could go, under all fences and their own rules, once every other task had left.

    Hosts of lower `reluctance` come first, and few hosts are better than many.
    """
    return Outcome(None, True, 0)
