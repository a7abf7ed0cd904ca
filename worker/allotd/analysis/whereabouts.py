"""Where to look for some work in Kafka, by the trails that the pool keeps."""

import sys

import numpy as np

from allotd.analysis.arrays import is_array
from allotd.analysis.scope import Scope
from allotd.answers.whereabouts import Span, Whereabouts
from allotd.kernels.rows import Floats
from allotd.messages.tenancy import prefix_of
from allotd.messages.work import job_of
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.trails import MOST_MARKS, TRAIL, Trails, hash_of

_MOST_SPANS = 128
_SHORT_FLOAT_ERROR = 2.0**-22  # of a time that is kept as seconds after another
_ROUNDING_SECONDS = 0.0004  # rounds are at least a millisecond apart
_NO_TRAILS = np.zeros(0, TRAIL)
_QUICK_IDS = 32
_QUICK_MEMBERS = 4_000  # of jobs and arrays, which take a few milliseconds


class NotQuickError(Exception):
    """The answer would take too long to be found between two rounds."""


def whereabouts(
    pool: Pool, scope: Scope, ids: list[str], now: float, *, with_members: bool = True, if_quick: bool = False
) -> Whereabouts:
    """Of all of this work together, by the pool's ids. `with_members` takes in the tasks of jobs and arrays."""
    if if_quick and len(ids) > _QUICK_IDS:
        raise NotQuickError
    search = _Search(pool, scope, _QUICK_MEMBERS if if_quick else sys.maxsize)
    for id in dict.fromkeys(ids):
        search.add(id, with_members)
    search.add_ended_members()

    trails = np.concatenate([*search.asked, *search.members, *search.others])
    if not trails["arrived"].all():  # some of it arrived under format 1 or 2
        return Whereabouts([(0.0, pool.time)], now=now)
    spans = np.vstack((_spans_of(trails), *search.forgotten, *_marks_of(pool, search.task_ids)))

    submitted = np.concatenate(search.asked or search.members or [_NO_TRAILS])
    sent = submitted["arrived"] + submitted["sent"]
    return Whereabouts(_merged(spans), (float(sent.min()), float(sent.max())) if len(sent) else None, now)


class _Search:
    """Gathers trails. A family is a job or an array."""

    def __init__(self, pool: Pool, scope: Scope, most_members: int) -> None:
        self.asked: list[Trails] = []  # of the tasks and jobs that were named
        self.members: list[Trails] = []  # of their families' tasks
        self.others: list[Trails] = [_NO_TRAILS]
        self.task_ids: list[str] = []  # that may have marks
        self.forgotten: list[Span] = []  # in which work that the pool no longer knows may have lived
        self._pool = pool
        self._scope = scope
        self._room = most_members  # how many more it may gather
        self._families: dict[str | None, set[str]] = {}  # by owner, those whose ended tasks are wanted
        self._job_tasks: set[str] = set()  # that are wanted without the rest of their jobs

    def add(self, id: str, with_members: bool) -> None:
        pool = self._pool
        if not (pool.is_taken(id) and self._scope.owns_id(id)):
            # It may have been forgotten; or be an array with no size, which leaves its id free.
            for owner in {self._scope.tenant} if self._scope.tenant else {None, prefix_of(id)}:
                self._add_family(id, owner)
            return
        own = _trail_of(pool, id)
        (self.others if is_array(pool, id) else self.asked).append(own)
        self.task_ids.append(id)
        live_family = pool.jobs.get(id) or pool.arrays.by_id.get(id)
        its_job = job_of(id)
        if with_members and (live_family or hash_of(id) in own["family"]):
            self._add_family(id, pool.tenant_of(id))
            self._take_room(len(live_family.members) if live_family else 0)
            live_ids = list(live_family.members) if live_family else []
            self.members.append(pool.trails.by_row.take(rows_of([pool.tasks[each] for each in live_ids])))
            self.task_ids += live_ids
        elif its_job and hash_of(its_job) in own["family"]:
            self.others.append(_trail_of(pool, its_job))
            self._job_tasks.add(id)  # an index that a resize adds again has several lives

    def add_ended_members(self) -> None:
        """For all families at once, since it takes a pass over their owner's ended work."""
        for owner, families in self._families.items():
            ids, trails = self._ended_members(families, owner)
            self.members.append(trails[np.array([id not in families for id in ids], bool)])
            self.task_ids += ids
        for owner in set(map(self._pool.tenant_of, self._job_tasks)):
            ids, trails = self._ended_members({job_of(id) or id for id in self._job_tasks}, owner)
            self.others.append(trails[np.array([id in self._job_tasks for id in ids], bool)])

    def _ended_members(self, families: set[str], owner: str | None) -> tuple[list[str], Trails]:
        ids, trails = self._pool.ended.members(families, owner, most=self._room + 1)
        self._take_room(len(ids))
        return ids, trails

    def _take_room(self, members: int) -> None:
        self._room -= members
        if self._room < 0:
            raise NotQuickError

    def _add_family(self, id: str, owner: str | None) -> None:
        self._families.setdefault(owner, set()).add(id)
        if until := self._pool.ended.forgotten_until(id, owner):
            self.forgotten.append((0.0, until))


def _trail_of(pool: Pool, id: str) -> Trails:
    """An array of one, or of none for a live array."""
    if task := pool.tasks.get(id):
        return pool.trails.by_row.take([task.row])
    if job := pool.jobs.get(id):
        return np.array([(job.arrived, -job.delay, 0, 0, 0)], TRAIL)
    return pool.ended.trail(id) if id in pool.ended else _NO_TRAILS


def _spans_of(trails: Trails) -> Floats:
    """Three rows for each."""
    after = np.concatenate((np.zeros(len(trails)), trails["latest"], trails["ended"]))
    times = np.tile(trails["arrived"], 3) + after
    errors = after * _SHORT_FLOAT_ERROR
    return np.column_stack((times - errors, times + errors))


def _marks_of(pool: Pool, ids: list[str]) -> list[Span]:
    spans = []
    for marks in filter(None, map(pool.trails.marks.get, ids)):
        spans += [(time, time) for time in marks]
        if len(marks) == MOST_MARKS:
            spans.append((0.0, marks[0]))
    return spans


def _merged(spans: Floats) -> list[Span]:
    """In order, with none that overlap. If there are too many, those that are closest become one."""
    if not len(spans):
        return []
    spans = spans[np.argsort(spans[:, 0])]
    starts = np.maximum(spans[:, 0] - _ROUNDING_SECONDS, 0)
    ends = np.maximum.accumulate(spans[:, 1]) + _ROUNDING_SECONDS
    gaps = starts[1:] - ends[:-1]
    breaks = np.flatnonzero(gaps > 0)
    widest = np.sort(breaks[np.argsort(-gaps[breaks])[: _MOST_SPANS - 1]])
    return list(zip(starts[np.append(0, widest + 1)].tolist(), ends[np.append(widest, -1)].tolist(), strict=True))
