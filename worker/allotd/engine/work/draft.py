"""The round's own placements. Nobody has seen them yet, so they may still be rearranged."""

from collections.abc import Sequence

from allotd.engine.fit.finder import Place
from allotd.engine.queue.news import News
from allotd.state.pool import Pool
from allotd.state.work import Task


class Draft:
    def __init__(self, pool: Pool, news: News) -> None:
        self.tasks: list[Task] = []  # in the order placed
        self.pinned: set[Task] = set()  # others were evicted to put these just where they are
        self.deferred = False  # something must wait for these to be published, and be tried in the next round
        self._pool, self._news = pool, news

    def add(self, tasks: Sequence[Task], places: Sequence[Place], *, pinned: bool = False) -> None:
        self._pool.occupy_all(tasks, places)
        self.tasks += tasks
        if pinned:
            self.pinned.update(tasks)
        self._news.changed += 1
        self._news.charged.add(tasks[0].group)
