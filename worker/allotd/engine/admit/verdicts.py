"""What admission says of a message."""

from enum import Enum
from typing import Final

from allotd.messages.commands import Rejection, SubmitJob, SubmitTask
from allotd.state import fingerprints
from allotd.state.pool import Pool


class Acknowledged(Enum):
    YES = True


ACKNOWLEDGED: Final = Acknowledged.YES

# None: it was applied, and other events will answer it if any are owed.
Verdict = Rejection | Acknowledged | None


def is_anothers(pool: Pool, tenant: str, id: str) -> bool:
    """Whether an id of this tenant's form is not its own, because the pool took it while there was no such tenant."""
    is_taken = id in pool.tasks or pool.is_taken(id)  # nearly always the first, which saves a call
    return is_taken and pool.tenant_of(id) != tenant


def duplicate(pool: Pool, command: SubmitTask | SubmitJob) -> Rejection:
    """Refuses a submission whose id is taken, and says whether the same request took it, if that is known."""
    id = command.id
    tenant = command.terms.tenant
    if tenant is not None and is_anothers(pool, tenant, id):
        return Rejection("DUPLICATE_ID", f"the id {id!r} is taken by other work", id, same=False)
    state = pool.state_of(id)
    if id in pool.arrays.by_id:
        return Rejection("DUPLICATE_ID", f"the id {id!r} is taken by an array", id, state, same=False)
    taken_by = pool.ended.fingerprint(id) if state == "ended" else pool.fingerprint(pool.work(id))
    if isinstance(command, SubmitJob):
        fingerprint = fingerprints.of_job(command)
    else:
        fingerprint = fingerprints.of_task(command.group, pool.shapes[command.request], command.terms, command.meta)
    if not taken_by:
        return Rejection("DUPLICATE_ID", f"the id {id!r} is taken", id, state)
    same = taken_by == fingerprint
    by_whom = "this very request" if same else "other work"
    return Rejection("DUPLICATE_ID", f"the id {id!r} is taken by {by_whom}", id, state, same)


def clash(taken: str, job: str) -> Rejection:
    """A job that merely clashes with another's id has not run, and no `state` must say that it has."""
    return Rejection("INVALID", f"the id {taken!r}, which one of its tasks would have, is taken", job)


def unknown(kind: str, id: str) -> Rejection:
    return Rejection("UNKNOWN_ID", f"no {kind} has the id {id!r}", id)


def unknown_work(pool: Pool, kind: str, id: str) -> Rejection:
    rejection = unknown(f"live {kind}", id)
    if id in pool.tasks or id in pool.jobs:
        rejection.message += f"; that is a {'job' if kind == 'task' else 'task'}"
    elif id in pool.arrays.by_id:
        rejection.message += "; that is an array"
    elif id in pool.ended:
        rejection.message += "; it has ended"
        rejection.state = "ended"
    return rejection


def unknown_dependency(command: SubmitTask | SubmitJob, id: str, why: str = "no work has that id") -> Rejection:
    field = "after" if id in command.terms.after else "after_any"
    return Rejection("UNKNOWN_ID", f"`{field}` has {id!r}, but {why}", command.id)


def too_many(what: str, limit: int, id: str | None) -> Rejection:
    return Rejection("TOO_LARGE", f"the limit on {what} is {limit}", id)
