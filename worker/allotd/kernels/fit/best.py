"""Finds the host with the lowest key, and of those the lowest rank, looking again only at the hosts that changed.

A `view` is one ask's memory of the recency list: a header, and a floor on the keys in each BLOCK of entries
and in each SECTION of blocks. Entries only ever go stale, so a floor stays true. A block or section is scanned when
its floor could win; its mark then names its best entry, whose key the floor is.

Those floors hold too for a narrower query: one that fits no more hosts, and has no lower key on any. So one view
serves many requests, whatever their rules, labels and ports.
"""

from typing import Any, NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit import recency as order
from allotd.kernels.fit.recency import BLOCK, COUNTERS, NO_TWINS, SLOT, STALE, SUMMARY, TWINS, covers
from allotd.kernels.fit.rules import RuleTable, rules_cost
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.fit.score import MOST_PER_COST, cost_given, marginal_cost, skew_of, widening
from allotd.kernels.fit.stranding import best_gap
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.rows import CPU, FENCES, GPU, MEMORY, MISSING, RANK, SPLIT, Ints

SECTION = 32
# BLOCKS_SCANNED is for the last narrower query alone.
SEEN_LENGTH, SEEN_COMPACTIONS, SEEN_FULL_COMPACTIONS, FENCE_MASK, LEAST_BIAS, BLOCKS_SCANNED, HEADER = range(7)
_UNMARKED = -1


class Query(NamedTuple):
    ask: Ints
    bias: Ints


