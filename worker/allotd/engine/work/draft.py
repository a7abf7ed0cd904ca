"""The round's own placements. Nobody has seen them yet, so they may still be rearranged."""

from collections.abc import Sequence

from allotd.state.pool import Pool
from allotd.state.work import DRAFTED, WAITING, Place, Task, Work


class Draft:
    def __init__(self, pool: Pool) -> None:
        self.tasks: list[Task] = []  # in the order placed
        self.pinned: set[Task] = set()  # others were evicted to put these just where they are
        self.deferred = False  # something must wait for these to be published, and be tried in the next round
        self._pool = pool

    def add(self, work: Work, tasks: list[Task], places: Sequence[Place]) -> None:
        self._pool.occupy(tasks, places)
        for task in tasks:
            task.state = DRAFTED
        if work.state == WAITING:
            work.state = DRAFTED
        self.tasks += tasks
