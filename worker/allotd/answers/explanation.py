"""What a task or job is doing now, and why."""

from typing import Any, Literal

from msgspec import Struct

from allotd.answers.listing import StoppingAttempt, WorkKind
from allotd.answers.rentals import Prospect
from allotd.answers.whereabouts import Whereabouts
from allotd.messages.codes import WaitReason, WorkState
from allotd.messages.events import HostTally, Number, QuotaLimit

Ground = Literal[
    "adopted", "only_host", "last_host", "preference", "ready", "owned", "reserved", "score", "cost", "id", "other"
]


class Choice(Struct, omit_defaults=True):
    time: float  # of the state that the hosts were compared in
    when: Literal["assigned", "now"]
    ground: Ground  # the first thing that sets it above the runner-up; `other` if it is not above
    message: str
    fitting: int | None = None
    hosts: HostTally | None = None
    runner_up: str | None = None


class CloseHost(Struct):
    host: str
    causes: list[str]  # none: it would take this task, though not all of its job
    short: dict[str, Number]  # of each resource among the causes
    too_small: bool = False  # even when empty; `short` is then measured against its size


class Remedy(Struct, omit_defaults=True):
    """The one thing that would help. The message names no other work and no other group."""

    action: Literal["set_quota", "raise_limit", "change_hosts", "add_hosts", "end_work", "shorten", "borrow"]
    message: str
    work: list[str] = []  # the first hundred of the tasks and jobs that must end
    hosts: list[str] = []  # those to change, or the one that those to add should be like
    count: int | None = None  # of the work to end, or of the hosts to add
    new_level: str | None = None  # a label of which each added host needs a value of its own
    lacks: dict[str, Number] = {}  # what the host is too small by
    time_limit: float | None = None  # the longest that would do
    group: str | None = None  # one that has a quota, and nearly the name of the work's own


class Lasting(Struct):
    """What would keep work waiting even if all other work ended."""

    cause: str
    remedy: Remedy


class Estimate(Struct, omit_defaults=True):
    """When waiting work is expected to start. Unlike a hold's start, it is no promise."""

    message: str  # what it assumes, or why there is no `start`
    start: float | None = None
    not_before: float | None = None  # how far the pool could be followed, if that was not far enough


class Occupant(Struct):
    """A running task, or those of a job's tasks that count here."""

    id: str
    group: str
    tasks: int
    uses: dict[str, Number]  # of what the waiting work lacks
    since: float
    preemptible: bool


class Obstacle(Struct, omit_defaults=True):
    """One limit of a group's quota, or one host."""

    work: list[Occupant]  # the largest first
    work_count: int
    group: str | None = None
    resource: str | None = None
    host: str | None = None
    held_for: str | None = None  # other waiting work, for which the host is held
    kept_for: list[str] = []  # the groups whose unused guarantees have room kept on the host


class Retries(Struct, omit_defaults=True):
    """Of a task, or of all of a job that restarts whole."""

    failed: int  # attempts that failed by themselves
    host_faults: int  # and those for which a host took the blame
    failed_on: list[str]
    left: int | None = None  # further failures that would be tried again; None without `retries` or `max_attempts`


class PriorityHold(Struct):
    """What its own group's work of lower priority must leave to it. That binds no other group, so it is no promise."""

    hosts: list[str]
    quotas: list[str]


class Waiting(Struct, omit_defaults=True):
    id: str  # what waits: for a task that must start with others, its job
    reason: WaitReason
    message: str
    since: float
    tasks: int
    closest: list[CloseHost]
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None
    requires: list[str] = []  # of its hosts, besides amounts, in words
    fitting: int | None = None  # the hosts that nothing stops, as for one task of a job
    place: int | None = None  # in its group's queue, from 1; a job counts once
    line: int | None = None  # the length of that queue
    announced: WaitReason | None = None
    deadline: float | None = None
    held_hosts: list[str] = []
    held_quotas: list[str] = []
    priority_hold: PriorityHold | None = None
    gives_way_to: list[str] = []  # work of higher priority in its group, for which it must leave what it could use
    out_of_service: dict[str, str] = {}  # why, for those of the closest hosts that their state stops
    lasting: bool = False  # it would go on waiting even if all other work ended
    remedy: Remedy | None = None
    estimate: Estimate | None = None
    renting: Prospect | None = None  # in a pool that has templates


class Running(Struct, omit_defaults=True):
    host: str
    since: float
    attempt: int
    why: Choice
    address: str | None = None  # its host's, if the executor has given one
    gpus: tuple[int, ...] = ()
    numa: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()
    stays_because: str | None = None  # on a draining host
    start_after: float | None = None
    limit_ends: float | None = None  # when its time limit stops it; at the latest, if it has not begun
    begins_after: str | None = None  # what it waits for, if it has not begun
    begins_by: float | None = None  # unless its executor says that it needs longer
    answer_by: float | None = None  # if it is overdue: when it fails, should its executor not say whether it runs
    cut_grace: float | None = None  # to which a quota has cut its grace


class PartStatus(Struct):
    name: str
    count: int
    running: int
    waiting: int
    hosts: dict[str, int]  # its running tasks on each of the first hundred
    first: str | None = None  # its first task that runs, for the first few parts,
    why: Choice | None = None  # and why that one is where it is,
    address: str | None = None  # and where it can be reached
    ports: tuple[int, ...] = ()
    staying: dict[str, str] = {}  # the first few of its tasks on draining hosts, and why each has not moved
    not_begun: dict[str, str] = {}  # the first few of its tasks that have not begun, and what each waits for


class SomeTasks(Struct):
    count: int
    indexes: str  # such as 1,3,5-7


class ArrayStatus(Struct, omit_defaults=True):
    """A pool keeps only the tasks' outcomes of one that has ended."""

    tasks: dict[str, SomeTasks]  # those that are running, waiting, finished, failed or cancelled
    size: int | None = None
    at_once: int | None = None
    to_come: int = 0  # tasks that have yet to arrive


class Explanation(Struct, omit_defaults=True):
    id: str
    state: WorkState
    starts_by: float | None  # as its hold on hosts promises
    kind: WorkKind | None = None  # a pool keeps only the id of a task or job that has ended
    group: str | None = None
    job: str | None = None
    resources: dict[str, Number] | None = None  # of all of a job's live tasks
    priority: int | None = None
    preemptible: bool | None = None
    parts: list[PartStatus] | None = None
    array: ArrayStatus | None = None
    running: Running | None = None  # of a task
    waiting: Waiting | None = None  # a job or array that runs has it too, while some of its tasks wait
    stopping: list[StoppingAttempt] = []  # also of work that has ended
    retries: Retries | None = None
    cannot_restart: bool = False  # a rank of its gang has finished
    after_any: tuple[str, ...] = ()  # those of what it still waits for that may end in any way


class Ending(Struct):
    """Each field is None if it is no longer known."""

    outcome: str | None  # FINISHED, FAILED, CANCELLED or BARRED
    time: float | None = None
    reason: str | None = None  # of a failure
    detail: str | None = None


class Explained(Struct):
    work: Explanation | None  # None if the id is unknown
    in_the_way: list[Obstacle] = []
    outcome: str | None = None  # of work that has ended, if that is known
    tenant: str | None = None  # whose live work it is, for an operator
    command: Any = None  # a live task's `meta.command`, if that was asked for
    whereabouts: Whereabouts | None = None  # likewise
