"""Attempts that fail or reach their limit, and work that waits for a back-off or for other work."""

from heapq import heappop, heappush

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.report.announcer import Announcer
from allotd.engine.report.tallies import Details
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.state.changes import Resume
from allotd.state.work import BACKING_OFF, BLOCKED, DOOMED, STEADY_RUN, Task, Work, after

_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0


class Attempts:
    def __init__(
        self, record: RoundRecord, timers: Timers, backlog: Backlog, lifecycle: Lifecycle, announcer: Announcer
    ):
        self._pool = record.pool
        self._record = record
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._announcer = announcer
        timers.follow(record.pool.table.first_limit, keeps_clock_running=True)
        self._pauses = timers.add(_pause_ends, keeps_clock_running=True)
        self._doomed: list[tuple[int, Work]] = []

    @property
    def has_work_left(self) -> bool:
        return bool(self._doomed or self._pool.unblocked)

    def take_on(self, work: Work) -> None:
        """Queue work that has begun to wait: to be failed, for the end of its back-off, or in the backlog."""
        if work.state == DOOMED:
            heappush(self._doomed, (work.arrival, work))
        elif work.state == BACKING_OFF:
            self._pauses.watch(work, work.arrival)
        else:
            self._backlog.add([work])

    def answer(self, work: Work) -> None:
        """Tell new work that its `after` blocks it, or fail it if that can never be met."""
        if work.state == BLOCKED:
            self._announcer.announce(work, "DEPENDENCY")
        elif work.state == DOOMED:
            self._fail_doomed(work)

    def fail(self, task: Task, result: bytes) -> None:
        """End an attempt that its executor says has failed. The work backs off, or fails if it has no more."""
        restarting_job = task.job if task.job and task.job.restart == "job" else None
        work: Work = restarting_job or task
        backs_off_afresh = not work.pause or self._pool.time - task.since >= STEADY_RUN
        pause = _FIRST_PAUSE if backs_off_afresh else min(2 * work.pause, _LONGEST_PAUSE)
        stopped = [task]
        if restarting_job:
            self._lifecycle.evict([task], "FAILED", result=result)
            stopped += self._lifecycle.regroup(restarting_job, pause=pause)
        else:
            self._lifecycle.evict([task], "FAILED", result=result, pause=pause)

        if task.terms.max_attempts is None or any(each.on_last_attempt for each in stopped):
            self._lifecycle.fail(work, "FAILED", Details(f"attempt {task.attempt} of {task.id} failed"), result)
        else:
            self.take_on(work)
            self._announcer.announce(work, "BACKOFF")

    def run_due(self, read_until: float) -> None:
        """A limit is enforced only once all that was sent before it has been read, so that a finish in time wins."""
        self._enforce_limits(read_until)
        self._resume_after_pauses()
        self.follow_dependencies()
        while self._doomed and not self._record.spent:
            _, work = heappop(self._doomed)
            if work.state == DOOMED:
                self._fail_doomed(work)
                self.follow_dependencies()

    def follow_dependencies(self) -> None:
        """Take on the work that has been unblocked or doomed by the end of other work."""
        while self._pool.unblocked:
            self.take_on(self._pool.unblocked.pop())

    def _enforce_limits(self, now: float) -> None:
        first = self._pool.table.first_limit()
        if first is None or first > now:
            return
        for task in self._pool.table.over_their_limits(now):
            if self._record.spent:
                return
            if task.running:  # else its job has just failed
                self._end_at_limit(task, now)

    def _end_at_limit(self, task: Task, now: float) -> None:
        job = task.job
        details = Details(f"{task.id} reached its time limit of {task.time_limit:g} s")
        running = self._pool.running_tasks(job) if job else [task]
        self._lifecycle.evict([each for each in running if each.ends <= now], "TIME_LIMIT")
        if job:
            self._lifecycle.regroup(job)
        self._lifecycle.fail(job or task, "TIME_LIMIT", details)

    def _resume_after_pauses(self) -> None:
        while not self._record.spent:
            work = self._pauses.first_due(self._pool.time)
            if work is None:
                return
            self._record.apply(Resume(work.id))
            self._record.spend(steps.RESUME)
            self._backlog.add([work])

    def _fail_doomed(self, work: Work) -> None:
        outcomes = ((id, self._pool.ended.outcome(id)) for id in work.terms.after)
        cause = next((f"{id} {_IN_WORDS[outcome]}" for id, outcome in outcomes if outcome in _IN_WORDS), None)
        message = f"it was to start after other work, but {cause or 'that did not finish'}"
        self._lifecycle.fail(work, "DEPENDENCY_FAILED", Details(message))


_IN_WORDS: dict[str | None, str] = {"FAILED": "failed", "CANCELLED": "was cancelled"}


def _pause_ends(work: Work) -> float | None:
    return after(work.since, work.pause) if work.state == BACKING_OFF else None
