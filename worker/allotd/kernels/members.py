"""The books of the rules: how many members each has, and how many of them run in each domain.

A rule set stands for the rules of like tasks. It is the first of some consecutive rows of `sets`, one for each rule.

Each rule owns a region of `tallies` with a row for each of its members at least, so counting never runs out of room.
The region starts with a tally for each domain that has members, in no order. It is also a hash table of those domains.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import also_in_kernels, lean_kernel
from allotd.kernels.rows import Ints

SmallInts = NDArray[np.int32]

NO_RULE_SET = 0
NO_TALLY = 0  # the first row of `tallies` is in no region
FULL = -1

# A row of `rules`. LIVE members run or wait. Its region has SIZE rows from START, and the first USED are tallies.
KIND_MEASURE, KIND_KEEPS_MINORITY, KIND_PREFERS_EMPTIER, LEVEL, LIVE, START, SIZE, USED, RULE_COLUMNS = range(9)
# A row of `sets`. Only a set's first row says how many rows the set has, and how many tasks have the set.
RULE, MAX, SOFT, LENGTH, HOLDERS, SET_COLUMNS = range(6)
# A row of `tallies`. Each row is also a bucket of the hash table, which chains tallies from its FIRST.
DOMAIN, COUNT, NEXT, FIRST, TALLY_COLUMNS = range(5)
# A row of `levels`: its label's row in `codes`, and how many codes that label has.
LABEL_ROW, LABEL_CODES, LEVEL_COLUMNS = range(3)


class MemberTable(NamedTuple):
    rules: Ints
    sets: Ints
    tallies: SmallInts
    levels: Ints
    codes: SmallInts  # by label and slot; 0 where a host lacks the label


@also_in_kernels
def _bucket(rules: Ints, rule: int, domain: int) -> int:
    bucket: int = rules[rule, START] + (domain & (rules[rule, SIZE] - 1))
    return bucket


@also_in_kernels
def find_tally(rules: Ints, tallies: SmallInts, rule: int, domain: int) -> int:
    """The row that counts a rule's members in a domain, or NO_TALLY."""
    tally: int = tallies[_bucket(rules, rule, domain), FIRST]
    while tally != NO_TALLY and tallies[tally, DOMAIN] != domain:
        tally = tallies[tally, NEXT]
    return tally


@lean_kernel
def count_members(table: MemberTable, rule_set: int, slot: int, sign: int) -> None:
    """Enter a task in its host's domains (sign 1), or take it out (-1). A host without the label is in no domain."""
    rules = table.rules
    tallies = table.tallies
    for row in range(rule_set, rule_set + table.sets[rule_set, LENGTH]):
        rule = table.sets[row, RULE]
        domain = table.codes[table.levels[rules[rule, LEVEL], LABEL_ROW], slot]
        if domain == 0:
            continue
        tally = find_tally(rules, tallies, rule, domain)
        if tally == NO_TALLY:
            if sign < 0 or rules[rule, USED] == rules[rule, SIZE]:
                raise AssertionError("a task was counted twice, or taken out of a domain that it is not in")
            _append_tally(rules, tallies, rule, domain, sign)
        else:
            tallies[tally, COUNT] += sign
            if tallies[tally, COUNT] == 0:
                _remove_tally(rules, tallies, rule, tally)


@lean_kernel
def add_holders(table: MemberTable, rule_sets: Ints, end: int) -> int:
    """Enrol a task for each entry. A rule that outgrows its region gets a new one, after `end`.

    Returns where the regions now end. If that is FULL, the tasks are enrolled, and `repack` must give them room.
    """
    rules = table.rules
    sets = table.sets
    for rule_set in rule_sets:
        sets[rule_set, HOLDERS] += 1
        for row in range(rule_set, rule_set + sets[rule_set, LENGTH]):
            rules[sets[row, RULE], LIVE] += 1
    for rule_set in rule_sets:
        for row in range(rule_set, rule_set + sets[rule_set, LENGTH]):
            rule = sets[row, RULE]
            if rules[rule, LIVE] <= rules[rule, SIZE]:
                continue
            if end + _region_size(rules[rule, LIVE]) > len(table.tallies):
                return FULL
            end = _move_region(rules, rule, table.tallies, table.tallies, end)
    return end


