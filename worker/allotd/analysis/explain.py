"""What a task or job is doing now, and why. It needs only the pool; timeline.py adds the past.

It leaves the pool as it found it, and never shows `meta`, since the page's readers may not see that.
"""

import math
from collections import Counter
from itertools import islice, starmap

import numpy as np

from allotd.analysis.arrays import array_status, is_array, next_to_start
from allotd.analysis.asking import as_in_a_round
from allotd.analysis.attempts import begins_after, cannot_restart, retries_of, stopping_attempts
from allotd.analysis.choice import PARTS_JUDGED, choice_now
from allotd.analysis.closest import Closeness
from allotd.analysis.estimate import estimate
from allotd.analysis.lasting import lasting_obstacle, why_out_of_service
from allotd.analysis.outranked import gives_way_to, priority_hold
from allotd.analysis.passing import passing_remedy
from allotd.analysis.prospects import prospect
from allotd.analysis.requirements import requirements
from allotd.analysis.status import in_plain_units, promised_start
from allotd.answers.explanation import Estimate, Explanation, PartStatus, Running, Waiting
from allotd.engine.constraints import Block
from allotd.engine.fit.finder import Finder
from allotd.engine.place.pacing import Pacing, why_it_need_not_move
from allotd.engine.report.details import details
from allotd.engine.report.reasons import diagnose_afresh
from allotd.engine.report.tallies import blocks, tally
from allotd.engine.search.find import find
from allotd.kernels import tasks as table
from allotd.state.pool import Pool
from allotd.state.trial import as_waiting
from allotd.state.work import WAITING, Job, Task, Work, demand, one_of_each, task_ids

_MOST_LISTED = 100  # of a job's hosts, or of a hold's
_STAYING_LISTED = 3
_NOT_QUEUED = ("DEPENDENCY", "ARRAY_LIMIT", "BACKOFF")


def explain(finder: Finder, id: str, *, now: float = 0.0, brief: bool = False) -> Explanation | None:
    """None if the pool does not know the id. If it is `brief`, so is the estimate of a start."""
    pool = finder.pool
    state = pool.state_of(id)
    if state is None:
        return None
    found = Explanation(id, state, None)
    found.stopping = stopping_attempts(pool.stops.by_work.get(id, {}).values(), max(now, pool.time))[:_MOST_LISTED]
    if is_array(pool, id):
        _add_array(found, finder, now, brief)
    if state == "ended" or found.array:
        return found
    work = pool.work(id)
    found.group = work.group.path
    found.retries = retries_of(pool, work)
    found.cannot_restart = cannot_restart(pool, work)
    found.priority, found.preemptible = work.terms.priority, work.terms.preemptible
    if isinstance(work, Task):
        found.kind, found.job, tasks = "task", work.job.id if work.job else None, [work]
        found.running = _running(finder, work) if work.running else None
    else:
        tasks = [pool.tasks[member] for member in work.members]
        found.kind, found.parts = "job", _parts(finder, work)
    found.resources = in_plain_units(pair for pair in demand(tasks).items() if pair[0] != "tasks")
    if waits := next((task for task in tasks if not task.running), None):
        job = waits.job
        in_gang = job and job.gang and (work is job or waits.id in job.gang or waits.id in job.deferred)
        waiter = job if job and in_gang else waits
        found.waiting = _waiting(finder, waiter, now, brief)
        blockers = (waiter.blockers or set()).difference(waiter.terms.after)
        found.after_any = tuple(sorted(blockers)[:_MOST_LISTED])
        claim = pool.holds.claims.get(found.waiting.id)
        found.starts_by = promised_start(claim) if claim else None
        if job and work.id in job.deferred:  # its job's start is not its own
            found.starts_by = None
            found.waiting.message += "; this task is growth, which follows once its job is back at the size that it had"
            if not found.waiting.lasting:
                found.waiting.estimate = estimate(pool, finder.plugins, work, now, brief=brief)
    return found


