"""Tasks and jobs.

There are millions of tasks, so the garbage collector does not track them. Nothing that a task refers to
may therefore refer back to it: jobs and groups hold ids, and the table's columns hold no tasks.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, cast, get_args

from msgspec import Struct, structs

from allotd.kernels import tasks as table
from allotd.kernels.tasks import HAS_HOME, NO_JOB, NO_MORE_ATTEMPTS, NO_ROW, TaskTable
from allotd.kernels.times import after as after
from allotd.messages.codes import Restart, WaitReason
from allotd.messages.commands import DEFAULT_GRACE_SECONDS, Part, Terms
from allotd.messages.limits import TENANT_GRACE_SECONDS
from allotd.state.changes import Seat
from allotd.state.groups import Group
from allotd.state.room import bits_of, indexes
from allotd.state.shapes import Shape

Value = TypeVar("Value")
FINISHED = -1

Place = tuple[int, Seat | None]  # a host's slot, and the seat there
NOWHERE: Place = (-1, None)

# What a task, or a job's gang, is doing. A job with no gang is RUNNING, even while some tasks wait by themselves.
State = Literal["waiting", "in gang", "blocked", "doomed", "backing off", "drafted", "running", "ended"]
WAITING: State = "waiting"  # in the backlog
IN_GANG: State = "in gang"  # a task for which its job waits, or whose start is deferred
BLOCKED: State = "blocked"  # by the work in its `after` or `after_any`, or else by its array's cap
DOOMED: State = "doomed"  # that work did not finish, so this will fail
BACKING_OFF: State = "backing off"
DRAFTED: State = "drafted"  # placed in this round, and not yet assigned
RUNNING: State = "running"
ENDED: State = "ended"

# By the codes that the table has
STATES: tuple[State, ...] = ENDED, WAITING, IN_GANG, BLOCKED, DOOMED, BACKING_OFF, DRAFTED, RUNNING
REASONS: tuple[WaitReason | None, ...] = None, *get_args(WaitReason)

STEADY_RUN = 600.0  # seconds, after which an attempt's failure starts the back-off afresh


class FailedTask(Struct, frozen=True, array_like=True, gc=False):
    id: str
    result: bytes


class Failures(Struct, frozen=True, array_like=True, gc=False):
    """A task's attempts that have failed."""

    own: int = 0
    host_faults: int = 0
    hosts: tuple[str, ...] = ()  # on which the latest of them ran, the very latest last
    unsuited: tuple[str, ...] = ()  # the hosts that lack something that it needs, and so may not have it again
    unsuited_templates: tuple[str, ...] = ()  # of those that were rented, since another host of one would be the same

    def with_unsuited(self, host: str, template: str | None = None) -> "Failures":
        templates = (*self.unsuited_templates, template) if template else self.unsuited_templates
        return structs.replace(self, unsuited=(*self.unsuited, host), unsuited_templates=templates)


class Postponement(Struct, frozen=True, array_like=True, gc=False):
    """An attempt that is assigned, and has not begun. Each time is the latest that it can be, and may be infinite."""

    begins: float  # for a gang, when all of it is clear to
    clear_at: float  # when nothing keeps this task itself
    preparing_until: float = 0.0  # as its executor says


class Job(Struct, eq=False, gc=False):
    id: str
    group: Group
    terms: Terms
    restart: Restart
    parts: dict[str, Part]
    arrival: int
    since: float  # when its gang began to wait
    number: int = NO_JOB  # by which the table of tasks knows it
    members: dict[str, None] = {}  # its live tasks
    gang: dict[str, None] = {}  # those of them that wait to start together
    deferred: dict[str, None] = {}  # growth that waits until the gang is back at the size that it had
    retired: dict[str, int] = {}  # ended tasks: the attempts that they made, or FINISHED
    reason: WaitReason | None = None  # as last announced
    displaced: bool = False
    has_run: bool = False
    state: State = WAITING
    blockers: set[str] | None = None  # those of its dependencies that it still waits for
    pause: float = 0.0  # its last back-off
    delay: float = 0.0  # for which its submission lay unread
    fingerprint: int = 0  # of its submission, if that is known
    failure: FailedTask | None = None  # the first of its tasks that failed for good
    cancelled: bool = False  # whether any of its tasks was
    shrunk_at: float | None = None
    mending: bool = False  # it has shrunk, and its rules may not hold
    incomplete_parts: set[str] = set()  # with `restart: "job"`, those of which a task has finished
    traceparent: str | None = None
    arrived: float = 0.0  # for its trail
    row: ClassVar[int] = NO_ROW  # only its tasks have rows

    @property
    def tenant(self) -> str | None:
        return self.terms.tenant

    @property
    def running(self) -> bool:
        """As work in the backlog, a job never runs: one of its tasks stands for it when it must move."""
        return False

    @property
    def deadline(self) -> float | None:
        return None if self.has_run or self.state == BLOCKED else _deadline(self.since, self.terms)


