"""Counts of a pool's hosts, groups and waiting work, each at a cost that is bounded or spread over turns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import get_args

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from allotd.analysis.status import GroupStatus, group_status, resource_order
from allotd.engine.queue.lines import Line
from allotd.kernels.rows import Ints
from allotd.messages.codes import HostState
from allotd.messages.events import Number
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
_AT_A_TURN = 5_000  # objects
CELLS_AT_A_TURN = 100_000  # hosts times resources

States = NDArray[np.int8]  # each slot's index in STATES, or -1 if it has no host


class Totals(Struct):
    round: int
    time: float
    running: int
    waiting: int
    hosts: dict[str, int]  # by state
    capacity: dict[str, Number]  # of the hosts that are not lost
    used: dict[str, Number]
    group_count: int
    groups: list[GroupStatus]


async def totals(turns: Turns) -> Totals:
    states = await host_states(turns)
    found = await turns.take(partial(_totals, states))
    names = await turns.take(lambda pool: sorted(pool.room.columns, key=resource_order))

    def add_up(some: list[str], pool: Pool) -> None:
        for name in some:
            capacity, free = _sums(name, states, pool)
            if capacity:
                found.capacity[name], found.used[name] = plain(name, capacity), plain(name, capacity - free)

    at_once = max(1, CELLS_AT_A_TURN // len(states))
    for start in range(0, len(names), at_once):
        await turns.take(partial(add_up, names[start : start + at_once]))
    return found


def _totals(states: States, pool: Pool) -> Totals:
    groups = sorted(islice(_notable_groups(pool), MOST_GROUPS), key=lambda group: group.path.split("/"))
    hosts: dict[str, int] = {state: int(np.count_nonzero(states == index)) for index, state in enumerate(STATES)}
    return Totals(
        *(pool.round, pool.time, len(pool.tasks) - len(pool.waiting), len(pool.waiting), hosts, {}, {}),
        *(len(pool.groups.by_path), list(map(group_status, groups))),
    )


def _sums(resource: str, states: States, pool: Pool) -> tuple[int, int]:
    """In floats, because a large pool's bytes can overflow 64 bits."""
    alive = (states >= 0) & (states != STATES.index("down"))
    capacity, free = (
        int(np.sum(column[: len(alive)], where=alive[: len(column)], dtype=np.float64))
        for column in columns(pool, resource)
    )
    return capacity, free


def columns(pool: Pool, resource: str) -> tuple[Ints, Ints]:
    """What each slot has, and has free."""
    room = pool.room
    if (column := room.columns.get(resource)) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    return room.capacity[:, column], room.rows[:, column]


def _notable_groups(pool: Pool) -> Iterator[Group]:
    """Those with a quota, then the other top-level ones; the oldest first, so that the choice is steady."""
    groups = pool.groups
    yield from (groups.by_path[path] for path in groups.quotas if path != "*")
    top_level = islice(groups.root.children.values(), _MOST_GROUPS_LOOKED_AT)
    yield from (group for group in top_level if group.path not in groups.quotas)


async def host_states(turns: Turns) -> States:
    """A host whose lease ran out is down."""

    def begin(pool: Pool) -> tuple[States, list[int], list[Host]]:
        hosts = pool.hosts
        states = np.where(hosts.present, hosts.provisioning * np.int8(STATES.index("provisioning")), np.int8(-1))
        return states, list(hosts.unusable), hosts.by_slot

    def look(slots: list[int], _: Pool) -> None:
        states[slots] = [STATES.index("down" if by_slot[slot].lapsed else by_slot[slot].state) for slot in slots]

    states, unusable, by_slot = await turns.take(begin)
    for start in range(0, len(unusable), _AT_A_TURN):
        await turns.take(partial(look, unusable[start : start + _AT_A_TURN]))
    return states


async def waiting_reasons(turns: Turns, status: Status) -> Counter[str]:
    """Waiting tasks by reason. A leader reads its lines of like work; a standby has only what was announced."""
    counts: Counter[str] = Counter()

    def begin(pool: Pool) -> tuple[int, Sequence[Line] | Sequence[Task]]:
        engine = status.engine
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
