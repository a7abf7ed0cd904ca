"""Messages after they have been checked: defaults filled in, amounts as exact integers.

The journal stores these, so recovery never validates a message again. They are stored as arrays:
a new field goes last and has a default. Amounts are bytes for memory and disk, else thousandths.
`meta`, `result` and `nonce` are JSON text on one line, and empty when absent.
"""

from msgspec import Struct

from allotd.messages.codes import HostState, RejectReason, Restart, RuleKind, Strategy, WorkState
from allotd.messages.events import Used

DEFAULT_GRACE_SECONDS = 10.0
DEFAULT_LEASE_SECONDS = 30  # that the stock executors ask for
DEFAULT_BOOT_TIMEOUT_SECONDS = 900.0
TENANTS_GROUP = ""  # in a tenant's submission that names no group, until admission fills that in

# Sorted by name. A request's has no zeros.
Amounts = tuple[tuple[str, int], ...]


class Value(Struct, frozen=True, array_like=True, gc=False):
    """A part of a command. Equal values mean the same, however they were spelt."""


class Match(Value, frozen=True):
    """What one label must be. Every field that is set must hold."""

    label: str
    any_of: tuple[str, ...] | None = None
    none_of: tuple[str, ...] = ()
    low: float | str | None = None  # text is a version
    high: float | str | None = None
    exists: bool | None = None


class Rule(Value, frozen=True):
    kind: RuleKind
    name: str = ""  # empty: it covers only its own job or task
    level: str = "host"
    soft: bool = False
    max: int = 1


class Request(Value, frozen=True, cache_hash=True):
    """What one task asks of a host. Tasks with equal requests have the same shape."""

    resources: Amounts
    require: tuple[Match, ...] = ()  # sorted by label, as is `prefer`
    prefer: tuple[Match, ...] = ()
    tolerate: tuple[str, ...] = ()  # sorted
    rules: tuple[Rule, ...] = ()  # no two with the same kind, name and level
    numa: int = 0
    ports: int = 0


class ArrayTerms(Value, frozen=True):
    size: int | None = None  # how many tasks it is to have in all
    at_once: int | None = None


class Terms(Value, frozen=True, cache_hash=True):
    """How a task, or a job as a whole, is treated while it waits and runs."""

    priority: int = 0
    preemptible: bool = False
    timeout: float | None = None
    max_attempts: int | None = None
    strategy: Strategy | None = None
    time_limit: float | None = None
    grace: float | None = None
    after: tuple[str, ...] = ()  # sorted
    after_any: tuple[str, ...] = ()  # sorted, and none of them in `after`
    retries: int | None = None
    retry_delay: float | None = None
    tenant: str | None = None  # whose work it is
    array: ArrayTerms | None = None  # of a task that is in one

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.after + self.after_any


class Using(Value, frozen=True):
    """The devices, cells and ports of an adopted task. What is None is chosen for it."""

    gpus: tuple[int, ...] | None = None
    numa: tuple[int, ...] | None = None
    ports: tuple[int, ...] | None = None


class Part(Value, frozen=True):
    name: str
    count: int
    request: Request
    meta: bytes = b""


class Machine(Value, frozen=True):
    """What an executor says of its host. Capacities, the cells' too, include overcommit."""

    resources: Amounts
    labels: tuple[tuple[str, str], ...] = ()  # sorted, and without `host`
    cells: tuple[tuple[int, int], ...] = ()  # cpu and memory of each
    ports: tuple[tuple[int, int], ...] = ()  # inclusive, sorted and disjoint
    cost: int = 1000  # thousandths
    lease: float | None = None
    has_cost: bool = False  # it was given one, so its use is billed


class Change(Struct, array_like=True, gc=False):
    """Something that changes a pool: an accepted message, or a decision."""


class SubmitTask(Change, tag="submit"):
    id: str
    group: str
    request: Request
    terms: Terms
    meta: bytes = b""
    ack: bool = False
    traceparent: str | None = None


class AdoptTask(Change, tag="adopt"):
    task: SubmitTask
    host: str
    using: Using


class FinishTask(Change, tag="finish"):
    id: str
    attempt: int = 1
    result: bytes = b""
    failed: bool = False
    host_fault: bool = False
    may_still_run: bool = False  # a tenant says that it has ended, and its executor has not
    used: Used | None = None
    unsuited: bool = False  # the host is sound, but lacks something that this task needs


class StoppedTask(Change, tag="stopped"):
    id: str
    attempt: int
    succeeded: bool = False
    result: bytes = b""
    used: Used | None = None


class PreparingTask(Change, tag="preparing"):
    id: str
    attempt: int


class RunningTask(Change, tag="running"):
    id: str
    attempt: int


class CancelTask(Change, tag="cancel"):
    id: str


