"""The changes that a job goes through."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from allotd.messages.commands import Part, ResizeJob, SubmitJob, UpdateJob
from allotd.state import fingerprints
from allotd.state.apply import dependencies, tasks
from allotd.state.changes import Delayed, End, Mended, Regroup
from allotd.state.ended import NOT_KEPT, Ending
from allotd.state.work import BACKING_OFF, FINISHED, IN_GANG, RUNNING, WAITING, FailedTask, Job, Task, after, task_ids

if TYPE_CHECKING:
    from allotd.state.pool import Pool

_ENDINGS: dict[str | None, Ending] = {"FINISHED": "FINISHED", "CANCELLED": "CANCELLED"}


def submit(pool: Pool, change: SubmitJob) -> None:
    pool.turn += 1
    group = pool.groups.ensure(change.group, pool.turn)
    group.live += 1
    parts = {part.name: part for part in change.parts}
    job = pool.jobs[change.id] = Job(change.id, group, change.terms, change.restart, parts, pool.turn, pool.time)
    job.fingerprint = fingerprints.of_job(change) if pool.format > 1 else 0
    if job.terms.after:
        dependencies.begin(pool, job)
    for part in change.parts:
        _add_tasks(pool, job, part, 0)


def resize(pool: Pool, change: ResizeJob) -> None:
    """The tasks that a smaller count leaves out are released by changes of their own."""
    job = pool.jobs[change.id]
    pool.keep(job)
    before = job.parts[change.name]
    job.parts[change.name] = part = structs.replace(before, count=change.count)
    if change.count < before.count and pool.format > 1:
        job.shrunk_at, job.mending = pool.time, any(each.request.rules for each in job.parts.values())
    if not job.gang:
        job.since = pool.time
    _add_tasks(pool, job, part, before.count)
    if job.gang and job.state == RUNNING:
        job.state = WAITING


def regroup(pool: Pool, change: Regroup) -> None:
    job = pool.jobs[change.id]
    pool.keep(job)
    job.gang, job.since, job.reason, job.displaced = dict(job.members), pool.time, None, change.displaced
    job.state, job.pause = BACKING_OFF if change.pause else WAITING, change.pause or job.pause
    members = pool.tasks_of(job)
    start_after = max((task.start_after for task in members if task.start_after), default=None)
    for task in members:
        pool.keep(task)
        task.state, task.start_after = IN_GANG, start_after
        task.displaced = change.displaced if pool.format > 1 else task.displaced


def update(pool: Pool, change: UpdateJob) -> None:
    job = pool.jobs[change.id]
    pool.keep(job)
    job.terms = structs.replace(job.terms, priority=change.priority)
    for id in job.members:
        tasks.set_terms(pool, pool.tasks[id], job.terms)


def mended(pool: Pool, change: Mended) -> None:
    pool.keep(job := pool.jobs[change.id])
    job.mending = False


def delay(pool: Pool, change: Delayed) -> None:
    work = pool.work(change.id)
    work.delay = change.seconds
    if type(work) is Job:
        for task in pool.tasks_of(work):
            task.delay = change.seconds


def end(pool: Pool, change: End) -> None:
    ending = _ENDINGS.get(change.reason, "FAILED")
    if task := pool.tasks.get(change.id):
        tasks.end(pool, task, ending)
        if task.job and not task.job.failure and change.reason:
            task.job.failure = FailedTask(task.id, change.result)
    elif job := pool.jobs.get(change.id):
        pool.keep(job)
        for id in list(job.members):
            tasks.end(pool, pool.tasks[id], ending)
        del pool.jobs[job.id]
        tasks.list_as_ended(pool, job, ending)
    else:
        pool.ended.add(change.id, NOT_KEPT)


def _add_tasks(pool: Pool, job: Job, part: Part, first: int) -> None:
    shape = pool.shapes[part.request]
    for id in task_ids(job.id, part.name, range(first, part.count)):
        if job.retired.get(id) != FINISHED:
            pool.turn += 1
            attempt, job.members[id], job.gang[id] = job.retired.pop(id, 0), None, None
            pool.mix.observe(shape)
            task = Task(id, job.group, shape, job.terms, part.meta, pool.turn, pool.time, job, attempt, IN_GANG)
            if attempt and job.shrunk_at is not None:
                task.start_after = after(job.shrunk_at, task.grace)
            tasks.enter(pool, task)
    pool.note_resized(job)
