"""What quotas make of a piece of work: ceilings, and what holds and guarantees keep under them."""

import math

import numpy as np

from allotd.engine.reserve.enforce.reserved import Reserved
from allotd.kernels.rows import ALL_FENCES, COUNT, KEPT
from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import plain
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand


def limits_in_the_way(work: Work, asked: dict[str, int], *, alone: bool) -> list[QuotaLimit]:
    """The ceilings that these amounts, by key, are over: `alone`, or with what runs."""
    limits = []
    for node, key, limit in work.group.ceilings:
        used = node.used[key]
        if asked.get(key) and asked[key] + (0 if alone else used) > limit:
            limits.append(QuotaLimit(node.path, key, plain(key, asked[key]), plain(key, used), plain(key, limit)))
    return limits


def is_too_long(work: Work) -> bool:
    """Whether it asks for a longer time limit than its group allows."""
    return (work.terms.time_limit or 0) > (work.group.time_limit or math.inf)


def is_too_small(work: Work, amounts: dict[str, int]) -> bool:
    """Whether the quota is too small for the work by itself, on whatever hosts."""
    return is_too_long(work) or any(amounts.get(key, 0) > limit for _, key, limit in work.group.ceilings)


def never_admit(work: Work, tasks: list[Task]) -> bool:
    """Whether quotas would keep it out even if nothing ran. Work that only moves needs none."""
    return not work.running and (not work.group.covered or is_too_small(work, demand(tasks)))


def is_exceeded(pool: Pool, tasks: list[Task]) -> bool:
    """Whether the tasks of one piece of work would be over a ceiling on whatever hosts, with what runs."""
    group = tasks[0].group
    ask = pool.ask(tasks)
    if pool.groups.accounts.admits(group.leaf, ask):
        return False
    if not pool.shut_out.may_be_joined_by(tasks):
        return True
    count_alone = np.zeros_like(ask)  # the room that they would take is counted already
    count_alone[COUNT] = ask[COUNT]
    return not pool.groups.accounts.admits(group.leaf, count_alone)


def allows(reserved: Reserved, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> bool:
    """Whether quotas let the work start now. Ceilings that turn on its hosts are the search's to keep."""
    pool = reserved.pool
    if work.running:
        return True  # it only moves
    if is_exceeded(pool, tasks):
        return False
    if work.terms.time_limit and is_too_long(work):
        return False
    if pool.holds.are_on_quota() or reserved.unused:
        return not is_withheld(reserved, tasks, fences)
    return True


def is_withheld(reserved: Reserved, tasks: list[Task], fences: int) -> bool:
    """Whether the tasks need something, under a ceiling or in the pool as a whole, that is held or kept for others."""
    kept_room = reserved.keep_room()
    group = tasks[0].group
    is_held = reserved.pool.holds.are_on_quota
    # Only under these could something be guaranteed to another group, or held.
    ceilings = [(node, key, limit) for node, key, limit in group.ceilings if node.children or is_held(node.path)]
    if not (ceilings or kept_room.protected_use):
        return False
    rights = reserved.rights(tasks)
    amounts = demand(tasks)
    if fences & KEPT and not rights.passes_kept and kept_room.leaves_too_little_to_reclaim(group, amounts):
        return True
    for node, key, limit in ceilings:
        is_under_ceiling = key in amounts and amounts[key] <= limit - node.used[key]
        if is_under_ceiling and amounts[key] > reserved.headroom(rights, node, key, limit, fences):
            return True
    return False
