"""Attempts that fail, and work that waits for a back-off or for other work."""

import math
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Annotated, NamedTuple

import msgspec

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.report.announcer import Announcer
from allotd.engine.report.details import Details
from allotd.engine.search import could_ever_fit
from allotd.engine.timers import Timers
from allotd.engine.work.arrays import ArrayWork
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.commands import FinishTask, Terms
from allotd.messages.decode import UNREADABLE
from allotd.state.arrays import is_held
from allotd.state.changes import Evict, Resume
from allotd.state.trial import Trial
from allotd.state.work import BACKING_OFF, BLOCKED, DOOMED, STEADY_RUN, WAITING, Failures, Job, Task, Work, after

_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
_CAUSE_CHARACTERS = 200
_MOST_HOST_FAULTS = 10  # for one piece of work. If more hosts say so, it is probably the work that breaks them.
_MOST_UNSUITED_HOSTS = 32  # so that a mistyped directory is not tried on every host of a large pool


class _Result(msgspec.Struct, gc=False):
    exit: Annotated[int, msgspec.Meta(ge=-(2**32), le=2**32)] | None = None
    error: str | None = None


_read_result = msgspec.json.Decoder(_Result).decode


class _Outcome(NamedTuple):
    """What a failed attempt means for its work."""

    is_excused: bool
    pause: float
    is_out_of_retries: bool


