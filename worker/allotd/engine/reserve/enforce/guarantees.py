"""What guarantees promise: how much of each is unused, which work is within one, and which work they protect.

A group that has a guarantee is its owner. A key is a resource, or a resource on a label, such as `gpu[model=h100]`.
"""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.kernels.accounts import ROOT
from allotd.kernels.rows import Ints
from allotd.messages.quantities import resource_of
from allotd.state.caches import QUOTAS, depends_on
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool

Amounts = Mapping[str, int]  # by key
Unused = dict[Group, dict[str, int]]  # by owner, subgroups first, and then by key


class Guarantee(NamedTuple):
    """A guarantee that some work is within."""

    owner: Group
    keys: list[str]  # those that it is within
    exceeded: list[str]  # those that it is not; it may not evict for them

    def hosts(self, pool: Pool) -> Mask:
        """Where it counts. A guarantee on a label does only on the hosts that have it."""
        if not all(map(is_labelled, self.keys)):
            return ~pool.hosts.mask(())
        return reduce(np.logical_or, map(pool.labelled.hosts, self.keys))

    def hosts_outside(self, pool: Pool) -> Mask:
        """Those that have some of the guaranteed resources, but on which the guarantee does not count."""
        columns = [pool.room.columns[name] for name in map(resource_of, self.keys) if name in pool.room.columns]
        outside: Mask = pool.room.capacity[:, columns].any(axis=1) & ~self.hosts(pool)
        return outside


def is_labelled(key: str) -> bool:
    return "[" in key


def subgroups_first(group: Group) -> tuple[int, str]:
    return -len(group.lineage), group.path


def highest_with_amounts(group: Group) -> Group | None:
    """The highest in its lineage that has a ceiling or a guarantee. Only use under that bears on the group's own."""
    return next((node for node in reversed(group.lineage) if node.quota.max or node.guaranteed), None)


def unused_guarantees(pool: Pool) -> Unused:
    """What each owner could still start within its guarantee. A subgroup's part is carved out of its ancestors'."""
    return _unused_by(sorted(pool.groups.owners.values(), key=subgroups_first))


class UnusedGuarantees:
    """As `unused_guarantees`, but works out again only those under which use has changed."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    @property
    def revision(self) -> object:
        """It changes whenever they may have."""
        groups = self.pool.groups
        return groups.version, self._owners, groups.accounts.table.charged_at.item(ROOT)

    def now(self) -> Unused:
        known = self._known
        charged_at = self.pool.groups.accounts.table.charged_at
        for family in np.flatnonzero(charged_at[known.accounts] > known.charges_seen).tolist():
            unused = _unused_by(known.families[family])
            for owner in known.families[family]:
                known.unused[owner] = unused.get(owner, {})
        known.charges_seen = charged_at.item(ROOT)
        return {owner: amounts for owner, amounts in known.unused.items() if amounts}

    @property
    def _owners(self) -> tuple[Group, ...]:
        return tuple(self.pool.groups.owners.values())

    @depends_on(QUOTAS, "_owners")
    def _known(self) -> "_Known":
        owners = sorted(self._owners, key=subgroups_first)
        families: dict[int, list[Group]] = {}
        for owner in owners:
            top = highest_with_amounts(owner) or owner
            families.setdefault(top.account, []).append(owner)
        return _Known({owner: {} for owner in owners}, list(families.values()), np.array(list(families), np.int64))


class _Known(Struct):
    unused: Unused  # for every owner
    families: list[list[Group]]  # the owners under each of the highest groups with a ceiling or a guarantee
    accounts: Ints  # of those groups
    charges_seen: int = -1


def _unused_by(owners: list[Group]) -> Unused:
    """The owners come subgroups first, and no other's use bears on them."""
    unused = Unused()
    carved_out: dict[tuple[Group, str], int] = {}
    for owner in owners:
        for key in owner.guaranteed:
            amount = _unused_part(owner, key, carved_out)
            if amount > 0:
                unused.setdefault(owner, {})[key] = amount
                for ancestor in owner.lineage[1:]:
                    carved_out[ancestor, key] = carved_out.get((ancestor, key), 0) + amount
    return unused


