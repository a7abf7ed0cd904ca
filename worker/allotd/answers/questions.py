"""The questions. Each names the type of what it finds, which comes back inside an `Answer`.

A tenant gives its own ids and gets them back. To it, anybody else's work is work that does not exist.
"""

from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from msgspec import Meta, Struct

from allotd.answers.configuration import Configuration
from allotd.answers.explanation import Explained, Lasting
from allotd.answers.hosts import HostList, HostReport, ShownState
from allotd.answers.listing import Known, Listing, LiveState, Submissions
from allotd.answers.plan import Plan
from allotd.answers.rentals import Machines
from allotd.answers.status import Leader, PoolStatus, Reading
from allotd.answers.usage import Usage
from allotd.answers.whereabouts import Whereabouts
from allotd.connection import CannotRunError
from allotd.messages.codes import WaitReason

Found = TypeVar("Found")

_Count = Annotated[int, Meta(gt=0)]
_Time = Annotated[float, Meta(ge=-1e12, le=1e12)]


class Question(Struct, Generic[Found], frozen=True, tag_field="ask", omit_defaults=True, forbid_unknown_fields=True):
    """An older worker refuses a field that it does not know, rather than answer another question."""


class AskStatus(Question[PoolStatus], frozen=True, tag="status"):
    most_groups: _Count | None = None  # the busiest


class AskList(Question[Listing], frozen=True, tag="list"):
    """Live tasks, and attempts that are stopping. Every field that is set must hold."""

    group: str | None = None  # with its subgroups
    state: LiveState | Literal["stopping"] | None = None
    host: str | None = None
    reason: WaitReason | None = None
    find: str | None = None  # part of an id, in any case
    by_job: bool = False  # a job's gang is one row, and so are its running tasks unless some are singled out
    oldest_first: bool = False  # in place of the usual order
    most: _Count | None = None
    ids: frozenset[str] = frozenset()  # each names a task, or all those of a job or an array


class AskExplain(Question[Explained], frozen=True, tag="explain"):
    id: str
    with_command: bool = False  # and its whereabouts, for those who can read Kafka, as the page's readers cannot
    brief: bool = False  # with no estimate of its start, if that would take long


class AskLasting(Question[Lasting | None], frozen=True, tag="lasting"):
    """What would keep this work waiting for ever, if anything. It takes less time than an explanation."""

    id: str


class AskUsage(Question[Usage], frozen=True, tag="usage"):
    """Of the whole days in UTC that the period touches, up to now."""

    start: _Time | None = None
    end: _Time | None = None
    by: str | None = None  # a label of the hosts


class AskPlan(Question[Plan], frozen=True, tag="plan"):
    file: str  # its name, for the sources of rejections
    messages: list[tuple[int, str]]  # each with its line's number


class AskIds(Question[dict[str, Known]], frozen=True, tag="ids"):
    """Which of these ids are of live or ended work. The others are left out."""

    ids: list[str]


class AskWhereabouts(Question[Whereabouts], frozen=True, tag="whereabouts"):
    """When this work, and its tasks, had their main events. An id that was never used adds nothing."""

    ids: list[str]


class AskSubmissions(Question[Submissions], frozen=True, tag="submissions"):
    """The live jobs, and the tasks that belong to none, of a group and its subgroups; and its incomplete arrays."""

    group: str
    only_waiting: bool = False
    most: _Count | None = None


class AskHosts(Question[list[HostReport]], frozen=True, tag="hosts"):
    """In the order of their ids. A name that matches no host is refused as `unknown`."""

    names: list[str]  # each such as `h1,h2` or `rack=a`
    explained: Annotated[int, Meta(ge=0)] = 0  # for so many of the busy hosts, say what is on them
    ids: list[str] = []  # of more hosts, which are left out if the pool no longer has them


class AskHostList(Question[HostList], frozen=True, tag="host_list"):
    """What hosts have and use, in the order of their ids."""

    names: list[str] = []  # as in `AskHosts`; with none, all hosts
    state: ShownState | None = None
    most: _Count | None = None


class AskConfiguration(Question[Configuration], frozen=True, tag="configuration"):
    """A tenant gets the policy, its own description, and the quotas that bear on its groups."""


class AskMachines(Question[Machines], frozen=True, tag="machines"):
    """Which rented machines are to be started, and which to be stopped. It is not for tenants."""


class AskReading(Question[Reading], frozen=True, tag="reading"):
    """How far the asker's input topics have been read."""


AnyQuestion = (
    AskStatus
    | AskList
    | AskExplain
    | AskLasting
    | AskUsage
    | AskPlan
    | AskIds
    | AskWhereabouts
    | AskSubmissions
    | AskHosts
    | AskHostList
    | AskConfiguration
    | AskMachines
    | AskReading
)


class Answer(Struct, Generic[Found]):
    found: Found
    now: float  # on the pool's clock
    leader: Leader | None = None
    lag: dict[str, int] | None = None  # by input topic, the offsets that no round has read; only of a live pool now


def found_type(question: Question[Any]) -> Any:
    (base,) = type(question).__orig_bases__  # type: ignore[attr-defined]
    return get_args(base)[0]


# unknown: it names what does not exist. too_large: it is over a limit on time, memory or size. failed: allotd's fault.
Refusal = Literal["malformed", "unknown", "too_large", "failed"]


class RefusedError(CannotRunError):
    """The question was read, and has no answer."""

    def __init__(self, reason: Refusal, message: str) -> None:
        super().__init__(message)
        self.reason = reason
