"""What a leader counts as it commits rounds. This runs for every event, so each pass over them is a cheap one."""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.engine.rounds import Decided
from allotd.messages.commands import SubmitTask
from allotd.messages.events import JobFailed, MessageRejected, TaskAssigned, TaskEvicted, TaskFailed
from allotd.runtime.status import Status
from allotd.state.pool import Pool
from allotd.state.work import Task

ROUND_BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10)
WAIT_BOUNDS = (0, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 1_800, 3_600, 4 * 3_600, 12 * 3_600, 86_400, 7 * 86_400)

MOST_GROUPS = 200  # that have series of their own
OTHER_GROUPS = "*"  # stands for the rest; no work's group can have this name

_WITH_REASONS = frozenset({MessageRejected, TaskEvicted, TaskFailed, JobFailed})
_MOST_TIMED = 200  # assignments of one round
_MOST_MARKS = 8_192
_TIDY_SECONDS = 60  # between two looks for groups that have gone
_PRECISION = 0.01  # of a wait, once the marks have been thinned


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0.0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float, weight: float = 1) -> None:
        """The value stands for `weight` observations."""
        self.counts[bisect.bisect_left(self.bounds, value)] += weight
        self.total += value * weight


class GroupCounts:
    """Of one top-level group, with its subgroups."""

    def __init__(self) -> None:
        self.waits = Histogram(WAIT_BOUNDS)
        self.rejections: Counter[str] = Counter()  # by reason
        self.evictions: Counter[str] = Counter()


class ArrivalClock:
    """When tasks arrived. A task that starts forgets that, but keeps its place in the order of arrivals.

    A mark says that what arrived after the mark before it, up to this turn, did so at this time.
    """

    def __init__(self, pool: Pool) -> None:
        """Begins with a sample of what waits already."""
        sample = islice(pool.waiting.values(), 0, None, 1 + len(pool.waiting) // (_MOST_MARKS // 2))
        marks = [*sorted((task.arrival, task.since) for task in sample if not task.attempt), (pool.turn, pool.time)]
        self._turns, self._times = np.zeros(_MOST_MARKS, np.int64), np.zeros(_MOST_MARKS)
        self._count = len(marks)
        self._turns[: self._count], self._times[: self._count] = zip(*marks, strict=True)
        self._last_turn = pool.turn

    def mark(self, pool: Pool) -> None:
        if pool.turn > self._last_turn:
            if self._count == _MOST_MARKS:
                self._thin(pool.time)
            self._turns[self._count], self._times[self._count] = pool.turn, pool.time
            self._count, self._last_turn = self._count + 1, pool.turn

    def times(self, arrivals: list[int]) -> NDArray[np.float64]:
        return self._times.take(self._turns[: self._count].searchsorted(arrivals))

    def _thin(self, now: float) -> None:
        """Keep the last mark of each span of ages, the spans growing with age."""
        spans = np.log(np.maximum(now - self._times, 0.001)) // _PRECISION
        kept = np.flatnonzero(np.append(spans[:-1] != spans[1:], True))
        self._count = len(kept)
        self._turns[: self._count], self._times[: self._count] = self._turns[kept], self._times[kept]


class Counters:
    def __init__(self, status: Status) -> None:
        self.events: Counter[type] = Counter()
        self.reasons: Counter[tuple[type, str]] = Counter()
        self.rounds = Histogram(ROUND_BOUNDS)
        self.waits = Histogram(WAIT_BOUNDS)
        self.groups: dict[str, GroupCounts] = {}
        self._status = status
        self._tidied_at = -math.inf
        self._chance = np.random.default_rng()
        self._clock: ArrivalClock | None = None
        self._round = 0
        status.on_commit.append(self.count)

    def count(self, decided: Decided, seconds: float) -> None:
        events: list[Any] = decided.events
        self.rounds.observe(seconds)
        kinds = decided.kinds
        self.events.update(kinds)
        if not _WITH_REASONS.isdisjoint(kinds):
            self.reasons.update((type(event), event.reason) for event in events if type(event) in _WITH_REASONS)
        if pool := self._status.pool:
            self._count_waits(pool, decided, kinds[TaskAssigned])
            for (group, reason), count in decided.rejections.items():
                self._counts_of(pool, group).rejections[reason] += count
            if TaskEvicted in kinds:
                evictions = Counter((e.group, e.reason) for e in events if type(e) is TaskEvicted and e.group)
                for (group, reason), count in evictions.items():
                    self._counts_of(pool, group).evictions[reason] += count

    def _counts_of(self, pool: Pool, group: str) -> GroupCounts:
        top = group.partition("/")[0]
        if top in self.groups:
            return self.groups[top]
        if len(self.groups) >= MOST_GROUPS and pool.time > self._tidied_at + _TIDY_SECONDS:
            self._tidied_at = pool.time
            for gone in [name for name in self.groups if name not in pool.groups.by_path and name != OTHER_GROUPS]:
                del self.groups[gone]
        name = top if len(self.groups) < MOST_GROUPS else OTHER_GROUPS
        if name not in self.groups:
            self.groups[name] = GroupCounts()
        return self.groups[name]

    def _note_waits(self, pool: Pool, tasks: list[Task], waits: list[float], weight: float) -> None:
        for task, wait in zip(tasks, waits, strict=True):
            self.waits.observe(wait, weight)
            self._counts_of(pool, task.group.path).waits.observe(wait, weight)

    def _count_waits(self, pool: Pool, decided: Decided, assigned: int) -> None:
        clock = self._clock if pool.round == self._round + 1 else None
        self._round = pool.round
        if clock is None:
            # A term's first round. How long the older tasks that it started had waited is no longer known.
            submitted = {change.id for change in decided.delta.changes if type(change) is SubmitTask}
            started = (pool.tasks.get(e.id) for e in decided.events if type(e) is TaskAssigned and e.id in submitted)
            tasks = [task for task in started if task]
            self._note_waits(pool, tasks, [task.delay for task in tasks], 1)
            self._clock = ArrivalClock(pool)
            return
        clock.mark(pool)
        if not assigned:
            return
        # Finding a task costs a miss in the processor's cache, so a large round's are sampled.
        # They are drawn at random, since groups take turns, and every n-th could always be the same group's.
        events = decided.events
        if assigned > _MOST_TIMED:
            drawn = self._chance.integers(len(events), size=len(events) * _MOST_TIMED // assigned)
            events = [events[index] for index in drawn.tolist()]
        sample = [e for e in events if type(e) is TaskAssigned]
        tasks = [task for e in sample if e.attempt == 1 and (task := pool.tasks.get(e.id)) is not None]
        if tasks:
            submitted_at = clock.times([task.arrival for task in tasks]) - [task.delay for task in tasks]
            self._note_waits(pool, tasks, (pool.time - submitted_at).tolist(), assigned / len(sample))
