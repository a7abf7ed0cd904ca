"""The stored form of a snapshot's parts: MessagePack arrays, so a new field goes last and has a default."""

from msgspec import Struct

from allotd.messages.codes import HostState, Restart, WaitReason
from allotd.messages.commands import Machine, Part, Request, SetQuota, Terms
from allotd.state.changes import Seat
from allotd.state.holds import Claim, Setback
from allotd.state.policy import Policy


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


class TaskRecord(Record):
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


class Header(Record, tag="header"):
    round: int
    seq: int
    time: float
    turn: int
    policy: Policy
    missed: float
    mix: bytes
    had_quota: bool


class QuotasPart(Record, tag="quotas"):
    quotas: list[SetQuota]
    turns: list[tuple[str, int]]  # of every group, parents first


class HostsPart(Record, tag="hosts"):
    hosts: list[HostRecord]


class JobsPart(Record, tag="jobs"):
    jobs: list[JobRecord]


class TasksPart(Record, tag="tasks"):
    tasks: list[TaskRecord]


class EndedPart(Record, tag="ended"):
    ids: list[str]  # oldest first


class HoldsPart(Record, tag="holds"):
    """Always the last."""

    claims: list[Claim]
    setbacks: dict[str, Setback]


AnyPart = Header | QuotasPart | HostsPart | JobsPart | TasksPart | EndedPart | HoldsPart
