"""Decisions, and what a round did to a pool. The journal stores these as arrays: a new field goes last."""

from msgspec import Struct

from allotd.messages.codes import EvictReason, ReleaseReason, WaitReason
from allotd.messages.commands import (
    Change,
    DeleteQuota,
    Heartbeat,
    RemoveHost,
    ResizeJob,
    SetHost,
    SetPolicy,
    SetQuota,
    SubmitJob,
    SubmitTask,
    UpdateHost,
)


class Seat(Struct, frozen=True, array_like=True, gc=False):
    """The devices, NUMA cells and ports that a task has on its host."""

    gpus: tuple[int, ...] = ()
    cells: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()


class Assign(Change, tag="assign"):
    id: str
    host: str
    seat: Seat | None = None


class Evict(Change, tag="evict"):
    id: str
    reason: EvictReason
    by: str | None = None


class Regroup(Change, tag="regroup"):
    """A job has been evicted whole: all of its tasks wait to start together."""

    id: str
    displaced: bool


class Release(Change, tag="release"):
    id: str
    reason: ReleaseReason


class End(Change, tag="end"):
    """Waiting work has failed, a job's last task has gone, or a cancel bars an id never seen."""

    id: str


class Announce(Change, tag="announce"):
    id: str
    reason: WaitReason


class Lapse(Change, tag="lapse"):
    """A host's lease has run out."""

    host: str


class Hold(Change, tag="hold"):
    """These hosts, and room under these groups' ceilings, are kept for this work from now on."""

    id: str
    hosts: tuple[str, ...]
    groups: tuple[str, ...]


class Unhold(Change, tag="unhold"):
    id: str
    lapsed: bool


AnyChange = (
    SubmitTask
    | SubmitJob
    | ResizeJob
    | SetHost
    | UpdateHost
    | RemoveHost
    | Heartbeat
    | SetQuota
    | DeleteQuota
    | SetPolicy
    | Assign
    | Evict
    | Regroup
    | Release
    | End
    | Announce
    | Lapse
    | Hold
    | Unhold
)


class Conditions(Struct, frozen=True):
    """What sways a round besides its messages and its time. The journal records it, for replay."""

    place: bool = True  # False while a backlog of quotas and hosts is drained: only messages apply
    absent: float = 0.0  # seconds since the last round in which the worker was away or behind
    fresh: bool = False  # the engine drops what it has cached first, as a new leader's must
    condemned: tuple[str, ...] = ()  # work that made the engine throw; it fails with INTERNAL_ERROR
    lag: float = 0.0  # seconds before the round from which messages on the tasks topic may still be unread


class Delta(Struct, array_like=True):
    """All that one round did to a pool. Applying it again needs no engine and no validation."""

    round: int
    time: float
    absent: float  # seconds since the round before that do not count against leases
    seq: int  # of the pool's last event, after this round
    changes: list[AnyChange]
