"""What a hold must allow for under ceilings, before its hosts are known."""

from itertools import starmap

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import ceilings
from allotd.engine.reserve.enforce.ceilings import Headroom
from allotd.engine.search import could_ever_fit
from allotd.state.rules import exclusive_levels, shut_others_out
from allotd.state.work import Task, Work, demand, one_of_each


def charges_to_hold(record: RoundRecord, finder: Finder, work: Work, tasks: list[Task]) -> dict[str, int]:
    """By resource. Work that opens exclusive domains may get the largest, as many as it needs in an empty pool."""
    pool = record.pool
    opens_domains = shut_others_out(tasks) and not pool.shut_out.may_be_joined_by(tasks)
    if work.running or not (opens_domains and work.group.ceilings):
        return demand(tasks)
    whole = list(starmap(Headroom, ceilings.turning_on_hosts(work.group, tasks)))
    found = could_ever_fit(finder, tasks, ceilings.within_reach(pool, tasks, whole))
    record.spend(steps.SEARCH, found.steps)
    if not found.places:
        return pool.shut_out.least_charges(tasks)

    slots = [slot for slot, _ in found.places]
    charged = pool.shut_out.charges(tasks, slots, alone=True)
    charges = {key: amount for key, amount in charged.items() if key not in pool.labelled.parts}
    for task in one_of_each(tasks):
        if exclusive_levels(task.shape):
            codes = pool.hosts.label(ceilings.widest_first(pool, task)[0]).codes
            domains = {codes.item(slot) for other, slot in zip(tasks, slots, strict=True) if other.shape is task.shape}
            for key, size in _largest_domain(finder, task, whole).items():
                lowest = min(ceiling.left for ceiling in whole if ceiling.key == key)
                charges[key] = max(charges.get(key, 0), min(len(domains) * size, lowest))
    return charges


def _largest_domain(finder: Finder, task: Task, whole: list[Headroom]) -> dict[str, int]:
    """For each resource that has one of these ceilings, the most that the task could have to itself under them."""
    pool = finder.pool
    may_use = finder.possible_hosts(task)
    for _, closed in ceilings.blocks(pool, task, whole, alone=True):
        may_use = may_use & ~closed
    largest = {}
    for node, key, _ in whole:
        if key in pool.room.columns:
            sizes = ceilings.over_its_domains(pool, task, pool.shut_out.cost_of_hosts(node, key, alone=True))
            largest[key] = int(sizes[may_use].max(initial=0))
    return largest
