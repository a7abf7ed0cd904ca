"""Places many like tasks, each on the host that a scan would choose, without a scan for each.

Hosts are named by their index in `hosts`. They lie in buckets that share their domain of every coarse rule, so those
rules judge a bucket at once. Each bucket is a heap, by keys that include the fine rules. Until its baseline loosens
it, a fine rule can only make a host worse, so a key is a floor, corrected when it comes to the top.
"""

from typing import NamedTuple

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.fit.rules import RuleTable, count_member, rules_cost
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.fit.score import choose_cells, choose_devices, marginal_cost, standing_cost
from allotd.kernels.fit.tables import ONE, ZERO, Tables
from allotd.kernels.rows import CELL_CPU, CELLS, CPU, DEVICE, DEVICES, GPU, RANK, SPLIT, TASKS, Ints

HOME, HOST, GPU_BITS, CELL_BITS, PLACE = range(5)
NOWHERE = -1

_LOOKS_PER_TASK = 4_000  # past this, hosts are taken though a soft rule has made them a little worse than their key


class Candidates(NamedTuple):
    hosts: Ints
    bias: Ints
    keys: Ints  # `bias` plus the score
    buckets: Ints  # the index at which each begins, and then the end
    heap: Ints  # scratch space, a row of three for each host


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
    tables: Tables,
    ask: Ints,
    offered: Candidates,
    table: RuleTable,
    coarse: int,
    places: Ints,
    tight: bool,
    most_looks: int,
) -> int:
    """Gives each row of `places` its HOME, or else the best host, until one gets none or looks run out.

    Returns the looks it took. The first `coarse` of the rules are the coarse ones.
    """
    rows, devices, cells, scoring = tables.rows, tables.devices, tables.cells, tables.scoring
    (hosts, bias, keys, buckets, heap), (terms, domains, counts) = offered, table
    tasks, rules = len(places), len(terms)
    looks, patience, stale = 0, _LOOKS_PER_TASK * tasks + 32 * len(hosts), True
    for turn in range(2 * tasks):
        hurried = looks > patience
        place = places[turn % tasks]
        host = place[HOME] if turn < tasks else NOWHERE
        if turn < tasks:
            if host == NOWHERE or keys[host] == BLOCKED:
                continue
            if rules_cost(terms, domains, counts, ZERO, rules, hosts[host]) == BLOCKED:
                continue
        elif place[HOST] != NOWHERE:
            continue
        elif looks > most_looks:
            break
        else:
            least, best_rank = BLOCKED, 0
            for bucket in range(len(buckets) - 1):
                first, end = buckets[bucket], buckets[bucket + 1]
                if stale:
                    for at in range(end - 1, first - 1, -1):
                        heap[at, 0], heap[at, 1], heap[at, 2] = keys[at], rows[hosts[at], RANK], at
                        if 2 * at - first + 1 < end:
                            _sift(heap, first, end, at)
                    patience += 10 * (end - first)
                    looks += end - first
                shared = rules_cost(terms, domains, counts, ZERO, coarse, hosts[first])
                looks += 1
                while shared != BLOCKED and heap[first, 0] != BLOCKED:
                    top = heap[first, 2]
                    added = rules_cost(terms, domains, counts, coarse, rules, hosts[top])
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
        _take(rows, devices, cells, slot, ask, place, ONE)
        stale |= count_member(terms, domains, counts, slot, ONE) >= coarse
        keys[host] = BLOCKED
        if fits(rows, devices, cells, slot, ask):
            score = standing_cost(rows, tables.capacity, devices, scoring, slot)[0]
            keys[host] = bias[host] + score + marginal_cost(tables, slot, ask)

    for task in range(tasks):
        if places[task, HOST] != NOWHERE:
            _take(rows, devices, cells, hosts[places[task, HOST]], ask, places[task], -ONE)
            count_member(terms, domains, counts, hosts[places[task, HOST]], -ONE)
    return looks
