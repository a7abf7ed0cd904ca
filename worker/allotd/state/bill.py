"""What rented hosts have cost on each day. A host is paid for from `host.wanted` to `host.unwanted`."""

from allotd.messages import limits
from allotd.state.usage import DAY

THOUSANDTHS_AN_HOUR = 1_000 * 3_600


class Bill:
    def __init__(self) -> None:
        self.by_day: dict[int, float] = {}  # days are numbered from 1970, in UTC

    def close(self, cost: int, start: float, end: float) -> None:
        """Enters a rental that has just ended."""
        today = int(end // DAY)
        oldest_kept = today - limits.USAGE_DAYS
        if today not in self.by_day:
            self.by_day = {day: amount for day, amount in self.by_day.items() if day >= oldest_kept}
        for day in range(max(int(start // DAY), oldest_kept), today + 1):
            amount = rent(cost, max(start, day * DAY), min(end, (day + 1) * DAY))
            self.by_day[day] = self.by_day.get(day, 0.0) + amount

    def on_days(self, first: int, last: int) -> float:
        return sum(amount for day, amount in sorted(self.by_day.items()) if first <= day <= last)


def rent(cost: int, start: float, end: float) -> float:
    """`cost` is as a machine has it, in thousandths for an hour."""
    return cost * max(end - start, 0.0) / THOUSANDTHS_AN_HOUR
