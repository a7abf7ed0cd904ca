"""The changes that tasks go through: they enter, start, stop and end. Each takes a batch, in order.

kernels/lives.py changes their rows, and the functions here do whatever is not kept in the table.
"""

from collections.abc import Sequence
from itertools import compress, groupby
from operator import attrgetter

from msgspec import structs

from allotd.kernels.rows import MISSING, Ints
from allotd.kernels.tasks import IS_IN_JOB, NEEDS_SEARCH, NO_MORE_ATTEMPTS
from allotd.messages.commands import SubmitTask, Terms, UpdateJob, UpdateTask
from allotd.state.apply import arrays, clocks, dependencies
from allotd.state.changes import Announce, Assign, AwaitStop, Evict, Measured, Release, Resume
from allotd.state.ended import NOT_KEPT, Ending, codes_of
from allotd.state.pool import Pool
from allotd.state.recent import Mishap
from allotd.state.shapes import Shape
from allotd.state.stops import Stopping
from allotd.state.task_table import rows_of
from allotd.state.work import (
    BACKING_OFF,
    FINISHED,
    RUNNING,
    STEADY_RUN,
    WAITING,
    Failures,
    Job,
    Place,
    Task,
    Work,
    after,
)

_DISPLACING = ("HOST_LOST", "HOST_DRAINING", "JOB_RESTART")
_FAILED_HOSTS_REMEMBERED = 32


# Entering


def submit(pool: Pool, changes: Sequence[SubmitTask], shapes: Sequence[Shape] | None = None) -> list[Task]:
    """`shapes` are those of their requests, from a caller that has them at hand."""
    shapes = shapes or [pool.shapes[change.request] for change in changes]
    known = pool.groups.by_path
    groups = [
        known.get(change.group) or pool.groups.ensure(change.group, turn)
        for turn, change in enumerate(changes, pool.turn + 1)
    ]
    rows = pool.table.take_rows(len(changes))
    cells = pool.table.cells
    tasks = [
        Task(change.id, group, shape, change.terms, change.meta, None, row, cells)
        for change, group, shape, row in zip(changes, groups, shapes, rows, strict=True)
    ]
    arrive(pool, tasks)
    for task, change in zip(tasks, changes, strict=True):
        if change.traceparent:
            task.traceparent = change.traceparent
        if task.terms.after or task.terms.after_any:
            dependencies.begin(pool, task)
        if task.terms.array:
            arrays.join(pool, task, task.terms.array)
    return tasks


def arrive(pool: Pool, tasks: Sequence[Task]) -> None:
    """New tasks enter, and each takes a turn."""
    enter(pool, tasks)
    pool.trails.arrive(rows_of(tasks))
    pool.turn += len(tasks)
    pool.mix.observe([task.shape for task in tasks])


def enter(pool: Pool, tasks: Sequence[Task]) -> None:
    """Put tasks in the pool, waiting."""
    pool.table.enter(tasks, pool.turn, pool.time)
    pool.trails.follow_rows(len(pool.table.by_row))
    for task in tasks:
        task.group.live += 1
        if task.job:
            task.flags |= IS_IN_JOB | NEEDS_SEARCH if _needs_a_search(task.job, task) else IS_IN_JOB
            if task.job.incomplete_parts and task.part_name in task.job.incomplete_parts:
                task.max_attempts = NO_MORE_ATTEMPTS
    if with_rules := [task for task in tasks if task.shape.rules]:
        pool.table.columns.rule_set[rows_of(with_rules)] = pool.rules.enrol(with_rules)


def _needs_a_search(job: Job, task: Task) -> bool:
    """Otherwise the gang is of like tasks that are free of each other, and each can simply take the best host."""
    return len(job.parts) > 1 or bool(task.shape.rules) or job.has_run or job.terms.strategy == "cheapest"


# Starting


def assign(pool: Pool, changes: Sequence[Assign]) -> None:
    tasks = [pool.tasks[change.id] for change in changes]
    for task, change in zip(tasks, changes, strict=True):
        if change.backfilled or change.had_hold:
            task.backfilled = change.backfilled
            task.had_hold = change.had_hold
    if pool.format <= 2:  # a failure was remembered only until the next attempt
        for task in tasks:
            task.failures = None
    hosts = pool.hosts.by_id
    rows = rows_of(tasks)
    occupy_as_recorded(pool, tasks, rows, [(hosts[change.host].slot, change.seat) for change in changes])
    start(pool, tasks, rows)


