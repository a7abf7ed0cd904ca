"""Finds places for one piece of work, a task or a gang, in the room that it may use."""

from allotd.engine.fit.finder import Finder
from allotd.engine.fit.rules import opens_a_domain
from allotd.engine.reserve.enforce import quotas
from allotd.engine.reserve.enforce.kept_room import could_be_kept_elsewhere, could_be_kept_in_pieces
from allotd.engine.search import Outcome, search
from allotd.engine.search.room_count import fit_by_amounts, is_easy_to_count
from allotd.kernels.rows import ALL_FENCES, KEPT, SHUNNED
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Task, Work


def fences_to_try(finder: Finder, tasks: list[Task]) -> list[int]:
    """The fences to obey on each try, the strictest first.

    Where guarantees add up to more than there is, work within its own may at last take what is kept for another.
    """
    reserved = finder.reserved
    if not reserved.passes_kept(tasks) and reserved.rights(tasks).guarantee:
        return [ALL_FENCES, ALL_FENCES & ~KEPT]
    return [ALL_FENCES]


def find_within_quota(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome | None:
    """As `find_beside_guarantees`, or None if quotas keep the work out."""
    if not quotas.allows(finder.reserved, work, tasks, fences):
        return None
    # On a busy batch machine most tries of a gang, or beside a hold, end here.
    is_worth_counting = (len(tasks) > 1 or finder.pool.holds.on_slot) and is_easy_to_count(finder, tasks)
    if is_worth_counting and not fit_by_amounts(finder, tasks, fences):
        return Outcome(None, proven=True, steps=1)
    found = find_beside_guarantees(finder, work, tasks, fences)
    if not found.places and finder.pool.holds.claims and finder.reserved.rights(tasks).splits_kept_room:
        steps_in_vain = found.steps
        found = find_splitting_kept_room(finder, work, tasks, fences)
        found.steps += steps_in_vain
    if found.places and finder.pool.holds.in_force and finder.reserved.passes_a_hold(tasks, found.places):
        with finder.reserved.passing_no_hold():
            elsewhere = find_beside_guarantees(finder, work, tasks, fences)
        found.places = elsewhere.places or found.places
        found.steps += elsewhere.steps
    return found


def find_beside_guarantees(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome:
    """As `find`, but room that is kept for others will do, if theirs can be kept as well elsewhere."""
    reserved = finder.reserved
    found = find(finder, work, tasks, fences)
    if not (fences & KEPT and reserved.kept):
        return found
    if not found.places and not reserved.passes_kept(tasks):
        in_kept_room = _find_in_kept_room(finder, work, tasks, fences & ~KEPT)
        found.steps += in_kept_room.steps
        if in_kept_room.places:
            found.steps += reserved.steps_to_keep_room
            if could_be_kept_elsewhere(finder.pool, tasks, in_kept_room.places):
                found.places = in_kept_room.places
            else:
                found.was_refused = True
    if found.places and reserved.takes_held_hosts_from_guarantees(tasks, found.places):
        found.places = None
        found.was_refused = True
        found.steps += reserved.steps_to_keep_room
    if found.places and shut_others_out(tasks) and not reserved.passes_kept(tasks):
        charges = finder.pool.shut_out.charges(tasks, [slot for slot, _ in found.places])
        if reserved.keep_room().leaves_too_little_to_reclaim(work.group, charges):
            found.places = None
    return found


def _find_in_kept_room(finder: Finder, work: Work, tasks: list[Task], fences: int) -> Outcome:
    """As `find`, but it leaves the part of the kept room for which there is plainly no other place."""
    anywhere = find(finder, work, tasks, fences)
    if not anywhere.places:
        return anywhere
    with Trial(finder.pool) as trial:
        trial.withhold(*finder.reserved.keep_room().fixed_for(work.group))
        beside_fixed = find(finder, work, tasks, fences)
    beside_fixed.steps += anywhere.steps
    return beside_fixed


def find_splitting_kept_room(finder: Finder, work: Work, tasks: list[Task], fences: int) -> Outcome:
    """As `find`, but room that is kept for others will do, if theirs can still be kept in pieces."""
    found = find(finder, work, tasks, fences & ~KEPT)
    if found.places:
        found.steps += finder.reserved.steps_to_keep_room
        if not could_be_kept_in_pieces(finder.pool, tasks, found.places):
            found.places = None
    return found


def find(finder: Finder, work: Work, tasks: list[Task], fences: int = ALL_FENCES) -> Outcome:
    """The best places that obey the fences, quotas aside. Work that has failed goes to other hosts if it can."""
    may_shun = fences & SHUNNED and tasks[0].last_host
    choices = _slots_to_shun(finder, tasks) if may_shun else []
    wasted_steps = 0
    for shunned in choices:
        with Trial(finder.pool) as trial:
            trial.fence(shunned, SHUNNED)
            elsewhere = _best_places(finder, work, tasks, fences)
        elsewhere.steps += wasted_steps
        if elsewhere.places:
            return elsewhere
        wasted_steps = elsewhere.steps
    anywhere = _best_places(finder, work, tasks, fences)
    anywhere.steps += wasted_steps
    return anywhere


def _slots_to_shun(finder: Finder, tasks: list[Task]) -> list[list[int]]:
    """What to try to do without: first all the hosts on which these tasks have failed, and then only the latest."""
    hosts = finder.pool.hosts.by_id
    ever = {id for task in tasks for id in task.failed_on if id in hosts}
    latest = {id for task in tasks for id in task.failed_on[-1:] if id == task.last_host and id in hosts}
    choices = [ever] if latest == ever else [ever, latest]
    return [sorted(hosts[id].slot for id in ids) for ids in choices if ids]


def _best_places(finder: Finder, work: Work, tasks: list[Task], fences: int) -> Outcome:
    """Searches for a job's places. A single task needs only the finder, unless it opens a soft affinity's domain."""
    task = tasks[0]
    if len(tasks) > 1 or work is not task:
        # Without SHUNNED the caller asks only whether there is a place, so its cost does not matter.
        is_for_real = bool(fences & SHUNNED)
        return search(finder, tasks, fences, cheapest=is_for_real and work.terms.strategy == "cheapest")
    slot = finder.best(task, fences)
    if slot < 0:
        return Outcome(None, proven=True, steps=1)
    if task.shape.rules and opens_a_domain(finder.pool, task, slot):
        return search(finder, tasks, fences)  # which looks for a domain with room for the rule's other members too
    return Outcome([(slot, finder.seat(task, slot))], proven=True, steps=1)
