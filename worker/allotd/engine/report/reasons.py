"""Why work waits. Each answer comes from the checks and searches that failed to place it."""

from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.fit.glance import glance
from allotd.engine.queue.waking import ANY_HOST
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import Outcome
from allotd.engine.search.find import fences_to_try, find, find_within_quota
from allotd.kernels.fit.scan import BLOCKED, fitting
from allotd.kernels.rows import CEILINGS
from allotd.messages.codes import WaitReason
from allotd.messages.quantities import resource_of
from allotd.state.work import State, Task, Work, count_shapes, demand, one_of_each

_NOT_IN_LINE: dict[State, WaitReason] = {"blocked": "DEPENDENCY", "doomed": "DEPENDENCY", "backing off": "BACKOFF"}


class Diagnosis(NamedTuple):
    reason: WaitReason
    witness: int = -1  # the slot of a host that is large enough, and whose loss could change the reason
    steps: int = 0


def diagnose(finder: Finder, work: Work, tasks: list[Task], tried: Outcome | None = None) -> Diagnosis:
    """The first reason that applies to work which was not placed. `tried` is its search, if it came to one."""
    pool, group, kinds, needs_quota = finder.pool, work.group, one_of_each(tasks), not work.running
    if needs_quota and not group.covered:
        return Diagnosis("NO_QUOTA")
    if needs_quota and quotas.is_too_small(work, demand(tasks)):
        return Diagnosis("QUOTA_TOO_SMALL")
    witnesses = [finder.witness(task) for task in kinds]
    if min(witnesses) < 0:
        unmatched = any(finder.filter(task).floor >= BLOCKED for task in kinds)
        return Diagnosis("NO_MATCHING_HOST" if unmatched else "NO_HOST_LARGE_ENOUGH")
    witness = witnesses[0] if len(kinds) == 1 else ANY_HOST
    if group.labelled_ceilings and _cannot_avoid_a_ceiling(finder, tasks, alone=True):
        return Diagnosis("QUOTA_TOO_SMALL", ANY_HOST)
    if needs_quota and not pool.groups.accounts.admits(group.leaf, pool.ask(tasks)):
        return Diagnosis("QUOTA_EXCEEDED", witness)
    if group.labelled_ceilings and _cannot_avoid_a_ceiling(finder, tasks, alone=False):
        return Diagnosis("QUOTA_EXCEEDED", ANY_HOST)
    if tried and not tried.proven:
        return Diagnosis("SEARCH_LIMIT", witness)

    # Each check obeys one thing more. The last that the try itself obeyed need not be made again.
    checks: list[tuple[WaitReason, int]] = [("INSUFFICIENT_RESOURCES", ROOM_ONLY)]
    if pool.rules.exclusive or any(task.shape.rules or finder.filter(task).reads_load for task in kinds):
        checks.append(("RULES_UNSATISFIED", WITH_RULES))
    if group.labelled_ceilings:
        checks.append(("QUOTA_EXCEEDED", checks[-1][1] | CEILINGS))
    is_fenced = tried is None or bool(pool.policy.spares or pool.holds.claims or finder.reserved.unused)
    steps = 0
    for reason, fences in checks if is_fenced else checks[:-1]:
        if fences == ROOM_ONLY and not kinds[0].shape.has_seat and (seen := glance(finder, tasks, fences)):
            if seen.has_room:
                continue
            return Diagnosis(reason, witness)
        relaxed = find(finder, work, tasks, fences)
        steps += relaxed.steps
        if relaxed.places is None and relaxed.proven:
            return Diagnosis(reason, witness, steps)
    return Diagnosis("HELD_FOR_OTHERS" if is_fenced else checks[-1][0], witness, steps)


def diagnose_afresh(finder: Finder, work: Work) -> WaitReason:
    """For a caller that has not tried to place the work. SEARCH_LIMIT also stands for "its turn has not come"."""
    if work.state in _NOT_IN_LINE:
        return _NOT_IN_LINE[work.state]
    tasks = finder.pool.tasks_of(work)
    tried = find_within_quota(finder, work, tasks, [*fences_to_try(finder, tasks)][-1])
    reason = "SEARCH_LIMIT" if tried and tried.places else diagnose(finder, work, tasks, tried).reason
    # Only the worker searches for victims, so only it knows that such a search ran out.
    return "SEARCH_LIMIT" if work.reason == "SEARCH_LIMIT" and reason == "INSUFFICIENT_RESOURCES" else reason


def _cannot_avoid_a_ceiling(finder: Finder, tasks: list[Task], *, alone: bool) -> bool:
    """Whether labelled ceilings shut every host that some task could use, or are too low for all that must go there."""
    pool, room, ceilings = finder.pool, finder.pool.room, tasks[0].group.labelled_ceilings
    left = {(node, key): limit - (0 if alone else node.used[key]) for node, key, limit in ceilings}
    bound, examples = dict.fromkeys(left, 0), {task.shape: task for task in tasks}
    for shape, count in count_shapes(tasks).items():
        large = np.empty(pool.hosts.slots, np.int64)
        fitting(room.capacity, room.all_devices, room.all_cells, room.ask(shape), large)
        could = still_open = (large != 0) & finder.filter(examples[shape]).usable
        for node, key in left:
            asked, scope = shape.amounts.get(resource_of(key), 0), pool.labelled.hosts(key)
            bound[node, key] += 0 if (could & ~scope).any() else count * asked
            still_open = still_open & ~scope if 0 < asked > left[node, key] else still_open
        if not still_open.any():
            return True
    return any(0 < bound[ceiling] > left[ceiling] for ceiling in left)
