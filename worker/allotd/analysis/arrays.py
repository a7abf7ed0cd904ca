"""How far an array has come, whether it is live or has ended."""

from collections import defaultdict

from allotd.answers.explanation import ArrayStatus, SomeTasks
from allotd.messages.arrays import array_of, index_of, write_indexes
from allotd.state import fingerprints
from allotd.state.arrays import Array, is_held
from allotd.state.pool import Pool
from allotd.state.work import Task


def is_array(pool: Pool, id: str) -> bool:
    return id in pool.arrays.by_id or pool.ended.fingerprint(id) == fingerprints.OF_AN_ARRAY


def array_status(pool: Pool, id: str) -> ArrayStatus:
    """The tasks whose ids the pool has forgotten are left out."""
    indexes = defaultdict[str, list[int]](list)
    members, _ = pool.ended.members([id], pool.tenant_of(id))
    for member in members:
        outcome = pool.ended.outcome(member)
        if outcome and array_of(member) == id:
            indexes[outcome.lower()].append(index_of(member))
    status = ArrayStatus({})
    if array := pool.arrays.by_id.get(id):
        for task in array.members.values():
            indexes["running" if task.running else "waiting"].append(index_of(task.id))
        status = ArrayStatus({}, array.terms.size, array.terms.at_once, array.to_come)
    for state in ("running", "waiting", "finished", "failed", "cancelled"):
        if indexes[state]:
            status.tasks[state] = SomeTasks(len(indexes[state]), write_indexes(indexes[state]))
    return status


def next_to_start(array: Array) -> Task | None:
    """The waiting task that stands for the rest. One that is let in says more than those that are held behind it."""
    waiting = (task for task in array.members.values() if not task.running)
    return min(waiting, key=lambda task: (is_held(task), -task.terms.priority), default=None)
