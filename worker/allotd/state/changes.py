"""Decisions, and what a round did to a pool. The journal stores these as arrays: a new field goes last."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, get_args

from msgspec import Struct

from allotd.messages.codes import EvictReason, FailReason, ReleaseReason, UnwantedReason, WaitReason
from allotd.messages.commands import (
    Amounts,
    Change,
    DeleteQuota,
    DeleteTemplate,
    DeleteTenant,
    Heartbeat,
    HostStopped,
    Machine,
    RemoveHost,
    ResizeJob,
    SetHost,
    SetPolicy,
    SetQuota,
    SetTemplate,
    SetTenant,
    SubmitJob,
    SubmitTask,
    UpdateHost,
    UpdateJob,
    UpdateTask,
)

FORMAT = 3  # of the journal and of snapshots


class Seat(Struct, frozen=True, array_like=True, gc=False):
    """The devices, NUMA cells and ports that a task has on its host."""

    gpus: tuple[int, ...] = ()
    cells: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()


class Assign(Change, tag="assign"):
    id: str
    host: str
    seat: Seat | None = None
    backfilled: bool = False  # it has held room, and gives way to the holder
    had_hold: bool = False


class Evict(Change, tag="evict"):
    id: str
    reason: EvictReason
    by: str | None = None
    stops_by: float | None = None  # when its grace is over, if it may still be running
    pause: float = 0.0  # the back-off before it is tried again
    excused: bool = False  # the attempt does not count; if it has failed, its host was to blame
    moved: bool = False  # it is assigned again in this round, and counts for the pace of moves
    exit: int | None = None  # these two are from the result of an attempt that has failed
    cause: str | None = None
    unsuited: bool = False  # its host lacks something that it needs; if it is not excused, no other host is left


class AwaitStop(Change, tag="await-stop"):
    """The task is about to be released as finished, but its executor has yet to stop it."""

    id: str


class Gone(Change, tag="gone"):
    """An attempt that was stopping is known to be over."""

    id: str
    attempt: int


class StartAfter(Change, tag="start-after"):
    """What the task must start after will have stopped at this time; 0 if it has."""

    id: str
    time: float


class Postpone(Change, tag="postpone"):
    """An assigned attempt has not begun. state/work.py explains the times."""

    id: str
    begins: float
    clear_at: float
    preparing_until: float


class Begin(Change, tag="begin"):
    """An attempt that was postponed begins now."""

    id: str


class Overdue(Change, tag="overdue"):
    """An attempt is at its time limit, and its executor has been asked whether it still runs."""

    id: str
    answer_by: float  # on the lease clock


class Regroup(Change, tag="regroup"):
    """A job has been evicted whole: all of its tasks wait to start together."""

    id: str
    displaced: bool
    pause: float = 0.0


class Resume(Change, tag="resume"):
    """The work's back-off is over."""

    id: str


class LetIn(Change, tag="let-in"):
    """A task gets one of the places under its array's cap."""

    id: str


class CancelArray(Change, tag="cancel-array"):
    """Its tasks are released by changes of their own, in this round and the next few."""

    id: str


class EndArray(Change, tag="end-array"):
    id: str


class Measured(Change, tag="measured"):
    """What an attempt of this live or ended task had used was published."""

    id: str


class Delayed(Change, tag="delayed"):
    """The work's submission lay unread for so long."""

    id: str
    seconds: float


class Release(Change, tag="release"):
    id: str
    reason: ReleaseReason


class End(Change, tag="end"):
    """Waiting work has failed, a job's last task has gone, or a cancel bars an id never seen."""

    id: str
    reason: FailReason | ReleaseReason | None = None
    result: bytes = b""  # of a task that fails before its job does


class Announce(Change, tag="announce"):
    id: str
    reason: WaitReason


class Lapse(Change, tag="lapse"):
    """A host's lease has run out."""

    host: str
    lapses: int = 0  # lately, with this one; 0 if this one is not held against it


class Silence(Change, tag="silence"):
    """Two thirds of a host's lease have run out."""

    host: str


class Doubt(Change, tag="doubt"):
    """For so long, the host gets only work that fits nowhere else; with 0, that is over."""

    host: str
    seconds: float
    tenant: str | None = None  # here and in the next two: it holds only for this tenant's work


class Probation(Change, tag="probation"):
    """The host takes no work for so long, because this kind of work keeps failing there."""

    host: str
    kind: int
    seconds: float
    tenant: str | None = None


class EndProbation(Change, tag="end-probation"):
    host: str
    is_acquitted: bool = False  # the failures have turned out to be the work's
    tenant: str | None = None


class SetExecutor(Change, tag="executor"):
    """An executor has taken a host over, or has left it."""

    host: str
    executor: str
    address: str | None
    left: bool
    confirms_limits: bool = False
    keeps_tenants_apart: bool = False


class Attend(Change, tag="attend"):
    """The executor of a host that is provisioning has been heard from."""

    host: str