class Attempts:
    def __init__(
        self,
        record: RoundRecord,
        timers: Timers,
        finder: Finder,
        backlog: Backlog,
        lifecycle: Lifecycle,
        announcer: Announcer,
    ):
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._announcer = announcer
        self._pauses = timers.add(_pause_ends, keeps_clock_running=True)
        self._arrays = ArrayWork(record, timers, backlog, lifecycle, announcer)
        self._doomed: list[tuple[int, Work]] = []

    @property
    def has_work_left(self) -> bool:
        return bool(self._doomed or self._pool.unblocked or self._arrays.has_work_left)

    def pausing(self) -> Iterator[Work]:
        """The work that waits for its back-off to end."""
        return self._pauses.keys()

    def take_on(self, work: Work) -> None:
        """Queue work that has begun to wait: to be failed, for its back-off or its array's cap, or in the backlog."""
        if work.state == DOOMED:
            heappush(self._doomed, (work.arrival, work))
        elif work.state == BACKING_OFF:
            self._pauses.watch(work, work.arrival)
            self._backlog.note_priorities([work])
        elif work.terms.array and is_held(work):
            self._arrays.hold(work)
        else:
            self._backlog.add([work])

    def answer(self, work: Work) -> None:
        """Tell new work that its dependencies block it, or fail it if they can never be met."""
        if is_held(work):
            self._arrays.hold(work)
        elif work.state == BLOCKED:
            self._announcer.announce(work, "DEPENDENCY")
        elif work.state == DOOMED:
            self._fail_doomed(work)

    def fail(self, tasks: Sequence[Task], finishes: Sequence[FinishTask]) -> None:
        """End attempts that their executors say have failed. Each task backs off, or fails if it has no more."""
        outcomes = [self._outcome(task, task, [task], finish) for task, finish in zip(tasks, finishes, strict=True)]
        evictions = [
            self._eviction(task, finish, outcome.pause, outcome.is_excused)
            for task, finish, outcome in zip(tasks, finishes, outcomes, strict=True)
        ]
        self._lifecycle.carry_out(evictions, tasks, finishes)

        failing = []
        results = []
        for task, finish, outcome in zip(tasks, finishes, outcomes, strict=True):
            if outcome.is_out_of_retries or task.on_last_attempt:
                failing.append(task)
                results.append(finish.result)
            else:
                self._retry(task, outcome.pause)
        self._lifecycle.fail_tasks(failing, "FAILED", [_why_it_failed(task) for task in failing], results)

    def fail_gang(self, gang: Job, rank: Task, finish: FinishTask) -> None:
        """Likewise for a gang that restarts as a whole. It has one attempt for all ranks, whichever of them fails."""
        outcome = self._outcome(rank, gang, [self._pool.tasks[id] for id in gang.members], finish)
        self._lifecycle.carry_out([self._eviction(rank, finish, 0.0, outcome.is_excused)], [rank], [finish])
        stopped = [rank, *self._lifecycle.regroup(gang, pause=outcome.pause, excused=outcome.is_excused)]
        if outcome.is_out_of_retries or any(each.on_last_attempt for each in stopped):
            self._lifecycle.fail(gang, "FAILED", _why_it_failed(rank), finish.result)
        else:
            self._retry(gang, outcome.pause)

    def run_due(self) -> None:
        """Ends the back-offs and arrays that are over, fails doomed work, and fills the places under arrays' caps."""
        self._resume_after_pauses()
        self._arrays.end_those_over()
        self.follow_dependencies()
        while self._doomed and not self._record.spent:
            _, work = heappop(self._doomed)
            if work.state == DOOMED:
                self._fail_doomed(work)
                self.follow_dependencies()
        self._arrays.let_in()

    def follow_dependencies(self) -> None:
        """Take on the work that has been unblocked or doomed by the end of other work."""
        unblocked = self._pool.unblocked
        if not unblocked:
            return
        waiting = [work for work in unblocked if work.state == WAITING]
        if len(waiting) < len(unblocked):
            for work in unblocked:
                if work.state != WAITING:
                    self.take_on(work)
        self._backlog.add(waiting)
        unblocked.clear()

    def _outcome(self, task: Task, work: Work, ranks: list[Task], finish: FinishTask) -> _Outcome:
        """What the task's failure means for `work`, which is the task or its gang. The `ranks` share its retries."""
        own_failures, host_faults = count_failures(ranks)
        if finish.unsuited and self._has_other_hosts(task):
            return _Outcome(is_excused=True, pause=0.0, is_out_of_retries=False)
        is_excused = finish.host_fault and not finish.unsuited and host_faults < _MOST_HOST_FAULTS
        if is_excused:
            pause = min(_FIRST_PAUSE * 2**host_faults, _LONGEST_PAUSE)
        else:
            pause = self._pause_after(task, work)
            own_failures += 1
        return _Outcome(is_excused, pause, retries_left(work.terms, own_failures) < 0)

    def _has_other_hosts(self, task: Task) -> bool:
        """Whether it could ever be placed without the host that has just turned it away, and those that did before."""
        pool = self._pool
        if len(task.unsuited_hosts) >= _MOST_UNSUITED_HOSTS:
            return False
        host = pool.hosts.by_slot[task.host].id
        with Trial(pool) as trial:
            for each in pool.with_its_like_ranks(task):
                trial.set(each, failures=(each.failures or Failures()).with_unsuited(host))
            if task.restarts_with is None:
                return self._finder.large_enough_host(task) >= 0
            ranks = pool.running_tasks(task.restarts_with)
            trial.lift(ranks)
            found = could_ever_fit(self._finder, ranks)
        self._record.spend(steps.SEARCH, found.steps)
        return bool(found.places)

    def _eviction(self, task: Task, finish: FinishTask, pause: float, is_excused: bool) -> Evict:
        stops_by = after(self._pool.time, task.grace) if finish.may_still_run else None
        eviction = Evict(task.id, "FAILED", None, stops_by, pause, is_excused, unsuited=finish.unsuited)
        if finish.result:
            eviction.exit, eviction.cause = _gist(finish.result)
        return eviction

    def _retry(self, work: Work, pause: float) -> None:
        self.take_on(work)
        if pause:
            self._announcer.announce(work, "BACKOFF")

    def _pause_after(self, task: Task, work: Work) -> float:
        """The back-off doubles with each failure, and starts afresh after an attempt that ran for long."""
        first = _FIRST_PAUSE if work.terms.retry_delay is None else work.terms.retry_delay
        if self._pool.time - task.since >= STEADY_RUN:
            return first
        return max(first, min(2 * work.pause, _LONGEST_PAUSE))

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


def _gist(result: bytes) -> tuple[int | None, str | None]:
    """The exit status and the error, if the result has them as the agent gives them."""
    try:
        told = _read_result(result)
    except UNREADABLE:
        return None, None
    return told.exit, told.error and told.error[:_CAUSE_CHARACTERS]


def _why_it_failed(task: Task) -> Details:
    return Details(f"attempt {task.attempt} of {task.id} failed")


def retries_left(terms: Terms, own_failures: int) -> float:
    """How many more of its own failures work may survive. If it gives only `max_attempts`, that alone limits them."""
    if terms.retries is not None:
        return terms.retries - own_failures
    return -own_failures if terms.max_attempts is None else math.inf


def count_failures(ranks: Sequence[Task]) -> tuple[int, int]:
    """The attempts of tasks that share their retries which failed by themselves, and which by a host's fault."""
    failures = [rank.failures for rank in ranks if rank.failures]
    return sum(each.own for each in failures), sum(each.host_faults for each in failures)


_IN_WORDS: dict[str | None, str] = {"FAILED": "failed", "CANCELLED": "was cancelled"}


def _pause_ends(work: Work) -> float | None:
    return after(work.since, work.pause) if work.state == BACKING_OFF else None
