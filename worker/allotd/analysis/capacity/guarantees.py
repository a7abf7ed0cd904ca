"""Whether the hosts have room for the guarantees that are not in use, and how many of them could be lost.

Each resource is counted by itself. Room is what is free, or in use by preemptible work that could be reclaimed, on the
hosts that the guarantee's owner may take and that no exclusive domain shuts for good.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.engine.reserve.enforce.guarantees import is_labelled, protected_use, subgroups_first, unused_guarantees
from allotd.engine.reserve.enforce.kept import fill_in_turn
from allotd.kernels.rows import FENCES, SPARE, Ints
from allotd.messages.events import Number
from allotd.messages.quantities import plain, resource_of
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

Lacking = dict[tuple[str, str], int]  # by the owner's path and the guarantee's key


class Shortfall(Struct):
    """A part of a guarantee for which a loss leaves too little room."""

    group: str
    resource: str  # as its quota names it, perhaps with a label
    guaranteed: Number
    lacks: Number
    lacked: Number  # before the loss


class _Need(NamedTuple):
    """What is unused of the guarantees of one key whose owners may take the same hosts."""

    key: str
    hosts: Mask
    unused: dict[str, int]  # by owner


class Margin(NamedTuple):
    """How far one need is from lacking more than it does."""

    hosts: int  # it does not, whichever so many are lost
    rankings: list[list[int]]  # slots, those that would take most from it first


def lacking(pool: Pool) -> Lacking:
    """What there is no room for, of each unused guarantee."""
    found = Lacking()
    for resource, needs in _needs(pool).items():
        # Each takes first from the hosts that fewest others can use.
        order = np.argsort(sum(need.hosts.astype(np.int64) for need in needs), kind="stable")
        room = _room(pool, resource)[order]
        room -= fill_in_turn(np.minimum(_lent(pool, resource)[order], room), protected_use(pool).get(resource, 0))
        for need in needs:
            taken = fill_in_turn(room * need.hosts[order], min(sum(need.unused.values()), int(room.sum())))
            room -= taken
            left = int(taken.sum())
            for owner, amount in need.unused.items():
                if amount > left:
                    found[owner, need.key] = amount - left
                left = max(left - amount, 0)
    return found


def shortfalls(pool: Pool, before: Lacking) -> list[Shortfall]:
    """The guarantees that lack more now than they did."""
    found = []
    for (owner, key), lacks in sorted(lacking(pool).items()):
        lacked = before.get((owner, key), 0)
        if lacks > lacked:
            guaranteed = pool.groups.owners[owner].guaranteed[key]
            found.append(Shortfall(owner, key, plain(key, guaranteed), plain(key, lacks), plain(key, lacked)))
    return found


def margins(pool: Pool, alive: Ints, restarting: list[Task]) -> Iterator[Margin]:
    """Counts each need against the worst that a loss can do. `restarting` may move although their hosts are not lost.

    A lost host takes its room away. What ran there may move into the need's room, and may also leave a guarantee on a
    label unused, which then competes for that room.
    """
    for resource, needs in _needs(pool).items():
        column = pool.room.columns[resource]
        firmly_used = pool.room.capacity[:, column] - pool.room.rows[:, column] - _lent(pool, resource)
        for index, need in enumerate(needs):
            rivals = [other for other in needs[: index + 1] if (other.hosts & need.hosts).any() or other is need]
            wanted = sum(sum(rival.unused.values()) for rival in rivals) + protected_use(pool).get(resource, 0)
            weight = np.ones(len(firmly_used), np.int64)
            for rival in rivals:
                if is_labelled(rival.key) and rival is not need:
                    weight += pool.labelled.hosts(rival.key)
            for task in restarting:
                wanted += task.shape.amounts.get(resource, 0) * int(weight[task.slot] - need.hosts[task.slot])

            room = (_room(pool, resource) * need.hosts)[alive]
            harm = room + (firmly_used.clip(0) * weight)[alive]
            worst_first = np.argsort(-harm, kind="stable")
            slack = max(int(room.sum()) - wanted, 0)
            safe = int(np.searchsorted(harm[worst_first].cumsum(), slack, side="right"))
            if pool.shut_out.for_good().any():
                safe = 0  # counting cannot tell how much such work shuts when it moves
            its_own_first = np.argsort(-harm * need.hosts[alive], kind="stable")
            yield Margin(safe, [alive[worst_first].tolist(), alive[its_own_first].tolist()])


def _needs(pool: Pool) -> dict[str, list[_Need]]:
    """By resource, those with the fewest hosts first."""
    unused = unused_guarantees(pool)
    reserved_for = pool.hosts.reservations.code_of
    alike: dict[tuple[str, tuple[str, ...]], dict[str, int]] = {}
    for owner in sorted(pool.groups.owners.values(), key=subgroups_first):
        own = unused.get(owner, {})
        reservations = tuple(node.path for node in owner.lineage if node.path in reserved_for)
        for key in owner.guaranteed:
            amount = own.get(key, 0)
            if not is_labelled(key):  # room on a label counts towards the whole
                amount -= sum(part for other, part in own.items() if other != key and resource_of(other) == key)
            # A guarantee on a label that is all in use is at stake too, since its tasks may move to other hosts.
            if (amount > 0 or is_labelled(key)) and resource_of(key) in pool.room.columns:
                alike.setdefault((key, reservations), {})[owner.path] = amount

    needs = [_Need(key, _hosts(pool, key, reservations), owners) for (key, reservations), owners in alike.items()]
    by_resource: dict[str, list[_Need]] = {}
    for need in sorted(needs, key=lambda need: (np.count_nonzero(need.hosts), need.key)):
        by_resource.setdefault(resource_of(need.key), []).append(need)
    return by_resource


def _hosts(pool: Pool, key: str, reservations: tuple[str, ...]) -> Mask:
    """Those that are lost stay among them, so that a loss does not change the order of needs."""
    reserved = pool.hosts.reservations
    hosts: Mask = pool.hosts.present & ((reserved.codes == ABSENT) | reserved.any_of(reservations))
    return hosts & pool.labelled.hosts(key) if is_labelled(key) else hosts


def _room(pool: Pool, resource: str) -> Ints:
    in_service = (pool.hosts.usable | pool.hosts.mask(pool.hosts.planned)) & (pool.room.rows[:, FENCES] & SPARE == 0)
    is_open = in_service & ~pool.shut_out.for_good()
    room: Ints = (pool.room.rows[:, pool.room.columns[resource]] + _lent(pool, resource)).clip(0) * is_open
    return room


def _lent(pool: Pool, resource: str) -> Ints:
    return pool.room.lent[:, pool.room.columns[resource]]
