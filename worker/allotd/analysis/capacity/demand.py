"""What more hosts are needed for, and which of some types the pool would rent for that."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from allotd.analysis.boots import Boots
from allotd.analysis.plan import next_events
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.queue.lines import likeness
from allotd.engine.rent.bins import ANY_NUMBER
from allotd.engine.rounds import Batch
from allotd.journal.snapshot import freeze, thaw
from allotd.kernels import tasks as table
from allotd.messages.commands import SetHost, SetTemplate, Template
from allotd.state.apply import apply
from allotd.state.pool import Pool
from allotd.state.work import BLOCKED, WAITING, Task

_TICK = 1.0  # seconds, in which the engine plans once
_MOST_TICKS = 600  # it ends before the first hosts are given up for late


class Demand(NamedTuple):
    pool: Pool  # a copy, in which the hosts that were on order have come, and no more can be rented
    beyond_quota: list[str]  # tasks that are left out of it
    awaiting_hosts: list[str]  # tasks that have started on those hosts


def demand(pool: Pool, plugins: Plugins) -> Demand:
    beyond_quota, blocked = _beyond_the_help_of_hosts(pool)
    is_copied = pool.table.columns.state != table.ENDED
    is_copied[[task.row for task in (*beyond_quota, *blocked)]] = False
    copy = thaw(freeze(pool, np.flatnonzero(is_copied)))

    rentals = copy.rentals
    for supply in list(rentals.supplies.values()):
        most = min(supply.template.max, rentals.rented(supply.template.id))
        apply(copy, SetTemplate(structs.replace(supply.template, max=most, min=min(supply.template.min, most))))
    waiting = list(copy.waiting.values())
    if rentals.booting:
        boots = Boots(dict.fromkeys(rentals.by_template, 0.0))
        boots.expect_those_booting(copy)
        registrations = boots.take_due(copy, np.inf)
        next_events(Engine(copy, plugins), Batch.made_up(registrations), copy.time)
    awaiting_hosts = [task.id for task in waiting if task.id in copy.tasks and task.running]
    return Demand(copy, [task.id for task in beyond_quota], awaiting_hosts)


def would_rent(pool: Pool, plugins: Plugins, types: Sequence[SetHost], most: Sequence[int]) -> tuple[int, ...]:
    """How many hosts of each type the engine wants, if they are its templates. It changes the pool."""
    ids = [f"\0{index}" for index in range(len(types))]  # no real template has such an id
    for id, type, count in zip(ids, types, most, strict=True):
        taints = type.update.taints or ()
        apply(pool, SetTemplate(Template(id, type.machine, taints, type.update.reserved_for or "", max=count)))
    engine = Engine(pool, plugins)
    end = pool.time + _MOST_TICKS * _TICK
    while engine.has_rentals_to_plan and pool.time < end:
        next_events(engine, Batch.made_up([]), pool.time + _TICK)
    return tuple(map(pool.rentals.rented, ids))


def _beyond_the_help_of_hosts(pool: Pool) -> tuple[list[Task], list[Task]]:
    """The tasks that stand too far back in their line for its ceilings, and those that wait for other work.

    Jobs, tasks with rules and tasks with holds are not among them, since they bear on other work even as they wait.
    """
    beyond_quota: list[Task] = []
    blocked: list[Task] = []
    most: dict[Hashable, int] = {}
    ahead = Counter[Hashable]()
    holders = {*pool.holds.claims, *pool.holds.by_priority.claims}
    for task in sorted(pool.waiting.values(), key=lambda task: task.arrival):
        if task.job or task.shape.rules or task.id in holders:
            continue
        if task.state == BLOCKED:
            blocked.append(task)
        elif task.state == WAITING:
            kind = task.group, task.shape
            if kind not in most:
                most[kind] = _most_under_ceilings(task)
            if most[kind] == 0:
                beyond_quota.append(task)
            elif most[kind] < ANY_NUMBER:
                line = likeness(pool, task)
                ahead[line] += 1
                if ahead[line] > most[kind]:
                    beyond_quota.append(task)
    return beyond_quota, blocked


def _most_under_ceilings(task: Task) -> int:
    """How many more of its like could start, even if all preemptible work gave way."""
    if not task.group.covered:
        return 0
    amounts = task.shape.amounts
    left = ((limit - node.used[key] + node.lent[key], key) for node, key, limit in task.group.ceilings)
    return min((max(room, 0) // amounts[key] for room, key in left if amounts.get(key)), default=ANY_NUMBER)