def occupy_as_recorded(pool: Pool, tasks: Sequence[Task], rows: Ints, places: Sequence[Place]) -> None:
    """No search found these places, so it may be that no host has the tasks' resources."""
    register_resources(pool, rows)
    pool.occupy(tasks, places, rows)


def register_resources(pool: Pool, rows: Ints) -> None:
    """Gives a column to each resource that these tasks ask for."""
    (lacking,) = pool.shapes.table.asks[pool.table.columns.shape[rows], MISSING].nonzero()
    for index in lacking.tolist():
        pool.register(name for name, _ in pool.table.by_row[rows[index]].shape.request.resources)


def start(pool: Pool, tasks: Sequence[Task], rows: Ints) -> None:
    """Assign tasks to the places that they occupy."""
    pool.table.begin_attempts(rows, pool.turn, pool.time)
    pool.trails.start(rows)
    pool.turn += len(tasks)
    pool.rentals.forget(tasks)
    pool.holds.forget_all(tasks, pool.time)
    for task in tasks:
        if task.job:
            _leave_gang(pool, task.job, task)
            task.job.has_run = True
        may_be_cut = task.terms.grace is not None or task.group.grace is not None
        if may_be_cut and task.next_grace < task.grace:
            task.cut_grace = task.next_grace
    _note_next_attempts(pool, tasks, rows)
    list_as_running(pool, tasks, rows)


def _note_next_attempts(pool: Pool, tasks: Sequence[Task], rows: Ints) -> None:
    has_run_before = pool.table.columns.attempt[rows] > 1
    for task in compress(tasks, has_run_before.tolist()):
        pool.recent.note_next_attempt(task.id, task.attempt, pool.hosts.by_slot[task.slot].id)


def list_as_running(pool: Pool, tasks: Sequence[Task], rows: Ints) -> None:
    pool.table.list_as_running(rows)
    _count_preemptible(pool, tasks, 1)


# Stopping


def evict(pool: Pool, changes: Sequence[Evict]) -> None:
    tasks = [pool.tasks[change.id] for change in changes]
    for task, change in zip(tasks, changes, strict=True):
        host = pool.hosts.by_slot[task.host].id
        if change.stops_by:
            _list_as_stopping(pool, task, change.stops_by)
        if change.unsuited:
            _note_unsuited(pool, task, host, is_the_last=not change.excused)
        elif change.reason == "FAILED":
            _note_failure(pool, task, host, change.excused)
        task.last_host = host
        pool.trails.mark(task.id, task.since, pool.time)
        if pool.format > 2:
            mishap = Mishap(task.id, pool.time, change.reason, task.group.path, task.tenant, host, task.attempt)
            mishap.by = change.by
            mishap.exit = change.exit
            mishap.cause = change.cause
            pool.recent.note_eviction(mishap)
    _stop(pool, tasks, rows_of(tasks))
    for task, change in zip(tasks, changes, strict=True):
        task.displaced = change.reason in _DISPLACING
        task.moved = change.moved
        if change.pause:
            task.state = BACKING_OFF
            task.pause = change.pause
        elif pool.time - task.since >= STEADY_RUN:
            task.pause = 0.0
        task.since = pool.time
        if change.excused:
            task.excused += 1
        if change.stops_by:
            task.start_after = max(change.stops_by, task.start_after or 0)  # an earlier attempt may have had more grace
        elif pool.format > 2 and (task.start_after or 0) <= pool.time:  # else an earlier attempt may still be stopping
            task.start_after = None


def await_stop(pool: Pool, change: AwaitStop) -> None:
    task = pool.tasks[change.id]
    _list_as_stopping(pool, task, after(pool.time, task.grace))


def _list_as_stopping(pool: Pool, task: Task, until: float) -> None:
    """Call while it still has its place."""
    if until > pool.time and pool.format > 2:
        host = pool.hosts.by_slot[task.host].id
        job = task.job.id if task.job else None
        array = pool.arrays.of(task).id if task.terms.array else None
        pool.stops.add(
            Stopping(task.id, task.attempt, job, task.group.path, host, until, task.shape.request, task.seat, array)
        )


