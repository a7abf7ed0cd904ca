"""What quotas make of a piece of work: ceilings, and what holds and guarantees keep under them."""

import math

from allotd.engine.reserve.enforce.guarantees import anywhere
from allotd.engine.reserve.enforce.reserved import Reserved
from allotd.kernels.rows import ALL_FENCES, KEPT
from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import plain
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand


def limits_in_the_way(pool: Pool, work: Work, amounts: dict[str, int], *, alone: bool) -> list[QuotaLimit]:
    """The ceilings that these amounts are over, by themselves or with what runs, wherever they might go."""
    asked = anywhere(pool, amounts)
    return [
        QuotaLimit(node.path, key, *(plain(key, amount) for amount in (asked[key], node.used[key], limit)))
        for node, key, limit in work.group.ceilings
        if key in asked and asked[key] + (0 if alone else node.used[key]) > limit
    ]


def is_too_long(work: Work) -> bool:
    return (work.terms.time_limit or 0) > (work.group.time_limit or math.inf)


def is_too_small(work: Work, amounts: dict[str, int]) -> bool:
    """Whether the work is over some limit by itself, on whatever hosts."""
    return is_too_long(work) or any(amounts.get(key, 0) > limit for _, key, limit in work.group.ceilings)


def allows(reserved: Reserved, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> bool:
    """A task that only moves needs no more quota. Ceilings on a label are the finder's to keep, host by host."""
    pool = reserved.pool
    if work.running:
        return True
    if not pool.groups.accounts.admits(work.group.leaf, pool.ask(tasks)) or (
        work.terms.time_limit and is_too_long(work)
    ):
        return False
    return not ((pool.holds.on_quota or reserved.unused) and is_withheld(reserved, tasks, fences))


def shared_ceilings(pool: Pool, group: Group) -> list[tuple[Group, str, int]]:
    """Those of its ceilings under which something could be held, or guaranteed to another group."""
    return [ceiling for ceiling in group.ceilings if ceiling[0].children or ceiling[0].path in pool.holds.on_quota]


def is_withheld(reserved: Reserved, tasks: list[Task], fences: int) -> bool:
    """Whether what is left under a ceiling, or in the pool as a whole, is held or guaranteed to others."""
    shared = shared_ceilings(reserved.pool, tasks[0].group)
    if not (shared or reserved.shelters):
        return False
    rights, amounts = reserved.rights(tasks), demand(tasks)
    if fences & KEPT and reserved.lacks_unsheltered_room(rights, amounts):
        return True
    return any(
        key in amounts and reserved.headroom(rights, node, key, limit, fences) < amounts[key] <= limit - node.used[key]
        for node, key, limit in shared
    )
