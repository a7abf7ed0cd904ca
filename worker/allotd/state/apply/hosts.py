"""What messages about hosts, and lapsed leases, do to a pool."""

from allotd.messages.commands import Heartbeat, Machine, RemoveHost, SetHost, UpdateHost
from allotd.state.changes import EndProbation, Lapse, SetExecutor, Silence
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import after


def describe(pool: Pool, change: SetHost) -> None:
    """Adds a host, or takes its new description. The message counts as an update and a heartbeat too."""
    known = pool.hosts.by_id.get(change.id)
    if not known or change.machine != known.machine:
        pool.register(name for name, amount in change.machine.resources if amount)
        host = known or pool.hosts.add(change.id)
        pool.table.follow_hosts(pool.hosts.slots)
        _set_machine(pool, host, change.machine)
    update(pool, change.update)
    _set(pool, pool.hosts.by_id[change.id], left=False)
    heartbeat(pool, change)


def update(pool: Pool, change: UpdateHost) -> None:
    host = pool.hosts.by_id[change.id]
    if change.state == "draining" and host.state != "draining" and pool.format > 1:
        host.draining_since = pool.time
    given: dict[str, object] = {}
    if change.state is not None:
        given["state"] = change.state
        given["down_at"] = change.down_at
    if change.taints is not None:
        given["taints"] = change.taints
    if change.reserved_for is not None:
        given["reserved_for"] = change.reserved_for
    _set(pool, host, **given)
    if change.bad_gpus is not None and change.bad_gpus != host.bad_gpus:
        host.bad_gpus = change.bad_gpus
        _set_machine(pool, host, host.machine)


def remove(pool: Pool, change: RemoveHost) -> None:
    host = pool.hosts.by_id[change.id]
    pool.holds.drop_host(host.id, pool.time, renews_patience=pool.format > 2)
    pool.rules.fence_host(host, -1)
    pool.hosts.remove(host)


def heartbeat(pool: Pool, change: Heartbeat | SetHost) -> None:
    """Renews the host's lease. One that had lapsed comes back, on probation if it has earned that."""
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
        host.lapses = change.lapses
        host.lapsed_at = pool.time


def end_probation(pool: Pool, change: EndProbation) -> None:
    _set(pool, pool.hosts.by_id[change.host], probation_ends=None)


def set_executor(pool: Pool, change: SetExecutor) -> None:
    host = pool.hosts.by_id[change.host]
    host.executor = change.executor
    host.address = change.address
    _set(pool, host, left=change.left)


def _set(pool: Pool, host: Host, **fields: object) -> None:
    """Sets fields of a host. If none of them differs it does nothing, so that no cache goes stale."""
    if any(getattr(host, name) != value for name, value in fields.items()):
        with pool.hosts.changing(host):
            for name, value in fields.items():
                setattr(host, name, value)


def _set_machine(pool: Pool, host: Host, machine: Machine) -> None:
    """Gives a host new capacity and labels. Its tasks are taken off it first, and charged again afterwards."""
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
