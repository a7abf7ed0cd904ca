"""Counts the room for like tasks by amounts alone. In a small pool that refuses most work sooner than a search."""

from typing import NamedTuple

from allotd.engine.fit.finder import Finder
from allotd.kernels.compiler import bound
from allotd.kernels.rows import HELD
from allotd.kernels.running import count_room
from allotd.state.work import Task, count_shapes

_MOST_HOSTS = 2_000


class Glance(NamedTuple):
    has_room: bool
    has_unheld_room: bool


def glance(finder: Finder, tasks: list[Task], fences: int) -> Glance | None:
    """No place exists where it sees none. None if it cannot tell."""
    pool, task, reserved = finder.pool, tasks[0], finder.reserved
    if pool.hosts.slots > _MOST_HOSTS or (len(tasks) > 1 and (task.attempt or len(count_shapes(tasks)) > 1)):
        return None
    ends, own = -float("inf"), 0
    if fences & HELD and pool.holds.on_slot:
        rights = reserved.rights(tasks)
        if reserved.binding(rights, HELD) and not rights.cover:
            ends, own = float(rights.ends), rights.own_hold.seniority if rights.own_hold else 0
    room, usable = pool.room, finder.filter(task).bias
    counted = room.rows, room.needed, *reserved.holds_by_slot(), usable, room.ask(task.shape), len(tasks), ends, own
    return Glance(*bound(count_room, *counted)())
