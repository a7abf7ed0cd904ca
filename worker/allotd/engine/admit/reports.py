"""Checks and applies what executors say of their attempts. Only a finish is ever answered."""

from allotd.engine import steps
from allotd.engine.admit.verdicts import Verdict, unknown_work
from allotd.engine.record import RoundRecord
from allotd.engine.work.attempts import Attempts
from allotd.engine.work.host_health import HostHealth
from allotd.engine.work.lifecycle import Lifecycle
from allotd.engine.work.starts import Starts
from allotd.engine.work.time_limits import TimeLimits
from allotd.messages.commands import FinishTask, PreparingTask, Rejection, RunningTask, StoppedTask
from allotd.messages.events import TaskMeasured, Used
from allotd.state.changes import AwaitStop, Measured
from allotd.state.work import Task


class ReportAdmission:
    def __init__(
        self,
        record: RoundRecord,
        lifecycle: Lifecycle,
        attempts: Attempts,
        starts: Starts,
        limits: TimeLimits,
        health: HostHealth,
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._lifecycle = lifecycle
        self._attempts = attempts
        self._starts = starts
        self._limits = limits
        self._health = health

    def finish(self, command: FinishTask) -> Verdict:
        task = self._pool.tasks.get(command.id)
        if task is None:
            return unknown_work(self._pool, "task", command.id)
        if not task.started or task.attempt != command.attempt:
            now = f"attempt {task.attempt} is" if task.started else "the task is waiting"
            return Rejection("STALE_ATTEMPT", f"attempt {command.attempt} is not running; {now}", command.id)
        if not command.failed:
            if command.may_still_run:
                self._record.apply(AwaitStop(task.id))
            self._lifecycle.release([task], "FINISHED", [command])
        elif gang := task.restarts_with:
            self._health.note_failure(task)
            self._attempts.fail_gang(gang, task, command)
        else:
            self.fail([task], [command])
        self._record.spend(steps.RESULT, len(command.result))
        return None

    def fail(self, tasks: list[Task], finishes: list[FinishTask]) -> None:
        """Their failures have been accepted. Each of them restarts by itself."""
        for task in tasks:
            self._health.note_failure(task)
        self._attempts.fail(tasks, finishes)

    def stopped(self, command: StoppedTask) -> Verdict:
        """An attempt that was told to stop has gone. If it had succeeded by then, its task may count as finished."""
        self._record.spend(steps.REPORT)
        if command.used:
            self._publish_use(command.id, command.attempt, command.used)
        stop = self._pool.stops.by_attempt.get((command.id, command.attempt))
        if stop is None:
            return None
        task = self._pool.tasks.get(command.id)
        if command.succeeded and task and self._may_finish_late(task):
            self._lifecycle.release([task], "FINISHED", [command])
        self._starts.note_gone(stop)
        return None

    def preparing(self, command: PreparingTask) -> Verdict:
        if task := self._current_task(command):
            self._starts.note_preparing(task)
        return None

    def running(self, command: RunningTask) -> Verdict:
        """It answers either of two questions: whether an overdue attempt still runs, or whether one has begun."""
        if task := self._current_task(command):
            if self._starts.has_begun(task):
                self._limits.note_running(task)
            else:
                self._starts.note_running(task)
        return None

    def _publish_use(self, id: str, attempt: int, used: Used) -> None:
        """Also after its grace, since an attempt that had to be killed is reported only then."""
        pool = self._pool
        if id in pool.tasks or id in pool.ended:
            self._record.apply(Measured(id))
        if task := pool.tasks.get(id):
            self._record.publish(TaskMeasured(*self._record.stamp(), id, attempt, used), task)
        elif id in pool.ended:
            measured = TaskMeasured(*self._record.stamp(), id, attempt, used, tenant=pool.ended.tenant(id))
            self._record.events.append(measured)

    def _current_task(self, command: PreparingTask | RunningTask) -> Task | None:
        """Pays for a report. Returns its task, unless the report is about another attempt than the one that runs."""
        self._record.spend(steps.REPORT)
        task = self._pool.tasks.get(command.id)
        return task if task and task.started and task.attempt == command.attempt else None

    def _may_finish_late(self, task: Task) -> bool:
        """Whether a success that crossed the stop order counts.

        It does not in a gang, which restarts whole, nor once a later attempt has begun, which may have undone the work.
        """
        has_begun_again = task.running and (task.start_after or 0) <= self._pool.time
        return not (task.restarts_with or has_begun_again)
