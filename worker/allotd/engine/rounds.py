"""What goes into a round, and what comes out."""

from collections import Counter
from collections.abc import MutableSequence
from functools import cached_property

from msgspec import Struct

from allotd.engine.plugins import PluginFault
from allotd.messages.commands import Command, Rejection
from allotd.messages.events import Event, Source
from allotd.state.changes import Conditions as Conditions
from allotd.state.changes import Delta

Message = Command | Rejection


class Batch(Struct):
    """Decoded messages from one partition of a topic, or from a file, in order."""

    origin: str  # the topic's or the file's name
    partition: int | None  # None for a file
    positions: MutableSequence[int]  # offsets; or line numbers, with 0 for what a simulation has made up
    commands: list[Message]
    delays: list[float] = []  # empty, or the seconds for which each lay unread
    tenant: str | None = None  # by whose topic they came

    @classmethod
    def made_up(cls, commands: list[Message], tenant: str | None = None) -> "Batch":
        """Messages that come from no topic and no file."""
        return cls("", None, [0] * len(commands), commands, tenant=tenant)

    def source(self, index: int) -> Source:
        if self.partition is None:
            return Source(file=self.origin, line=self.positions[index] or None)
        return Source(self.origin, self.partition, self.positions[index])


class Decided(Struct, dict=True):
    delta: Delta
    events: list[Event]
    taken: int  # how many of the messages, from the first, this round read
    plugin_faults: dict[str, PluginFault] = {}  # by name, for the log; they depend on what is cached
    rejections: dict[tuple[str, str], int] = {}  # by group and reason, for the metrics; only those that have a group

    @cached_property
    def kinds(self) -> Counter[type]:
        """How many events there are of each type. It spares those who want a rare one a pass over them all."""
        return Counter(map(type, self.events))


class EngineFaultError(Exception):
    """The engine threw, and its pool is no longer whole. Names what it was working on, if it knows."""

    def __init__(self, message_index: int | None, work_id: str | None) -> None:
        super().__init__(f"the engine failed on message {message_index}, work {work_id!r}")
        self.message_index = message_index  # counted across the round's batches
        self.work_id = work_id
