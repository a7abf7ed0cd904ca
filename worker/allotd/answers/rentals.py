"""Hosts on demand: the machines to start and to stop, and how the templates fare."""

from msgspec import Struct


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
