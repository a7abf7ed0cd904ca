"""Places many like tasks, each on the host that a scan would choose, without a scan for each.

Hosts are named by their index in `hosts`. They lie in bunches that share their domain of every coarse rule, so those
rules judge a bunch at once. Each bunch is a heap, by keys that include the fine rules. Between the rises of a balance
rule's floor a fine rule can only make a host worse, so a key is a floor, corrected when it comes to the top.

`terms[r]` describes a rule, the coarse ones first. `domains[r, i]` is a host's domain, `counts[r, d]` a domain's
members, and `usable[r]` lists the domains among which a balance rule looks for the emptiest.
"""

import numpy as np

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.fit.score import choose_cells, choose_devices, standing_cost
from allotd.kernels.rows import CELL_CPU, CELLS, CPU, DEVICE, DEVICES, GPU, RANK, SPLIT, TASKS, Ints
from allotd.kernels.search.room import added_cost

AFFINITY, DIVERSITY, QUORUM, BALANCE, EXCLUSIVITY = range(5)
# MARK is all of an affinity rule's placed members, or the count of a balance rule's emptiest domain.
KIND, MOST, HARD, MISS_COST, MOST_MISSES, MARK, AT_MARK, USABLE, TERMS = range(9)
HOME, HOST, GPU_BITS, CELL_BITS, PLACE = range(5)
NOWHERE = -1

_LOOKS_PER_TASK = 4_000  # past this, hosts are taken though a soft rule has made them a little worse than their key


@lean_kernel
def judge(terms: Ints, domains: Ints, counts: Ints, first: int, end: int, host: int) -> int:
    """What some of the rules add to a host's key: engine/fit/rules.py, for one host."""
    added = 0
    for rule in range(first, end):
        kind, here = terms[rule, KIND], counts[rule, domains[rule, host]]
        excess = terms[rule, MARK] - here if kind == AFFINITY else here + 1 - terms[rule, MOST] - terms[rule, MARK]
        if domains[rule, host] == 0:
            excess = here = terms[rule, MOST_MISSES]
        if excess > 0 and terms[rule, HARD]:
            return BLOCKED
        added += min(max(here if kind == QUORUM else excess, 0), terms[rule, MOST_MISSES]) * terms[rule, MISS_COST]
    return int(added)


@lean_kernel
def _count(terms: Ints, domains: Ints, counts: Ints, usable: Ints, host: int) -> int:
    """Enters a member. Returns the last rule whose floor rose, or -1."""
    risen = -1
    for rule in range(len(terms)):
        domain = domains[rule, host]
        if domain == 0:
            continue
        counts[rule, domain] += 1
        if terms[rule, KIND] == AFFINITY:
            terms[rule, MARK] += 1
        elif terms[rule, KIND] == BALANCE and counts[rule, domain] == terms[rule, MARK] + 1:
            terms[rule, AT_MARK] -= 1
            if terms[rule, AT_MARK] == 0:
                risen = rule
                terms[rule, MARK] += 1
                for index in range(terms[rule, USABLE]):
                    terms[rule, AT_MARK] += counts[rule, usable[rule, index]] == terms[rule, MARK]
    return risen


@lean_kernel
def _sift(heap: Ints, first: int, end: int, at: int) -> None:
    """A row of `heap` is a key, a rank and a host."""
    key, rank, host = heap[at, 0], heap[at, 1], heap[at, 2]
    while 2 * at - first + 1 < end:
        child = 2 * at - first + 1
        if child + 1 < end:
            gap = heap[child + 1, 0] - heap[child, 0]
            child += (gap < 0) | ((gap == 0) & (heap[child + 1, 1] < heap[child, 1]))
        if key < heap[child, 0] or (key == heap[child, 0] and rank < heap[child, 1]):
            break
        heap[at, 0], heap[at, 1], heap[at, 2] = heap[child, 0], heap[child, 1], heap[child, 2]
        at = child
    heap[at, 0], heap[at, 1], heap[at, 2] = key, rank, host


@lean_kernel
def _take(rows: Ints, devices: Ints, cells: Ints, slot: int, ask: Ints, place: Ints, sign: int) -> None:
    """Leaves the log alone: all is given back before a cache can look."""
    rows[slot, TASKS] += sign
    for column in range(CPU, rows.shape[1]):
        rows[slot, column] -= sign * ask[column]
    for device in range(rows[slot, DEVICES]):
        devices[slot, device] -= sign * (place[GPU_BITS] >> device & 1) * min(ask[GPU], DEVICE)
    for cell in range(rows[slot, CELLS]):
        for side in range(2):
            cells[slot, cell, side] -= sign * (place[CELL_BITS] >> cell & 1) * ask[CELL_CPU + side]


