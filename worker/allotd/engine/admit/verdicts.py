"""What admission says of a message."""

from enum import Enum
from typing import Final

from allotd.messages.commands import Rejection
from allotd.state.pool import Pool


class Acknowledged(Enum):
    YES = True


ACKNOWLEDGED: Final = Acknowledged.YES

# None: it was applied, and other events will answer it if any are owed.
Verdict = Rejection | Acknowledged | None


def duplicate(pool: Pool, taken: str, id: str) -> Rejection:
    """A job that merely clashes with another's id has not run, and its `state` must not say that it has."""
    if taken != id:
        return Rejection("INVALID", f"the id {taken!r}, which one of its tasks would have, is taken", id)
    return Rejection("DUPLICATE_ID", f"the id {taken!r} is taken", id, pool.state_of(taken))


def unknown(kind: str, id: str) -> Rejection:
    return Rejection("UNKNOWN_ID", f"no {kind} has the id {id!r}", id)


def too_many(what: str, limit: int, id: str | None) -> Rejection:
    return Rejection("TOO_LARGE", f"the limit on {what} is {limit}", id)
