"""The round's own placements. Nobody has seen them yet, so they may still be rearranged."""

from collections.abc import Sequence

from allotd.engine.fit.finder import Place
from allotd.state.pool import Pool
from allotd.state.work import DRAFTED, WAITING, Task, Work


class Draft:
    def __init__(self, pool: Pool) -> None:
        self.tasks: list[Task] = []  # in the order placed
        self.pinned: set[Task] = set()  # others were evicted to put these just where they are
        self.deferred = False  # something must wait for these to be published, and be tried in the next round
        self._pool = pool

    def add(self, work: Work, tasks: list[Task], places: Sequence[Place]) -> None:
        for index, task in enumerate(tasks):
            slot, seat = places[index]
            self._pool.occupy(task, slot, seat)
            task.state = DRAFTED
        if work.state == WAITING:
            self._pool.keep(work)
            work.state = DRAFTED
        self.tasks += tasks

    def add_charged(self, tasks: list[Task], slots: list[int], gpus: list[int], cells: list[int]) -> None:
        """Single tasks whose amounts, devices and cells are in the books already. No rule or hold counts them."""
        pool, room = self._pool, self._pool.room
        for task in tasks if pool.frozen else ():
            pool.keep(task)
        for index, task in enumerate(tasks):
            task.slot, task.state = slots[index], DRAFTED
            if task.shape.has_seat:
                task.seat = seat = room.seat(task.slot, task.shape, gpus[index], cells[index])
                if seat.ports:
                    room.charge_ports(task.slot, task.shape, seat, 1)
        for task in tasks if pool.labelled.parts else ():
            pool.charge_labelled(task, 1)
        self.tasks += tasks
