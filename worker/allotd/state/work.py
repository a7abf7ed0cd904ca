"""Tasks and jobs.

There are millions of tasks, so the garbage collector does not track them. Nothing that a task refers to
may therefore refer back to it: jobs and groups hold ids, and a task holds its host's slot.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from allotd.messages.codes import Restart, WaitReason
from allotd.messages.commands import DEFAULT_GRACE_SECONDS, Part, Terms
from allotd.state.changes import Seat
from allotd.state.groups import Group
from allotd.state.shapes import Shape

FINISHED = -1

Place = tuple[int, Seat | None]  # a host's slot, and the seat there
NOWHERE: Place = (-1, None)

# What a task, or a job's gang, is doing. A job with no gang is RUNNING, even while some tasks wait by themselves.
State = Literal["waiting", "in gang", "blocked", "doomed", "backing off", "drafted", "running", "ended"]
WAITING: State = "waiting"  # in the backlog
IN_GANG: State = "in gang"  # a task for which its job waits
BLOCKED: State = "blocked"  # by the work in its `after`
DOOMED: State = "doomed"  # that work did not finish, so this will fail
BACKING_OFF: State = "backing off"
DRAFTED: State = "drafted"  # placed in this round, and not yet assigned
RUNNING: State = "running"
ENDED: State = "ended"

STEADY_RUN = 600.0  # seconds, after which an attempt's failure starts the back-off afresh


class FailedTask(Struct, frozen=True, array_like=True, gc=False):
    id: str
    result: bytes


class Job(Struct, eq=False, gc=False):
    id: str
    group: Group
    terms: Terms
    restart: Restart
    parts: dict[str, Part]
    arrival: int
    since: float  # when its gang began to wait
    members: dict[str, None] = {}  # its live tasks
    gang: dict[str, None] = {}  # those of them that wait to start together
    retired: dict[str, int] = {}  # ended tasks: the attempts that they made, or FINISHED
    reason: WaitReason | None = None  # as last announced
    displaced: bool = False
    has_run: bool = False
    state: State = WAITING
    blockers: set[str] | None = None  # those of its `after` that have not finished
    pause: float = 0.0  # its last back-off
    delay: float = 0.0  # for which its submission lay unread
    fingerprint: int = 0  # of its submission, if that is known
    failure: FailedTask | None = None  # the first of its tasks that failed for good
    cancelled: bool = False  # whether any of its tasks was
    shrunk_at: float | None = None
    mending: bool = False  # it has shrunk, and its rules may not hold

    @property
    def running(self) -> bool:
        """As work in the backlog, a job never runs: one of its tasks stands for it when it must move."""
        return False

    @property
    def deadline(self) -> float | None:
        return None if self.has_run or self.state == BLOCKED else _deadline(self.since, self.terms)


class Task(Struct, eq=False, gc=False):
    id: str
    group: Group
    shape: Shape
    terms: Terms
    meta: bytes
    arrival: int
    since: float  # when it began to wait, or to run
    job: Job | None = None
    attempt: int = 0
    state: State = WAITING
    slot: int = -1  # of its host, on trial too
    seat: Seat | None = None
    started: int = 0  # orders starts; 0 while it waits, and while its place is only on trial
    last_host: str | None = None  # where it ran before it was evicted
    reason: WaitReason | None = None  # as last announced
    displaced: bool = False  # by a loss or a drain, so that it may use a spare
    time_limit: float | None = None  # that is in force, while it runs
    start_after: float | None = None  # when the attempt before this one, or before the next, has surely stopped
    shuns_last_host: bool = False  # because it failed there
    backfilled: bool = False
    had_hold: bool = False
    moved: bool = False
    excused: int = 0  # attempts that were never started
    blockers: set[str] | None = None  # these four are as a job's
    pause: float = 0.0
    delay: float = 0.0
    fingerprint: int = 0  # kept only once it has been updated
    rule_set: int = 0  # see state/rule_book.py

    @property
    def running(self) -> bool:
        return self.state == RUNNING

    @property
    def on_last_attempt(self) -> bool:
        return self.terms.max_attempts is not None and self.attempt - self.excused >= self.terms.max_attempts

    @property
    def grace(self) -> float:
        return DEFAULT_GRACE_SECONDS if self.terms.grace is None else self.terms.grace

    def limit_ends(self) -> float | None:
        """When the running attempt reaches its limit."""
        return None if self.time_limit is None else after(self.start_after or self.since, self.time_limit)

    def would_end(self, now: float) -> float:
        """When its limit would end an attempt that was assigned now; infinite without one."""
        limit = self.terms.time_limit or self.group.time_limit
        return math.inf if limit is None else after(max(now, self.start_after or now), limit)

    @property
    def deadline(self) -> float | None:
        return None if self.attempt or self.job or self.state == BLOCKED else _deadline(self.since, self.terms)


# What waits, is placed and is answered as one: a task by itself, or a job's gang.
Work = Task | Job


@lru_cache(maxsize=4)  # a job's round needs them three times
def task_ids(job: str, part: str, indexes: range) -> tuple[str, ...]:
    prefix = f"{job}/{part}/"
    return tuple([f"{prefix}{index}" for index in indexes])


def count_shapes(tasks: Sequence[Task]) -> Counter[Shape]:
    return Counter([task.shape for task in tasks])


def demand(tasks: Sequence[Task]) -> dict[str, int]:
    """What these tasks would be charged, all together. The result is not to be changed."""
    if len(tasks) == 1:
        return tasks[0].shape.amounts
    total: dict[str, int] = {}
    for shape, count in count_shapes(tasks).items():
        for resource, amount in shape.charges:
            total[resource] = total.get(resource, 0) + count * amount
    return total


def one_of_each(tasks: Sequence[Task]) -> list[Task]:
    """A task for each different request among these."""
    return list(tasks) if len(tasks) == 1 else list({task.shape.request: task for task in tasks}.values())


@lru_cache(maxsize=1_024, typed=True)  # rounding is slow, and the tasks of a round start together
def after(start: float, seconds: float) -> float:
    """A later time, to the microsecond, so that 0.1 + 0.2 falls due at 0.3."""
    return max(start, round(start + seconds, 6)) if seconds else start


def _deadline(since: float, terms: Terms) -> float | None:
    return None if terms.timeout is None else after(since, terms.timeout)
