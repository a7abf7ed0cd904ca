"""Chooses the room that is kept for unused guarantees: on hosts that their owners may take, and on as few as will do.

The choice follows from the pool alone. Room that preemptible work takes counts as free, since the owner can reclaim it.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.engine.reserve.enforce.guarantees import Unused, is_labelled, unused_guarantees
from allotd.kernels import kept as kernel
from allotd.kernels.compiler import bound
from allotd.kernels.rows import HELD, PLENTY, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool

_FEW_HOSTS = 64  # sorting so many costs next to nothing
_FEW_OWNERS = 8  # up to so many, each has a choice of its own


class Flaws(NamedTuple):
    """How far the room for one key is from the best that could be wished. Less is better in each."""

    missing: int = 0
    doubtful: int = 0  # missing, on a tainted or held host, or without enough of other resources beside it
    going_down: int = 0  # on hosts with a planned maintenance, and more the sooner that is
    in_pieces: int = 0  # not in whole hosts
    hosts: int = 0


class Choice(Struct, eq=False):
    """The room for one owner, or for many together."""

    slots: Ints  # a host may come once for each key
    amounts: Ints  # a row for each of those
    total: list[int]  # by column
    flaws: list[Flaws]  # for each key

    def has_as_much_as(self, other: "Choice") -> bool:
        pairs = zip(self.flaws, other.flaws, strict=False)
        return all(own.missing <= others.missing and own.doubtful <= others.doubtful for own, others in pairs)

    def is_as_good_as(self, other: "Choice") -> bool:
        for own_flaws, other_flaws in zip(self.flaws, other.flaws, strict=False):
            if any(own > others for own, others in zip(own_flaws, other_flaws, strict=True)):
                return False
        return True


class Kept(Struct, dict=True):
    """One owner's part of a choice: with the choice's amounts laid end to end, the stretch from `low` to `high`.

    Say that 8 cpu are kept on each of two hosts, for owners that have 6 and 10 unused. The first owner has the stretch
    from 0 to 6, which is on the first host. The second has that from 6 to 16, which is on both.
    """

    choice: Choice
    first_row: int  # the rows of the choice that its stretches lie in
    end_row: int
    low: list[int]  # by column
    high: list[int]

    @property
    def slots(self) -> Ints:
        return self.choice.slots[self.first_row : self.end_row]

    @cached_property
    def amounts(self) -> Ints:
        """A row for each slot. Few owners are asked for theirs before the next choice."""
        amounts = self.choice.amounts[: self.end_row]
        ends = amounts.cumsum(axis=0)[self.first_row :]
        starts = ends - amounts[self.first_row :]
        overlap: Ints = np.minimum(ends, self.high) - np.maximum(starts, self.low)
        return np.maximum(overlap, 0)

    def total(self, column: int) -> int:
        return self.high[column] - self.low[column]


def choose(pool: Pool, *, avoiding_holds: bool = True) -> dict[Group, Kept]:
    """The room for each owner."""
    unused = unused_guarantees(pool)
    return Chooser(pool, unused, avoiding_holds).choose() if unused else {}


def _in_turns(pool: Pool, unused: Unused) -> list[list[Group]]:
    """The owners for each choice. Those who can use the fewest hosts go first. Of many, those alike go together."""
    are_many = len(unused) > _FEW_OWNERS
    any_has_own_hosts = bool(pool.hosts.reservations.code_of)
    turns: dict[Group | frozenset[str], list[Group]] = {}  # by the one owner, or by the keys that several have
    for owner, amounts in unused.items():
        may_share = are_many and not (any_has_own_hosts and _has_own_hosts(pool, owner))
        turns.setdefault(frozenset(amounts) if may_share else owner, []).append(owner)
    return sorted(turns.values(), key=lambda owners: min(map(_breadth, unused[owners[0]])))


def _breadth(key: str) -> tuple[bool, bool]:
    """Lower for keys that fewer hosts are likely to serve: those on a label, and then GPUs."""
    return not is_labelled(key), resource_of(key) != "gpu"


def _narrowest_first(amounts: dict[str, int]) -> list[str]:
    return sorted(amounts, key=lambda key: (_breadth(key), key))


def _has_own_hosts(pool: Pool, owner: Group) -> bool:
    reserved_for = pool.hosts.reservations.code_of
    return any(node.path in reserved_for for node in owner.lineage)


def _keep_together(pool: Pool, chooser: "Chooser", owners: list[Group], unused: Unused) -> dict[Group, Kept]:
    """Chooses room once for all these owners, which have the same keys, and divides it by what each has unused.

    The division may be rough, since work that is within its guarantee may take any of the room.
    """
    keys = _narrowest_first(unused[owners[0]])
    running_sums = {key: np.array([unused[owner][key] for owner in owners], np.float64).cumsum() for key in keys}
    choice = chooser.keep(pool.groups.root, {key: int(sums[-1]) for key, sums in running_sums.items()})
    if len(set(map(resource_of, keys))) < len(keys):
        _interleave_keys(choice)

    key_of_column = {pool.room.columns.get(resource_of(key)): key for key in keys}
    columns = [column for column, total in enumerate(choice.total) if total]
    cuts = np.zeros((len(owners) + 1, len(choice.total)), np.int64)
    for column in columns:
        # What is only kept beside the guaranteed resources is divided as the first of those is.
        sums = running_sums[key_of_column.get(column, keys[0])]
        total = choice.total[column]
        cuts[1:, column] = np.minimum(np.rint(sums / sums[-1] * total).astype(np.int64), total)
    return dict(zip(owners, _cut_up(choice, cuts, columns), strict=True))


def _interleave_keys(choice: Choice) -> None:
    """Spreads each key's rows evenly among all, so that any stretch of GPUs has its part of each model."""
    positions = [(np.arange(flaws.hosts) + 0.5) / max(flaws.hosts, 1) for flaws in choice.flaws]
    order = np.argsort(np.concatenate([[], *positions]), kind="stable")
    choice.slots = choice.slots[order]
    choice.amounts = choice.amounts[order]


