"""Stands in for the executors in a changed course, where what they really sent no longer fits.

Each attempt prepares, runs, fails and stops for as long as it really did, and a time limit is confirmed at once.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from itertools import count

from msgspec import Struct, structs

from allotd.analysis.durations import Durations
from allotd.analysis.replay.lives import FOREVER, Length, runs_from
from allotd.engine.rounds import Decided, Message
from allotd.messages.commands import (
    CancelTask,
    FinishTask,
    PreparingTask,
    RunningTask,
    StoppedTask,
    SyncHost,
    UpdateJob,
    UpdateTask,
)
from allotd.state.changes import AnyChange, Assign, Begin, End, Evict, Postpone, Release
from allotd.state.pool import Pool
from allotd.state.work import Task, after

_MOMENT = 1e-6
_UNKNOWN = Length()

_Report = PreparingTask | RunningTask | StoppedTask


class Medians(Struct):
    """Seconds, in each group and in the pool."""

    by_group: dict[str, float | None]
    otherwise: float | None

    def of(self, group: str) -> float | None:
        return self.by_group.get(group, self.otherwise)


class Guesses(Struct):
    lengths: Medians  # for tasks that were never seen to end
    stops: Medians  # for those that were never told to stop


class Executors:
    def __init__(self, pool: Pool, guesses: Guesses, lengths: Mapping[str, Length]) -> None:
        self.guessed = 0  # tasks that started with a guessed length
        self.lengths = dict(lengths)
        self._pool = pool
        self._guesses = guesses
        self._guessed_ids: set[str] = set()  # of live tasks
        self._ends = Durations()
        self._reports: list[tuple[float, int, _Report]] = []
        self._order = count()
        self._failures = Counter[str]()  # by live task, its attempts that have failed by themselves in this course
        self._recorded_hosts: dict[str, str] = {}  # of the tasks that run in the recorded course
        for task in sorted(pool.tasks.values(), key=lambda task: task.started):
            if task.running:
                self._recorded_hosts[task.id] = pool.hosts.by_slot[task.host].id
                self._plan_end(task)

    def length_of(self, id: str) -> Length:
        return self.lengths.get(id, _UNKNOWN)

    # What they send

    def next_due(self) -> float | None:
        if self._pool.table.rare.answer_by:
            return self._pool.time
        while self._reports and not self._still_applies(self._reports[0][2]):
            heappop(self._reports)
        times = [self._ends.next_end(self._pool), self._reports[0][0] if self._reports else None]
        return min((time for time in times if time is not None), default=None)

    def take_due(self, now: float) -> list[Message]:
        """The finishes come first, since they are the answer for an attempt that ends just at its limit."""
        pool = self._pool
        due: list[Message] = [self._as_it_really_ended(finish) for finish in self._ends.take_due(pool, now)]
        due += self._take_reports(now)
        overdue = pool.table.by_row.take(list(pool.table.rare.answer_by)).tolist()
        due += (RunningTask(task.id, task.attempt) for task in sorted(overdue, key=lambda task: task.started))
        return due

    def pass_over(self, now: float) -> None:
        """Forget what was due by now, because the recorded messages have said it."""
        self._take_reports(now)
        self._ends.next_end(self._pool)

    def faults_in(self, recorded: list[AnyChange]) -> list[tuple[str, str]]:
        """Follow a recorded round. Returns each host that took the blame for a failure in it, with the task."""
        faults = []
        for change in recorded:
            if type(change) is Assign:
                self._recorded_hosts[change.id] = change.host
            elif type(change) is Release:
                self._recorded_hosts.pop(change.id, None)
            elif type(change) is Evict:
                host = self._recorded_hosts.pop(change.id, None)
                if host and change.reason == "FAILED" and change.excused and not change.unsuited:
                    faults.append((host, change.id))
        return faults

    def fail_for_hosts(self, faults: list[tuple[str, str]]) -> Iterator[FinishTask]:
        """Each fault ends one attempt on its host: that of the same task if it is there, or else the latest."""
        spared: dict[str, dict[str, Task]] = {}
        for host_id, task_id in faults:
            if host_id not in spared:
                host = self._pool.hosts.by_id.get(host_id)
                spared[host_id] = {task.id: task for task in self._pool.tasks_on(host.slot)} if host else {}
            there = spared[host_id]
            if there:
                task = there.pop(task_id) if task_id in there else there.popitem()[1]
                yield FinishTask(task.id, task.attempt, failed=True, host_fault=True)

    def with_what_runs_now(self, sync: SyncHost, recorded: list[AnyChange]) -> SyncHost:
        """An executor that leaves, or comes back with its records, keeps all but what it really lost in that round."""
        host = self._pool.hosts.by_id.get(sync.id)
        if host is None or not (sync.leaving or sync.keeps):
            return sync
        lost = {change.id for change in recorded if type(change) is Evict and change.reason == "HOST_LOST"}
        keeps = tuple((task.id, task.attempt) for task in self._pool.tasks_on(host.slot) if task.id not in lost)
        return structs.replace(sync, keeps=keeps)

    # What they are told

    def follow(self, decided: Decided) -> None:
        tasks = self._pool.tasks
        self._ends.watch((), decided.events)
        changes = decided.delta.changes
        for change in changes:
            if isinstance(change, Assign | Postpone | Begin):
                task = tasks.get(change.id)
                if task and task.running:
                    self._plan_end(task)
                    if type(change) is Assign and task.postponement is None:
                        self._plan_preparation(task)
            elif isinstance(change, UpdateTask | UpdateJob):
                self._follow_new_limit(change.id)
            elif type(change) is Evict:
                self._plan_stop(change.id)
                if change.reason == "FAILED" and not change.excused:
                    self._failures[change.id] += 1
            elif type(change) is Release and self._pool.stops.by_work:
                self._plan_stop(change.id)
        for change in changes:
            if isinstance(change, Release | End) and change.id not in tasks:
                self.lengths.pop(change.id, None)
                self._failures.pop(change.id, None)
                self._guessed_ids.discard(change.id)

    def _follow_new_limit(self, id: str) -> None:
        job = self._pool.jobs.get(id)
        for task in map(self._pool.tasks.get, job.members if job else [id]):
            if task and task.running:
                self._plan_end(task)

    def _plan_end(self, task: Task) -> None:
        seconds = self._fails_after(task.id)
        if seconds is None:
            seconds = self._succeeds_after(task)
        start = runs_from(self._pool, task)
        if seconds != FOREVER and start < math.inf:
            self._ends.end_at(task.id, task.attempt, after(start, seconds))

    def _plan_preparation(self, task: Task) -> None:
        seconds = self.length_of(task.id).prepared_for
        if not seconds:
            return
        every = self._pool.hosts.by_slot[task.host].lease_or_default / 2
        for number in range(math.ceil(seconds / every)):
            self._report_at(after(task.since, number * every), PreparingTask(task.id, task.attempt))
        self._report_at(after(task.since, seconds), RunningTask(task.id, task.attempt))

    def _plan_stop(self, id: str) -> None:
        """For the attempt of this task that has just been told to stop, if there is one."""
        pool = self._pool
        stops = [stop for stop in pool.stops.by_work.get(id, {}).values() if stop.id == id]
        if not stops:
            return
        stop = stops[-1]
        seconds = self.length_of(id).stopped_after
        if seconds is None:
            seconds = self._guesses.stops.of(stop.group)
        if seconds is None:  # nothing was ever stopped, so it depends on whether this executor reports at all
            seconds = 0.0 if pool.hosts.by_id[stop.host].confirms_limits else math.inf
        if pool.time + seconds < stop.until:
            self._report_at(after(pool.time, seconds), StoppedTask(id, stop.attempt))

    def _report_at(self, time: float, report: _Report) -> None:
        heappush(self._reports, (time, next(self._order), report))

    def _take_reports(self, now: float) -> list[_Report]:
        due = []
        while self._reports and self._reports[0][0] <= now:
            due.append(heappop(self._reports)[2])
        return due

    def _still_applies(self, report: _Report) -> bool:
        if type(report) is StoppedTask:
            return (report.id, report.attempt) in self._pool.stops.by_attempt
        task = self._pool.tasks.get(report.id)
        return task is not None and task.running and task.attempt == report.attempt

    def _as_it_really_ended(self, finish: Message) -> Message:
        assert isinstance(finish, FinishTask)
        finish.failed = self._fails_after(finish.id) is not None
        was_cancelled = not finish.failed and self.length_of(finish.id).cancelled
        return CancelTask(finish.id) if was_cancelled else finish

    def _fails_after(self, id: str) -> float | None:
        """A task fails as often as it really did, whatever else stops its attempts."""
        length = self.length_of(id)
        failures = length.failed_after or []
        so_far = self._failures[id]
        if so_far < len(failures):
            return failures[so_far]
        return failures[-1] if length.keeps_failing else None

    def _succeeds_after(self, task: Task) -> float:
        """A task whose end was never seen fails at a time limit only if it is known to have run for that long."""
        seconds = self._unlimited_length(task)
        length = self.length_of(task.id)
        is_known = length.seconds != FOREVER and task.id not in self._guessed_ids
        known_to_run = max(length.ran_so_far, length.outran or 0, *(length.evicted_after or {}).values())
        limit = task.time_limit
        if is_known or limit is None or known_to_run >= limit:
            return seconds
        return limit if seconds == FOREVER else min(seconds, limit)

    def _unlimited_length(self, task: Task) -> float:
        length = self.length_of(task.id)
        seconds = length.seconds
        if seconds is None:
            guess = self._guesses.lengths.of(task.group.path)
            seconds = FOREVER if guess is None else guess
            if not (length.evicted_after or length.failed_after):
                self.guessed += 1
            self._guessed_ids.add(task.id)
            self.lengths[task.id] = structs.replace(length, seconds=seconds)
        # An attempt that really ran for longer before it was stopped had that much still to do.
        stopped_after = length.outran, (length.evicted_after or {}).get(task.attempt)
        ran = max((each for each in stopped_after if each is not None), default=None)
        if ran is None or seconds == FOREVER or ran < seconds:
            return seconds
        return ran + max(seconds, _MOMENT)
