"""The one way to try a change to a pool and take it back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

from allotd.kernels.rows import Ints
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import NOWHERE, Place, Task, Work, after


class Trial:
    """An undo log. On leaving the `with`, the pool is as it was on entering, unless `keep` has been called."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.origins: dict[Task, Place] = {}  # where each task that the trial has moved was at first, or NOWHERE
        self._undo: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        self._pool.prepare_for_trial()
        return self

    def __exit__(self, *_: object) -> None:
        # Places go back last, because what a hold counts of a task depends on the task's other fields.
        while self._undo:
            self._undo.pop()()
        self.put_back(list(self.origins))

    def keep(self) -> None:
        """What has been tried so far stays."""
        self.origins.clear()
        self._undo.clear()

    def lift(self, tasks: Iterable[Task]) -> None:
        """Take tasks off their hosts."""
        listed = list(tasks)
        for task in listed:
            if task not in self.origins:
                self.origins[task] = task.slot, task.seat
        if listed:
            self._pool.vacate(listed)

    def occupy(self, tasks: Sequence[Task], places: Sequence[Place]) -> None:
        """Give places to tasks that have none."""
        for task in tasks:
            self.origins.setdefault(task, NOWHERE)
        if tasks:
            self._pool.occupy(tasks, places)

    def put_back(self, tasks: Sequence[Task]) -> None:
        """Return these tasks to where they were at first."""
        placed = [task for task in tasks if task.slot >= 0]
        if placed:
            self._pool.vacate(placed)
        origins = {task: self.origins.pop(task) for task in tasks}
        returning = [task for task in tasks if origins[task] is not NOWHERE]
        if returning:
            self._pool.occupy(returning, [origins[task] for task in returning])

    def fence(self, slots: Iterable[int], fence: int) -> None:
        listed = list(slots)
        self._pool.room.fence(listed, fence)
        self.on_exit(partial(self._pool.room.fence, listed, -fence))

    def withhold(self, slots: Ints, amounts: Ints) -> None:
        """Take a row of amounts from the free room of each of these hosts."""
        self._pool.room.withhold(slots, amounts, 1)
        self.on_exit(partial(self._pool.room.withhold, slots, amounts, -1))

    def charge(self, group: Group, ask: Ints) -> None:
        """Count amounts as the group's use, on no host."""
        accounts = self._pool.groups.accounts
        accounts.charge(group.leaf, ask, 1, False)
        self.on_exit(partial(accounts.charge, group.leaf, ask, -1, False))

    def set(self, target: object, **fields: object) -> None:
        for name, value in fields.items():
            self.on_exit(partial(setattr, target, name, getattr(target, name)))
            setattr(target, name, value)

    def on_exit(self, undo: Callable[[], object]) -> None:
        """For a change that the caller has made itself."""
        self._undo.append(undo)


@contextmanager
def as_waiting(pool: Pool, work: Work) -> Iterator[list[Task]]:
    """Gives the work's tasks. If they run and must move, then inside they are as if they had just been evicted."""
    tasks = pool.tasks_of(work)
    if not work.running:
        yield tasks
        return
    with Trial(pool) as trial:
        hosts = [pool.hosts.by_slot[task.slot] for task in tasks]
        trial.lift(tasks)
        for task, host in zip(tasks, hosts, strict=True):
            trial.set(task, displaced=True, start_after=after(pool.time, task.grace), last_host=host.id)
        yield tasks
