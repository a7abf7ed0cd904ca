"""Messages as they are written. `null` means absent, and any other unknown field is an error.

These types fix each message's form. Ranges and lengths are noted here for the schemas only: the decoder
enforces them itself, so that a rejection can give the field, the value and the limit.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from msgspec import Meta, Raw, Struct, field

from allotd.messages import limits
from allotd.messages.codes import HostState, Restart, RuleKind, Strategy, Topic


def _noted(**keywords: Any) -> Meta:
    return Meta(extra_json_schema=keywords)


QUANTITY_PATTERN = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]+))? ?([numkKMGTPE]|[KMGTPE]i)?B?$"
TENANT_PATTERN = f"[A-Za-z0-9_-]{{1,{limits.TENANT_ID_BYTES}}}"
TRACEPARENT_PATTERN = "[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"  # W3C Trace Context

Id = Annotated[str, _noted(minLength=1, maxLength=limits.ID_BYTES)]
JobId = Annotated[str, _noted(minLength=1, maxLength=limits.PREFIX_BYTES + limits.ID_BYTES)]
TaskId = Annotated[str, _noted(minLength=1, maxLength=limits.PREFIX_BYTES + limits.JOB_TASK_ID_BYTES)]
TemplateId = Annotated[str, _noted(minLength=1, maxLength=limits.TEMPLATE_ID_BYTES)]
TenantId = Annotated[str, _noted(pattern=f"^{TENANT_PATTERN}$")]
Traceparent = Annotated[str, _noted(pattern=f"^{TRACEPARENT_PATTERN}$")]
Name = Annotated[str, _noted(minLength=1, maxLength=limits.NAME_BYTES)]
Count = Annotated[int, _noted(minimum=0)]
Ordinal = Annotated[int, _noted(minimum=1, maximum=limits.PRIORITY)]
Rank = Annotated[int, _noted(minimum=-limits.PRIORITY, maximum=limits.PRIORITY)]
Port = Annotated[int, _noted(minimum=1, maximum=65535)]
Number = Annotated[int | float, _noted(minimum=0)]
Positive = Annotated[int | float, _noted(exclusiveMinimum=0)]
Quantity = Annotated[int | float | str, _noted(minimum=0, pattern=QUANTITY_PATTERN)]
Resources = dict[str, Quantity | None]
Text = str | bool | int | float  # numbers and booleans are read as their text

# Any JSON. A client may put any value in such a field; the decoder leaves it as bytes.
if TYPE_CHECKING:
    Opaque = Any
else:
    Opaque = Raw


class Fields(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Message(Fields, tag_field="type"):
    pass


class Condition(Fields):
    """What a label must be. Every field that is given must hold. Text in `min` or `max` is a version."""

    not_: Text | list[Text] | None = field(default=None, name="not")
    min: int | float | str | None = None
    max: int | float | str | None = None
    exists: bool | None = None


Matches = dict[str, Text | list[Text] | Condition | None]


class Rule(Fields):
    """Where tasks go in relation to each other. `max` is for diversity and balance."""

    kind: RuleKind
    name: Name | None = None
    level: Name | None = None
    soft: bool | None = None
    max: Ordinal | None = None


class Part(Fields):
    """Like tasks in a job."""

    name: Name
    resources: Resources
    count: Count | None = None
    require: Matches | None = None
    prefer: Matches | None = None
    tolerate: list[Name] | None = None
    rules: list[Rule] | None = None
    numa: Count | None = None
    ports: Count | None = None
    meta: Opaque = None


class Array(Fields):
    """Makes a task with the id <array>/<index> one of that array's. All of its tasks give the same."""

    size: Ordinal | None = None
    at_once: Ordinal | None = None


class TaskSubmit(Message, tag="task.submit"):
    """Place a task."""

    id: Id
    resources: Resources
    group: Name | None = None
    priority: Rank | None = None
    preemptible: bool | None = None
    timeout: Number | None = None
    max_attempts: Ordinal | None = None
    strategy: Literal["pack", "spread"] | None = None
    require: Matches | None = None
    prefer: Matches | None = None
    tolerate: list[Name] | None = None
    rules: list[Rule] | None = None
    numa: Count | None = None
    ports: Count | None = None
    meta: Opaque = None
    time_limit: Positive | None = None
    grace: Number | None = None
    after: list[TaskId] | None = None
    ack: bool | None = None
    retries: Count | None = None
    retry_delay: Number | None = None
    after_any: list[TaskId] | None = None
    traceparent: Traceparent | None = None
    array: Array | None = None


