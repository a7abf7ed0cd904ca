"""The work that is in the way of waiting work: what uses its quota, and what fills or holds the closest hosts."""

from collections import Counter
from collections.abc import Iterable, Iterator

from allotd.analysis.status import in_plain_units
from allotd.answers.explanation import CloseHost, Obstacle, Occupant, Waiting
from allotd.answers.listing import is_within
from allotd.engine.reserve.enforce import kept
from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import Task

_MOST_NAMED = 100  # for each limit or host


def obstacles(pool: Pool, waiting: Waiting) -> list[Obstacle]:
    """None is listed where the end of other work would not help."""
    found: list[Obstacle] = []
    if waiting.reason == "QUOTA_EXCEEDED":
        found += (_under_limit(pool, limit) for limit in waiting.quota or ())
    elif waiting.reason in ("INSUFFICIENT_RESOURCES", "RULES_UNSATISFIED", "HELD_FOR_OTHERS"):
        owners = kept.choose(pool) if any("held" in close.causes for close in waiting.closest) else {}
        found += (_on_host(pool, waiting, close, owners if "held" in close.causes else {}) for close in waiting.closest)
    return [obstacle for obstacle in found if obstacle.work or obstacle.held_for or obstacle.kept_for]


def _under_limit(pool: Pool, limit: QuotaLimit) -> Obstacle:
    resource = resource_of(limit.resource)
    groups = {path for path in pool.groups.by_path if is_within(path, limit.group)}
    hosts: Iterable[Host] = pool.hosts.by_id.values()
    if limit.resource in pool.labelled.parts:
        hosts = (pool.hosts.by_slot[slot] for slot in pool.labelled.hosts(limit.resource).nonzero()[0].tolist())
    tasks = (task for host in hosts for task in pool.tasks_on(host.slot) if task.group.path in groups)
    work = _occupants(tasks, [resource])
    return Obstacle(work[:_MOST_NAMED], len(work), limit.group, limit.resource)


def _on_host(pool: Pool, waiting: Waiting, close: CloseHost, owners: dict[Group, kept.Kept]) -> Obstacle:
    host = pool.hosts.by_id[close.host]
    hold = pool.holds.on_slot.get(host.slot)
    held_for = hold.id if hold and hold.id != waiting.id and "held" in close.causes else None
    wanted = pool.tasks_of(pool.work(waiting.id))
    running = pool.tasks_on(host.slot)
    if close.short:
        work = _occupants(running, list(close.short))
    elif close.causes:
        work = _occupants(_in_conflict(running, close, wanted), ["tasks"])
    else:  # it has room for one task of a job, and not for enough of them
        work = _occupants(running, [name for name, _ in wanted[0].shape.request.resources])
    ours = wanted[0].group.lineage
    kept_for = sorted(owner.path for owner, room in owners.items() if host.slot in room.slots and owner not in ours)
    return Obstacle(work[:_MOST_NAMED], len(work), host=host.id, held_for=held_for, kept_for=kept_for)


def _in_conflict(running: list[Task], close: CloseHost, wanted: list[Task]) -> Iterator[Task]:
    """The tasks that have the ports or cells, or that count for a rule."""
    exclusive = any(rule.kind == "exclusivity" for task in wanted for rule in task.shape.request.rules)
    for task in running:
        asked = task.shape.request
        causes = {f"rule:{rule.name or rule.kind}" for rule in asked.rules}
        causes.update(cause for cause, has in (("ports", asked.ports), ("numa", asked.numa)) if has)
        if not causes.isdisjoint(close.causes) or (exclusive and any(c.startswith("rule:") for c in close.causes)):
            yield task


def _occupants(tasks: Iterable[Task], resources: list[str]) -> list[Occupant]:
    by_work: dict[str, list[Task]] = {}
    for task in tasks:
        if any(map(task.shape.amounts.get, resources)):
            by_work.setdefault((task.job or task).id, []).append(task)
    found = []
    for id, members in by_work.items():
        used = Counter({name: sum(task.shape.amounts.get(name, 0) for task in members) for name in resources})
        first, uses = min(members, key=lambda task: task.since), in_plain_units((+used).items())
        found.append(Occupant(id, first.group.path, len(members), uses, first.since, first.terms.preemptible))
    return sorted(found, key=lambda one: ([-one.uses.get(name, 0) for name in resources], one.since, one.id))
