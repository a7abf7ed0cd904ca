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
    """Whether one more task of a kind on a host would obey every limit that does not balance."""
    fine = True
    for limit in range(len(limits)):
        role = roles[limit, kind]
        domain = domains[limit, host]
        measure = limits[limit, MEASURE]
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
    """Counts a task of a kind on a host under every limit (sign 1), or takes it out again (-1)."""
    for limit in range(len(limits)):
        role = roles[limit, kind]
        domain = domains[limit, host]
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
        floor = 0  # that every usable domain must reach
        short = 0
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
        measure = limits[limit, MEASURE]
        home = domains[limit, host]
        if roles[limit, kind] != HOLDER or measure == ALL_TASKS:
            continue
        total = limits[limit, RUNNING] - 1
        emptiest = limits[limit, FLOOR]
        for domain in range(1, tallies.shape[1]):
            total += tallies[limit, domain, ALL]
            if tallies[limit, domain, USABLE]:
                emptiest = min(emptiest, tallies[limit, domain, BEFORE] + tallies[limit, domain, ALL])
        others = tallies[limit, home, BEFORE] + tallies[limit, home, ALL] - 1
        baseline = total if measure == ALL_MEMBERS else emptiest
        if headroom(measure, limits[limit, CAP], others, baseline) < 1:
            return False
    return True


@kernel
def has_order(limits: Ints, roles: Ints, domains: Ints, tallies: Ints, kinds: Ints, hosts: Ints, looks: Ints) -> bool:
    """Whether these entered tasks obey their rules in some order. Counts `looks[0]` down, and gives up below zero.

    It goes depth first, each time taking away a task that could have been the last. In the end all are entered again.
    """
    tasks = len(kinds)
    remembers = tasks <= _MOST_REMEMBERED
    seen = np.zeros(1 << tasks if remembers else 1, np.bool_)  # by subset of the tasks, one bit each
    gone = np.zeros(tasks, np.bool_)
    path = np.empty(tasks, np.int64)  # the tasks that are gone, in order
    subset = 0  # the same, as bits
    depth = 0
    task = 0  # the next to try at this depth
    found = False
    while True:
        found |= depth == tasks
        if task < tasks and not found and looks[0] >= 0:
            looks[0] -= 1 + len(limits) * tallies.shape[1] // 4
            after = subset | 1 << task if remembers else 0
            is_like_previous = task > 0 and kinds[task - 1] == kinds[task] and hosts[task - 1] == hosts[task]
            is_new = not (gone[task] or seen[after] or (is_like_previous and not gone[task - 1]))
            if is_new and _may_be_last(limits, roles, domains, tallies, kinds[task], hosts[task]):
                enter(limits, roles, domains, tallies, kinds[task], hosts[task], -ONE)
                gone[task] = True
                seen[after] = remembers
                subset = after
                path[depth] = task
                depth += 1
                task = 0
            else:
                task += 1
        elif depth:
            depth -= 1
            task = path[depth]
            enter(limits, roles, domains, tallies, kinds[task], hosts[task], ONE)
            gone[task] = False
            subset = subset ^ 1 << task if remembers else 0
            task += 1
        else:
            return found
