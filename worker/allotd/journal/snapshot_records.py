"""The stored form of a snapshot's parts: MessagePack arrays, so a new field goes last and has a default."""

from msgspec import Struct, field

from allotd.messages.codes import HostState, Restart, UnwantedReason, WaitReason
from allotd.messages.commands import ArrayTerms, Machine, Part, Request, SetQuota, Template, Tenant, Terms
from allotd.state.arrays import Tally
from allotd.state.changes import Seat
from allotd.state.claim import Claim
from allotd.state.forgotten import Forgotten
from allotd.state.hold_history import HoldHistory, Rest
from allotd.state.hosts import Suspicion
from allotd.state.policy import Policy
from allotd.state.recent import Mishap
from allotd.state.rentals import Setback, Supply
from allotd.state.run_times import RunTimes
from allotd.state.stops import Stopping
from allotd.state.streaks import Kind
from allotd.state.work import FailedTask, Failures, Postponement, State


class Record(Struct, array_like=True, gc=False):
    pass


class HostRecord(Record):
    id: str
    machine: Machine
    state: HostState
    taints: tuple[str, ...]
    reserved_for: str
    lapsed: bool
    expires: float | None
    silent: bool = False
    lapses: int = 0
    lapsed_at: float = 0.0
    probation_ends: float | None = None
    draining_since: float = 0.0
    down_at: float | None = None
    bad_gpus: tuple[int, ...] = ()
    executor: str | None = None
    address: str | None = None
    left: bool = False
    confirms_limits: bool = False
    fault: str = ""
    awaits_executor: bool = False
    failing_kind: int = 0
    doubt_ends: float | None = None
    suspicions: tuple[Suspicion, ...] = ()
    keeps_tenants_apart: bool = False
    is_rented: bool = False
    down_since: float | None = None


class JobRecord(Record):
    id: str
    group: str
    terms: Terms
    restart: Restart
    parts: tuple[Part, ...]
    arrival: int
    since: float
    members: list[str]
    gang: list[str]
    retired: dict[str, int]
    reason: WaitReason | None
    displaced: bool
    has_run: bool
    state: State | None = None  # format 1 has none
    blockers: tuple[str, ...] = ()
    pause: float = 0.0
    delay: float = 0.0
    fingerprint: int = 0
    failure: FailedTask | None = None
    cancelled: bool = False
    shrunk_at: float | None = None
    mending: bool = False
    traceparent: str | None = None
    deferred: tuple[str, ...] = ()
    arrived: float = 0.0


class TaskRecord(Record):
    """Of formats 1 and 2."""

    id: str
    group: str
    request: Request
    terms: Terms
    meta: bytes
    arrival: int
    since: float
    job: str | None
    host: str | None
    attempt: int
    seat: Seat | None
    started: int
    last_host: str | None
    reason: WaitReason | None
    displaced: bool
    state: State | None = None  # format 1 has none
    time_limit: float | None = None
    start_after: float | None = None
    shuns_last_host: bool = False
    excused: int = 0
    blockers: tuple[str, ...] = ()
    pause: float = 0.0
    delay: float = 0.0
    fingerprint: int = 0
    backfilled: bool = False
    had_hold: bool = False
    moved: bool = False


class AccountRecord(Record):
    """Each pair is for the group with its subgroups, and for its own tasks."""

    path: str
    settled_at: tuple[float, float]
    remembered: tuple[dict[str, float], dict[str, float]]
    spent: dict[str, float]
    on_hosts: dict[str, float] = {}  # the same, by the hosts' label


class RentalRecord(Record):
    id: str
    template: int  # its index in the part
    number: int
    wanted_at: float
    due: float
    registered_at: float | None
    idle_since: float | None
    usual_cost: float


class ReturnedRecord(Record):
    id: str
    template: int
    has_registered: bool
    unwanted_at: float
    reason: UnwantedReason


class Header(Record, tag="header"):
    round: int
    seq: int
    time: float
    turn: int
    policy: Policy
    missed: float
    mix: bytes
    had_quota: bool
    format: int = 1


class QuotasPart(Record, tag="quotas"):
    quotas: list[SetQuota]
    turns: list[tuple[str, int]]  # of every group, parents first


class TenantsPart(Record, tag="tenants"):
    tenants: list[Tenant]
    former: list[Tenant]


