"""Follows each live task through a history's decisions: how long it waited, prepared, ran and took to stop."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from allotd.messages.commands import Amounts, ResizeJob, SubmitJob, SubmitTask, UpdateJob, UpdateTask
from allotd.state.changes import AnyChange, Assign, Begin, Delta, End, Evict, Gone, Postpone, Release
from allotd.state.pool import Pool
from allotd.state.stops import Key
from allotd.state.work import Task, task_ids

FOREVER = -1.0


class Length(Struct, array_like=True, gc=False):
    """How long a task runs."""

    seconds: float | None = None  # None: nobody knows. FOREVER: it outlasts the history, or a resize ends it
    seen: bool = False  # whether it was seen to run that long, up to its finish or its cancel
    evicted_after: dict[int, float] | None = None  # by attempt
    started: bool = False
    failed_after: list[float] | None = None  # the attempts that failed, in order; `seconds` is of the one after them
    keeps_failing: bool = False  # its last attempt failed too
    outran: float | None = None  # the time limit that stopped it
    cancelled: bool = False  # as it ran, so that work which is `after` it fails
    prepared_for: float = 0.0
    stopped_after: float | None = None  # from the last order to stop; infinite if it took all of its grace
    ran_so_far: float = 0.0  # if it is FOREVER, for how long it was seen to run


class Life(Struct, gc=False):
    group: str
    round: int  # of its submission; 0 if the history opens with it
    submitted: float | None  # None once its wait has been counted
    charges: Amounts
    stated: float | None = None  # the `duration` on its line of a workload
    attempt: int = 0
    assigned: float | None = None  # this and the next four are of the attempt that is running
    runs_from: float = 0.0
    limit_ends: float = math.inf
    is_billed: bool = False
    is_preparing: bool = False
    evicted_after: dict[int, float] | None = None
    failed_after: list[float] | None = None
    last_eviction: str | None = None  # the reason; None if its host was to blame
    prepared_for: float = 0.0
    stopped_after: float | None = None
    length: Length | None = None  # once it has ended, while its last attempt is stopping


class _JobLife(NamedTuple):
    members: list[str]  # all that it has had
    stated: float | None


Waited = Callable[[str, float, bool], None]  # the group, the seconds, and whether the task then started
Ended = Callable[[str, Life, Length], None]


def runs_from(pool: Pool, task: Task) -> float:
    """From when the running attempt's length counts. For an executor that does not say, the pool only has a bound."""
    return task.began if pool.hosts.by_slot[task.host].confirms_limits else task.since


