"""The course that a history takes under other settings.

Until it first decides otherwise, it runs just the recorded rounds with their own messages, so settings that change
nothing give no difference. From then on, executors.py speaks for the hosts and machines.py for the
provisioner, and what falls due gets its own round.
"""

import math
from collections.abc import Iterator, Mapping

from allotd.analysis.replay.executors import Executors, Guesses
from allotd.analysis.replay.lives import Length
from allotd.analysis.replay.machines import BootTimes, Machines
from allotd.analysis.replay.meter import Course, Meter
from allotd.analysis.replay.rounds import HistoryError, RecordedRound, Script, in_comparable_order
from allotd.analysis.replay.settings import SETTINGS, Overrides
from allotd.analysis.timeline import Timeline
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Batch, Conditions, Decided, EngineFaultError, Message
from allotd.messages.commands import (
    AdoptTask,
    CancelJob,
    CancelTask,
    ChangeConfig,
    FinishTask,
    Heartbeat,
    PreparingTask,
    RunningTask,
    StoppedTask,
    SubmitJob,
    SubmitTask,
    SyncHost,
)
from allotd.state.changes import Announce, AnyChange, Attend, Begin, Delayed, Gone, Measured, Postpone, StartAfter
from allotd.state.pool import Pool

_SUBMISSIONS = (SubmitTask, SubmitJob, AdoptTask)
_REPORTS = frozenset({FinishTask, StoppedTask, PreparingTask, RunningTask})
_NOT_DECISIONS = frozenset(
    {*SETTINGS, Heartbeat, Announce, Delayed, Attend, Gone, Measured, StartAfter, Postpone, Begin}
)
_REWRITTEN = frozenset({*SETTINGS, AdoptTask, ChangeConfig})
_TICK_SECONDS = 0.002  # a worker's rounds are at whole milliseconds, rounded up
_LATE_ROUND_SECONDS = 1.0  # a worker comes to what falls due a little after its time


