"""What each group has used over a period."""

from msgspec import Struct

from allotd.messages.events import Number


class GroupUsage(Struct):
    """Its subgroups are included."""

    group: str
    seconds: dict[str, Number]  # by resource, the amount times the seconds for which it was in use


class Usage(Struct):
    start: float
    end: float
    groups: list[GroupUsage]
    kept_from: float | None  # the start of the first day whose totals the pool has
