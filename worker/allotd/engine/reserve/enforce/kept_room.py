"""Keeps work that cannot be evicted out of other groups' unused guarantees, on hosts and under ceilings."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from allotd.engine import steps
from allotd.engine.reserve.enforce import guarantees, kept
from allotd.kernels import reserved as kernel
from allotd.kernels.accounts import KEEPS_ROOM, ROOT
from allotd.kernels.rows import CPU, FENCES, KEPT, Ints, add_rows
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.trial import Trial
from allotd.state.work import Place, Task


class KeptRoom:
    """One choice of room for these unused guarantees. It does not follow later changes to the pool."""

    def __init__(self, pool: Pool, unused: guarantees.Unused) -> None:
        self._pool = pool
        self.unused = unused
        self._chooser = kept.Chooser(pool, unused) if unused else None
        self.by_owner = self._chooser.choose() if self._chooser else {}
        self.protected_use = guarantees.protected_use(pool) if unused else {}
        self._choices = {room.choice for room in self.by_owner.values()}
        # What choosing it cost. Owners that share a choice add little.
        sharers = len(self.by_owner) - len(self._choices)
        self.steps = len(self._choices) * steps.KEEP_ROOM.of(len(pool.hosts.by_id))
        self.steps += sharers * steps.SHARE_KEPT_ROOM.of()

    def mark_hosts(self, marked_before: Ints) -> Ints:
        """Writes `room.kept` and the KEPT fences for the kernels, over the last choice's. Returns the slots marked."""
        room = self._pool.room
        if not (self._choices or len(marked_before)):
            return marked_before
        room.kept[marked_before] = 0
        was_kept = room.rows[:, FENCES] & KEPT != 0
        is_kept = np.zeros(len(room.rows), np.bool_)
        for choice in self._choices:
            add_rows(room.kept, choice.slots, choice.amounts)
            is_kept[choice.slots] = True
        room.fence(np.flatnonzero(was_kept & ~is_kept).tolist(), -KEPT)
        room.fence(np.flatnonzero(is_kept & ~was_kept).tolist(), KEPT)
        return np.flatnonzero(is_kept)

    def mark_accounts(self) -> bool:
        """Flags the accounts under which work may have to leave quota unused. Returns whether there are any."""
        flags = self._pool.groups.accounts.table.flags
        flags &= ~KEEPS_ROOM
        flags[self._accounts_to_flag] |= KEEPS_ROOM
        return bool(self._accounts_to_flag)

    @cached_property
    def _accounts_to_flag(self) -> list[int]:
        flagged = {node.account for owner in self.unused for node in owner.lineage[1:] if node.quota.max}
        if self.protected_use:
            flagged.add(ROOT)
        return list(flagged)

    def own(self, group: Group) -> list[kept.Kept]:
        """What is kept for a group and its ancestors, which its work may use."""
        return [self.by_owner[node] for node in group.lineage if node in self.by_owner]

    def own_total(self, group: Group) -> list[int]:
        """The same, added up by column."""
        total = [0] * self._pool.room.rows.shape[1]
        for own in self.own(group):
            total = [amount + high - low for amount, low, high in zip(total, own.low, own.high, strict=True)]
        return total

    def others(self, group: Group) -> list[kept.Kept]:
        return [room for owner, room in self.by_owner.items() if owner not in group.lineage]

    def withhold(self, group: Group, slots: Ints, withheld: Ints) -> None:
        """Fills `withheld` with the free room that the group must leave on these hosts, which include all kept ones."""
        for own in self.own(group):
            add_rows(withheld, slots.searchsorted(own.slots), -self._widened(own.amounts))
        kernel.add_kept(self._pool.room.kept, self._pool.room.lent, slots, withheld)

    @cached_property
    def fixed(self) -> tuple[Ints, Ints]:
        """The hosts with kept room, in order, and for each the part that could not be kept as well on another."""
        width = self._pool.room.rows.shape[1]
        parts = self._chooser.fixed() if self._chooser else []
        slots = np.unique(np.concatenate([np.zeros(0, np.int64), *(slots for slots, _ in parts)]))
        amounts = np.zeros((len(slots), width), np.int64)
        for own_slots, own_amounts in parts:
            add_rows(amounts, slots.searchsorted(own_slots), self._widened(own_amounts))
        return slots, amounts

    def fixed_for(self, group: Group) -> tuple[Ints, Ints]:
        """The hosts on which the group must leave free room, however the kept room is chosen, and how much on each."""
        slots, amounts = self.fixed
        withheld = self._widened(amounts) - self._pool.room.lent[slots]
        for own in self.own(group):
            add_rows(withheld, slots.searchsorted(own.slots), -self._widened(own.amounts))
        withheld[:, :CPU] = 0
        return slots, np.maximum(withheld, 0)

    def _widened(self, amounts: Ints) -> Ints:
        """With zeros for any resource that a host on trial for renting has brought since the room was chosen."""
        missing = self._pool.room.rows.shape[1] - amounts.shape[1]
        return np.pad(amounts, ((0, 0), (0, missing))) if missing else amounts

    def withheld_under_ceiling(self, group: Group, node: Group, key: str) -> int:
        """What the group must leave unused under a ceiling of `node`. What is lent there counts as left."""
        return max(guarantees.unused_by_others(self.unused, node, group, key) - node.lent[key], 0)

    def leaves_too_little_to_reclaim(self, group: Group, amounts: dict[str, int]) -> bool:
        """Whether the pool as a whole would have less free or reclaimable than is kept for others.

        Hosts alone do not show it: they count all preemptible work as reclaimable, even that within its own guarantee.
        """
        pool = self._pool
        root = pool.groups.root
        for resource in self.protected_use.keys() & amounts.keys():
            column = pool.room.columns[resource]
            owed = sum(room.total(column) for room in self.others(group))
            free = pool.hosts.totals[resource] - root.used[resource]
            reclaimable = root.lent[resource] - self.protected_use[resource]
            if owed > 0 and owed > free + reclaimable - amounts[resource]:
                return True
        return False

    def has_been_used_by(self, group: Group) -> bool:
        """Whether the group, or an ancestor, has less of its guarantee unused now than is kept for it."""
        for owner in group.lineage:
            for key, amount in self.unused.get(owner, {}).items():
                if amount > owner.guaranteed[key] - owner.used[key]:
                    return True
        return False

    def is_overdrawn_on(self, slots: list[int], group: Group) -> bool:
        """Whether these hosts have less free or lent than is kept there, and some of that is for other groups."""
        room = self._pool.room
        available = np.maximum(room.rows[slots] + room.lent[slots], 0)
        if not (available < room.kept[slots]).any():
            return False
        is_among = self._pool.hosts.mask(slots)
        return any(is_among[theirs.slots].any() for theirs in self.others(group))


