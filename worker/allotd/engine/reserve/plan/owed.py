"""Finds the running tasks whose room a hold cannot count on, since it will be kept for their group once they leave.

Say that a team is guaranteed 8 cpu, and runs three tasks of 4. The room of the first to leave is free for anybody.
That of the other two goes back to the guarantee.
"""

import numpy as np

from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.reserve.plan.host_plan import HostPlan
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool


def owed_to_guarantees(pool: Pool, forecast: Forecast, plan: HostPlan, holder: Group) -> Mask | None:
    """Marks such tasks of the forecast, if the plan counts on any of them."""
    columns = pool.table.columns
    leaving = forecast.rows[: plan.leaving]
    is_guarded = pool.groups.accounts.table.guarded[columns.account[leaving]] != 0
    is_counted_on = is_guarded & ~columns.preemptible[leaving] & np.isin(columns.host[leaving], list(plan.needs))
    groups = {task.group for task in forecast.tasks(np.flatnonzero(is_counted_on))}
    owners = {node for group in groups for node in group.lineage if node.guaranteed and node not in holder.lineage}

    is_owed = np.zeros(len(forecast), np.bool_)
    for owner in owners:
        is_owed[_within_the_guarantee(pool, forecast, owner, plan.leaving)] = True
    return is_owed if (is_owed[: plan.leaving] & is_counted_on).any() else None


def _within_the_guarantee(pool: Pool, forecast: Forecast, owner: Group, leaving: int) -> list[int]:
    """The owner's tasks, from the first of those `leaving` that takes its use below its guarantee."""
    (indexes,) = forecast.under(owner).nonzero()
    above = {key: owner.used[key] - amount for key, amount in owner.guaranteed.items() if key != "tasks"}
    for position, task in enumerate(forecast.tasks(indexes[indexes < leaving])):
        charges = task.shape.amounts | pool.labelled.charges(task.shape, task.slot)
        for key in above.keys() & charges.keys():
            above[key] -= charges[key]
            if above[key] < 0:
                return list(indexes[position:])
    return []
