"""What each group has used over a period."""

from collections.abc import Iterable, Mapping
from typing import Self

from msgspec import Struct

from allotd.messages.events import Number

KEPT_LABEL = "model"  # of the hosts, by which a pool keeps its daily totals

_ROUNDING_SECONDS = 0.0015  # what rounding can leave of a difference
_LEAST_COST = 1e-6


class GroupUsage(Struct, omit_defaults=True):
    """Its subgroups are included."""

    group: str
    seconds: dict[str, Number]  # by resource, the amount times the seconds for which it was in use
    value: str | None = None  # of the hosts' label by which use is split, unless they lack that
    cost: float = 0.0  # its share of the hosts' `cost`, which is for an hour

    @classmethod
    def of(cls, group: str, seconds: Mapping[str, float], value: str | None = None, cost: float = 0.0) -> Self:
        """Rounded, and without what was not used."""
        rounded = {name: round(float(amount), 3) for name, amount in seconds.items()}
        used = {name: int(amount) if amount.is_integer() else amount for name, amount in rounded.items() if amount > 0}
        return cls(group, used, value, round(cost, 6)) if cost >= _LEAST_COST else cls(group, used, value)

    @property
    def is_used(self) -> bool:
        return self.seconds.get("tasks", 0) > _ROUNDING_SECONDS

    def less(self, others: Iterable[Self]) -> Self:
        seconds = dict(self.seconds)
        cost = self.cost
        for other in others:
            seconds = {name: amount - other.seconds.get(name, 0) for name, amount in seconds.items()}
            cost -= other.cost
        return self.of(self.group, seconds, self.value, cost)


class RentBill(Struct):
    """What rented hosts cost. A tenant is told only its groups' shares."""

    groups: dict[str, float]  # the part of each one's `cost` that is for rented hosts, with its subgroups'
    total: float | None

    @property
    def idle(self) -> float | None:
        """What no task used: boots, empty hosts, and the unused parts of the others."""
        used = sum(share for group, share in self.groups.items() if "/" not in group)
        return None if self.total is None else round(max(self.total - used, 0.0), 6)

    def less(self, before: "RentBill") -> "RentBill":
        shares = {group: round(share - before.groups.get(group, 0.0), 6) for group, share in self.groups.items()}
        total = None if self.total is None else round(self.total - (before.total or 0.0), 6)
        return RentBill({group: share for group, share in shares.items() if share >= _LEAST_COST}, total)


class Usage(Struct):
    start: float
    end: float
    groups: list[GroupUsage]
    kept_from: float | None  # the start of the first day whose totals the pool has
    split_from: float = 0.0  # earlier use has no `value` and no `cost`
    rent: RentBill | None = None  # if the pool has ever rented a host
