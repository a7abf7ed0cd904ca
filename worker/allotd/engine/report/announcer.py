"""Tells producers why their work waits, and which of it has waited too long."""

from collections.abc import Hashable, Iterator
from itertools import chain

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, order
from allotd.engine.record import RoundRecord
from allotd.engine.report.reasons import diagnose
from allotd.engine.report.tallies import Details, details
from allotd.engine.search import Outcome
from allotd.engine.timers import Timers
from allotd.messages.codes import WaitReason
from allotd.messages.events import JobPending, TaskPending
from allotd.state.changes import Announce
from allotd.state.groups import Group
from allotd.state.work import WAITING, Task, Work

FRONT_OF_LINE = 1_000  # of each group; further back, a change of reason goes unannounced
_NOT_REACHED = Outcome(None, False, 0)


class Announcer:
    def __init__(self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog) -> None:
        self._record, self._finder, self._backlog = record, finder, backlog
        self._timeouts = timers.add(self._deadline, keeps_clock_running=True)
        self._unanswered: list[Work] = []
        self._details: dict[Hashable, Details] = {}  # good while nothing is placed or freed

    def collect(self) -> None:
        """Take on the work that has begun to wait."""
        for work in self._backlog.take_unanswered():
            self._unanswered.append(work)
            if work.terms.timeout is not None:
                self._timeouts.watch(work, work.arrival)

    def forget(self) -> None:
        self.collect()
        self._unanswered = [work for work in self._unanswered if work.reason is None]

    def overdue(self) -> Iterator[tuple[Work, WaitReason, Details]]:
        """The caller must fail each."""
        # What has not been answered yet is part of this round's reading, whatever else is spent.
        while (work := self._timeouts.first_due(self._record.pool.time)) and not (self._record.spent and work.reason):
            line = self._backlog.line_of(work)
            assert line and line.reason
            yield work, line.reason, self._explain(work, line, line.reason)
        self._details.clear()

    def answer(self, settled: bool) -> None:
        """Give a reason to all work that has begun to wait. Unless `settled`, the lines' own may be out of date."""
        backlog = self._backlog
        reasons: dict[Line, WaitReason] = {}
        self.collect()
        for work in sorted(self._unanswered, key=lambda work: work.arrival):
            if (line := backlog.line_of(work)) is None or work.running:
                continue
            if settled and line.reason:
                self._tell(work, line, line.reason)
                continue
            backlog.note_announced(line, None)
            if work.reason is None:
                if line not in reasons:
                    self._record.working_on = work.id
                    reasons[line] = diagnose(self._finder, work, self._record.pool.tasks_of(work), _NOT_REACHED).reason
                self._tell(work, line, reasons[line])
        self._unanswered.clear()
        if settled:
            self._announce_changes()
        self._details.clear()

    def _announce_changes(self) -> None:
        backlog = self._backlog
        changed: dict[Group, list[Line]] = {}
        for line in backlog.take_rediagnosed():
            changed.setdefault(line.group, []).append(line)
        for group in sorted(changed, key=lambda group: group.path):
            lines, few, spent = changed[group], group.waiting <= FRONT_OF_LINE, self._record.spent
            if not spent:
                works = sorted(chain(*lines), key=order) if few else backlog.lines.front(group, FRONT_OF_LINE)
                for work in works:
                    if spent := self._record.spent:
                        break
                    if (
                        (own := backlog.line_of(work))
                        and own.reason
                        and own.reason != own.announced
                        and not work.running
                    ):
                        self._tell(work, own, own.reason)
                self._record.spend(steps.ANNOUNCE_LINES if few else steps.ANNOUNCE_FRONT, len(lines))
            for line in lines:
                backlog.note_announced(line, None if spent else line.reason)

    def _tell(self, work: Work, line: Line, reason: WaitReason) -> None:
        if work.reason == reason:
            return
        self.announce(work, reason, self._explain(work, line, reason))

    def announce(self, work: Work, reason: WaitReason, told: Details | None = None) -> None:
        record, told = self._record, told or details(self._finder, work, reason)
        record.apply(Announce(work.id, reason))
        if isinstance(work, Task):
            job = work.job.id if work.job else None
            record.events.append(TaskPending(*record.stamp(), work.id, work.group.path, reason, *told, job))
        else:
            record.events.append(JobPending(*record.stamp(), work.id, work.group.path, reason, *told))

    def _explain(self, work: Work, line: Line, reason: WaitReason) -> Details:
        self._record.working_on = work.id
        if not self._details:
            self._finder.pool.begin_stage()  # the last choice was made for a pass, and the round may have had none
        key: Hashable = (line, reason) if isinstance(work, Task) else work
        if isinstance(work, Task) and reason == "INSUFFICIENT_RESOURCES" and self._is_plain(work):
            key = work.shape.request, self._finder.eligibility(work), work.displaced  # the same for every group
        if key not in self._details:
            self._details[key] = found = details(self._finder, work, reason)
            if found.hosts:
                self._record.spend(steps.JUDGE_HOSTS, len(self._record.pool.hosts.by_id))
        return self._details[key]

    def _is_plain(self, task: Task) -> bool:
        return not (task.shape.rules or self._finder.reserved.in_force)

    def _deadline(self, work: Work) -> float | None:
        return work.deadline if work.state == WAITING else None
