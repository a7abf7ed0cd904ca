"""Checks and applies the messages that set and delete tenants, and keeps a tenant's messages to what is its own."""

from msgspec import structs

from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, too_many, unknown
from allotd.engine.record import RoundRecord
from allotd.messages import limits
from allotd.messages.commands import (
    TENANTS_GROUP,
    Command,
    DeleteTenant,
    Question,
    Rejection,
    SetTenant,
    SubmitJob,
    SubmitTask,
    Tenant,
)
from allotd.state.pool import Pool


class TenantAdmission:
    def __init__(self, record: RoundRecord) -> None:
        self._pool = record.pool
        self._record = record

    def set(self, command: SetTenant) -> Verdict:
        tenants = self._pool.tenants
        if command.tenant.id not in tenants and len(tenants) >= limits.TENANTS:
            return too_many("tenants in a pool", limits.TENANTS, command.tenant.id)
        self._record.apply(command)
        return ACKNOWLEDGED

    def delete(self, command: DeleteTenant) -> Verdict:
        if command.id not in self._pool.tenants:
            return unknown("tenant", command.id)
        self._record.apply(command)
        return ACKNOWLEDGED


def within_rights(pool: Pool, tenant_id: str, commands: list[Command | Rejection]) -> list[Command | Rejection]:
    """A tenant's commands, with its group where they name none, and a rejection for each that it may not send."""
    tenant = pool.tenants.get(tenant_id)
    if tenant is None:
        return [_from_nobody(tenant_id, command) for command in commands]
    checked: list[Command | Rejection] = []
    for command in commands:
        if type(command) is SubmitTask or type(command) is SubmitJob:
            checked.append(_in_its_group(tenant, command))
        else:
            checked.append(command)
    return checked


def _from_nobody(tenant_id: str, command: Command | Rejection) -> Command | Rejection:
    if isinstance(command, Question | Rejection):
        return command
    return Rejection("FORBIDDEN", f"no tenant has the id {tenant_id!r}", getattr(command, "id", None))


def _in_its_group(tenant: Tenant, submission: SubmitTask | SubmitJob) -> Command | Rejection:
    group = submission.group
    if group == TENANTS_GROUP:
        return structs.replace(submission, group=tenant.group)  # a copy, since a round may be decided again
    if group == tenant.group or group.startswith(tenant.group + "/"):
        return submission
    why = f"group is {group!r}: this tenant may use only {tenant.group!r} and its subgroups"
    return Rejection("FORBIDDEN", why, submission.id)
