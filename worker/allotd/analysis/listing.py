"""A pool's live work, chosen by group, state, host, reason and id."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from allotd.analysis.arrays import is_array
from allotd.analysis.attempts import begins_after, stopping_attempts
from allotd.analysis.explain import why_it_stays
from allotd.analysis.reasons import Reasons, waiting_tasks
from allotd.analysis.redaction import stopping_for, words_for
from allotd.analysis.scope import Scope
from allotd.analysis.status import in_plain_units
from allotd.answers.listing import Known, ListedTask, Listing, StoppingAttempt, Submission, Submissions, is_within
from allotd.answers.questions import AskList, AskSubmissions
from allotd.engine.fit.finder import Finder
from allotd.kernels.rows import Floats, Ints
from allotd.kernels.tasks import ENDED, NO_JOB, RUNNING
from allotd.messages.events import Number
from allotd.messages.work import is_named
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.task_table import rows_of
from allotd.state.work import IN_GANG, Job, Task, Work

_ROWS_AT_ONCE = 4_096
_STAYS_EXPLAINED = 25  # each may take a search


def list_work(finder: Finder, reasons: Reasons, scope: Scope, asked: AskList, now: float) -> Listing:
    pool = finder.pool
    one_too_many = asked.most and asked.most + 1
    work = list(islice(_listed(pool, reasons, scope, asked), one_too_many))
    stopping = _stopping(pool, scope, asked, now)
    listing = Listing(work[: asked.most], stopping[: asked.most])
    listing.more = len(work) > len(listing.work) or len(stopping) > len(listing.stopping)
    if asked.host is not None:
        listing.host_is_known = asked.host in pool.hosts.by_id
        for row in listing.work[:_STAYS_EXPLAINED]:
            why = why_it_stays(finder, pool.tasks[scope.pool_id(row.id)])
            row.stays_because = why and words_for(scope, why)
    return listing


def _listed(pool: Pool, reasons: Reasons, scope: Scope, asked: AskList) -> Iterator[ListedTask]:
    """Only as many tasks are looked at as it takes, so a short list of a large pool is quick."""
    find = (asked.find or "").lower()
    entries = _Entries(pool, reasons, scope)
    listed_jobs: set[tuple[Job, bool]] = set()
    for task, since in _tasks_since(pool, _in_order(pool, _chosen_rows(pool, scope, asked), asked)):
        if not scope.owns(task):
            continue
        id = scope.own_id(task.id)
        if find and find not in id.lower():
            continue
        entry = entries.of(task, id, since)
        if asked.reason not in (None, entry.reason):
            continue

        job = task.job
        runs = entry.state == "running"
        stands_for_job = (
            job and asked.by_job and (task.state == IN_GANG or (runs and asked.host is None and find in job.id.lower()))
        )
        if job and stands_for_job:
            if (job, runs) in listed_jobs:
                continue
            listed_jobs.add((job, runs))
            entry.id = scope.own_id(job.id)
            entry.tasks = len(pool.running_tasks(job)) if runs else waiting_tasks(job)
        elif runs:
            waits_for = begins_after(pool, task)
            entry.host = pool.hosts.by_slot[task.slot].id
            entry.address = pool.hosts.by_slot[task.slot].address
            entry.ports = task.seat.ports if task.seat else ()
            entry.begins_after = waits_for and words_for(scope, waits_for)
            entry.overdue = task.answer_by is not None
        yield entry


class _Entries:
    """Makes a list's entries. A long list is mostly of tasks that were submitted alike and have no past of their own.
    Their entries differ only in the id and the time, so the first is copied for the rest.
    """

    def __init__(self, pool: Pool, reasons: Reasons, scope: Scope) -> None:
        self._reasons = reasons
        self._scope = scope
        self._had_holds = {*pool.holds.claims, *pool.holds.history.setbacks}
        self._amounts: dict[Shape, dict[str, Number]] = {}
        self._first_of_kind: dict[Hashable, ListedTask] = {}

    def of(self, task: Task, id: str, since: float) -> ListedTask:
        if task.attempt or task.id in self._had_holds:
            return self._make(task, id, since)
        kind = task.group, task.shape, task.terms, task.job, task.state, bool(task.blockers)
        first = self._first_of_kind.get(kind)
        if first is None:
            first = self._first_of_kind[kind] = self._make(task, id, since)
        return replace(first, id=id, since=since)

    def _make(self, task: Task, id: str, since: float) -> ListedTask:
        job = task.job
        runs = task.running
        if task.shape not in self._amounts:
            self._amounts[task.shape] = in_plain_units(task.shape.request.resources)
        return ListedTask(
            id,
            task.group.path,
            "running" if runs else "waiting",
            since,
            self._amounts[task.shape],
            task.terms.priority,
            task.terms.preemptible,
            task.attempt,
            job=self._scope.own_id(job.id) if job else None,
            reason=None if runs else self._reasons.of(job if job and task.state == IN_GANG else task),
            tenant=None if self._scope.tenant else task.tenant,
        )


def _chosen_rows(pool: Pool, scope: Scope, asked: AskList) -> Ints:
    """Those that the table's columns alone do not rule out."""
    columns = pool.table.columns
    if asked.host is not None:
        host = pool.hosts.by_id.get(asked.host)
        rows = rows_of(pool.tasks_on(host.slot) if host else [])
        if asked.ids:
            rows = np.intersect1d(rows, _named_rows(pool, scope, asked.ids))
    elif asked.ids:
        rows = _named_rows(pool, scope, asked.ids)
    else:
        rows = np.flatnonzero(columns.state != ENDED)
    runs = columns.state[rows] == RUNNING
    wants_running = asked.state in (None, "running") and asked.reason is None
    wants_waiting = asked.state in (None, "waiting")
    chosen = np.where(runs, wants_running, wants_waiting)
    if asked.group is not None:
        top = pool.groups.by_path.get(asked.group)
        chosen &= pool.groups.leaves_under(top)[columns.account[rows]] if top else False
    return rows[chosen]