class Lives:
    def __init__(self, pool: Pool, waited: Waited, ended: Ended | None) -> None:
        self.used: Counter[str] = Counter()  # as it is billed
        self._waited = waited
        self._ended = ended
        self._live: dict[str, Life] = {}
        self._stopping: dict[Key, tuple[Life, float]] = {}  # each with the time of the order
        self._jobs = {id: _JobLife(list(job.members), None) for id, job in pool.jobs.items()}
        for id, task in pool.tasks.items():
            submitted = None if task.attempt else task.since
            life = Life(task.group.path, 0, submitted, task.shape.charges, attempt=task.attempt)
            self._live[id] = life
            if task.running:
                life.assigned = task.since
                self._read_clocks(id, pool)

    def follow(self, pool: Pool, delta: Delta, stated: Mapping[str, float]) -> int:
        """`pool` is as the round left it. Returns how many tasks and jobs failed."""
        live = self._live
        now = delta.time
        failed = 0
        for change in delta.changes:
            if type(change) is SubmitTask:
                live[change.id] = Life(change.group, delta.round, now, change.request.resources, stated.get(change.id))
            elif type(change) is Assign:
                self._start(change.id, pool, now)
            elif type(change) is Release:
                self._end(change.id, now, change.reason)
            elif type(change) is Evict and (life := live.get(change.id)):
                self._evict(life, now, change)
            elif type(change) is End:
                members = self._jobs.pop(change.id).members if change.id in self._jobs else []
                left = [id for id in (change.id, *members) if id in live]
                failed += bool(left)
                for id in left:
                    self._end(id, now, "FAILED")
            elif type(change) is SubmitJob:
                self._jobs[change.id] = _JobLife([], stated.get(change.id))
                for part in change.parts:
                    ids = task_ids(change.id, part.name, range(part.count))
                    self._join(change.id, ids, change.group, part.request.resources, delta)
            elif type(change) is ResizeJob and (job := pool.jobs.get(change.id)):
                ids = task_ids(job.id, change.name, range(change.count))
                added = [id for id in ids if id not in live and id in job.members]
                self._join(job.id, added, job.group.path, job.parts[change.name].request.resources, delta)
            else:
                self._follow_clocks(change, pool, now)
        # No change marks the end of a grace. Looking only now and then keeps this cheap.
        if len(self._stopping) > 2 * len(pool.stops.by_attempt):
            for key in [key for key in self._stopping if key not in pool.stops.by_attempt]:
                self._note_gone(key, math.inf)
        return failed

    def close(self, now: float) -> None:
        for key in list(self._stopping):
            self._note_gone(key, math.inf)
        for id in list(self._live):
            self._end(id, now, "OUTLASTED")

    def _join(self, job: str, ids: Iterable[str], group: str, charges: Amounts, delta: Delta) -> None:
        members, stated = self._jobs[job]
        for id in ids:
            members.append(id)
            self._live[id] = Life(group, delta.round, delta.time, charges, stated)

    def _start(self, id: str, pool: Pool, now: float) -> None:
        if (life := self._live.get(id)) is None:
            return  # added, started and removed within one round
        if life.submitted is not None:
            self._waited(life.group, now - life.submitted, True)
        task = pool.tasks.get(id)
        life.submitted = None
        life.attempt = task.attempt if task else life.attempt + 1
        life.assigned = life.runs_from = now
        life.limit_ends = math.inf
        life.is_preparing = False
        self._read_clocks(id, pool)

    def _follow_clocks(self, change: AnyChange, pool: Pool, now: float) -> None:
        match change:
            case Gone():
                self._note_gone((change.id, change.attempt), now)
            case Postpone() if change.id in self._live:
                life = self._live[change.id]
                # One that was never billed has waited for something else, which its executor calls preparing too.
                life.is_preparing |= life.is_billed and change.preparing_until > now
                self._read_clocks(change.id, pool)
            case Begin() if change.id in self._live:
                life = self._live[change.id]
                if life.is_preparing and life.assigned is not None:
                    life.prepared_for = round(now - life.assigned, 6)
                self._read_clocks(change.id, pool)
            case UpdateTask():
                self._read_clocks(change.id, pool)
            case UpdateJob() if change.id in pool.jobs:
                for id in pool.jobs[change.id].members:
                    self._read_clocks(id, pool)

    def _read_clocks(self, id: str, pool: Pool) -> None:
        life = self._live.get(id)
        task = pool.tasks.get(id)
        if life and life.assigned is not None and task and task.running and task.attempt == life.attempt:
            life.runs_from = runs_from(pool, task)
            life.limit_ends = task.ends
            self._bill(life, task.postponement is None)

    def _evict(self, life: Life, now: float, change: Evict) -> None:
        if change.stops_by:
            self._note_stopping(change.id, life, now)
        ran = self._stop(life, now)
        is_host_fault = change.reason == "FAILED" and change.excused
        life.last_eviction = None if is_host_fault else change.reason
        if life.last_eviction == "FAILED":
            life.failed_after = [*(life.failed_after or ()), ran]
        else:
            life.evicted_after = {**(life.evicted_after or {}), life.attempt: ran}

    def _stop(self, life: Life, now: float) -> float:
        """Returns for how long the attempt ran."""
        assert life.assigned is not None
        start = life.runs_from if life.runs_from <= now else life.assigned
        life.assigned = None
        self._bill(life, False)
        return round(now - start, 6)

    def _end(self, id: str, now: float, how: str) -> None:
        if (life := self._live.pop(id, None)) is None:
            return
        if life.submitted is not None:
            self._waited(life.group, now - life.submitted, False)
        if life.assigned is not None and how in ("CANCELLED", "RESIZED"):
            self._note_stopping(id, life, now)
        # A success that the pool took after the limit had come about within it.
        ended_at = min(now, life.limit_ends) if how == "FINISHED" else now
        ran = None if life.assigned is None else self._stop(life, ended_at)
        if self._ended is None:
            return
        life.length = _length(life, ran, how)
        if (id, life.attempt) not in self._stopping:
            self._hand_on(id, life)

    def _note_stopping(self, id: str, life: Life, now: float) -> None:
        if self._ended is not None:
            self._note_gone((id, life.attempt), math.inf)  # a job's index can be used again
            self._stopping[id, life.attempt] = life, now

    def _note_gone(self, key: Key, now: float) -> None:
        if key not in self._stopping:
            return
        id, attempt = key
        life, told_at = self._stopping.pop(key)
        life.stopped_after = round(now - told_at, 6)
        if attempt == life.attempt:
            self._hand_on(id, life)

    def _hand_on(self, id: str, life: Life) -> None:
        """If it has ended."""
        if self._ended and life.length:
            life.length.stopped_after = life.stopped_after
            self._ended(id, life, life.length)

    def _bill(self, life: Life, is_billed: bool) -> None:
        sign = is_billed - life.is_billed
        life.is_billed = is_billed
        for resource, amount in life.charges:
            self.used[resource] += sign * amount


def _length(life: Life, ran: float | None, how: str) -> Length:
    """`ran` is None if no attempt was running at its end."""
    evicted_after = life.evicted_after or {}
    if ran is not None and how in ("FINISHED", "CANCELLED"):
        length = Length(ran, True, life.evicted_after, cancelled=how == "CANCELLED")
    elif how == "FINISHED" and life.attempt in evicted_after:  # its success crossed the order to stop
        length = Length(evicted_after.pop(life.attempt), True, evicted_after)
    else:
        length = Length(FOREVER if ran is not None and life.stated is None else life.stated, False, life.evicted_after)
        length.ran_so_far = ran or 0.0
    length.started = life.attempt > 0
    length.failed_after = life.failed_after
    length.prepared_for = life.prepared_for
    if how == "FAILED" and ran is None:
        length.keeps_failing = life.last_eviction == "FAILED"
        length.outran = evicted_after[life.attempt] if life.last_eviction == "TIME_LIMIT" else None
    return length
