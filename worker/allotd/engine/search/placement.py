"""The places that a search has chosen so far. Tasks occupy them only when something is about to read the pool."""

from collections.abc import Iterable
from typing import Self

from allotd.engine.search.problem import Problem
from allotd.engine.steps import OCCUPY
from allotd.state.trial import Trial
from allotd.state.work import Place


class Placement:
    """On leaving the `with`, every task has left its place again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.places: dict[int, Place] = {}  # by task
        self._order: list[int] = []  # the tasks, as they were added
        self._occupying = 0  # how many of them, from the first, the pool knows of
        self._trial = Trial(problem.pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._vacate_after(0)

    def add(self, tasks: list[int], places: Iterable[Place]) -> None:
        self._order += tasks
        self.places.update(zip(tasks, places, strict=True))

    def occupy(self) -> None:
        """Put the tasks that have been added on their hosts, on trial. Call it before reading the pool."""
        added = self._order[self._occupying :]
        if added:
            tasks = self._problem.tasks
            self._trial.occupy([tasks[index] for index in added], [self.places[index] for index in added])
            self._occupying = len(self._order)
            self._problem.spend(OCCUPY, len(added))

    def back_to(self, count: int) -> None:
        """Keep only the first so many."""
        self._vacate_after(count)
        while len(self._order) > count:
            del self.places[self._order.pop()]

    def without_place(self, tasks: list[int]) -> list[int]:
        return [index for index in tasks if index not in self.places]

    def in_order(self) -> list[Place]:
        """A place for each of the problem's tasks, once all have one."""
        places = self.places
        return [places[index] for index in range(len(places))]

    def _vacate_after(self, count: int) -> None:
        if self._occupying > count:
            tasks = self._problem.tasks
            self._trial.put_back([tasks[index] for index in self._order[count : self._occupying]])
            self._occupying = count
