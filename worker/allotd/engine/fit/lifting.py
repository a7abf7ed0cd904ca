"""An undo log for trying what would happen if some tasks were not where they are."""

from collections.abc import Iterable
from typing import Self

from allotd.engine.fit.finder import Place
from allotd.state.pool import Pool
from allotd.state.work import Task


class Lifting:
    """On leaving the `with`, whatever is still lifted goes back."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.lifted: dict[Task, Place] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore(list(self.lifted))

    def lift(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self.lifted[task] = task.slot, task.seat
            self._pool.vacate(task)

    def restore(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self._pool.occupy(task, *self.lifted.pop(task))
