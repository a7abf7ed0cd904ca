"""Counts of a pool's hosts, groups and waiting work, each at a cost that is bounded or spread over turns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import get_args

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from allotd.engine.lines import Line
from allotd.messages.codes import HostState
from allotd.messages.quantities import plain
from allotd.runtime.http.turns import Turns
from allotd.runtime.status import Status
from allotd.state.groups import Group
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import Task

STATES: tuple[HostState, ...] = get_args(HostState)
UNDECIDED = "UNDECIDED"  # stands for a reason until a round has tried the work
MOST_GROUPS = 200
_MOST_GROUPS_LOOKED_AT = 2_000
_MOST_RESOURCES_OF_A_GROUP = 8
_AT_A_TURN = 10_000

Amounts = dict[str, int | float]


class GroupUse(Struct):
    path: str
    waiting: int
    used: Amounts
    guaranteed: Amounts
    limit: Amounts


class Totals(Struct):
    round: int
    seq: int
    time: float
    running: int
    waiting: int
    capacity: Amounts  # of the hosts that take work
    used: Amounts  # on those hosts
    group_count: int
    groups: list[GroupUse]


def totals(pool: Pool) -> Totals:
    hosts, capacity, used = pool.hosts, {}, {}
    for name in sorted(hosts.totals, key=pool.room.columns.__getitem__):
        # In floats, because a large pool's bytes can overflow 64 bits.
        free = np.sum(pool.room.rows[:, pool.room.columns[name]], where=hosts.usable, dtype=np.float64)
        capacity[name] = plain(name, hosts.totals[name])
        used[name] = plain(name, max(0, hosts.totals[name] - int(free)))
    groups = sorted(islice(_notable_groups(pool), MOST_GROUPS), key=lambda group: group.path.split("/"))
    return Totals(
        *(pool.round, pool.seq, pool.time, len(pool.tasks) - len(pool.waiting), len(pool.waiting), capacity, used),
        *(len(pool.groups.by_path), [_use_of(group, [*capacity, "tasks"]) for group in groups]),
    )


def _notable_groups(pool: Pool) -> Iterator[Group]:
    """Those with a quota, then the other top-level ones; the oldest first, so that the choice is steady."""
    groups = pool.groups
    yield from (groups.by_path[path] for path in groups.quotas if path != "*")
    top_level = islice(groups.root.children.values(), _MOST_GROUPS_LOOKED_AT)
    yield from (group for group in top_level if group.path not in groups.quotas)


def _use_of(group: Group, offered: list[str]) -> GroupUse:
    limit = dict(group.quota.max)
    names = list({**limit, **group.guaranteed, **dict.fromkeys(offered)})[:_MOST_RESOURCES_OF_A_GROUP]
    return GroupUse(
        group.path,
        group.waiting,
        {name: plain(name, group.used.get(name, 0)) for name in names},
        {name: plain(name, group.guaranteed[name]) for name in names if name in group.guaranteed},
        {name: plain(name, limit[name]) for name in names if name in limit},
    )


async def host_states(turns: Turns) -> NDArray[np.int8]:
    """Each slot's index in STATES, or -1 if it has no host. A host whose lease ran out is down."""

    def begin(pool: Pool) -> tuple[NDArray[np.int8], list[int], list[Host]]:
        hosts = pool.hosts
        states = np.where(hosts.present, hosts.provisioning * np.int8(STATES.index("provisioning")), np.int8(-1))
        return states, list(hosts.unusable), hosts.by_slot

    def look(slots: list[int], _: Pool) -> None:
        states[slots] = [STATES.index("down" if by_slot[slot].lapsed else by_slot[slot].state) for slot in slots]

    states, unusable, by_slot = await turns.take(begin)
    for start in range(0, len(unusable), _AT_A_TURN):
        await turns.take(partial(look, unusable[start : start + _AT_A_TURN]))
    return states


def count_states(states: NDArray[np.int8]) -> dict[str, int]:
    return {state: int(np.count_nonzero(states == index)) for index, state in enumerate(STATES)}


async def waiting_reasons(turns: Turns, status: Status) -> Counter[str]:
    """Waiting tasks by reason. A leader reads its lines of like work; a standby has only what was announced."""
    counts: Counter[str] = Counter()

    def begin(pool: Pool) -> tuple[int, Sequence[Line] | Sequence[Task]]:
        engine = getattr(status, "engine", None)
        everything = engine.lines() if engine and engine.pool is pool else list(pool.waiting.values())
        count(everything[:_AT_A_TURN], pool)
        return len(pool.waiting), everything

    def count(some: Sequence[Line | Task], _: Pool) -> None:
        for item in some:
            if isinstance(item, Task):
                work = item.job if item.job and item.id in item.job.gang else item
                counts[work.reason or UNDECIDED] += not item.started
            elif like := len(item):
                head = item.head
                counts[item.reason or head.reason or UNDECIDED] += (
                    like if isinstance(head, Task) else like * len(head.gang)
                )

    waiting, everything = await turns.take(begin)
    for start in range(_AT_A_TURN, len(everything), _AT_A_TURN):
        await turns.take(partial(count, everything[start : start + _AT_A_TURN]))
    counts[UNDECIDED] += max(0, waiting - counts.total())
    return +counts