def _note_failure(pool: Pool, task: Task, host: str, is_host_fault: bool) -> None:
    if pool.format > 2:
        pool.streaks.note_failure(task, host, pool.time, host_took_blame=is_host_fault)
    before = task.failures or Failures()
    hosts = (*(other for other in before.hosts if other != host), host)[-_FAILED_HOSTS_REMEMBERED:]
    own = before.own + (not is_host_fault)
    task.failures = structs.replace(before, own=own, host_faults=before.host_faults + is_host_fault, hosts=hosts)


def _note_unsuited(pool: Pool, task: Task, host: str, *, is_the_last: bool) -> None:
    """It says nothing of the host's health. On the last host the failure is the task's, and a retry starts afresh."""
    rental = pool.rentals.by_id.get(host)
    for each in pool.with_its_like_ranks(task):
        before = each.failures or Failures()
        if is_the_last:
            each.failures = Failures(before.own + (each is task), before.host_faults, before.hosts)
        else:
            each.failures = before.with_unsuited(host, rental.template.id if rental else None)


def _stop(pool: Pool, tasks: Sequence[Task], rows: Ints) -> None:
    """Running tasks give up their places, and wait."""
    pool.count_on_hosts(rows)
    holds = pool.holds
    # Whether a hold gains by a stop turns on what has left before, so the tasks that concern one leave singly.
    concerned = holds.concerned(tasks)
    for task in concerned:
        _end_postponements(pool, [task])
        holds.note_stop(task, pool.charges(task), pool.time)
        holds.forget(task.id, pool.time)
        pool.vacate([task])
    _end_postponements(pool, tasks)
    if not concerned:
        pool.vacate(tasks, rows)
    elif len(concerned) < len(tasks):
        pool.vacate([task for task in tasks if task.slot >= 0])
    pool.table.stop(rows)
    pool.mix.ended += len(tasks)
    _count_preemptible(pool, tasks, -1)


def _end_postponements(pool: Pool, tasks: Sequence[Task]) -> None:
    if pool.table.rare.postponement:
        for task in tasks:
            if task.postponement:
                clocks.set_postponement(pool, task, None)


# Ending


def release(pool: Pool, changes: Sequence[Release]) -> None:
    for reason, batch in groupby(changes, attrgetter("reason")):
        tasks = [pool.tasks[change.id] for change in batch]
        rows = rows_of(tasks)
        ending = begin_release(pool, tasks, rows, reason)
        list_as_ended(pool, tasks, pool.fingerprints(tasks), pool.trails.end(rows), ending)
        free_rows(pool, tasks, rows)


def begin_release(pool: Pool, tasks: Sequence[Task], rows: Ints, reason: str) -> Ending:
    """The first of a release's three steps. They are apart so that jobs can be listed as ended among their tasks."""
    columns = pool.table.columns
    if reason == "FINISHED":
        if pool.format > 2:
            pool.holds.run_times.note_finishes(tasks, columns.since[rows].tolist(), pool.time)
        if pool.streaks.kinds:
            pool.streaks.note_successes(tasks, pool.hosts.ids.take(columns.host[rows]).tolist())
        _leave(pool, tasks, rows, "FINISHED")
        return "FINISHED"
    for task in tasks:
        if task.started:
            _list_as_stopping(pool, task, after(pool.time, task.grace))
        if task.job and reason == "CANCELLED" and pool.format > 1:
            task.job.cancelled = True
    _leave(pool, tasks, rows, "CANCELLED")
    return "CANCELLED"


def end(pool: Pool, tasks: Sequence[Task], ending: Ending) -> None:
    """They leave the pool for good, whether they run or wait."""
    rows = rows_of(tasks)
    _leave(pool, tasks, rows, ending)
    for task in tasks:
        pool.trails.drop_needless_marks(task.id, task.row)
    list_as_ended(pool, tasks, pool.fingerprints(tasks), pool.trails.end(rows), ending)
    free_rows(pool, tasks, rows)


def free_rows(pool: Pool, tasks: Sequence[Task], rows: Ints) -> None:
    pool.table.end(tasks, rows)