class Using(Fields):
    """The devices, NUMA cells and ports that an adopted task has."""

    gpus: list[Count] | None = None
    numa: list[Count] | None = None
    ports: list[Port] | None = None


class TaskAdopt(TaskSubmit, tag="task.adopt", kw_only=True):
    """Record a task that already runs on a host."""

    host: Id
    using: Using | None = None


class Used(Fields):
    """What an attempt really used: time on a cpu, the most memory at once in bytes, and a directory of its host."""

    cpu_seconds: Number | None = None
    peak_memory: Count | None = None
    directory: Annotated[str, _noted(minLength=1, maxLength=limits.PATH_BYTES)] | None = None


class TaskFinish(Message, tag="task.finish"):
    """An attempt has ended by itself, and frees what it had. `host_fault` may be given on the hosts topic only."""

    id: TaskId
    attempt: Ordinal | None = None
    result: Opaque = None
    failed: bool | None = None
    host_fault: bool | None = None
    used: Used | None = None
    unsuited: bool | None = None


class TaskStopped(Message, tag="task.stopped"):
    """An attempt that was told to stop has gone. With `succeeded`, it had ended well before the order came."""

    id: TaskId
    attempt: Ordinal | None = None
    succeeded: bool | None = None
    result: Opaque = None
    used: Used | None = None


class TaskPreparing(Message, tag="task.preparing"):
    """An attempt cannot begin yet. Its time limit and its use wait for `task.running`, for at most one lease."""

    id: TaskId
    attempt: Ordinal | None = None


class TaskRunning(Message, tag="task.running"):
    """An attempt is running now. It ends `task.preparing`, and answers `task.overdue`."""

    id: TaskId
    attempt: Ordinal | None = None


class TaskCancel(Message, tag="task.cancel"):
    """End a waiting or running task, or all the tasks of an array."""

    id: TaskId


class TaskUpdate(Message, tag="task.update"):
    """Change the priority or the time limit of a waiting or running task."""

    id: TaskId
    priority: Rank | None = None
    time_limit: Positive | None = None


class JobSubmit(Message, tag="job.submit"):
    """Place all of these tasks in one round, or none."""

    id: Id
    tasks: list[Part]
    group: Name | None = None
    priority: Rank | None = None
    preemptible: bool | None = None
    timeout: Number | None = None
    max_attempts: Ordinal | None = None
    strategy: Strategy | None = None
    restart: Restart | None = None
    time_limit: Positive | None = None
    grace: Number | None = None
    after: list[TaskId] | None = None
    ack: bool | None = None
    retries: Count | None = None
    retry_delay: Number | None = None
    after_any: list[TaskId] | None = None
    traceparent: Traceparent | None = None


class JobResize(Message, tag="job.resize"):
    """Change how many tasks of one name a job has."""

    id: JobId
    name: Name
    count: Count
    ack: bool | None = None


class JobUpdate(Message, tag="job.update"):
    """Change the priority or the time limit of a waiting or running job."""

    id: JobId
    priority: Rank | None = None
    time_limit: Positive | None = None


class JobCancel(Message, tag="job.cancel"):
    """End a waiting or running job."""

    id: JobId


class Cell(Fields):
    """A NUMA cell."""

    cpu: Quantity | None = None
    memory: Quantity | None = None


class HostSet(Message, tag="host.set"):
    """Add a host, or replace its description. The operator's fields that are absent stay as they are."""

    id: Id
    resources: Resources
    labels: dict[str, Text | None] | None = None
    overcommit: dict[str, Positive | None] | None = None
    numa: list[Cell] | None = None
    ports: list[tuple[Port, Port]] | None = None
    cost: Number | None = None
    lease: Positive | None = None
    state: HostState | None = None
    taints: list[Name] | None = None
    reserved_for: str | None = None
    bad_gpus: list[Count] | None = None
    fault: Name | None = None


class HostUpdate(Message, tag="host.update"):
    """Change the operator's fields of a host. `[]` and `""` clear."""

    id: Id
    state: HostState | None = None
    taints: list[Name] | None = None
    reserved_for: str | None = None
    bad_gpus: list[Count] | None = None
    down_at: Number | None = None


class HostRemove(Message, tag="host.remove"):
    """Evict a host's tasks and forget it."""

    id: Id


class HostHeartbeat(Message, tag="host.heartbeat"):
    """Renew a host's lease. While it names a `fault`, the host takes no work."""

    id: Id
    fault: Name | None = None


