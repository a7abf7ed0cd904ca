"""Hosts on demand: the machines to start and to stop, and how the templates fare."""

from typing import Literal

from msgspec import Struct

from allotd.messages.events import Number

WhyNoHost = Literal[
    "NO_MATCHING_TEMPLATE",
    "NO_TEMPLATE_LARGE_ENOUGH",
    "QUOTA",  # with the work that is booked, it would be over a ceiling, or take what is held or guaranteed to others
    "SET_BACK",  # hosts have come for it more than once, and it could not start on them
    "TEMPLATES_PAUSED",
    "AT_MAX",  # for a gang, also if what is left cannot complete it
    "NO_PLAN",  # its rules or a ceiling on a label allow no new host, or its turn to be planned has not come
]


class Prospect(Struct, omit_defaults=True):
    """What renting does for one piece of waiting work. The message names no other work."""

    cause: Literal["ON_ITS_WAY", WhyNoHost]
    message: str
    hosts: list[str] = []  # the first hundred of those that boot for it
    templates: list[str] = []  # the first hundred of those that could run it, if no host boots for it
    until: float | None = None  # when a pause ends


class TemplateStatus(Struct):
    id: str
    max: int | None  # None if it has been deleted
    hosts: int  # that have registered
    booting: int
    idle: int  # of those that have registered
    hourly_cost: Number  # of all its hosts
    failures: int  # in a row
    paused_until: float | None
    mismatch: str | None  # how its hosts fall short of it


class RentalsStatus(Struct):
    hosts: int
    booting: int
    hourly_cost: Number
    unstopped: int  # machines that are unwanted, and of which no `host.stopped` has come
    unstopped_since: float | None  # of the oldest
    first_unstopped: list[str]
    template_count: int
    templates: list[TemplateStatus]  # those that have hosts or trouble; the troubled first, and then the dearest


class Unstopped(Struct):
    """A machine that is unwanted, and of which no `host.stopped` has come since."""

    id: str
    unwanted_at: float
    has_registered: bool


class MachinesOfKind(Struct):
    """Those of one template that were wanted with the same `meta`."""

    template: str
    meta: str  # as JSON
    booting: list[str]
    unstopped: list[Unstopped]


class Machines(Struct):
    kinds: list[MachinesOfKind]
