"""What the worker publishes. Consumers ignore the types and fields that they do not know."""

from typing import Any, Literal

from msgspec import DecodeError, Struct, json

from allotd.messages.codes import (
    EvictReason,
    FailReason,
    RejectReason,
    ReleaseReason,
    UnwantedReason,
    WaitReason,
    WorkState,
)

# Any JSON. The worker fills these fields with msgspec.Raw, so that they come back untouched.
Opaque = Any
Number = int | float


class Source(Struct, omit_defaults=True, gc=False):
    """Where a message was read: a topic, partition and offset, or a file and line."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    file: str | None = None
    line: int | None = None


class QuotaLimit(Struct, gc=False):
    """A limit that is in the way."""

    group: str
    resource: str
    asked: Number
    used: Number
    limit: Number


class HostTally(Struct, gc=False):
    """Hosts by what stops them; `only` counts those that one cause alone stops."""

    total: int
    blocked: dict[str, int]
    only: dict[str, int]


class Gang(Struct, omit_defaults=True, gc=False):
    """A task's place among its job's tasks, and where the first of them listens."""

    rank: int
    size: int
    address: str | None = None
    port: int | None = None


class Used(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an attempt really used, as its executor measured it. Memory is in bytes."""

    cpu_seconds: Number | None = None
    peak_memory: int | None = None
    directory: str | None = None  # on its host


class _Attributed(Struct, kw_only=True, gc=False):
    """These come last in every event."""

    tenant: str | None = None  # whose work or message it is about
    traceparent: str | None = None  # of the work's submission


class Event(_Attributed, tag_field="type", omit_defaults=True):
    seq: int
    round: int
    time: float


class TaskAssigned(Event, tag="task.assigned"):
    """Start this task on this host."""

    id: str
    group: str
    host: str
    attempt: int
    resources: dict[str, Number]
    job: str | None = None
    gpus: tuple[int, ...] | None = None
    numa: tuple[int, ...] | None = None
    ports: tuple[int, ...] | None = None
    meta: Opaque = None
    time_limit: Number | None = None
    grace: Number | None = None
    start_after: float | None = None
    gang: Gang | None = None
    user: str | None = None  # the account that a tenant's task must run as
    waited: float | None = None  # seconds in the queue, before a first attempt
    index: int | None = None  # of a task in an array


class TaskReady(Event, tag="task.ready"):
    """What this attempt was to start after has gone, so it need not wait for its `start_after`."""

    id: str
    host: str
    attempt: int
    group: str


class TaskOverdue(Event, tag="task.overdue"):
    """This attempt has reached its time limit, unless it has ended. Its executor is to say which."""

    id: str
    host: str
    attempt: int
    group: str
    time_limit: float


class JobAssigned(Event, tag="job.assigned"):
    """Where a job's tasks run. Lists too long for one record go on in the next event, after `more`."""

    id: str
    group: str
    hosts: dict[str, list[str | None]]
    more: bool = False


class TaskPending(Event, tag="task.pending"):
    """Why a task waits."""

    id: str
    group: str
    reason: WaitReason
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None
    job: str | None = None


class JobPending(Event, tag="job.pending"):
    """Why a job, or the tasks that a resize added, wait."""

    id: str
    group: str
    reason: WaitReason
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None


class TaskFailed(Event, tag="task.failed"):
    """A task has failed. Final."""

    id: str
    group: str
    reason: FailReason
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None
    result: Opaque = None
    resources: dict[str, Number] | None = None  # only if it never ran, and so had no `task.assigned`
    waited: float | None = None  # likewise


class JobFailed(Event, tag="job.failed"):
    """A job has failed. Final, for all of its tasks."""

    id: str
    group: str
    reason: FailReason
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None
    result: Opaque = None
    waited: float | None = None  # seconds in the queue, only if it never ran


class TaskEvicted(Event, tag="task.evicted"):
    """Stop this attempt. The task waits again, unless it is out of attempts."""

    id: str
    host: str
    attempt: int
    reason: EvictReason
    by: str | None = None
    group: str | None = None
    result: Opaque = None
    by_tenant: str | None = None  # whose work `by` is
    used: Used | None = None


class TaskReleased(Event, tag="task.released"):
    """A task has ended; stop it if it runs. Final."""

    id: str
    reason: ReleaseReason
    host: str | None = None
    result: Opaque = None
    group: str | None = None
    used: Used | None = None
    resources: dict[str, Number] | None = None  # only if it never ran, and so had no `task.assigned`
    waited: float | None = None  # likewise


class TaskMeasured(Event, tag="task.measured"):
    """What an attempt that was told to stop had used when it went. This may follow the task's final event."""

    id: str
    attempt: int
    used: Used


class JobReleased(Event, tag="job.released"):
    """A job's last task has been released."""

    id: str
    reason: Literal["FINISHED", "CANCELLED"] | None = None


class ArrayEnded(Event, tag="array.ended"):
    """All of an array's tasks have ended, so many in each way. It has finished only if all of them have."""

    id: str
    group: str
    reason: Literal["FINISHED", "FAILED", "CANCELLED"]
    finished: int
    failed: int
    cancelled: int


class HostTasks(Event, tag="host.tasks"):
    """The answer to `host.sync`: what the host should be running as of this event."""

    id: str
    tasks: list[TaskAssigned]
    nonce: Opaque = None
    more: bool = False
    executor: str | None = None


class HostWanted(Event, tag="host.wanted"):
    """Start a machine whose executor registers with this id, which is never used again."""

    id: str
    template: str
    meta: Opaque = None


class HostUnwanted(Event, tag="host.unwanted"):
    """Stop that machine. The pool has forgotten the host."""

    id: str
    template: str
    reason: UnwantedReason
    meta: Opaque = None


class MessageApplied(Event, tag="message.applied"):
    """A quota, policy, tenant, template, host or update message is in force."""

    source: Source


class MessageRejected(Event, tag="message.rejected"):
    """A message was refused, and changed nothing."""

    reason: RejectReason
    message: str
    source: Source
    id: str | None = None
    state: WorkState | None = None
    same: bool | None = None
    of_task: bool = False  # on the hosts topic: `id` is a task's, not a host's


AnyEvent = (
    TaskAssigned
    | TaskReady
    | TaskOverdue
    | JobAssigned
    | TaskPending
    | JobPending
    | TaskFailed
    | JobFailed
    | TaskEvicted
    | TaskReleased
    | TaskMeasured
    | JobReleased
    | ArrayEnded
    | HostTasks
    | HostWanted
    | HostUnwanted
    | MessageApplied
    | MessageRejected
)


class _Numbered(Struct):
    seq: int


_read_numbered = json.Decoder(_Numbered).decode


def seq_of(value: bytes) -> int:
    """The `seq` of a record on the events topic; 0 if no worker wrote it."""
    try:
        return _read_numbered(value).seq
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return 0
