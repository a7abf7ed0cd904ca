"""What each group has used over a period."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct

from allotd.messages.events import Number


class GroupUsage(Struct):
    """Its subgroups are included."""

    group: str
    seconds: dict[str, Number]  # by resource, the amount times the seconds for which it was in use

    @classmethod
    def of(cls, group: str, seconds: Mapping[str, float]) -> Self:
        """Rounded, and without what was not used."""
        rounded = {name: round(float(amount), 3) for name, amount in seconds.items()}
        used = {name: amount for name, amount in rounded.items() if amount > 0}
        return cls(group, {name: int(amount) if amount.is_integer() else amount for name, amount in used.items()})


class Usage(Struct):
    start: float
    end: float
    groups: list[GroupUsage]
    kept_from: float | None  # the start of the first day whose totals the pool has
