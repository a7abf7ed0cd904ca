"""What messages about hosts, and lapsed leases, do to a pool."""

from operator import attrgetter
from typing import Any

from msgspec import structs

from allotd.messages.commands import Heartbeat, Machine, RemoveHost, SetHost, UpdateHost
from allotd.state.changes import Attend, Doubt, EndProbation, Lapse, Probation, SetExecutor, Silence
from allotd.state.hosts import Host, Suspicion
from allotd.state.pool import Pool
from allotd.state.streaks import REMEMBERED_SECONDS
from allotd.state.task_table import rows_of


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
    if change.state not in (None, host.state):
        given["awaits_executor"] = change.state == "provisioning" and pool.format > 2
    if change.taints is not None:
        given["taints"] = change.taints
    if change.reserved_for is not None:
        given["reserved_for"] = change.reserved_for
    if change.state == "ready" and (host.doubt_ends is not None or host.suspicions):  # the operator vouches for it
        pool.streaks.forget_host(host.id)
        given.update(doubt_ends=None, suspicions=())
        if host.failing_kind:
            given.update(probation_ends=None, failing_kind=0)
    _set(pool, host, **given)
    if change.bad_gpus is not None and change.bad_gpus != host.bad_gpus:
        host.bad_gpus = change.bad_gpus
        _set_machine(pool, host, host.machine)


def remove(pool: Pool, change: RemoveHost) -> None:
    host = pool.hosts.by_id[change.id]
    pool.holds.drop_host(host.id, pool.time, pool.format)
    pool.rules.fence_host(host, -1)
    pool.shut_out.release(host.slot)
    pool.hosts.remove(host)
    pool.shut_out.recount()
    pool.streaks.forget_host(host.id)


def heartbeat(pool: Pool, change: Heartbeat | SetHost) -> None:
    """Renews the host's lease. One that had lapsed comes back, on probation if it has earned that."""
    host = pool.hosts.by_id[change.id]
    if host.lapsed or host.silent:
        if host.lapsed and host.probation:
            _set(pool, host, probation_ends=pool.on_lease_clock(host.probation))
        _set(pool, host, lapsed=False, silent=False)
    if host.fault != change.fault:
        _set(pool, host, fault=change.fault)
    lease = host.machine.lease
    host.expires = None if lease is None else pool.on_lease_clock(lease)


def silence(pool: Pool, change: Silence) -> None:
    _set(pool, pool.hosts.by_id[change.host], silent=True)


def lapse(pool: Pool, change: Lapse) -> None:
    host = pool.hosts.by_id[change.host]
    _set(pool, host, lapsed=True, silent=False, expires=None, probation_ends=None, failing_kind=0)
    if change.lapses:
        host.lapses = change.lapses
        host.lapsed_at = pool.time


def doubt(pool: Pool, change: Doubt) -> None:
    ends = pool.on_lease_clock(change.seconds) if change.seconds else None
    _set_standing(pool, pool.hosts.by_id[change.host], change.tenant, doubt_ends=ends)


def begin_probation(pool: Pool, change: Probation) -> None:
    """The host is doubted for a while after it, and one more failure in that time brings a longer probation."""
    remembered_for = change.seconds + REMEMBERED_SECONDS
    pool.streaks.note_probation(change.kind, change.host, forget_at=pool.time + remembered_for)
    host = pool.hosts.by_id[change.host]
    _set_standing(
        pool, host, change.tenant, probation_ends=pool.on_lease_clock(change.seconds), failing_kind=change.kind
    )
    _set_standing(pool, host, change.tenant, doubt_ends=pool.on_lease_clock(remembered_for))


def end_probation(pool: Pool, change: EndProbation) -> None:
    host = pool.hosts.by_id[change.host]
    if change.is_acquitted:
        pool.streaks.kinds[host.standing(change.tenant).failing_kind].streaks[host.id].probations = 0
        _set_standing(pool, host, change.tenant, doubt_ends=None)
    _set_standing(pool, host, change.tenant, probation_ends=None, failing_kind=0)


def forget_suspicions(pool: Pool, tenant: str) -> None:
    for slot in list(pool.hosts.suspected.get(tenant, ())):
        _set_standing(pool, pool.hosts.by_slot[slot], tenant, probation_ends=None, failing_kind=0, doubt_ends=None)


def attend(pool: Pool, change: Attend) -> None:
    _set(pool, pool.hosts.by_id[change.host], awaits_executor=False)


def set_executor(pool: Pool, change: SetExecutor) -> None:
    host = pool.hosts.by_id[change.host]
    host.address = change.address
    host.confirms_limits = change.confirms_limits
    _set(pool, host, executor=change.executor, keeps_tenants_apart=change.keeps_tenants_apart, left=change.left)


def _set(pool: Pool, host: Host, **fields: object) -> None:
    """Sets fields of a host. If none of them differs it does nothing, so that no cache goes stale."""
    if any(getattr(host, name) != value for name, value in fields.items()):
        was_lost = host.lost
        with pool.hosts.changing(host):
            for name, value in fields.items():
                setattr(host, name, value)
        if host.lost != was_lost and pool.format > 2:
            host.down_since = pool.time if host.lost else None
        pool.shut_out.note_hosts([host.slot])
        pool.shut_out.recount()


def _set_standing(pool: Pool, host: Host, tenant: str | None, **fields: Any) -> None:
    """Sets fields of what `Host.standing` gives."""
    standing = host.standing(tenant)
    if isinstance(standing, Host):
        _set(pool, host, **fields)
        return
    suspicions = [each for each in host.suspicions if each.tenant != tenant]
    changed = structs.replace(standing, **fields)
    if changed != Suspicion(standing.tenant):
        suspicions.append(changed)
    _set(pool, host, suspicions=tuple(sorted(suspicions, key=attrgetter("tenant"))))


def _set_machine(pool: Pool, host: Host, machine: Machine) -> None:
    """Gives a host new capacity and labels. Its tasks are taken off it first, and charged again afterwards."""
    tasks = pool.tasks_on(host.slot)
    places = [(host.slot, task.seat) for task in tasks]
    rows = rows_of(sorted(tasks, key=attrgetter("arrival")))
    if tasks:
        pool.count_on_hosts(rows)
        pool.vacate(tasks)
    pool.groups.accounts.on_hosts.describe(host.slot, host.id, machine)
    pool.rules.fence_host(host, -1)
    pool.shut_out.release(host.slot)
    with pool.hosts.changing(host):
        pool.hosts.describe(host, machine)
    pool.rules.fence_host(host, 1)
    pool.shut_out.recount()
    if tasks:
        pool.occupy(tasks, places)
        pool.count_on_hosts(rows, -1)
