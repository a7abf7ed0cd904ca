"""One task, job or host, for the page. `meta` may hold secrets, and is never read here."""

from itertools import islice

from msgspec import Struct

from allotd.analysis.explain import Explanation, explain
from allotd.analysis.status import resource_order
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.messages.events import Number
from allotd.messages.quantities import plain
from allotd.runtime.http.census import columns
from allotd.state.hosts import Host
from allotd.state.pool import Pool

_MOST_TASKS = 50
_MOST_WAITING_FOR_A_PLACE_IN_LINE = 20_000  # finding that walks all that waits


class HostView(Struct):
    id: str
    state: str
    labels: dict[str, str]
    taints: tuple[str, ...]
    reserved_for: str
    capacity: dict[str, Number]
    used: dict[str, Number]
    task_count: int
    tasks: list[str]


class Found(Struct):
    """A host may have the same id as a task."""

    work: Explanation | None = None
    host: HostView | None = None


def by_id(id: str, plugins: Plugins, pool: Pool) -> Found:
    host = pool.hosts.by_id.get(id)
    work = explain(Finder(pool, plugins), id, in_line=len(pool.waiting) <= _MOST_WAITING_FOR_A_PLACE_IN_LINE)
    return Found(work, _view(pool, host) if host else None)


def by_slot(slot: int, pool: Pool) -> Found:
    hosts = pool.hosts
    return Found(None, _view(pool, hosts.by_slot[slot]) if slot < hosts.slots and hosts.present[slot] else None)


def _view(pool: Pool, host: Host) -> HostView:
    capacity, used = {}, {}
    for name in sorted(pool.room.columns, key=resource_order):
        has, free = (int(column[host.slot]) for column in columns(pool, name))
        if has or free:
            capacity[name], used[name] = plain(name, has), plain(name, has - free)
    return HostView(
        *(host.id, "down" if host.lost else host.state, dict(host.machine.labels), host.taints, host.reserved_for),
        *(capacity, used, len(host.tasks), list(islice(host.tasks, _MOST_TASKS))),
    )
