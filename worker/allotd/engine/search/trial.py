"""Places on trial, which the pool is told of only when something is about to read it."""

from collections.abc import Iterable
from typing import Self

from allotd.engine.fit.finder import Place
from allotd.engine.search.problem import Problem

_LOOKS_TO_OCCUPY = 600  # and to vacate again


class Trial:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.places: dict[int, Place] = {}  # by task, in the order placed
        self._occupied = 0  # how many of them, from the first, the pool knows of
        self._order: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._vacate(0)

    def add(self, tasks: list[int], places: Iterable[Place]) -> None:
        self._order += tasks
        self.places.update(zip(tasks, places, strict=True))

    def show(self) -> None:
        """Call before reading the pool."""
        problem = self._problem
        for index in self._order[self._occupied :]:
            problem.pool.occupy([problem.tasks[index]], [self.places[index]])
            problem.looks += _LOOKS_TO_OCCUPY
            self._occupied += 1

    def back_to(self, count: int) -> None:
        """Keep only the first so many."""
        self._vacate(count)
        while len(self._order) > count:
            del self.places[self._order.pop()]

    def in_order(self) -> list[Place]:
        return list(map(self.places.__getitem__, range(len(self._problem.tasks))))

    def _vacate(self, keep: int) -> None:
        while self._occupied > keep:
            self._occupied -= 1
            self._problem.pool.vacate([self._problem.tasks[self._order[self._occupied]]])
