"""How much more of some work quotas and guarantees would let start, beside the work that is booked already."""

import math
from collections import Counter
from typing import NamedTuple

from allotd.engine.fit.finder import Finder
from allotd.engine.rent.bins import ANY_NUMBER
from allotd.engine.reserve.enforce import quotas
from allotd.kernels.rows import ALL_FENCES
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand


class Ceiling(NamedTuple):
    path: str
    key: str

    def left(self, pool: Pool) -> float:
        """What is neither used nor booked under it."""
        node = pool.groups.by_path.get(self.path)
        for at, key, limit in node.ceilings if node else ():
            if at is node and key == self.key:
                return limit - at.used[key] - _booked(pool, at, key)
        return math.inf


class Allowance(NamedTuple):
    pieces: int  # of such work
    ceiling: Ceiling | None = None  # that allows none. Without one, it is a hold or a guarantee that does.
    asked: int = 0  # under that ceiling


def allowance(finder: Finder, work: Work, tasks: list[Task], promised: Counter[Ceiling]) -> Allowance:
    """`promised` is for other work that is about to be booked. Ceilings that turn on the hosts are the search's."""
    pool = finder.pool
    reserved = finder.reserved
    if work.running:
        return Allowance(ANY_NUMBER)  # it only moves
    amounts = demand(tasks)
    ceilings = [(node, key, limit) for node, key, limit in work.group.ceilings if amounts.get(key)]
    for node, key, _ in ceilings:
        if Ceiling(node.path, key).left(pool) < amounts[key]:
            return Allowance(0, Ceiling(node.path, key), amounts[key])
    if not (work.group.covered and quotas.allows(reserved, work, tasks)):
        return Allowance(0)

    pieces = ANY_NUMBER
    for node, key, limit in ceilings:
        left = reserved.headroom(reserved.rights(tasks), node, key, limit, ALL_FENCES)
        left -= _booked(pool, node, key) + promised[Ceiling(node.path, key)]
        pieces = min(pieces, left // amounts[key])
    if reserved.unused and not (reserved.passes_kept(tasks) or reserved.rights(tasks).guarantee):
        for resource, left in _beyond_guarantees(finder, work.group).items():
            if amounts.get(resource):
                pieces = min(pieces, (left - promised[Ceiling("", resource)]) // amounts[resource])
    return Allowance(max(pieces, 0))


def promise(promised: Counter[Ceiling], work: Work, tasks: list[Task], pieces: int) -> None:
    for key, amount in demand(tasks).items():
        for path in ("", *(node.path for node in work.group.lineage if node.path)):
            promised[Ceiling(path, key)] += pieces * amount


def _booked(pool: Pool, node: Group, key: str) -> int:
    use = pool.rentals.booked_use.get(node.path)
    return use[key] if use else 0


def _beyond_guarantees(finder: Finder, group: Group) -> dict[str, int]:
    """By resource, what can still be rented less what other groups are guaranteed, and no host keeps for them."""
    pool = finder.pool
    kept = finder.reserved.kept
    owed = Counter[str]()
    for owner, amounts in finder.reserved.unused.items():
        if owner in group.lineage:
            continue
        unused = Counter[str]()
        for key, amount in amounts.items():
            unused[resource_of(key)] += amount
        for resource, amount in unused.items():
            column = pool.room.columns.get(resource)
            on_hosts = kept[owner].total(column) if owner in kept and column is not None else 0
            owed[resource] += max(amount - on_hosts, 0)
    rentable = pool.rentals.rentable()
    return {name: rentable[name] - amount for name, amount in owed.items() if amount and name != "tasks"}
