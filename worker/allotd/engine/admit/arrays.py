"""Whether a task may join the array that it names."""

from collections import Counter
from collections.abc import Sequence

from allotd.engine.admit.verdicts import too_many
from allotd.messages import limits
from allotd.messages.commands import ArrayTerms, Rejection, SubmitTask
from allotd.state.arrays import Array
from allotd.state.pool import Pool


def refuse_member(pool: Pool, task: SubmitTask, terms: ArrayTerms) -> Rejection | None:
    id = task.id.rpartition("/")[0]
    array = pool.arrays.by_id.get(id)
    tenant = task.terms.tenant
    if array is not None and array.tenant == tenant:
        why = _why_not_in(array, task, 1)
        return Rejection("INVALID", f"the array {id!r} {why}", task.id) if why else None
    if pool.state_of(id):
        has_ended = id in pool.ended and pool.tenant_of(id) == tenant
        taken = "was taken by work that has ended" if has_ended else "is taken by other work"
        return Rejection("INVALID", f"the id {id!r}, which its array would have, {taken}", task.id)
    if terms.size not in (None, 1) and pool.arrays.incomplete[tenant] >= limits.INCOMPLETE_ARRAYS:
        return too_many("arrays whose tasks have not all arrived", limits.INCOMPLETE_ARRAYS, task.id)
    return None


def are_all_welcome(pool: Pool, tasks: Sequence[SubmitTask]) -> bool:
    """Whether each of these joins an array that has begun, and would be accepted there."""
    joined: Counter[str] = Counter()
    for task in tasks:
        id = task.id.rpartition("/")[0]
        joined[id] += 1
        array = pool.arrays.by_id.get(id)
        if array is None or array.tenant != task.terms.tenant or _why_not_in(array, task, joined[id]):
            return False
    return True


def _why_not_in(array: Array, task: SubmitTask, newcomers: int) -> str | None:
    terms = array.terms
    if array.is_cancelled:
        return "has been cancelled"
    if task.terms.array != terms:
        return f"has size {terms.size or 'none'} and at_once {terms.at_once or 'none'}, and all its tasks must say so"
    if terms.size is not None and newcomers > array.to_come:
        return f"has all of its {terms.size:,} tasks already"
    if array.id in task.terms.dependencies:
        return "cannot end before this task, which is to start after it"
    return None
