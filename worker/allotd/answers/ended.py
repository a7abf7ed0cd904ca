"""Work that has ended, and its attempts. A field is None if it does not apply, or is no longer known."""

import shlex
from typing import Any, Literal

from msgspec import Raw, Struct, json

from allotd.messages.events import Number, Used

EndedState = Literal["finished", "failed", "cancelled"]


class Wanted(Struct, frozen=True):
    """Every field that is set must hold."""

    state: EndedState | Literal["ended"] = "ended"
    since: float | None = None  # it ended then or later
    ids: frozenset[str] = frozenset()  # each names that work, and the tasks of a job or an array
    group: str | None = None  # with its subgroups
    host: str | None = None  # of any of its attempts
    reason: str | None = None
    find: str | None = None  # part of its id, its cause or its command, in any case


class EndedAttempt(Struct, gc=False):
    host: str
    ended: float
    reason: str  # such as FINISHED, FAILED, TIME_LIMIT or PREEMPTED
    result: Any = None
    used: Used | None = None
    attempt: int | None = None
    started: float | None = None  # when it was assigned
    time_limit: Number | None = None


class EndedWork(Struct):
    """A task, or a job. `result`, `exit`, `host` and `used` are those of a task's last attempt."""

    id: str
    kind: Literal["task", "job"]
    state: EndedState
    reason: str
    ended: float
    group: str | None = None
    job: str | None = None
    queued: float | None = None  # when it began to wait for a host: once it was sent, and its dependencies were met
    started: float | None = None  # when it was first assigned
    result: Any = None
    exit: int | None = None
    cause: str | None = None  # in words, of a failure
    host: str | None = None
    resources: dict[str, Number] | None = None  # that it asked for
    used: Used | None = None
    command: Any = None
    tenant: str | None = None  # whose it is, for an operator
    attempts: list[EndedAttempt] = []  # the first first


class EndedListing(Struct):
    work: list[EndedWork]  # in the order in which they ended
    complete: bool = True  # False if events that might have added to the list are gone
    kept_from: float | None = None  # if so, the time of the oldest that is left


def exit_status(result: Any) -> int | None:
    """As the agent reports it. Another executor's result may be any JSON."""
    status = result.get("exit") if isinstance(result, dict) else None
    return status if type(status) is int else None


def error_in(result: Any) -> str | None:
    error = result.get("error") if isinstance(result, dict) else None
    return error if isinstance(error, str) else None


def cause_in(result: Any) -> str | None:
    """What a result says went wrong."""
    status = exit_status(result)
    return error_in(result) or (f"it exited with status {status}" if status else None)


def command_text(command: Any) -> str | None:
    """A task's `meta.command`, as it would be typed."""
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        return shlex.join(command)
    return command if isinstance(command, str) else None


def decoded(opaque: Any) -> Any:
    """The engine's own events hold such fields as text."""
    return json.decode(opaque) if isinstance(opaque, Raw) else opaque


def command_in(meta: Any) -> Any:
    fields = decoded(meta)
    return fields.get("command") if isinstance(fields, dict) else None
