"""What quotas make of a piece of work: ceilings, others' holds on them, and guarantees."""

import math

import numpy as np

from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import plain
from allotd.state.groups import Group
from allotd.state.holds import UNGUARANTEED, Claim
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand

Amounts = dict[str, int]


def limits_in_the_way(group: Group, amounts: Amounts, *, alone: bool) -> list[QuotaLimit]:
    """The ceilings that these amounts are over, by themselves or with what runs."""
    return [
        QuotaLimit(node.path, name, *(plain(name, amount) for amount in (amounts[name], node.used[name], limit)))
        for node, name, limit in group.ceilings
        if name in amounts and amounts[name] + (0 if alone else node.used[name]) > limit
    ]


def is_too_long(work: Work) -> bool:
    return (work.terms.time_limit or 0) > (work.group.time_limit or math.inf)


def is_too_small(work: Work, amounts: Amounts) -> bool:
    """Whether the work is over some limit by itself."""
    return is_too_long(work) or any(amounts.get(resource, 0) > limit for _, resource, limit in work.group.ceilings)


def allows(pool: Pool, work: Work, tasks: list[Task]) -> bool:
    if work.terms.time_limit and is_too_long(work):
        return False
    return pool.groups.accounts.admits(work.group.leaf, pool.ask(tasks)) and not (
        (pool.holds.on_quota and held(pool, work, demand(tasks)))
        or (pool.groups.guarantors and guaranteed_to_others(pool, work, demand(tasks)))
    )


def held(pool: Pool, work: Work, amounts: Amounts) -> bool:
    for node, resource, limit in work.group.ceilings:
        claims = resource in amounts and pool.holds.on_quota.get(node.path)
        if claims and node.used[resource] + amounts[resource] + _kept(pool, work, claims, resource) > limit:
            return True
    return False


def _kept(pool: Pool, work: Work, claims: dict[str, Claim], resource: str) -> int:
    own = pool.holds.claims.get(work.id)
    return sum(
        claim.amounts.get(resource, 0)
        for claim in claims.values()
        if not (own and own.seniority <= claim.seniority)
        and not (claim.group == work.group.path and claim.priority < work.terms.priority)
    )


def guaranteed_to_others(pool: Pool, work: Work, amounts: Amounts) -> bool:
    """Whether the work cannot be evicted, and would eat into what other groups may yet call for."""
    if work.terms.preemptible:
        return False
    for resource, amount in amounts.items():
        if resource != "tasks" and pool.groups.root.below.get(resource):
            others = _others_reserve(work.group, resource, amount)
            if others and (claims := pool.holds.on_quota.get(UNGUARANTEED)):
                others += _kept(pool, work, claims, resource)
            if others and _free(pool, resource) - amount < others:
                return True
    return False


def lacks_unguaranteed_room(pool: Pool, work: Work, amounts: Amounts) -> bool:
    """Whether others' guarantees keep the work out now, and would not if the pool emptied."""
    return guaranteed_to_others(pool, work, amounts) and all(
        pool.hosts.totals[resource] - amount >= _others_reserve(work.group, resource, amount)
        for resource, amount in amounts.items()
        if resource != "tasks"
    )


def _others_reserve(group: Group, resource: str, amount: int) -> int:
    """The unused guarantees off the group's lineage; 0 if the amount stays within one that is on it."""
    others = group.below[resource]
    for node in group.lineage:
        if guaranteed := node.guaranteed.get(resource):
            others = min(others, guaranteed)
            if node.used[resource] + amount + others <= guaranteed:
                return 0
        assert node.parent is not None
        others += node.parent.below[resource] - node.reserve[resource]
    return others


def _free(pool: Pool, resource: str) -> int:
    """On the usable hosts, all together."""
    hosts = pool.hosts
    free = hosts.totals[resource] - pool.groups.root.used[resource]
    if hosts.unusable and resource in pool.room.columns:
        slots, column = np.fromiter(hosts.unusable, np.int64), pool.room.columns[resource]
        free += sum((pool.room.capacity[slots, column] - pool.room.rows[slots, column]).tolist())
    return free


def within_guarantee(group: Group, amounts: Amounts) -> Group | None:
    """The nearest of a group and its ancestors whose guarantee covers these amounts on top of its use."""
    for node in group.lineage:
        asked = node.guaranteed.keys() & amounts.keys()
        if asked and all(node.used[name] + amounts[name] <= node.guaranteed[name] for name in asked):
            return node
    return None


def scarce(pool: Pool, amounts: Amounts) -> set[str]:
    """Those of these amounts that the pool as a whole does not have free."""
    if not pool.groups.guarantors:
        return set()
    return {name for name, amount in amounts.items() if name != "tasks" and _free(pool, name) < amount}


def can_spare(group: Group, amounts: Amounts, taker: Group, scarce: set[str]) -> bool:
    """Whether giving these amounts up leaves every guarantee met that the taker does not share.

    A group that borrows cpu cannot shelter behind memory that it is promised and does not use, unless
    memory is what the taker lacks.
    """
    for node in group.lineage:
        if node.guaranteed and node not in taker.lineage:
            above = [(name, node.used[name] - floor) for name, floor in node.guaranteed.items() if name in amounts]
            binding = [(name, excess) for name, excess in above if excess >= 0 or name in scarce] or above
            if any(excess < amounts[name] for name, excess in binding):
                return False
    return True