class HostSync(Message, tag="host.sync"):
    """Ask what a host should be running. `host.tasks` answers. With `executor`, take the host over or leave it."""

    id: Id
    nonce: Opaque = None
    executor: Name | None = None
    address: Name | None = None
    keeps: dict[str, Ordinal] | None = None
    leaving: bool | None = None
    confirms_limits: bool | None = None
    keeps_tenants_apart: bool | None = None


class HostUnavailable(Message, tag="host.unavailable"):
    """The machine for a `host.wanted` cannot be had. It is ignored once the host has registered."""

    id: Id


class HostStopped(Message, tag="host.stopped"):
    """The machine of a `host.unwanted` has been stopped. With that event's `time`, it answers no later one."""

    id: Id
    unwanted_at: Number | None = None


class TemplateSet(Message, tag="template.set"):
    """Add a kind of host that can be rented, or replace its description. `cost` is for an hour."""

    id: TemplateId
    resources: Resources
    max: Count
    min: Count | None = None
    labels: dict[str, Text | None] | None = None
    overcommit: dict[str, Positive | None] | None = None
    numa: list[Cell] | None = None
    ports: list[tuple[Port, Port]] | None = None
    cost: Number | None = None
    lease: Positive | None = None
    taints: list[Name] | None = None
    reserved_for: str | None = None
    idle: Number | None = None
    boot_timeout: Positive | None = None
    meta: Opaque = None


class TemplateDelete(Message, tag="template.delete"):
    """Rent no more hosts of this kind. Those that there are take no new work, and are given back once empty."""

    id: TemplateId


class QuotaSet(Message, tag="quota.set"):
    """Replace a group's quota. A last level of `*` is for each group at that level without one."""

    group: Name
    max: Resources | None = None
    guaranteed: Resources | None = None
    tier: Rank | None = None
    weight: Positive | None = None
    max_waiting: Count | None = None
    time_limit: Positive | None = None
    grace: Number | None = None


class QuotaDelete(Message, tag="quota.delete"):
    """Remove a group's quota."""

    group: Name


class PolicySet(Message, tag="policy.set"):
    """Change the named fields of the pool's policy."""

    strategy: Literal["pack", "spread"] | None = None
    weights: dict[str, Number | None] | None = None
    spares: Count | None = None
    hold_after: Positive | None = None
    max_waiting: Count | None = None
    half_life: Number | None = None
    move_gap: Number | None = None


class TenantSet(Message, tag="tenant.set"):
    """Add a tenant, or replace its description. `group` is its id unless given; `user` is whom its tasks run as."""

    id: TenantId
    group: Name | None = None
    user: Name | None = None


class TenantDelete(Message, tag="tenant.delete"):
    """Stop reading a tenant's topic. Its live work goes on."""

    id: TenantId


ConfigMessage = QuotaSet | QuotaDelete | PolicySet | TenantSet | TenantDelete | TemplateSet | TemplateDelete


class ConfigChange(Message, tag="config.change"):
    """Apply all of these messages at once, or none. No two may be about the same thing."""

    messages: list[ConfigMessage]


class Question(Struct, tag_field="type", tag="question", gc=False):
    """A tenant asks on its tasks topic. The other fields are for whoever answers to read."""


TasksMessage = TaskSubmit | TaskFinish | TaskCancel | TaskUpdate | JobSubmit | JobResize | JobUpdate | JobCancel
QuotasMessage = ConfigMessage | ConfigChange
Report = TaskFinish | TaskStopped | TaskPreparing | TaskRunning  # what an executor says of an attempt
ProvisionersReport = HostUnavailable | HostStopped
HostsMessage = HostSet | HostUpdate | HostRemove | HostHeartbeat | HostSync | ProvisionersReport | TaskAdopt | Report

CARRIED: dict[Topic, tuple[type[Message], ...]] = {
    "tasks": get_args(TasksMessage),
    "quotas": get_args(QuotasMessage),
    "hosts": get_args(HostsMessage),
}


def type_of(form: type[Struct]) -> str:
    """The `type` that messages or events of this class are written with."""
    return str(form.__struct_config__.tag)


FORMS = {type_of(form): form for forms in CARRIED.values() for form in forms}
_TOPICS = {type_of(form): topic for topic, forms in reversed(CARRIED.items()) for form in forms}


def topic_of(message_type: str, *, blames_host: bool = False) -> Topic | None:
    """Where to send it. `task.finish` may go to either `tasks` or `hosts`, but only `hosts` takes a `host_fault`."""
    return "hosts" if blames_host else _TOPICS.get(message_type)
