"""Why work waits. Each answer comes from the checks and searches that failed to place it."""

from typing import NamedTuple

from allotd.engine.fit import quotas
from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.queue.backlog import ANY_HOST
from allotd.engine.search import Outcome, search
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import ALL_FENCES, SHUNNED
from allotd.messages.codes import WaitReason
from allotd.state.work import State, Task, Work, demand, one_of_each

_NOT_IN_LINE: dict[State, WaitReason] = {"blocked": "DEPENDENCY", "doomed": "DEPENDENCY", "backing off": "BACKOFF"}


class Diagnosis(NamedTuple):
    reason: WaitReason
    witness: int = -1  # the slot of a host that is large enough, and whose loss could change the reason
    steps: int = 0


def find(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome:
    """Places for a piece of work's tasks, quotas aside. A task that failed goes to another host if it can."""
    if fences == ALL_FENCES and tasks[0].last_host and (shunned := _shunned(finder, tasks)):
        finder.pool.room.fence(shunned, SHUNNED)
        found = _find(finder, work, tasks, fences)
        finder.pool.room.fence(shunned, -SHUNNED)
        if found.places:
            return found
    return _find(finder, work, tasks, fences)


def _shunned(finder: Finder, tasks: list[Task]) -> set[int]:
    hosts = finder.pool.hosts.by_id
    return {hosts[task.last_host].slot for task in tasks if task.shuns_last_host and task.last_host in hosts}


def _find(finder: Finder, work: Work, tasks: list[Task], fences: int) -> Outcome:
    if not isinstance(work, Task):
        return search(finder, tasks, fences, cheapest=fences == ALL_FENCES and work.terms.strategy == "cheapest")
    slot = finder.best(work, fences)
    return Outcome([(slot, finder.seat(work, slot))] if slot >= 0 else None, True, 1)


def diagnose(finder: Finder, work: Work, tried: Outcome | None = None) -> Diagnosis:
    """The first reason that applies to work which was not placed. `tried` is its search, if it came to one."""
    pool, group = finder.pool, work.group
    tasks = pool.tasks_of(work)
    amounts, kinds = demand(tasks), one_of_each(tasks)
    if not group.covered:
        return Diagnosis("NO_QUOTA")
    if quotas.is_too_small(work, amounts):
        return Diagnosis("QUOTA_TOO_SMALL")
    witnesses = [finder.witness(task) for task in kinds]
    if min(witnesses) < 0:
        unmatched = any(finder.filter(task).floor >= BLOCKED for task in kinds)
        return Diagnosis("NO_MATCHING_HOST" if unmatched else "NO_HOST_LARGE_ENOUGH")
    witness = witnesses[0] if len(kinds) == 1 else ANY_HOST
    if not pool.groups.accounts.admits(group.leaf, pool.ask(tasks)):
        return Diagnosis("QUOTA_EXCEEDED", witness)
    if tried and not tried.proven:
        return Diagnosis("SEARCH_LIMIT", witness)

    has_rules = bool(pool.rules.exclusive) or any(task.shape.rules or finder.filter(task).reads_load for task in kinds)
    is_fenced = tried is None or bool(pool.policy.spares or pool.holds.on_host)
    steps = 0
    checks: list[tuple[WaitReason, int, bool]] = [("INSUFFICIENT_RESOURCES", ROOM_ONLY, has_rules or is_fenced)]
    if has_rules:
        checks.append(("RULES_UNSATISFIED", WITH_RULES, is_fenced))
    for reason, fences, differs_from_tried in checks:
        if not differs_from_tried:
            return Diagnosis(reason, witness, steps)
        relaxed = find(finder, work, tasks, fences)
        steps += relaxed.steps
        if relaxed.places is None and relaxed.proven:
            return Diagnosis(reason, witness, steps)
    return Diagnosis("HELD_FOR_OTHERS", witness, steps)


def diagnose_afresh(finder: Finder, work: Work) -> WaitReason:
    """For a caller that has not tried to place the work. SEARCH_LIMIT also stands for "its turn has not come"."""
    if work.state in _NOT_IN_LINE:
        return _NOT_IN_LINE[work.state]
    tasks = finder.pool.tasks_of(work)
    if not quotas.allows(finder.pool, work, tasks):
        return diagnose(finder, work).reason
    tried = find(finder, work, tasks)
    return "SEARCH_LIMIT" if tried.places else diagnose(finder, work, tried).reason
