"""Finds places for one piece of work, a task or a gang, in the room that it may use."""

from collections.abc import Iterator

from allotd.engine.fit.finder import Finder
from allotd.engine.fit.glance import glance
from allotd.engine.fit.rules import opens_a_domain
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import Outcome, search
from allotd.kernels.rows import ALL_FENCES, KEPT, SHUNNED
from allotd.state.work import Task, Work

_WITHOUT_KEPT = ALL_FENCES & ~KEPT


def find(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome:
    """Quotas aside. A task that failed goes to another host if it can."""
    if fences & SHUNNED and tasks[0].last_host and (shunned := _shunned(finder, tasks)):
        finder.pool.room.fence(shunned, SHUNNED)
        found = _find(finder, work, tasks, fences)
        finder.pool.room.fence(shunned, -SHUNNED)
        if found.places:
            return found
    return _find(finder, work, tasks, fences)


def find_within_quota(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome | None:
    """None if quotas keep it out."""
    if not quotas.allows(finder.reserved, work, tasks, fences):
        return None
    is_worth_a_glance = len(tasks) > 1 or finder.pool.holds.on_slot
    if is_worth_a_glance and (seen := glance(finder, tasks, fences)) and not seen.has_unheld_room:
        return Outcome(None, True, 1)
    return find_beside_guarantees(finder, work, tasks, fences)


def find_beside_guarantees(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome:
    """Room that is kept for others will do, if theirs can be kept as well elsewhere."""
    found, reserved = find(finder, work, tasks, fences), finder.reserved
    if not (reserved.kept and fences & KEPT):
        return found
    if not found.places and reserved.binding(reserved.rights(tasks), KEPT):
        anywhere = find(finder, work, tasks, fences & ~KEPT)
        found.steps += anywhere.steps + (reserved.steps_to_choose if anywhere.places else 0)
        if anywhere.places and reserved.spares_kept_room(tasks, anywhere.places):
            found.places = anywhere.places
    if found.places and reserved.scatters_kept_room(tasks, found.places):
        found.places, found.steps = None, found.steps + reserved.steps_to_choose
    return found


def fences_to_try(finder: Finder, tasks: list[Task]) -> Iterator[int]:
    """Where guarantees add up to more than there is, work within its own may take what is kept for another."""
    yield ALL_FENCES
    if finder.reserved.unused and tasks[0].group.guarded:
        rights = finder.reserved.rights(tasks)
        if rights.cover and not rights.passes_kept:
            yield _WITHOUT_KEPT


def _shunned(finder: Finder, tasks: list[Task]) -> set[int]:
    hosts = finder.pool.hosts.by_id
    return {hosts[task.last_host].slot for task in tasks if task.shuns_last_host and task.last_host in hosts}


def _find(finder: Finder, work: Work, tasks: list[Task], fences: int) -> Outcome:
    if len(tasks) > 1 or work is not tasks[0]:
        return search(finder, tasks, fences, cheapest=bool(fences & SHUNNED) and work.terms.strategy == "cheapest")
    slot = finder.best(tasks[0], fences)
    if tasks[0].shape.rules and slot >= 0 and opens_a_domain(finder.pool, tasks[0], slot):
        return search(finder, tasks, fences)  # which looks for one with room for the others too
    return Outcome([(slot, finder.seat(tasks[0], slot))] if slot >= 0 else None, True, 1)
