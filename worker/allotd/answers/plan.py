"""What a worker would make of some messages."""

from typing import Literal

from msgspec import Raw, Struct

from allotd.messages import events
from allotd.messages.events import MessageRejected

_State = Literal["running", "waiting", "failed", "released"]


class Fate(Struct, omit_defaults=True):
    """Where the events leave one task or job."""

    id: str
    state: _State
    host: str | None = None
    reason: str | None = None
    message: str | None = None
    evicted: events.TaskEvicted | None = None


class Plan(Struct):
    refused: dict[int, str] = {}  # by line, the faults for which `send` would send nothing at all
    rejected: list[MessageRejected] = []
    work: list[Fate] = []
    staying: dict[str, str] = {}  # the tasks left on draining hosts, and those hosts
    why_staying: dict[str, str] = {}  # for the first few of those
    events: list[Raw] = []  # as they would be published