class Alternative:
    def __init__(
        self,
        pool: Pool,
        since: float,
        settings: Overrides,
        plugins: Plugins,
        guesses: Guesses,
        boot_times: BootTimes,
        lengths: Mapping[str, Length],
        timeline: Timeline | None = None,
    ) -> None:
        """The settings hold from the time `since`. `lengths` are those of the tasks that the pool opens with."""
        self.parted_at: float | None = None  # when it first decided otherwise
        self.late = 0  # tasks that had really started by the history's end, and here still waited
        self._pool = pool
        self._settings = settings
        self._engine = Engine(pool, plugins)
        self._meter = Meter(pool, since)
        self._executors = Executors(pool, guesses, lengths)
        self._machines = Machines(pool, settings, boot_times)
        self._is_altered = False  # whether the settings have changed any message yet
        self._since = since
        self._timeline = timeline
        self._in_force = bool(pool.tasks)  # the settings come into force with the first work
        self._placing = True  # False after a round that only applied messages
        self._opening = list(settings.outstanding(pool)) if self._in_force else []

    @property
    def guessed(self) -> int:
        """The tasks that started with a guessed length."""
        return self._executors.guessed

    def follow(self, script: Script, lengths: Mapping[str, Length]) -> None:
        """Run a recorded round, with the lengths of the tasks that it brought."""
        now = script.delta.time
        conditions = script.conditions
        if self._since < now - conditions.absent:  # otherwise this round is the first that could have read them
            self._open()
        self._meet_new_deadlines(now - conditions.absent - _LATE_ROUND_SECONDS)
        if self.parted_at is not None:
            # What fell due just before a worker's round belongs to it, and no worker was there while it was absent.
            tick = _TICK_SECONDS if isinstance(script, RecordedRound) else 0
            self._run_until(now - (conditions.absent or tick))
        self._executors.lengths.update(lengths)
        self._machines.note_recorded(script.delta.changes)
        decided = self._round_of(list(self._batches(script, now)), now, conditions)
        self._compare(decided, script.delta.changes)
        for id in lengths:
            if id not in self._pool.tasks:
                self._executors.lengths.pop(id, None)

    def close(self, end: float) -> Course:
        """Both courses stop at the history's end. Nothing is known of what came later, so none of it is compared."""
        self._open()
        if self.parted_at is not None:
            self._run_until(math.nextafter(end, math.inf))
        never_started = (id for id, task in self._pool.waiting.items() if not task.attempt)
        self.late = sum(self._executors.length_of(id).started for id in never_started)
        return self._meter.close(end)

    def _open(self) -> None:
        if opening := self._take_opening():
            self._compare(self._round(opening, self._since, Conditions()), [])

    def _meet_new_deadlines(self, before: float) -> None:
        """The settings may make something fall due, such as a time limit, for which the history has no round."""
        while self._is_altered and self._placing and self.parted_at is None:
            deadline = self._engine.next_deadline()
            due = math.inf if deadline is None else max(deadline, self._pool.time)
            if due >= before:
                return
            self._compare(self._round([], due, Conditions()), [])

    def _take_opening(self) -> list[Message]:
        opening = self._opening
        self._opening = []
        self._is_altered |= bool(opening)
        return opening

    def _compare(self, decided: Decided, recorded: list[AnyChange]) -> None:
        if self.parted_at is not None:
            return
        changes = decided.delta.changes
        if _decisions(changes) != _decisions(recorded) or self._machines.wants_another_machine(changes):
            self.parted_at = decided.delta.time
            self._machines.take_over()

    def _batches(self, script: Script, now: float) -> Iterator[Batch]:
        parted = self.parted_at is not None
        yield Batch.made_up(self._take_opening())
        faults = self._executors.faults_in(script.delta.changes)
        if parted:
            yield Batch.made_up([*self._take_due(now), *self._executors.fail_for_hosts(faults)])
        else:
            self._executors.pass_over(now)
        for batch in script.batches:
            messages: list[Message] = []
            for command in batch.commands:
                # As late as can be, so that what the file only repeats comes in its recorded order, which breaks ties.
                if not self._in_force and isinstance(command, _SUBMISSIONS):
                    yield Batch.made_up(messages, batch.tenant)
                    messages = []
                    self._in_force = True
                    self._opening = list(self._settings.outstanding(self._pool))
                    yield Batch.made_up(self._take_opening())
                messages += self._in_this_course(command, script)
            yield Batch.made_up(messages, batch.tenant)

    def _in_this_course(self, command: Message, script: Script) -> list[Message]:
        """What a recorded message becomes."""
        if self.parted_at is not None and self._machines.is_of_the_record(command):
            return []
        if type(command) in _REWRITTEN:
            rewritten = self._settings.rewrite(command)
            self._is_altered |= rewritten != [command]
            return rewritten
        if self.parted_at is None:
            return [command]
        if isinstance(command, CancelTask | CancelJob):
            return self._cancels(command)
        if type(command) is SyncHost:
            return [self._executors.with_what_runs_now(command, script.delta.changes)]
        return [] if type(command) in _REPORTS else [command]

    def _cancels(self, command: CancelTask | CancelJob) -> list[Message]:
        """A cancel that ended a running task has become that task's length."""
        job = self._pool.jobs.get(command.id)
        ids = list(job.members) if job and isinstance(command, CancelJob) else [command.id]
        unseen = [id for id in ids if not self._executors.length_of(id).seen]
        return [command] if len(unseen) == len(ids) else [CancelTask(id) for id in unseen]

    def _run_until(self, before: float) -> None:
        while self._placing and (due := self._next_due()) < before:
            self._round(self._take_due(due), due, Conditions())

    def _take_due(self, now: float) -> list[Message]:
        return [*self._executors.take_due(now), *self._machines.take_due(now)]

    def _next_due(self) -> float:
        if self._engine.busy:
            return self._pool.time
        times = self._engine.next_deadline(), self._executors.next_due(), self._machines.next_due()
        return max(self._pool.time, min((time for time in times if time is not None), default=math.inf))

    def _round(self, messages: list[Message], now: float, conditions: Conditions) -> Decided:
        return self._round_of([Batch.made_up(messages)], now, conditions)

    def _round_of(self, batches: list[Batch], now: float, conditions: Conditions) -> Decided:
        try:
            decided = self._engine.run_round(batches, now, conditions)
        except EngineFaultError as fault:
            raise HistoryError(f"the engine failed at time {now!r}: {fault.__cause__!r}") from fault
        self._placing = conditions.place
        self._meter.follow(self._pool, decided.delta, decided.events, {})
        self._executors.follow(decided)
        self._machines.follow(decided)
        if self._timeline:
            self._timeline.follow(decided.delta)
        return decided


def _decisions(changes: list[AnyChange]) -> list[AnyChange]:
    return in_comparable_order(change for change in changes if type(change) not in _NOT_DECISIONS)