class Hold(Change, tag="hold"):
    """These hosts, and room under these groups' ceilings, are kept for this work from now on."""

    id: str
    hosts: tuple[str, ...]
    groups: tuple[str, ...]
    amounts: Amounts = ()  # that the work will be charged. A hold of format 1 has none, and is not kept.
    needs: tuple[Amounts, ...] = ()  # on each host
    returning: tuple[Amounts, ...] = ()  # under each group's ceilings, by the start
    starts_by: float | None = None
    is_guaranteed: bool = False  # the work is within its guarantee
    short_run: float = 0.0  # with no start time, it lets in work whose limit is no longer than this,
    quick_groups: tuple[str, ...] = ()  # and all work of these groups
    splits_kept_room: bool = False  # it could never start beside whole hosts that are kept for guarantees


class PriorityHold(Change, tag="priority"):
    """These are now all that is kept from a group's own work of lower priority. None: it has no such work."""

    group: str
    holds: tuple[Hold, ...] | None


class Mended(Change, tag="mended"):
    """The rules of a job that shrank hold again."""

    id: str


class Unhold(Change, tag="unhold"):
    id: str
    lapsed: bool


class Want(Change, tag="want"):
    id: str
    template: str
    number: int


class Registered(Change, tag="registered"):
    """The machine of a wanted host has come."""

    id: str


class Idle(Change, tag="idle"):
    """A rented host has nothing to do from now on, or has something again."""

    id: str
    is_idle: bool


class Unwant(Change, tag="unwant"):
    id: str
    template: str
    reason: UnwantedReason


class PauseTemplate(Change, tag="pause-template"):
    """It has failed to give a host so many times in a row; with 0, it has given one again."""

    id: str
    failures: int
    seconds: float


class Delivered(Change, tag="delivered"):
    """What the template's hosts are from now on expected to be; with None, what it promises."""

    template: str
    host: str
    machine: Machine | None


class Book(Change, tag="book"):
    """These waiting tasks are planned to start on this host."""

    host: str
    ids: list[str]


class Unbook(Change, tag="unbook"):
    ids: list[str]


class SetBack(Change, tag="set-back"):
    """For so long, nothing is rented for the work that begins with this task."""

    id: str
    count: int
    seconds: float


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
    | Silence
    | EndProbation
    | SetExecutor
    | Resume
    | LetIn
    | CancelArray
    | EndArray
    | Mended
    | Delayed
    | Measured
    | UpdateTask
    | UpdateJob
    | Hold
    | Unhold
    | PriorityHold
    | Gone
    | StartAfter
    | Postpone
    | Begin
    | Overdue
    | Doubt
    | Probation
    | Attend
    | SetTenant
    | DeleteTenant
    | AwaitStop
    | SetTemplate
    | DeleteTemplate
    | HostStopped
    | Want
    | Registered
    | Idle
    | Unwant
    | PauseTemplate
    | Delivered
    | Book
    | Unbook
    | SetBack
)


# Every task needs these changes, so many of a kind are recorded together, with no object for each.


class Assigns(Change, tag="assigns"):
    ids: list[str]
    hosts: list[str]
    seats: list[Seat | None]
    backfilled: list[bool]
    had_hold: list[bool]

    def __iter__(self) -> Iterator[Assign]:
        return map(Assign, self.ids, self.hosts, self.seats, self.backfilled, self.had_hold)


class Releases(Change, tag="releases"):
    ids: list[str]
    reason: ReleaseReason

    def __iter__(self) -> Iterator[Release]:
        return map(Release, self.ids, repeat(self.reason))


class Delays(Change, tag="delays"):
    ids: list[str]
    seconds: list[float]

    def __iter__(self) -> Iterator[Delayed]:
        return map(Delayed, self.ids, self.seconds)


ManyChanges = Assigns | Releases | Delays
_MANY = frozenset(get_args(ManyChanges))


class Conditions(Struct, frozen=True, omit_defaults=True):
    """What sways a round besides its messages and its time. The journal records it, for replay."""

    place: bool = True  # False while a backlog of quotas and hosts is drained: only messages apply
    absent: float = 0.0  # seconds since the last round in which the worker was away or behind
    fresh: bool = False  # the engine drops what it has cached first, as a new leader's must
    condemned: tuple[str, ...] = ()  # work that made the engine throw; it fails with INTERNAL_ERROR
    lag: float = 0.0  # seconds before the round from which messages on the tasks topic may still be unread
    hosts_lag: float = 0.0  # the same for the hosts topic
    tenant_lags: dict[str, float] = {}  # and for tenants' topics, each of which holds back only that tenant's limits


class Delta(Struct, array_like=True):
    """All that one round did to a pool. Applying it again needs no engine and no validation."""

    round: int
    time: float
    absent: float  # seconds since the round before that do not count against leases
    seq: int  # of the pool's last event, after this round
    recorded: list[AnyChange | ManyChanges]
    format: int = 1  # under format 1, a pool kept neither its groups' past use nor how work ended

    @property
    def changes(self) -> list[AnyChange]:
        """One by one, in order."""
        changes: list[AnyChange] = []
        recorded: Any
        for recorded in self.recorded:
            if type(recorded) in _MANY:  # `isinstance` takes five times as long
                changes += recorded
            else:
                changes.append(recorded)
        return changes
