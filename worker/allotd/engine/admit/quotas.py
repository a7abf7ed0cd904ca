"""Checks and applies the messages of the quotas topic."""

from collections.abc import Sequence

from allotd.engine import steps
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, too_many
from allotd.engine.constraints import COSTS
from allotd.engine.fit.scoring import LOAD_COSTS
from allotd.engine.plugins import Plugins
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.messages import limits
from allotd.messages.commands import Change, DeleteQuota, Rejection, SetPolicy, SetQuota
from allotd.messages.quantities import resource_of
from allotd.messages.resources import is_another_name_for_gpus


class QuotaAdmission:
    def __init__(self, record: RoundRecord, backlog: Backlog, plugins: Plugins) -> None:
        self._groups = record.pool.groups
        self._record = record
        self._backlog = backlog
        self._costs = sorted({*LOAD_COSTS, *COSTS, *plugins.costs})

    def set(self, command: SetQuota) -> Verdict:
        return self.refuse([command]) or self.apply(command)

    def delete(self, command: DeleteQuota) -> Verdict:
        if command.group not in self._groups.quotas:
            return Rejection("UNKNOWN_ID", f"group {command.group!r} has no quota")
        return self.apply(command)

    def set_policy(self, command: SetPolicy) -> Verdict:
        return self.refuse([command]) or self.apply(command)

    def refuse(self, commands: Sequence[Change]) -> Rejection | None:
        """Why the pool cannot take those of them that are about quotas or the policy. Limits hold for the outcome."""
        quotas = self._groups.quotas
        new = [command for command in commands if isinstance(command, SetQuota)]
        changed = [command.group for command in commands if isinstance(command, SetQuota | DeleteQuota)]
        old = [quotas[group] for group in changed if group in quotas]
        if len(quotas) - len(old) + len(new) > limits.QUOTAS:
            return too_many("quotas in a pool", limits.QUOTAS, None)
        if len(self._record.pool.labelled.after_replacing(old, new)) > limits.LABELLED_KEYS:
            return too_many("labelled keys in a pool's quotas", limits.LABELLED_KEYS, None)
        for quota in new:
            if refusal := self._refuse_other_names_for_gpus(quota):
                if len(commands) > 1:
                    refusal.message = f"quota {quota.group!r}: {refusal.message}"
                return refusal
        costs = [name for command in commands if isinstance(command, SetPolicy) for name, _ in command.weights or ()]
        for name in costs:
            if name not in self._costs:
                return Rejection("INVALID", f"`weights`: no cost is named {name!r}; there are {', '.join(self._costs)}")
        return None

    def apply(self, command: Change) -> Verdict:
        """One that was not refused, if it is about quotas or the policy."""
        quotas = self._groups.quotas
        match command:
            case SetQuota() if quotas.get(command.group) != command:
                self._change(command, command.group if self._groups.had_quota else "*")
            case DeleteQuota() if command.group in quotas:
                self._change(command, command.group)
            case SetPolicy():
                self._change(command, "*")
        return ACKNOWLEDGED

    def _refuse_other_names_for_gpus(self, command: SetQuota) -> Rejection | None:
        """A quota under such a name would limit or guarantee nothing, where hosts list their GPUs as `gpu`."""
        listed = self._record.pool.room.listed
        for field, amounts in (("max", command.max), ("guaranteed", command.guaranteed)):
            for key, _ in amounts:
                name = resource_of(key)
                if is_another_name_for_gpus(name) and listed["gpu"] and not listed[name]:
                    return Rejection("INVALID", f"`{field}` has {key!r}, but this pool's hosts call that 'gpu'")
        return None

    def _change(self, command: SetQuota | DeleteQuota | SetPolicy, affected: str) -> None:
        """Apply it, and wake the work under the `affected` path."""
        self._record.apply(command)
        if top := self._groups.under_quota(affected):
            self._backlog.note_quota(top)
            self._record.spend(steps.QUOTA, sum(1 for _ in top.subtree()) - 1)
        self._backlog.note_loosened()