def _cut_up(choice: Choice, cuts: Ints, columns: list[int]) -> Iterator[Kept]:
    """The parts of a choice that lie between each row of `cuts` and the next. It has amounts only in `columns`."""
    first_rows = np.full(len(cuts) - 1, len(choice.slots))
    end_rows = np.zeros(len(cuts) - 1, np.int64)
    for column in columns:
        ends = choice.amounts[:, column].cumsum()  # of each host's stretch
        starts = ends - choice.amounts[:, column]
        first_rows = np.minimum(first_rows, ends.searchsorted(cuts[:-1, column], "right"))
        end_rows = np.maximum(end_rows, starts.searchsorted(cuts[1:, column]))
    listed = cuts.tolist()
    return map(Kept, repeat(choice), first_rows.tolist(), end_rows.tolist(), listed, listed[1:])


class _Taken(NamedTuple):
    """The room that was taken for one key."""

    want: kernel.Want
    among: Mask
    slots: Ints
    amounts: Ints  # a row for each of those


class Chooser:
    """Hands out the pool's free and lent room to one owner after another."""

    def __init__(self, pool: Pool, unused: Unused, avoiding_holds: bool = True) -> None:
        pool.hosts.rank()  # ties go by rank, and a pool that has just been opened has none
        room = pool.room
        self._pool = pool
        self._unused = unused
        self._taken: list[_Taken] = []
        self._in_service = pool.hosts.usable | pool.hosts.mask(pool.hosts.planned)
        if pool.shut_out.payers:
            self._in_service &= ~pool.shut_out.for_good()
        self._stock = kernel.Stock(
            room.rows, room.capacity, np.empty(room.rows.shape[::-1], np.int64), _drawbacks(pool)
        )
        columns = _columns_to_keep(pool, unused)
        bound(kernel.take_stock, self._stock, room.lent, room.devices, columns, HELD if avoiding_holds else 0)()
        if pool.rentals.by_id and _can_all_be_rented(pool, unused):
            self._stock.left[:, pool.hosts.rented] = 0

    def choose(self) -> dict[Group, Kept]:
        """The room for each owner. Call it once."""
        unused = self._unused
        kept: dict[Group, Kept] = {}
        for owners in _in_turns(self._pool, unused):
            if len(owners) == 1:
                choice = self.keep(owners[0], unused[owners[0]])
                kept[owners[0]] = Kept(choice, 0, len(choice.slots), [0] * len(choice.total), choice.total)
            else:
                kept |= _keep_together(self._pool, self, owners, unused)
        return kept

    def fixed(self) -> list[tuple[Ints, Ints]]:
        """For each key of each choice: its hosts, and the amounts there that the room which is left cannot replace.

        What is kept on one host could move whole to one more host, and in any part to the others that it has already.
        """
        fixed = []
        for want, among, slots, amounts in self._taken:
            useful = np.zeros(len(slots), np.int64)
            best_other = bound(kernel.room_to_move, self._stock, want, among, slots, useful)()
            shares = amounts[:, want.column]
            on_the_others = useful.sum() - useful
            staying = np.where(best_other + on_the_others >= shares, 0, shares - on_the_others)
            fixed.append((slots, (amounts * (staying / np.maximum(shares, 1))[:, None]).astype(np.int64)))
        return fixed

    def keep(self, owner: Group, unused: dict[str, int]) -> Choice:
        """Takes room for each key in turn. What came along with an earlier key counts towards a later one."""
        pool = self._pool
        own_hosts = pool.hosts.reservations.any_of(node.path for node in owner.lineage)
        may_take = self._in_service & (own_hosts | (pool.hosts.reservations.codes == ABSENT))
        width = pool.room.rows.shape[1]
        total = np.zeros(width, np.int64)  # kept so far; the kernel adds to it
        promised = np.zeros(width, np.int64)
        pool.room.set_amounts(promised, {key: min(amount, PLENTY) for key, amount in unused.items()})
        most = np.full(width, PLENTY, np.int64)  # that its own ceilings would let it use
        pool.room.set_amounts(most, {key: limit - owner.used[key] for key, limit in owner.quota.max})

        slots = np.zeros(0, np.int64)
        amounts = np.zeros((0, len(total)), np.int64)
        flaws: list[Flaws] = []
        for key in _narrowest_first(unused):
            column = pool.room.columns.get(resource_of(key))
            if column is None:
                continue
            hosts = pool.labelled.hosts(key) if is_labelled(key) else pool.hosts.present
            lacking = min(unused[key], PLENTY) - int(amounts[hosts[slots], column].sum())
            if lacking <= 0:
                flaws.append(Flaws())
                continue
            # With each unit of this resource, so much of each other one should be kept on the same host.
            beside = np.maximum(promised - total, 0) / lacking
            beside[column] = 0
            want = kernel.Want(column, lacking, beside, most, total)
            chosen, taken, own_flaws = self._take(want, may_take & hosts, own_hosts)
            slots = np.concatenate((slots, chosen))
            amounts = np.concatenate((amounts, taken))
            flaws.append(own_flaws)
        return Choice(slots, amounts, total.tolist(), flaws)

    def _take(self, want: kernel.Want, among: Mask, own_hosts: Mask) -> tuple[Ints, Ints, Flaws]:
        """Takes from the best hosts. Returns their slots, a row of what is kept on each, and the flaws of that."""
        graded = kernel.Graded(*np.empty((4, len(among)), np.int64))
        count = bound(kernel.grade, self._stock, want, among, own_hosts, graded)()
        best_first = _best_first(graded.keys[:count], graded.useful[:count], want.amount)

        # Room with too little beside it, such as a GPU on a host with no cpu left, is kept only as a last resort.
        available = graded.useful[best_first]
        if available.sum() < want.amount:
            available = graded.has[best_first]
        shares = fill_in_turn(available, want.amount)
        chosen = best_first[shares > 0]
        taken = np.zeros((len(chosen), len(want.total)), np.int64)
        surely_usable = bound(kernel.take, self._stock, want, graded, chosen, shares[shares > 0], taken)()

        slots = graded.slots[chosen]
        self._taken.append(_Taken(want, among, slots, taken))
        on_each = taken[:, want.column]
        is_whole_host = on_each == self._pool.room.capacity[slots, want.column]
        missing = want.amount - int(on_each.sum())
        doubtful = want.amount - surely_usable
        in_pieces = want.amount - int(on_each[is_whole_host].sum())
        how_soon = self._stock.drawbacks[slots] % kernel.IS_TAINTED // kernel.GOES_DOWN
        going_down = int(on_each @ how_soon.astype(np.float64))
        return slots, taken, Flaws(missing, doubtful, going_down, in_pieces, len(slots))