class RareColumns(NamedTuple):
    """What few tasks have, or is no number. Each is by row."""

    last_host: dict[int, str]
    ports: dict[int, tuple[int, ...]]
    blockers: dict[int, set[str]]
    fingerprint: dict[int, int]
    failures: dict[int, Failures]
    traceparent: dict[int, str]
    cut_grace: dict[int, float]  # this and the next two are of the attempt that is running
    postponement: dict[int, Postponement]
    answer_by: dict[int, float]


_CELLS = (*TaskTable._fields, *RareColumns._fields)
_STATE, _GPUS, _NUMA, _PORTS, _LAST_HOST = map(_CELLS.index, ("state", "gpus", "cells", "ports", "last_host"))


def _column(name: str, _: type[Value]) -> Value:
    """An attribute of a task that is a cell of the table."""
    index = _CELLS.index(name)

    def read(task: "Task") -> Any:
        return task.cells[index][task.row]

    def write(task: "Task", value: Any) -> None:
        task.cells[index][task.row] = value

    return cast(Value, property(read, write))


def _optional_column(name: str) -> float | None:
    """Likewise, where the table has 0 for None."""
    index = _CELLS.index(name)

    def read(task: "Task") -> Any:
        return task.cells[index][task.row] or None

    def write(task: "Task", value: float | None) -> None:
        task.cells[index][task.row] = value or 0.0

    return cast(float, property(read, write))


def _coded_column(name: str, values: tuple[Value, ...]) -> Value:
    """Likewise, where the table has the index of one of these values."""
    index = _CELLS.index(name)
    codes = {value: code for code, value in enumerate(values)}

    def read(task: "Task") -> Any:
        return values[task.cells[index][task.row]]

    def write(task: "Task", value: Value) -> None:
        task.cells[index][task.row] = codes[value]

    return cast(Value, property(read, write))


def _rare_column(name: str, _: type[Value]) -> Value | None:
    index = _CELLS.index(name)

    def read(task: "Task") -> Any:
        return task.cells[index].get(task.row)

    def write(task: "Task", value: Value | None) -> None:
        if value is None:
            task.cells[index].pop(task.row, None)
        else:
            task.cells[index][task.row] = value

    return cast(Value, property(read, write))


