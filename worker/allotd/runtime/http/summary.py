"""A pool's totals: its hosts by state, and its resources. `analysis/status.py` finds the same in one long step."""

from typing import get_args

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from allotd.analysis.hosts import shown_state
from allotd.answers.hosts import ShownState
from allotd.kernels.rows import Ints
from allotd.messages.events import Number
from allotd.messages.quantities import plain, resource_order
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.state.labels import Mask
from allotd.state.pool import Pool

STATES: tuple[str, ...] = tuple(state for state in get_args(ShownState) if state != "booting")  # that has no slot

HostStates = NDArray[np.int8]  # each slot's index in STATES, or -1 if it has no host


class PoolSummary(Struct):
    round: int
    time: float
    running: int
    waiting: int
    group_count: int
    hosts: dict[str, int]  # by state
    capacity: dict[str, Number] = {}  # of the hosts that are not lost
    used: dict[str, Number] = {}
    capacity_on_labels: dict[str, Number] = {}  # for each key such as `gpu[model=h100]` that a quota has


def summarize(pool: Pool) -> Steps[PoolSummary]:
    states = yield from host_states(pool)
    summary = PoolSummary(
        round=pool.round,
        time=pool.time,
        running=len(pool.tasks) - len(pool.waiting),
        waiting=len(pool.waiting),
        group_count=len(pool.groups.by_path),
        hosts={state: int(np.count_nonzero(states == index)) for index, state in enumerate(STATES)},
    )
    alive = (states >= 0) & (states != STATES.index("down"))
    for name in sorted(pool.room.columns, key=resource_order):
        capacity, free = (_sum(column, alive) for column in capacity_and_free(pool, name))
        if capacity:
            summary.capacity[name], summary.used[name] = plain(name, capacity), plain(name, capacity - free)
        yield
    for key in list(pool.labelled.parts):
        if parts := pool.labelled.parts.get(key):  # a round may have dropped it
            has_label = pool.labelled.hosts(key)[: len(alive)]
            capacities, _ = capacity_and_free(pool, parts[0])
            summary.capacity_on_labels[key] = plain(key, _sum(capacities, alive & has_label))
        yield
    return summary


def _sum(column: Ints, slots: Mask) -> int:
    """In floats, because a large pool's bytes can overflow 64 bits."""
    return int(np.sum(column[: len(slots)], where=slots[: len(column)], dtype=np.float64))


def capacity_and_free(pool: Pool, resource: str) -> tuple[Ints, Ints]:
    """For each slot."""
    room = pool.room
    if (column := room.columns.get(resource)) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    return room.capacity[:, column], room.rows[:, column]


def host_states(pool: Pool) -> Steps[HostStates]:
    hosts = pool.hosts
    states = np.where(hosts.present, hosts.provisioning * np.int8(STATES.index("provisioning")), np.int8(-1))
    for slots in in_steps(list(hosts.unusable)):
        states[slots] = [STATES.index(shown_state(hosts.by_slot[slot])) for slot in slots]
        yield
    return states