def _columns_to_keep(pool: Pool, unused: Unused) -> Ints:
    """Those of the guaranteed resources, and of what goes beside a GPU."""
    resources = set(map(resource_of, set().union(*unused.values())))
    if "gpu" in resources:
        resources |= {"cpu", "memory"}
    return np.array([column for resource, column in pool.room.columns.items() if resource in resources], np.int64)


def _drawbacks(pool: Pool) -> Ints:
    """By slot, those that come from taints and from planned maintenance."""
    planned = pool.hosts.planned
    drawbacks = np.zeros(pool.hosts.slots, np.int64)
    for slots in pool.hosts.tainted.values():
        drawbacks[list(slots)] = kernel.IS_TAINTED
    if planned:
        _, later_times = np.unique(-np.array(list(planned.values())), return_inverse=True)
        drawbacks[list(planned)] += np.minimum(
            (1 + later_times) * kernel.GOES_DOWN, kernel.IS_TAINTED - kernel.GOES_DOWN
        )
    return drawbacks


def _best_first(keys: Ints, useful: Ints, amount: int) -> Ints:
    """The indexes in the order of their keys, which all differ; only the first few, if those hold the amount."""
    few = _FEW_HOSTS + 2 * amount // int(useful.max(initial=1))
    if few < len(keys):
        best = np.argpartition(keys, few)[:few]
        if useful[best].sum() >= amount:
            return best[np.argsort(keys[best])]
    return np.argsort(keys)


def fill_in_turn(amounts: Ints, total: int) -> Ints:
    """Of each amount in turn, as much as makes up the total: of 3, 3 and 3, a total of 4 takes 3, 1 and 0."""
    lacking: Ints = total - (amounts.cumsum() - amounts)
    return np.minimum(np.maximum(lacking, 0), amounts)


def _can_all_be_rented(pool: Pool, unused: Unused) -> bool:
    """If so, no room is kept on rented hosts, where it would have to be paid for."""
    left = pool.rentals.rentable()
    for amounts in unused.values():
        for key, amount in amounts.items():
            left[resource_of(key)] -= amount
    return all(amount >= 0 for resource, amount in left.items() if resource != "tasks")
