"""Where to look for some work in Kafka, by the trails that the pool keeps."""

import numpy as np

from allotd.analysis.arrays import is_array
from allotd.analysis.scope import Scope
from allotd.answers.whereabouts import Span, Whereabouts
from allotd.messages.tenancy import prefix_of
from allotd.messages.work import job_of
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.trails import MOST_MARKS, TRAIL, Trails, hash_of

_MOST_SPANS = 128
_SHORT_FLOAT_ERROR = 2.0**-22  # of a time that is kept as seconds after another
_ROUNDING_SECONDS = 0.0004  # rounds are at least a millisecond apart


def whereabouts(pool: Pool, scope: Scope, ids: list[str], now: float, *, with_members: bool = True) -> Whereabouts:
    """Of all of this work together, by the pool's ids. `with_members` takes in the tasks of jobs and arrays."""
    search = _Search(pool, scope)
    for id in ids:
        search.add(id, with_members)
    found = search.found()
    found.now = now
    return found


class _Search:
    def __init__(self, pool: Pool, scope: Scope) -> None:
        self._pool = pool
        self._scope = scope
        self._trails: list[Trails] = [np.zeros(0, TRAIL)]
        self._submitted: list[Trails] = []  # these two have the trails of what was asked about, and that has the others
        self._ended_arrays: list[Trails] = []
        self._ids: list[str] = []  # of all of those
        self._spans: list[Span] = []  # that no trail gives
        self._families: dict[str | None, set[str]] = {}  # by owner, those whose ended tasks are wanted
        self._job_tasks: set[str] = set()  # that are wanted without the rest of their jobs

    def add(self, id: str, with_members: bool) -> None:
        pool = self._pool
        if not (pool.is_taken(id) and self._scope.owns_id(id)):
            # It may be an array with no size, which leaves its id free.
            for owner in {self._scope.tenant} if self._scope.tenant else {None, prefix_of(id)}:
                self._add_family(id, owner)
            return
        own = self._trail_of(id)
        self._ids.append(id)
        if not is_array(pool, id):
            self._submitted.append(own)
        elif len(own):
            self._ended_arrays.append(own)
        live = pool.jobs.get(id) or pool.arrays.by_id.get(id)
        if with_members and (live or hash_of(id) in own["family"]):
            self._add_family(id, pool.tenant_of(id))
            self._add_live(list(live.members if live else ()))
        elif (its_job := job_of(id)) and hash_of(its_job) in own["family"]:
            self._trails.append(self._trail_of(its_job))
            self._job_tasks.add(id)  # an index that a resize adds again has several lives

    def found(self) -> Whereabouts:
        self._add_ended_members()
        trails = np.concatenate([*self._ended_arrays, *self._submitted, *self._trails])
        arrived = trails["arrived"]
        if not arrived.all():
            return Whereabouts([(0.0, self._pool.time)])
        after = np.concatenate((np.zeros(len(trails)), trails["latest"], trails["ended"]))
        times = np.tile(arrived, 3) + after
        errors = after * _SHORT_FLOAT_ERROR
        spans = np.vstack((np.column_stack((times - errors, times + errors)), *self._spans, *self._marks()))
        submitted = np.concatenate(self._submitted) if self._submitted else trails[len(self._ended_arrays) :]
        sent = submitted["arrived"] + submitted["sent"]
        return Whereabouts(_merged(spans), (float(sent.min()), float(sent.max())) if len(sent) else None)

    def _trail_of(self, id: str) -> Trails:
        """An array of one, or of none for a live array."""
        pool = self._pool
        if task := pool.tasks.get(id):
            return pool.trails.by_row.take([task.row])
        if job := pool.jobs.get(id):
            return np.array([(job.arrived, -job.delay, 0, 0, 0)], TRAIL)
        return pool.ended.trail(id) if id in pool.ended else np.zeros(0, TRAIL)

    def _add_live(self, ids: list[str]) -> None:
        self._trails.append(self._pool.trails.by_row[rows_of([self._pool.tasks[id] for id in ids])])
        self._ids += ids

    def _add_family(self, id: str, owner: str | None) -> None:
        self._families.setdefault(owner, set()).add(id)
        if until := self._pool.ended.forgotten_until(id, owner):
            self._spans.append((0.0, until))

    def _add_ended_members(self) -> None:
        pool = self._pool
        for owner, families in self._families.items():
            ids, trails = pool.ended.members(families, owner)
            self._trails.append(trails[np.array([id not in families for id in ids], bool)])
            self._ids += ids
        for owner in {pool.tenant_of(id) for id in self._job_tasks}:
            ids, trails = pool.ended.members({job_of(id) or id for id in self._job_tasks}, owner)
            self._trails.append(trails[np.array([id in self._job_tasks for id in ids], bool)])

    def _marks(self) -> list[Span]:
        spans = []
        for marks in filter(None, map(self._pool.trails.marks.get, self._ids)):
            spans += [(time, time) for time in marks]
            if len(marks) == MOST_MARKS:
                spans.append((0.0, marks[0]))
        return spans


def _merged(spans: np.ndarray) -> list[Span]:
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
