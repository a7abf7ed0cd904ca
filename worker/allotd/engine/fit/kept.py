"""Chooses the room that is kept for unused guarantees: on hosts that their owners may take, and on as few as will do.

The choice follows from the pool alone. Room that preemptible work takes counts as free, since the owner can reclaim it.
"""

from typing import NamedTuple

import numpy as np

from allotd.engine.fit.guarantees import Unused
from allotd.kernels.rows import CPU, DEVICE, FENCES, GPU, HELD, MEMORY, RANK, SPARE, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool

_GRADES = 1 << 12
_FEW_HOSTS, _FEW_OWNERS = 64, 8


class Kept(NamedTuple):
    """One owner's room."""

    slots: Ints
    amounts: Ints  # a row for each of those
    # For each key: how much is missing, is of doubtful use, and is not in whole hosts; and on how many hosts it is.
    flaws: tuple[int, ...]


def whole_room(pool: Pool, slots: Ints | slice) -> Ints:
    """What is free on these hosts, counting only idle GPUs: a part of one is of no use to most work."""
    free = pool.room.rows[slots].copy()
    free[:, GPU] = np.minimum(free[:, GPU], (pool.room.devices[slots] == DEVICE).sum(axis=1) * DEVICE)
    return free


def choose(pool: Pool, unused: Unused, *, avoiding_holds: bool = True) -> dict[Group, Kept]:
    if not unused:
        return {}
    chooser = _Chooser(pool, avoiding_holds)
    # Those who can use the fewest hosts choose first.
    owners = sorted(unused, key=lambda owner: min(map(_key_order, unused[owner]))[:2])
    alike, kept = dict[object, list[Group]](), dict[Group, Kept]()
    for owner in owners:
        is_ordinary = len(owners) > _FEW_OWNERS and _may_take_what_any_may(pool, owner, unused[owner])
        alike.setdefault(frozenset(unused[owner]) if is_ordinary else owner, []).append(owner)
    for together in alike.values():
        if len(together) == 1:
            kept[together[0]] = chooser.keep(together[0], unused[together[0]])
        else:
            kept |= _keep_together(pool, chooser, {owner: unused[owner] for owner in together})
    return kept


def _may_take_what_any_may(pool: Pool, owner: Group, unused: dict[str, int]) -> bool:
    reserved = pool.hosts.reservations.code_of
    return not (
        any("[" in key for key in unused) or (reserved and any(node.path in reserved for node in owner.lineage))
    )


def _keep_together(pool: Pool, chooser: "_Chooser", unused: Unused) -> dict[Group, Kept]:
    """One choice for many owners, which is then divided. An owner within its guarantee may take any of it."""
    keys = sorted(next(iter(unused.values())), key=_key_order)
    wanted = np.array([[own[key] for key in keys] for own in unused.values()], np.float64).cumsum(axis=0)
    slots, amounts, flaws = chooser.keep(
        pool.groups.root, {key: int(n) for key, n in zip(keys, wanted[-1], strict=True)}
    )
    by_column = np.tile(wanted[:, :1] / wanted[-1, 0], amounts.shape[1])
    for at, key in enumerate(keys):
        if key in pool.room.columns:
            by_column[:, pool.room.columns[key]] = wanted[:, at] / wanted[-1, at]
    after, total = amounts.cumsum(axis=0), amounts.sum(axis=0)
    bounds = np.vstack((0 * total, np.minimum((by_column * total).round().astype(np.int64), total)))
    columns, before = np.flatnonzero(total).tolist(), after - amounts
    firsts = np.min([after[:, at].searchsorted(bounds[:-1, at], "right") for at in columns] or [bounds[1:, 0]], axis=0)
    ends = np.max([before[:, at].searchsorted(bounds[1:, at]) for at in columns] or [bounds[1:, 0]], axis=0)
    kept = {}
    for owner, low, high, first, end in zip(unused, bounds, bounds[1:], firsts.tolist(), ends.tolist(), strict=False):
        share = np.minimum(after[first:end], high) - np.maximum(before[first:end], low)
        kept[owner] = Kept(slots[first:end], np.maximum(share, 0), flaws)
    return kept


def _key_order(key: str) -> tuple[bool, bool, str]:
    return "[" not in key, resource_of(key) != "gpu", key


