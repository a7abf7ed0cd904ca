"""Records as they are written and read, and the limits on a read."""

from collections.abc import Sequence

from msgspec import Struct

# A read stops soon after either of these, however well the records were compressed.
READ_RECORDS = 4_096
READ_BYTES = 2 << 20
UNPACKED_BYTES = 32 << 20  # the most that one compressed batch may hold


class NewRecords(Struct):
    """Records to be written to one partition, as parallel lists."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes]

    @classmethod
    def without_keys(cls, values: Sequence[bytes]) -> "NewRecords":
        return cls([None] * len(values), values)


class Records(Struct):
    """A stretch of one partition. It has no records if it covers only what transactions left behind."""

    partition: int
    offsets: list[int]
    values: list[bytes | None]
    timestamps: list[int]
    next: int  # where reading goes on
    keys: list[bytes | None] = []
    # A batch over `UNPACKED_BYTES` appears as one record with no value. This has its first and last offsets.
    oversized: dict[int, int] = {}


def size_of(values: Sequence[bytes | None]) -> int:
    return sum(map(len, filter(None, values)))
