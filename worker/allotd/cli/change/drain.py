"""`allotd drain`"""

import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click

from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import ahead, count, moment, say, show, some, table
from allotd.cli.common.progress import Progress
from allotd.cli.common.times import Time
from allotd.connection import Connection
from allotd.messages import wire

if TYPE_CHECKING:
    from allotd.cli.change.live_pool import LivePool
    from allotd.engine.fit.finder import Finder
    from allotd.state.hosts import Host
    from allotd.state.pool import Pool

_HOSTS_EXPLAINED = 40  # each reason takes a search of the pool
_TASKS_SHOWN = 10  # for each host


@click.command("drain")
@click.argument("names", nargs=-1, required=True, metavar="HOST... | LABEL=VALUE")
@click.option("--down-at", type=Time(), help='When the hosts go down: a date and time, or such as "in 6h".')
@click.option("--wait", is_flag=True, help="Return only when nothing runs or is stopping on the hosts.")
@click.option("--undo", is_flag=True, help="Put the hosts back in service, and end a probation for failing work.")
@connection_options(for_tenants=False)
def command(names: tuple[str, ...], down_at: float | None, wait: bool, undo: bool, connection: Connection) -> None:
    """Drain hosts, and say what keeps each from being empty. Run it again to see how far it has come.

    The exit status is 1 if a host is unknown, and then none is changed.
    """
    if undo and (wait or down_at is not None):
        raise CouldNotRun("--undo takes neither --wait nor --down-at")
    if down_at is not None and down_at <= time.time():
        raise CouldNotRun(f'--down-at is {moment(down_at)}, which has passed; give a time to come, such as "in 6h"')
    if not run_async(_run(connection, names, down_at, wait=wait, undo=undo)):
        raise click.exceptions.Exit(1)


async def _run(
    connection: Connection, names: tuple[str, ...], down_at: float | None, *, wait: bool, undo: bool
) -> bool:
    from allotd.analysis.capacity.survival import UnknownHostsError, named_hosts
    from allotd.cli.change.live_pool import open_live_pool

    async with open_live_pool(connection) as live:
        try:
            hosts = [live.pool.hosts.by_slot[slot] for slot in named_hosts(live.pool, names)]
        except UnknownHostsError as error:
            say(f"nothing was changed: {error}")
            return False
        return await (_undo(live, hosts) if undo else _drain(live, hosts, down_at, wait=wait))


async def _drain(live: "LivePool", hosts: list["Host"], down_at: float | None, *, wait: bool) -> bool:
    ids = [host.id for host in hosts]
    # A new `state` would bring back a host that is down, and cancel the plan of one that already drains.
    changed = [host.id for host in hosts if host.state != "down" and (host.state != "draining" or down_at)]
    if not await _update(live, [wire.HostUpdate(id, state="draining", down_at=down_at) for id in changed]):
        return False
    show(_report(live.pool, ids, live.now))
    if wait and _count_left(live.pool, ids, live.now):
        with Progress() as progress:
            while left := _count_left(live.pool, ids, live.now):
                progress("tasks still running or stopping on the hosts:", left)
                await live.next_entry()  # no round marks the end of a grace
        show([f"{some(ids)} {'is' if len(ids) == 1 else 'are'} empty now"])
    return True


async def _undo(live: "LivePool", hosts: list["Host"]) -> bool:
    before: dict[str, str] = {}  # of those that are put back
    for host in hosts:
        if host.state in ("draining", "down"):
            before[host.id] = host.state
        elif host.failing_kind and host.state != "cordoned":
            before[host.id] = "on probation"
        elif host.doubt_ends is not None and host.state == "ready":
            before[host.id] = "doubted"
    if not await _update(live, [wire.HostUpdate(id, state="ready") for id in before]):
        return False
    show(_undone(host, before.get(host.id)) for host in hosts)
    return True


def _undone(host: "Host", before: str | None) -> str:
    from allotd.analysis.status import why_unattended

    words = f"{host.id} was {before}, and is ready now" if before else f"{host.id} stays {host.state}"
    hindrance = why_unattended(host)
    return f"{words}, but it is {hindrance}" if hindrance else words


async def _update(live: "LivePool", updates: list[wire.HostUpdate]) -> bool:
    rejections = await live.send(updates)
    for index, rejection in rejections.items():
        say(f"{updates[index].id} was not changed: {rejection.reason}: {rejection.message}")
    return not rejections


def _count_left(pool: "Pool", ids: list[str], now: float) -> int:
    from allotd.analysis.status import attempts_on

    return sum(attempts_on(pool, host, now) for host in filter(None, map(pool.hosts.by_id.get, ids)))


def _report(pool: "Pool", ids: list[str], now: float) -> Iterator[str]:
    from allotd.analysis.status import attempts_on
    from allotd.cli.common.loading import finder_of

    finder = finder_of(pool)
    hosts = list(filter(None, map(pool.hosts.by_id.get, ids)))
    for state in dict.fromkeys(host.state for host in hosts):
        if empty := [host.id for host in hosts if host.state == state and not attempts_on(pool, host, now)]:
            yield f"{some(empty, 20)} {'is' if len(empty) == 1 else 'are'} {state} and empty"
    busy = [host for host in hosts if attempts_on(pool, host, now)]
    for number, host in enumerate(busy):
        left = attempts_on(pool, host, now)
        stopping = len(pool.stops.on(host.id, now))
        plan = "" if host.down_at is None else f" until {ahead(host.down_at, now)}"
        of_them = f" ({stopping:,} stopping)" if stopping else ""
        yield f"{host.id} is {host.state}{plan}, and still runs {count(left, 'task')}{of_them}"
        if number < _HOSTS_EXPLAINED:
            yield from table((), islice(_reasons(finder, host, now), _TASKS_SHOWN), "<<<")
            if left > _TASKS_SHOWN:
                yield f"  and {left - _TASKS_SHOWN:,} more; `allotd list --host {host.id}` has them"
    if len(busy) > _HOSTS_EXPLAINED:
        yield f"Only the first {_HOSTS_EXPLAINED} have their reasons shown; name another host alone to see its own."


def _reasons(finder: "Finder", host: "Host", now: float) -> Iterator[tuple[str, str, str]]:
    """For each attempt on the host, its id, its group, and why it is still there."""
    from allotd.analysis.explain import why_it_stays

    for task in finder.pool.tasks_on(host.slot):
        yield task.id, task.group.path, why_it_stays(finder, task) or ""
    for stop in finder.pool.stops.on(host.id, now):
        yield stop.id, stop.group, f"it was told to stop, and has until {ahead(stop.until, now)}"
