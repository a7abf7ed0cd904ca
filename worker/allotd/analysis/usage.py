"""What each group has used over a period, from the daily totals that a pool keeps."""

import math
from collections.abc import Iterator, Mapping

from allotd.analysis.scope import Scope
from allotd.answers.questions import AskUsage, RefusedError
from allotd.answers.usage import GroupUsage, RentBill, Usage
from allotd.messages.quantities import IN_BYTES, resource_order
from allotd.state.host_usage import COST, NO_VALUE, RENT, is_split, parts_of
from allotd.state.pool import Pool
from allotd.state.usage import DAY, Seconds, add_to


def usage(pool: Pool, scope: Scope, asked: AskUsage, now: float) -> Usage:
    """In the tree's order and the events' units, without the groups that used nothing."""
    on_hosts = pool.groups.accounts.on_hosts
    if asked.by not in (None, on_hosts.label):
        raise RefusedError("unknown", f"the pool's totals are split by {on_hosts.label!r}, and not by {asked.by!r}")
    end = now if asked.end is None else min(math.ceil(asked.end / DAY) * DAY, now)
    first_day = pool.groups.accounts.history.first_day
    kept_from = None if first_day is None else first_day * DAY
    if kept_from is None or kept_from >= end:
        return Usage(end if asked.start is None else asked.start, end, [], kept_from)

    start = kept_from if asked.start is None else max(asked.start // DAY * DAY, kept_from)
    totals = pool.usage(int(start // DAY), math.ceil(end / DAY) - 1, now, split=True) if start < end else {}
    rows: list[GroupUsage] = []
    for group in sorted(filter(scope.owns_group, totals), key=lambda path: path.split("/")):
        rows += _rows(group, totals[group], on_hosts.label, is_by_label=asked.by is not None)
    split_from = now if on_hosts.kept_from is None else on_hosts.kept_from
    report = Usage(start, end, [row for row in rows if row.is_used], kept_from, split_from)
    if pool.rentals.count and start < end:
        shares = {row.group: round(totals[row.group].get(RENT, 0.0), 6) for row in report.groups}
        total = round(pool.rentals.paid(start, end), 6) if scope.tenant is None else None
        report.rent = RentBill({group: share for group, share in shares.items() if share > 0}, total)
    return report


def _rows(group: str, totals: Mapping[str, float], label: str, *, is_by_label: bool) -> Iterator[GroupUsage]:
    """What is on no host with the label is what the others leave of the whole."""
    rest = {key: amount for key, amount in totals.items() if not is_split(key)}
    by_value: Seconds = {}
    for key, amount in totals.items():
        parts = parts_of(key, label)
        if parts is None:
            continue
        value, resource = parts
        if is_by_label and value != NO_VALUE:
            add_to(by_value, value, {resource: amount})
            if resource != COST:
                rest[resource] = rest.get(resource, 0.0) - amount
        elif resource == COST:
            rest[COST] = rest.get(COST, 0.0) + amount
    yield from (_row(group, by_value[value], value) for value in sorted(by_value))
    yield _row(group, rest, None)


def _row(group: str, amounts: Mapping[str, float], value: str | None) -> GroupUsage:
    names = sorted(amounts.keys() - {COST}, key=resource_order)
    seconds = {name: amounts[name] / (1 if name in IN_BYTES else 1_000) for name in names}
    return GroupUsage.of(group, seconds, value, amounts.get(COST, 0.0))
