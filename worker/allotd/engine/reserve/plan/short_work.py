"""What an open-ended hold lets in: work that is likely to be long gone when the hosts have drained.

Such a hold has promised no time, so a guess breaks no promise. Once only what was let in is in the way, no more is.
"""

import math

import numpy as np

from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.reserve.plan.host_plan import HostPlan
from allotd.state.changes import Hold
from allotd.state.claim import Claim
from allotd.state.pool import Pool

_SHORT_SHARE = 1 / 8  # of the longest run lately
_MOST_QUICK_GROUPS = 100


def let_in_short_work(pool: Pool, hold: Hold, claim: Claim | None, plan: HostPlan, forecast: Forecast) -> None:
    """Writes into the hold how short work must be, and which groups' work has lately been."""
    if plan.time < math.inf:
        return
    columns = pool.table.columns
    is_on_its_hosts = pool.hosts.mask(plan.needs)[forecast.slots]
    in_the_way = forecast.rows[: plan.leaving][is_on_its_hosts[: plan.leaving]]
    waits_for_older_tasks = claim is None or (columns.started[in_the_way] < claim.seniority).any()
    if not waits_for_older_tasks:
        return

    run_times = pool.holds.run_times
    hold.short_run = max(round(_SHORT_SHARE * run_times.longest, 3), claim.short_run if claim else 0.0)
    there = forecast.rows[is_on_its_hosts]
    running_long = there[columns.since[there] < pool.time - hold.short_run]
    _, one_of_each_group = np.unique(columns.account[running_long], return_index=True)
    slow = {task.group.path for task in pool.table.at(running_long[one_of_each_group])}
    quick = [path for path, run in run_times.longest_by_group.items() if run < hold.short_run and path not in slow]
    hold.quick_groups = tuple(quick[-_MOST_QUICK_GROUPS:])
