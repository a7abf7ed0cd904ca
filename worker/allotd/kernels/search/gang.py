"""Counts the room in one domain and fills it, in one call. For a small gang, the calls cost more than their work."""

from typing import cast

import numpy as np

from allotd.kernels.compiler import inlined, kernel
from allotd.kernels.fit.rules import HARD, RuleTable
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.rows import PLENTY, Ints
from allotd.kernels.search.fill import HEAP_ROW, HOST, NOWHERE, Candidates, fill
from allotd.kernels.search.room import WHOLE_POOL, count_down, open_hosts

# A literal argument would compile its callee once more.
_WHOLE_POOL = cast(int, np.int64(WHOLE_POOL))
_NO_LIMIT = cast(int, np.int64(PLENTY))
_NOT_TIGHT = cast(bool, np.False_)


@inlined
def _has_labels(table: RuleTable, slot: int) -> bool:
    """Whether a host is in some domain of every hard rule."""
    has_all = True
    for rule in range(len(table.terms)):
        has_all &= table.domains[rule, slot] != 0 or not table.terms[rule, HARD]
    return has_all


@kernel
def fill_domain(
    tables: Tables, ask: Ints, hosts: Ints, bias: Ints, bar: int, fences: int, table: RuleTable, places: Ints
) -> tuple[int, int]:
    """Places like tasks on `hosts`, as `fill` does, if those with a bias below `bar` seem to have room for all.

    A HOST in `places` is a slot, or NOWHERE. Returns how many hosts had room, and the looks. `hosts` is spoilt.
    """
    places.fill(NOWHERE)
    wanted = np.full(1, len(places), np.int64)
    is_enough = count_down(tables, ask, hosts, bias, bar, fences, table, _WHOLE_POOL, wanted)
    if not is_enough:
        return 0, 0

    with_room = open_hosts(tables.rows, tables.devices, tables.cells, ask, bias, fences, hosts)
    own_bias = np.empty(with_room, np.int64)
    offered = 0
    for index in range(with_room):
        slot = hosts[index]
        if _has_labels(table, slot):
            hosts[offered] = slot
            own_bias[offered] = bias[slot]
            offered += 1
    own_bias = own_bias[:offered]
    one_bucket = np.array((0, offered))
    heap = np.empty((offered, HEAP_ROW), np.int64)
    candidates = Candidates(hosts[:offered], own_bias, own_bias.copy(), one_bucket, heap)
    looks = fill(tables, ask, candidates, table, ZERO, places, _NOT_TIGHT, _NO_LIMIT)

    for task in range(len(places)):
        if places[task, HOST] != NOWHERE:
            places[task, HOST] = hosts[places[task, HOST]]
    return offered, looks
