"""Lists of live tasks, and of attempts that are stopping."""

from typing import Literal

from msgspec import Struct

from allotd.messages.codes import WaitReason
from allotd.messages.events import Number

LiveState = Literal["waiting", "running"]
WorkKind = Literal["task", "job", "array"]


def is_within(path: str, group: str) -> bool:
    return path == group or path.startswith(group + "/")


class ListedTask(Struct, omit_defaults=True, gc=False):
    id: str
    group: str
    state: LiveState
    since: float  # when it began to wait, or to run
    resources: dict[str, Number]
    priority: int
    preemptible: bool
    attempt: int  # 0 if it has never run
    job: str | None = None
    host: str | None = None
    reason: WaitReason | None = None
    begins_after: str | None = None  # what it waits for on its host, if it has not begun
    overdue: bool = False  # it is at its time limit, and its executor has yet to say whether it still runs
    stays_because: str | None = None  # on a draining host; for the first few of a list of one host
    tenant: str | None = None  # whose it is, for an operator
    address: str | None = None  # its host's, if the executor has given one
    ports: tuple[int, ...] = ()
    tasks: int = 1  # of a job that is listed as one, and then the rest is of the first of them


class StoppingAttempt(Struct, omit_defaults=True):
    """It was told to stop, and is not known to have gone."""

    id: str
    attempt: int
    group: str
    host: str
    until: float  # when its grace ends
    job: str | None = None


class Listing(Struct):
    work: list[ListedTask]  # by group; in each the running tasks, and then the waiting ones in the order of its queue
    stopping: list[StoppingAttempt]
    more: bool = False  # others match too, and were left out
    host_is_known: bool = True


class Known(Struct, omit_defaults=True):
    """What a pool has under an id."""

    ended: bool
    kind: WorkKind | None = None  # a pool keeps only the id of a task or job that has ended
    job: str | None = None
    outcome: str | None = None  # FINISHED, FAILED or CANCELLED, if it has ended and that is known


class Submission(Struct, array_like=True, gc=False):
    id: str
    kind: WorkKind


class Submissions(Struct):
    """In the order in which to cancel them: waiting work first, and then the newest.

    Otherwise work would start in the room that the rest leaves, or fail because what it is `after` has gone.
    """

    work: list[Submission]
    more: bool = False  # others were left out
