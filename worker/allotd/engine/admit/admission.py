"""Hands each message to whoever checks its topic, and publishes the verdict."""

from collections.abc import Callable
from typing import Any

from allotd.engine.admit.hosts import HostAdmission
from allotd.engine.admit.quotas import QuotaAdmission
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict
from allotd.engine.admit.work import WorkAdmission
from allotd.engine.record import RoundRecord
from allotd.engine.rounds import Batch
from allotd.messages import commands
from allotd.messages.commands import Rejection
from allotd.messages.events import MessageApplied, MessageRejected
from allotd.state.changes import Delayed

_SUBMISSIONS = commands.SubmitTask, commands.SubmitJob


class Admission:
    def __init__(self, record: RoundRecord, work: WorkAdmission, quotas: QuotaAdmission, hosts: HostAdmission) -> None:
        self.reading: int | None = None  # the message in hand, counted across the round's batches
        self._record = record
        self._handlers: dict[type, Callable[[Any], Verdict]] = {
            commands.SubmitTask: work.submit_task,
            commands.FinishTask: work.finish_task,
            commands.CancelTask: work.cancel_task,
            commands.UpdateTask: work.update_task,
            commands.SubmitJob: work.submit_job,
            commands.ResizeJob: work.resize_job,
            commands.CancelJob: work.cancel_job,
            commands.UpdateJob: work.update_job,
            commands.SetQuota: quotas.set,
            commands.DeleteQuota: quotas.delete,
            commands.SetPolicy: quotas.set_policy,
            commands.SetHost: hosts.set,
            commands.UpdateHost: hosts.update,
            commands.RemoveHost: hosts.remove,
            commands.Heartbeat: hosts.heartbeat,
            commands.SyncHost: hosts.sync,
            commands.AdoptTask: hosts.adopt,
            Rejection: lambda rejection: rejection,
        }

    def read(self, batch: Batch, before: int, steps: float) -> int:
        """Applies messages until the round has spent so many steps. Returns how many it read."""
        record, pool, handlers, delays = self._record, self._record.pool, self._handlers, batch.delays
        command: Any
        for index, command in enumerate(batch.commands):
            if record.steps >= steps:
                return index
            self.reading = before + index
            verdict = handlers[type(command)](command)
            if verdict is ACKNOWLEDGED:
                record.events.append(MessageApplied(*record.stamp(), batch.source(index)))
            elif verdict is not None:
                rejected = MessageRejected(*record.stamp(), verdict.reason, verdict.message, batch.source(index))
                rejected.id, rejected.state, rejected.same = verdict.id, verdict.state, verdict.same
                record.events.append(rejected)
                continue
            is_late = delays and type(command) in _SUBMISSIONS and delays[index]
            if is_late and (command.id in pool.waiting or command.id in pool.jobs):
                record.apply(Delayed(command.id, delays[index]))
        return len(batch.commands)
