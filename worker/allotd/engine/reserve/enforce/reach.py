"""Where a task's rules would keep a holder off its hosts, though the task took none of their room."""

from collections.abc import Iterator

import numpy as np

from allotd.state.holds import Claim
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, reaches_other_hosts, rules_of, traits
from allotd.state.work import Task, one_of_each


def could_bar_a_holder(pool: Pool, task: Task) -> bool:
    """From a host that is not held, where the holder could not evict it."""
    own = task.id, task.job and task.job.id
    return any(
        traits(rule).excludes or any(claim.id not in own for claim, _, _ in _holders_under(pool, key))
        for key, rule in rules_of(task).items()
        if reaches_other_hosts(rule)
    )


def in_a_holders_way(pool: Pool, task: Task, newcomers: int, held: Mask) -> Mask:
    """The task is one of so many that are placed together. `held` is the hosts whose holds bind it."""
    found = np.zeros(len(held), np.bool_)
    for key, rule in rules_of(task).items():
        if not reaches_other_hosts(rule):
            continue
        column, kind = pool.hosts.label(key.level), traits(rule)
        if kind.excludes:
            found |= np.isin(column.codes, column.codes[held]) & (column.codes != ABSENT)
            continue
        coming = pool.rules.members[key].by_domain(len(column.values)) + newcomers
        caps = np.full(len(coming), np.inf)
        for claim, members, cap in _holders_under(pool, key):
            domains = np.unique(column.codes[[slot for slot in pool.holds.slots(claim) if held[slot]]])
            if kind.caps and not kind.counts_waiting:  # no other limit is sure to be the same when the holder starts
                coming[domains] += members
                caps[domains] = np.minimum(caps[domains], cap)
            elif len(domains):
                found |= np.isin(column.codes, domains, invert=kind.gathers)
        found |= (coming > caps)[column.codes]
    return found


def _holders_under(pool: Pool, key: RuleKey) -> Iterator[tuple[Claim, int, int]]:
    """The holds on hosts for members of a rule, each with how many tasks it is for and the lowest `max` of those."""
    for claim in pool.holds.claims.values():
        tasks = pool.tasks_of(pool.work(claim.id)) if claim.hosts else []
        if caps := [rule.max for each in one_of_each(tasks) if (rule := rules_of(each).get(key))]:
            yield claim, len(tasks), min(caps)
