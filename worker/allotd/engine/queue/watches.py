"""Works out what a line must watch while it sleeps: all that could let it start, or give it another reason.

Work that waits for room, or behind an obstacle, has failed one of the checks of engine/report/reasons.py. If it has an
obstacle, it has passed the check before that one too. Its reason changes when either check would come out otherwise.
Where that is too hard to tell, the line watches for any change.
"""

from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.reserve.enforce import quotas
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.reserve.enforce.guarantees import highest_with_amounts
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.queue.watches import ANY_CHANGE, ANY_HOLD, COUNTED, HAS_OWN_KEPT, LEAVES_KEPT, NEEDS_EMPTY_HOST
from allotd.kernels.rows import ALL_FENCES, CEILINGS, HELD, PLENTY, SPARE
from allotd.messages.codes import WaitReason
from allotd.messages.commands import Rule
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, binds_outsiders, rules_of, shut_others_out, traits
from allotd.state.work import Task, demand, one_of_each

MOST_CEILINGS = 8  # that a line can watch
_MOST_KINDS = 8  # of task in a gang, for which the hosts are worked out

# For each obstacle: the fences of the check that the work has passed, and those of the one that it has failed. Held and
# kept room is not among them, since it shuts a part of a host.
_CHECKS: dict[WaitReason, tuple[int, int]] = {
    "RULES_UNSATISFIED": (ROOM_ONLY, WITH_RULES),
    "QUOTA_EXCEEDED": (WITH_RULES, WITH_RULES | CEILINGS),
    "HELD_FOR_OTHERS": (WITH_RULES | CEILINGS, WITH_RULES | CEILINGS | SPARE),
}


class HeadroomRange(NamedTuple):
    """While what is left under a ceiling on a label stays in this range, it is all the same to the work."""

    node: Group
    key: str
    limit: int
    lowest: int
    highest: int


class Watch(Struct):
    flags: int = 0  # those of kernels/queue/watches.py
    open_hosts: Mask | None = None  # more room on one of these could help it. None stands for all.
    roomy_hosts: Mask | None = None  # its reason says that these have room for it. None if it says no such thing.
    amounts_tell_all: bool = True  # about that room; if not, any loss on a roomy host could be the one that matters
    level: str | None = None  # a gang must stay in one domain of this
    per_host: int = PLENTY  # and may have so many tasks on a host
    subjects: list[Hashable] = []  # rules and groups; it is woken when a task of one comes or goes
    any_host: bool = False  # it is woken when any host changes in more than its load


def watch_for_room(finder: Finder, tasks: list[Task]) -> Watch:
    """For work that its hosts have no room for, even if it obeys nothing else."""
    if len(tasks) == 1:
        return Watch(open_hosts=finder.filter(tasks[0]).usable)
    kinds = _kinds(tasks)
    if len(kinds) > _MOST_KINDS:
        return Watch()
    return Watch(COUNTED, open_hosts=reduce(np.logical_or, [finder.filter(task).usable for task in kinds]))


def watch_obstacle(finder: Finder, tasks: list[Task], reason: WaitReason) -> Watch:
    """For work that has room, but is kept out of it by rules, by a ceiling on a label, or for other work."""
    kinds = _kinds(tasks)
    if len(kinds) > _MOST_KINDS or any(finder.filter(task).reads_load for task in kinds):
        return Watch(ANY_CHANGE)
    rules = {key: rule for task in kinds for key, rule in rules_of(task).items() if not rule.soft}
    has_exclusivity = any(map(binds_outsiders, rules.values()))

    passed, failed = _CHECKS[reason]
    amounts_tell_all = not any(task.shape.request.numa for task in kinds)
    if len(tasks) > 1 or has_exclusivity:
        # Rules allow or forbid these only together with other tasks, and ceilings likewise. No set of hosts says so.
        is_under_ceilings = bool(passed & CEILINGS and tasks[0].group.labelled_ceilings)
        is_under_rules = bool(passed & WITH_RULES and (rules or finder.pool.rules.exclusive))
        amounts_tell_all &= not (is_under_ceilings or is_under_rules)
        passed &= ~WITH_RULES
        if rules:
            failed &= ~WITH_RULES
    roomy = [_hosts_within(finder, task, passed) for task in kinds]
    watch = Watch(
        COUNTED,
        open_hosts=reduce(np.logical_or, [_hosts_worth_watching(finder, task, failed) for task in kinds]),
        roomy_hosts=reduce(np.logical_or, roomy),
        amounts_tell_all=amounts_tell_all and all(np.array_equal(roomy[0], hosts) for hosts in roomy[1:]),
    )
    _watch_rules(finder, kinds, rules, watch)
    if has_exclusivity and not (watch.flags & NEEDS_EMPTY_HOST and reason == "RULES_UNSATISFIED"):
        return Watch(ANY_CHANGE)
    if reason == "HELD_FOR_OTHERS":
        _watch_reserved(finder, tasks, watch)
    return watch


