"""The page's lists of work, hosts and groups. Each is cut at a length that the page chooses, and says if it was."""

import heapq
import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from allotd.analysis.explain import why_it_stays
from allotd.analysis.listing import is_within
from allotd.analysis.status import attempts_on, busiest_first, group_status, kept_room, promised_start
from allotd.answers.status import GroupStatus, KeptRoom
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.runtime.http.reader import Steps, in_steps
from allotd.runtime.http.summary import shown_state
from allotd.runtime.http.waiting import waiting_alike, waiting_tasks
from allotd.runtime.status import Status
from allotd.state.groups import Group
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import ENDED, Task, Work

Item = TypeVar("Item")
Row = TypeVar("Row")

_MOST_STAYS_EXPLAINED = 25  # each may take a search


class ListQuery(Struct, frozen=True):
    """A field that is empty matches everything."""

    most: int = 50
    find: str = ""  # part of an id, in any case
    state: str = ""
    group: str = ""  # with its subgroups
    reason: str = ""
    host: str = ""
    label: str = ""
    value: str = ""  # of the label; empty for the hosts without it


class Rows(Struct, Generic[Row]):
    rows: list[Row]
    more: bool


class WorkLine(Struct, omit_defaults=True):
    id: str
    group: str
    state: Literal["waiting", "running"]
    since: float
    tasks: int = 1  # of a job that is listed as one
    reason: str | None = None
    host: str | None = None
    stays_because: str | None = None  # on a draining host


class HostLine(Struct):
    id: str
    state: str
    tasks: int  # with the attempts that are stopping there


class GroupLine(Struct):
    status: GroupStatus
    kept: KeptRoom | None


class HoldLine(Struct):
    id: str
    group: str
    hosts: int
    quota: bool
    starts_by: float | None


def list_holds(most: int, pool: Pool) -> Rows[HoldLine]:
    """The soonest start first."""
    holds = (
        HoldLine(hold.id, hold.group, len(hold.hosts), bool(hold.groups), promised_start(hold))
        for hold in pool.holds.claims.values()
    )
    return _cut(heapq.nsmallest(most + 1, holds, key=lambda hold: hold.starts_by or math.inf), most)


def list_waiting(query: ListQuery, status: Status, pool: Pool) -> Steps[Rows[WorkLine]]:
    """What has waited longest comes first."""
    found, wanted, find = list[WorkLine](), query.most + 1, query.find.lower()
    for alike in waiting_alike(status, pool):
        if alike and query.reason in ("", alike.reason) and _is_within(alike.first.group, query.group):
            works = alike.works
            if find:
                works = yield from _first_matches(list(works), lambda work: _is_named(work, find), wanted)
            for work in islice(works, wanted):
                if work.state == ENDED:  # since an earlier step; a task then no longer knows since when it waited
                    continue
                since, tasks = work.since - (0 if _has_run(work) else work.delay), waiting_tasks(work)
                found.append(WorkLine(work.id, work.group.path, "waiting", since, tasks, alike.reason))
            if len(found) > 2 * wanted:
                found = heapq.nsmallest(wanted, found, key=_by_age)
        yield
    return _cut(sorted(found, key=_by_age), query.most)


def list_running(query: ListQuery, plugins: Plugins, pool: Pool) -> Steps[Rows[WorkLine]]:
    """In order of arrival. A job is one row, unless the question is about a host or about some of its tasks."""
    found, find = dict[str, WorkLine](), query.find.lower()
    if query.host:
        tasks = pool.tasks_on(host.slot) if (host := pool.hosts.by_id.get(query.host)) else []
    else:
        tasks = list(pool.tasks.values())
    top = pool.groups.by_path.get(query.group)
    groups = set(top.subtree() if top else ())
    for some in in_steps(tasks):
        if query.group:
            some = [task for task in some if task.group in groups]
        for task in [task for task in some if task.running and find in task.id.lower()]:
            if not (job := task.job) or query.host or find not in job.id.lower():
                where = pool.hosts.by_slot[task.slot].id
                found[task.id] = WorkLine(task.id, task.group.path, "running", task.since, host=where)
            elif job.id not in found:
                found[job.id] = WorkLine(job.id, job.group.path, "running", task.since, len(pool.running_tasks(job)))
        if len(found) > query.most:
            break
        yield
    for row in islice(found.values(), _MOST_STAYS_EXPLAINED) if query.host else ():
        if (listed := pool.tasks.get(row.id)) and listed.running:
            row.stays_because = why_it_stays(Finder(pool, plugins), listed)
            yield
    return _cut(list(found.values()), query.most)


def list_hosts(query: ListQuery, now: float, pool: Pool) -> Steps[Rows[HostLine]]:
    def matches(host: Host) -> bool:
        return (
            find in host.id.lower()
            and query.state in ("", shown_state(host))
            and (not query.label or dict(host.machine.labels).get(query.label, "") == query.value)
        )

    find = query.find.lower()
    hosts = yield from _first_matches(list(pool.hosts.by_id.values()), matches, query.most + 1)
    return _cut([HostLine(host.id, shown_state(host), attempts_on(pool, host, now)) for host in hosts], query.most)


def list_groups(query: ListQuery, pool: Pool) -> Steps[Rows[GroupLine]]:
    busiest, find = list[Group](), query.find.lower()
    for some in in_steps(list(pool.groups.by_path.values())):
        matching = (group for group in some if find in group.path.lower() and _is_within(group, query.group))
        busiest = heapq.nsmallest(query.most + 1, [*busiest, *matching], key=busiest_first)
        yield
    kept = kept_room(pool) if any(group.guaranteed for group in busiest) else {}
    rows = []
    for group in busiest:
        yield
        if pool.groups.by_path.get(group.path) is group:
            rows.append(GroupLine(group_status(pool, group), kept.get(group.path)))
    return _cut(rows, query.most)


def _first_matches(items: Sequence[Item], matches: Callable[[Item], bool], count: int) -> Steps[list[Item]]:
    found: list[Item] = []
    for some in in_steps(items):
        found += filter(matches, some)
        if len(found) >= count:
            break
        yield
    return found[:count]


def _has_run(work: Work) -> bool:
    return bool(work.attempt) if isinstance(work, Task) else work.has_run


def _is_named(work: Work, part: str) -> bool:
    """A job that waits whole also answers to its tasks' ids."""
    return part in work.id.lower() or (not isinstance(work, Task) and any(part in id.lower() for id in work.gang))


def _is_within(group: Group, path: str) -> bool:
    return not path or is_within(group.path, path)


def _by_age(row: WorkLine) -> float:
    return row.since


def _cut(rows: list[Row], most: int) -> Rows[Row]:
    return Rows(rows[:most], len(rows) > most)