def _leave(pool: Pool, tasks: Sequence[Task], rows: Ints, ending: Ending) -> None:
    """Tasks that are ending leave their places, their holds, their rules and their jobs."""
    running = list(compress(tasks, pool.table.columns.started[rows].tolist()))
    if running:
        _stop(pool, running, rows if len(running) == len(tasks) else rows_of(running))
    pool.holds.forget_all(tasks, pool.time)
    pool.rentals.forget(tasks)
    if pool.rules.members:
        pool.rules.withdraw(pool.table.columns.rule_set[rows])
    for task in tasks:
        if job := task.job:
            if task.id in job.gang:
                pool.holds.note_shrunk(job.id)
            _leave_gang(pool, job, task)
            del job.members[task.id]
            job.retired[task.id] = FINISHED if ending == "FINISHED" else task.attempt
            if ending == "FINISHED" and job.restart == "job":
                _bar_restarts(pool, job, task.part_name)


def _bar_restarts(pool: Pool, job: Job, part_name: str) -> None:
    """A rank has finished. The rest of its part could start again only without it."""
    if part_name not in job.incomplete_parts:
        job.incomplete_parts.add(part_name)
        for task in map(pool.tasks.__getitem__, job.members):
            if task.part_name == part_name:
                task.max_attempts = NO_MORE_ATTEMPTS


def list_as_ended(pool: Pool, works: Sequence[Work], fingerprints: list[int], trails: bytes, ending: Ending) -> None:
    codes = codes_of(ending, fingerprints) if pool.format > 1 else [NOT_KEPT] * len(works)
    ids = [work.id for work in works]
    if pool.has_tenants:
        pool.ended.add_each(ids, codes, trails, [work.terms.tenant for work in works])
    else:
        pool.ended.add(ids, codes, trails)
    if pool.arrays.by_id:
        arrays.leave(pool, works, ending)
    if pool.dependents:
        for work in works:
            dependencies.unblock(pool, work)
            dependencies.note_end(pool, work.id, ending == "FINISHED")
    for work in works:
        group = work.group
        group.live -= 1
        if not group.live:
            pool.groups.prune(group, pool.time)


# While it lives


def set_delays(pool: Pool, tasks: Sequence[Task], seconds: Sequence[float]) -> None:
    rows = rows_of(tasks)
    pool.table.columns.delay[rows] = seconds
    pool.trails.delay(rows, seconds)


def resume(pool: Pool, change: Resume) -> None:
    pool.work(change.id).state = WAITING


def announce(pool: Pool, change: Announce) -> None:
    work = pool.work(change.id)
    work.reason = change.reason
    if isinstance(work, Task):
        pool.trails.announce(work.row)
    elif work.gang:
        pool.trails.announce(pool.first_task(work).row)


def measured(pool: Pool, change: Measured) -> None:
    pool.trails.mark(change.id, pool.time)


def update(pool: Pool, change: UpdateTask) -> None:
    task = pool.tasks[change.id]
    task.fingerprint = pool.fingerprint(task)
    set_terms(pool, task, updated(task.terms, change), renews_limit=change.time_limit is not None)


def updated(terms: Terms, change: UpdateTask | UpdateJob) -> Terms:
    priority = terms.priority if change.priority is None else change.priority
    return structs.replace(terms, priority=priority, time_limit=change.time_limit or terms.time_limit)


def set_terms(pool: Pool, task: Task, terms: Terms, *, renews_limit: bool) -> None:
    running = [task] if task.started else []
    _count_preemptible(pool, running, -1)
    task.terms = terms
    task.priority = terms.priority
    task.asked_limit = terms.time_limit
    _count_preemptible(pool, running, 1)
    if running and renews_limit:
        task.time_limit = terms.time_limit
        clocks.follow_limit(pool, task)
    for work in (task, task.job):
        if work and work.id in pool.holds.claims:
            pool.holds.claims[work.id].priority = terms.priority


def _count_preemptible(pool: Pool, tasks: Sequence[Task], sign: int) -> None:
    for task in tasks:
        if task.terms.preemptible:
            pool.groups.count_preemptible(task.group, task.terms.priority, sign)


def _leave_gang(pool: Pool, job: Job, task: Task) -> None:
    if task.id not in job.gang:
        job.deferred.pop(task.id, None)
        return
    del job.gang[task.id]
    if not job.gang:
        job.state = RUNNING
        job.reason = None
        job.displaced = False
        pool.holds.forget(job.id, pool.time)
        if job.deferred:
            job.gang = job.deferred
            job.deferred = {}
            job.state = WAITING
            job.since = pool.time