class UpdateTask(Change, tag="update-task"):
    """None leaves a field as it is."""

    id: str
    priority: int | None
    time_limit: float | None = None


class UpdateJob(Change, tag="update-job"):
    id: str
    priority: int | None
    time_limit: float | None = None


class SubmitJob(Change, tag="job"):
    id: str
    group: str
    parts: tuple[Part, ...]  # distinct names, and at least one task in all
    terms: Terms
    restart: Restart = "task"
    ack: bool = False
    traceparent: str | None = None


class ResizeJob(Change, tag="resize"):
    id: str
    name: str
    count: int
    ack: bool = False


class CancelJob(Change, tag="cancel-job"):
    id: str


class UpdateHost(Change, tag="update-host"):
    """The operator's fields. None leaves one as it is."""

    id: str
    state: HostState | None = None
    taints: tuple[str, ...] | None = None  # sorted
    reserved_for: str | None = None
    down_at: float | None = None  # only with the state `draining`; any other change of state clears it
    bad_gpus: tuple[int, ...] | None = None  # sorted


class SetHost(Change, tag="host"):
    id: str
    machine: Machine
    update: UpdateHost
    fault: str = ""


class RemoveHost(Change, tag="remove-host"):
    id: str


class Heartbeat(Change, tag="heartbeat"):
    id: str
    fault: str = ""  # why the host can take no work


class SyncHost(Change, tag="sync"):
    id: str
    nonce: bytes = b""
    executor: str | None = None  # the other fields need it
    address: str | None = None
    keeps: tuple[tuple[str, int], ...] = ()  # ids and attempts
    leaving: bool = False
    confirms_limits: bool = False  # it answers `task.overdue`
    keeps_tenants_apart: bool = False  # it runs a tenant's task only as the tenant's user


class SetQuota(Change, tag="quota"):
    """`tasks`, in `max` and `guaranteed`, is in thousandths like any other count."""

    group: str
    max: Amounts = ()
    guaranteed: Amounts = ()
    tier: int = 0
    weight: int = 1000  # thousandths, at least 1
    max_waiting: int | None = None
    time_limit: float | None = None
    grace: float | None = None


class DeleteQuota(Change, tag="delete-quota"):
    group: str


class SetPolicy(Change, tag="policy"):
    """None leaves a field as it is."""

    strategy: Strategy | None = None  # never `cheapest`
    weights: Amounts | None = None  # thousandths, none below 0
    spares: int | None = None
    hold_after: float | None = None  # above 0
    max_waiting: int | None = None
    half_life: float | None = None
    move_gap: float | None = None


class Tenant(Value, frozen=True):
    id: str
    group: str  # it may use this group and its subgroups
    user: str | None = None


class SetTenant(Change, tag="tenant"):
    tenant: Tenant


class DeleteTenant(Change, tag="delete-tenant"):
    id: str


class Template(Value, frozen=True, cache_hash=True):
    """A kind of host that can be rented."""

    id: str
    machine: Machine  # its cost is for an hour
    taints: tuple[str, ...] = ()  # sorted
    reserved_for: str = ""
    max: int = 0
    min: int = 0
    idle: float | None = None
    boot_timeout: float = DEFAULT_BOOT_TIMEOUT_SECONDS
    meta: bytes = b""


class SetTemplate(Change, tag="template"):
    template: Template


class DeleteTemplate(Change, tag="delete-template"):
    id: str


ConfigCommand = SetQuota | DeleteQuota | SetPolicy | SetTenant | DeleteTenant | SetTemplate | DeleteTemplate


class ChangeConfig(Change, tag="config"):
    """The journal has only its parts. Those that set come before those that delete."""

    parts: tuple[ConfigCommand, ...]


class HostStopped(Change, tag="host-stopped"):
    id: str
    unwanted_at: float | None = None


class HostUnavailable(Change, tag="unavailable"):
    id: str


class Question(Change, tag="question"):
    """A tenant's question, which changes nothing and which the engine passes over."""

    body: bytes  # the whole message


class Rejection(Struct, gc=False):
    """The verdict on a message that changes nothing."""

    reason: RejectReason
    message: str
    id: str | None = None
    state: WorkState | None = None
    same: bool | None = None


Command = (
    SubmitTask
    | AdoptTask
    | FinishTask
    | StoppedTask
    | PreparingTask
    | RunningTask
    | CancelTask
    | UpdateTask
    | UpdateJob
    | SubmitJob
    | ResizeJob
    | CancelJob
    | UpdateHost
    | SetHost
    | RemoveHost
    | Heartbeat
    | SyncHost
    | ConfigCommand
    | ChangeConfig
    | SetTemplate
    | DeleteTemplate
    | HostUnavailable
    | HostStopped
    | Question
)
