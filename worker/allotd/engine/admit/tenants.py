"""Checks and applies the messages that set and delete tenants, and keeps a tenant's messages to what is its own."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, is_anothers, too_many, unknown, unknown_dependency
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.rounds import Message
from allotd.messages import limits
from allotd.messages.commands import (
    TENANTS_GROUP,
    CancelJob,
    Change,
    DeleteTenant,
    FinishTask,
    Question,
    Rejection,
    ResizeJob,
    SetTenant,
    SubmitJob,
    SubmitTask,
    Tenant,
    UpdateJob,
)
from allotd.state.pool import Pool

_ABOUT_A_JOB = frozenset((CancelJob, ResizeJob, UpdateJob))


class TenantAdmission:
    def __init__(self, record: RoundRecord, backlog: Backlog) -> None:
        self._pool = record.pool
        self._record = record
        self._backlog = backlog

    def set(self, command: SetTenant) -> Verdict:
        return self.refuse([command]) or self.apply(command)

    def delete(self, command: DeleteTenant) -> Verdict:
        if command.id not in self._pool.tenants:
            return unknown("tenant", command.id)
        return self.apply(command)

    def refuse(self, commands: Sequence[Change]) -> Rejection | None:
        """Why the pool cannot take those of them that are about tenants. The limit holds for the outcome."""
        tenants = self._pool.tenants
        added = [each.tenant.id for each in commands if isinstance(each, SetTenant) and each.tenant.id not in tenants]
        deleted = [each.id for each in commands if isinstance(each, DeleteTenant) and each.id in tenants]
        if added and len(tenants) + len(added) - len(deleted) > limits.TENANTS:
            return too_many("tenants in a pool", limits.TENANTS, added[-1])
        return None

    def apply(self, command: Change) -> Verdict:
        """One that was not refused, if it is about a tenant."""
        match command:
            case SetTenant():
                suspected_slots = list(self._pool.hosts.suspected.get(command.tenant.id, ()))
                self._record.apply(command)
                for slot in suspected_slots:  # a new group makes a fresh start on them
                    self._backlog.note_host(slot)
            case DeleteTenant() if command.id in self._pool.tenants:
                self._record.apply(command)
        return ACKNOWLEDGED


def within_rights(pool: Pool, tenant_id: str, commands: Sequence[Message]) -> list[Message]:
    """A tenant's commands as they are to be applied, with a rejection in place of each that it may not send.

    No tenant's message can change these verdicts, so a batch is checked at once. The commands themselves are left as
    they are, because a round may be decided again.
    """
    tenant = pool.tenants.get(tenant_id)
    if tenant is None:
        return [_from_nobody(tenant_id, command) for command in commands]
    checked: list[Message] = []
    command: Any
    for command in commands:
        kind = type(command)
        if kind is SubmitTask or kind is SubmitJob:
            is_usual = command.group == tenant.group and not (command.terms.after or command.terms.after_any)
            checked.append(command if is_usual else _checked_submission(pool, tenant, command))
        elif kind is FinishTask:
            checked.append(_checked_finish(pool, tenant, command))
        elif kind is not Question and kind is not Rejection and is_anothers(pool, tenant_id, command.id):
            checked.append(unknown("live job" if kind in _ABOUT_A_JOB else "live task", command.id))
        else:
            checked.append(command)
    return checked


def refuse_form(pool: Pool, submission: SubmitTask | SubmitJob) -> Rejection | None:
    """Refuses work that did not come from a tenant, if its id is kept for one."""
    tenant = pool.tenant_by_form(submission.id) if submission.terms.tenant is None else None
    if tenant is None:
        return None
    why = f"ids that begin with '{tenant}:' are kept for that tenant, and are submitted on its own topic"
    return Rejection("FORBIDDEN", why, submission.id)


def _from_nobody(tenant_id: str, command: Message) -> Message:
    if isinstance(command, Question | Rejection):
        return command
    return Rejection("FORBIDDEN", f"no tenant has the id {tenant_id!r}", getattr(command, "id", None))


def _checked_submission(pool: Pool, tenant: Tenant, submission: SubmitTask | SubmitJob) -> Message:
    terms = submission.terms
    if terms.after or terms.after_any:
        for id in terms.dependencies:
            if is_anothers(pool, tenant.id, id):
                return unknown_dependency(submission, id)
    group = submission.group
    if group == TENANTS_GROUP:
        return structs.replace(submission, group=tenant.group)
    if group == tenant.group or group.startswith(tenant.group + "/"):
        return submission
    why = f"group is {group!r}: this tenant may use only {tenant.group!r} and its subgroups"
    return Rejection("FORBIDDEN", why, submission.id)


def _checked_finish(pool: Pool, tenant: Tenant, finish: FinishTask) -> Message:
    """Where an executor has named itself, only that knows whether an attempt has ended. A tenant can but stop one."""
    task = pool.tasks.get(finish.id)
    if task is None or task.terms.tenant != tenant.id:
        return unknown("live task", finish.id) if is_anothers(pool, tenant.id, finish.id) else finish
    slot = task.host
    if slot >= 0 and pool.hosts.by_slot[slot].executor is not None:
        return structs.replace(finish, may_still_run=True)
    return finish
