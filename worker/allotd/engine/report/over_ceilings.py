"""Whether work is over the ceilings that turn on its hosts wherever it goes, and what it asks of them."""

from allotd.engine.fit.finder import WITH_RULES, Finder
from allotd.engine.reserve.enforce import ceilings
from allotd.engine.reserve.enforce.ceilings import Headroom
from allotd.engine.search import could_ever_fit
from allotd.engine.search.find import find
from allotd.state.rules import shut_others_out
from allotd.state.work import Task, Work, count_shapes, demand, one_of_each


def cannot_avoid_a_ceiling(finder: Finder, tasks: list[Task], *, alone: bool) -> bool:
    """Whether such ceilings would keep the tasks out even if hosts had room. If `alone`, what runs is left out."""
    pool = finder.pool
    headrooms = [
        Headroom(node, key, limit if alone else max(limit - node.used[key], 0))
        for node, key, limit in ceilings.turning_on_hosts(tasks[0].group, tasks)
    ]
    headrooms = ceilings.within_reach(pool, tasks, headrooms)
    if not headrooms:
        return False
    if _is_plainly_over(finder, tasks, headrooms, alone):
        return True
    if len(tasks) == 1 or not alone:
        return False
    within = could_ever_fit(finder, tasks, headrooms)
    return within.proven and not within.places and bool(could_ever_fit(finder, tasks).places)


def _is_plainly_over(finder: Finder, tasks: list[Task], headrooms: list[Headroom], alone: bool) -> bool:
    """Whether they shut every host that some task could use, or one is too low for all that must go to its label."""
    pool = finder.pool
    unavoidable = dict.fromkeys(headrooms, 0)
    counts = count_shapes(tasks)
    for task in one_of_each(tasks):
        possible = finder.possible_hosts(task)
        still_open = possible
        for _, closed in ceilings.blocks(pool, task, headrooms, alone=alone):
            still_open = still_open & ~closed
        if not still_open.any():
            return True
        for headroom in headrooms:
            may_be_counted_already = not alone and headroom.counts_domains_of(pool, task)
            if not (may_be_counted_already or (possible & ~headroom.hosts(pool)).any()):
                unavoidable[headroom] += counts[task.shape] * headroom.asked_by(task)
    return any(amount > headroom.left for headroom, amount in unavoidable.items())


def asked_of_ceilings(finder: Finder, work: Work, tasks: list[Task], *, alone: bool) -> dict[str, int]:
    """By key. Under one on a label, it is what the tasks ask that could use such hosts.

    Work that shuts others out asks for all of the domains that it would have but for its ceilings.
    """
    pool = finder.pool
    if not ceilings.turning_on_hosts(work.group, tasks):
        return demand(tasks)
    asked = dict(demand(tasks))
    counts = count_shapes(tasks)
    for task in one_of_each(tasks):
        possible = finder.possible_hosts(task)
        for key, (resource, _, _) in pool.labelled.parts.items():
            if resource in task.shape.amounts and (possible & pool.labelled.hosts(key)).any():
                asked[key] = asked.get(key, 0) + counts[task.shape] * task.shape.amounts[resource]
    if not shut_others_out(tasks) or work.running:
        return asked
    places_now = None if alone else find(finder, work, tasks, WITH_RULES).places
    places = places_now or could_ever_fit(finder, tasks).places
    if not places:
        return asked
    return pool.shut_out.charges(tasks, [slot for slot, _ in places], alone=not places_now)
