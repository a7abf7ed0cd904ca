"""Where a task's rules would keep a holder off its hosts, though the task took none of their room."""

import numpy as np

from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import reaches_other_hosts, rules_of, traits
from allotd.state.work import Task, one_of_each


def in_a_holders_way(pool: Pool, task: Task, held: Mask) -> Mask:
    """`held` is the hosts whose holds bind the task."""
    found = np.zeros(len(held), np.bool_)
    for key, rule in rules_of(task).items():
        if not reaches_other_hosts(rule):
            continue
        codes = pool.hosts.label(key.level).codes
        if traits(rule).excludes:
            found |= np.isin(codes, codes[held]) & (codes != ABSENT)
            continue
        for claim in pool.holds.claims.values():
            slots = [slot for slot in pool.holds.slots(claim) if held[slot]]
            if slots and any(key in rules_of(each) for each in one_of_each(pool.tasks_of(pool.work(claim.id)))):
                found |= np.isin(codes, codes[slots], invert=traits(rule).gathers)
    return found
