"""Tells producers why their work waits, and fails the work that has waited too long."""

import heapq
from collections.abc import Hashable

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, Queue, order
from allotd.engine.record import RoundRecord
from allotd.engine.report.reasons import diagnose
from allotd.engine.report.tallies import Details, details
from allotd.engine.search import Outcome
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.codes import WaitReason
from allotd.messages.events import JobPending, TaskPending
from allotd.state.changes import Announce
from allotd.state.work import Task, Work

FRONT_OF_LINE = 1_000  # of each group; further back, a change of reason goes unannounced
_NOT_REACHED = Outcome(None, False, 0)


class Announcer:
    def __init__(self, ledger: RoundRecord, finder: Finder, backlog: Backlog, lifecycle: Lifecycle) -> None:
        self._ledger, self._finder, self._backlog, self._lifecycle = ledger, finder, backlog, lifecycle
        self._deadlines: list[tuple[float, int, Work]] = []
        self._details: dict[Hashable, Details] = {}  # good while nothing is placed or freed

    def next_timeout(self) -> float | None:
        backlog, deadlines = self._backlog, self._deadlines
        for work in backlog.newly_parked:
            if (deadline := work.deadline) is not None:
                heapq.heappush(deadlines, (deadline, work.arrival, work))
        backlog.newly_parked.clear()
        if len(deadlines) > 2 * len(backlog.parked) + 1_000:
            deadlines[:] = sorted({entry for entry in deadlines if self._can_time_out(entry[2])})
        while deadlines and not self._can_time_out(deadlines[0][2]):
            heapq.heappop(deadlines)
        return deadlines[0][0] if deadlines else None

    def fail_overdue(self) -> None:
        ledger = self._ledger
        while (deadline := self.next_timeout()) is not None and deadline <= ledger.pool.time:
            work = self._deadlines[0][2]
            # What has not been answered yet is part of this round's reading, whatever else is spent.
            if ledger.spent and work.reason is not None:
                break
            line = self._backlog.parked[work.id]
            assert line.reason is not None
            self._lifecycle.fail(work, line.reason, self._explain(work, line, line.reason))
        self._details.clear()

    def answer(self, settled: bool) -> None:
        """Give a reason to all work that has begun to wait. Unless `settled`, the lines' own may be out of date."""
        backlog, reasons = self._backlog, dict[Line, WaitReason]()
        for work in sorted(backlog.untold, key=lambda work: work.arrival):
            line = backlog.parked.get(work.id)
            if line is None or not backlog.is_waiting(work):
                continue
            if settled and line.reason:
                self._tell(work, line, line.reason)
                continue
            line.told = None  # so that it is told again once the pool settles, even if it sleeps on
            backlog.retold.add(line)
            if work.reason is None:
                if line not in reasons:
                    self._ledger.working_on = work.id
                    reasons[line] = diagnose(self._finder, work, _NOT_REACHED).reason
                self._tell(work, line, reasons[line])
        backlog.untold.clear()
        if settled:
            self._retell()
        self._details.clear()

    def _retell(self) -> None:
        retold, changed = self._backlog.retold, dict[Queue, list[Line]]()
        for line in retold:
            if line.reason != line.told:
                changed.setdefault(line.queue, []).append(line)
        retold.clear()
        for queue in sorted(changed, key=lambda queue: queue.group.path):
            lines = changed[queue]
            if self._ledger.spent:
                retold.update(lines)
                continue
            few = queue.group.waiting <= FRONT_OF_LINE
            for work in sorted((w for line in lines for w in line), key=order) if few else queue.front(FRONT_OF_LINE):
                if (line := self._backlog.parked[work.id]).reason and line.reason != line.told:
                    self._tell(work, line, line.reason)
            for line in lines:
                line.told = line.reason
            self._ledger.steps += len(lines) if few else FRONT_OF_LINE // 10

    def _tell(self, work: Work, line: Line, reason: WaitReason) -> None:
        if work.reason == reason:
            return
        ledger = self._ledger
        told = self._explain(work, line, reason)
        ledger.record(Announce(work.id, reason))
        if isinstance(work, Task):
            job = work.job.id if work.job else None
            ledger.events.append(TaskPending(*ledger.stamp(), work.id, work.group.path, reason, *told, job))
        else:
            ledger.events.append(JobPending(*ledger.stamp(), work.id, work.group.path, reason, *told))

    def _explain(self, work: Work, line: Line, reason: WaitReason) -> Details:
        self._ledger.working_on = work.id
        key: Hashable = (line, reason) if isinstance(work, Task) else work
        if isinstance(work, Task) and reason == "INSUFFICIENT_RESOURCES" and self._is_plain(work):
            key = work.shape.request, work.displaced  # the same for every group
        if key not in self._details:
            self._details[key] = found = details(self._finder, work, reason)
            if found.hosts:
                self._ledger.spend_scan()
        return self._details[key]

    def _is_plain(self, task: Task) -> bool:
        pool = self._ledger.pool
        return not (task.shape.rules or pool.hosts.reservations.code_of or self._finder.claim(task))

    def _can_time_out(self, work: Work) -> bool:
        return work.id in self._backlog.parked and work.deadline is not None and self._backlog.is_waiting(work)
