"""A pool's policy, quotas, tenants and templates, as the messages that would set them."""

from collections.abc import Iterator

from msgspec import structs

from allotd.analysis.scope import Scope
from allotd.answers.configuration import Configuration
from allotd.messages.commands import Change, SetPolicy, SetQuota, SetTemplate, SetTenant
from allotd.messages.configuration import written
from allotd.state.pool import Pool


def configuration(pool: Pool, scope: Scope) -> Configuration:
    return Configuration([written(command) for command in _in_force(pool, scope)])


def _in_force(pool: Pool, scope: Scope) -> Iterator[Change]:
    yield SetPolicy(**structs.asdict(pool.policy))
    yield from sorted(_quotas(pool, scope), key=lambda quota: quota.group.split("/"))
    for id in sorted(pool.tenants) if scope.tenant is None else [scope.tenant]:
        yield SetTenant(pool.tenants[id])
    if scope.tenant is None:
        yield from (SetTemplate(supply.template) for _, supply in sorted(pool.rentals.supplies.items()))


def _quotas(pool: Pool, scope: Scope) -> list[SetQuota]:
    """A tenant sees the quotas of its own groups, and those that bind it from above."""
    if scope.tenant is None:
        return list(pool.groups.quotas.values())
    seen = {path: quota for path, quota in pool.groups.quotas.items() if scope.owns_group(path)}
    path = pool.tenants[scope.tenant].group
    while path:
        if quota := pool.groups.quota_of(path):
            seen[quota.group] = quota
        path = path.rpartition("/")[0]
    return list(seen.values())
