"""A timeline as a table, for `explain` and `replay --with --id`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from allotd.cli.common.printing import count, moment, some, table

if TYPE_CHECKING:
    from allotd.answers.timeline import Moment

_MOMENTS_SHOWN = 40


def timeline_lines(id: str, moments: list["Moment"], earlier: str | None) -> Iterator[str]:
    """What one round did to many of a job's tasks takes one line. `earlier` says why a start is missing."""
    rows = []
    for _, alike in groupby(moments, key=lambda one: (one.round, one.what, one.reason, one.by, one.detail)):
        first, *others = alike
        ids, hosts = ({getattr(one, field): None for one in (first, *others)} for field in ("id", "host"))
        who = count(len(ids), "task") if len(ids) > 1 else "" if first.id == id else first.id
        where = (
            f"{'to' if first.what == 'assigned' else 'from'} {some(list(filter(None, hosts)))}" if first.host else ""
        )
        why = " ".join(filter(None, (first.reason, first.by and f"by {first.by}")))
        what = " ".join(filter(None, (who, first.what.replace("_", " "), where)))
        rows.append((moment(first.time), ": ".join(filter(None, (what, why, first.detail)))))
    if len(rows) > _MOMENTS_SHOWN:
        rows[5 : 5 - _MOMENTS_SHOWN] = [("", f"({len(rows) - _MOMENTS_SHOWN:,} more; --json has them)")]
    if earlier and rows and moments[0].what not in ("sent", "submitted", "rejected", "resized", "barred"):
        rows.insert(0, ("", f"({earlier})"))
    return table((), rows, "><")
