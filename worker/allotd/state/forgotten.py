"""Which ids a pool may have forgotten, so that nobody searches old events for one that was only mistyped.

The hashes of forgotten ids go in a Bloom filter. A full one is followed by a new one, and the last two are kept.
"""

import numpy as np
from msgspec import Struct

from allotd.kernels.rows import Ints

_BITS_PER_ID = 8  # with two bits set for each, a full filter errs about one id in twenty
_SECOND_HASH = 0x9E3779B1


class Filter(Struct, array_like=True):
    bits: bytearray
    count: int = 0
    until: float = 0.0  # when the last of its ids had ended

    @property
    def is_full(self) -> bool:
        return self.count * _BITS_PER_ID >= 8 * len(self.bits)

    def add(self, hashes: Ints) -> None:
        np.bitwise_or.at(np.frombuffer(self.bits, np.uint8), *self._places(hashes))
        self.count += len(hashes)

    def may_have(self, id_hash: int) -> bool:
        indexes, masks = self._places(np.array([id_hash]))
        return bool((np.frombuffer(self.bits, np.uint8)[indexes] & masks).all())

    def _places(self, hashes: Ints) -> tuple[Ints, Ints]:
        """The bytes, and the bit in each."""
        bits = np.concatenate((hashes, hashes * _SECOND_HASH >> 24)) % (8 * len(self.bits))
        return bits >> 3, (1 << (bits & 7)).astype(np.uint8)


class Forgotten(Struct, array_like=True):
    """One owner's."""

    filters: list[Filter] = []
    untracked_until: float = 0.0  # any id at all may have ended before then

    def add(self, hashes: Ints, until: float, room: int) -> None:
        """They had ended by `until`. If a new filter is needed, it gets room for so many ids."""
        if not self.filters or self.filters[-1].is_full:
            self.filters.append(Filter(bytearray(room * _BITS_PER_ID // 8)))
        if len(self.filters) > 2:
            self.untracked_until = max(self.untracked_until, self.filters.pop(0).until)
        self.filters[-1].add(hashes)
        self.filters[-1].until = max(self.filters[-1].until, until)

    def until(self, id_hash: int) -> float:
        """When forgotten work with this id had ended at the latest; 0 if there is surely none."""
        return max([self.untracked_until, *(each.until for each in self.filters if each.may_have(id_hash))])

    def copy(self) -> "Forgotten":
        return Forgotten([Filter(each.bits[:], each.count, each.until) for each in self.filters], self.untracked_until)
