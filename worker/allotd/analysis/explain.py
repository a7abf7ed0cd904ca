"""What a task or job is doing now, and why. It needs only the pool; timeline.py adds the past.

It leaves the pool as it found it, and never shows `meta`.
"""

import math
from collections import Counter
from itertools import compress, islice, repeat
from operator import attrgetter, is_

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.attempts import begins_after, cannot_restart, retries_of, stopping_attempts
from allotd.analysis.choice import PARTS_JUDGED, choice_now
from allotd.analysis.closest import closest_hosts
from allotd.analysis.status import in_plain_units, promised_start, why_unattended
from allotd.answers.explanation import CloseHost, Explanation, PartStatus, Running, Waiting
from allotd.engine.fit.finder import Finder
from allotd.engine.place.pacing import Pacing, why_it_need_not_move
from allotd.engine.report.reasons import diagnose_afresh
from allotd.engine.report.tallies import blocks, details, tally
from allotd.engine.search.find import find
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.trial import as_waiting
from allotd.state.work import Job, Task, Work, demand, one_of_each, task_ids

_MOST_LISTED = 100  # of a job's hosts, or of a hold's
_STAYING_LISTED = 3


def explain(finder: Finder, id: str, *, in_line: bool = True, now: float = 0.0) -> Explanation | None:
    """None if the pool does not know the id. Only `in_line` walks the waiting tasks."""
    pool = finder.pool
    state = pool.state_of(id)
    if state is None:
        return None
    found = Explanation(id, state, None)
    found.stopping = stopping_attempts(pool.stops.by_work.get(id, {}).values(), max(now, pool.time))[:_MOST_LISTED]
    if state == "ended":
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
        found.waiting = _waiting(finder, waiter, in_line)
        blockers = (waiter.blockers or set()).difference(waiter.terms.after)
        found.after_any = tuple(sorted(blockers)[:_MOST_LISTED])
        claim = pool.holds.claims.get(found.waiting.id)
        found.starts_by = promised_start(claim) if claim else None
    return found


def _running(finder: Finder, task: Task) -> Running:
    running = Running(finder.pool.hosts.by_slot[task.slot].id, task.since, task.attempt, choice_now(finder, task))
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
        postponed = islice((task for task in tasks if task.postponement), _STAYING_LISTED)
        parts[-1].not_begun = {task.id: begins_after(pool, task) or "" for task in postponed}
        draining = (task for task in tasks if task.running and task.slot in pool.hosts.draining)
        if len(parts) <= PARTS_JUDGED:
            parts[-1].staying = {
                task.id: why_it_stays(finder, task) or "" for task in islice(draining, _STAYING_LISTED)
            }
    return parts


def _waiting(finder: Finder, work: Work, in_line: bool) -> Waiting:
    pool, tasks = finder.pool, finder.pool.tasks_of(work)
    finder = as_in_a_round(finder)
    reason = diagnose_afresh(finder, work)
    message, quota, hosts = details(finder, work, reason)
    if reason == "SEARCH_LIMIT" and find(finder, work, tasks).places:
        message = "there is a place for it now; the worker has not come to it yet"
    closest, fitting = list[CloseHost](), None
    if hosts:  # of a job, for the task whose hosts were counted
        kinds = one_of_each(tasks)
        counted = (task for task in kinds if tally(blocks(finder, task), pool.hosts.present) == hosts)
        closest, fitting = closest_hosts(finder, next(counted, kinds[0]) if len(kinds) > 1 else kinds[0])
    since = work.since - (0 if tasks[0].attempt else work.delay)
    waiting = Waiting(work.id, reason, message, since, len(tasks), closest, quota, hosts, fitting)
    stopped = (pool.hosts.by_id[close.host] for close in closest if "state" in close.causes)
    waiting.out_of_service = {host.id: _why_out_of_service(host) for host in stopped}
    if in_line and reason not in ("DEPENDENCY", "BACKOFF"):
        waiting.place, waiting.line = _place(pool, work)
    waiting.announced, waiting.deadline = work.reason, work.deadline
    if claim := pool.holds.claims.get(work.id):
        waiting.held_hosts, waiting.held_quotas = list(claim.hosts)[:_MOST_LISTED], list(claim.groups)
    return waiting


def _why_out_of_service(host: Host) -> str:
    if host.state not in ("ready", "provisioning"):
        return host.state if host.down_at is None else "draining, and goes down before this work's time limit is over"
    return why_unattended(host) or "late with its heartbeat"


def _place(pool: Pool, work: Work) -> tuple[int, int]:
    """Its place in its group's line, by priority and then arrival, and the line's length."""
    group, priority, arrival, waiting = work.group, work.terms.priority, work.arrival, pool.waiting.values()
    ahead = length = 0
    gangs: set[Job] = set()
    other: Work
    for task in compress(waiting, map(is_, map(attrgetter("group"), waiting), repeat(group))):
        other = task
        if (job := task.job) and (task.id in job.gang or task.id in job.deferred):
            if job in gangs:
                continue
            gangs.add(other := job)
        length += 1
        ahead += (theirs := other.terms.priority) > priority or (theirs == priority and other.arrival < arrival)
    return ahead + 1, length
