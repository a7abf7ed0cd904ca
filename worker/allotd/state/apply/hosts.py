"""What messages about hosts, and lapsed leases, do to a pool."""

from allotd.messages.commands import Heartbeat, Machine, RemoveHost, SetHost, UpdateHost
from allotd.state.changes import EndProbation, Lapse, SetExecutor, Silence
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import after


def describe(pool: Pool, change: SetHost) -> None:
    known = pool.hosts.by_id.get(change.id)
    if not known or change.machine != known.machine:
        pool.register(name for name, amount in change.machine.resources if amount)
        host = known or pool.hosts.add(change.id)
        pool.table.follow_hosts(pool.hosts.slots)
        _describe(pool, host, change.machine)
    update(pool, change.update)
    _set(pool, pool.hosts.by_id[change.id], left=False)
    heartbeat(pool, change)


def update(pool: Pool, change: UpdateHost) -> None:
    host = pool.hosts.by_id[change.id]
    if change.state == "draining" and host.state != "draining" and pool.format > 1:
        host.draining_since = pool.time
    given = {
        name: value for name in ("state", "taints", "reserved_for") if (value := getattr(change, name)) is not None
    }
    _set(pool, host, **given, down_at=change.down_at if change.state else host.down_at)
    if change.bad_gpus is not None and change.bad_gpus != host.bad_gpus:
        host.bad_gpus = change.bad_gpus
        _describe(pool, host, host.machine)


def remove(pool: Pool, change: RemoveHost) -> None:
    host = pool.hosts.by_id[change.id]
    pool.holds.drop_host(host.id, pool.time, renews_patience=pool.format > 2)
    pool.rules.fence_host(host, -1)
    pool.hosts.remove(host)


def heartbeat(pool: Pool, change: Heartbeat | SetHost) -> None:
    host = pool.hosts.by_id[change.id]
    if host.lapsed or host.silent:
        if host.lapsed and host.probation:
            _set(pool, host, probation_ends=after(pool.time, host.probation) - pool.missed)
        _set(pool, host, lapsed=False, silent=False)
    lease = host.machine.lease
    host.expires = None if lease is None else after(pool.time, lease) - pool.missed


def silence(pool: Pool, change: Silence) -> None:
    _set(pool, pool.hosts.by_id[change.host], silent=True)


def lapse(pool: Pool, change: Lapse) -> None:
    host = pool.hosts.by_id[change.host]
    _set(pool, host, lapsed=True, silent=False, expires=None, probation_ends=None)
    if change.lapses:
        host.lapses, host.lapsed_at = change.lapses, pool.time


def end_probation(pool: Pool, change: EndProbation) -> None:
    _set(pool, pool.hosts.by_id[change.host], probation_ends=None)


def set_executor(pool: Pool, change: SetExecutor) -> None:
    host = pool.hosts.by_id[change.host]
    host.executor, host.address = change.executor, change.address
    _set(pool, host, left=change.left)


def _set(pool: Pool, host: Host, **fields: object) -> None:
    if any(getattr(host, name) != value for name, value in fields.items()):
        with pool.hosts.changing(host):
            for name, value in fields.items():
                setattr(host, name, value)


def _describe(pool: Pool, host: Host, machine: Machine) -> None:
    """Its tasks are off the books while its capacity and labels change."""
    tasks = pool.tasks_on(host.slot)
    places = [(host.slot, task.seat) for task in tasks]
    if tasks:
        pool.vacate(tasks)
    pool.rules.fence_host(host, -1)
    with pool.hosts.changing(host):
        pool.hosts.describe(host, machine)
    pool.rules.fence_host(host, 1)
    if tasks:
        pool.occupy(tasks, places)
