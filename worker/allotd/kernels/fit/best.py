"""Finds the host with the lowest key, and of those the lowest rank, looking again only at the hosts that changed.

The recency list is cut into blocks, and the blocks into sections. A view (views.py) has a floor on the keys in each.
Entries only ever go stale, so a floor stays true, and the search opens only the sections and blocks whose floors could
win. Having opened one, it leaves the view a higher floor, and if it can the best entry, which settles ties.
"""

from typing import NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.blocks import NO_ENTRY, Query, block_floor, lowest_bit, scan_block, wins_tie
from allotd.kernels.fit.recency import (
    BLOCK,
    COUNTERS,
    EDITION,
    LENGTH,
    LOG_SEEN,
    NEVER,
    SLOT,
    STALE,
    SUMMARY,
    catch_up,
    floor_rows,
    is_repeat,
    summary_of,
)
from allotd.kernels.fit.rules import RuleTable
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import skew_of
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.fit.views import (
    FILTER,
    NO_HASH,
    SECTION,
    SEEN_EDITION,
    SEEN_LENGTH,
    SKEW,
    View,
    ViewTable,
    choose_view,
    note_scans,
    view_at,
)
from allotd.kernels.rows import CPU, GPU, MEMORY, MISSING, SPLIT, Ints

NO_FILTER = -1
# This filter's bias is written anew for each call, so it borrows the views of its wider filter. If it has none, it is
# its own, and every host is looked at.
ONE_OFF = 0


class HostIndex(NamedTuple):
    """All that `find_host` reads and remembers for one strategy. A filter is a row of `biases`."""

    tables: Tables
    biases: Ints  # by filter and slot
    least_biases: Ints  # by filter
    wider_filters: Ints  # by filter, one whose bias is nowhere higher: itself, unless another is more widely used
    views: ViewTable


class _Search(NamedTuple):
    query: Query
    rules: RuleTable
    remembered: View  # Numba allows no field named `view`
    viewed: Query  # the view's own query, which is at least as wide
    is_exact: bool  # whether the two are the same


class _Progress(NamedTuple):
    """How far a search has come."""

    best: int  # an entry, or NO_ENTRY
    key: int
    unbiased: int  # an entry that has been judged with the least bias, so that no repeat of it can do better
    blocks_scanned: int


@lean_kernel
def _least(floors: Ints, first: int, count: int) -> int:
    least = BLOCKED
    for offset in range(count):
        least = min(least, floors[np.uint64(first + offset)])
    return least


@lean_kernel
def _at_most(floors: Ints, first: int, count: int, bar: int) -> int:
    """The set of those that are not above the bar, one bit each."""
    chosen = 0
    for offset in range(count):
        chosen |= (1 << offset) if floors[np.uint64(first + offset)] <= bar else 0
    return chosen


@lean_kernel
def _is_current(recency: Ints, entry: int) -> bool:
    return bool(entry != NO_ENTRY and recency[SUMMARY, entry] != STALE)


@lean_kernel
def _could_win(rows: Ints, recency: Ints, floor: int, entry: int, progress: _Progress) -> bool:
    """Whether something with this floor and this best entry, if that is known, could beat the best so far."""
    if floor != progress.key:
        return floor < progress.key
    return not _is_current(recency, entry) or wins_tie(rows, recency, entry, progress.best)


