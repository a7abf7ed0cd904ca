"""What stops holds from idling the pool: how many hosts they may have, their budget, and when they lapse.

A hold is open-ended if it has no start time, because a task in its way has no time limit.
"""

import math

from allotd.state.groups import Group
from allotd.state.holds import BUDGET_RATE, WHOLE_POOL, Claim
from allotd.state.pool import Pool
from allotd.state.usage import DAY
from allotd.state.work import after

_PATIENCE = 8  # typical run times, for an open-ended hold


def most_held_hosts(pool: Pool) -> int:
    """Holds cover a tenth of the hosts, or one piece of work."""
    return len(pool.hosts.by_id) // 10


def may_hold_more_hosts(pool: Pool) -> bool:
    if len(pool.holds.on_slot) >= max(most_held_hosts(pool), 1):
        return False
    if may_hold_open_ended(pool):
        return True
    return pool.table.first_limit() is not None  # only a running task's limit can give a start time


def may_hold_open_ended(pool: Pool) -> bool:
    """Whether an open-ended hold may begin on hosts: the budget is not overdrawn, and no hold has lapsed lately."""
    return pool.holds.budget(pool.time) >= 0 and pool.holds.history.resting.get(WHOLE_POOL, pool.time) <= pool.time


def is_resting(pool: Pool, group: Group) -> bool:
    """Whether a hold of the group's lapsed so lately that it may not begin an open-ended one."""
    return pool.holds.history.resting.get(group.path, pool.time) > pool.time


def next_easing(pool: Pool) -> float:
    """When a rest next ends, or an overdrawn budget could have recovered."""
    times = [until for until in pool.holds.history.resting.values() if until > pool.time]
    budget = pool.holds.budget(pool.time)
    if budget < 0:
        times.append(after(pool.time, 1 - budget / BUDGET_RATE))
    return min(times, default=math.inf)


def lapses_at(pool: Pool, claim: Claim) -> float:
    """When a hold is given up: once its start is well overdue or, if it is open-ended, once it gets nowhere."""
    hold_after = pool.policy.hold_after
    if claim.starts_by is not None:
        return after(claim.starts_by, hold_after)
    patience = max(hold_after, _PATIENCE * pool.holds.typical_run)
    setback = pool.holds.history.setbacks.get(claim.id)
    if setback:
        patience *= 2**setback.lapses
    return after(claim.progress, max(min(patience, DAY), hold_after))


def next_lapse(pool: Pool) -> float:
    """When the next hold lapses. Like holds lapse in order, so only the first of each kind is worked out."""
    timed: list[Claim] = []
    open_ended: list[Claim] = []
    candidates: list[Claim] = []
    for claim in pool.holds.claims.values():
        if claim.starts_by is not None:
            timed.append(claim)
        elif claim.id in pool.holds.history.setbacks:
            candidates.append(claim)  # each has a patience of its own
        else:
            open_ended.append(claim)
    if timed:
        candidates.append(min(timed, key=lambda claim: (claim.starts_by, claim.seniority)))
    if open_ended:
        candidates.append(min(open_ended, key=lambda claim: (claim.progress, claim.seniority)))
    return min([lapses_at(pool, claim) for claim in candidates], default=math.inf)
