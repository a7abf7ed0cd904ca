"""Chooses the room that is kept for unused guarantees: on hosts that their owners may take, and on as few as will do.

The choice follows from the pool alone. Room that preemptible work takes counts as free, since the owner can reclaim it.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from allotd.engine.reserve.enforce.guarantees import Unused, unused_guarantees
from allotd.kernels import kept as kernel
from allotd.kernels.compiler import bound
from allotd.kernels.rows import CPU, HELD, PLENTY, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool

_FEW_HOSTS, _FEW_OWNERS = 64, 8


class Choice(Struct, eq=False):
    """The room for one owner, or for many together."""

    slots: Ints
    amounts: Ints  # a row for each of those
    total: list[int]  # by column
    # For each key: how much is missing, is of doubtful use, and is not in whole hosts; and on how many hosts it is.
    flaws: tuple[int, ...]


class Kept(Struct, dict=True):
    """One owner's room: of the running sums of a choice's amounts, the stretch from `low` to `high`."""

    choice: Choice
    first: int  # the rows that the stretch is in
    end: int
    low: list[int]  # by column
    high: list[int]

    @property
    def slots(self) -> Ints:
        return self.choice.slots[self.first : self.end]

    @cached_property
    def amounts(self) -> Ints:
        """A row for each slot. Few owners are asked for theirs before the next choice."""
        amounts = self.choice.amounts[: self.end]
        after, own = amounts.cumsum(axis=0)[self.first :], amounts[self.first :]
        share: Ints = np.minimum(after, self.high) - np.maximum(after - own, self.low)
        return np.maximum(share, 0)

    def total(self, column: int) -> int:
        return self.high[column] - self.low[column]


def choose(pool: Pool, unused: Unused | None = None, *, avoiding_holds: bool = True) -> dict[Group, Kept]:
    """`unused` is the pool's unused guarantees, for a caller that has them already."""
    unused = unused_guarantees(pool) if unused is None else unused
    if not unused:
        return {}
    chooser = _Chooser(pool, avoiding_holds)
    # Those who can use the fewest hosts choose first.
    by_keys = {keys: min(map(_key_order, keys))[:2] for keys in set(map(tuple, unused.values()))}
    owners = sorted(unused, key=lambda owner: by_keys[tuple(unused[owner])])
    alike, kept = dict[object, Unused](), dict[Group, Kept]()
    for owner in owners:
        is_ordinary = len(owners) > _FEW_OWNERS and _may_take_what_any_may(pool, owner, unused[owner])
        alike.setdefault(frozenset(unused[owner]) if is_ordinary else owner, {})[owner] = unused[owner]
    for together in alike.values():
        kept |= _keep_together(pool, chooser, together) if len(together) > 1 else _keep_alone(chooser, together)
    return kept


def _may_take_what_any_may(pool: Pool, owner: Group, unused: dict[str, int]) -> bool:
    reserved = pool.hosts.reservations.code_of
    has_own_hosts = reserved and any(node.path in reserved for node in owner.lineage)
    return not has_own_hosts and unused.keys().isdisjoint(pool.labelled.parts)


def _keep_alone(chooser: "_Chooser", unused: Unused) -> dict[Group, Kept]:
    ((owner, amounts),) = unused.items()
    choice = chooser.keep(owner, amounts)
    return {owner: Kept(choice, 0, len(choice.slots), [0] * len(choice.total), choice.total)}


def _keep_together(pool: Pool, chooser: "_Chooser", unused: Unused) -> dict[Group, Kept]:
    """One choice for many owners, which is then divided. An owner within its guarantee may take any of it."""
    keys = sorted(next(iter(unused.values())), key=_key_order)
    wanted = np.array([[own[key] for own in unused.values()] for key in keys], np.float64).cumsum(axis=1)
    choice = chooser.keep(pool.groups.root, {key: int(n) for key, n in zip(keys, wanted[:, -1], strict=True)})
    by_column = {pool.room.columns.get(key): sums / sums[-1] for key, sums in zip(keys, wanted, strict=True)}
    bounds = np.zeros((len(unused) + 1, choice.amounts.shape[1]), np.int64)
    firsts, ends = np.full(len(unused), len(choice.slots)), np.zeros(len(unused), np.int64)
    for column in range(CPU, bounds.shape[1]):
        if choice.total[column]:
            amounts = choice.amounts[:, column]
            after, shares = amounts.cumsum(), by_column.get(column, wanted[0] / wanted[0, -1])
            bounds[1:, column] = np.minimum((shares * after[-1]).round().astype(np.int64), after[-1])
            np.minimum(firsts, after.searchsorted(bounds[:-1, column], "right"), out=firsts)
            np.maximum(ends, (after - amounts).searchsorted(bounds[1:, column]), out=ends)
    sums = bounds.tolist()
    stretches = zip(firsts.tolist(), ends.tolist(), sums, sums[1:], strict=False)
    return {owner: Kept(choice, *stretch) for owner, stretch in zip(unused, stretches, strict=True)}