def _add_array(found: Explanation, finder: Finder, now: float, brief: bool) -> None:
    found.kind = "array"
    found.array = array_status(finder.pool, found.id)
    array = finder.pool.arrays.by_id.get(found.id)
    if array is None:
        return
    found.state = "running" if "running" in found.array.tasks else "waiting"
    found.group = array.group
    asked = demand(list(array.members.values()))
    found.resources = in_plain_units(pair for pair in asked.items() if pair[0] != "tasks")
    if task := next_to_start(array):
        found.waiting = _waiting(finder, task, now, brief)


def _running(finder: Finder, task: Task) -> Running:
    running = Running(finder.pool.hosts.by_slot[task.slot].id, task.since, task.attempt, choice_now(finder, task))
    running.address = finder.pool.hosts.by_slot[task.slot].address
    if seat := task.seat:
        running.gpus, running.numa, running.ports = seat.gpus, seat.cells, seat.ports
    running.stays_because = why_it_stays(finder, task)
    running.start_after, running.limit_ends = task.start_after, task.limit_ends()
    running.begins_after = begins_after(finder.pool, task)
    if task.postponement and task.began < math.inf:
        running.begins_by = task.began
    if task.answer_by is not None:
        running.answer_by = task.answer_by + finder.pool.missed
    running.cut_grace = task.cut_grace
    return running


def why_it_stays(finder: Finder, task: Task) -> str | None:
    """Why a running task has not left its host. None unless that is draining."""
    pool, host = finder.pool, finder.pool.hosts.by_slot[task.slot]
    if host.state != "draining":
        return None
    if excuse := why_it_need_not_move(host, task):
        return excuse
    if any(each.on_last_attempt for each in pool.tasks_of(task)):
        return "its job moves whole, and has a task on its last attempt"
    if Pacing(pool).next_move(pool.tasks_of(task)) > pool.time:
        return f"others that belong with it are moving, and the next go {pool.policy.move_gap:g} s after those start"
    finder = as_in_a_round(finder)
    with as_waiting(finder.pool, task):
        reason = diagnose_afresh(finder, task)
        return f"it has nowhere to go: {details(finder, task, reason).message}"


def _parts(finder: Finder, job: Job) -> list[PartStatus]:
    pool, parts = finder.pool, list[PartStatus]()
    for name, part in job.parts.items():
        ids = task_ids(job.id, name, range(part.count))
        tasks = [pool.tasks[id] for id in ids if id in job.members]
        hosts = Counter(pool.hosts.by_slot[task.slot].id for task in tasks if task.running)
        listed = dict(list(hosts.items())[:_MOST_LISTED])
        parts.append(PartStatus(name, part.count, hosts.total(), len(tasks) - hosts.total(), listed))
        if len(parts) <= PARTS_JUDGED and (first := next((task for task in tasks if task.running), None)):
            parts[-1].first, parts[-1].why = first.id, choice_now(finder, first)
            parts[-1].address = pool.hosts.by_slot[first.slot].address
            parts[-1].ports = first.seat.ports if first.seat else ()
        postponed = islice((task for task in tasks if task.postponement), _STAYING_LISTED)
        parts[-1].not_begun = {task.id: begins_after(pool, task) or "" for task in postponed}
        draining = (task for task in tasks if task.running and task.slot in pool.hosts.draining)
        if len(parts) <= PARTS_JUDGED:
            parts[-1].staying = {
                task.id: why_it_stays(finder, task) or "" for task in islice(draining, _STAYING_LISTED)
            }
    return parts


