"""Messages about quotas, policy and tenants, checked and turned into commands."""

import re

from allotd.messages import checks, commands, limits, resources, wire
from allotd.messages.quantities import thousandths

_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@$-]*")  # nothing that a command line could take for an option


def set_quota(message: wire.QuotaSet) -> commands.SetQuota:
    return commands.SetQuota(
        _group(message.group),
        resources.allowed("max", message.max or {}),
        resources.allowed("guaranteed", message.guaranteed or {}),
        checks.rank("tier", message.tier or 0),
        1000 if message.weight is None else thousandths("weight", message.weight, limits.QUOTA_WEIGHT, zero=False),
        _max_waiting(message.max_waiting),
        checks.seconds("time_limit", message.time_limit, zero=False),
        checks.grace(message.grace),
    )


def delete_quota(message: wire.QuotaDelete) -> commands.DeleteQuota:
    return commands.DeleteQuota(_group(message.group))


def set_policy(message: wire.PolicySet) -> commands.SetPolicy:
    return commands.SetPolicy(
        message.strategy,
        None if message.weights is None else _weights(message.weights),
        None if message.spares is None else checks.whole("spares", message.spares, 0, limits.HOSTS),
        checks.seconds("hold_after", message.hold_after, zero=False),
        _max_waiting(message.max_waiting),
        checks.seconds("half_life", message.half_life),
        checks.seconds("move_gap", message.move_gap),
    )


def set_tenant(message: wire.TenantSet) -> commands.SetTenant:
    id = checks.tenant_id("id", message.id)
    group = checks.group("group", id if message.group is None else message.group)
    if message.user is not None and not _USER.fullmatch(checks.name("user", message.user)):
        raise checks.invalid("user", message.user, "expected the name of an account on the hosts")
    return commands.SetTenant(commands.Tenant(id, group, message.user))


def delete_tenant(message: wire.TenantDelete) -> commands.DeleteTenant:
    return commands.DeleteTenant(checks.tenant_id("id", message.id))


def _group(path: str) -> str:
    return checks.group("group", path, may_end_in_star=True)


def _max_waiting(count: int | None) -> int | None:
    return None if count is None else checks.whole("max_waiting", count, 0, limits.PRIORITY)


def _weights(weights: dict[str, int | float | None]) -> commands.Amounts:
    checks.at_most("weights", weights, limits.COSTS)
    return tuple(
        (checks.name("a name in weights", name), thousandths(f"weights.{name}", weight, limits.WEIGHT))
        for name, weight in sorted(weights.items())
        if weight is not None
    )
