"""The changes that a job goes through."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import structs

from allotd.kernels import tasks as table
from allotd.messages.commands import Part, ResizeJob, SubmitJob, UpdateJob
from allotd.state import fingerprints
from allotd.state.apply import dependencies, tasks
from allotd.state.changes import Delayed, End, Mended, Regroup
from allotd.state.ended import NOT_KEPT, Ending
from allotd.state.pool import Pool
from allotd.state.recent import Mishap
from allotd.state.task_table import rows_of
from allotd.state.work import (
    BACKING_OFF,
    ENDED,
    FINISHED,
    IN_GANG,
    RUNNING,
    WAITING,
    FailedTask,
    Job,
    Task,
    after,
    task_ids,
)

_ENDINGS: dict[str | None, Ending] = {"FINISHED": "FINISHED", "CANCELLED": "CANCELLED"}


def submit(pool: Pool, change: SubmitJob) -> None:
    pool.turn += 1
    group = pool.groups.ensure(change.group, pool.turn)
    parts = {part.name: part for part in change.parts}
    job = Job(change.id, group, change.terms, change.restart, parts, pool.turn, pool.time)
    job.traceparent = change.traceparent
    job.arrived = pool.trails.now
    enter(pool, job)
    job.fingerprint = fingerprints.of_job(change) if pool.format > 1 else 0
    if job.terms.dependencies:
        dependencies.begin(pool, job)
    for part in change.parts:
        _add_tasks(pool, job, part, 0, job.gang)


def enter(pool: Pool, job: Job) -> None:
    pool.jobs[job.id] = job
    job.group.live += 1
    job.number = pool.table.take_job_number()
    if job.restart == "job":
        job.incomplete_parts = {id.rsplit("/", 2)[1] for id, ending in job.retired.items() if ending == FINISHED}


def resize(pool: Pool, change: ResizeJob) -> None:
    """The tasks that a smaller count leaves out are released by changes of their own."""
    job = pool.jobs[change.id]
    before = job.parts[change.name]
    job.parts[change.name] = part = structs.replace(before, count=change.count)
    if change.count < before.count and pool.format > 1:
        job.shrunk_at = pool.time
        job.mending = any(each.request.rules for each in job.parts.values())
    if not job.gang:
        job.since = pool.time
    is_coming_back = job.has_run and bool(job.gang) and not _has_left_the_gang(job)
    is_deferred = is_coming_back and pool.format > 2
    _add_tasks(pool, job, part, before.count, job.deferred if is_deferred else job.gang)
    if job.gang and job.state == RUNNING:
        job.state = WAITING


def regroup(pool: Pool, change: Regroup) -> None:
    """The tasks that it had wait to start together. Growth that was never granted is deferred until they have."""
    job = pool.jobs[change.id]
    if _has_left_the_gang(job) and pool.format > 2:
        job.deferred |= job.gang
    job.gang = {id: None for id in job.members if id not in job.deferred}
    job.since = pool.time
    job.reason = None
    job.displaced = change.displaced
    job.state = BACKING_OFF if change.pause else WAITING
    job.pause = change.pause or job.pause

    columns = pool.table.columns
    rows = rows_of(pool.tasks_of(job))
    columns.state[rows] = table.IN_GANG
    columns.start_after[rows] = columns.start_after[rows].max(initial=0)  # they start together, so after all have gone
    if pool.format > 1:
        columns.displaced[rows] = change.displaced


def _has_left_the_gang(job: Job) -> bool:
    """Whether any of its tasks runs, or waits by itself. If so, a gang that it has is growth."""
    return len(job.gang) + len(job.deferred) < len(job.members)


def update(pool: Pool, change: UpdateJob) -> None:
    job = pool.jobs[change.id]
    job.terms = tasks.updated(job.terms, change)
    for id in job.members:
        tasks.set_terms(pool, pool.tasks[id], job.terms, renews_limit=change.time_limit is not None)


def mended(pool: Pool, change: Mended) -> None:
    pool.jobs[change.id].mending = False


def delay(pool: Pool, changes: Sequence[Delayed]) -> None:
    delayed: list[Task] = []
    seconds: list[float] = []
    for change in changes:
        work = pool.work(change.id)
        if isinstance(work, Job):
            work.delay = change.seconds
            delayed += pool.tasks_of(work)
            seconds += [change.seconds] * len(work.gang)
        else:
            delayed.append(work)
            seconds.append(change.seconds)
    tasks.set_delays(pool, delayed, seconds)


def end(pool: Pool, changes: Sequence[End]) -> None:
    """Tasks that follow each other and end for one reason are one batch."""
    for (are_tasks, reason), alike in groupby(changes, lambda change: (change.id in pool.tasks, change.reason)):
        ending = _ENDINGS.get(reason, "FAILED")
        batch = list(alike)
        if reason and ending == "FAILED" and pool.format > 2:
            for work in (pool.work(change.id) for change in batch):
                pool.recent.note_final_failure(Mishap(work.id, pool.time, reason, work.group.path, work.tenant))
        if are_tasks:
            _end_tasks(pool, batch, ending)
            continue
        for change in batch:
            if change.id in pool.jobs:
                _end_job(pool, pool.jobs.pop(change.id), ending)
            else:
                trail = pool.trails.end_without_row(pool.trails.now)
                pool.ended.add([change.id], [NOT_KEPT], trail, pool.tenant_by_form(change.id))


def _end_tasks(pool: Pool, changes: list[End], ending: Ending) -> None:
    ended = [pool.tasks[change.id] for change in changes]
    tasks.end(pool, ended, ending)
    for task, change in zip(ended, changes, strict=True):
        if task.job and not task.job.failure and change.reason:
            task.job.failure = FailedTask(task.id, change.result)


def _end_job(pool: Pool, job: Job, ending: Ending) -> None:
    if job.members:
        tasks.end(pool, [pool.tasks[id] for id in job.members], ending)
    trail = pool.trails.end_without_row(job.arrived, job.id, job.delay)
    tasks.list_as_ended(pool, [job], [job.fingerprint], trail, ending)
    job.state = ENDED
    pool.table.give_back_job_number(job.number)


def _add_tasks(pool: Pool, job: Job, part: Part, first: int, gang: dict[str, None]) -> None:
    """Those from an index on join the `gang`, but for any that have finished before."""
    ids = [id for id in task_ids(job.id, part.name, range(first, part.count)) if job.retired.get(id) != FINISHED]
    if not ids:
        return
    shape = pool.shapes[part.request]
    rows = pool.table.take_rows(len(ids))
    added = [
        Task(id, job.group, shape, job.terms, part.meta, job, row, pool.table.cells)
        for id, row in zip(ids, rows, strict=True)
    ]
    tasks.arrive(pool, added)
    pool.trails.join(rows, job.id)
    for task in added:
        job.members[task.id] = gang[task.id] = None
        task.state = IN_GANG
        if job.traceparent:
            task.traceparent = job.traceparent
        # An index that comes back goes on counting its attempts, and waits for the last to have stopped.
        if attempts := job.retired.pop(task.id, 0):
            task.attempt = attempts
            if pool.format > 2:
                task.start_after = pool.stops.gone_by([task.id])
            elif job.shrunk_at is not None:
                task.start_after = after(job.shrunk_at, task.grace)
