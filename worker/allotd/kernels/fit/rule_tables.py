"""Loads some rules from the books into a RuleTable, at a cost that follows the domains that have members.

The costly parts of a table are each host's domain, and which domains are open to a balance. Those do not depend on the
rules' names or members, so tables are kept in a scratch space, and rules that differ only in such ways share one. A
table is therefore good only until the next is loaded.
"""

from typing import NamedTuple

from allotd.kernels import members as books
from allotd.kernels.compiler import also_in_kernels, inlined, lean_kernel
from allotd.kernels.fit.rules import (
    ALL_TASKS,
    AT_BASELINE,
    BASELINE,
    CAP,
    COUNTS,
    DOMAINS,
    EMPTIEST,
    HARD,
    IS_OPEN,
    LABEL,
    LOADED,
    LOADED_DOMAIN,
    MEASURE,
    MEMBERS,
    MISS_COST,
    OPEN,
    PREFERS_EMPTIER,
    RUNNING,
    TERMS,
    UNLIMITED,
    RuleTable,
    cap_of,
)
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.members import MemberTable
from allotd.kernels.rows import TASKS, Ints

# `directory` opens with how many tables there are and how much of `space` they take. The rest is a hash table of
# where each table's arrays start.
_TABLES, _TAKEN, _BUCKETS_START = range(3)
_BUCKETS = 4096
DIRECTORY_LENGTH = _BUCKETS_START + _BUCKETS
# In `space`, a table's arrays come after a header, which is read backwards from their start.
_RULES, _FILTER = -1, -2
_HEADER = 2
_ANY_FILTER = -1


class RuleScratch(NamedTuple):
    """It is empty when `directory` is all zeros, and must be emptied when hosts change."""

    space: Ints
    directory: Ints


@also_in_kernels
def table_size(rules: int, slots: int, width: int) -> int:
    """How much space a table takes, if the widest of its levels has `width` codes."""
    return _HEADER + rules * (TERMS + slots + COUNTS * width)


@also_in_kernels
def table_at(space: Ints, start: int, rules: int, slots: int, width: int) -> RuleTable:
    domains_start = start + rules * TERMS
    counts_start = domains_start + rules * slots
    return RuleTable(
        space[start:domains_start].reshape((rules, TERMS)),
        space[domains_start:counts_start].reshape((rules, slots)),
        space[counts_start : counts_start + rules * COUNTS * width].reshape((rules, COUNTS, width)),
    )


@inlined  # a lean kernel must not return arrays, since its caller may count references to them
def load_rules(
    table: MemberTable, scratch: RuleScratch, rule_set: int, host_rows: Ints, bias: Ints, filter: int, miss_cost: int
) -> RuleTable:
    """A rule set's table, as things stand. `filter` is a number, from 0 up, that no other `bias` has had."""
    chosen = table.sets[rule_set : rule_set + table.sets[rule_set, books.LENGTH]]
    start, width = load(table, scratch, chosen, host_rows, bias, filter, miss_cost)
    return table_at(scratch.space, start, len(chosen), len(host_rows), width)


@lean_kernel
def load(
    table: MemberTable, scratch: RuleScratch, chosen: Ints, host_rows: Ints, bias: Ints, filter: int, miss_cost: int
) -> tuple[int, int]:
    """Load the rules that are `chosen`, by rows like those of `table.sets`. Returns their table's start and width."""
    width = 1
    for row in range(len(chosen)):
        level = table.rules[chosen[row, books.RULE], books.LEVEL]
        width = max(width, table.levels[level, books.LABEL_CODES])
    start = _find_or_make(table, scratch, chosen, width, bias, filter)
    terms, domains, counts = table_at(scratch.space, start, len(chosen), len(host_rows), width)
    for row in range(len(chosen)):
        rule = table.rules[chosen[row, books.RULE]]
        terms[row, HARD] = not chosen[row, books.SOFT]
        terms[row, PREFERS_EMPTIER] = rule[books.KIND_PREFERS_EMPTIER]
        terms[row, MISS_COST] = miss_cost
        terms[row, CAP] = cap_of(rule[books.KIND_KEEPS_MINORITY], chosen[row, books.MAX], rule[books.LIVE])
        tallies = table.tallies[rule[books.START] : rule[books.START] + rule[books.USED]]
        _load_members(terms[row], counts[row], tallies)
        if terms[row, MEASURE] == EMPTIEST:
            _find_emptiest(terms[row], counts[row], tallies)
        elif terms[row, MEASURE] == ALL_TASKS:
            _count_running(terms[row], counts[row], domains[row], host_rows)
    return start, width