@lean_kernel
def remove_holders(table: MemberTable, rule_sets: Ints) -> int:
    """Withdraw a task for each entry. Overwrites the first entries with the sets now unused, and returns how many."""
    sets = table.sets
    unused = 0
    for rule_set in rule_sets:
        sets[rule_set, HOLDERS] -= 1
        for row in range(rule_set, rule_set + sets[rule_set, LENGTH]):
            table.rules[sets[row, RULE], LIVE] -= 1
        if rule_set != NO_RULE_SET and sets[rule_set, HOLDERS] == 0:
            rule_sets[unused] = rule_set
            unused += 1
    return unused


@lean_kernel
def repack(rules: Ints, chosen: Ints, old: SmallInts, new: SmallInts) -> int:
    """Move these rules' regions side by side into an array of zeros, and return where they end.

    They take less than two rows for each member.
    """
    end = NO_TALLY + 1
    for rule in chosen:
        end = _move_region(rules, rule, old, new, end)
    return end


@lean_kernel
def spread_counts(rules: Ints, tallies: SmallInts, rule: int, by_domain: Ints) -> None:
    """Write the count of each of a rule's tallies at the code of its domain."""
    for tally in range(rules[rule, START], rules[rule, START] + rules[rule, USED]):
        by_domain[tallies[tally, DOMAIN]] = tallies[tally, COUNT]


@lean_kernel
def _region_size(members: int) -> int:
    """A power of two, so that the low bits of a domain's code pick its bucket."""
    size = 1
    while size < members:
        size *= 2
    return size


@lean_kernel
def _move_region(rules: Ints, rule: int, old: SmallInts, new: SmallInts, start: int) -> int:
    """Give a rule a region that fits its members, in rows that have never been used. Returns the region's end."""
    old_tallies = range(rules[rule, START], rules[rule, START] + rules[rule, USED])
    size = _region_size(rules[rule, LIVE])
    rules[rule, START] = start
    rules[rule, SIZE] = size
    rules[rule, USED] = 0
    for tally in old_tallies:
        _append_tally(rules, new, rule, old[tally, DOMAIN], old[tally, COUNT])
    return start + size


@lean_kernel
def _append_tally(rules: Ints, tallies: SmallInts, rule: int, domain: int, count: int) -> None:
    tally = rules[rule, START] + rules[rule, USED]
    rules[rule, USED] += 1
    tallies[tally, DOMAIN] = domain
    tallies[tally, COUNT] = count
    _link(rules, tallies, rule, tally)


@lean_kernel
def _remove_tally(rules: Ints, tallies: SmallInts, rule: int, tally: int) -> None:
    """The rule's last tally fills the gap."""
    rules[rule, USED] -= 1
    last = rules[rule, START] + rules[rule, USED]
    _unlink(rules, tallies, rule, tally)
    if tally != last:
        _unlink(rules, tallies, rule, last)
        tallies[tally, DOMAIN] = tallies[last, DOMAIN]
        tallies[tally, COUNT] = tallies[last, COUNT]
        _link(rules, tallies, rule, tally)


@lean_kernel
def _link(rules: Ints, tallies: SmallInts, rule: int, tally: int) -> None:
    bucket = _bucket(rules, rule, tallies[tally, DOMAIN])
    tallies[tally, NEXT] = tallies[bucket, FIRST]
    tallies[bucket, FIRST] = tally


@lean_kernel
def _unlink(rules: Ints, tallies: SmallInts, rule: int, tally: int) -> None:
    bucket = _bucket(rules, rule, tallies[tally, DOMAIN])
    before = tallies[bucket, FIRST]
    if before == tally:
        tallies[bucket, FIRST] = tallies[tally, NEXT]
        return
    while tallies[before, NEXT] != tally:
        before = tallies[before, NEXT]
    tallies[before, NEXT] = tallies[tally, NEXT]
