"""Tells producers why their work waits, and which of it has waited too long."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, order
from allotd.engine.record import RoundRecord
from allotd.engine.report.details import Details, details
from allotd.engine.report.reasons import diagnose
from allotd.engine.search import INCONCLUSIVE
from allotd.engine.timers import Timers
from allotd.messages.codes import WaitReason
from allotd.messages.events import JobPending, TaskPending
from allotd.state.caches import STAGE, depends_on
from allotd.state.changes import Announce
from allotd.state.groups import Group
from allotd.state.rules import scope_of
from allotd.state.work import WAITING, Job, Task, Work

FRONT_OF_QUEUE = 1_000  # of each group; further back, a change of reason goes unannounced


class Announcer:
    def __init__(self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._timeouts = timers.add(self._deadline, keeps_clock_running=True)
        self._unanswered: list[Work] = []
        self._unblocked_late: set[Work] = set()

    def note_unblocked_late(self) -> None:
        """Call as a round ends. What it has unblocked but not tried is told with its line, as a new engine would."""
        self._unblocked_late = set(self.pool.unblocked)

    def collect(self) -> None:
        """Take on the work that has begun to wait."""
        for work in self._backlog.take_unanswered():
            self._unanswered.append(work)
            if work.terms.timeout is not None:
                self._timeouts.watch(work, work.arrival)

    def forget(self) -> None:
        """Owe an answer only to the work that has never had one."""
        self.collect()
        self._unanswered = [work for work in self._unanswered if work.reason is None]
        self._unblocked_late.clear()

    def overdue(self) -> Iterator[tuple[Work, WaitReason, Details]]:
        """The work whose time-out has passed, with why it waited. The caller must fail each."""
        self.pool.begin_stage()  # details describe the pool as placing has left it
        while work := self._timeouts.first_due(self.pool.time):
            is_new = work.reason is None  # its answer was paid for as it was read
            if self._record.spent and not is_new:
                return
            line = self._backlog.line_of(work)
            assert line
            reason = line.reason or self._reason_without_a_try(work)  # its tenant may have had to sit the round out
            yield work, reason, self._explain(work, line, reason)

    def answer(self, settled: bool) -> None:
        """Give a reason to all work that has begun to wait. Unless `settled`, the lines' own may be out of date."""
        self.pool.begin_stage()  # details describe the pool as placing and holding have left it
        self.collect()
        untried: dict[Line, WaitReason] = {}
        for_next_round: list[Work] = []
        for work in sorted(self._unanswered, key=lambda work: work.arrival):
            line = self._backlog.line_of(work)
            if line is None or work.running:
                continue
            if settled and line.reason and not (work.reason and work in self._unblocked_late):
                self._tell(work, line, line.reason)
                continue
            self._backlog.note_announced(line, None)
            if settled and isinstance(work, Job) and len(work.gang) < len(work.members):
                for_next_round.append(work)  # growth that was deferred until this round's starts, and is tried next
            elif work.reason is None:
                if line not in untried:
                    untried[line] = self._reason_without_a_try(work)
                self._tell(work, line, untried[line])
        self._unanswered = for_next_round
        if settled:
            self._announce_changes()

    def announce(self, work: Work, reason: WaitReason, told: Details | None = None) -> None:
        """Record the work's reason, and publish it with these details, or else with fresh ones."""
        record = self._record
        told = told or details(self._finder, work, reason)
        record.apply(Announce(work.id, reason))
        if isinstance(work, Task):
            job = work.job.id if work.job else None
            record.publish(TaskPending(*record.stamp(), work.id, work.group.path, reason, *told, job), work)
        else:
            record.publish(JobPending(*record.stamp(), work.id, work.group.path, reason, *told), work)

    def _reason_without_a_try(self, work: Work) -> WaitReason:
        self._record.working_on = work.id
        return diagnose(self._finder, work, self.pool.tasks_of(work), INCONCLUSIVE).reason

    def _announce_changes(self) -> None:
        """Tell the lines whose reasons have changed. Those that the steps do not reach are told in a later round."""
        changed: dict[Group, list[Line]] = {}
        for line in self._backlog.take_rediagnosed():
            changed.setdefault(line.group, []).append(line)
        for group in sorted(changed, key=lambda group: group.path):
            told_all = self._announce_in_group(group, changed[group])
            for line in changed[group]:
                self._backlog.note_announced(line, line.reason if told_all else None)

    def _announce_in_group(self, group: Group, changed: list[Line]) -> bool:
        """Returns False if the steps ran out first."""
        record = self._record
        if record.spent:
            return False
        works: Iterable[Work]
        if group.waiting <= FRONT_OF_QUEUE:
            works = sorted(chain(*changed), key=order)
            price = steps.ANNOUNCE_LINES
        else:
            works = self._backlog.lines.front(group, FRONT_OF_QUEUE)
            price = steps.ANNOUNCE_FRONT

        told_all = True
        for work in works:
            if record.spent:
                told_all = False
                break
            line = self._backlog.line_of(work)
            if line and line.reason and line.reason != line.announced and not work.running:
                self._tell(work, line, line.reason)
        record.spend(price, len(changed))
        return told_all

    def _tell(self, work: Work, line: Line, reason: WaitReason) -> None:
        """Announce the reason, unless it is the one that the work had last."""
        if work.reason != reason:
            self.announce(work, reason, self._explain(work, line, reason))

    def _explain(self, work: Work, line: Line, reason: WaitReason) -> Details:
        """The details of a reason. They are worked out, and paid for, once for all the work that shares them."""
        self._record.working_on = work.id
        key: Hashable
        if not isinstance(work, Task):
            key = work
        elif reason == "INSUFFICIENT_RESOURCES" and not (work.shape.rules or self._finder.reserved.in_force):
            told_of_rules = scope_of(work) if self.pool.rules.exclusive and work.tenant else None
            key = work.shape.request, self._finder.eligibility(work), work.displaced, told_of_rules  # for any group
        else:
            key = line, reason

        known = self._known_details
        found = known.get(key)
        if found is None:
            found = details(self._finder, work, reason)
            known[key] = found
            if found.hosts:
                self._record.spend(steps.JUDGE_HOSTS, len(self.pool.hosts.by_id))
        return found

    @depends_on(STAGE)
    def _known_details(self) -> dict[Hashable, Details]:
        return {}

    def _deadline(self, work: Work) -> float | None:
        return work.deadline if work.state == WAITING else None
