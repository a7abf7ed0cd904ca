"""What quotas, policy and holds do to a pool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from allotd.messages.commands import DeleteQuota, SetPolicy, SetQuota
from allotd.state.changes import Hold, Unhold
from allotd.state.work import demand

if TYPE_CHECKING:
    from allotd.state.pool import Pool


def set_quota(pool: Pool, change: SetQuota) -> None:
    pool.turn += 1
    pool.groups.set_quota(change, pool.turn)


def delete_quota(pool: Pool, change: DeleteQuota) -> None:
    pool.groups.delete_quota(change.group, pool.time)


def set_policy(pool: Pool, change: SetPolicy) -> None:
    if change.half_life is not None:
        pool.groups.accounts.settle_all(pool.time, pool.policy.half_life)
    pool.policy = pool.policy.updated(change)


def hold(pool: Pool, change: Hold) -> None:
    pool.turn += 1
    work = pool.work(change.id)
    pool.holds.begin(change, work, demand(pool.tasks_of(work)), pool.turn, pool.time)


def unhold(pool: Pool, change: Unhold) -> None:
    pool.holds.end(change.id, change.lapsed, pool.time, pool.policy.hold_after)
