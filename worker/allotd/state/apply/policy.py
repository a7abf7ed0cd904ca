"""What quotas, policy, tenants and holds do to a pool."""

from allotd.messages import limits
from allotd.messages.commands import DeleteQuota, DeleteTenant, SetPolicy, SetQuota, SetTenant
from allotd.messages.quantities import resource_of
from allotd.state.apply import hosts
from allotd.state.changes import Hold, PriorityHold, Unhold
from allotd.state.claim import Claim
from allotd.state.pool import Pool


def set_quota(pool: Pool, change: SetQuota) -> None:
    pool.turn += 1
    follow_keys(pool, pool.groups.quotas.get(change.group), change)
    pool.groups.set_quota(change, pool.turn)


def delete_quota(pool: Pool, change: DeleteQuota) -> None:
    follow_keys(pool, pool.groups.quotas[change.group], None)
    pool.groups.delete_quota(change.group, pool.time)


def follow_keys(pool: Pool, old: SetQuota | None, new: SetQuota | None) -> None:
    """Use under a key such as `gpu[model=h100]` is counted only while a quota names it. This starts and stops that."""
    added, gone = pool.labelled.replace(old, new)
    for key in gone:
        for group in pool.groups.by_path.values():
            group.used.labelled.pop(key, None)
            group.lent.labelled.pop(key, None)
    for key in added:
        pool.shut_out.count_under(key)
        for slot in pool.labelled.hosts(key).nonzero()[0].tolist():
            for task in pool.tasks_on(slot):
                amount = task.shape.amounts.get(resource_of(key))
                if amount:
                    pool.groups.charge_labelled(task.group, {key: amount}, 1, task.terms.preemptible)


def set_policy(pool: Pool, change: SetPolicy) -> None:
    if change.half_life is not None:
        pool.groups.accounts.settle_all(pool.time, pool.policy.half_life)
    pool.policy = pool.policy.updated(change)


def set_tenant(pool: Pool, change: SetTenant) -> None:
    tenant = change.tenant
    before = pool.former_tenants.pop(tenant.id, None) or pool.tenants.get(tenant.id)
    if before and before.group != tenant.group:
        hosts.forget_suspicions(pool, tenant.id)  # they held for the work in its old group
    pool.tenants[tenant.id] = tenant


def delete_tenant(pool: Pool, change: DeleteTenant) -> None:
    """Its description is kept for its live work. Those that nothing needs are dropped once there are many."""
    if len(pool.former_tenants) >= limits.TENANTS:
        needed = {task.tenant for task in pool.tasks.values()} | pool.hosts.suspected.keys()
        pool.former_tenants = {id: tenant for id, tenant in pool.former_tenants.items() if id in needed}
    pool.former_tenants[change.id] = pool.tenants.pop(change.id)


def hold(pool: Pool, change: Hold) -> None:
    pool.turn += 1
    if change.amounts:
        pool.holds.begin(change, pool.work(change.id), pool.turn, pool.time, pool.format)


def hold_by_priority(pool: Pool, change: PriorityHold) -> None:
    claims = None
    if change.holds is not None:
        claims = [Claim.of(hold, pool.work(hold.id), pool.turn, pool.time) for hold in change.holds]
        for claim in claims:
            claim.planned = pool.turn
            claim.binds_other_groups = False
    pool.holds.by_priority.replace(change.group, claims, pool.time)


def unhold(pool: Pool, change: Unhold) -> None:
    pool.holds.end(change.id, change.lapsed, pool.time, pool.format)