class HostsPart(Record, tag="hosts"):
    hosts: list[HostRecord]


class JobsPart(Record, tag="jobs"):
    jobs: list[JobRecord]


class TasksPart(Record, tag="tasks"):
    tasks: list[TaskRecord]


class TaskColumnsPart(Record, tag="task-columns"):
    """Each pair has the different values of a field, and for each task the index of its own."""

    ids: list[str]
    metas: list[bytes]
    groups: tuple[list[str], list[int]]
    requests: tuple[list[Request], list[int]]
    terms: tuple[list[Terms], list[int]]
    jobs: tuple[list[str | None], list[int]]
    hosts: tuple[list[str | None], list[int]]
    states: tuple[list[State], list[int]]
    reasons: tuple[list[WaitReason | None], list[int]]
    columns: dict[str, bytes]  # see journal/task_columns.py
    last_hosts: dict[int, str]  # these are by the task's index in this part
    ports: dict[int, tuple[int, ...]]
    fingerprints: dict[int, int]
    blockers: dict[int, list[str]]
    failures: dict[int, Failures] = {}
    cut_graces: dict[int, float] = {}
    postponements: dict[int, Postponement] = {}
    answers_by: dict[int, float] = {}
    traceparents: dict[int, str] = {}
    trails: bytes = b""  # see state/trails.py


class ArrayRecord(Record):
    """Its live tasks are among the pool's."""

    id: str
    group: str
    tenant: str | None
    terms: ArrayTerms
    traceparent: str | None
    arrived: int
    ended: Tally
    is_cancelled: bool


class ArraysPart(Record, tag="arrays"):
    arrays: list[ArrayRecord]


class StopsPart(Record, tag="stops"):
    stops: list[Stopping]


class SuppliesPart(Record, tag="supplies"):
    supplies: list[Supply]
    count: int
    salt: float
    bill: list[tuple[int, float]]  # by day


class RentalsPart(Record, tag="rentals"):
    templates: list[Template]
    rentals: list[RentalRecord]


class ReturnedPart(Record, tag="returned"):
    templates: list[Template]
    returned: list[ReturnedRecord]
    are_stopped: bool


class BookingsPart(Record, tag="bookings"):
    bookings: list[tuple[str, str]]  # a task and a host
    setbacks: list[tuple[str, Setback]]


class StreaksPart(Record, tag="streaks"):
    kinds: list[tuple[int, Kind]]  # a kind may come more than once, with more of its streaks


class EndedPart(Record, tag="ended"):
    ids: list[str]  # oldest first
    codes: list[int] = []  # see state/ended.py
    tenant: str | None = None  # whose they are
    trails: bytes = b""


class ForgottenPart(Record, tag="forgotten"):
    tenant: str | None
    forgotten: Forgotten


class MarksPart(Record, tag="marks"):
    marks: dict[str, tuple[float, ...]]  # see state/trails.py


class AccountsPart(Record, tag="accounts"):
    accounts: list[AccountRecord]


class DayPart(Record, tag="day"):
    """What the groups used on one day that is over."""

    day: int
    seconds: bytes


class UsagePart(Record, tag="usage"):
    first_day: int | None
    today: dict[str, dict[str, float]]
    idle: list[tuple[str, float]]
    split_from: float | None = None


class RecentPart(Record, tag="recent"):
    kept_from: float | None
    are_failures: bool  # or else evictions
    total: int
    mishaps: list[Mishap]


class HoldsPart(Record, tag="holds"):
    """Always the last."""

    claims_of_format_1: list[object]  # they are not kept: the engine gives that work holds anew
    setbacks_of_format_1: dict[str, object]
    claims: list[Claim] = []
    history: HoldHistory = field(default_factory=HoldHistory)
    rests: list[Rest] = []
    run_times: RunTimes = field(default_factory=RunTimes)
    by_priority: dict[str, list[Claim]] = {}  # by group


AnyPart = (
    Header
    | QuotasPart
    | TenantsPart
    | HostsPart
    | JobsPart
    | ArraysPart
    | TasksPart
    | TaskColumnsPart
    | StopsPart
    | SuppliesPart
    | RentalsPart
    | ReturnedPart
    | BookingsPart
    | StreaksPart
    | EndedPart
    | ForgottenPart
    | MarksPart
    | AccountsPart
    | DayPart
    | UsagePart
    | RecentPart
    | HoldsPart
)
