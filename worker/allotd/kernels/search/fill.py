"""Places many like tasks, each on the host that a scan would choose, without a scan for each.

Hosts are named by their index in `hosts`. They lie in buckets that share their domain of every coarse rule, so those
rules judge a bucket at once. Each bucket is a heap, by keys that include the other, fine rules. Until its baseline
loosens it, a fine rule can only make a host worse. So a key in the heap is a lower bound, which is corrected when it
comes to the top.
"""

from typing import NamedTuple

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.rules import RuleTable, count_member, rules_cost
from allotd.kernels.fit.scan import BLOCKED, add_scores, fits
from allotd.kernels.fit.score import choose_cells, choose_devices, marginal_cost, standing_cost
from allotd.kernels.fit.tables import ONE, ZERO, Tables
from allotd.kernels.rows import CELL_CPU, CELLS, CPU, DEVICE, DEVICES, GPU, RANK, SPLIT, TASKS, Ints

HOME, HOST, GPU_BITS, CELL_BITS, PLACE = range(5)  # a row of `places`
_KEY, _RANK, _HOST, HEAP_ROW = range(4)
NOWHERE = -1

# Past so many looks, hosts are taken though a soft rule has made them a little worse than their key in the heap.
_PATIENCE_PER_TASK = 4_000
_PATIENCE_PER_HOST = 32
_PATIENCE_PER_HOST_SORTED = 10
_LOOKS_TO_SIFT = 8


class Candidates(NamedTuple):
    hosts: Ints
    bias: Ints
    keys: Ints  # a copy of `bias`, to which the scores are added
    buckets: Ints  # the index at which each begins, and then the end
    heap: Ints  # scratch space, a row for each host


@inlined
def _set_row(heap: Ints, at: int, key: int, rank: int, host: int) -> None:
    heap[at, _KEY] = key
    heap[at, _RANK] = rank
    heap[at, _HOST] = host


@lean_kernel
def _sift_down(heap: Ints, first: int, end: int, at: int) -> None:
    """Moves a row down to its place in the heap that lies from `first` to `end`."""
    key = heap[at, _KEY]
    rank = heap[at, _RANK]
    host = heap[at, _HOST]
    child = 2 * at - first + 1
    while child < end:
        if child + 1 < end:  # take the better child, without a branch
            gap = heap[child + 1, _KEY] - heap[child, _KEY]
            child += (gap < 0) | ((gap == 0) & (heap[child + 1, _RANK] < heap[child, _RANK]))
        if key < heap[child, _KEY] or (key == heap[child, _KEY] and rank < heap[child, _RANK]):
            break
        _set_row(heap, at, heap[child, _KEY], heap[child, _RANK], heap[child, _HOST])
        at = child
        child = 2 * at - first + 1
    _set_row(heap, at, key, rank, host)


@lean_kernel
def _build_heaps(rows: Ints, offered: Candidates) -> int:
    """Makes each bucket's heap anew, by keys without the rules. Returns how many hosts the buckets have."""
    for bucket in range(len(offered.buckets) - 1):
        first = offered.buckets[bucket]
        end = offered.buckets[bucket + 1]
        for at in range(end - 1, first - 1, -1):
            _set_row(offered.heap, at, offered.keys[at], rows[offered.hosts[at], RANK], at)
            has_child = 2 * at - first + 1 < end
            if has_child:
                _sift_down(offered.heap, first, end, at)
    return int(offered.buckets[-1])


@inlined
def _correct_top(offered: Candidates, table: RuleTable, coarse: int, first: int, end: int, hurried: bool) -> int:
    """Corrects keys until the top of a bucket's heap is its best host, or BLOCKED. Returns the looks it took."""
    heap = offered.heap
    looks = 0
    while heap[first, _KEY] != BLOCKED:
        host = heap[first, _HOST]
        added = rules_cost(table.terms, table.domains, table.counts, coarse, len(table.terms), offered.hosts[host])
        key = BLOCKED if max(added, offered.keys[host]) == BLOCKED else offered.keys[host] + added
        is_good_enough = key <= heap[first, _KEY] or (hurried and key != BLOCKED)
        heap[first, _KEY] = key
        if is_good_enough:
            break
        _sift_down(heap, first, end, first)
        looks += _LOOKS_TO_SIFT
    return looks


@lean_kernel
def _best_host(offered: Candidates, table: RuleTable, coarse: int, hurried: bool) -> tuple[int, int]:
    """The best host of all the buckets, or NOWHERE, and the looks it took."""
    heap = offered.heap
    best = NOWHERE
    best_key = BLOCKED
    best_rank = 0
    looks = 0
    for bucket in range(len(offered.buckets) - 1):
        first = offered.buckets[bucket]
        end = offered.buckets[bucket + 1]
        if first == end:
            continue
        shared = rules_cost(table.terms, table.domains, table.counts, ZERO, coarse, offered.hosts[first])
        looks += 1
        if shared == BLOCKED:
            continue
        looks += _correct_top(offered, table, coarse, first, end, hurried)
        if heap[first, _KEY] == BLOCKED:
            continue
        key = heap[first, _KEY] + shared
        if key < best_key or (key == best_key and heap[first, _RANK] < best_rank):
            best = heap[first, _HOST]
            best_key = key
            best_rank = heap[first, _RANK]
    return best, looks


