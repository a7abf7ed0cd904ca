"""Places one new task after another, for as long as each needs nothing but its turn, its ceilings and a free host.

It only calls the kernels that the engine would call for each of them. engine/place/streak.py says which tasks may come.
"""

from typing import NamedTuple

from allotd.kernels import accounts as books
from allotd.kernels.accounts import AccountTable, Uses, admits
from allotd.kernels.compiler import lean_kernel
from allotd.kernels.fit.best import HostIndex, find_host
from allotd.kernels.fit.rules import RuleTable
from allotd.kernels.fit.score import choose_cells, choose_devices
from allotd.kernels.fit.tables import ONE
from allotd.kernels.queue.sift import NO_LINE
from allotd.kernels.queue.turns import NOBODY, TurnTable, drop, first_leaf, serve
from allotd.kernels.rows import ALL_FENCES, GPU, SPLIT, Ints, charge, charge_seat

CLOSED = -1  # as a leaf's count of arrivals, or as an arrival's request: the engine must try it
LEAF, SLOT, GPUS, CELLS, PLACE = range(5)  # of a placement


class Arrivals(NamedTuple):
    first_line: Ints  # by leaf, of those that have a turn in this pass
    left: Ints  # by leaf, how many are yet to be tried
    start: Ints  # by leaf, where they are below; the first to be tried is last
    request: Ints
    preemptible: Ints


class Requests(NamedTuple):
    asks: Ints
    filters: Ints


@lean_kernel
def place_in_turn(
    turns: TurnTable,
    accounts: AccountTable,
    uses: Uses,
    index: HostIndex,
    lent: Ints,
    all_devices: Ints,
    arrivals: Arrivals,
    requests: Requests,
    no_rules: RuleTable,
    placed: Ints,
    turn: int,
    too_unwelcome: int,
) -> tuple[int, int]:
    """Returns how many it placed, and the leaf whose turn it then is. It stops at a host whose bias is too high."""
    tables = index.tables
    rows, leaf, count = tables.rows, first_leaf(turns), 0
    while leaf != NOBODY and arrivals.left[leaf] != CLOSED and arrivals.first_line[leaf] == NO_LINE:
        if not arrivals.left[leaf]:
            leaf = drop(turns, accounts, leaf)
            continue
        arrival = arrivals.start[leaf] + arrivals.left[leaf] - 1
        request, preemptible = arrivals.request[arrival], arrivals.preemptible[arrival] != 0
        if request == CLOSED or not admits(accounts, leaf, requests.asks[request]):
            break
        ask, filter = requests.asks[request], requests.filters[request]
        slot = find_host(index, ask, filter, ALL_FENCES * ONE, no_rules)
        if slot < 0 or index.biases[filter, slot] - index.least_biases[filter] >= too_unwelcome:
            break
        gpus = choose_devices(rows, tables.devices, tables.scoring, slot, ask) if ask[GPU] else 0
        cells = choose_cells(rows, tables.cells, tables.scoring, slot, ask) if ask[SPLIT] else 0
        charge(rows, lent, tables.log, slot, ask, ONE, preemptible)
        if gpus or cells:
            charge_seat(rows, tables.devices, all_devices, tables.cells, slot, ask, gpus, cells, ONE)
        books.charge(uses, leaf, ask, ONE, preemptible)
        placed[LEAF, count], placed[SLOT, count], placed[GPUS, count], placed[CELLS, count] = leaf, slot, gpus, cells
        arrivals.left[leaf] -= 1
        count += 1
        leaf = serve(turns, accounts, leaf, ask, turn + count)
    return count, leaf
