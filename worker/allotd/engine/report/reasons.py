"""Why work waits. Each answer comes from the checks and searches that failed to place it."""

from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.queue.waking import ANY_HOST, Diagnosis
from allotd.engine.report.over_ceilings import cannot_avoid_a_ceiling
from allotd.engine.reserve.enforce import quotas
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.search import Outcome
from allotd.engine.search.find import fences_to_try, find, find_within_quota
from allotd.engine.search.room_count import fit_by_amounts, is_easy_to_count
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import ALL_FENCES, CEILINGS
from allotd.messages.codes import WaitReason
from allotd.state.arrays import is_held
from allotd.state.work import State, Task, Work, demand, one_of_each

_Check = tuple[WaitReason, int]  # the reason that applies if no place obeys these fences
# The states in which waiting work is not tried, each with its reason.
NOT_QUEUED: dict[State, WaitReason] = {"blocked": "DEPENDENCY", "doomed": "DEPENDENCY", "backing off": "BACKOFF"}


def diagnose(finder: Finder, work: Work, tasks: list[Task], tried: Outcome | None = None) -> Diagnosis:
    """The first reason that applies to work which was not placed. `tried` is its search, if it came to one."""
    pool = finder.pool
    group = work.group
    needs_quota = not work.running
    if needs_quota and not group.covered:
        return Diagnosis("NO_QUOTA")
    if needs_quota and quotas.is_too_small(work, demand(tasks)):
        return Diagnosis("QUOTA_TOO_SMALL")

    kinds = one_of_each(tasks)
    large_enough = [finder.large_enough_host(task) for task in kinds]  # a slot for each kind
    if min(large_enough) < 0:
        unmatched = any(finder.filter(task).floor >= BLOCKED for task in kinds)
        return Diagnosis("NO_MATCHING_HOST" if unmatched else "NO_HOST_LARGE_ENOUGH")
    watched = large_enough[0] if len(kinds) == 1 else ANY_HOST

    if cannot_avoid_a_ceiling(finder, tasks, alone=True):
        return Diagnosis("QUOTA_TOO_SMALL", ANY_HOST)
    if needs_quota and quotas.is_exceeded(pool, tasks):
        return Diagnosis("QUOTA_EXCEEDED", watched)
    if cannot_avoid_a_ceiling(finder, tasks, alone=False):
        return Diagnosis("QUOTA_EXCEEDED", ANY_HOST)
    if tried and not tried.proven:
        return Diagnosis("SEARCH_LIMIT", watched)

    # Search again, obeying one thing more each time. The last check is the try itself, which is known to have failed.
    checks = _checks(finder, work, kinds, was_tried=tried is not None)
    last_reason, _ = checks.pop()
    steps = 0
    for reason, fences in checks:
        if fences == ROOM_ONLY and not kinds[0].shape.has_seat and is_easy_to_count(finder, tasks):
            if not fit_by_amounts(finder, tasks, fences):
                return Diagnosis(reason, watched)
            continue  # without seats or rules, amounts tell all
        found = find(finder, work, tasks, fences)
        steps += found.steps
        if found.is_impossible:
            return Diagnosis(reason, watched, steps, is_by_search=True)
    return Diagnosis(last_reason, watched, steps, is_by_search=True, was_refused=bool(tried and tried.was_refused))


def diagnose_afresh(finder: Finder, work: Work) -> WaitReason:
    """Why work waits, for a caller that has not tried it. SEARCH_LIMIT also stands for "its turn has not come"."""
    if is_held(work):
        return "ARRAY_LIMIT"
    if work.state in NOT_QUEUED:
        return NOT_QUEUED[work.state]
    tasks = finder.pool.tasks_of(work)
    tried = find_within_quota(finder, work, tasks, fences_to_try(finder, tasks)[-1])
    if tried and tried.places:
        return "SEARCH_LIMIT"
    reason = diagnose(finder, work, tasks, tried).reason
    if work.reason == "SEARCH_LIMIT" and reason == "INSUFFICIENT_RESOURCES":
        return "SEARCH_LIMIT"  # only the worker searches for victims, so only it knows that such a search ran out
    return reason


def _checks(finder: Finder, work: Work, kinds: list[Task], *, was_tried: bool) -> list[_Check]:
    """The checks that could fail for this work, the loosest first. Each obeys all that the one before it does."""
    pool = finder.pool
    checks: list[_Check] = [("INSUFFICIENT_RESOURCES", ROOM_ONLY)]
    if pool.rules.exclusive or any(task.shape.rules or finder.filter(task).reads_load for task in kinds):
        checks.append(("RULES_UNSATISFIED", WITH_RULES))
    if turning_on_hosts(work.group, kinds):
        _, fences = checks[-1]
        checks.append(("QUOTA_EXCEEDED", fences | CEILINGS))
    # Work that its ceilings admit, and that came to no search, lacks quota which is held or kept.
    if not was_tried or pool.may_keep_hosts_spare or pool.holds.in_force or finder.reserved.unused:
        checks.append(("HELD_FOR_OTHERS", ALL_FENCES))
    return checks