@lean_kernel
def _charge(rows: Ints, devices: Ints, cells: Ints, slot: int, ask: Ints, place: Ints, sign: int) -> None:
    """Takes a place's room from its host, or gives it back. It is not logged: all is back before a cache can look."""
    rows[slot, TASKS] += sign
    for column in range(CPU, rows.shape[1]):
        rows[slot, column] -= sign * ask[column]
    for device in range(rows[slot, DEVICES]):
        devices[slot, device] -= sign * (place[GPU_BITS] >> device & 1) * min(ask[GPU], DEVICE)
    for cell in range(rows[slot, CELLS]):
        for side in range(2):  # cpu and memory
            cells[slot, cell, side] -= sign * (place[CELL_BITS] >> cell & 1) * ask[CELL_CPU + side]


@lean_kernel
def _roomiest_cells(rows: Ints, cells: Ints, slot: int, ask: Ints) -> int:
    """The cells with room for the most shares, one bit each. If each task spans several, this fits the most tasks."""
    chosen = 0
    for _ in range(ask[SPLIT]):
        best = 0
        most_shares = 0
        for cell in range(rows[slot, CELLS]):
            shares = 0 if chosen >> cell & 1 else BLOCKED
            for side in range(2):
                if ask[CELL_CPU + side]:
                    shares = min(shares, cells[slot, cell, side] // ask[CELL_CPU + side])
            if shares > most_shares:
                best = cell
                most_shares = shares
        chosen |= 1 << best
    return chosen


@lean_kernel
def _occupy(tables: Tables, ask: Ints, offered: Candidates, host: int, place: Ints, tight: bool) -> None:
    """Gives a task a host and a seat there, takes the room, and scores the host again."""
    rows = tables.rows
    devices = tables.devices
    cells = tables.cells
    slot = offered.hosts[host]
    place[HOST] = host
    place[GPU_BITS] = choose_devices(rows, devices, tables.scoring, slot, ask) if ask[GPU] else 0
    if tight and ask[SPLIT] > 1:
        place[CELL_BITS] = _roomiest_cells(rows, cells, slot, ask)
    elif ask[SPLIT]:
        place[CELL_BITS] = choose_cells(rows, cells, tables.scoring, slot, ask)
    else:
        place[CELL_BITS] = 0
    _charge(rows, devices, cells, slot, ask, place, ONE)
    if fits(rows, devices, cells, slot, ask):
        standing = standing_cost(rows, tables.capacity, devices, tables.scoring, slot)[0]
        offered.keys[host] = offered.bias[host] + standing + marginal_cost(tables, slot, ask)
    else:
        offered.keys[host] = BLOCKED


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

    Returns the looks it took. The first `coarse` of the rules are the coarse ones. The hosts are left as they were.
    """
    hosts = offered.hosts
    terms, domains, counts = table
    add_scores(tables, ask, hosts, offered.keys)

    for task in range(len(places)):
        home = places[task, HOME]
        has_room = home != NOWHERE and offered.keys[home] != BLOCKED
        if has_room and rules_cost(terms, domains, counts, ZERO, len(terms), hosts[home]) != BLOCKED:
            _occupy(tables, ask, offered, home, places[task], tight)
            count_member(terms, domains, counts, hosts[home], ONE)

    looks = 0
    patience = _PATIENCE_PER_TASK * len(places) + _PATIENCE_PER_HOST * len(hosts)
    needs_heaps = True
    for task in range(len(places)):
        if places[task, HOST] != NOWHERE:
            continue
        if looks > most_looks:
            break
        hurried = looks > patience
        if needs_heaps:
            sorted_hosts = _build_heaps(tables.rows, offered)
            looks += sorted_hosts
            patience += _PATIENCE_PER_HOST_SORTED * sorted_hosts
        host, looks_taken = _best_host(offered, table, coarse, hurried)
        looks += looks_taken
        if host == NOWHERE:
            break
        _occupy(tables, ask, offered, host, places[task], tight)
        last_loosened = count_member(terms, domains, counts, hosts[host], ONE)
        needs_heaps = last_loosened >= coarse  # the keys in the heaps are no longer lower bounds

    for task in range(len(places)):
        if places[task, HOST] != NOWHERE:
            slot = hosts[places[task, HOST]]
            _charge(tables.rows, tables.devices, tables.cells, slot, ask, places[task], -ONE)
            count_member(terms, domains, counts, slot, -ONE)
    return looks
