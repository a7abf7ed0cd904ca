"""Hosts, with what keeps each from being empty."""

from msgspec import Struct

from allotd.messages.codes import HostState

ATTEMPTS_NAMED = 10  # for each host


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
