"""What messages about hosts, and lapsed leases, do to a pool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from allotd.messages.commands import Heartbeat, RemoveHost, SetHost, UpdateHost
from allotd.state.changes import Lapse
from allotd.state.hosts import Host
from allotd.state.work import after

if TYPE_CHECKING:
    from allotd.state.pool import Pool


def describe(pool: Pool, change: SetHost) -> None:
    known = pool.hosts.by_id.get(change.id)
    if not known or change.machine != known.machine:
        host = known or pool.hosts.add(change.id)
        pool.register(name for name, amount in change.machine.resources if amount)
        _charge_all(pool, host, -1)
        with pool.hosts.changing(host):
            pool.hosts.describe(host, change.machine)
        _charge_all(pool, host, 1)
    update(pool, change.update)
    heartbeat(pool, change)


def update(pool: Pool, change: UpdateHost) -> None:
    host = pool.hosts.by_id[change.id]
    given = {name: getattr(change, name) for name in ("state", "taints", "reserved_for")}
    if changed := {name: value for name, value in given.items() if value not in (None, getattr(host, name))}:
        with pool.hosts.changing(host):
            for name, value in changed.items():
                setattr(host, name, value)


def remove(pool: Pool, change: RemoveHost) -> None:
    host = pool.hosts.by_id[change.id]
    pool.rules.fence_host(host, -1)
    pool.hosts.remove(host)


def heartbeat(pool: Pool, change: Heartbeat | SetHost) -> None:
    host = pool.hosts.by_id[change.id]
    if host.lapsed:
        with pool.hosts.changing(host):
            host.lapsed = False
    lease = host.machine.lease
    host.expires = None if lease is None else after(pool.time, lease) - pool.missed


def lapse(pool: Pool, change: Lapse) -> None:
    host = pool.hosts.by_id[change.host]
    with pool.hosts.changing(host):
        host.lapsed, host.expires = True, None


def _charge_all(pool: Pool, host: Host, sign: int) -> None:
    """A host's tasks are off the books while its capacity and labels change."""
    if sign > 0:
        pool.rules.fence_host(host, 1)
    for task in host.tasks.values():
        pool.charge(task, sign)
    if sign < 0:
        pool.rules.fence_host(host, -1)
