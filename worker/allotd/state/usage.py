"""What each group has used on each of the last days, in stored units times seconds."""

from collections import Counter

import msgspec

from allotd.messages import limits

DAY = 86_400
OTHERS = "(others)"
Seconds = dict[str, dict[str, float]]  # by group, and then by resource

_decode = msgspec.msgpack.Decoder(Seconds).decode


class UsageHistory:
    """Days are numbered from 1970, in UTC. A day lists what each group's own tasks used, without its subgroups'."""

    def __init__(self) -> None:
        self.first_day: int | None = None  # that is kept
        self.days: dict[int, bytes] = {}  # those that are over; encoded, because that takes a fifth of the memory
        self.today: Seconds = {}  # what is no longer in the groups' accounts

    def add(self, group: str, seconds: dict[str, float]) -> None:
        add_to(self.today, group, seconds)
        if len(self.today) > 2 * limits.USAGE_GROUPS:
            _shrink(self.today)

    def close(self, day: int) -> None:
        if self.today:
            _shrink(self.today)
            self.days[day] = msgspec.msgpack.encode(self.today, order="sorted")
            self.today = {}

    def forget_before(self, day: int) -> None:
        self.first_day = max(day, self.first_day or 0)
        for old in [old for old in self.days if old < day]:
            del self.days[old]

    def on(self, day: int) -> Seconds:
        return _decode(self.days[day]) if day in self.days else {}


def add_to(total: Seconds, group: str, seconds: dict[str, float]) -> None:
    own = total.setdefault(group, {})
    for resource, amount in seconds.items():
        own[resource] = own.get(resource, 0.0) + amount


def _crowd(day: Seconds) -> list[str]:
    """The subgroups of the deepest group that has more than half of all that may be listed, if there is one."""
    subgroups = Counter[str]()
    for path in day:
        above = path.rpartition("/")[0]
        while above:
            subgroups[above] += 1
            above = above.rpartition("/")[0]
    crowded = [path for path, count in subgroups.items() if count > limits.USAGE_GROUPS // 2]
    if not crowded:
        return []
    deepest = max(crowded, key=lambda path: (path.count("/"), path))
    return [path for path in day if path.startswith(deepest + "/")]


def _shrink(day: Seconds) -> None:
    """The deepest groups that ran least are counted as their parents, so that teams' totals stay exact.

    A team that has very many subgroups loses its own first.
    """
    while len(day) > limits.USAGE_GROUPS:
        excess = len(day) - limits.USAGE_GROUPS
        crowd = _crowd(day)
        if crowd:
            excess = min(excess, len(crowd) - limits.USAGE_GROUPS // 2)
        ranked = sorted(
            crowd or day.keys() - {OTHERS}, key=lambda path: (-path.count("/"), day[path].get("tasks", 0), path)
        )
        for path in ranked[:excess]:
            add_to(day, path.rpartition("/")[0] or OTHERS, day.pop(path))
