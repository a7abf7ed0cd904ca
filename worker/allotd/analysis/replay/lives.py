"""Follows each live task through a history's decisions: how long it waited, and how long it ran."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from allotd.messages.codes import EvictReason
from allotd.messages.commands import Amounts, ResizeJob, SubmitJob, SubmitTask
from allotd.state.changes import Assign, Delta, End, Evict, Release
from allotd.state.pool import Pool
from allotd.state.work import task_ids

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


class Life(Struct, gc=False):
    group: str
    round: int  # of its submission; 0 if the history opens with it
    submitted: float | None  # None once its wait has been counted
    charges: Amounts
    stated: float | None = None
    attempt: int = 0
    started: float | None = None
    evicted_after: dict[int, float] | None = None
    failed_after: list[float] | None = None
    last_eviction: EvictReason | None = None


Waited = Callable[[str, float, bool], None]  # the group, the seconds, and whether the task then started
Ended = Callable[[str, Life, Length], None]


class Lives:
    def __init__(self, pool: Pool, waited: Waited, ended: Ended | None) -> None:
        self.used: Counter[str] = Counter()
        self._waited, self._ended = waited, ended
        self._live: dict[str, Life] = {}
        self._jobs: dict[str, tuple[list[str], float | None]] = {
            id: (list(j.members), None) for id, j in pool.jobs.items()
        }
        for id, task in pool.tasks.items():
            self._live[id] = life = Life(task.group.path, 0, None if task.attempt else task.since, task.shape.charges)
            life.attempt = task.attempt
            if task.running:
                life.started = task.since
                self._charge(life, 1)

    def follow(self, pool: Pool, delta: Delta, stated: Mapping[str, float]) -> int:
        """`pool` is as the round left it. Returns how many tasks and jobs failed."""
        live, now, failed = self._live, delta.time, 0
        for change in delta.changes:
            if type(change) is SubmitTask:
                live[change.id] = Life(change.group, delta.round, now, change.request.resources, stated.get(change.id))
            elif type(change) is Assign:
                self._start(change.id, pool, now)
            elif type(change) is Release:
                self._end(change.id, now, change.reason)
            elif type(change) is Evict and (life := live.get(change.id)):
                self._evict(life, now, change.reason)
            elif type(change) is End:
                left = [id for id in (change.id, *self._jobs.pop(change.id, ((), None))[0]) if id in live]
                failed += bool(left)
                for id in left:
                    self._end(id, now, "FAILED")
            elif type(change) is SubmitJob:
                self._jobs[change.id] = [], stated.get(change.id)
                for part in change.parts:
                    ids = task_ids(change.id, part.name, range(part.count))
                    self._join(change.id, ids, change.group, part.request.resources, delta)
            elif type(change) is ResizeJob and (job := pool.jobs.get(change.id)):
                ids = task_ids(job.id, change.name, range(change.count))
                added = [id for id in ids if id not in live and id in job.members]
                self._join(job.id, added, job.group.path, job.parts[change.name].request.resources, delta)
        return failed

    def close(self, now: float) -> None:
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
        life.submitted, life.started, life.attempt = None, now, task.attempt if task else life.attempt + 1
        self._charge(life, 1)

    def _evict(self, life: Life, now: float, reason: EvictReason) -> None:
        ran, life.last_eviction = self._stop(life, now), reason
        if reason == "FAILED":
            life.failed_after = [*(life.failed_after or ()), ran]
        else:
            life.evicted_after = {**(life.evicted_after or {}), life.attempt: ran}

    def _stop(self, life: Life, now: float) -> float:
        assert life.started is not None
        seconds, life.started = round(now - life.started, 6), None
        self._charge(life, -1)
        return seconds

    def _end(self, id: str, now: float, how: str) -> None:
        if (life := self._live.pop(id, None)) is None:
            return
        if life.submitted is not None:
            self._waited(life.group, now - life.submitted, False)
        ran = None if life.started is None else self._stop(life, now)
        if self._ended is None:
            return
        if ran is not None and how in ("FINISHED", "CANCELLED"):
            length = Length(ran, True, life.evicted_after, cancelled=how == "CANCELLED")
        else:
            length = Length(
                FOREVER if ran is not None and life.stated is None else life.stated, False, life.evicted_after
            )
        length.started, length.failed_after = life.attempt > 0, life.failed_after
        if how == "FAILED" and ran is None:
            length.keeps_failing = life.last_eviction == "FAILED"
            length.outran = (life.evicted_after or {})[life.attempt] if life.last_eviction == "TIME_LIMIT" else None
        self._ended(id, life, length)

    def _charge(self, life: Life, sign: int) -> None:
        used = self.used
        for resource, amount in life.charges:
            used[resource] += sign * amount
