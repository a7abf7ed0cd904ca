"""What the journal holds. Entries are stored as arrays: a new field goes last and has a default.

docs/internals/formats.md describes them, and says when the format's number must change.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from msgspec import Struct

from allotd.messages.codes import Topic
from allotd.messages.commands import Rejection
from allotd.state.changes import Conditions, Delta


class Cursor(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How far one input partition has been read. Its last message tells this topic from one made again."""

    topic: Topic
    partition: int
    next: int
    last: int | None = None  # the offset of the last message read
    checksum: int = 0  # of that message
    tenant: str | None = None  # whose topic it is; None for the pool's own


class Messages(Struct, array_like=True):
    """What a round read from one partition, as it was sent. Those not in `rejections` were accepted."""

    topic: Topic
    partition: int
    offsets: list[int]
    values: list[bytes | None]
    rejections: dict[int, Rejection]  # by offset
    delays: list[float] = []  # empty, or the seconds for which each lay unread
    tenant: str | None = None


class PackedMessages(Struct, array_like=True, omit_defaults=True):
    """`Messages` as they are stored, with no object for each message. A null value is an empty one."""

    topic: Topic
    partition: int
    offset_ranges: list[tuple[int, int]]  # the first of each, and the one after its last
    sizes: list[int]
    values: bytes  # joined
    rejections: dict[int, Rejection]
    delays: list[float]
    tenant: str | None = None

    def unpacked(self) -> Messages:
        offsets = [offset for start, end in self.offset_ranges for offset in range(start, end)]
        bounds = pairwise(accumulate(self.sizes, initial=0))
        values: list[bytes | None] = [self.values[start:end] for start, end in bounds]
        return Messages(self.topic, self.partition, offsets, values, self.rejections, self.delays, self.tenant)


class Snapshot(Struct, frozen=True, array_like=True):
    """Where to find a pool's state as it was after one round."""

    round: int
    time: float
    resume: int  # the journal offset from which entries apply to it
    start: int  # its offsets in the snapshots topic
    end: int
    parts: int
    size: int  # bytes, before compression


class Entry(Struct, array_like=True):
    time: float  # Unix seconds, by the writer's clock


class Round(Entry, tag="round"):
    """One round. Recovery needs only `delta` and `cursors`; the rest is for deciding it again."""

    delta: Delta
    cursors: list[Cursor]  # those that moved
    unpacked_messages: list[Messages]  # only in formats 1 and 2
    conditions: Conditions
    events_checksum: int
    packed_messages: list[PackedMessages] = []

    @property
    def messages(self) -> list[Messages]:
        """In the order in which they were applied."""
        return self.unpacked_messages or [packed.unpacked() for packed in self.packed_messages]

    def rejections(self, tenant: str | None = None) -> Iterator[tuple[Topic, int, int, Rejection]]:
        """Those from the pool's own topics or a tenant's, each with its message's topic, partition and offset."""
        for read in self.unpacked_messages or self.packed_messages:
            if read.tenant == tenant:
                for offset, rejection in read.rejections.items():
                    yield read.topic, read.partition, offset, rejection


class Barrier(Entry, tag="barrier"):
    """A worker takes the lead. All that follows is its own, up to the next barrier."""

    worker: str
    nonce: str
    version: str  # allotd's, and so the engine's
    plugins: dict[str, str]  # name to version
    starts: list[Cursor]  # where the inputs begin; they count only in a new pool
    importing: bool = False  # it is `allotd import`'s, and no worker may lead until an import has finished


class Beat(Entry, tag="beat"):
    """The leader has had nothing to do, and is still there."""

    attended: float  # seconds since the last round that count against leases


class Resignation(Entry, tag="resignation"):
    """The leader has stopped, and anybody may follow it at once."""


class Catalogue(Entry, tag="catalogue"):
    """The snapshots that count from now on, oldest first."""

    snapshots: list[Snapshot]


class Loss(Entry, tag="loss"):
    """An operator has accepted that input or events are gone."""

    gaps: list[str]  # as they were described to the operator
    cursors: list[Cursor]  # where reading goes on
    lost_events: int  # how many of the pool's events are not counted in the events topic's offsets


class ImportedPart(Entry, tag="imported"):
    """A part of the snapshot from which `allotd import` starts a new pool. The parts count once the last is there."""

    index: int
    last: bool
    seq: int  # of the old pool's last event; this pool's events topic has none of those
    part: bytes


AnyEntry = Round | Barrier | Beat | Resignation | Catalogue | Loss | ImportedPart


def events_checksum(encoded: Sequence[bytes]) -> int:
    """Of a round's events, each as the JSON that was published."""
    return zlib.crc32(b"\n".join(encoded))


def message_checksum(value: bytes | None, timestamp: int) -> int:
    # With the timestamp, the same file sent again to a new topic does not pass for the old one.
    return zlib.crc32(value or b"", timestamp & 0xFFFFFFFF)
