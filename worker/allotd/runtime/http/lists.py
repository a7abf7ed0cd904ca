"""The page's lists of holds, hosts, labels and groups. Each is cut at a given length, and says if it was."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from allotd.analysis.hosts import shown_state
from allotd.analysis.status import attempts_on, busiest_first, group_status, kept_room, promised_start
from allotd.answers.listing import is_within
from allotd.answers.status import GroupStatus, KeptRoom
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.state.groups import UNLIMITED, Group
from allotd.state.hosts import Host
from allotd.state.pool import Pool

Item = TypeVar("Item")
Row = TypeVar("Row")


class ListQuery(Struct, frozen=True):
    """A field that is empty matches everything."""

    most: int = 50
    find: str = ""  # part of an id, in any case
    state: str = ""
    group: str = ""  # with its subgroups
    reason: str = ""
    host: str = ""
    label: str = ""
    value: str = ""  # of the label; empty for the hosts without it
    id: str = ""  # of a task, or of the job or the array that it is in
    exit: int | None = None  # with `reason`, of a failure; None for those without a status
    since: float = 0.0


class Rows(Struct, Generic[Row]):
    rows: list[Row]
    more: bool


class HostLine(Struct):
    id: str
    state: str
    tasks: int  # with the attempts that are stopping there


class LabelLine(Struct):
    label: str
    value: str
    hosts: int


class GroupLine(Struct):
    status: GroupStatus
    kept: KeptRoom | None
    quota: str | None  # the path of the nearest that binds it: its own, a `*`, or one above
    has_default: bool  # for its subgroups


class HoldLine(Struct):
    id: str
    group: str
    hosts: int
    quota: bool
    starts_by: float | None


def list_holds(most: int, pool: Pool) -> Rows[HoldLine]:
    """The soonest start first."""
    holds = (
        HoldLine(hold.id, hold.group, len(hold.hosts), bool(hold.groups), promised_start(hold))
        for hold in pool.holds.claims.values()
    )
    return _cut(heapq.nsmallest(most + 1, holds, key=lambda hold: hold.starts_by or math.inf), most)


def list_hosts(query: ListQuery, now: float, pool: Pool) -> Steps[Rows[HostLine]]:
    def matches(host: Host) -> bool:
        return (
            find in host.id.lower()
            and query.state in ("", shown_state(host))
            and (not query.label or dict(host.machine.labels).get(query.label, "") == query.value)
        )

    find = query.find.lower()
    hosts = yield from _first_matches(list(pool.hosts.by_id.values()), matches, query.most + 1)
    return _cut([HostLine(host.id, shown_state(host), attempts_on(pool, host, now)) for host in hosts], query.most)


def list_labels(query: ListQuery, pool: Pool) -> Steps[Rows[LabelLine]]:
    """The values that contain the text; with a `=` in it, those for which `label=value` does."""

    def matches(pair: tuple[str, str]) -> bool:
        return find in ("=".join(pair) if "=" in find else pair[1]).lower()

    find = query.find.lower()
    found: list[LabelLine] = []
    for label in sorted(pool.hosts.labels.keys() - {"host"}):
        pairs = [(label, value) for value in pool.hosts.label(label).code_of]
        for _, value in sorted((yield from _first_matches(pairs, matches, query.most + 1 - len(found)))):
            found.append(LabelLine(label, value, pool.hosts.label(label).count(value)))
    return _cut(found, query.most)


def list_groups(query: ListQuery, pool: Pool) -> Steps[Rows[GroupLine]]:
    busiest, find = list[Group](), query.find.lower()
    for some in in_steps(list(pool.groups.by_path.values())):
        matching = (group for group in some if find in group.path.lower() and _is_within(group, query.group))
        busiest = heapq.nsmallest(query.most + 1, [*busiest, *matching], key=busiest_first)
        yield
    kept = kept_room(pool) if any(group.guaranteed for group in busiest) else {}
    rows = []
    for group in busiest:
        yield
        if pool.groups.by_path.get(group.path) is group:
            quota = next((node.quota.group for node in group.lineage if node.quota is not UNLIMITED), None)
            has_default = f"{group.path}/*" in pool.groups.quotas
            rows.append(GroupLine(group_status(pool, group), kept.get(group.path), quota, has_default))
    return _cut(rows, query.most)


def _first_matches(items: Sequence[Item], matches: Callable[[Item], bool], count: int) -> Steps[list[Item]]:
    found: list[Item] = []
    for some in in_steps(items):
        found += filter(matches, some)
        if len(found) >= count:
            break
        yield
    return found[:count]


def _is_within(group: Group, path: str) -> bool:
    return not path or is_within(group.path, path)


def _cut(rows: list[Row], most: int) -> Rows[Row]:
    return Rows(rows[:most], len(rows) > most)