def new_view(tables: Tables, fences: int, least_bias: int) -> Ints:
    blocks = tables.recency.shape[1] // BLOCK
    view = np.empty(HEADER + 2 * (blocks + blocks // SECTION + 1), np.int64)
    view[SEEN_FULL_COMPACTIONS], view[FENCE_MASK], view[LEAST_BIAS] = -1, fences, least_bias
    return view


class _Sketch(NamedTuple):
    """An ask, as the recency list sees it."""

    summary: int
    by_cpu: int  # the rows that have its floors
    by_memory: int
    skew: int


@lean_kernel
def _sketch(scoring: Ints, ask: Ints) -> _Sketch:
    skew = 0 if ask[GPU] or ask[SPLIT] else skew_of(scoring, ask[CPU], ask[MEMORY])
    by_cpu, by_memory = order.floors_for(scoring, ask)
    return _Sketch(order.summary_of(ask), by_cpu, by_memory, skew)


@inlined
def _skew_cost(recency: Ints, entry: int, sketch: _Sketch) -> int:
    return min(widening(recency[order.SKEW, entry], sketch.skew), MOST_PER_COST)


@inlined
def _score_floor(recency: Ints, entry: Any, sketch: _Sketch) -> int:
    return int(max(recency[np.uint64(sketch.by_cpu), entry], recency[np.uint64(sketch.by_memory), entry]))


@inlined
def _entry_floor(recency: Ints, entry: Any, sketch: _Sketch) -> int:
    floor = _score_floor(recency, entry, sketch) + _skew_cost(recency, entry, sketch)
    return int(floor) if covers(recency[SUMMARY, entry], sketch.summary) else BLOCKED


# These loops have no branch, and unsigned indexes that Numba need not test for wrapping, so that they are vectorised.
# A set of entries or blocks has one bit for each, since a loop over bits is mispredicted less than one with a test.


@lean_kernel
def _block_floor(recency: Ints, block: int, sketch: _Sketch, least_bias: int) -> int:
    least = BLOCKED
    for offset in range(BLOCK):
        least = min(least, _entry_floor(recency, np.uint64(block * BLOCK + offset), sketch))
    return min(least + least_bias, BLOCKED) if least < BLOCKED else BLOCKED


@lean_kernel
def _contenders(recency: Ints, block: int, sketch: _Sketch, least_bias: int, to_beat: int) -> tuple[int, int]:
    """The set of a block's entries that could win, and a floor on the others."""
    chosen, rest, bar = 0, BLOCKED, min(to_beat - least_bias, BLOCKED - 1)
    for offset in range(BLOCK):
        floor = _entry_floor(recency, np.uint64(block * BLOCK + offset), sketch)
        chosen |= (1 << offset) if floor <= bar else 0
        rest = min(rest, BLOCKED if floor <= bar else floor)
    return chosen, min(rest + least_bias, BLOCKED) if rest < BLOCKED else BLOCKED


@lean_kernel
def _least(values: Ints, first: int, count: int) -> int:
    least = BLOCKED
    for offset in range(count):
        least = min(least, values[np.uint64(first + offset)])
    return least


@lean_kernel
def _at_most(values: Ints, first: int, count: int, bar: int) -> int:
    chosen = 0
    for offset in range(count):
        chosen |= (1 << offset) if values[np.uint64(first + offset)] <= bar else 0
    return chosen


@inlined
def _highest(bits: int) -> int:
    return int((np.float64(bits).view(np.int64) >> 52) - 1023)


@inlined
def _scan_block(
    tables: Tables, view: Ints, query: Query, sketch: _Sketch, table: RuleTable, rules: int, block: int, to_beat: int
) -> tuple[int, int]:
    """The block's best entry under so many rules, and its key; or no mark and a floor, if that is above `to_beat`."""
    entries, rest = _contenders(tables.recency, block, sketch, view[LEAST_BIAS], to_beat)
    if not entries:
        return _UNMARKED, rest
    winner, least, others = _scan_entries(tables, view, query, sketch, table, rules, block * BLOCK, entries, to_beat)
    return (winner, least) if least < min(rest, others) else (_UNMARKED, min(rest, others))


@lean_kernel
def _scan_entries(
    tables: Tables,
    view: Ints,
    query: Query,
    sketch: _Sketch,
    table: RuleTable,
    rules: int,
    first: int,
    entries: int,
    to_beat: int,
) -> tuple[int, int, int]:
    """The best of a set of entries and its key, and a floor on those that it did not look at closely."""
    rows, recency, scoring, (ask, bias) = tables.rows, tables.recency, tables.scoring, query
    winner, least, rest = _UNMARKED, BLOCKED, BLOCKED
    beaten = NO_TWINS  # the rest of these twins can do no better than one that has been looked at
    while entries:
        entry, entries = max(first + _highest(entries & -entries), 0), entries & entries - 1
        if recency[TWINS, entry] == beaten != NO_TWINS:
            continue
        # Each test is dearer than the last, and raises the floor on the key.
        slot, skew, bar = max(recency[SLOT, entry], 0), _skew_cost(recency, entry, sketch), min(least, to_beat)
        score, added = _score_floor(recency, entry, sketch) + skew, view[LEAST_BIAS]
        if score + added <= bar:
            added = bias[slot]
            if rules and added < BLOCKED:
                added += rules_cost(table.terms, table.domains, table.counts, ZERO, rules, slot)
            beaten = recency[TWINS, entry] if added == view[LEAST_BIAS] else beaten
            if added >= BLOCKED // 2 or rows[slot, FENCES] & view[FENCE_MASK]:
                continue
        if score + added <= bar and not ask[SPLIT]:
            waste = (
                best_gap(rows, tables.devices, scoring, slot, ask[GPU])[1] if ask[GPU] else recency[order.WASTE, entry]
            )
            unevenness = tables.scarcity[slot] * ask[GPU] if ask[GPU] else skew
            score = recency[order.STANDING, entry]
            score += cost_given(rows, scoring, slot, ask[CPU], ask[MEMORY], ask[GPU], unevenness, waste)
        if score + added > bar:
            rest = min(rest, score + added)
        elif fits(rows, tables.devices, tables.cells, slot, ask):
            key = added + (recency[order.STANDING, entry] + marginal_cost(tables, slot, ask) if ask[SPLIT] else score)
            if key < least or (key == least and _outranks(rows, recency, entry, winner)):
                winner, least = entry, key
    return winner, least, rest


@inlined
def _is_unmarked(recency: Ints, mark: int) -> bool:
    return bool(mark == _UNMARKED or recency[SUMMARY, mark] == STALE)


@lean_kernel
def _outranks(rows: Ints, recency: Ints, entry: int, other: int) -> bool:
    return bool(other == _UNMARKED or rows[recency[SLOT, entry], RANK] < rows[recency[SLOT, other], RANK])


@lean_kernel
def best_host(tables: Tables, view: Ints, viewed: Query, query: Query, is_narrower: bool, table: RuleTable) -> int:
    """The slot of the best host that fits, or -1. `viewed` is the view's own query."""
    rows, recency = tables.rows, tables.recency
    room = recency.shape[1] // BLOCK
    floors, marks = view[HEADER : HEADER + room], view[HEADER + room :]
    tops, top_marks = marks[room:], marks[room + room // SECTION + 1 :]
    view[BLOCKS_SCANNED] = 0
    if query.ask[MISSING] or view[LEAST_BIAS] >= BLOCKED:
        return -1
    if recency[COUNTERS, order.LOG_SEEN] != tables.log[0]:
        order.catch_up(tables)

    wide = _sketch(tables.scoring, viewed.ask)
    seen, length = view[SEEN_LENGTH], recency[COUNTERS, order.LENGTH]
    if view[SEEN_FULL_COMPACTIONS] != recency[COUNTERS, order.FULL_COMPACTIONS]:
        seen = 0
    elif view[SEEN_COMPACTIONS] != recency[COUNTERS, order.COMPACTIONS]:
        seen = len(rows) - 1
    blocks = (length + BLOCK - 1) // BLOCK
    for block in range(seen // BLOCK if seen < length else blocks, blocks):
        floors[block], marks[block] = _block_floor(recency, block, wide, view[LEAST_BIAS]), _UNMARKED
        tops[block // SECTION] = min(floors[block], tops[block // SECTION] if block % SECTION else BLOCKED)
        top_marks[block // SECTION] = _UNMARKED
    view[SEEN_LENGTH], view[SEEN_COMPACTIONS] = length, recency[COUNTERS, order.COMPACTIONS]
    view[SEEN_FULL_COMPACTIONS] = recency[COUNTERS, order.FULL_COMPACTIONS]

    # The sooner a good host is met, the fewer blocks are scanned, so each level starts from its lowest floor.
    best_key, best, sections = BLOCKED - 1, _UNMARKED, (blocks + SECTION - 1) // SECTION
    section, lowest = sections, _least(tops, ZERO, sections)
    while tops[section - 1] > lowest:
        section -= 1
    for _ in range(sections):
        section = section - 1 if section else sections - 1
        if tops[section] > best_key:
            continue
        if _is_unmarked(recency, top_marks[section]):
            first, count = section * SECTION, min(SECTION, blocks - section * SECTION)
            winner, to_beat, seen = _UNMARKED, best_key, 0
            left = _at_most(floors, first, count, min(_least(floors, first, count), to_beat) if best < 0 else to_beat)
            while left:
                block, seen = first + _highest(left), seen | 1 << _highest(left)
                if floors[block] <= to_beat and _is_unmarked(recency, marks[block]):
                    marks[block], floors[block] = _scan_block(tables, view, viewed, wide, table, ZERO, block, to_beat)
                if floors[block] < to_beat or (
                    floors[block] == to_beat and _outranks(rows, recency, marks[block], winner)
                ):
                    winner, to_beat = marks[block], floors[block]
                left = left & ~seen or _at_most(floors, first, count, to_beat) & ~seen
            top_marks[section], tops[section] = winner, _least(floors, first, count)
        if tops[section] < best_key or (
            tops[section] == best_key and _outranks(rows, recency, top_marks[section], best)
        ):
            best_key, best = tops[section], top_marks[section]

    # A narrower query goes on from the view's best block, forwards, since twins lie in the order of their rank.
    rules, narrow = len(table.terms), _sketch(tables.scoring, query.ask)
    if best >= 0 and (is_narrower or rules):
        block, left, found, least = best // BLOCK, blocks, best, best_key
        best_key, best = BLOCKED - 1, _UNMARKED
        while left > 0 and not (best == found and best_key == least):
            step = 1 if tops[block // SECTION] <= best_key else min(SECTION - block % SECTION, blocks - block)
            if floors[block] <= best_key and _is_unmarked(recency, marks[block]):
                marks[block], floors[block] = _scan_block(tables, view, viewed, wide, table, ZERO, block, best_key)
            if floors[block] < best_key or (floors[block] == best_key and _outranks(rows, recency, marks[block], best)):
                entry, key = _scan_block(tables, view, query, narrow, table, rules, block, best_key)
                view[BLOCKS_SCANNED] += 1
                if key < best_key or (key == best_key and _outranks(rows, recency, entry, best)):
                    best_key, best = key, entry
            block, left = block + step if block + step < blocks else 0, left - step
    return int(recency[SLOT, best]) if best >= 0 else -1