@lean_kernel
def _roomiest_cells(rows: Ints, cells: Ints, slot: int, ask: Ints) -> int:
    """Taking these fits the most like tasks on a host, if each spans several cells."""
    chosen = 0
    for _ in range(ask[SPLIT]):
        best = most = 0
        for cell in range(rows[slot, CELLS]):
            shares = 0 if chosen >> cell & 1 else BLOCKED
            for side in range(2):
                if ask[CELL_CPU + side]:
                    shares = min(shares, cells[slot, cell, side] // ask[CELL_CPU + side])
            if shares > most:
                best, most = cell, shares
        chosen |= 1 << best
    return chosen


@lean_kernel
def fill(
    rows: Ints,
    capacity: Ints,
    devices: Ints,
    cells: Ints,
    scoring: Ints,
    ask: Ints,
    hosts: Ints,
    bias: Ints,
    keys: Ints,
    bunches: Ints,
    terms: Ints,
    coarse: int,
    domains: Ints,
    counts: Ints,
    usable: Ints,
    places: Ints,
    heap: Ints,
    tight: bool,
) -> int:
    """Gives each row of `places` its HOME, or else the best host, until one gets none. Returns the looks it took.

    `bunches` has the index at which each begins, and then the end. `keys` are `bias` plus the score. `heap` is
    scratch space, a row of three for each host.
    """
    tasks, rules = len(places), len(terms)
    zero, one = int(np.int64(0)), int(np.int64(1))  # a literal argument would compile its callee once more
    looks, patience, stale = 0, _LOOKS_PER_TASK * tasks + 32 * len(hosts), True
    for turn in range(2 * tasks):
        hurried = looks > patience
        place = places[turn % tasks]
        host = place[HOME] if turn < tasks else NOWHERE
        if turn < tasks:
            if host == NOWHERE or keys[host] == BLOCKED or judge(terms, domains, counts, zero, rules, host) == BLOCKED:
                continue
        elif place[HOST] != NOWHERE:
            continue
        else:
            least, best_rank = BLOCKED, 0
            for bunch in range(len(bunches) - 1):
                first, end = bunches[bunch], bunches[bunch + 1]
                if stale:
                    for at in range(end - 1, first - 1, -1):
                        heap[at, 0], heap[at, 1], heap[at, 2] = keys[at], rows[hosts[at], RANK], at
                        if 2 * at - first + 1 < end:
                            _sift(heap, first, end, at)
                    patience += 10 * (end - first)
                    looks += end - first
                shared = judge(terms, domains, counts, zero, coarse, first)
                looks += 1
                while shared != BLOCKED and heap[first, 0] != BLOCKED:
                    top = heap[first, 2]
                    added = judge(terms, domains, counts, coarse, rules, top)
                    key = BLOCKED if max(added, keys[top]) == BLOCKED else keys[top] + added
                    settled = key <= heap[first, 0] or (hurried and key != BLOCKED)
                    heap[first, 0] = key
                    if settled:
                        if key + shared < least or (key + shared == least and heap[first, 1] < best_rank):
                            least, best_rank, host = key + shared, heap[first, 1], top
                        break
                    _sift(heap, first, end, first)
                    looks += 8
            stale = False
            if host == NOWHERE:
                break

        slot = hosts[host]
        place[HOST] = host
        place[GPU_BITS] = choose_devices(rows, devices, scoring, slot, ask) if ask[GPU] else 0
        place[CELL_BITS] = 0
        if tight and ask[SPLIT] > 1:
            place[CELL_BITS] = _roomiest_cells(rows, cells, slot, ask)
        elif ask[SPLIT]:
            place[CELL_BITS] = choose_cells(rows, cells, scoring, slot, ask)
        _take(rows, devices, cells, slot, ask, place, one)
        stale |= _count(terms, domains, counts, usable, host) >= coarse
        keys[host] = BLOCKED
        if fits(rows, devices, cells, slot, ask):
            score = standing_cost(rows, capacity, devices, scoring, slot)
            keys[host] = bias[host] + score + added_cost(rows, devices, cells, scoring, slot, ask)

    for task in range(tasks):
        if places[task, HOST] != NOWHERE:
            _take(rows, devices, cells, hosts[places[task, HOST]], ask, places[task], -one)
    return looks
