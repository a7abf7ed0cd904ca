"""Hands each message to whoever checks its topic, and publishes the verdict."""

from collections.abc import Callable, Sequence
from itertools import compress, groupby, pairwise
from operator import attrgetter
from typing import Any, cast

from allotd.engine.admit.hosts import HostAdmission
from allotd.engine.admit.inbox import Inbox, inboxes
from allotd.engine.admit.quotas import QuotaAdmission
from allotd.engine.admit.reports import ReportAdmission
from allotd.engine.admit.runs import LONGEST, SHORTEST, Run, find_run, may_be_in_a_run
from allotd.engine.admit.templates import TemplateAdmission
from allotd.engine.admit.tenants import TenantAdmission
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict
from allotd.engine.admit.work import WorkAdmission
from allotd.engine.record import RoundRecord
from allotd.engine.rounds import Batch
from allotd.messages import commands
from allotd.messages.commands import AdoptTask, FinishTask, Rejection, StoppedTask, SubmitJob, SubmitTask
from allotd.messages.events import Event, JobFailed, JobReleased, MessageApplied, MessageRejected
from allotd.state.changes import Delayed

_JOB_ENDINGS = frozenset((JobReleased, JobFailed))


class Admission:
    def __init__(
        self,
        record: RoundRecord,
        work: WorkAdmission,
        reports: ReportAdmission,
        quotas: QuotaAdmission,
        tenants: TenantAdmission,
        hosts: HostAdmission,
        templates: TemplateAdmission,
    ) -> None:
        self.reading: int | None = None  # the message in hand, counted across the round's batches
        self._record = record
        self._work = work
        self._reports = reports
        self._run_length = LONGEST  # the longest that the next try looks for; it changes no result
        self._configurers = quotas, tenants, templates  # each checks and applies its own parts of a `config.change`
        self._handlers: dict[type, Callable[[Any], Verdict]] = {
            commands.SubmitTask: work.submit_task,
            commands.FinishTask: reports.finish,
            commands.StoppedTask: reports.stopped,
            commands.PreparingTask: reports.preparing,
            commands.RunningTask: reports.running,
            commands.CancelTask: work.cancel_task,
            commands.UpdateTask: work.update_task,
            commands.SubmitJob: work.submit_job,
            commands.ResizeJob: work.resize_job,
            commands.CancelJob: work.cancel_job,
            commands.UpdateJob: work.update_job,
            commands.SetQuota: quotas.set,
            commands.DeleteQuota: quotas.delete,
            commands.SetPolicy: quotas.set_policy,
            commands.SetTenant: tenants.set,
            commands.DeleteTenant: tenants.delete,
            commands.ChangeConfig: self._change_config,
            commands.SetTemplate: templates.set,
            commands.DeleteTemplate: templates.delete,
            commands.HostUnavailable: hosts.unavailable,
            commands.HostStopped: hosts.stopped,
            commands.SetHost: hosts.set,
            commands.UpdateHost: hosts.update,
            commands.RemoveHost: hosts.remove,
            commands.Heartbeat: hosts.heartbeat,
            commands.SyncHost: hosts.sync,
            commands.AdoptTask: hosts.adopt,
            commands.Question: lambda question: None,
            Rejection: lambda rejection: rejection,
        }

    def read(self, batches: Sequence[Batch], most_steps: float) -> int:
        """Applies messages until the round has spent so many steps. Returns how many it read."""
        taken = 0
        for inbox in inboxes(self._record.pool, batches):
            taken += self._read_inbox(inbox, taken, most_steps)
            if self._record.steps >= most_steps:
                break
        self.reading = None
        return taken

    def _read_inbox(self, inbox: Inbox, before: int, most_steps: float) -> int:
        """`before` is how many messages the round has read already."""
        index = 0
        while index < len(inbox.commands) and self._record.steps < most_steps:
            self.reading = None  # a fault in a run is traced to its message by halving the round
            run = self._run_from(inbox, index, before + index, most_steps)
            if run:
                self._apply_run(inbox, index, run)
                index += len(run.messages)
            else:
                self.reading = before + index
                self._read_one(inbox, index)
                index += 1
        return index

    def _run_from(self, inbox: Inbox, index: int, taken: int, most_steps: float) -> Run | None:
        """The run that begins with this message, if any. Looking costs time, so a failure makes the next try short."""
        if not may_be_in_a_run(self._record.pool, inbox.commands[index]):
            return None
        # A run that the steps do not cover is looked at in vain, so it aims at half of those that are left.
        steps_each = (self._record.steps + 1) / (taken + 1)
        affordable = (most_steps - self._record.steps) / steps_each / 2
        run = find_run(self._record, inbox.commands, index, int(min(self._run_length, affordable)), most_steps)
        if run is None:
            self._run_length = SHORTEST
        else:
            self._run_length = min(4 * len(run.messages), LONGEST)
        return run

    def _read_one(self, inbox: Inbox, index: int) -> None:
        """Applies one message and acknowledges it if that is owed, or else publishes its rejection."""
        record = self._record
        command = inbox.commands[index]
        verdict = self._handlers[type(command)](command)
        if isinstance(verdict, Rejection):
            self._reject(*inbox.locate(index), verdict)
            return
        if verdict is ACKNOWLEDGED:
            self._acknowledge(*inbox.locate(index))
        if inbox.delays and inbox.delays[index] and isinstance(command, SubmitTask | SubmitJob):
            has_failed_at_once = command.id in record.pool.ended
            if not has_failed_at_once:
                record.apply(Delayed(command.id, inbox.delays[index]))

    def _change_config(self, command: commands.ChangeConfig) -> Verdict:
        for configurer in self._configurers:
            if refusal := configurer.refuse(command.parts):
                return refusal
        for part in command.parts:
            for configurer in self._configurers:
                configurer.apply(part)
        return ACKNOWLEDGED

    def _acknowledge(self, batch: Batch, index: int) -> None:
        self._answer(batch, index, MessageApplied(*self._record.stamp(), batch.source(index)))

    def _reject(self, batch: Batch, index: int, verdict: Rejection) -> None:
        record = self._record
        command = batch.commands[index]
        rejected = MessageRejected(*record.stamp(), verdict.reason, verdict.message, batch.source(index))
        rejected.id = verdict.id
        rejected.state = verdict.state
        rejected.same = verdict.same
        rejected.of_task = batch.origin.endswith(".hosts") and isinstance(command, AdoptTask | FinishTask)
        self._answer(batch, index, rejected)
        if batch.tenant in record.pool.tenants:
            record.rejections[record.pool.tenants[batch.tenant].group, verdict.reason] += 1
        elif batch.tenant is None and isinstance(command, SubmitTask | SubmitJob):
            record.rejections[command.group, verdict.reason] += 1

    def _answer(self, batch: Batch, index: int, answer: Event) -> None:
        command = batch.commands[index]
        answer.tenant = batch.tenant
        if isinstance(command, SubmitTask | SubmitJob):
            answer.traceparent = command.traceparent
        self._record.events.append(answer)

    def _apply_run(self, inbox: Inbox, start: int, run: Run) -> None:
        record = self._record
        first_event = len(record.events)
        record.steps += run.steps_to_read
        record.try_prices.note_tried(run.shapes)
        for stopped in run.stopped:
            self._reports.stopped(stopped)
        self._apply_endings(run)
        if run.submissions:
            self._apply_submissions(inbox, start, run)
        # Events are out of order only where a batch has published two kinds, or an answer belongs between others.
        has_a_batch_of_failures = run.failures > 1 and ("FAILED", "FAILED") in pairwise(run.reasons)
        answers_a_submission = run.dependents or any(map(attrgetter("ack"), run.submissions))
        if has_a_batch_of_failures or answers_a_submission:
            self._order_events(inbox, start, run, first_event)

    def _apply_endings(self, run: Run) -> None:
        """Endings that follow each other and have one reason are one batch."""
        start = 0
        for reason, alike in groupby(run.reasons):
            some = slice(start, start + len(list(alike)))
            finishes = [] if reason == "CANCELLED" else cast(list[FinishTask], run.endings[some])
            if reason == "FAILED":
                self._reports.fail(run.ended[some], finishes)
            else:
                self._work.release_tasks(run.ended[some], run.ended_rows[some], reason, finishes)
            start = some.stop

    def _apply_submissions(self, inbox: Inbox, start: int, run: Run) -> None:
        """Enters the run's new tasks, and notes the delay of each whose message lay unread."""
        tasks = self._work.enter_tasks(run.submissions, run.shapes)
        if inbox.delays:
            delays = inbox.delays[start : start + len(run.messages)]
            if len(tasks) < len(delays):
                delays = [delay for delay, each in zip(delays, run.messages, strict=True) if type(each) is SubmitTask]
            self._work.note_delays(list(compress(tasks, delays)), list(filter(None, delays)))

    def _order_events(self, inbox: Inbox, start: int, run: Run, first_event: int) -> None:
        """Puts the run's events in the order of the messages that caused them, each before its acknowledgement."""
        record = self._record
        events: list[Any] = record.events[first_event:]
        del record.events[first_event:]
        first_seq = record.pool.seq - len(events) + 1

        by_task: dict[str, list[Event]] = {}
        task_id = ""
        for event in events:
            if type(event) not in _JOB_ENDINGS:  # a job's end stays behind the event of its last task
                task_id = event.id
            by_task.setdefault(task_id, []).append(event)

        for index, message in enumerate(run.messages, start):
            if message.id in by_task and type(message) is not StoppedTask:
                record.events += by_task[message.id]
            if type(message) is SubmitTask and message.ack:
                self._acknowledge(*inbox.locate(index))
        for seq, event in enumerate(record.events[first_event:], first_seq):
            event.seq = seq
