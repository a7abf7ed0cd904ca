"""The changes that a job goes through."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from allotd.messages.commands import Part, ResizeJob, SubmitJob
from allotd.state.apply import tasks
from allotd.state.changes import End, Regroup
from allotd.state.work import ENDED, FINISHED, IN_GANG, RUNNING, WAITING, Job, Task, task_ids

if TYPE_CHECKING:
    from allotd.state.pool import Pool


def submit(pool: Pool, change: SubmitJob) -> None:
    pool.turn += 1
    group = pool.groups.ensure(change.group, pool.turn)
    group.live += 1
    parts = {part.name: part for part in change.parts}
    job = pool.jobs[change.id] = Job(change.id, group, change.terms, change.restart, parts, pool.turn, pool.time)
    for part in change.parts:
        _add_tasks(pool, job, part, 0)


def resize(pool: Pool, change: ResizeJob) -> None:
    """The tasks that a smaller count leaves out are released by changes of their own."""
    job = pool.jobs[change.id]
    pool.keep(job)
    before = job.parts[change.name]
    job.parts[change.name] = part = structs.replace(before, count=change.count)
    if not job.gang:
        job.since = pool.time
    _add_tasks(pool, job, part, before.count)
    if job.gang and job.state == RUNNING:
        job.state = WAITING


def regroup(pool: Pool, change: Regroup) -> None:
    job = pool.jobs[change.id]
    pool.keep(job)
    job.gang, job.since, job.reason, job.displaced = dict(job.members), pool.time, None, change.displaced
    job.state = WAITING
    for task in pool.tasks_of(job):
        pool.keep(task)
        task.state = IN_GANG


def end(pool: Pool, change: End) -> None:
    if task := pool.tasks.get(change.id):
        tasks.end(pool, task, task.attempt)
        return
    if job := pool.jobs.get(change.id):
        for id in list(job.members):
            tasks.end(pool, pool.tasks[id], 0)
        job.state = ENDED
        del pool.jobs[job.id]
        pool.groups.leave(job.group)
    pool.ended.add(change.id)


def _add_tasks(pool: Pool, job: Job, part: Part, first: int) -> None:
    shape = pool.shapes[part.request]
    for id in task_ids(job.id, part.name, range(first, part.count)):
        if job.retired.get(id) != FINISHED:
            pool.turn += 1
            attempt, job.members[id], job.gang[id] = job.retired.pop(id, 0), None, None
            pool.mix.observe(shape)
            task = Task(id, job.group, shape, job.terms, part.meta, pool.turn, pool.time, job, attempt, IN_GANG)
            tasks.enter(pool, task)
