"""What guarantees promise: which work is within one, which work they shelter, and how much of each is unused."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.pool import Pool

Amounts = Mapping[str, int]
Unused = dict[Group, dict[str, int]]


class Cover(NamedTuple):
    """A guarantee that some work is within."""

    owner: Group
    keys: list[str]  # those that it is within
    exceeded: list[str]  # those that it is not; it may not evict for them


def unused_guarantees(pool: Pool) -> Unused:
    """Subgroups first. A subgroup's is carved out of its parent's, and only what the ceilings let in counts."""
    unused, below = Unused(), dict[tuple[Group, str], int]()
    for owner in sorted(pool.groups.owners.values(), key=lambda owner: (-len(owner.lineage), owner.path)):
        own: dict[str, int] = {}
        for key, amount in owner.guaranteed.items():
            used = owner.used[key]
            if (left := amount - used - below.get((owner, key), 0)) <= 0:
                continue
            for node, limited, limit in owner.ceilings:
                if limited == key or ("[" in key and limited == resource_of(key)):
                    firm = used if node is owner and limited == key else node.used[limited]
                    firm -= 0 if node is owner else node.lent[limited]
                    left = min(left, limit - firm - below.get((node, key), 0))
            for node in owner.lineage[1:]:
                if key in node.guaranteed:
                    left = min(left, node.guaranteed[key] - below.get((node, key), 0))
            if left > 0:
                own[key] = left
                for node in owner.lineage[1:]:
                    below[node, key] = below.get((node, key), 0) + left
        if own:
            unused[owner] = own
    return unused


def sheltered_use(pool: Pool) -> dict[str, int]:
    """The preemptible use that is within guarantees, by resource."""
    sheltered: dict[str, int] = {}
    for owner in pool.groups.owners.values() if pool.groups.root.lent["tasks"] else ():
        if owner.parent and not owner.parent.guarded:
            for key, amount in owner.guaranteed.items():
                within = (lent := owner.lent[key]) and min(lent, amount - owner.used[key] + lent)
                if within > 0 and (name := resource_of(key)) in pool.room.columns:
                    sheltered[name] = sheltered.get(name, 0) + within
    return sheltered


def kept_inside(unused: Unused, top: Group, taker: Group, key: str) -> int:
    """What the guarantees under `top` have unused, apart from the taker's own."""
    return sum(
        amount
        for owner, amounts in unused.items()
        if top in owner.lineage and owner not in taker.lineage
        for kept, amount in amounts.items()
        if key in (kept, resource_of(kept))
    )


def cover_of(
    group: Group, amounts: Amounts, unused: Unused | None = None, leaving: Amounts | None = None
) -> Cover | None:
    """The nearest guarantee that these amounts are within, for some key that it lists.

    Work that cannot be evicted must leave the `unused` guarantees inside that one. `leaving` is use that will go.
    """
    for node in group.lineage:
        within: list[str] = []
        exceeded: list[str] = []
        for key, floor in node.guaranteed.items():
            if asked := amounts.get(key):
                others = kept_inside(unused, node, group, key) if unused and node.children else 0
                used = node.used[key] - (leaving.get(key, 0) if leaving else 0)
                (within if used + asked + others <= floor else exceeded).append(key)
        if within:
            return Cover(node, within, exceeded)
    return None


def anywhere(pool: Pool, amounts: Amounts) -> Amounts:
    """The amounts, as if they were charged under every labelled key too."""
    parts = pool.labelled.parts
    return (
        {**amounts, **{key: amounts[name] for key, (name, _, _) in parts.items() if name in amounts}}
        if parts
        else amounts
    )


def is_sheltered(node: Group, charges: Amounts, short: Collection[str], gone: bool = False) -> bool:
    """Whether a group's guarantee protects work of these charges, which may be `gone` from its use already.

    The group must be above its guarantee in something that the work uses, and in all of that which is short.
    """
    above = {
        key: node.used[key] + charges[key] * gone > floor for key, floor in node.guaranteed.items() if key in charges
    }
    return bool(above) and not (any(above.values()) and all(above[key] for key in above if resource_of(key) in short))
