"""Tries every placement of some tasks on some hosts, short of those that mirror one already tried.

Two symmetries are broken. Like tasks take hosts in the order of their kind's `choices`. And a host is passed over
while its `twin`, a like host that comes earlier in every kind's choices, has no task. The first placement in that
order obeys both, so if there is any, one is found.
"""

import numpy as np

from allotd.kernels.compiler import kernel
from allotd.kernels.fit.tables import ONE
from allotd.kernels.rows import CELL_CPU, CELL_MEMORY, CELLS, CPU, DEVICE, DEVICES, GPU, SPLIT, Ints
from allotd.kernels.search.limits import enter, has_order, may_add, may_balance
from allotd.kernels.search.seats import BINS, BITS, WANT, seat_all

HOST, GPU_BITS, CELL_BITS, PLACE = range(4)
# `state`: the looks left, the bill to beat, and the depth of the deepest dead end.
LOOKS, BILL, DEEPEST, STATE = range(4)
END = -1  # of a kind's choices
REMEMBERED_TASKS = 8
_UNKNOWN, _SEATED, _UNSEATED = range(3)


@kernel
def _seat(
    rows: Ints, devices: Ints, cells: Ints, asks: Ints, kinds: Ints, places: Ints, host: int, state: Ints
) -> bool:
    """Chooses devices and cells afresh for all the tasks that `places` has on a host."""
    wants = np.empty((len(places), WANT + 1), np.int64)
    free = np.empty((max(devices.shape[1], cells.shape[1]), 2), np.int64)
    state[LOOKS] -= 20 + len(places)
    for column in range(GPU_BITS, PLACE):
        count, of_cells = 0, column == CELL_BITS
        for task in range(len(places)):
            kind = kinds[task]
            bins = asks[kind, SPLIT] if of_cells else (asks[kind, GPU] + DEVICE - 1) // DEVICE
            if places[task, HOST] != host or bins == 0:
                continue
            share = asks[kind, CELL_CPU] if of_cells else min(asks[kind, GPU], DEVICE)
            at = count
            while at and wants[at - 1, 0] < share:
                for field in range(WANT + 1):
                    wants[at, field] = wants[at - 1, field]
                at -= 1
            wants[at, 0], wants[at, 1] = share, asks[kind, CELL_MEMORY] if of_cells else 0
            wants[at, BINS], wants[at, WANT] = bins, task
            count += 1
        bins = rows[host, CELLS] if of_cells else rows[host, DEVICES]
        for bin in range(bins):
            free[bin, 0] = max(cells[host, bin, 0] if of_cells else devices[host, bin], 0)
            free[bin, 1] = max(cells[host, bin, 1], 0) if of_cells else 0
        if not seat_all(free[:bins], wants[:count], state):
            return False
        for at in range(count):
            places[wants[at, WANT], column] = wants[at, BITS]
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
    hosts, tried = np.zeros(tasks, np.int64), np.zeros(tasks + 1, np.int64)
    load, seated = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    remembers = tasks <= REMEMBERED_TASKS
    verdicts = np.zeros((len(rows), 1 << tasks if remembers else 1), np.int8)
    depth = bill = 0
    found = placed = False  # `placed`: the task at `depth` is on a host, and must now leave it
    while depth >= 0 and state[LOOKS] >= 0:
        kind = kinds[depth]
        has_seat = asks[kind, GPU] > 0 or asks[kind, SPLIT] > 0
        bit = 1 << depth if remembers and has_seat else 0
        host = hosts[depth] if placed else choices[kind, tried[depth]]
        state[LOOKS] -= 1
        if not placed:
            if host == END or bill >= state[BILL]:
                state[DEEPEST] = max(state[DEEPEST], depth if host == END else 0)
                depth, placed = depth - 1, True
                continue
            tried[depth] += 1
            closed = load[host] == 0 and (
                bill + prices[host] >= state[BILL] or (twins[host] >= 0 and load[twins[host]] == 0)
            )
            for column in range(CPU, rows.shape[1]):
                closed |= (asks[kind, column] > 0) & (asks[kind, column] > rows[host, column])
            if closed:
                continue
            state[LOOKS] -= len(limits) // 2
            if not may_add(limits, roles, domains, tallies, kind, host):
                continue
            hosts[depth] = places[depth, HOST] = host
            if has_seat:
                verdict = verdicts[host, seated[host] | bit]
                if verdict == _UNKNOWN:
                    fits = _seat(rows, devices, cells, asks, kinds, places[: depth + 1], host, state)
                    verdict = _SEATED if fits else _UNSEATED
                    verdicts[host, seated[host] | bit] = verdict if remembers else _UNKNOWN
                if verdict == _UNSEATED:
                    continue

        sign = -ONE if placed else ONE
        state[LOOKS] -= 2 + len(limits) // 2
        for column in range(CPU, rows.shape[1]):
            rows[host, column] -= sign * asks[kind, column]
        bill += sign * prices[host] if load[host] == placed else 0
        load[host] += sign
        seated[host] ^= bit
        enter(limits, roles, domains, tallies, kind, host, sign)
        placed = not placed
        if not placed:
            continue

        if depth < ordered:
            state[LOOKS] -= len(limits) * tallies.shape[1] // 4
            if not may_balance(limits, tallies):
                continue
        if depth + 1 == ordered and not has_order(
            limits, roles, domains, tallies, kinds[:ordered], hosts[:ordered], state
        ):
            continue
        if depth + 1 < tasks:
            depth, placed = depth + 1, False
            tried[depth] = tried[depth - 1] - 1 if kinds[depth] == kind else 0
            continue

        # Remembered verdicts left no seats behind.
        state[BILL], found, looks = bill, True, state[LOOKS]
        for task in range(tasks if remembers else 0):
            state[LOOKS] = 1 << 62
            _seat(rows, devices, cells, asks, kinds, places, hosts[task], state)
        state[LOOKS] = looks
        for task in range(tasks):
            for column in range(PLACE):
                best[task, column] = places[task, column]
    return found