class Task(Struct, eq=False, gc=False):
    """What was submitted, and a view of the row that has all the rest. kernels/tasks.py describes the columns."""

    id: str
    group: Group
    shape: Shape
    terms: Terms  # only its priority and its time limit ever change, along with the columns
    meta: bytes
    job: Job | None
    row: int  # NO_ROW once it has ended
    cells: list[Any]  # the table's columns, in the order of `_CELLS`

    rule_set = _column("rule_set", int)
    priority = _column("priority", int)
    max_attempts = _column("max_attempts", int)
    asked_limit = _optional_column("asked_limit")
    arrival = _column("arrival", int)
    flags = _column("flags", int)
    state = _coded_column("state", STATES)
    reason = _coded_column("reason", REASONS)
    since = _column("since", float)
    delay = _column("delay", float)
    pause = _column("pause", float)
    attempt = _column("attempt", int)
    excused = _column("excused", int)
    displaced = _column("displaced", bool)
    moved = _column("moved", bool)
    start_after = _optional_column("start_after")
    slot = _column("slot", int)
    host = _column("host", int)
    started = _column("started", int)
    time_limit = _optional_column("time_limit")
    ends = _column("ends", float)
    backfilled = _column("backfilled", bool)
    had_hold = _column("had_hold", bool)
    ports = _rare_column("ports", tuple[int, ...])
    blockers = _rare_column("blockers", set[str])  # those of its dependencies that it still waits for
    fingerprint = _rare_column("fingerprint", int)  # of its submission, once it has been updated
    failures = _rare_column("failures", Failures)
    traceparent = _rare_column("traceparent", str)  # of its submission, or its job's
    cut_grace = _rare_column("cut_grace", float)  # to which a quota has cut the attempt's
    postponement = _rare_column("postponement", Postponement)
    answer_by = _rare_column("answer_by", float)  # on the lease clock, if it has been asked about as overdue

    @property
    def tenant(self) -> str | None:
        return self.terms.tenant

    @property
    def last_host(self) -> str | None:
        """Where it ran before it was evicted."""
        return cast("str | None", self.cells[_LAST_HOST].get(self.row))

    @last_host.setter
    def last_host(self, id: str | None) -> None:
        if id is None:
            self.cells[_LAST_HOST].pop(self.row, None)
            self.flags &= ~HAS_HOME
        else:
            self.cells[_LAST_HOST][self.row] = id
            self.flags |= HAS_HOME

    @property
    def seat(self) -> Seat | None:
        if not self.shape.has_seat or self.slot < 0:
            return None
        cells = self.cells
        row = self.row
        return Seat(indexes(cells[_GPUS][row]), indexes(cells[_NUMA][row]), cells[_PORTS].get(row, ()))

    def take_seat(self, seat: Seat) -> None:
        """It is about to be charged for it."""
        self.cells[_GPUS][self.row] = bits_of(seat.gpus)
        self.cells[_NUMA][self.row] = bits_of(seat.cells)
        if self.shape.request.ports:
            self.ports = seat.ports

    @property
    def running(self) -> bool:
        return bool(self.cells[_STATE][self.row] == table.RUNNING)

    @property
    def starts_with(self) -> Job | None:
        """Its job, if it waits in that job's gang."""
        return self.job if self.job and self.id in self.job.gang else None

    @property
    def restarts_with(self) -> Job | None:
        """Its job, if that restarts as a whole."""
        return self.job if self.job and self.job.restart == "job" else None

    @property
    def on_last_attempt(self) -> bool:
        return self.attempts_left <= 0

    @property
    def attempts_left(self) -> float:
        """How many more may be started."""
        most = self.max_attempts
        if most == NO_MORE_ATTEMPTS:
            return 0 if self.attempt else 1
        return (most or math.inf) - self.attempt + self.excused

    @property
    def failed_on(self) -> tuple[str, ...]:
        failures = self.failures
        return failures.hosts if failures else ()

    @property
    def unsuited_hosts(self) -> tuple[str, ...]:
        failures = self.failures
        return failures.unsuited if failures else ()

    @property
    def part_name(self) -> str:
        """Of a job's task."""
        return self.id.rsplit("/", 2)[1]

    @property
    def began(self) -> float:
        """When the running attempt's limit began to run, or at the latest will."""
        postponement = self.postponement
        return postponement.begins if postponement else self.start_after or self.since

    @property
    def grace(self) -> float:
        """That of its running attempt, or else what it asks for."""
        for seconds in (self.cut_grace, self.terms.grace):
            if seconds is not None:
                return seconds
        return DEFAULT_GRACE_SECONDS

    @property
    def next_grace(self) -> float:
        """What an attempt would get now: no more than its quota allows. Without one, a tenant's is limited too."""
        asked = DEFAULT_GRACE_SECONDS if self.terms.grace is None else self.terms.grace
        if self.group.grace is not None:
            return min(asked, self.group.grace)
        return asked if self.tenant is None else min(asked, TENANT_GRACE_SECONDS)

    def limit_ends(self) -> float | None:
        """When the running attempt reaches its limit."""
        ends = self.ends
        return None if ends == math.inf else ends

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
        for resource, amount in shape.amounts.items():
            total[resource] = total.get(resource, 0) + count * amount
    return total


def by_work(tasks: Iterable[Task]) -> dict[Work, list[Task]]:
    """A job's tasks together, and each other task by itself."""
    found: dict[Work, list[Task]] = {}
    for task in tasks:
        found.setdefault(task.job or task, []).append(task)
    return found


def one_of_each(tasks: Sequence[Task]) -> list[Task]:
    """A task for each different request among these."""
    return list(tasks) if len(tasks) == 1 else list({task.shape.request: task for task in tasks}.values())


def _deadline(since: float, terms: Terms) -> float | None:
    return None if terms.timeout is None else after(since, terms.timeout)
