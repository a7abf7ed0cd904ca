"""Tries every placement of some tasks on some hosts, short of those that mirror one already tried.

Two symmetries are broken. Like tasks take hosts in the order of their kind's `choices`. And a host is passed over
while its `twin`, a like host that comes earlier in every kind's choices, has no task. The first placement in that
order obeys both, so if there is any, one is found.
"""

import numpy as np

from allotd.kernels.compiler import kernel
from allotd.kernels.fit.tables import ONE
from allotd.kernels.rows import CELL_CPU, CELL_MEMORY, CELLS, CPU, DEVICE, DEVICES, GPU, PLENTY, SPLIT, Ints
from allotd.kernels.search.limits import enter, has_order, may_add, may_balance
from allotd.kernels.search.seats import BINS, BITS, FIRST, SECOND, TASK, WANT, seat_all

HOST, GPU_BITS, CELL_BITS, PLACE = range(4)
# `state`: the looks left, the bill to beat, and the depth of the deepest dead end.
LOOKS, BILL, DEEPEST, STATE = range(4)
END = -1  # of a kind's choices
REMEMBERED_TASKS = 8  # with so few, each host remembers which sets of them it can seat
_UNKNOWN, _SEATED, _UNSEATED = range(3)


@kernel
def _seat(
    rows: Ints, devices: Ints, cells: Ints, asks: Ints, kinds: Ints, places: Ints, host: int, state: Ints
) -> bool:
    """Chooses devices and cells afresh for all the tasks that `places` has on a host. Returns whether it could."""
    wants = np.empty((len(places), WANT), np.int64)
    free = np.empty((max(devices.shape[1], cells.shape[1]), 2), np.int64)
    state[LOOKS] -= 20 + len(places)
    for column in range(GPU_BITS, PLACE):
        of_cells = column == CELL_BITS
        count = 0
        for task in range(len(places)):
            kind = kinds[task]
            bins = asks[kind, SPLIT] if of_cells else (asks[kind, GPU] + DEVICE - 1) // DEVICE
            if places[task, HOST] != host or bins == 0:
                continue
            share = asks[kind, CELL_CPU] if of_cells else min(asks[kind, GPU], DEVICE)
            at = count  # an insertion sort, with the largest shares first
            while at and wants[at - 1, FIRST] < share:
                for field in range(WANT):
                    wants[at, field] = wants[at - 1, field]
                at -= 1
            wants[at, FIRST] = share
            wants[at, SECOND] = asks[kind, CELL_MEMORY] if of_cells else 0
            wants[at, BINS] = bins
            wants[at, TASK] = task
            count += 1
        bins = rows[host, CELLS] if of_cells else rows[host, DEVICES]
        for bin in range(bins):
            free[bin, FIRST] = max(cells[host, bin, 0] if of_cells else devices[host, bin], 0)
            free[bin, SECOND] = max(cells[host, bin, 1], 0) if of_cells else 0
        all_seated = seat_all(free[:bins], wants[:count], state)
        if not all_seated:
            return False
        for at in range(count):
            places[wants[at, TASK], column] = wants[at, BITS]
    return True


@kernel
def try_all(
    rows: Ints,
    devices: Ints,
    cells: Ints,
    prices: Ints,
    twins: Ints,
    asks: Ints,
    choices: Ints,
    kinds: Ints,
    ordered: int,
    limits: Ints,
    roles: Ints,
    domains: Ints,
    tallies: Ints,
    state: Ints,
    best: Ints,
) -> bool:
    """Looks for ever lower bills, and leaves the last in `best` and `state`. Returns whether it found any.

    It was exhaustive if LOOKS is not below zero. Like tasks are adjacent in `kinds`, and only the first `ordered` have
    rules whose verdict may depend on their order. `rows`, `limits` and `tallies` are spoilt.
    """
    tasks = len(kinds)
    places = np.zeros((tasks, PLACE), np.int64)
    hosts = np.zeros(tasks, np.int64)
    tried = np.zeros(tasks + 1, np.int64)  # by depth, how many of its kind's choices
    load = np.zeros(len(rows), np.int64)  # by host, how many of the tasks it has
    seated = np.zeros(len(rows), np.int64)  # and which of them have seats, one bit each
    remembers = tasks <= REMEMBERED_TASKS
    verdicts = np.zeros((len(rows), 1 << tasks if remembers else 1), np.int8)
    depth = 0
    bill = 0
    found = False
    placed = False  # whether the task at `depth` is on a host, and must now leave it
    while depth >= 0 and state[LOOKS] >= 0:
        kind = kinds[depth]
        has_seat = asks[kind, GPU] > 0 or asks[kind, SPLIT] > 0
        bit = 1 << depth if remembers and has_seat else 0
        host = hosts[depth] if placed else choices[kind, tried[depth]]
        state[LOOKS] -= 1

        # A task without a host tries its next choice. With none left, the search backs up.
        if not placed:
            if host == END or bill >= state[BILL]:
                state[DEEPEST] = max(state[DEEPEST], depth if host == END else 0)
                depth -= 1
                placed = True
                continue
            tried[depth] += 1
            closed = False
            if load[host] == 0:
                has_idle_twin = twins[host] != END and load[twins[host]] == 0
                closed = has_idle_twin or bill + prices[host] >= state[BILL]
            for column in range(CPU, rows.shape[1]):
                closed |= (asks[kind, column] > 0) & (asks[kind, column] > rows[host, column])
            if closed:
                continue
            state[LOOKS] -= len(limits) // 2
            if not may_add(limits, roles, domains, tallies, kind, host):
                continue
            hosts[depth] = host
            places[depth, HOST] = host
            if has_seat:
                verdict = verdicts[host, seated[host] | bit]
                if verdict == _UNKNOWN:
                    fits = _seat(rows, devices, cells, asks, kinds, places[: depth + 1], host, state)
                    verdict = _SEATED if fits else _UNSEATED
                    verdicts[host, seated[host] | bit] = verdict if remembers else _UNKNOWN
                if verdict == _UNSEATED:
                    continue

        # The task takes that host, or leaves the one that it had.
        sign = -ONE if placed else ONE
        state[LOOKS] -= 2 + len(limits) // 2
        for column in range(CPU, rows.shape[1]):
            rows[host, column] -= sign * asks[kind, column]
        other_tasks = load[host] - 1 if placed else load[host]
        bill += sign * prices[host] if other_tasks == 0 else 0
        load[host] += sign
        seated[host] ^= bit
        enter(limits, roles, domains, tallies, kind, host, sign)
        placed = not placed
        if not placed:
            continue

        # Go on to the next task, unless the rules show that this is a dead end.
        if depth < ordered:
            state[LOOKS] -= len(limits) * tallies.shape[1] // 4
            if not may_balance(limits, tallies):
                continue
        if depth + 1 == ordered:
            can_be_ordered = has_order(limits, roles, domains, tallies, kinds[:ordered], hosts[:ordered], state)
            if not can_be_ordered:
                continue
        if depth + 1 < tasks:
            depth += 1
            placed = False
            tried[depth] = tried[depth - 1] - 1 if kinds[depth] == kind else 0
            continue

        # Every task has a host. Keep this placement, and look on for a cheaper one.
        found = True
        state[BILL] = bill
        if remembers:  # remembered verdicts left no seats behind, so choose them again, free of charge
            looks = state[LOOKS]
            for task in range(tasks):
                state[LOOKS] = PLENTY
                _seat(rows, devices, cells, asks, kinds, places, hosts[task], state)
            state[LOOKS] = looks
        for task in range(tasks):
            for column in range(PLACE):
                best[task, column] = places[task, column]
    return found