def _named_rows(pool: Pool, scope: Scope, own_ids: frozenset[str]) -> Ints:
    """Of these tasks, and of the tasks of these jobs and arrays."""
    ids = set(map(scope.pool_id, own_ids))
    for id in list(ids):
        if family := pool.jobs.get(id) or pool.arrays.by_id.get(id):
            ids.update(family.members)
    return rows_of([pool.tasks[id] for id in ids if id in pool.tasks])


def _in_order(pool: Pool, rows: Ints, asked: AskList) -> Ints:
    columns = pool.table.columns
    arrival = columns.arrival[rows]
    if asked.oldest_first:
        return rows[np.lexsort((arrival, _since(pool, rows)))]

    groups = sorted(pool.groups.by_path.values(), key=lambda group: group.path.split("/"))
    place_in_tree = np.zeros(len(pool.groups.accounts.table.parent), np.int64)
    place_in_tree[[group.leaf for group in groups]] = range(len(groups))
    job_arrivals = np.zeros(len(pool.table.job_sizes), np.int64)
    job_arrivals[[job.number for job in pool.jobs.values()]] = [job.arrival for job in pool.jobs.values()]
    submitted = np.where(columns.job[rows], job_arrivals[columns.job[rows]], arrival)
    waits = columns.state[rows] != RUNNING
    return rows[np.lexsort((arrival, submitted, -columns.priority[rows], waits, place_in_tree[columns.account[rows]]))]


def _since(pool: Pool, rows: Ints) -> Floats:
    """When each began to wait or to run. A first wait includes the time for which the submission lay unread."""
    columns = pool.table.columns
    return columns.since[rows] - np.where(columns.attempt[rows] == 0, columns.delay[rows], 0)


def _tasks_since(pool: Pool, rows: Ints) -> Iterator[tuple[Task, float]]:
    for some in _in_lots(rows):
        yield from zip(pool.table.at(some), _since(pool, some).tolist(), strict=True)


def _tasks_at(pool: Pool, rows: Ints) -> Iterator[Task]:
    for some in _in_lots(rows):
        yield from pool.table.at(some)


def _in_lots(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _stopping(pool: Pool, scope: Scope, asked: AskList, now: float) -> list[StoppingAttempt]:
    """Their tasks may have ended, or may wait or run again."""
    if asked.state not in (None, "stopping") or asked.reason is not None:
        return []
    find = (asked.find or "").lower()
    stops = pool.stops.by_attempt if asked.host is None else pool.stops.by_host.get(asked.host, {})
    chosen = (
        stop
        for stop in stops.values()
        if scope.owns_id(stop.id)
        and find in scope.own_id(stop.id).lower()
        and (not asked.ids or is_named(scope.own_id(stop.id), asked.ids))
        and (asked.group is None or is_within(stop.group, asked.group))
    )
    return [stopping_for(scope, stop) for stop in stopping_attempts(chosen, now)]


def known_ids(pool: Pool, scope: Scope, ids: list[str]) -> dict[str, Known]:
    known = {}
    for own_id in ids:
        id = scope.pool_id(own_id)
        if not scope.owns_id(id):
            continue
        if id in pool.tasks:
            job = pool.tasks[id].job
            known[own_id] = Known(False, "task", scope.own_id(job.id) if job else None)
        elif id in pool.jobs:
            known[own_id] = Known(False, "job")
        elif is_array(pool, id):
            known[own_id] = Known(id in pool.ended, "array", outcome=pool.ended.outcome(id))
        elif id in pool.ended:
            known[own_id] = Known(True, outcome=pool.ended.outcome(id))
    return known


def submissions(pool: Pool, scope: Scope, asked: AskSubmissions) -> Submissions:
    columns = pool.table.columns
    rows = _chosen_rows(pool, scope, AskList(group=asked.group, state="waiting" if asked.only_waiting else None))
    rows = rows[columns.job[rows] == NO_JOB]
    tasks = _tasks_at(pool, rows[np.lexsort((-columns.arrival[rows], columns.state[rows] == RUNNING))])
    jobs = [job for job in pool.jobs.values() if is_within(job.group.path, asked.group)]
    running_jobs = {job for job in jobs if pool.state_of(job.id) == "running"}
    if asked.only_waiting:
        jobs = [job for job in jobs if job not in running_jobs]

    def order(work: Work) -> tuple[bool, int]:
        return work.running or work in running_jobs, -work.arrival

    owned: list[Iterator[Work]] = [filter(scope.owns, tasks), filter(scope.owns, sorted(jobs, key=order))]
    first = islice(heapq.merge(*owned, key=order), asked.most and asked.most + 1)
    named = [Submission(scope.own_id(work.id), "job" if isinstance(work, Job) else "task") for work in first]
    if not asked.only_waiting:  # the other arrays end with their tasks
        arrays = (each for each in pool.arrays.by_id.values() if each.to_come and is_within(each.group, asked.group))
        named += [Submission(scope.own_id(array.id), "array") for array in arrays if scope.owns_id(array.id)]
    return Submissions(named[: asked.most], more=asked.most is not None and len(named) > asked.most)