def headroom_ranges(pool: Pool, tasks: list[Task]) -> list[HeadroomRange] | None:
    """One for each ceiling that turns on the hosts of these tasks, or None if ranges cannot say what matters."""
    ceilings = turning_on_hosts(tasks[0].group, tasks)
    if not ceilings:
        return []
    most = pool.shut_out.most_charges(tasks)
    ranges = []
    for node, key, limit in ceilings:
        resource = resource_of(key)
        if resource not in most:
            continue
        headroom = limit - node.used[key]
        smallest = min(task.shape.amounts.get(resource) or PLENTY for task in one_of_each(tasks))
        if headroom >= most[resource]:
            ranges.append(HeadroomRange(node, key, limit, most[resource], PLENTY))
        elif shut_others_out(tasks):
            return None  # what they would be charged follows the load of every host
        elif headroom < smallest:
            ranges.append(HeadroomRange(node, key, limit, -PLENTY, smallest - 1))
        else:
            ranges.append(HeadroomRange(node, key, limit, headroom, headroom))
    return ranges if len(ranges) <= MOST_CEILINGS else None


def may_exceed_a_limit(tasks: list[Task]) -> bool:
    """Whether on some hosts a ceiling could be too low for them alone, so that it matters which hosts there are."""
    ceilings = turning_on_hosts(tasks[0].group, tasks)
    if not ceilings:
        return False
    asked = demand(tasks)
    return shut_others_out(tasks) or any(asked.get(resource_of(key), 0) > limit for _, key, limit in ceilings)


def _kinds(tasks: list[Task]) -> list[Task]:
    """One of each kind of task that may use other hosts than the rest."""
    if len(tasks) == 1:
        return tasks
    return list({(task.shape.request, task.start_after, task.displaced): task for task in tasks}.values())


def _hosts_within(finder: Finder, task: Task, fences: int) -> Mask:
    """The hosts that the task may use if it obeys these fences, whatever room they have."""
    return finder.filter(task).usable if fences == ROOM_ONLY else finder.bias(task, fences) < BLOCKED


def _hosts_worth_watching(finder: Finder, task: Task, fences: int) -> Mask:
    """A rented host that is set aside counts too, since it may be offered to the task."""
    hosts = _hosts_within(finder, task, fences)
    if finder.pool.rentals.by_id:
        hosts = hosts | (finder.pool.hosts.rented & finder.filter(task).usable)
    return hosts


def _watch_rules(finder: Finder, kinds: list[Task], rules: dict[RuleKey, Rule], watch: Watch) -> None:
    """Adds the hard rules to the watch, and what those that all the tasks share say about the room that they need."""
    for key in rules:
        kind = traits(key)
        has_running_members = bool(finder.pool.rules.members[key].placed)
        watch.subjects.append(key)
        if has_running_members or kind.balances or kind.excludes:
            watch.any_host = True  # a label on one host can open or shut others

        versions = [rules_of(task).get(key) for task in kinds]
        hard = [rule for rule in versions if rule and not rule.soft]
        if len(hard) < len(kinds):
            continue
        if kind.gathers:
            watch.level = key.level
        elif kind.has_fixed_cap:
            watch.per_host = min(watch.per_host, max(rule.max for rule in hard))
        elif kind.excludes and not has_running_members:
            watch.flags |= NEEDS_EMPTY_HOST


def _watch_reserved(finder: Finder, tasks: list[Task], watch: Watch) -> None:
    """Adds what decides how much the work must leave to holds and guarantees, on hosts and under ceilings."""
    reserved = finder.reserved
    kept_room = reserved.keep_room()
    group = tasks[0].group
    watch.flags |= ANY_HOLD
    top = highest_with_amounts(group)
    if top and (group.guarded or top.children or finder.pool.holds.are_on_quota(top.path)):
        watch.subjects.append(top)

    rights = reserved.rights(tasks)
    leaves_kept = not (rights.passes_kept or rights.guarantee)
    if quotas.is_withheld(reserved, tasks, ALL_FENCES if leaves_kept else HELD):
        watch.open_hosts = np.zeros(finder.pool.hosts.slots, np.bool_)  # it lacks quota, so no room would help
        if leaves_kept and kept_room.protected_use:  # it may be the pool as a whole that has too little
            watch.flags |= ANY_CHANGE
    elif leaves_kept:
        watch.flags |= LEAVES_KEPT
        if kept_room.own(group):
            watch.flags |= HAS_OWN_KEPT
