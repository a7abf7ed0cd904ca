"""Where a task's rules would keep a holder off its hosts, though the task took none of their room."""

from typing import NamedTuple

import numpy as np

from allotd.state.claim import Claim
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, reaches_other_hosts, rules_of, traits
from allotd.state.work import Task, one_of_each


class _Holder(NamedTuple):
    """Work that has a hold on hosts, and is a member of some rule."""

    claim: Claim
    tasks: int
    cap: int  # the lowest `max` that its tasks give the rule


def has_far_reaching_rule(task: Task) -> bool:
    return any(map(reaches_other_hosts, task.shape.rules))


def could_bar_a_holder(pool: Pool, task: Task) -> bool:
    """Whether its rules could keep a holder out from a host that is not held, where the holder could not evict it."""
    own_ids = {task.id, (task.job or task).id}
    for key, rule in rules_of(task).items():
        if not reaches_other_hosts(rule):
            continue
        if traits(rule).excludes or any(holder.claim.id not in own_ids for holder in _holders_under(pool, task, key)):
            return True
    return False


def in_a_holders_way(pool: Pool, task: Task, newcomers: int, held: Mask) -> Mask:
    """The hosts from which the task would bar a holder of the `held` hosts, if placed as one of so many `newcomers`."""
    in_the_way = np.zeros(len(held), np.bool_)
    for key, rule in rules_of(task).items():
        if not reaches_other_hosts(rule):
            continue
        if traits(rule).excludes:
            domain_of = pool.hosts.label(key.level).codes
            in_the_way |= np.isin(domain_of, domain_of[held]) & (domain_of != ABSENT)
        else:
            in_the_way |= _in_a_fellow_members_way(pool, task, key, newcomers, held)
    return in_the_way


def _in_a_fellow_members_way(pool: Pool, task: Task, key: RuleKey, newcomers: int, held: Mask) -> Mask:
    """The hosts on which more members of a rule could break it for a holder that is a member too."""
    label = pool.hosts.label(key.level)
    kind = traits(key)
    members = pool.rules.members[key].by_domain(len(label.values)) + newcomers
    caps = np.full(len(members), np.inf)
    in_the_way = np.zeros(len(held), np.bool_)
    for holder in _holders_under(pool, task, key):
        slots = [slot for slot in pool.holds.slots(holder.claim) if held[slot]]
        if not slots:
            continue
        domains = np.unique(label.codes[slots])
        if kind.has_fixed_cap:  # no other limit is sure to be the same when the holder starts
            members[domains] += holder.tasks
            caps[domains] = np.minimum(caps[domains], holder.cap)
        elif kind.gathers:
            in_the_way |= ~np.isin(label.codes, domains)
        else:
            in_the_way |= np.isin(label.codes, domains)
    in_the_way |= (members > caps)[label.codes]
    return in_the_way


def _holders_under(pool: Pool, task: Task, key: RuleKey) -> list[_Holder]:
    """The members of the rule that have holds, which could bind the task."""
    of_its_group = pool.holds.by_priority.claims_of(task.group.path)
    outranking = [claim for claim in of_its_group if claim.priority > task.terms.priority]
    holders = []
    for claim in (*pool.holds.claims.values(), *outranking):
        if not claim.hosts:
            continue
        tasks = pool.tasks_of(pool.work(claim.id))
        caps = [rules[key].max for rules in map(rules_of, one_of_each(tasks)) if key in rules]
        if caps:
            holders.append(_Holder(claim, len(tasks), min(caps)))
    return holders
