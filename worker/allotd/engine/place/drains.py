"""Moves each task off a draining host once it has another place."""

from collections import deque
from collections.abc import Callable, Hashable

from allotd.engine.fit.finder import Finder, Place
from allotd.engine.fit.lifting import Lifting
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import likeness
from allotd.engine.record import RoundRecord
from allotd.engine.search import search
from allotd.engine.work.draft import Draft
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.rows import ALL_FENCES, SPARE
from allotd.state.work import Task

_FENCES = ALL_FENCES & ~SPARE


class Drains:
    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog, lifecycle: Lifecycle) -> None:
        self._pool, self._record, self._backlog = record.pool, record, backlog
        self._finder, self._lifecycle = finder, lifecycle
        self._left: deque[Task] = deque()  # of a sweep, which may take several rounds
        self._stuck: set[Hashable] = set()
        self._swept = 0

    def forget(self) -> None:
        self._left.clear()
        self._swept = 0

    def sweep(self, draft: Draft, after_move: Callable[[], None]) -> bool:
        """Returns False if the round's steps ran out first."""
        hosts = self._pool.hosts
        while self._left or (hosts.draining and self._swept < self._backlog.clock):
            if not self._left:
                self._swept, self._stuck = self._backlog.clock, set()
                tasks = (task for slot in hosts.draining for task in hosts.by_slot[slot].tasks.values())
                self._left.extend(sorted(tasks, key=lambda task: task.started))
            while self._left:
                if self._record.spent:
                    return False
                task = self._left.popleft()
                if task.started and task.slot in hosts.draining:
                    self._try(task, draft)
                    after_move()
        return True

    def _try(self, task: Task, draft: Draft) -> None:
        pool, job = self._pool, task.job if task.job and task.job.restart == "job" else None
        alike = job or (task if task.shape.rules else likeness(pool, task))
        if alike in self._stuck:
            return
        tasks = pool.running_tasks(job) if job else [task]
        if any(member.on_last_attempt for member in tasks):
            self._stuck.add(job)
            return
        if job and any(pool.tasks[id].slot >= 0 for id in job.gang):
            draft.deferred = True
            return
        self._record.working_on = task.id
        places = self._find(tasks)
        if places is None:
            self._stuck.add(alike)
            return
        for member in tasks:
            self._lifecycle.evict(member, "HOST_DRAINING" if member.slot in pool.hosts.draining else "JOB_RESTART")
        draft.add(task, tasks, places)
        draft.pinned.update(tasks)
        draft.deferred |= task.terms.preemptible  # it cannot be a victim until it has started again

    def _find(self, tasks: list[Task]) -> list[Place] | None:
        with Lifting(self._pool) as trial:
            trial.lift(tasks)
            if len(tasks) == 1:
                self._record.steps += self._record.weigh(tasks[0])
                slot = self._finder.best(tasks[0], _FENCES)
                return [(slot, self._finder.seat(tasks[0], slot))] if slot >= 0 else None
            homes = {task.id: slot for task, (slot, _) in trial.lifted.items()}
            found = search(self._finder, tasks, _FENCES, homes=homes)
            self._record.steps += found.steps
            return found.places
