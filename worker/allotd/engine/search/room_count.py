"""Counts the room for like tasks by amounts alone. In a small pool that costs less than to begin a search."""

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.kernels.reserved import has_room_for
from allotd.kernels.rows import HELD
from allotd.state.work import Task, count_shapes

_SMALL_POOL = 2_000  # hosts
_NO_HOSTS = np.zeros(_SMALL_POOL, np.bool_)


def is_easy_to_count(finder: Finder, tasks: list[Task]) -> bool:
    """Whether the pool is small and the tasks are alike. Those of a gang that has run may differ in their rights."""
    if len(finder.pool.room.rows) > _SMALL_POOL:
        return False
    return len(tasks) == 1 or (not tasks[0].attempt and len(count_shapes(tasks)) == 1)


def fit_by_amounts(finder: Finder, tasks: list[Task], fences: int) -> bool:
    """Whether hosts have the amounts free for tasks that are easy to count. If not, the tasks have no place.

    Of the fences, it obeys only holds.
    """
    room = finder.pool.room
    closed = _NO_HOSTS
    if fences & HELD and finder.pool.holds.on_slot:
        rights = finder.reserved.rights(tasks)
        if not rights.guarantee and finder.reserved.held_hosts.bind(rights):
            closed = finder.reserved.held_hosts.closed_to(rights)
    bias = finder.filter(tasks[0]).bias
    return has_room_for(room.rows, room.needed, closed, bias, room.ask(tasks[0].shape), len(tasks))