@inlined
def _see_new_entries(tables: Tables, view: View, viewed: Query) -> None:
    """Gives floors to the blocks that have been added to since the view was last used."""
    counters = tables.recency[COUNTERS]
    seen = view.header[SEEN_LENGTH] if view.header[SEEN_EDITION] == counters[EDITION] else 0
    view.header[SEEN_EDITION] = counters[EDITION]
    view.header[SEEN_LENGTH] = counters[LENGTH]
    if seen == counters[LENGTH]:
        return
    for block in range(seen // BLOCK, (counters[LENGTH] + BLOCK - 1) // BLOCK):
        floor = block_floor(tables.recency, block, viewed)
        view.block_floors[block] = floor
        view.block_bests[block] = NO_ENTRY
        section = block // SECTION
        opens_section = block % SECTION == 0
        view.section_floors[section] = floor if opens_section else min(floor, view.section_floors[section])
        view.section_bests[section] = NO_ENTRY


@inlined
def _search_block(tables: Tables, search: _Search, block: int, so_far: _Progress) -> _Progress:
    """First brings the view's floor up to date, which often shows that the query need not scan the block."""
    view = search.remembered
    best, key, unbiased, blocks_scanned = so_far
    if view.block_floors[block] > key or is_repeat(tables.recency, unbiased, block * BLOCK, (block + 1) * BLOCK - 1):
        return so_far
    if not _is_current(tables.recency, view.block_bests[block]):
        for_view = scan_block(tables, search.viewed, search.rules, block, key)
        view.block_floors[block] = for_view.key
        view.block_bests[block] = for_view.entry
    if not _could_win(tables.rows, tables.recency, view.block_floors[block], view.block_bests[block], so_far):
        return so_far
    if search.is_exact:
        return _Progress(view.block_bests[block], view.block_floors[block], unbiased, blocks_scanned)

    found = scan_block(tables, search.query, search.rules, block, key)
    if _could_win(tables.rows, tables.recency, found.key, found.entry, so_far):
        best = found.entry
        key = found.key
    if found.unbiased != NO_ENTRY:
        unbiased = found.unbiased
    return _Progress(best, key, unbiased, blocks_scanned + 1)


@inlined
def _search_section(tables: Tables, search: _Search, section: int, count: int, so_far: _Progress) -> _Progress:
    """Visits those of its `count` blocks that have the lowest floor, and then any others that could still win."""
    floors = search.remembered.block_floors
    first = section * SECTION
    progress = so_far
    visited = 0
    to_visit = _at_most(floors, first, count, _least(floors, first, count))
    while to_visit:
        offset = lowest_bit(to_visit)
        progress = _search_block(tables, search, first + offset, progress)
        visited |= 1 << offset
        to_visit &= ~visited
        if not to_visit:
            to_visit = _at_most(floors, first, count, progress.key) & ~visited
    return progress


@inlined
def _sum_up_section(tables: Tables, view: View, section: int, count: int) -> None:
    """Gives a section the lowest floor of its blocks, and the best entry if all that have that floor know theirs."""
    first = section * SECTION
    floor = _least(view.block_floors, first, count)
    lowest = _at_most(view.block_floors, first, count, floor)
    best = NO_ENTRY
    while lowest:
        entry = view.block_bests[first + lowest_bit(lowest)]
        lowest &= lowest - 1
        if not _is_current(tables.recency, entry):
            best = NO_ENTRY
            break
        if wins_tie(tables.rows, tables.recency, entry, best):
            best = entry
    view.section_floors[section] = floor
    view.section_bests[section] = best


@inlined
def _search_sections(tables: Tables, search: _Search) -> _Progress:
    """The sooner a good host is met, the fewer blocks are scanned, so it goes round from the lowest floor."""
    recency = tables.recency
    view = search.remembered
    blocks = (recency[COUNTERS, LENGTH] + BLOCK - 1) // BLOCK
    sections = (blocks + SECTION - 1) // SECTION
    lowest_floor = _least(view.section_floors, ZERO, sections)
    start = 0
    while view.section_floors[start] > lowest_floor:
        start += 1

    progress = _Progress(NO_ENTRY, BLOCKED - 1, NO_ENTRY, 0)
    for turn in range(start, start + sections):
        section = turn if turn < sections else turn - sections
        if not _could_win(tables.rows, recency, view.section_floors[section], view.section_bests[section], progress):
            continue
        count = min(SECTION, blocks - section * SECTION)
        first_entry = section * SECTION * BLOCK
        if is_repeat(recency, progress.unbiased, first_entry, first_entry + count * BLOCK - 1):
            continue
        progress = _search_section(tables, search, section, count, progress)
        _sum_up_section(tables, view, section, count)
    return progress


@inlined
def _query(index: HostIndex, ask: Ints, skew: int, filter: int, fences: int, rule_count: int) -> Query:
    cpu_floors, memory_floors = floor_rows(index.tables.scoring, ask)
    bias = index.biases[filter]
    least_bias = index.least_biases[filter]
    return Query(ask, bias, least_bias, fences, rule_count, skew, summary_of(ask), cpu_floors, memory_floors)


@lean_kernel
def find_host(index: HostIndex, ask: Ints, filter: int, fences: int, rules: RuleTable) -> int:
    """The slot of the best host that has room, and that the filter, the fences and the rules allow; or -1."""
    tables = index.tables
    if ask[MISSING] or index.least_biases[filter] >= BLOCKED:
        return -1
    now = tables.log[0]
    if tables.recency[COUNTERS, LOG_SEEN] != now:
        catch_up(tables)
    skew = 0 if ask[GPU] or ask[SPLIT] else skew_of(tables.scoring, ask[CPU], ask[MEMORY])
    query = _query(index, ask, skew, filter, fences, len(rules.terms))

    narrowest = index.wider_filters[filter] if filter == ONE_OFF else filter  # the filter that a view may have
    row, next_hash = choose_view(index.views, ask, skew, narrowest, index.wider_filters[narrowest], fences, now)
    view = view_at(index.views, row, tables.recency, len(ask))
    viewed_filter = view.header[FILTER]
    if viewed_filter == ONE_OFF:  # what it has seen was for another bias
        view.header[SEEN_EDITION] = NEVER
    viewed = _query(index, view.ask, view.header[SKEW], viewed_filter, fences, ZERO)
    _see_new_entries(tables, view, viewed)

    is_exact = next_hash == NO_HASH and viewed_filter == filter and query.rule_count == 0
    found = _search_sections(tables, _Search(query, rules, view, viewed, is_exact))
    if next_hash != NO_HASH and viewed_filter != ONE_OFF:
        note_scans(index.views, next_hash, found.blocks_scanned, now)
    return -1 if found.best == NO_ENTRY else int(tables.recency[SLOT, found.best])
