"""An undo log for trying what would happen if some tasks were not where they are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from allotd.engine.fit.finder import Place
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, after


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


@contextmanager
def as_waiting(pool: Pool, work: Work) -> Iterator[list[Task]]:
    """Gives the work's tasks. If they run and must move, then inside they are as if they had just been evicted."""
    tasks = pool.tasks_of(work)
    if not work.running:
        yield tasks
        return
    with Lifting(pool) as trial:
        trial.lift(tasks)
        before = [task.start_after for task in tasks]
        for task in tasks:
            task.displaced, task.start_after = True, after(pool.time, task.grace)
            task.last_host = pool.hosts.by_slot[trial.lifted[task][0]].id
        try:
            yield tasks
        finally:
            for task, start_after in zip(tasks, before, strict=True):
                task.displaced, task.start_after, task.last_host = False, start_after, None
