"""The limits on how much work may wait, in a pool and in a group, and on how many subgroups a tenant's may be in."""

from collections.abc import Sequence

from allotd.kernels.accounts import ROOT
from allotd.kernels.rows import Ints
from allotd.messages import limits
from allotd.messages.commands import Rejection, SubmitJob, SubmitTask
from allotd.state.pool import Pool

_HAS_ITS_PART = "has no room for more of this group's"


def queue_full(pool: Pool, id: str, path: str, tasks: int, size: int) -> Rejection | None:
    """Why so many more tasks of this group, with so many bytes of `meta`, may not wait."""
    accounts = pool.groups.accounts
    most = pool.policy.max_waiting
    if _is_over_its_part(pool, path, accounts.table.waiting, tasks, most):
        return Rejection("QUEUE_FULL", f"the pool may have {most} tasks waiting, and {_HAS_ITS_PART}", id)
    most = limits.WAITING_BYTES
    if _is_over_its_part(pool, path, accounts.waiting_bytes, size, most):
        return Rejection("QUEUE_FULL", f"the pool may have {most} bytes of work waiting, and {_HAS_ITS_PART}", id)
    return _group_queue_full(pool, id, path, tasks) if pool.groups.queue_limits else None


def have_room_for_all(pool: Pool, paths: set[str], tasks: int, size: int) -> bool:
    """Whether no limit would be passed by so many more tasks and bytes, whichever of these groups they were in."""
    if pool.table.waiting + tasks > pool.policy.max_waiting or pool.table.waiting_bytes + size > limits.WAITING_BYTES:
        return False
    return not any(_group_queue_full(pool, "", path, tasks) for path in paths)


def refuse_subgroup(pool: Pool, submission: SubmitTask | SubmitJob) -> Rejection | None:
    """Refuses a tenant's work if its group would be new, and the tenant has as many subgroups as it may."""
    if (
        submission.group in pool.groups.by_path
        or _subgroups_of(pool, submission.terms.tenant) < limits.TENANT_SUBGROUPS
    ):
        return None
    why = f"a tenant may have {limits.TENANT_SUBGROUPS} subgroups at one time: use one that has work already"
    return Rejection("QUEUE_FULL", why, submission.id)


def have_subgroups_for_all(pool: Pool, submissions: Sequence[SubmitTask]) -> bool:
    """Whether none could be refused for its subgroup, even if every new path were new at each level."""
    by_path = pool.groups.by_path
    in_new_groups = [each for each in submissions if each.group not in by_path]
    most_made = limits.GROUP_DEPTH * len({each.group for each in in_new_groups})
    tenants = {each.terms.tenant for each in in_new_groups} - {None}
    return all(_subgroups_of(pool, tenant) + most_made < limits.TENANT_SUBGROUPS for tenant in tenants)


def _subgroups_of(pool: Pool, tenant: str | None) -> int:
    top = None if tenant is None else pool.groups.by_path.get(pool.tenants[tenant].group)
    return top.subgroups if top else 0


def _is_over_its_part(pool: Pool, path: str, waiting: Ints, more: int, limit: int) -> bool:
    """Whether a limit of the whole pool keeps the group from having so much more waiting. `waiting` is by account.

    The top-level groups that have work waiting get equal parts of the limit, their subgroups equal parts of those, and
    so on down to a group's own tasks. Past the limit, work is taken if it is within its part at some level.

    That could fill the pool with new subgroups, each within its part. So the pool goes over by the whole limit only
    for a top-level group that is within its part, by half for one of the next level, and so on.
    """
    in_all = waiting.item(ROOT) + more
    if in_all <= limit:
        return False
    accounts = pool.groups.accounts
    part = float(limit)
    leeway = float(limit)
    parent: int | None = ROOT
    for account in _accounts_from_the_top(pool, path):
        if in_all > limit + leeway:
            return True
        sharers = 0 if parent is None else accounts.waiting_children.item(parent)
        has = 0 if account is None else waiting.item(account)
        if not has:
            sharers += 1
        part /= sharers
        is_first_of_a_top_level_group = parent == ROOT and not has and more == 1  # whose part may be less than one
        if has + more <= part or is_first_of_a_top_level_group:
            return False
        parent = account
        leeway /= 2
    return True


def _accounts_from_the_top(pool: Pool, path: str) -> list[int | None]:
    """Those of the group's ancestors, its own, and that of its own tasks. None stands for one that is yet to be."""
    by_path = pool.groups.by_path
    group = by_path.get(path)
    upwards = [group.leaf if group else None]
    while path:
        group = by_path.get(path)
        upwards.append(group.account if group else None)
        path = path.rpartition("/")[0]
    return upwards[::-1]


def _group_queue_full(pool: Pool, id: str, path: str, tasks: int) -> Rejection | None:
    while path:  # the group, and then each above it
        quota = pool.groups.quota_of(path)
        if quota and quota.max_waiting is not None:
            group = pool.groups.by_path.get(path)
            if (group.waiting if group else 0) + tasks > quota.max_waiting:
                return Rejection("QUEUE_FULL", f"group {path} may have {quota.max_waiting} tasks waiting", id)
        path = path.rpartition("/")[0]
    return None
