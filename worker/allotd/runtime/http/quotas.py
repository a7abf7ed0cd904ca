"""The quotas that no group's row shows: those with `*`, and those that would bind a group which has no work yet."""

from collections.abc import Iterator

from msgspec import Struct

from allotd.analysis.status import in_plain_units
from allotd.messages.commands import SetQuota
from allotd.messages.events import Number
from allotd.runtime.http.lists import ListQuery, Rows
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.state.groups import is_default
from allotd.state.pool import Pool


class QuotaLine(Struct):
    path: str
    max: dict[str, Number]
    guaranteed: dict[str, Number]
    max_waiting: int | None
    time_limit: float | None


def list_default_quotas(query: ListQuery, pool: Pool) -> Steps[Rows[QuotaLine]]:
    """Those whose paths contain the text, and the one that a subgroup of that very name would get."""
    find = query.find.lower()
    of_that_name = pool.groups.quota_of(query.find) if "/" in find else None
    found: list[SetQuota] = []
    for some in in_steps(list(pool.groups.quotas.values())):
        defaults = (quota for quota in some if is_default(quota.group))
        found += (quota for quota in defaults if find in quota.group.lower() or quota is of_that_name)
        yield
    found.sort(key=lambda quota: quota.group.split("/"))
    return Rows(list(map(_line, found[: query.most])), len(found) > query.most)


def quotas_around(path: str, pool: Pool) -> list[QuotaLine]:
    """The one for the group's subgroups, its own, and then those above it."""
    found = (pool.groups.quotas.get(f"{path}/*"), *map(pool.groups.quota_of, _lineage(path)))
    return [_line(quota) for quota in found if quota]


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _line(quota: SetQuota) -> QuotaLine:
    limits = in_plain_units(quota.max)
    return QuotaLine(quota.group, limits, in_plain_units(quota.guaranteed), quota.max_waiting, quota.time_limit)
