"""What each group has used over a period, from the daily totals that a pool keeps."""

from allotd.answers.usage import GroupUsage
from allotd.messages.quantities import IN_BYTES, resource_order
from allotd.state.pool import Pool
from allotd.state.usage import DAY, Seconds


def kept_from(pool: Pool) -> float | None:
    """The start of the first day whose totals the pool has, if it has any."""
    first_day = pool.groups.accounts.history.first_day
    return None if first_day is None else first_day * DAY


def used_until(pool: Pool, first_day: int, end: float, now: float) -> Seconds:
    """From the start of a UTC day to `end`. That is `now`, when the pool is as it was then, or an earlier midnight."""
    last_day = int(end // DAY) - (0 if end % DAY else 1)
    return pool.usage(first_day, last_day, now) if last_day >= first_day else {}


def by_group(totals: Seconds, less: Seconds | None = None) -> list[GroupUsage]:
    """In the tree's order and the events' units, without the groups that used nothing."""
    rows = []
    for group in sorted(totals, key=lambda path: path.split("/")):
        before, seconds = (less or {}).get(group, {}), {}
        for name in sorted(totals[group], key=resource_order):
            amount = round((totals[group][name] - before.get(name, 0)) / (1 if name in IN_BYTES else 1_000), 3)
            if amount > 0:
                seconds[name] = int(amount) if amount.is_integer() else amount
        if seconds:
            rows.append(GroupUsage(group, seconds))
    return rows
