"""Gathers the messages that every task needs, its submission and its ending, so as to apply many at once.

An ending is a finish or a cancellation. A run is applied kind by kind: the reports that attempts have stopped, then the
endings, and then the submissions. So it takes no messages for which that could make a difference, and the pool, the
events and the steps are just as if its messages had been applied one by one.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Literal, cast

import numpy as np

from allotd.engine import steps
from allotd.engine.admit.arrays import are_all_welcome
from allotd.engine.admit.queue_limits import have_room_for_all, have_subgroups_for_all
from allotd.engine.admit.tenants import refuse_form
from allotd.engine.record import RoundRecord
from allotd.kernels.lives import TASK_OVERHEAD_BYTES
from allotd.kernels.rows import Ints
from allotd.messages.commands import CancelTask, FinishTask, StoppedTask, SubmitTask
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.task_table import rows_of
from allotd.state.work import Task

SHORTEST = 4  # fewer messages are read sooner one by one
LONGEST = 2_048
_ANY_ATTEMPT = -1  # what a cancellation names

Ending = FinishTask | CancelTask
RunMessage = SubmitTask | Ending | StoppedTask
_ENDINGS = frozenset((FinishTask, CancelTask))


def may_be_in_a_run(pool: Pool, command: object) -> bool:
    """Whether its kind of message suits a run. A gang's failure does not, nor a stop that leads to any event."""
    if type(command) is FinishTask:
        if not command.failed:
            return not command.may_still_run
        task = pool.tasks.get(command.id)
        return task is not None and task.restarts_with is None
    if type(command) is StoppedTask:
        stop = pool.stops.by_attempt.get((command.id, command.attempt))
        has_a_live_job = stop is not None and stop.job in pool.jobs
        return not (command.succeeded or command.used or command.id in pool.tasks or has_a_live_job)
    return type(command) is SubmitTask or type(command) is CancelTask


