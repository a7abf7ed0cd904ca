"""Finds the host on which it costs least to make room for a single task."""

from collections.abc import Hashable, Iterator

from allotd.engine.reclaim.comparison import cheapest_plan
from allotd.engine.reclaim.host_queue import HostQueue
from allotd.engine.reclaim.newcomer import Newcomer
from allotd.engine.reclaim.planner import VictimBatch, in_growing_batches
from allotd.engine.reclaim.victims import Eviction, Victim, levels_of
from allotd.engine.search.problem import EXACT_HOSTS


def plan_for_task(newcomer: Newcomer, for_quotas: list[Victim], queues: dict[Hashable, HostQueue]) -> Eviction | None:
    """The cheapest plan that makes room on one host. Few hosts are all compared, and many go through a queue.

    `queues` are those that earlier newcomers have left in this round. A new one is added to them.
    """
    task = newcomer.tasks[0]
    finder = newcomer.finder
    may_pass = not finder.reserved.held_hosts.none_may_pass
    likeness = newcomer.entitlement.key, task.shape.request, finder.eligibility(task), task.displaced, may_pass
    queue = queues.get(likeness)
    if queue is not None:
        plan = _plan_on_first_host(newcomer, for_quotas, queue)
        if plan is not None:
            return plan
        del queues[likeness]

    pool = newcomer.pool
    ask = pool.room.ask(task.shape)
    queue = newcomer.candidates.queue_hosts(newcomer.hosts_open_to(task), pool.room.rows, ask, newcomer.costs)
    if len(queue.slots) > EXACT_HOSTS:
        queues[likeness] = queue
        return _plan_on_first_host(newcomer, for_quotas, queue)
    slots = sorted(queue.slots, key=lambda slot: pool.hosts.by_slot[slot].id)
    plans = [_plan_on_host(newcomer, for_quotas, slot) for slot in slots]
    return cheapest_plan([plan for plan in plans if plan is not None], newcomer.costs)


def _plan_on_first_host(newcomer: Newcomer, for_quotas: list[Victim], queue: HostQueue) -> Eviction | None:
    """The plan for the cheapest host in the queue that has one."""
    plans: dict[int, Eviction] = {}

    def victims_on(slot: int) -> list[Victim] | None:
        plan = _plan_on_host(newcomer, for_quotas, slot)
        if plan is None:
            return None
        plans[slot] = plan
        return plan.victims

    cheapest = queue.cheapest(victims_on, newcomer.costs)
    if cheapest is None:
        return None
    slot, _ = cheapest
    return plans[slot]


def _plan_on_host(newcomer: Newcomer, for_quotas: list[Victim], slot: int) -> Eviction | None:
    planner = newcomer.planner
    if planner.is_out_of_steps():
        return None
    victims = newcomer.candidates.on_host(slot)
    selected = newcomer.select_on_host(slot, victims, newcomer.pool.ask(newcomer.tasks), copies=1)
    if selected is None:
        if any(victim.group.guarded for victim in victims):
            planner.met_a_guarantee = True
        return None
    plan = planner.plan(_selected_and_then_the_rest(newcomer, selected, victims, for_quotas))
    if plan is None and planner.met_a_guarantee:
        # A group may lose one victim that takes it below its guarantee. It frees most if that is the largest.
        smallest_first = sorted(victims, key=lambda victim: (victim.size, victim.seniority))
        plan = planner.plan(in_growing_batches([*smallest_first, *for_quotas]))
    return plan


def _selected_and_then_the_rest(
    newcomer: Newcomer, selected: list[Victim], on_host: list[Victim], for_quotas: list[Victim]
) -> Iterator[VictimBatch]:
    """The selected victims free enough on the host, but a quota, a rule, or a device or cell may need others gone."""
    yield selected, True

    in_the_way = list(dict.fromkeys([*on_host, *newcomer.rule_members()]))
    level_of = levels_of(in_the_way)
    rest = sorted(in_the_way, key=lambda victim: (level_of[victim], victim.size, newcomer.costs.of(victim)))
    if newcomer.tasks[0].shape.has_seat:
        yield from in_growing_batches([*rest, *for_quotas])
    else:
        yield from in_growing_batches([*for_quotas, *rest])