def could_be_kept_in_pieces(pool: Pool, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
    """Whether other groups' guarantees could have as much usable room, on any hosts, if the tasks took these places."""
    choices = _choices_before_and_after(pool, tasks, places, avoiding_holds=False)
    return all(after is not None and after.has_as_much_as(before) for before, after in choices)


def could_be_kept_elsewhere(
    pool: Pool, tasks: Sequence[Task], places: Sequence[Place], *, avoiding_holds: bool = True
) -> bool:
    """Whether other groups' guarantees could have room that is just as good, if the tasks took these places."""
    choices = _choices_before_and_after(pool, tasks, places, avoiding_holds)
    return all(after is not None and after.is_as_good_as(before) for before, after in choices)


def _choices_before_and_after(
    pool: Pool, tasks: Sequence[Task], places: Sequence[Place], avoiding_holds: bool
) -> list[tuple[kept.Choice, kept.Choice | None]]:
    """For each other group with a guarantee."""
    before = kept.choose(pool, avoiding_holds=avoiding_holds)
    with Trial(pool) as trial:
        trial.occupy(tasks, places)
        after = kept.choose(pool, avoiding_holds=avoiding_holds)
    others = [owner for owner in before if owner not in tasks[0].group.lineage]
    return [(before[owner].choice, after[owner].choice if owner in after else None) for owner in others]