def find_run(record: RoundRecord, commands: Sequence[object], start: int, most: int, most_steps: float) -> "Run | None":
    """Up to `most` messages from this one on, within so many steps. If they are no run, it tries half as many."""
    if len(commands) - start < SHORTEST:
        return None
    is_queue_full = record.pool.table.waiting >= record.pool.policy.max_waiting
    if is_queue_full and type(commands[start]) is SubmitTask:
        return None  # so that a flood is refused without a look at what follows
    following = map(commands.__getitem__, range(start, min(start + most, len(commands))))
    messages = cast(list[RunMessage], list(takewhile(partial(may_be_in_a_run, record.pool), following)))
    while len(messages) >= SHORTEST:
        run = Run(record, messages)
        if run.is_sure_to_be_accepted() and run.is_free_of_order() and record.steps + run.most_steps() <= most_steps:
            return run
        messages = messages[: len(messages) // 2]
    return None


class Run:
    """Messages that follow each other. Looking at them changes no work."""

    def __init__(self, record: RoundRecord, messages: list[RunMessage]) -> None:
        self._record = record
        self._pool = record.pool
        self.messages = messages
        self.submissions = [message for message in messages if type(message) is SubmitTask]
        self.endings = cast(list[Ending], [message for message in messages if type(message) in _ENDINGS])
        self.stopped: list[StoppedTask] = []
        if len(self.submissions) + len(self.endings) < len(messages):
            self.stopped = [message for message in messages if type(message) is StoppedTask]
        self.dependents = [each for each in self.submissions if each.terms.after or each.terms.after_any]
        self.in_arrays = [each for each in self.submissions if each.terms.array]
        self.reasons: list[Literal["FINISHED", "FAILED", "CANCELLED"]] = [
            ("FAILED" if ending.failed else "FINISHED") if type(ending) is FinishTask else "CANCELLED"
            for ending in self.endings
        ]
        self.failures = self.reasons.count("FAILED")

    @cached_property
    def shapes(self) -> list[Shape]:
        """Of the submissions."""
        shapes = self._pool.shapes
        return [shapes[submission.request] for submission in self.submissions]

    @cached_property
    def ended(self) -> list[Task]:
        """The tasks that the endings name. It has None for an unknown id, but then the run is not accepted."""
        return cast(list[Task], list(map(self._pool.tasks.get, [ending.id for ending in self.endings])))

    @cached_property
    def ended_rows(self) -> Ints:
        return rows_of(self.ended)

    @cached_property
    def results(self) -> list[bytes]:
        """Of the endings."""
        return [ending.result if type(ending) is FinishTask else b"" for ending in self.endings]

    def is_sure_to_be_accepted(self) -> bool:
        arrays_take_them = are_all_welcome(self._pool, self.in_arrays)
        return arrays_take_them and self._ids_are_new() and self._endings_are_valid() and self._queues_have_room()

    def is_free_of_order(self) -> bool:
        """Whether the endings can be applied together, and before the submissions."""
        if self._ends_a_hold() or not self._dependencies_stand():
            return False
        if not (self.submissions and self.endings):
            return True
        return not (self._ends_a_group_or_job() or self._sets_off_a_review())

    @cached_property
    def steps_to_read(self) -> int:
        """What its messages cost, besides their events and the reports of stops, which pay as they are applied."""
        metas = [submission.meta for submission in self.submissions]
        tries = self._record.try_prices.of(self.shapes, metas, are_new=True)
        dependencies = sum([steps.DEPENDENCIES.of(len(each.terms.dependencies)) for each in self.dependents])
        return tries + dependencies + sum([steps.RESULT.of(len(result)) for result in self.results if result])

    def most_steps(self) -> int:
        """The most that it can cost in all.

        A submission may be acknowledged, and an ending may end a job too. A dependent or a failure has one event more.
        """
        events = len(self.submissions) + 2 * len(self.endings) + len(self.dependents) + self.failures
        return self.steps_to_read + steps.EVENT.of(events) + len(self.stopped) * steps.REPORT.of()

    def _ids_are_new(self) -> bool:
        if self._pool.tenants:
            pools_own = [submission for submission in self.submissions if submission.terms.tenant is None]
            if any(refuse_form(self._pool, submission) for submission in pools_own):
                return False
        ids = {submission.id for submission in self.submissions}
        return len(ids) == len(self.submissions) and self._pool.taken_id(ids) is None

    def _endings_are_valid(self) -> bool:
        """Whether each is of another live task, and each finish is of the attempt that is running."""
        if not self.endings:
            return True
        if None in self.ended or len(set(self.ended)) < len(self.ended):
            return False
        columns = self._pool.table.columns
        rows = self.ended_rows
        running_attempts = np.where(columns.started[rows] > 0, columns.attempt[rows], 0)
        named = np.array([ending.attempt if type(ending) is FinishTask else _ANY_ATTEMPT for ending in self.endings])
        return bool(((named == running_attempts) | (named == _ANY_ATTEMPT)).all())

    def _queues_have_room(self) -> bool:
        """Whether no limit on waiting work can refuse one. It counts all against each group, so it may err to no."""
        if not self.submissions:
            return True
        pool = self._pool
        if pool.tenants and not have_subgroups_for_all(pool, self.submissions):
            return False
        count = len(self.submissions)
        size = count * TASK_OVERHEAD_BYTES + sum([shape.size_bytes for shape in self.shapes])
        size += sum([len(submission.meta) for submission in self.submissions])
        if self.failures:  # any of them may come to wait again
            count += self.failures
            size += self.failures * int(pool.table.columns.size[self.ended_rows].max())
        groups = {submission.group for submission in self.submissions} if pool.groups.queue_limits else set()
        return have_room_for_all(pool, groups, count, size)

    def _dependencies_stand(self) -> bool:
        """Whether each dependency is there before its dependent and outlives the run, or has finished."""
        if not self.dependents:
            return True
        ending = {each.id for each in self.endings}
        submitted: set[str] = set()
        for submission in self.submissions:
            for id in submission.terms.dependencies:
                array = self._pool.arrays.by_id.get(id)
                is_live = id in submitted or id in self._pool.tasks or id in self._pool.jobs
                if array and array.terms.size is not None:
                    continue  # an array ends only after the round's messages are read
                if id in ending or not (is_live or self._pool.ended.outcome(id) == "FINISHED"):
                    return False
            submitted.add(submission.id)
        return True

    def _ends_a_hold(self) -> bool:
        """A hold that ends must first have seen the tasks that stopped before it."""
        holds = self._pool.holds.claims
        return bool(holds) and any((task.job or task).id in holds for task in self.ended)

    def _ends_a_group_or_job(self) -> bool:
        """A group is forgotten with its last work, and one that comes back is new."""
        groups = Counter([task.group for task in self.ended])
        jobs = Counter([task.job for task in self.ended if task.job])
        ends_a_group = any(count == group.live for group, count in groups.items())
        return ends_a_group or any(count == len(job.members) for job, count in jobs.items())

    def _sets_off_a_review(self) -> bool:
        """A review of the mix of requests reads how many tasks have ended by then."""
        with_gpus = len([shape for shape in self.shapes if shape.gpu])
        return self._pool.mix.would_review(with_gpus, len(self.shapes) - with_gpus)
