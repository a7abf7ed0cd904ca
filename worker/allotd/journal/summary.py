"""What the journal says besides the pool's state: who leads, how far the inputs are read, which snapshots count."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from allotd.journal.entries import (
    AnyEntry,
    Barrier,
    Beat,
    Catalogue,
    Cursor,
    ImportedPart,
    Loss,
    Resignation,
    Round,
    Snapshot,
)
from allotd.journal.frames import NO_CATALOGUE, DamagedError
from allotd.messages.codes import Topic

# What an entry costs to apply besides its bytes, in bytes that would take as long.
_ROUND_WEIGHT = 2_000
_OTHER_WEIGHT = 500


class JournalSummary(Struct):
    """The leader and its followers keep it alike, by applying each committed entry. A snapshot opens with it."""

    position: int = 0  # the journal offset from which entries are yet to be applied
    leader: Barrier | None = None
    resigned: bool = False
    heard: float = 0.0  # the time of the last entry
    cursors: dict[tuple[Topic, int], Cursor] = {}  # in the pool's own topics
    attended: float = 0.0  # seconds since the last round that count against leases
    lost_events: int = 0
    snapshots: list[Snapshot] = []
    catalogue: int = NO_CATALOGUE  # see `frames`
    tail_weight: int = 0  # the work of applying all that came after the newest catalogue
    # By tenant and partition. A deleted tenant's stay, so that nothing is read twice if it is set again.
    tenant_cursors: dict[str, dict[int, Cursor]] = {}

    def apply(self, entry: AnyEntry, size: int, end: int) -> None:
        """Take in an entry of `size` bytes before compression, whose records end at offset `end`."""
        self.tail_weight += size + (_ROUND_WEIGHT if isinstance(entry, Round) else _OTHER_WEIGHT)
        match entry:
            case Round():
                self._move(entry.cursors)
                self.attended = 0.0
            case Beat():
                self.attended = entry.attended
            case Barrier():
                if self.leader is None:
                    self._move(entry.starts)
                self.leader = entry
                self.resigned = False
            case Resignation():
                self.resigned = True
            case Catalogue():
                self.snapshots = entry.snapshots
                self.catalogue = self.position
                self.tail_weight = 0
            case Loss():
                self._move(entry.cursors)
                self.lost_events = entry.lost_events
            case ImportedPart(last=True):
                self.lost_events = entry.seq
        self.position = end
        self.heard = entry.time

    def cursor(self, tenant: str | None, topic: Topic, partition: int) -> Cursor | None:
        """How far a partition of the pool's topic, or of a tenant's, has been read."""
        if tenant is None:
            return self.cursors.get((topic, partition))
        return self.tenant_cursors.get(tenant, {}).get(partition)

    def unread(self, ends: Mapping[tuple[Any, int], int], tenant: str | None = None) -> dict[str, int]:
        """By input, the offsets before these ends that no round has read, in the pool's own topics or a tenant's."""
        counts: dict[str, int] = {}
        for (topic, partition), end in ends.items():
            cursor = self.cursor(tenant, topic, partition)
            counts[topic] = counts.get(topic, 0) + max(end - (cursor.next if cursor else 0), 0)
        return counts

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, payload: bytes) -> "JournalSummary":
        try:
            return msgspec.msgpack.decode(payload, type=cls)
        except msgspec.DecodeError:
            raise DamagedError("a snapshot that does not open with its summary") from None

    def _move(self, cursors: list[Cursor]) -> None:
        for cursor in cursors:
            if cursor.tenant is None:
                self.cursors[cursor.topic, cursor.partition] = cursor
            else:
                self.tenant_cursors.setdefault(cursor.tenant, {})[cursor.partition] = cursor
