"""The moments in the life of a task or job."""

from typing import Literal

from msgspec import Struct

from allotd.answers.ended import EndedWork

What = Literal[
    "sent", "submitted", "rejected", "resized", "updated", "pending", "held", "hold_ended", "assigned", "evicted",
    "released", "failed", "barred", "postponed", "began", "overdue", "stopped",
]  # fmt: skip


class Moment(Struct, omit_defaults=True):
    time: float
    round: int
    what: What
    id: str  # the task or job that it happened to
    host: str | None = None
    reason: str | None = None
    by: str | None = None
    detail: str | None = None


class Past(Struct):
    moments: list[Moment]
    ending: Moment | None  # the one at which the work ended, if it has and that was seen
    earlier: str | None  # why moments may be missing before the first
    ended: EndedWork | None = None  # if it was found on the way


def held_quota(path: str) -> str:
    return f"the quota of {path}"
