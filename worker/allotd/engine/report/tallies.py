"""The details that go with a reason: the limits in the way, or the hosts counted by what stops them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.fit import rules
from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search.find import find
from allotd.kernels import rows as layout
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import ALL_FENCES, DEVICE, HELD, KEPT, Ints
from allotd.messages.codes import WaitReason
from allotd.messages.events import HostTally, QuotaLimit
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand, one_of_each

_MOST_CAUSES = 100
_MOST_LIMITS_IN_WORDS = 3
_MOST_TRIED, _MOST_LOOKS = 32, 200_000  # of a job's tasks, and of those times the hosts
_FENCES_OF: dict[WaitReason, int] = {
    "INSUFFICIENT_RESOURCES": ROOM_ONLY,
    "RULES_UNSATISFIED": WITH_RULES,
    "HELD_FOR_OTHERS": ALL_FENCES,
}
_IN_WORDS: dict[WaitReason, str] = {
    "NO_MATCHING_HOST": "no host passes on state, labels, taints and reservation",
    "NO_HOST_LARGE_ENOUGH": "no matching host is large enough, even empty",
    "INSUFFICIENT_RESOURCES": "there is no room now",
    "RULES_UNSATISFIED": "there is room, but not where the rules allow",
    "HELD_FOR_OTHERS": "the room is spare or held for other work",
    "SEARCH_LIMIT": "the search for a place, or for work to evict, ended with neither one nor a proof of none",
}


class Details(NamedTuple):
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None


def details(finder: Finder, work: Work, reason: WaitReason) -> Details:
    pool, group = finder.pool, work.group
    tasks = pool.tasks_of(work)
    amounts = demand(tasks)
    if reason == "DEPENDENCY":
        first, *others = sorted(work.blockers or work.terms.after)
        return Details(f"it starts after {first}{f' and {len(others)} more' if others else ''}")
    if reason == "BACKOFF":
        return Details(f"an attempt failed, and the next is tried {work.pause:g} s after that")
    if reason == "QUOTA_TOO_SMALL" and quotas.is_too_long(work):
        asked, most = work.terms.time_limit or 0, group.time_limit or 0
        path = next(node.path for node in group.lineage if node.quota.time_limit == most)
        message = f"asks for a time limit of {asked:g} s, and {path} allows {most:g} s"
        return Details(message, [QuotaLimit(path, "time_limit", asked, 0, most)])
    if reason == "NO_QUOTA":
        return Details(f"this pool uses quotas, and none covers group {group.path}", [])
    if reason in ("QUOTA_TOO_SMALL", "QUOTA_EXCEEDED"):
        limits = quotas.limits_in_the_way(pool, work, amounts, alone=reason == "QUOTA_TOO_SMALL")
        words = (
            f"asks for {limit.asked} {limit.resource}, and {limit.group} uses {limit.used} of its {limit.limit}"
            for limit in limits[:_MOST_LIMITS_IN_WORDS]
        )
        return Details("; ".join(words), limits)
    message = _IN_WORDS[reason]
    if reason == "HELD_FOR_OTHERS":
        message = _held_for(finder, work, tasks) or message
    task = tasks[0] if len(tasks) == 1 else _hardest(finder, one_of_each(tasks))
    if task is work:
        return Details(message, None, tally(blocks(finder, task), pool.hosts.present))
    message = f"{len(tasks)} to place together: {message}; hosts are counted for"
    if reason in _FENCES_OF and (left_over := _left_over(finder, task, tasks, _FENCES_OF[reason])):
        return Details(f"{message} {left_over[0]}", None, left_over[1])
    return Details(f"{message} {task.id}", None, tally(blocks(finder, task), pool.hosts.present))


def _held_for(finder: Finder, work: Work, tasks: list[Task]) -> str | None:
    reserved = finder.reserved
    if quotas.is_withheld(finder.reserved, tasks, HELD):
        return "what is left of the quota is held for work that has waited longer"
    if reserved.unused and not reserved.rights(tasks).passes_kept:
        others = find(finder, work, tasks, ALL_FENCES & ~KEPT).places
        owners = sorted(owner.path for owner in reserved.unused if owner not in work.group.lineage)
        whom = ", ".join(owners[:_MOST_LIMITS_IN_WORDS]) + (" and others" if owners[_MOST_LIMITS_IN_WORDS:] else "")
        return f"the room is guaranteed to {whom}; only preemptible work may borrow it" if others else None
    return None


def _left_over(finder: Finder, hardest: Task, tasks: list[Task], fences: int) -> tuple[str, HostTally] | None:
    """Tasks that each fit alone show no cause. So try them in turn, and count for the first that finds no host."""
    pool, placed = finder.pool, list[Task]()
    most = min(_MOST_TRIED, _MOST_LOOKS // max(1, pool.hosts.slots))
    try:
        for task in sorted(tasks, key=lambda task: task.shape is not hardest.shape)[:most]:
            if (slot := finder.best(task, fences)) < 0:
                which = f"{task.id}, as if {len(placed)} of them were placed" if placed else task.id
                return which, tally(blocks(finder, task), pool.hosts.present)
            pool.occupy([task], [(slot, finder.seat(task, slot))])
            placed.append(task)
        return None
    finally:
        for task in placed:
            pool.vacate([task])


def blocks(finder: Finder, task: Task) -> Iterator[Block]:
    """Every cause that keeps a task off some host. A cause may come more than once."""
    pool, filter = finder.pool, finder.filter(task)
    yield from filter.blocks()
    yield from _shortages(finder, task)
    yield from filter.moving_blocks()
    yield from finder.rule_tables.judge(task, filter)[0] if task.shape.rules else ()
    yield from rules.shut_out_by_name(pool, task)
    yield from finder.fenced(task, ALL_FENCES)


def by_cause(causes: Iterator[Block]) -> dict[str, Mask]:
    merged: dict[str, Mask] = {}
    for cause, where in causes:
        merged[cause] = merged[cause] | where if cause in merged else where
    return merged


def largest_share(pool: Pool, task: Task) -> float:
    """The most that a task asks of any resource, as a share of the pool's."""
    totals = pool.hosts.totals
    return max((amount / (totals[name] or 1) for name, amount in task.shape.request.resources), default=0)


