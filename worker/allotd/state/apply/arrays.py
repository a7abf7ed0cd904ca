"""The changes that an array goes through. state/arrays.py explains them."""

from collections.abc import Sequence

from allotd.messages.commands import ArrayTerms
from allotd.state import fingerprints
from allotd.state.apply import dependencies
from allotd.state.arrays import Array
from allotd.state.changes import CancelArray, EndArray, LetIn
from allotd.state.ended import Ending, codes_of
from allotd.state.pool import Pool
from allotd.state.work import BLOCKED, DOOMED, WAITING, Task, Work


def join(pool: Pool, task: Task, terms: ArrayTerms) -> None:
    """A new task is counted in its array, and is held if that has a cap."""
    arrays = pool.arrays
    id = task.id.rpartition("/")[0]
    if id not in arrays.by_id:
        arrays.add(Array(id, task.group.path, task.tenant, terms, task.traceparent))
    array = arrays.by_id[id]
    array.members[task.id] = task
    array.arrived += 1
    pool.trails.join(task.row, id)
    if array.arrived == terms.size:
        arrays.incomplete[array.tenant] -= 1
    if terms.at_once and task.state == WAITING:
        task.state = BLOCKED


def restore(pool: Pool, task: Task) -> None:
    """Lists a task from a snapshot, whose array has counted it already."""
    array = pool.arrays.of(task)
    array.members[task.id] = task
    if array.terms.at_once and task.state not in (BLOCKED, DOOMED):
        array.let_in.add(task.id)


def let_in(pool: Pool, change: LetIn) -> None:
    task = pool.tasks[change.id]
    pool.arrays.of(task).let_in.add(task.id)
    task.state = WAITING
    if task.since < pool.time:  # the time for which it was held counts neither for its time-out nor for a hold
        task.since = pool.time
        task.delay = 0.0


def leave(pool: Pool, works: Sequence[Work], ending: Ending) -> None:
    """These have ended. Those that are in an array give their places up."""
    for work in works:
        if work.terms.array:
            array = pool.arrays.of(work)
            del array.members[work.id]
            array.let_in.discard(work.id)
            array.ended.finished += ending == "FINISHED"
            array.ended.failed += ending == "FAILED"
            array.ended.cancelled += ending == "CANCELLED"
            pool.arrays.changed.add(array.id)


def cancel(pool: Pool, change: CancelArray) -> None:
    pool.arrays.by_id[change.id].is_cancelled = True
    pool.arrays.changed.add(change.id)


def end(pool: Pool, change: EndArray) -> None:
    """One with no size leaves its id free, for more tasks to come."""
    array = pool.arrays.remove(change.id)
    if array.terms.size is not None:
        trail = pool.trails.end_without_row(pool.trails.now, array.id)
        pool.ended.add([array.id], codes_of(array.ending, [fingerprints.OF_AN_ARRAY]), trail, array.tenant)
        dependencies.note_end(pool, array.id, array.ending == "FINISHED")
