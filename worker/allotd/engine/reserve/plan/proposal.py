"""Draws up the hold that a piece of work would have now: on hosts, under ceilings, or both."""

import math
from typing import NamedTuple

from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import Amounts, anywhere
from allotd.engine.reserve.plan.forecast import Forecast, HostPlan
from allotd.state.changes import Hold
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.trial import as_waiting
from allotd.state.work import Work, demand

_QuotaTimes = dict[tuple[Group, str], float]  # when each ceiling will have room for it; 0 if it has now


class Proposal(NamedTuple):
    hold: Hold | None
    is_next_in_turn: bool = False  # as its hosts' plan has it
    found_no_hosts: bool = False  # though its quota would let it in
    awaits_held_hosts: bool = False  # it is next, when the holds that have them end


def most_held_hosts(pool: Pool) -> int:
    """Holds cover a tenth of the hosts, or one piece of work."""
    return len(pool.hosts.by_id) // 10


def propose(record: RoundRecord, finder: Finder, work: Work, *, with_hosts: bool, blindly: bool) -> Proposal:
    """Only `blindly` may it begin to hold hosts with no start time."""
    pool, claim = record.pool, record.pool.holds.claims.get(work.id)
    own_hosts = len(claim.hosts) if claim else 0
    with as_waiting(pool, work) as tasks:
        forecast, amounts = Forecast(record, finder, work, tasks), anywhere(pool, demand(tasks))
        times = forecast.quota_times(amounts)
        # A ceiling on a label is in its way only if other hosts will not do.
        time = max([time for (_, key), time in times.items() if "[" not in key], default=0.0)
        if time == math.inf and not claim and any(node.path in pool.holds.on_quota for node, _ in times):
            return Proposal(None)  # it would let nothing in; its turn comes after the hold that is there
        with_hosts &= time < math.inf or own_hosts > 0
        plan = forecast.hosts(time) if with_hosts else None
    found_no_hosts = with_hosts and time < math.inf and not plan
    others = len(pool.holds.on_slot) - own_hosts
    awaits = with_hosts and others > 0 and (not plan or others + len(plan.needs) > most_held_hosts(pool))
    if awaits or (plan and plan.time == math.inf and not (own_hosts or blindly)):
        plan = None
    hold = _hold(pool, work, forecast, amounts, times, plan)
    return Proposal(hold, bool(plan and plan.is_next_in_turn), found_no_hosts, awaits)


def _hold(
    pool: Pool, work: Work, forecast: Forecast, amounts: Amounts, times: _QuotaTimes, plan: HostPlan | None
) -> Hold | None:
    claim = pool.holds.claims.get(work.id)
    time = plan.time if plan else max(times.values(), default=0.0)
    if plan and pool.labelled.parts:
        slots = list(plan.needs)
        amounts = {key: n for key, n in amounts.items() if "[" not in key or pool.labelled.hosts(key)[slots].any()}
    held = {
        node.path: node
        for (node, key), when in times.items()
        if (key in amounts and (when or (plan and time < math.inf))) or (claim and node.path in claim.groups)
    }
    if not (plan or (held and (time or claim))):
        return None
    time = time or math.inf
    needs = sorted((pool.hosts.by_slot[slot].id, need) for slot, need in plan.needs.items()) if plan else []
    hold = Hold(work.id, tuple(id for id, _ in needs), tuple(sorted(held)))
    hold.amounts, hold.needs = tuple(sorted(amounts.items())), tuple(need for _, need in needs)
    hold.returning = tuple(
        tuple((key, forecast.returning(node, key, time)) for node, key in times if node is held[path])
        for path in hold.groups
    )
    hold.starts_by = time if time < math.inf else None
    return hold
