"""What a rule means, for the scan, the search, `capacity` and the explanations alike.

A rule holds the members in a domain against a baseline. Its measure says which, and state/rules.py gives each kind
its measure and its cap.
"""

from typing import NamedTuple

from allotd.kernels.compiler import also_in_kernels, inlined, lean_kernel
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import Ints

# The baseline is nothing, the members in all domains, the members in the emptiest, or the tasks in this one.
CAP_ALONE, ALL_MEMBERS, EMPTIEST, ALL_TASKS = range(4)
UNLIMITED = 1 << 40
MOST_MISSES = 1000  # for one rule

# A rule's terms. It has so many DOMAINS, OPEN of which count for EMPTIEST, and AT_BASELINE of those are the emptiest.
MEASURE, HARD, PREFERS_EMPTIER, MISS_COST, DOMAINS, OPEN, CAP, BASELINE, AT_BASELINE = range(9)
# Only kernels/fit/rule_tables.py reads these: the row of its label, and how many domains were loaded with members.
LABEL, LOADED, TERMS = range(9, 12)
# A rule's counts, by domain; and last a list of the domains that were loaded with members.
MEMBERS, RUNNING, IS_OPEN, LOADED_DOMAIN, COUNTS = range(5)


class RuleTable(NamedTuple):
    terms: Ints  # by rule
    domains: Ints  # by rule and slot; 0 where a host lacks the label
    counts: Ints  # by rule, then MEMBERS, RUNNING or IS_OPEN, then domain


@also_in_kernels
def cap_of(keeps_minority: int, most: int, live: int) -> int:
    """A rule's cap, given its `max` and how many members run or wait."""
    return max(1, (live - 1) // 2) if keeps_minority else most


@lean_kernel
def headroom(measure: int, cap: int, members: int, baseline: int) -> int:
    """How many more members a domain may take. Below 1, one more would break the rule by 1 less this."""
    if measure == ALL_MEMBERS:
        return UNLIMITED if members == baseline else 1 - (baseline - members)
    if measure == ALL_TASKS:
        return UNLIMITED if members >= baseline else 0
    return cap - members + (baseline if measure == EMPTIEST else 0)


@inlined
def headroom_in(terms: Ints, counts: Ints, rule: int, domain: int) -> int:
    baseline = counts[rule, RUNNING, domain] if terms[rule, MEASURE] == ALL_TASKS else terms[rule, BASELINE]
    return headroom(terms[rule, MEASURE], terms[rule, CAP], counts[rule, MEMBERS, domain], baseline)


@lean_kernel
def domain_cost(terms: Ints, counts: Ints, rule: int, domain: int) -> int:
    """What one rule adds to the keys of a domain's hosts."""
    misses = 1 - headroom_in(terms, counts, rule, domain) if domain else MOST_MISSES
    if misses > 0 and terms[rule, HARD]:
        return BLOCKED
    if domain and terms[rule, PREFERS_EMPTIER]:
        misses = counts[rule, MEMBERS, domain]
    return int(min(max(misses, 0), MOST_MISSES) * terms[rule, MISS_COST])


@lean_kernel
def rules_cost(terms: Ints, domains: Ints, counts: Ints, first: int, end: int, slot: int) -> int:
    """What some of the rules add to a host's key."""
    total = 0
    for rule in range(first, end):
        cost = domain_cost(terms, counts, rule, domains[rule, slot])
        if cost == BLOCKED:
            return BLOCKED
        total += cost
    return total


@lean_kernel
def judge_domains(terms: Ints, counts: Ints, rule: int, costs: Ints, headrooms: Ints) -> None:
    for domain in range(len(costs)):
        costs[domain] = domain_cost(terms, counts, rule, domain)
        headrooms[domain] = headroom_in(terms, counts, rule, domain)


@lean_kernel
def count_member(terms: Ints, domains: Ints, counts: Ints, slot: int, step: int) -> int:
    """Enter a member in a loaded table, but not in the books. Returns the last rule that got looser, or -1.

    A `step` of -1 takes back only the member's count, so the table must then be loaded again.
    """
    loosened = -1
    for rule in range(len(terms)):
        domain = domains[rule, slot]
        counts[rule, MEMBERS, domain] += step
        counts[rule, RUNNING, domain] += step
        if domain == 0 or step < 0:
            continue
        if terms[rule, MEASURE] != EMPTIEST:
            terms[rule, BASELINE] += 1
            continue
        was_emptiest = counts[rule, MEMBERS, domain] == terms[rule, BASELINE] + 1
        if not was_emptiest:
            continue
        terms[rule, AT_BASELINE] -= 1
        if terms[rule, AT_BASELINE] == 0:
            _raise_baseline(terms, counts, rule)
            loosened = rule
    return loosened


@inlined
def _raise_baseline(terms: Ints, counts: Ints, rule: int) -> None:
    """The last of a balance's emptiest domains has gained a member."""
    terms[rule, BASELINE] += 1
    for domain in range(terms[rule, DOMAINS]):
        is_emptiest = counts[rule, MEMBERS, domain] == terms[rule, BASELINE]
        terms[rule, AT_BASELINE] += counts[rule, IS_OPEN, domain] * is_emptiest
