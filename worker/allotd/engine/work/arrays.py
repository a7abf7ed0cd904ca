"""Lets an array's tasks in as its cap allows, tells the others why they wait, and ends the array after its last.

All that is kept here is rebuilt from the pool, when an engine takes on the work that waits.
"""

from heapq import heappop, heappush
from itertools import islice

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.report.announcer import Announcer
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.events import ArrayEnded
from allotd.state.arrays import Array, is_held
from allotd.state.changes import EndArray, LetIn
from allotd.state.work import Work

_CANCELLED_TOGETHER = 1_024


class ArrayWork:
    def __init__(
        self, record: RoundRecord, timers: Timers, backlog: Backlog, lifecycle: Lifecycle, announcer: Announcer
    ) -> None:
        self._pool = record.pool
        self._arrays = record.pool.arrays
        self._record = record
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._announcer = announcer
        self._held: dict[str, list[tuple[int, int, Work]]] = {}  # by array, a heap in the order of a group's queue
        self._unanswered: list[tuple[bool, int, Work]] = []  # a heap, with the work that never had a reason first
        self._awaiting_stops: set[str] = set()  # the arrays in which a stopping attempt keeps a place
        self._grace_ends = timers.add_alarm(keeps_clock_running=True)
        self._arrays.changed.update(self._arrays.by_id)

    @property
    def has_work_left(self) -> bool:
        return bool(self._arrays.changed or self._unanswered)

    def hold(self, task: Work) -> None:
        """Queues a task that has come to be held, or whose priority has changed while it is."""
        array = self._arrays.of(task)
        heappush(self._held.setdefault(array.id, []), (-task.terms.priority, task.arrival, task))
        if task.reason != "ARRAY_LIMIT":
            heappush(self._unanswered, (task.reason is not None, task.arrival, task))
        self._arrays.changed.add(array.id)

    def end_those_over(self) -> None:
        """First it releases the tasks of cancelled arrays, the newest first, so that none starts in another's room."""
        for id in sorted(self._arrays.changed):
            array = self._arrays.by_id[id]
            while array.is_cancelled and array.members and not self._record.spent:
                newest = list(islice(reversed(array.members.values()), _CANCELLED_TOGETHER))
                self._lifecycle.release(newest, "CANCELLED")
            if array.is_over:
                self._end(array)

    def let_in(self) -> None:
        """Gives the free places away, and answers the tasks that are left."""
        arrays = self._arrays
        arrays.changed |= self._awaiting_stops
        self._awaiting_stops.clear()
        grace_ends = []
        for id in sorted(arrays.changed):
            array = arrays.by_id[id]
            if array.is_cancelled or array.is_over:
                continue  # the next round goes on with it
            stopping = self._stopping(array)
            if self._fill(array, len(stopping)):
                arrays.changed.remove(id)
            if stopping and len(array.members) > len(array.let_in):
                self._awaiting_stops.add(id)
                grace_ends.append(min(stopping.values()))
        self._grace_ends.set(min(grace_ends, default=None))
        self._answer()

    def _stopping(self, array: Array) -> dict[str, float]:
        """Its tasks that have ended and may still run, with when each has surely gone. They keep their places."""
        stops = self._pool.stops.by_work.get(array.id, {}).values() if array.terms.at_once else ()
        return {stop.id: self._pool.stops.gone_by([stop.id]) for stop in stops if stop.id not in array.members}

    def _fill(self, array: Array, stopping: int) -> bool:
        """Returns False if the round's steps ran out first."""
        held = self._held.get(array.id)
        while held and len(array.let_in) + stopping < (array.terms.at_once or 0):
            rank, _, task = held[0]
            is_current = is_held(task) and -rank == task.terms.priority
            if is_current and task.reason is not None:  # a new task has paid as it was read
                if self._record.spent:
                    return False
                self._record.spend(steps.RESUME)
            heappop(held)
            if is_current:
                self._record.apply(LetIn(task.id))
                self._backlog.add([task])
        return True

    def _answer(self) -> None:
        """New tasks are always told. Those that waited for other work until now are told as far as the steps go."""
        while self._unanswered:
            was_answered, _, task = self._unanswered[0]
            is_owed = is_held(task) and task.reason != "ARRAY_LIMIT"
            if is_owed and was_answered and self._record.spent:
                return
            heappop(self._unanswered)
            if is_owed and not self._arrays.of(task).is_cancelled:
                self._announcer.announce(task, "ARRAY_LIMIT")

    def _end(self, array: Array) -> None:
        record = self._record
        record.apply(EndArray(array.id))
        self._held.pop(array.id, None)
        self._awaiting_stops.discard(array.id)
        if array.terms.size is None and not array.is_cancelled:
            return  # more may come
        tally = array.ended
        event = ArrayEnded(
            *record.stamp(), array.id, array.group, array.ending, tally.finished, tally.failed, tally.cancelled
        )
        event.tenant = array.tenant
        event.traceparent = array.traceparent
        record.events.append(event)
