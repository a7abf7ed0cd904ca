"""Stands in for executors in a simulation: each attempt finishes a set time after it is assigned.

Asked about such an attempt at its time limit, it says at once that the attempt still runs.
"""

import heapq
from collections.abc import Sequence

from allotd.engine.rounds import Message
from allotd.messages.commands import FinishTask, RunningTask
from allotd.messages.events import (
    Event,
    JobFailed,
    JobReleased,
    MessageRejected,
    TaskAssigned,
    TaskFailed,
    TaskOverdue,
    TaskReleased,
)
from allotd.messages.work import job_of
from allotd.state.pool import Pool
from allotd.state.work import after

Offer = tuple[int, str, float]  # a submission's line, id and duration
_End = tuple[float, int, str, int]  # when, in which order, and which attempt of which task


class Durations:
    def __init__(self) -> None:
        self._stated: dict[str, float] = {}  # by live task or job, from its line
        self._heap: list[_End] = []
        self._latest: dict[str, _End] = {}
        self._order = 0
        self._answers: list[Message] = []

    def watch(self, offers: Sequence[Offer], events: Sequence[Event]) -> None:
        """Take note of one round: the submissions with a duration that it read, and what it decided."""
        if offers:
            rejected = {event.source.line for event in events if isinstance(event, MessageRejected)}
            self._stated.update((id, duration) for line, id, duration in offers if line not in rejected)
        if not (self._stated or self._latest):
            return
        for event in events:
            if isinstance(event, TaskAssigned):
                duration = self._stated.get(event.job or event.id)
                if duration is not None:
                    self.end_at(event.id, event.attempt, after(event.time, duration))
            elif isinstance(event, TaskOverdue):
                if event.id in self._stated or job_of(event.id) in self._stated:
                    self._answers.append(RunningTask(event.id, event.attempt))
            elif isinstance(event, (TaskReleased, TaskFailed, JobReleased, JobFailed)):
                self._stated.pop(event.id, None)
                self._latest.pop(event.id, None)

    def end_at(self, id: str, attempt: int, time: float) -> None:
        self._order += 1
        self._latest[id] = end = time, self._order, id, attempt
        heapq.heappush(self._heap, end)

    def next_due(self, pool: Pool) -> float | None:
        return pool.time if self._answers else self.next_end(pool)

    def next_end(self, pool: Pool) -> float | None:
        """When the next attempt that is still running ends."""
        while self._heap:
            time, _, id, attempt = end = self._heap[0]
            task = pool.tasks.get(id)
            if self._latest.get(id) is end and task is not None and task.running and task.attempt == attempt:
                return time
            heapq.heappop(self._heap)
        return None

    def take_due(self, pool: Pool, now: float) -> list[Message]:
        finishes: list[Message] = []
        while (time := self.next_end(pool)) is not None and time <= now:
            _, _, id, attempt = heapq.heappop(self._heap)
            finishes.append(FinishTask(id, attempt))
        answers = self._answers
        self._answers = []
        return finishes + answers
