"""The ids that ended most recently, which cannot be used again. Each has its ending, fingerprint and trail.

The pool's own work and each tenant's have a list of their own. The longest lists are the ones that are cut, so nobody's
endings push out those of somebody who has fewer.
"""

from array import array
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Literal, NamedTuple
from zlib import crc32

import numpy as np

from allotd.messages import limits
from allotd.state.forgotten import Forgotten
from allotd.state.trails import TRAIL, Trails, hash_of

Ending = Literal["FINISHED", "FAILED", "CANCELLED"]
_ENDINGS: tuple[Ending | None, ...] = (None, "FINISHED", "FAILED", "CANCELLED")
_ENDING_BITS = 2
_SERIAL_BITS = 40  # of an ending's number. Those above say which list it is in.
_TRAIL_BYTES = TRAIL.itemsize
_FILTERED = 4  # a filter of forgotten ids has room for so many times as many as its owner's list has
NOT_KEPT = 0  # as a code: the id was only barred, or it ended under format 1


def codes_of(ending: Ending, fingerprints: Iterable[int]) -> list[int]:
    """One integer takes less memory, a million times over."""
    ending_code = _ENDINGS.index(ending)
    return [fingerprint << _ENDING_BITS | ending_code for fingerprint in fingerprints]


class Remembered(NamedTuple):
    """A copy of one owner's, oldest first."""

    tenant: str | None
    ids: list[str]
    codes: "array[int]"
    trails: bytearray
    forgotten: Forgotten


class _Endings:
    """One owner's, oldest first."""

    def __init__(self, tenant: str | None, first_number: int) -> None:
        self.tenant = tenant
        self.ids: list[str] = []
        self.codes = array("q")
        self.trails = bytearray()
        self.gone = Forgotten()  # what is known of those that it no longer has
        self.first_listed = first_number  # the number of the first in those three
        self.forgotten = 0  # how many of the first are only still to be cut off

    def __len__(self) -> int:
        return len(self.ids) - self.forgotten

    def trails_at(self, indexes: "Sequence[int] | np.ndarray") -> Trails:
        """Copies, since the list cannot grow while there is a view of it."""
        return np.frombuffer(self.trails, TRAIL).take(indexes)


