"""What each group has used over a period, from the daily totals that a pool keeps."""

import math

from allotd.analysis.scope import Scope
from allotd.answers.questions import AskUsage
from allotd.answers.usage import GroupUsage, Usage
from allotd.messages.quantities import IN_BYTES, resource_order
from allotd.state.pool import Pool
from allotd.state.usage import DAY


def usage(pool: Pool, scope: Scope, asked: AskUsage, now: float) -> Usage:
    """In the tree's order and the events' units, without the groups that used nothing."""
    end = now if asked.end is None else min(math.ceil(asked.end / DAY) * DAY, now)
    first_day = pool.groups.accounts.history.first_day
    kept_from = None if first_day is None else first_day * DAY
    if kept_from is None or kept_from >= end:
        return Usage(end if asked.start is None else asked.start, end, [], kept_from)

    start = kept_from if asked.start is None else max(asked.start // DAY * DAY, kept_from)
    totals = pool.usage(int(start // DAY), math.ceil(end / DAY) - 1, now) if start < end else {}
    rows = []
    for group in sorted(filter(scope.owns_group, totals), key=lambda path: path.split("/")):
        names = sorted(totals[group], key=resource_order)
        rows.append(
            GroupUsage.of(group, {name: totals[group][name] / (1 if name in IN_BYTES else 1_000) for name in names})
        )
    return Usage(start, end, [row for row in rows if row.seconds], kept_from)
