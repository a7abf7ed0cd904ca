"""Hosts, with what keeps each from being empty."""

from typing import Literal

from msgspec import Struct

from allotd.messages.codes import HostState
from allotd.messages.events import Number

ATTEMPTS_NAMED = 10  # for each host

# The operator's states, those of a host that should take work and cannot, and that of one that is on its way
ShownState = Literal[HostState, "probation", "unattended", "faulty", "booting"]


class AttemptOnHost(Struct, omit_defaults=True):
    id: str
    group: str
    stays_because: str | None = None  # if it runs, and the host is draining
    stops_by: float | None = None  # if it was told to stop


class HostReport(Struct, omit_defaults=True):
    id: str
    state: HostState
    attempts: int  # that run or are stopping there; a host is empty only without either
    stopping: int
    down_at: float | None = None
    unattended: str | None = None  # why it takes no work whatever its state, in words that can follow "is"
    fails_work: bool = False  # it is on probation for that
    doubted: bool = False
    first: list[AttemptOnHost] = []  # the first few of its attempts, if they were asked for


class ListedHost(Struct, omit_defaults=True):
    id: str
    state: ShownState
    labels: dict[str, str]
    resources: dict[str, Number]  # with its overcommit
    used: dict[str, Number]
    tasks: int
    stopping: int
    cost: Number
    taints: tuple[str, ...] = ()
    bad_gpus: tuple[int, ...] = ()
    reserved_for: str | None = None
    address: str | None = None
    down_at: float | None = None
    down_since: float | None = None
    unattended: str | None = None  # as in `HostReport`
    template: str | None = None  # if it is rented
    wanted_at: float | None = None


class HostList(Struct):
    hosts: list[ListedHost]
    more: bool = False  # it was cut short