def tally(causes: Iterator[Block], among: Mask) -> HostTally:
    merged = by_cause(causes)
    stops = np.zeros(len(among), np.int16)
    for where in merged.values():
        stops += where
    alone = among & (stops == 1)
    counts = sorted((-np.count_nonzero(where & among), cause) for cause, where in merged.items())[:_MOST_CAUSES]
    blocked = {cause: -int(count) for count, cause in counts if count}
    only = {cause: int(count) for cause in blocked if (count := np.count_nonzero(merged[cause] & alone))}
    return HostTally(int(np.count_nonzero(among)), blocked, only)


def _shortages(finder: Finder, task: Task) -> Iterator[Block]:
    hosts, room, request = finder.pool.hosts, finder.pool.room, task.shape.request
    for resource, amount in request.resources:
        yield Block(f"resource:{resource}", hosts.free(resource) < amount)
    if gpu := task.shape.gpu:
        yield Block("resource:gpu", (room.devices >= min(gpu, DEVICE)).sum(axis=1) * DEVICE < gpu)
    if request.numa:
        each: Ints = room.ask(task.shape)[layout.CELL_CPU : layout.CELL_MEMORY + 1]
        exists = np.arange(room.cells.shape[1]) < room.rows[:, layout.CELLS, None]
        yield Block("numa", ((room.cells.clip(0) >= each).all(axis=2) & exists).sum(axis=1) < request.numa)
    if request.ports:
        yield Block("ports", room.rows[:, layout.PORTS] < request.ports)


def _hardest(finder: Finder, kinds: list[Task]) -> Task:
    """The task that is furthest from having a place, or else the one that asks for most."""

    def ease(task: Task) -> tuple[bool, bool, bool, float]:
        share = largest_share(finder.pool, task)
        return finder.filter(task).floor < BLOCKED, finder.witness(task) >= 0, finder.best(task) >= 0, -share

    return min(kinds, key=ease)
