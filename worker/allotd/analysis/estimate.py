"""Estimates when waiting work will start, by running a copy of the pool forward.

In the copy nothing more is submitted, no host is lost, and each task succeeds just at its time limit. The copy has only
the front of each line, and the run has a budget of steps, so neither grows with the work that waits. A rented host
takes as long to boot as the last one of its template did.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from allotd.analysis.boots import Boots
from allotd.analysis.lasting import lasting_obstacle
from allotd.answers.explanation import Estimate
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Batch, Decided, Message
from allotd.journal.snapshot import freeze, thaw
from allotd.kernels import tasks as table
from allotd.kernels.rows import Ints
from allotd.messages.commands import FinishTask
from allotd.messages.events import JobFailed, TaskAssigned, TaskFailed
from allotd.state.arrays import is_held
from allotd.state.pool import Pool
from allotd.state.work import BLOCKED, Job, Task, Work

MOST_WAITING = 10_000  # tasks in the copy
LARGEST_POOL = 250_000  # running tasks, with ten for each host and each group
STEPS = 150_000
# What a round costs besides the steps that it counts. Each line is considered for a hold, and woken or left asleep.
_ROUND_STEPS = 30
_LINE_STEPS = 3
_BRIEF_WAITING, _BRIEF_POOL, _BRIEF_STEPS = 500, 10_000, 15_000
_SORTED_PER_COPIED = 50  # waiting tasks that are put in their lines in the time that it takes to copy one
_NEEDS_A_LONGER_RUN = "that takes longer to work out; ask with --estimate"
_MOST_IDLE_ROUNDS = 20  # with nothing left that will end
_HASH = np.int64(-0x61C8864680B583EB)


class _Excerpt(NamedTuple):
    rows: Ints  # of the tasks to copy
    last_in_line: Ints  # the row of the last one in each line that is cut short
    has_every_line: bool = True


def estimate(pool: Pool, plugins: Plugins, work: Work, now: float, *, brief: bool = False) -> Estimate:
    """A `brief` one takes half a second at most, where a whole one may take several seconds."""
    size = pool.table.running + 10 * (len(pool.hosts.by_id) + len(pool.groups.by_path))
    if size > LARGEST_POOL:
        return Estimate("the pool is too large to be run forward")
    if brief and size + pool.table.waiting // _SORTED_PER_COPIED > _BRIEF_POOL:
        return Estimate(_NEEDS_A_LONGER_RUN)
    needed = _with_dependencies(pool, work)
    if needed is None:
        return Estimate("it comes after too much other work to follow")
    excerpt = _excerpt(pool, needed, _BRIEF_WAITING if brief else MOST_WAITING)
    if brief and not excerpt.has_every_line:
        return Estimate(_NEEDS_A_LONGER_RUN)
    copy = thaw(freeze(pool, excerpt.rows))
    for host in copy.hosts.by_id.values():
        host.expires = None  # no heartbeats come
    task = copy.tasks[pool.first_task(work).id]
    cut_after = {last.id for last in pool.table.at(excerpt.last_in_line)} - {task.id}
    found = _run(Engine(copy, plugins), task, cut_after, max(now, pool.time), _BRIEF_STEPS if brief else STEPS)
    unfinished = _NEEDS_A_LONGER_RUN if brief else "too much work goes before it to follow it all"
    return found or Estimate(unfinished, not_before=copy.time)


def _with_dependencies(pool: Pool, work: Work) -> list[Work] | None:
    """The work, and all that must end before it can start. None if that is too much."""
    found = {work.id: work}
    unvisited = [work]
    arrays: set[str] = set()  # those whose tasks have been taken
    while unvisited:
        each = unvisited.pop()
        job = each.job if isinstance(each, Task) else None
        ids = [job.id] if job else []
        for id in each.blockers or ():
            array = pool.arrays.by_id.get(id)
            if array is None:
                ids.append(id)
            elif id not in arrays:
                arrays.add(id)
                ids += islice(array.members, MOST_WAITING)
        for id in ids:
            if id not in found:
                found[id] = pool.work(id)
                unvisited.append(found[id])
        if len(found) > MOST_WAITING:
            return None
    return list(found.values())


def _excerpt(pool: Pool, needed: list[Work], most_waiting: int) -> _Excerpt:
    columns = pool.table.columns
    is_running = columns.state == table.RUNNING
    waiting = np.flatnonzero((columns.state != table.ENDED) & ~is_running)
    front = _fronts(pool, waiting, most_waiting) if len(waiting) > most_waiting else _Excerpt(waiting, waiting[:0])

    is_copied = is_running
    is_copied[front.rows] = True
    for work in [*needed, *map(pool.work, [*pool.holds.claims, *pool.holds.by_priority.claims])]:
        ids = list(work.members) if isinstance(work, Job) else [work.id]
        is_copied[[pool.tasks[id].row for id in ids]] = True
    has_copied_task = np.zeros(len(pool.table.job_sizes), np.bool_)
    has_copied_task[columns.job[is_copied]] = True
    has_copied_task[table.NO_JOB] = False
    is_copied[waiting[has_copied_task[columns.job[waiting]]]] = True
    return front._replace(rows=np.flatnonzero(is_copied))


def _fronts(pool: Pool, rows: Ints, most: int) -> _Excerpt:
    """The first of each line of like work, then the second of each, and so on."""
    columns = pool.table.columns
    rows = rows[np.argsort(columns.arrival[rows], kind="stable")]
    jobs = columns.job[rows]
    rows = rows[(jobs == table.NO_JOB) | (jobs != np.roll(jobs, 1))]  # its first task stands for a job

    line = columns.account[rows]
    for column in (columns.shape, columns.priority, columns.state):
        line = line * _HASH + column[rows]
    by_line = np.argsort(line, kind="stable")
    is_first = np.concatenate(([True], np.diff(line[by_line]) != 0))
    index = np.arange(len(rows))
    place = np.empty(len(rows), np.int64)
    place[by_line] = index - np.maximum.accumulate(index * is_first)

    in_turn = np.argsort(place, kind="stable")
    sizes = pool.table.job_sizes[columns.job[rows[in_turn]]]
    taken = in_turn[: sizes.cumsum().searchsorted(most) + 1]
    is_taken = np.zeros(len(rows), np.bool_)
    is_taken[taken] = True
    next_is_left_out = is_taken[by_line[:-1]] & ~is_taken[by_line[1:]] & ~is_first[1:]
    last_in_line = by_line[:-1][next_is_left_out]
    has_every_line = bool(is_taken[place == 0].all())
    if not has_every_line:  # those that are left out are all younger than those that are taken
        last_in_line = np.append(last_in_line, taken[-1])
    return _Excerpt(rows[taken], rows[last_in_line], has_every_line)


def _run(engine: Engine, task: Task, cut_after: set[str], now: float, most_steps: int) -> Estimate | None:
    """None if the steps run out; or once one of `cut_after` has gone, since work that the copy lacks would be next."""
    pool = engine.pool
    cut_after = cut_after | {last.job.id for last in map(pool.tasks.__getitem__, cut_after) if last.job}
    own_ids = {task.id, task.job.id} if task.job else {task.id}
    uncounted_steps = 0
    idle_rounds = 0
    boots = _boots_as_before(pool)
    while engine.steps_spent + uncounted_steps < most_steps:
        decided = _round(engine, boots, now)
        uncounted_steps += _ROUND_STEPS + _LINE_STEPS * len(engine.lines())
        if task.running:
            return Estimate("if each task runs to its time limit, and nothing new is submitted", start=now)
        if task.id not in pool.tasks:
            return Estimate(_why_it_ended(decided, own_ids))
        left_their_lines = (
            event for event in decided.events if isinstance(event, TaskAssigned | TaskFailed | JobFailed)
        )
        if any(event.id in cut_after for event in left_their_lines):
            break
        awaited = pool.rentals.booting.get(pool.rentals.bookings.get(task, ""))
        if awaited and not boots.will_come(awaited.template.id):
            return Estimate(f"no host of {awaited.template.id} has come yet, so it is not known how long one takes")
        next_boot = boots.next_due(pool)
        idle_rounds = idle_rounds + 1 if engine.next_timeout() is None and next_boot is None else 0
        times = [time for time in (engine.next_deadline(), next_boot) if time is not None]
        due = now if engine.busy else min(times, default=None)
        most_idle_rounds = _MOST_IDLE_ROUNDS if _time_alone_may_help(engine) else 0
        if due is None or idle_rounds > most_idle_rounds:
            return Estimate(_why_it_still_waits(engine, task))
        now = max(now, due)
    return None


def _time_alone_may_help(engine: Engine) -> bool:
    """Preemptible work may yet be evicted, a hold may lapse, and a host may go down, come back or be rented."""
    pool = engine.pool
    hosts_may_change = pool.hosts.unusable or pool.rentals.supplies
    return bool(engine.busy or pool.groups.lenders or pool.holds.claims or hosts_may_change)


def _boots_as_before(pool: Pool) -> Boots:
    supplies = pool.rentals.supplies.items()
    boots = Boots({id: supply.boot_seconds for id, supply in supplies if supply.boot_seconds is not None})
    boots.expect_those_booting(pool)
    return boots


def _round(engine: Engine, boots: Boots, now: float) -> Decided:
    tasks = engine.pool.table
    finishes: list[Message] = [FinishTask(t.id, t.attempt) for t in tasks.at(tasks.over_their_limits(now))]
    messages = finishes + boots.take_due(engine.pool, now)
    decided = engine.run_round([Batch.made_up(messages)], now)
    boots.watch((), decided.events)
    return decided


def _why_it_ended(decided: Decided, ids: set[str]) -> str:
    reasons = {
        event.reason for event in decided.events if isinstance(event, TaskFailed | JobFailed) and event.id in ids
    }
    if "DEPENDENCY_FAILED" in reasons:
        return "work that it comes after is expected to fail"
    if "TIME_LIMIT" in reasons:
        return "its job is expected to end first"
    return "it is expected to time out first"


def _why_it_still_waits(engine: Engine, task: Task) -> str:
    """Once all that has a time limit has ended."""
    pool = engine.pool
    work = task.starts_with or task
    if is_held(work):
        return "the tasks of its array that go first have no time limit, or are not expected to start"
    if work.state == BLOCKED:
        return "the work that it comes after has no time limit, or is not expected to start"
    if lasting_obstacle(engine.finder, work):
        return "the hosts that it needs will be out of service, and it is not known when they come back"
    if pool.rentals.supplies and not pool.table.running:
        return "no host is expected to be rented for it"
    if pool.table.running:
        return "it needs room or quota that work with no time limit is using"
    return "even with nothing running, what others' guarantees leave is too little"
