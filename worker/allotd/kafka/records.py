"""Records as they are written and read, and the limits on a read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from msgspec import Struct

# A read stops soon after either of these, however well the records were compressed.
READ_RECORDS = 4_096
READ_BYTES = 2 << 20
UNPACKED_BYTES = 32 << 20  # the most that one compressed batch may hold
TENANT_UNPACKED_BYTES = 4 << 20  # the same on a tenant's topic, where unpacking it takes time from all the others


class NewRecords(ABC):
    """Records for one partition, from a maker that can encode many at once. It has checked their sizes."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[bytes]:
        """Their values."""

    @abstractmethod
    def encode(self, first: int, most_bytes: int) -> tuple[bytes, int]:
        """As many as fit from this one on, and at least one, as a batch holds them; and how many that is."""


Writable = NewRecords | Sequence[bytes]  # plain values get no keys


class Records(Struct):
    """A stretch of one partition. It has no records if it covers only what transactions left behind."""

    partition: int
    offsets: list[int]
    values: list[bytes | None]
    timestamps: list[int]
    next: int  # where reading goes on
    keys: list[bytes | None] = []
    # A batch that unpacks to too much appears as one record with no value. This has its first and last offsets.
    oversized: dict[int, int] = {}
    traceparents: dict[int, bytes] = {}  # the header of that name, by the index of each record that has one


def size_of(values: Sequence[bytes | None]) -> int:
    return sum(map(len, filter(None, values)))
