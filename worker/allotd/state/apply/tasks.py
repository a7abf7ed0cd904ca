"""The changes that a task goes through, from its submission to its end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from allotd.messages.commands import SubmitTask, Terms, UpdateTask
from allotd.state.apply import dependencies
from allotd.state.changes import Announce, Assign, Evict, Release, Resume
from allotd.state.ended import NOT_KEPT, Ending, code_of
from allotd.state.hosts import Host
from allotd.state.work import BACKING_OFF, ENDED, FINISHED, RUNNING, STEADY_RUN, WAITING, Job, Task, Work

if TYPE_CHECKING:
    from allotd.state.pool import Pool

TASK_OVERHEAD_BYTES = 256
_DISPLACING = ("HOST_LOST", "HOST_DRAINING", "JOB_RESTART")


def submit(pool: Pool, change: SubmitTask) -> Task:
    pool.turn = turn = pool.turn + 1
    group = pool.groups.by_path.get(change.group) or pool.groups.ensure(change.group, turn)
    task = Task(change.id, group, pool.shapes[change.request], change.terms, change.meta, turn, pool.time)
    pool.mix.observe(task.shape)
    if task.terms.after:
        dependencies.begin(pool, task)
    enter(pool, task)
    return task


def enter(pool: Pool, task: Task) -> None:
    """Put a task in the pool, waiting."""
    pool.tasks[task.id] = task
    task.group.live += 1
    _wait(pool, task)
    if task.shape.rules:
        [task.rule_set] = pool.rules.enrol([task])


def assign(pool: Pool, change: Assign) -> None:
    task = pool.tasks[change.id]
    pool.keep(task)
    task.backfilled, task.had_hold = change.backfilled, change.had_hold
    pool.seat(task, change.host, change.seat)
    start(pool, task)


def start(pool: Pool, task: Task) -> Host:
    """Assign a task to the place that it occupies."""
    pool.turn = task.started = pool.groups.served[task.group] = pool.turn + 1
    task.attempt += 1
    task.since, task.reason, task.displaced, task.last_host = pool.time, None, False, None
    task.time_limit, task.shuns_last_host = task.terms.time_limit or task.group.time_limit, False
    if task.start_after is not None and task.start_after <= pool.time:
        task.start_after = None
    if job := task.job:
        _leave_gang(pool, job, task)
        job.has_run = True
    return list_as_running(pool, task)


def list_as_running(pool: Pool, task: Task) -> Host:
    _stop_waiting(pool, task)
    host = pool.hosts.by_slot[task.slot]
    task.state, host.tasks[task.id] = RUNNING, task
    task.slot = host.slot  # the same number, but one object for all its tasks
    if task.terms.preemptible:
        pool.groups.count_preemptible(task.group, task.terms.priority, 1)
    if task.moved:
        pool.moved[task] = None
    if pool.started_or_stopped is not None:
        pool.started_or_stopped[task] = None
    return host


def evict(pool: Pool, change: Evict) -> None:
    task = pool.tasks[change.id]
    task.last_host, task.shuns_last_host = _stop(pool, task).id, change.reason == "FAILED"
    task.state, task.displaced = BACKING_OFF if change.pause else WAITING, change.reason in _DISPLACING
    task.pause = change.pause or (0.0 if pool.time - task.since >= STEADY_RUN else task.pause)
    task.since, task.excused = pool.time, task.excused + change.excused
    task.start_after = change.stops_by or task.start_after  # an earlier attempt may still be stopping
    task.moved = change.moved
    _wait(pool, task)


def resume(pool: Pool, change: Resume) -> None:
    work = pool.work(change.id)
    pool.keep(work)
    work.state = WAITING


def update(pool: Pool, change: UpdateTask) -> None:
    task = pool.tasks[change.id]
    pool.keep(task)
    task.fingerprint = pool.fingerprint(task)
    set_terms(pool, task, structs.replace(task.terms, priority=change.priority))


def set_terms(pool: Pool, task: Task, terms: Terms) -> None:
    pool.keep(task)
    if task.started and terms.preemptible:
        pool.groups.count_preemptible(task.group, task.terms.priority, -1)
        pool.groups.count_preemptible(task.group, terms.priority, 1)
    if task.started and pool.started_or_stopped is not None:
        pool.started_or_stopped[task] = None
    for id in (task.id, task.job and task.job.id):
        if id in pool.holds.claims:
            pool.holds.claims[id].priority = terms.priority
    task.terms = terms


def announce(pool: Pool, change: Announce) -> None:
    work = pool.work(change.id)
    pool.keep(work)
    work.reason = change.reason


def release(pool: Pool, change: Release) -> None:
    task = pool.tasks[change.id]
    if change.reason == "FINISHED" and pool.format > 1:
        pool.holds.note_run(pool.time - task.since)
    end(pool, task, "FINISHED" if change.reason == "FINISHED" else "CANCELLED")
    if task.job and change.reason == "CANCELLED" and pool.format > 1:
        task.job.cancelled = True


def end(pool: Pool, task: Task, ending: Ending) -> None:
    if task.started:
        _stop(pool, task)
    else:
        pool.keep(task)
        _stop_waiting(pool, task)
    del pool.tasks[task.id]
    list_as_ended(pool, task, ending)
    if task.shape.rules:
        pool.rules.withdraw([task.rule_set])
    if job := task.job:
        _leave_gang(pool, job, task)
        del job.members[task.id]
        pool.note_resized(job)
        job.retired[task.id] = FINISHED if ending == "FINISHED" else task.attempt


def list_as_ended(pool: Pool, work: Work, ending: Ending) -> None:
    work.state = ENDED
    pool.ended.add(work.id, code_of(ending, pool.fingerprint(work)) if pool.format > 1 else NOT_KEPT)
    if pool.dependents:
        dependencies.unblock(pool, work)
        dependencies.note_end(pool, work.id, ending == "FINISHED")
    work.group.live -= 1
    if not work.group.live:
        pool.groups.prune(work.group, pool.time)


def _stop(pool: Pool, task: Task) -> Host:
    host = pool.hosts.by_slot[task.slot]
    if pool.holds.claims or pool.holds.history.setbacks:
        pool.holds.note_stop(task, pool.charges(task), pool.time)
        pool.holds.forget(task.id, pool.time)
    pool.vacate(task)
    del host.tasks[task.id]
    task.started, task.time_limit, task.backfilled, task.had_hold = 0, None, False, False
    pool.mix.ended += 1
    if task.terms.preemptible:
        pool.groups.count_preemptible(task.group, task.terms.priority, -1)
    if task.moved:
        del pool.moved[task]
    if pool.started_or_stopped is not None:
        pool.started_or_stopped[task] = None
    return host


def _wait(pool: Pool, task: Task) -> None:
    pool.waiting[task.id] = task
    pool.waiting_bytes += TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes
    for group in task.group.lineage:
        group.waiting += 1


def _stop_waiting(pool: Pool, task: Task) -> None:
    del pool.waiting[task.id]
    pool.waiting_bytes -= TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes
    for group in task.group.lineage:
        group.waiting -= 1
    if pool.holds.claims or pool.holds.history.setbacks:
        pool.holds.forget(task.id, pool.time)


def _leave_gang(pool: Pool, job: Job, task: Task) -> None:
    pool.keep(job)
    if job.gang.pop(task.id, True) is None and not job.gang:
        job.state, job.reason, job.displaced = RUNNING, None, False
        pool.holds.forget(job.id, pool.time)