class EndedIds:
    """Endings are numbered as they come. A job's index that is added again ends more than once, and its last counts."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._lists: list[_Endings] = []
        self._by_tenant: dict[str | None, _Endings] = {}
        self._total = 0

    def __contains__(self, id: str) -> bool:
        return id in self.numbers

    def add(self, ids: Sequence[str], codes: Sequence[int], trails: bytes, tenant: str | None = None) -> None:
        endings = self._list_of(tenant)
        self.numbers.update(zip(ids, count(endings.first_listed + len(endings.ids))))
        endings.ids += ids
        endings.codes += array("q", codes)
        endings.trails += trails
        self._total += len(ids)

    def add_each(self, ids: Sequence[str], codes: Sequence[int], trails: bytes, tenants: Sequence[str | None]) -> None:
        """The same, for work that may have several owners."""
        lists = {tenant: self._list_of(tenant) for tenant in dict.fromkeys(tenants)}
        numbers = self.numbers
        each_trail = np.frombuffer(trails, f"V{_TRAIL_BYTES}").tolist()
        for id, code, trail, tenant in zip(ids, codes, each_trail, tenants, strict=True):
            endings = lists[tenant]
            numbers[id] = endings.first_listed + len(endings.ids)
            endings.ids.append(id)
            endings.codes.append(code)
            endings.trails += trail
        self._total += len(ids)

    def restore_forgotten(self, forgotten: Forgotten, tenant: str | None) -> None:
        self._list_of(tenant).gone = forgotten

    def begin_tracking(self, time: float) -> None:
        """Formats 1 and 2 kept nothing of the ids that they forgot."""
        # Forgetting leaves as many as the limit, less what rounding each list's share down takes.
        if self._total + len(self._lists) >= limits.ENDED_IDS:
            for endings in self._lists:
                endings.gone.untracked_until = time

    def outcome(self, id: str) -> Ending | None:
        return _ENDINGS[self._code(id) % len(_ENDINGS)]

    def fingerprint(self, id: str) -> int:
        """0 if it is not known."""
        return self._code(id) >> _ENDING_BITS

    def tenant(self, id: str) -> str | None:
        """Whose work had this id, which must be remembered."""
        return self._lists[self.numbers[id] >> _SERIAL_BITS].tenant

    def trail(self, id: str) -> Trails:
        """An array of one, for an id that must be remembered."""
        number = self.numbers[id]
        endings = self._lists[number >> _SERIAL_BITS]
        return endings.trails_at([number - endings.first_listed])

    def members(self, families: Iterable[str], tenant: str | None, most: int | None = None) -> tuple[list[str], Trails]:
        """The ids and trails of these jobs or arrays and of their tasks, and of any whose hashes happen to match."""
        endings = self._by_tenant.get(tenant) or _Endings(tenant, 0)
        hashes = np.frombuffer(endings.trails, TRAIL)["family"][endings.forgotten :]
        indexes = np.flatnonzero(np.isin(hashes, np.array(list(map(hash_of, families)), np.uint32), kind="sort"))
        indexes = indexes[:most] + endings.forgotten
        return [endings.ids[index] for index in indexes.tolist()], endings.trails_at(indexes)

    def forgotten_until(self, id: str, tenant: str | None) -> float:
        """By when work with this id, or a task of it, had ended if it has been forgotten; 0 if none surely has."""
        endings = self._by_tenant.get(tenant)
        return 0.0 if endings is None else endings.gone.until(hash_of(id))

    def in_order(self) -> list[Remembered]:
        return [
            Remembered(
                each.tenant,
                each.ids[each.forgotten :],
                each.codes[each.forgotten :],
                each.trails[each.forgotten * _TRAIL_BYTES :],
                each.gone.copy(),
            )
            for each in sorted(self._lists, key=lambda endings: endings.tenant or "")
        ]

    def end_round(self, tracking_time: float) -> list[str]:
        """Forgets the oldest ids of those who have most, if there are too many in all, and returns them.

        `tracking_time` is the round's, or 0 under the formats that kept nothing of forgotten ids.
        """
        if self._total <= limits.ENDED_IDS:
            return []
        most = _fair_share(list(map(len, self._lists)), limits.ENDED_IDS)
        forgotten = []
        for endings in self._lists:
            if len(endings) > most:
                if tracking_time:
                    _note_forgotten(endings, len(endings) - most, tracking_time)
                forgotten += self._forget(endings, len(endings) - most)
        return forgotten

    def _list_of(self, tenant: str | None) -> _Endings:
        if tenant not in self._by_tenant:
            self._by_tenant[tenant] = _Endings(tenant, len(self._lists) << _SERIAL_BITS)
            self._lists.append(self._by_tenant[tenant])
        return self._by_tenant[tenant]

    def _code(self, id: str) -> int:
        number = self.numbers.get(id)
        if number is None:
            return NOT_KEPT
        endings = self._lists[number >> _SERIAL_BITS]
        return endings.codes[number - endings.first_listed]

    def _forget(self, endings: _Endings, how_many: int) -> list[str]:
        first = endings.forgotten
        ids = endings.ids[first : first + how_many]
        for number, id in enumerate(ids, endings.first_listed + first):
            if self.numbers.get(id) == number:
                del self.numbers[id]
        endings.forgotten += how_many
        self._total -= how_many
        # Cutting the lists moves all the rest, so it waits until it is worth that.
        if endings.forgotten > len(endings.ids) // 32:
            del endings.ids[: endings.forgotten]
            del endings.codes[: endings.forgotten]
            del endings.trails[: endings.forgotten * _TRAIL_BYTES]
            endings.first_listed += endings.forgotten
            endings.forgotten = 0
        return ids


def _note_forgotten(endings: _Endings, how_many: int, now: float) -> None:
    """Enters the oldest ids in their owner's filter, and those of their jobs and arrays, which now lack some tasks."""
    some = slice(endings.forgotten, endings.forgotten + how_many)
    trails = np.frombuffer(endings.trails, TRAIL)[some]
    own = np.fromiter(map(crc32, map(str.encode, endings.ids[some])), np.int64, how_many)  # as in `hash_of`
    families = list(set(trails["family"].tolist()) - {0})
    arrived, _, _, ended, _ = trails[-1].tolist()
    until = min(now, arrived + 1.001 * ended) if arrived else now  # a little late, since a short float is not exact
    endings.gone.add(np.concatenate((own.clip(1), np.array(families, np.int64))), until, _FILTERED * len(endings))


def _fair_share(sizes: list[int], total: int) -> int:
    """The most that each may keep, if what the smaller ones leave of the total is split evenly among the others."""
    sharing = len(sizes)
    for size in sorted(sizes):
        if size * sharing > total:
            break
        total -= size
        sharing -= 1
    return total // sharing
