"""Gathers the two messages that every task needs, its submission and its finish, so as to apply many at once.

A run is applied with its finishes first. So it ends before any message for which that could make a difference, and the
pool, the events and the steps are just as if its messages had been applied one by one.
"""

from allotd.engine import steps
from allotd.engine.admit.queue_limits import queue_full, room_for_any_group
from allotd.engine.record import RoundRecord
from allotd.engine.rounds import Batch
from allotd.kernels.lives import TASK_OVERHEAD_BYTES
from allotd.messages.commands import FinishTask, SubmitTask
from allotd.state.groups import Group
from allotd.state.work import Job, Task


class Run:
    """Messages that follow each other in a batch, and are all sure to be accepted. Gathering one changes no work."""

    def __init__(self, record: RoundRecord, batch: Batch, start: int, most_steps: float) -> None:
        """The longest from this message on that the steps allow, which may be empty."""
        self.start = start
        self.submissions: list[SubmitTask] = []
        self.finished: list[Task] = []
        self.results: list[bytes] = []  # of those

        self._record = record
        self._pool = record.pool
        self._ids: set[str] = set()
        self._steps_left = most_steps - record.steps
        self._sure_tasks, self._sure_bytes = room_for_any_group(record.pool)
        self._queued_bytes = 0
        self._with_gpus = 0
        self._until_review: tuple[int, int] | None = None
        self._finished_in: dict[Group | Job, int] = {}
        self._started = record.pool.table.columns.started.data
        self._attempts = record.pool.table.columns.attempt.data

        commands = batch.commands
        for index in range(start, len(commands)):
            command = commands[index]
            if type(command) is SubmitTask:
                is_added = self._add_submission(command)
            else:
                is_added = type(command) is FinishTask and self._add_finish(command)
            if not is_added or self._steps_left <= 0:
                break
        self.end = start + len(self._ids)

    def _add_submission(self, command: SubmitTask) -> bool:
        pool = self._pool
        id = command.id
        is_taken = id in self._ids or id in pool.tasks or id in pool.ended.numbers or id in pool.jobs
        if is_taken or command.terms.after:
            return False
        count = len(self.submissions) + 1
        size = self._queued_bytes + len(command.meta)
        is_sure = count <= self._sure_tasks and size <= self._sure_bytes
        if not is_sure and queue_full(pool, id, command.group, count, size):
            return False  # it may fit yet, if not all of those before it are of its group

        shape = pool.shapes[command.request]
        price = self._record.try_prices[shape]
        if command.meta:
            price += steps.META.of(len(command.meta))
        self._record.steps += price
        self._steps_left -= price + command.ack
        self._queued_bytes = size + TASK_OVERHEAD_BYTES + shape.size_bytes
        if shape.gpu:
            self._with_gpus += 1
        self._ids.add(id)
        self.submissions.append(command)
        return True

    def _add_finish(self, command: FinishTask) -> bool:
        task = self._pool.tasks.get(command.id)
        if task is None or command.failed or command.id in self._ids:
            return False
        if not self._started[task.row] or self._attempts[task.row] != command.attempt:
            return False

        group = task.group
        finished_in_group = self._finished_in.get(group, 0) + 1
        # A group is forgotten with its last work, and the mix of requests is reviewed by how many tasks have ended.
        if self.submissions and (finished_in_group == group.live or self._review_is_due()):
            return False
        if task.job:
            finished_in_job = self._finished_in[task.job] = self._finished_in.get(task.job, 0) + 1
            if finished_in_job == len(task.job.members):
                if self.submissions:
                    return False
                self._steps_left = 0  # the job's own end follows this one's, and may doom work that is submitted later

        self._finished_in[group] = finished_in_group
        self._steps_left -= 1
        if command.result:
            self._record.spend(steps.RESULT, len(command.result))
            self._steps_left -= steps.RESULT.of(len(command.result))
        self._ids.add(command.id)
        self.finished.append(task)
        self.results.append(command.result)
        return True

    def _review_is_due(self) -> bool:
        """Whether one of the submissions so far may set off a review of the mix."""
        if self._until_review is None:
            self._until_review = self._pool.mix.tasks_until_review()
        with_gpus, without = self._until_review
        return self._with_gpus >= with_gpus or len(self.submissions) >= without
