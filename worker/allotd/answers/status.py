"""A pool at a glance."""

from typing import Literal

from msgspec import Struct

from allotd.answers.rentals import RentalsStatus
from allotd.messages.codes import HostState, WaitReason
from allotd.messages.events import Number


class ResourceStatus(Struct):
    capacity: Number  # of the hosts that are not lost
    used: Number
    free: Number  # on the hosts that take new work


class HostsStatus(Struct):
    total: int
    states: dict[HostState, int]  # a host whose lease ran out counts as `down`
    overcommitted: int
    held: int
    probation: int
    faulty: int


class GroupStatus(Struct):
    """What it runs and has waiting includes its subgroups'."""

    group: str
    running: int
    waiting: int
    used: dict[str, Number]
    max: dict[str, Number]
    guaranteed: dict[str, Number]
    tier: int
    weight: Number
    covered: bool  # False if its work waits with NO_QUOTA
    remembered: dict[str, Number]  # its average use, which fades with the policy's `half_life`
    share: float  # its largest share of any resource of the pool, now
    remembered_share: float
    grace: Number | None  # the most that its own quota lets work have


class KeptRoom(Struct):
    """What is kept for a group's unused guarantee."""

    amounts: dict[str, Number]
    hosts: list[str]  # the first few
    host_count: int


class HoldStatus(Struct):
    """What is held for one piece of waiting work."""

    id: str
    group: str
    hosts: list[str]  # the first few
    host_count: int
    quotas: list[str]
    starts_by: float | None


class TenantTopics(Struct, omit_defaults=True):
    """How a leader fares with one tenant's topics."""

    lag: int  # unread messages
    lag_seconds: float = 0.0  # for how long the oldest of them has been there
    stalled_seconds: float = 0.0  # for how long an open transaction has held them back
    trouble: str | None = None  # why its messages are not being read
    events_trouble: str | None = None  # why its events are being left out


class TenantStatus(Struct):
    id: str
    group: str
    user: str | None
    topics: TenantTopics | None  # only a leader knows


class PoolStatus(Struct):
    """For a tenant, the hosts and resources are the pool's, and the work is its own."""

    round: int
    seq: int
    time: float  # of the last round
    hosts: HostsStatus
    resources: dict[str, ResourceStatus]
    running: int
    waiting: int
    reasons: dict[WaitReason, int]  # waiting tasks, a job's counted one by one
    group_count: int
    groups: list[GroupStatus]
    remembered: dict[str, float]  # the remembered shares of the groups that have no work and no quota now
    kept: dict[str, KeptRoom]
    holds: list[HoldStatus]
    probation: dict[str, float | None]  # by host, when it ends; None until the host is back
    down_at: dict[str, float]  # by host, its planned maintenance
    failing: list[str]  # those of the hosts on probation that are so for failing work, and not for their leases
    doubted: dict[str, float]  # by host, until when it gets only work that fits nowhere else
    faults: dict[str, str]  # by host, why its executor can run nothing
    not_begun: int  # of the running tasks
    overdue: int  # of them too: at their time limits, with no answer yet from their executors
    stopping: int  # attempts that were told to stop, and may not have gone
    tenants: list[TenantStatus]
    rented: RentalsStatus | None = None


class Leader(Struct):
    worker: str
    version: str
    since: float
    heard: float  # when it last wrote to the journal
    state: Literal["leading", "silent", "stopped"]


class Reading(Struct):
    """All that is before these offsets has been read, and its events are committed."""

    offsets: dict[str, dict[int, int]]  # by input (quotas, hosts or tasks), and then by partition
    events_trouble: str | None = None  # why a tenant's events are being left out of its topic, if they are