def _unused_part(owner: Group, key: str, carved_out: dict[tuple[Group, str], int]) -> int:
    """What is unused of one key of a guarantee: no more than ceilings let in, nor than an ancestor is guaranteed."""
    unused = owner.guaranteed[key] - owner.used[key] - carved_out.get((owner, key), 0)
    if unused <= 0:
        return 0
    for node, limited_key, limit in owner.ceilings:
        if limited_key == key or limited_key == resource_of(key):
            # Under an ancestor's ceiling, the owner can reclaim what preemptible work uses.
            reclaimable = 0 if node is owner else node.lent[limited_key]
            unused = min(unused, limit - node.used[limited_key] + reclaimable - carved_out.get((node, key), 0))
    for ancestor in owner.lineage[1:]:
        if key in ancestor.guaranteed:
            unused = min(unused, ancestor.guaranteed[key] - carved_out.get((ancestor, key), 0))
    return unused


def unused_by_others(unused: Unused, top: Group, taker: Group, key: str) -> int:
    """What the guarantees in the subtree of `top` have unused, apart from those of the taker and its ancestors."""
    total = 0
    for owner, amounts in unused.items():
        if top in owner.lineage and owner not in taker.lineage:
            for guaranteed_key, amount in amounts.items():
                if key == guaranteed_key or key == resource_of(guaranteed_key):
                    total += amount
    return total


def protected_use(pool: Pool) -> dict[str, int]:
    """By resource, what preemptible work uses within its own guarantee. Nobody can reclaim that."""
    protected: dict[str, int] = {}
    if not pool.groups.root.lent["tasks"]:
        return protected
    for owner in pool.groups.owners.values():
        if owner.parent is None or owner.parent.guarded:
            continue  # an ancestor's guarantee counts it
        for key, guaranteed in owner.guaranteed.items():
            preemptible = owner.lent[key]
            if not preemptible:
                continue
            not_preemptible = owner.used[key] - preemptible
            within = min(preemptible, guaranteed - not_preemptible)
            resource = resource_of(key)
            if within > 0 and resource in pool.room.columns:
                protected[resource] = protected.get(resource, 0) + within
    return protected


def guarantee_for(
    group: Group, amounts: Amounts, unused: Unused | None = None, leaving: Amounts | None = None
) -> Guarantee | None:
    """The nearest guarantee that these amounts are within, for some key that it lists.

    Work that cannot be evicted must leave the `unused` guarantees inside that one. `leaving` is use that will go.
    """
    for node in group.lineage:
        within: list[str] = []
        exceeded: list[str] = []
        for key, guaranteed in node.guaranteed.items():
            if not amounts.get(key):
                continue
            total = node.used[key] + amounts[key]
            if leaving:
                total -= leaving.get(key, 0)
            if unused and node.children:
                total += unused_by_others(unused, node, group, key)
            if total <= guaranteed:
                within.append(key)
            else:
                exceeded.append(key)
        if within:
            return Guarantee(node, within, exceeded)
    return None


def with_labelled_keys(pool: Pool, amounts: Amounts) -> Amounts:
    """The amounts, as if they were charged under every labelled key too."""
    if not pool.labelled.parts:
        return amounts
    charges = dict(amounts)
    for key, (resource, _, _) in pool.labelled.parts.items():
        if resource in amounts:
            charges[key] = amounts[resource]
    return charges


def is_protected(node: Group, charges: Amounts, short: Collection[str], gone: bool = False) -> bool:
    """Whether a group's guarantee protects work of these charges, which may be `gone` from its use already.

    A team is guaranteed 8 cpu and 2 gpu, and uses 12 and 2. Its task that has both may be evicted by a newcomer that is
    `short` of cpu. It is protected from one that is short of gpu, and from all once the team is down to 8 cpu.
    """
    is_above_some = False
    is_within_some = False
    for key, guaranteed in node.guaranteed.items():
        if key not in charges:
            continue
        used = node.used[key] + (charges[key] if gone else 0)
        if used > guaranteed:
            is_above_some = True
        elif resource_of(key) in short:
            return True
        else:
            is_within_some = True
    return is_within_some and not is_above_some
