"""Counts the room for like tasks by amounts alone. In a small pool that refuses most work sooner than a search."""

from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.kernels.reserved import count_room
from allotd.kernels.rows import HELD
from allotd.state.work import Task, count_shapes

_MOST_HOSTS = 2_000
_NOWHERE = np.zeros(_MOST_HOSTS, np.bool_)


class Glance(NamedTuple):
    has_room: bool
    has_unheld_room: bool


def glance(finder: Finder, tasks: list[Task], fences: int) -> Glance | None:
    """No place exists where it sees none. None if it cannot tell."""
    pool, task, reserved, bound = finder.pool, tasks[0], finder.reserved, _NOWHERE
    room = pool.room
    if len(room.rows) > _MOST_HOSTS or (len(tasks) > 1 and (task.attempt or len(count_shapes(tasks)) > 1)):
        return None
    if fences & HELD and pool.holds.on_slot:
        rights = reserved.rights(tasks)
        if not rights.cover and reserved.binding(rights, HELD):
            bound = reserved.held_hosts.closed_to(rights)
    bias, ask = finder.filter(task).bias, room.ask(task.shape)
    return Glance._make(count_room(room.rows, room.needed, bound, bias, ask, len(tasks)))