def _waiting(finder: Finder, work: Work, now: float, brief: bool) -> Waiting:
    pool = finder.pool
    tasks = pool.tasks_of(work)
    fork = as_in_a_round(finder)
    reason = diagnose_afresh(fork, work)
    message, quota, hosts = details(fork, work, reason)
    since = work.since - (0 if tasks[0].attempt else work.delay)
    waiting = Waiting(work.id, reason, message, since, len(tasks), [], quota, hosts)
    for id in sorted(work.blockers or ()):
        if id in pool.arrays.by_id and pool.arrays.by_id[id].to_come:
            waiting.message += f"; of the tasks of {id}, {pool.arrays.by_id[id].to_come:,} have yet to be submitted"
    needs = (need for task in one_of_each(tasks) for need in requirements(task.shape.request))
    waiting.requires = list(dict.fromkeys(needs))[:_MOST_LISTED]
    waiting.announced = work.reason
    waiting.deadline = work.deadline
    if reason not in _NOT_QUEUED:
        waiting.place, waiting.line = _place(pool, work)
        waiting.renting = prospect(fork, work)
    if claim := pool.holds.claims.get(work.id):
        waiting.held_hosts = list(claim.hosts)[:_MOST_LISTED]
        waiting.held_quotas = list(claim.groups)
    waiting.priority_hold = priority_hold(pool, work)
    if reason == "HELD_FOR_OTHERS":
        waiting.gives_way_to = gives_way_to(fork, work)
    _add_remedy(waiting, fork, work)
    if hosts:
        _add_closest_hosts(waiting, fork, tasks)

    # A probation is the one lasting obstacle that ends by itself.
    if waiting.lasting and all(pool.hosts.by_slot[slot].probation_ends is None for slot in pool.hosts.unusable):
        waiting.estimate = Estimate("waiting alone will not let it start")
    else:
        waiting.estimate = estimate(pool, finder.plugins, work, now, brief=brief)
    return waiting


def _add_remedy(waiting: Waiting, fork: Finder, work: Work) -> None:
    """Where the reason's usual words would mislead, it replaces those too."""
    is_queued = waiting.reason not in _NOT_QUEUED
    if lasting := lasting_obstacle(fork, work):
        waiting.lasting = True
        waiting.message = lasting.cause if is_queued else f"{waiting.message}; but {lasting.cause}"
        waiting.remedy = lasting.remedy
    elif waiting.reason == "SEARCH_LIMIT":
        if find(fork, work, fork.pool.tasks_of(work)).places:
            waiting.message = "there is a place for it now; the worker has not come to it yet"
    elif is_queued and not (waiting.renting and waiting.renting.cause == "ON_ITS_WAY"):
        waiting.remedy = passing_remedy(fork, work, waiting.reason, waiting.quota or [])


def _add_closest_hosts(waiting: Waiting, fork: Finder, tasks: list[Task]) -> None:
    """Of a job, for the task whose hosts were counted."""
    hosts = fork.pool.hosts
    kinds = one_of_each(tasks)
    without_a_host = [task for task in kinds if fork.large_enough_host(task) < 0]
    counted = (task for task in kinds if tally(blocks(fork, task), hosts.present) == waiting.hosts)
    closeness = Closeness(fork, without_a_host[0] if without_a_host else next(counted, kinds[0]))
    waiting.fitting = closeness.fitting()
    if without_a_host:  # what runs on the hosts has nothing to do with it
        waiting.hosts = tally(starmap(Block, (closeness.unsuited | closeness.undersized).items()), hosts.present)
    if without_a_host or not waiting.lasting:
        waiting.closest = closeness.closest()
    stopped = (hosts.by_id[close.host] for close in waiting.closest if "state" in close.causes)
    waiting.out_of_service = {host.id: why_out_of_service(host) for host in stopped}


def _place(pool: Pool, work: Work) -> tuple[int, int]:
    """Its place in its group's queue, by priority and then arrival, and the queue's length."""
    columns = pool.table.columns
    priority = work.terms.priority
    rows = np.flatnonzero((columns.account == work.group.leaf) & (columns.state == table.WAITING))
    gangs = [job for job in pool.jobs.values() if job.group is work.group and job.gang and job.state == WAITING]
    priorities = np.append(columns.priority[rows], [job.terms.priority for job in gangs])
    arrivals = np.append(columns.arrival[rows], [job.arrival for job in gangs])
    is_ahead = (priorities > priority) | ((priorities == priority) & (arrivals < work.arrival))
    return int(np.count_nonzero(is_ahead)) + 1, len(arrivals)