@lean_kernel
def _load_members(terms: Ints, counts: Ints, tallies: books.SmallInts) -> None:
    """Put one rule's members in the place of those that were loaded before, and make their total the baseline."""
    for index in range(terms[LOADED]):
        counts[MEMBERS, counts[LOADED_DOMAIN, index]] = 0
    total = 0
    for index in range(len(tallies)):
        domain = tallies[index, books.DOMAIN]
        counts[MEMBERS, domain] = tallies[index, books.COUNT]
        counts[LOADED_DOMAIN, index] = domain
        total += tallies[index, books.COUNT]
    terms[LOADED] = len(tallies)
    terms[BASELINE] = total


@lean_kernel
def _find_emptiest(terms: Ints, counts: Ints, tallies: books.SmallInts) -> None:
    """Make the baseline the members in the emptiest open domain, and count the domains that have so few."""
    empty = terms[OPEN]
    least = UNLIMITED
    with_least = 0
    for index in range(len(tallies)):
        if not counts[IS_OPEN, tallies[index, books.DOMAIN]]:
            continue
        empty -= 1
        members = int(tallies[index, books.COUNT])
        if members < least:
            least = members
            with_least = 0
        if members == least:
            with_least += 1
    if empty > 0 or terms[OPEN] == 0:
        least = 0
        with_least = empty
    terms[BASELINE] = least
    terms[AT_BASELINE] = with_least


@lean_kernel
def _count_running(terms: Ints, counts: Ints, domains: Ints, host_rows: Ints) -> None:
    for domain in range(terms[DOMAINS]):
        counts[RUNNING, domain] = 0
    for slot in range(len(host_rows)):
        counts[RUNNING, domains[slot]] += host_rows[slot, TASKS]


@lean_kernel
def _find_or_make(table: MemberTable, scratch: RuleScratch, chosen: Ints, width: int, bias: Ints, filter: int) -> int:
    """The start of a table with these rules' measures and labels and, if one is a balance, with this filter."""
    space, directory = scratch
    needed_filter = _ANY_FILTER
    digest = 0
    for row in range(len(chosen)):
        rule = table.rules[chosen[row, books.RULE]]
        level = table.levels[rule[books.LEVEL]]
        if rule[books.KIND_MEASURE] == EMPTIEST:
            needed_filter = filter
        digest = (digest * 61 + level[books.LABEL_ROW] * 5 + rule[books.KIND_MEASURE]) % _BUCKETS
    home = (digest + needed_filter * 97) % _BUCKETS

    bucket = home
    while directory[_BUCKETS_START + bucket]:
        start = int(directory[_BUCKETS_START + bucket])
        if space[start + _FILTER] == needed_filter and _is_laid_out_for(table, chosen, space, start):
            return start
        bucket = (bucket + 1) % _BUCKETS

    size = table_size(len(chosen), len(bias), width)
    if directory[_TABLES] == _BUCKETS // 2 or directory[_TAKEN] + size > len(space):
        directory[:] = 0
        bucket = home
    start = int(directory[_TAKEN]) + _HEADER
    space[directory[_TAKEN] : directory[_TAKEN] + size] = 0
    space[start + _RULES] = len(chosen)
    space[start + _FILTER] = needed_filter
    _lay_out(table, chosen, bias, table_at(space, start, len(chosen), len(bias), width))
    directory[_BUCKETS_START + bucket] = start
    directory[_TABLES] += 1
    directory[_TAKEN] += size
    return start


@lean_kernel
def _is_laid_out_for(table: MemberTable, chosen: Ints, space: Ints, start: int) -> bool:
    if space[start + _RULES] != len(chosen):
        return False
    for row in range(len(chosen)):
        rule = table.rules[chosen[row, books.RULE]]
        terms = space[start + row * TERMS :]
        label = table.levels[rule[books.LEVEL], books.LABEL_ROW]
        if terms[MEASURE] != rule[books.KIND_MEASURE] or terms[LABEL] != label:
            return False
    return True


@lean_kernel
def _lay_out(table: MemberTable, chosen: Ints, bias: Ints, blank: RuleTable) -> None:
    """Fill in what a table keeps from one load to the next. A domain is open if it has a usable host."""
    terms, domains, counts = blank
    for row in range(len(chosen)):
        rule = table.rules[chosen[row, books.RULE]]
        level = table.levels[rule[books.LEVEL]]
        terms[row, MEASURE] = rule[books.KIND_MEASURE]
        terms[row, LABEL] = level[books.LABEL_ROW]
        terms[row, DOMAINS] = level[books.LABEL_CODES]
        codes = table.codes[level[books.LABEL_ROW]]
        for slot in range(len(bias)):
            domains[row, slot] = codes[slot]
        if terms[row, MEASURE] != EMPTIEST:
            continue
        for slot in range(len(bias)):
            domain = codes[slot]
            if domain != 0 and bias[slot] < BLOCKED and not counts[row, IS_OPEN, domain]:
                counts[row, IS_OPEN, domain] = 1
                terms[row, OPEN] += 1