class _Chooser:
    def __init__(self, pool: Pool, avoiding_holds: bool) -> None:
        hosts, room = pool.hosts, pool.room
        self._pool, self._left = pool, (whole_room(pool, slice(None)) + room.lent).clip(0)
        self._in_service = hosts.usable & (room.rows[:, FENCES] & SPARE == 0)
        tainted = hosts.mask(slot for slots in hosts.tainted.values() for slot in slots)
        self._reluctance = 2 * tainted + (room.rows[:, FENCES] & (HELD * avoiding_holds) != 0)

    def keep(self, owner: Group, unused: dict[str, int]) -> Kept:
        pool, reservations, flaws = self._pool, self._pool.hosts.reservations, list[int]()
        own = reservations.any_of(node.path for node in owner.lineage)
        may_take = self._in_service & (own | (reservations.codes == ABSENT))
        slots, amounts = np.zeros(0, np.int64), self._left[:0]
        most = self._columns({key: limit - owner.used[key] for key, limit in owner.quota.max})
        for key in sorted(unused, key=_key_order):
            if (column := pool.room.columns.get(resource_of(key))) is None:
                continue
            scope = pool.labelled.hosts(key) if "[" in key else pool.hosts.present
            wanted = {at: amount - int(amounts[:, at].sum()) for at, amount in self._columns(unused).items()}
            wanted[column] = unused[key] - int(amounts[scope[slots], column].sum())
            if wanted[column] <= 0:
                flaws += (0, 0, 0, 0)
                continue
            chosen, taken, useful = self._take(may_take & scope, own, column, wanted)
            for at, limit in most.items():  # what goes with a GPU must stay under the owner's ceilings too
                taken[:, at] = _first(taken[:, at], max(limit - int(amounts[:, at].sum()), 0))
            self._left[chosen] -= taken
            slots, amounts = np.concatenate((slots, chosen)), np.concatenate((amounts, taken))
            shares = taken[:, column]
            in_whole_hosts = shares[shares == pool.room.capacity[chosen, column]].sum()
            flaws += (*(wanted[column] - int(part) for part in (shares.sum(), useful, in_whole_hosts)), len(chosen))
        return Kept(slots, amounts, tuple(flaws))

    def _columns(self, amounts: dict[str, int]) -> dict[int, int]:
        return {
            self._pool.room.columns[key]: amount for key, amount in amounts.items() if key in self._pool.room.columns
        }

    def _take(self, among: Mask, own: Mask, column: int, wanted: dict[int, int]) -> tuple[Ints, Ints, int]:
        """The hosts, what is kept on each, and how much of that the owner can surely use."""
        room, amount = self._pool.room, wanted[column]
        slots = np.flatnonzero(among & (self._left[:, column] > 0))
        has = self._left[slots, column]
        has = has - has % DEVICE if column == GPU and amount >= DEVICE else has
        # What must go with each unit: the host's own proportion beside a GPU, and else the guarantee's.
        beside = {at: np.full(len(slots), other / amount) for at, other in wanted.items() if at != column and other > 0}
        if column == GPU:
            beside = {at: room.capacity[slots, at] / room.capacity[slots, GPU].clip(1) for at in (CPU, MEMORY)}
        useful = np.minimum(has, amount)
        for at, ratio in beside.items():
            goes_with = np.divide(self._left[slots, at], ratio, out=useful * 1.0, where=ratio > 0)
            useful = np.minimum(useful, (goes_with + 0.5).clip(max=amount).astype(np.int64))
        order = self._in_order(slots, has, useful, own, column, amount)
        shares = _first(np.where(useful[order].sum() >= amount, useful[order], has[order]), amount)
        order, shares = order[shares > 0], shares[shares > 0]
        taken = np.zeros((len(order), self._left.shape[1]), np.int64)
        taken[:, column] = shares
        for at, ratio in beside.items():
            taken[:, at] = np.minimum((shares * ratio[order] + 0.5).astype(np.int64), self._left[slots[order], at])
        # Room on a held host counts as doubtful too, or other work could push what is kept into the holder's way.
        is_sure = self._reluctance[slots[order]] == 0
        return slots[order], taken, int(np.minimum(shares, useful[order])[is_sure].sum())

    def _in_order(self, slots: Ints, has: Ints, useful: Ints, own: Mask, column: int, amount: int) -> Ints:
        """Those that hold most; then the owner's own, those with most really free, and the smallest."""
        room, largest = self._pool.room, int(has.max(initial=1))
        lent = np.minimum(useful, amount) - room.rows[slots, column].clip(0, amount)
        key = self._reluctance[slots].astype(np.int64)
        for share in (1 - useful / min(largest, amount), ~own[slots] * 1.0, lent.clip(0) / largest):
            key = key * (_GRADES + 1) + np.ceil(share * _GRADES).astype(np.int64)
        key = (key * 17 + 16 * has // largest) << 20 | room.rows[slots, RANK]
        few = _FEW_HOSTS + 2 * amount // max(int(useful.max(initial=1)), 1)
        if few < len(key) and useful[first := np.argpartition(key, few)[:few]].sum() >= amount:
            return first[np.argsort(key[first])]
        return np.argsort(key)


def _first(amounts: Ints, total: int) -> Ints:
    """Of each amount in turn, as much as makes up the total."""
    return (total - (np.cumsum(amounts) - amounts)).clip(0, amounts)
