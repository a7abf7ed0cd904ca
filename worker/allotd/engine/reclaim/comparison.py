"""Chooses between plans, in the order that docs/internals/scheduling.md gives under "Victims"."""

from allotd.engine.reclaim.costs import VictimCosts
from allotd.engine.reclaim.victims import Eviction, total_size
from allotd.state.groups import Group


def cheapest_plan(plans: list[Eviction], costs: VictimCosts) -> Eviction | None:
    """The plan that costs least, or None if there is none. Of plans that cost the same, the first in the list."""
    if len(plans) <= 1:
        return plans[0] if plans else None
    highest_priorities = [_highest_priority_by_group(plan) for plan in plans]
    lowest_needed: dict[Group, int] = {}  # the priority that any plan which takes from the group has to reach
    for by_group in highest_priorities:
        for group, priority in by_group.items():
            lowest_needed[group] = min(priority, lowest_needed.get(group, priority))

    def cost_of_plan(index: int) -> tuple[object, ...]:
        victims = plans[index].victims
        victim_costs = [costs.of(victim) for victim in victims]
        takes_own_work = any(victim.is_own for victim in victims)
        reaches_higher = any(priority > lowest_needed[group] for group, priority in highest_priorities[index].items())
        return (
            takes_own_work,
            reaches_higher,
            total_size(victims),
            max(cost.minus_excess for cost in victim_costs),
            any(cost.would_wait for cost in victim_costs),
            len(victims),
            max(cost.seniority for cost in victim_costs),
            index,
        )

    return plans[min(range(len(plans)), key=cost_of_plan)]


def _highest_priority_by_group(plan: Eviction) -> dict[Group, int]:
    highest: dict[Group, int] = {}
    for victim in plan.victims:
        highest[victim.group] = max(victim.priority, highest.get(victim.group, victim.priority))
    return highest
