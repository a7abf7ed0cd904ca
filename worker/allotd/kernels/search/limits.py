"""Hard rules, as the exhaustive search keeps them.

A limit is a hard rule as some of the tasks word it. `limits[s]` has its terms, `roles[s, k]` says what a kind of task
is to it, and `domains[s, h]` is a host's domain, 0 if it has none. `tallies[s, d]` counts a domain's members.

The search takes tasks in an order of its own, so `may_add` and `may_balance` test only what must be true at the end.
Where tasks word one rule differently, or balance, `has_order` then looks for an order that obeys it at every step.
"""

import numpy as np

from allotd.kernels.compiler import kernel, lean_kernel
from allotd.kernels.fit.rules import ALL_MEMBERS, ALL_TASKS, EMPTIEST, headroom
from allotd.kernels.fit.tables import ONE
from allotd.kernels.rows import Ints

# RUNNING: its members that run already. FLOOR: the emptiest usable domain that the search cannot add to.
# BOUND_SO_FAR and TO_COME count the search's own tasks.
MEASURE, CAP, RUNNING, FLOOR, BOUND_SO_FAR, TO_COME, LIMIT = range(7)
# A STRICTER member's own wording implies this one.
OUTSIDER, MEMBER, STRICTER, HOLDER = range(4)
# BEFORE the search; added by it, in ALL and of those BOUND by the limit; OUTSIDERS added; whether it is USABLE.
BEFORE, ALL, BOUND, OUTSIDERS, USABLE, TALLY = range(6)

_MOST_REMEMBERED = 16  # tasks, whose every subset has a mark


@lean_kernel
def may_add(limits: Ints, roles: Ints, domains: Ints, tallies: Ints, kind: int, host: int) -> bool:
    fine = True
    for limit in range(len(limits)):
        role, domain, measure = roles[limit, kind], domains[limit, host], limits[limit, MEASURE]
        here = tallies[limit, domain, BEFORE] + tallies[limit, domain, BOUND]
        baseline = limits[limit, RUNNING] + limits[limit, BOUND_SO_FAR]
        if measure == ALL_TASKS:
            baseline = here + tallies[limit, domain, OUTSIDERS]
            fine &= not (role == OUTSIDER and tallies[limit, domain, BOUND] > 0)
        if role >= STRICTER and measure != EMPTIEST:
            fine &= headroom(measure, limits[limit, CAP], here, baseline) > 0
    return fine


@lean_kernel
def enter(limits: Ints, roles: Ints, domains: Ints, tallies: Ints, kind: int, host: int, sign: int) -> None:
    for limit in range(len(limits)):
        role, domain = roles[limit, kind], domains[limit, host]
        if role == OUTSIDER:
            tallies[limit, domain, OUTSIDERS] += sign
            continue
        limits[limit, TO_COME] -= sign
        tallies[limit, domain, ALL] += sign
        if role >= STRICTER:
            tallies[limit, domain, BOUND] += sign
            limits[limit, BOUND_SO_FAR] += sign


@lean_kernel
def may_balance(limits: Ints, tallies: Ints) -> bool:
    """Whether the members still to come could lift the emptiest domains far enough."""
    for limit in range(len(limits)):
        if limits[limit, MEASURE] != EMPTIEST:
            continue
        floor = short = 0
        for domain in range(1, tallies.shape[1]):
            if tallies[limit, domain, BOUND]:
                floor = max(floor, tallies[limit, domain, BEFORE] + tallies[limit, domain, BOUND] - limits[limit, CAP])
        for domain in range(1, tallies.shape[1]):
            if tallies[limit, domain, USABLE]:
                short += max(floor - tallies[limit, domain, BEFORE] - tallies[limit, domain, ALL], 0)
        if floor > limits[limit, FLOOR] or short > limits[limit, TO_COME]:
            return False
    return True


@lean_kernel
def _may_be_last(limits: Ints, roles: Ints, domains: Ints, tallies: Ints, kind: int, host: int) -> bool:
    """Whether a task that has been entered could have come after all the others."""
    for limit in range(len(limits)):
        measure, home = limits[limit, MEASURE], domains[limit, host]
        if roles[limit, kind] != HOLDER or measure == ALL_TASKS:
            continue
        total, emptiest = limits[limit, RUNNING] - 1, limits[limit, FLOOR]
        for domain in range(1, tallies.shape[1]):
            total += tallies[limit, domain, ALL]
            if tallies[limit, domain, USABLE]:
                emptiest = min(emptiest, tallies[limit, domain, BEFORE] + tallies[limit, domain, ALL])
        others = tallies[limit, home, BEFORE] + tallies[limit, home, ALL] - 1
        if headroom(measure, limits[limit, CAP], others, total if measure == ALL_MEMBERS else emptiest) < 1:
            return False
    return True


@kernel
def has_order(limits: Ints, roles: Ints, domains: Ints, tallies: Ints, kinds: Ints, hosts: Ints, looks: Ints) -> bool:
    """Whether these entered tasks obey their rules in some order. It takes them away, last first, then back."""
    tasks = len(kinds)
    remembers = tasks <= _MOST_REMEMBERED
    seen = np.zeros(1 << tasks if remembers else 1, np.bool_)
    gone = np.zeros(tasks, np.bool_)
    path = np.empty(tasks, np.int64)
    depth = task = subset = 0
    found = False
    while True:
        found |= depth == tasks
        if task < tasks and not found and looks[0] >= 0:
            looks[0] -= 1 + len(limits) * tallies.shape[1] // 4
            after = subset | 1 << task if remembers else 0
            repeats = (
                task > 0 and not gone[task - 1] and kinds[task - 1] == kinds[task] and hosts[task - 1] == hosts[task]
            )
            if gone[task] or repeats or seen[after]:
                task += 1
            elif _may_be_last(limits, roles, domains, tallies, kinds[task], hosts[task]):
                enter(limits, roles, domains, tallies, kinds[task], hosts[task], -ONE)
                path[depth], gone[task], seen[after] = task, True, remembers
                depth, task, subset = depth + 1, 0, after
            else:
                task += 1
        elif depth:
            depth -= 1
            task = path[depth]
            enter(limits, roles, domains, tallies, kinds[task], hosts[task], ONE)
            gone[task] = False
            task, subset = task + 1, subset ^ 1 << task if remembers else 0
        else:
            return found
