"""The work that is in the way of waiting work: what uses its quota, and what fills or holds the closest hosts."""

from collections import Counter
from collections.abc import Iterable, Iterator

from allotd.analysis.status import in_plain_units
from allotd.answers.explanation import CloseHost, Obstacle, Occupant, Waiting
from allotd.engine.reserve.enforce import kept
from allotd.kernels.rows import Ints
from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import resource_of
from allotd.state.pool import Pool
from allotd.state.rules import shut_others_out
from allotd.state.work import Job, Task, by_work, demand

_MOST_NAMED = 100  # for each limit or host
_MOST_HOSTS = 10


def obstacles(pool: Pool, waiting: Waiting) -> list[Obstacle]:
    """None is listed where the end of other work would not help."""
    found: list[Obstacle] = []
    if waiting.lasting:
        return found
    if waiting.reason == "QUOTA_EXCEEDED":
        found += (_under_limit(pool, limit) for limit in waiting.quota or ())
    elif waiting.reason in ("INSUFFICIENT_RESOURCES", "RULES_UNSATISFIED", "HELD_FOR_OTHERS"):
        found += _on_hosts(pool, waiting)
    return [obstacle for obstacle in found if obstacle.work or obstacle.held_for or obstacle.kept_for]


def rows_under(pool: Pool, limit: QuotaLimit) -> Ints:
    """Those of the running tasks that count against the limit."""
    columns = pool.table.columns
    rows = pool.table.running_rows()
    rows = rows[pool.groups.leaves_under(pool.groups.by_path[limit.group])[columns.account[rows]]]
    if limit.resource in pool.labelled.parts:
        rows = rows[pool.labelled.hosts(limit.resource)[columns.host[rows]]]
    return rows


def _under_limit(pool: Pool, limit: QuotaLimit) -> Obstacle:
    resource = resource_of(limit.resource)
    tasks = pool.table.at(rows_under(pool, limit))
    work = [each for each in _occupants(pool, tasks, [resource]) if each.uses]
    return Obstacle(work[:_MOST_NAMED], len(work), limit.group, limit.resource)


def _on_hosts(pool: Pool, waiting: Waiting) -> Iterator[Obstacle]:
    """The hosts of the work that must end, and the closest ones that are only too full or are reserved for others."""
    wanted = pool.tasks_of(pool.work(waiting.id))
    closest = {close.host: close for close in waiting.closest}
    must_end: dict[str, list[Task]] = {}
    for work in map(pool.work, waiting.remedy.work if waiting.remedy else ()):
        for task in pool.running_tasks(work) if isinstance(work, Job) else [work]:
            must_end.setdefault(pool.hosts.by_slot[task.slot].id, []).append(task)
    owners = kept.choose(pool) if any("held" in close.causes for close in waiting.closest) else {}

    for id in list(dict.fromkeys([*closest, *sorted(must_end)]))[:_MOST_HOSTS]:
        slot = pool.hosts.by_id[id].slot
        close = closest.get(id)
        if close and len(wanted) == 1 and _is_only_too_full(close):
            work_there = _occupants(pool, _using(pool.tasks_on(slot), list(close.short)), list(close.short))
        else:
            asked = [name for name, _ in wanted[0].shape.request.resources]
            work_there = _occupants(pool, must_end.get(id, ()), asked)
        obstacle = Obstacle(work_there[:_MOST_NAMED], len(work_there), host=id)
        if close and "held" in close.causes:
            hold = pool.holds.on_slot.get(slot)
            holders = [hold.id] if hold and hold.id != waiting.id else []
            holders += (id for id in waiting.gives_way_to if id in pool.holds.by_priority.on_slot.get(slot, ()))
            obstacle.held_for = holders[0] if holders else None
            others = (owner for owner in owners if owner not in wanted[0].group.lineage)
            obstacle.kept_for = sorted(owner.path for owner in others if slot in owners[owner].slots)
        yield obstacle


def _is_only_too_full(close: CloseHost) -> bool:
    return bool(close.short) and not close.too_small and all(cause.startswith("resource:") for cause in close.causes)


def _using(tasks: Iterable[Task], resources: list[str]) -> Iterator[Task]:
    return (task for task in tasks if any(map(task.shape.amounts.get, resources)))


def _occupants(pool: Pool, tasks: Iterable[Task], resources: list[str]) -> list[Occupant]:
    found = []
    for work, members in by_work(tasks).items():
        charges = demand(members)
        if shut_others_out(members):
            charges = pool.shut_out.charges(members, [task.slot for task in members], alone=True)
        used = Counter({name: charges.get(name, 0) for name in resources})
        uses = in_plain_units((+used).items())
        first = min(members, key=lambda task: task.since)
        found.append(Occupant(work.id, first.group.path, len(members), uses, first.since, first.terms.preemptible))
    return sorted(found, key=lambda one: ([-one.uses.get(name, 0) for name in resources], one.since, one.id))
