"""Which of some hosts can take an ask, and how many times over."""

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.copies import copies_on, times
from allotd.kernels.fit.rules import EMPTIEST, HARD, MEASURE, RuleTable, headroom_in
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import CELL_CPU, CELLS, DEVICE, DEVICES, FENCES, GPU, SPLIT, Ints, has_amounts

WHOLE_POOL = -1  # in place of a rule whose domains are counted


@lean_kernel
def open_hosts(rows: Ints, devices: Ints, cells: Ints, ask: Ints, bias: Ints, fences: int, hosts: Ints) -> int:
    """Moves to the front of `hosts` those that may be used and have room for one. Returns how many."""
    found = 0
    for slot in hosts:
        is_open = bias[slot] < BLOCKED and not rows[slot, FENCES] & fences and has_amounts(rows, slot, ask)
        if is_open and fits(rows, devices, cells, slot, ask):
            hosts[found] = slot
            found += 1
    return found


@lean_kernel
def _copies(rows: Ints, devices: Ints, cells: Ints, ask: Ints, slot: int, most: int) -> int:
    """How many of an ask a host has room for, up to so many."""
    most = copies_on(rows, slot, ask, most)
    if ask[GPU]:
        shares = 0
        for device in range(rows[slot, DEVICES]):
            shares += times(devices[slot, device], min(ask[GPU], DEVICE), most)
        most = min(most, shares // max(ask[GPU] // DEVICE, 1))
    # A cell serves each task once at most, so fewer tasks may leave fewer shares.
    while ask[SPLIT]:
        shares = 0
        for cell in range(rows[slot, CELLS]):
            by_cpu = times(cells[slot, cell, 0], ask[CELL_CPU], most)
            shares += times(cells[slot, cell, 1], ask[CELL_CPU + 1], by_cpu)
        if shares >= most * ask[SPLIT]:
            break
        most = shares // ask[SPLIT]
    return most


@lean_kernel
def how_many(rows: Ints, devices: Ints, cells: Ints, ask: Ints, hosts: Ints, counts: Ints) -> None:
    """Lowers each count to the number of these asks that the host has room for."""
    for index in range(len(hosts)):
        counts[index] = _copies(rows, devices, cells, ask, hosts[index], counts[index])


@lean_kernel
def keep_to_domains(codes: NDArray[np.int32], is_open: NDArray[np.bool_], bias: Ints, out: Ints) -> None:
    """Copies a bias, and blocks the hosts whose domains are not open."""
    for slot in range(len(out)):
        out[slot] = bias[slot] if is_open[np.uint64(codes[slot])] else BLOCKED


@lean_kernel
def count_down(
    tables: Tables,
    ask: Ints,
    hosts: Ints,
    bias: Ints,
    bar: int,
    fences: int,
    table: RuleTable,
    by_rule: int,
    wanted: Ints,
) -> bool:
    """Takes the room on hosts with a bias below `bar` off what is `wanted` in each domain of one rule.

    Returns whether any has enough.
    """
    rows = tables.rows
    terms, domains, counts = table
    found = False
    for slot in hosts:
        # Unsigned indexes spare Numba the test for negative ones.
        domain = np.uint64(domains[np.uint64(by_rule), slot] if by_rule != WHOLE_POOL else 0)
        most = wanted[domain]
        if most == 0 or bias[slot] >= bar or rows[slot, FENCES] & fences or not has_amounts(rows, slot, ask):
            continue
        for rule in range(len(terms)):
            if terms[rule, HARD] and terms[rule, MEASURE] != EMPTIEST:
                has_label = domains[rule, slot] != 0
                most = min(most, headroom_in(terms, counts, rule, domains[rule, slot]) if has_label else 0)
        if most > 1 or ask[GPU] or ask[SPLIT]:
            most = _copies(rows, tables.devices, tables.cells, ask, slot, max(most, 0))
        wanted[domain] -= max(most, 0)
        found |= wanted[domain] == 0
    return found
