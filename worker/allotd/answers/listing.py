"""Lists of live tasks, and of attempts that are stopping."""

from typing import Literal

from msgspec import Struct

from allotd.messages.codes import WaitReason
from allotd.messages.events import Number

LiveState = Literal["waiting", "running"]


class Selection(Struct, frozen=True):
    """Every field that is set must hold."""

    group: str | None = None  # with its subgroups
    state: LiveState | Literal["stopping"] | None = None
    host: str | None = None
    reason: WaitReason | None = None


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


class StoppingAttempt(Struct, omit_defaults=True):
    """It was told to stop, and is not known to have gone."""

    id: str
    attempt: int
    group: str
    host: str
    until: float  # when its grace ends
    job: str | None = None
