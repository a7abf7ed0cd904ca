"""Arrays: ordinary tasks whose ids are <array>/<index>, and which share a cap and an ending.

An array begins with the first of its tasks, and ends once all that it is to have have arrived and ended. One with no
size cannot tell that, so it lasts only while it has live tasks.

Under a cap, a task is *held* until it is *let in*, and from then to its end it has one of the array's places. A held
task is blocked, though by no other work. So it stands in no line, and nothing is tried, held or evicted for it.
"""

from collections import Counter

from msgspec import Struct, field

from allotd.messages.commands import ArrayTerms
from allotd.state.ended import Ending
from allotd.state.work import BLOCKED, Task, Work


class Tally(Struct, array_like=True, gc=False):
    """How many of an array's tasks have ended in each way."""

    finished: int = 0
    failed: int = 0
    cancelled: int = 0


class Array(Struct, eq=False):
    id: str
    group: str  # of its first task
    tenant: str | None
    terms: ArrayTerms
    traceparent: str | None = None
    arrived: int = 0
    ended: Tally = field(default_factory=Tally)
    is_cancelled: bool = False  # as a whole, so that its live tasks are about to be
    members: dict[str, Task] = {}  # its live tasks, the oldest first
    let_in: set[str] = set()  # those of them that have a place under its cap

    @property
    def to_come(self) -> int:
        """How many of its tasks have yet to arrive; 0 if it has no size."""
        return (self.terms.size or self.arrived) - self.arrived

    @property
    def is_over(self) -> bool:
        return not self.members and (self.is_cancelled or not self.to_come)

    @property
    def ending(self) -> Ending:
        if self.is_cancelled:
            return "CANCELLED"
        if self.ended.failed:
            return "FAILED"
        return "CANCELLED" if self.ended.cancelled else "FINISHED"


class Arrays:
    def __init__(self) -> None:
        self.by_id: dict[str, Array] = {}
        self.incomplete: Counter[str | None] = Counter()  # by tenant, the arrays that have tasks yet to arrive
        self.changed: set[str] = set()  # those that may be over, or have a place free; the engine empties this

    def of(self, work: Work) -> Array:
        """The array of a task that is in one."""
        return self.by_id[work.id.rpartition("/")[0]]

    def add(self, array: Array) -> None:
        self.by_id[array.id] = array
        self.incomplete[array.tenant] += array.to_come > 0
        self.changed.add(array.id)

    def remove(self, id: str) -> Array:
        array = self.by_id.pop(id)
        self.incomplete[array.tenant] -= array.to_come > 0
        self.changed.discard(id)
        return array


def has_a_cap(work: Work) -> bool:
    array = work.terms.array
    return array is not None and array.at_once is not None


def is_held(work: Work) -> bool:
    """Whether it waits only for a place under its array's cap."""
    return work.state == BLOCKED and not work.blockers
