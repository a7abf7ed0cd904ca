"""The places that a search has chosen so far. Tasks occupy them only when something is about to read the pool."""

from collections.abc import Iterable
from typing import Self

from allotd.engine.search.problem import Problem
from allotd.engine.steps import OCCUPY
from allotd.state.trial import Trial
from allotd.state.work import Place, Task


class Placement:
    """On leaving the `with`, every task has left its place again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.places: dict[int, Place] = {}  # by task
        self._order: list[int] = []  # the tasks, as they were added
        self._occupants: list[Task] = []  # the first of them, which the pool knows of
        self._trial = Trial(problem.pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._vacate_after(0)

    def add(self, tasks: list[int], places: Iterable[Place]) -> None:
        self._order += tasks
        self.places.update(zip(tasks, places, strict=True))

    def add_one(self, index: int, place: Place) -> None:
        self._order.append(index)
        self.places[index] = place

    def occupy(self) -> None:
        """Puts the tasks that have been added on their hosts, on trial. Call it before reading the pool."""
        if len(self._occupants) == len(self._order):
            return
        tasks = []
        places = []
        for index in self._order[len(self._occupants) :]:
            tasks.append(self._problem.tasks[index])
            places.append(self.places[index])
        self._trial.occupy(tasks, places)
        self._occupants += tasks
        self._problem.spend(OCCUPY, len(tasks))

    def back_to(self, count: int) -> None:
        """Takes back all places but the first so many."""
        self._vacate_after(count)
        while len(self._order) > count:
            del self.places[self._order.pop()]

    def without_place(self, tasks: list[int]) -> list[int]:
        return [index for index in tasks if index not in self.places]

    def in_order(self) -> list[Place]:
        """A place for each of the problem's tasks, once all have one."""
        return list(map(self.places.__getitem__, range(len(self.places))))

    def _vacate_after(self, count: int) -> None:
        if len(self._occupants) > count:
            self._trial.put_back(self._occupants[count:])
            del self._occupants[count:]
