"""Puts back the lifted victims that a newcomer can do without. The last to be lifted is the first to be put back."""

from collections.abc import Callable

from allotd.engine.reclaim.entitlement import Entitlement
from allotd.engine.reclaim.shortage import total_charges
from allotd.engine.reclaim.victims import Eviction, Victim, tasks_of
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.kernels.rows import CPU
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders, rules_of, traits
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, one_of_each

FindPlaces = Callable[[list[Victim]], list[Place] | None]  # given the victims that are lifted


def by_searching(trial: Trial, plan: Eviction, find_places: FindPlaces) -> Eviction:
    """Puts back half of the victims, and looks for places again. If there are none it tries each half of that half."""
    to_try = _halves(plan.victims)
    while to_try:
        spared = to_try.pop()
        is_spared = set(spared)
        others = [victim for victim in plan.victims if victim not in is_spared]
        places = None
        if others:
            trial.put_back(tasks_of(spared))
            places = find_places(others)
            if not places:
                trial.lift(tasks_of(spared))
        if places:
            plan = Eviction(others, places)
        else:
            to_try += _halves(spared)
    return plan


def _halves(victims: list[Victim]) -> list[list[Victim]]:
    middle = len(victims) // 2
    return [victims[:middle], victims[middle:]] if middle else []


def keeping_places(pool: Pool, trial: Trial, plan: Eviction, tasks: list[Task], entitlement: Entitlement) -> Eviction:
    """Keeps only the victims that are in the way of the plan's places. It takes no search, however large the job."""
    slots = {slot for slot, _ in plan.places}
    conflicts = _RuleConflicts(pool, tasks, slots)
    is_a_move = bool(tasks[0].started)  # which needs more quota only where its hosts count for more
    all_ceilings = turning_on_hosts(tasks[0].group, tasks) if is_a_move else tasks[0].group.ceilings
    charges = total_charges(pool, tasks, plan.places)
    ceilings = [(node, key, most) for node, key, most in all_ceilings if key in charges]

    def is_in_the_way(victim: Victim) -> bool:
        for task in victim.tasks:
            if (task.slot in slots and _overfills_its_host(pool, task)) or conflicts.with_task(task):
                return True
        if any(node.used[key] > most and node in victim.group.lineage for node, key, most in ceilings):
            return True
        return victim.is_own and not entitlement.is_within_guarantee(plan.victims, is_placed=True)

    needed = []
    with Trial(pool) as newcomer:
        newcomer.occupy(tasks, plan.places)
        for victim in reversed(plan.victims):
            trial.put_back(victim.tasks)
            if is_in_the_way(victim):
                trial.lift(victim.tasks)
                needed.append(victim)
    return Eviction(needed[::-1], plan.places)


def _overfills_its_host(pool: Pool, task: Task) -> bool:
    room = pool.room
    slot = task.slot
    free = room.rows[slot, CPU:].tolist()
    ask = room.ask(task.shape)[CPU:].tolist()
    if any(left < 0 and asked > 0 for left, asked in zip(free, ask, strict=True)):
        return True
    if task.seat is None:
        return False
    shares_a_port = any(room.ports_taken[slot][port] > 1 for port in task.seat.ports)
    return shares_a_port or bool((room.devices[slot] < 0).any() or (room.cells[slot] < 0).any())


class _RuleConflicts:
    """Says whether a rule could forbid a running task to stay, once the newcomer has taken these slots."""

    def __init__(self, pool: Pool, tasks: list[Task], slots: set[int]) -> None:
        self._hosts = pool.hosts
        self._slots = list(slots)
        self._domains: dict[str, set[int]] = {}  # the newcomer's, by level
        self._hard_rules = {
            key: rule for task in one_of_each(tasks) for key, rule in rules_of(task).items() if not rule.soft
        }
        self._exclusive_levels = [rule.level for rule in self._hard_rules.values() if binds_outsiders(rule)]

    def with_task(self, task: Task) -> bool:
        levels = list(self._exclusive_levels)  # at which it may not share a domain with the newcomer
        if task.shape.rules:
            for key, rule in rules_of(task).items():
                is_shared = key in self._hard_rules
                if is_shared and traits(key).gathers:
                    return True
                if is_shared or binds_outsiders(rule):
                    levels.append(rule.level)
        return any(self._shares_a_domain(task, level) for level in levels)

    def _shares_a_domain(self, task: Task, level: str) -> bool:
        domain_of = self._hosts.label(level).codes
        if level not in self._domains:
            self._domains[level] = set(domain_of[self._slots].tolist())
        return domain_of.item(task.slot) in self._domains[level]