def _key_order(key: str) -> tuple[bool, bool, str]:
    return "[" not in key, resource_of(key) != "gpu", key


class _Chooser:
    def __init__(self, pool: Pool, avoiding_holds: bool) -> None:
        hosts, room = pool.hosts, pool.room
        tainted = hosts.mask(slot for slots in hosts.tainted.values() for slot in slots)
        self._pool, self._stock = pool, kernel.Stock(room.rows, room.capacity, np.empty_like(room.rows), 2 * tainted)
        bound(kernel.take_stock, self._stock, room.lent, room.devices, HELD * avoiding_holds)()

    def keep(self, owner: Group, unused: dict[str, int]) -> Choice:
        pool, reservations, flaws = self._pool, self._pool.hosts.reservations, list[int]()
        own = reservations.any_of(node.path for node in owner.lineage)
        may_take = pool.hosts.usable & (own | (reservations.codes == ABSENT))
        slots, amounts = np.zeros(0, np.int64), self._stock.left[:0]
        promised, total, most = np.zeros((3, amounts.shape[1]), np.int64)
        most.fill(PLENTY)
        pool.room.set_amounts(promised, {key: min(amount, PLENTY) for key, amount in unused.items()})
        pool.room.set_amounts(most, {key: limit - owner.used[key] for key, limit in owner.quota.max})
        for key in sorted(unused, key=_key_order):
            if (column := pool.room.columns.get(resource_of(key))) is None:
                continue
            scope = pool.labelled.hosts(key) if "[" in key else pool.hosts.present
            if (amount := min(unused[key], PLENTY) - int(amounts[scope[slots], column].sum())) <= 0:
                flaws += (0, 0, 0, 0)
                continue
            beside = np.maximum(promised - total, 0) / amount
            beside[column] = 0
            chosen, taken, sure = self._take(kernel.Want(column, amount, beside, most, total), may_take & scope, own)
            amounts = np.concatenate((amounts, taken)) if len(slots) else taken
            slots = np.concatenate((slots, chosen))
            shares = taken[:, column]
            in_whole_hosts = shares[shares == pool.room.capacity[chosen, column]].sum()
            flaws += (*(amount - int(part) for part in (shares.sum(), sure, in_whole_hosts)), len(chosen))
        return Choice(slots, amounts, total.tolist(), tuple(flaws))

    def _take(self, want: kernel.Want, among: Mask, own: Mask) -> tuple[Ints, Ints, int]:
        """The hosts, what is kept on each, and how much of that the owner can surely use."""
        stock, graded = self._stock, kernel.Graded(*np.empty((4, len(among)), np.int64))
        count = bound(kernel.grade, stock, want, among, own, graded)()
        order = _best_first(graded.keys[:count], graded.useful[:count], want.amount)
        useful = graded.useful[order]
        shares = _first(useful if useful.sum() >= want.amount else graded.has[order], want.amount)
        order, shares = order[shares > 0], shares[shares > 0]
        taken = np.zeros((len(order), stock.left.shape[1]), np.int64)
        return graded.slots[order], taken, bound(kernel.take, stock, want, graded, order, shares, taken)()


def _best_first(keys: Ints, useful: Ints, amount: int) -> Ints:
    """Only the first few, if they are enough."""
    few = _FEW_HOSTS + 2 * amount // int(useful.max(initial=1))
    if few < len(keys) and useful[first := np.argpartition(keys, few)[:few]].sum() >= amount:
        return first[np.argsort(keys[first])]
    return np.argsort(keys)


def _first(amounts: Ints, total: int) -> Ints:
    """Of each amount in turn, as much as makes up the total."""
    lacking: Ints = total - (amounts.cumsum() - amounts)
    return np.minimum(np.maximum(lacking, 0), amounts)
