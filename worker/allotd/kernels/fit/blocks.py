"""Looks through one block of the recency list for the best host.

A floor is a number that a key cannot be below. A whole block's floors are worked out at once from the list alone, and
only the entries whose floors could win are then scored.
"""

from typing import Any, NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.recency import BLOCK, SKEW, SLOT, STANDING, SUMMARY, WASTE, covers, is_repeat
from allotd.kernels.fit.rules import RuleTable, rules_cost
from allotd.kernels.fit.scan import BLOCKED, fits
from allotd.kernels.fit.score import MOST_PER_COST, SCORE_LIMIT, cost_given, marginal_cost, widening
from allotd.kernels.fit.stranding import best_gap
from allotd.kernels.fit.tables import ZERO, Tables
from allotd.kernels.rows import CPU, FENCES, GPU, MEMORY, RANK, SPLIT, Ints

NO_ENTRY = -1


class Query(NamedTuple):
    """All that decides which hosts may be used, and their keys."""

    ask: Ints
    bias: Ints
    least_bias: int
    fences: int
    rule_count: int
    skew: int
    summary: int
    cpu_floors: int  # the two rows of the recency list that have floors for this ask
    memory_floors: int


class Scanned(NamedTuple):
    """What a block has for a query."""

    entry: int  # its best, or NO_ENTRY if none has a key as low as was asked for
    key: int  # that entry's, or else a floor for the block
    unbiased: int  # the last entry looked at that has the least bias, so that no repeat of it can do better


@inlined
def lowest_bit(bits: int) -> int:
    """Its position, which is the exponent of a float that has only that bit."""
    return int((np.float64(bits & -bits).view(np.int64) >> 52) - 1023)


@lean_kernel
def wins_tie(rows: Ints, recency: Ints, entry: int, other: int) -> bool:
    return bool(other == NO_ENTRY or rows[recency[SLOT, entry], RANK] < rows[recency[SLOT, other], RANK])


@inlined
def _skew_cost(recency: Ints, entry: Any, skew: int) -> int:
    return min(widening(recency[SKEW, entry], skew), MOST_PER_COST)


@lean_kernel
def _score_floor(recency: Ints, entry: Any, query: Query) -> int:
    """It is above BLOCKED for an entry that is stale, or plainly lacks the room."""
    by_size = max(recency[np.uint64(query.cpu_floors), entry], recency[np.uint64(query.memory_floors), entry])
    floor = by_size + _skew_cost(recency, entry, query.skew)
    return int(floor + (0 if covers(recency[SUMMARY, entry], query.summary) else BLOCKED + SCORE_LIMIT))


# The next two loops have no branch, and unsigned indexes that Numba need not test for wrapping, so that they are
# vectorised. A set of entries has one bit for each, since a loop over bits is mispredicted less than one with a test.


@lean_kernel
def block_floor(recency: Ints, block: int, query: Query) -> int:
    least = BLOCKED
    for offset in range(BLOCK):
        least = min(least, _score_floor(recency, np.uint64(block * BLOCK + offset), query))
    return least + query.least_bias if least < BLOCKED else BLOCKED


@lean_kernel
def _contenders(recency: Ints, block: int, query: Query, to_beat: int) -> tuple[int, int]:
    """The set of a block's entries whose floors are not above `to_beat`, and a floor for the others."""
    highest_score = min(to_beat - query.least_bias, BLOCKED - 1)
    contenders = 0
    others = BLOCKED
    for offset in range(BLOCK):
        floor = _score_floor(recency, np.uint64(block * BLOCK + offset), query)
        contenders |= (1 << offset) if floor <= highest_score else 0
        others = min(others, BLOCKED if floor <= highest_score else floor)
    return contenders, others + query.least_bias if others < BLOCKED else BLOCKED


@inlined
def _score(tables: Tables, query: Query, entry: int, slot: int) -> int:
    """Apart from the cost of NUMA cells. It means nothing on a host that does not fit."""
    ask = query.ask
    if ask[GPU]:
        waste = best_gap(tables.rows, tables.devices, tables.scoring, slot, ask[GPU])[1]
        unevenness = tables.scarcity[slot] * ask[GPU]
    else:
        waste = tables.recency[WASTE, entry]
        unevenness = _skew_cost(tables.recency, entry, query.skew)
    marginal = cost_given(tables.rows, tables.scoring, slot, ask[CPU], ask[MEMORY], ask[GPU], unevenness, waste)
    return int(tables.recency[STANDING, entry] + marginal)


@lean_kernel
def _score_contenders(
    tables: Tables, query: Query, rules: RuleTable, block: int, contenders: int, others: int, to_beat: int
) -> Scanned:
    """Each test is dearer than the last, and an entry is left as soon as its floor is too high to win."""
    rows = tables.rows
    recency = tables.recency
    best = NO_ENTRY
    best_key = BLOCKED
    unbiased = NO_ENTRY
    while contenders:
        entry = max(block * BLOCK + lowest_bit(contenders), 0)  # `max` shows the compiler that it will not wrap
        contenders &= contenders - 1
        if is_repeat(recency, unbiased, entry, entry):
            continue
        bar = min(best_key, to_beat)
        floor = _score_floor(recency, np.uint64(entry), query) + query.least_bias
        if floor > bar:
            others = min(others, floor)
            continue

        slot = max(recency[SLOT, entry], 0)
        bias = query.bias[slot]
        if query.rule_count and bias < BLOCKED:
            bias += rules_cost(rules.terms, rules.domains, rules.counts, ZERO, query.rule_count, slot)
        if bias == query.least_bias:
            unbiased = entry
        if bias >= BLOCKED // 2 or rows[slot, FENCES] & query.fences:
            continue

        key = bias + _score(tables, query, entry, slot)
        if key > bar:
            others = min(others, key)
            continue
        if not fits(rows, tables.devices, tables.cells, slot, query.ask):
            continue
        if query.ask[SPLIT]:
            key = bias + recency[STANDING, entry] + marginal_cost(tables, slot, query.ask)
        if key < best_key or (key == best_key and wins_tie(rows, recency, entry, best)):
            best = entry
            best_key = key
    if best_key < others:
        return Scanned(best, best_key, unbiased)
    return Scanned(NO_ENTRY, others, unbiased)


@inlined
def scan_block(tables: Tables, query: Query, rules: RuleTable, block: int, to_beat: int) -> Scanned:
    """It is sure to name the block's best entry if that has a key of `to_beat` or less."""
    contenders, others = _contenders(tables.recency, block, query, to_beat)
    if not contenders:
        return Scanned(NO_ENTRY, others, NO_ENTRY)
    return _score_contenders(tables, query, rules, block, contenders, others, to_beat)
