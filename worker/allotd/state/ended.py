"""The ids that ended most recently, which cannot be used again, with how each ended and what it had asked for.

The pool's own work and each tenant's have a list of their own. The longest lists are the ones that are cut, so nobody's
endings push out those of somebody who has fewer.
"""

from array import array
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Literal

from allotd.messages import limits

Ending = Literal["FINISHED", "FAILED", "CANCELLED"]
_ENDINGS: tuple[Ending | None, ...] = (None, "FINISHED", "FAILED", "CANCELLED")
_ENDING_BITS = 2
_SERIAL_BITS = 40  # of an ending's number. Those above say which list it is in.
NOT_KEPT = 0  # as a code: the id was only barred, or it ended under format 1


def codes_of(ending: Ending, fingerprints: Iterable[int]) -> list[int]:
    """One integer takes less memory, a million times over."""
    ending_code = _ENDINGS.index(ending)
    return [fingerprint << _ENDING_BITS | ending_code for fingerprint in fingerprints]


class _Endings:
    """One owner's, oldest first."""

    def __init__(self, tenant: str | None, first_number: int) -> None:
        self.tenant = tenant
        self.ids: list[str] = []
        self.codes = array("q")
        self.first_listed = first_number  # the number of the first in those two
        self.forgotten = 0  # how many of the first are only still to be cut off

    def __len__(self) -> int:
        return len(self.ids) - self.forgotten


class EndedIds:
    """Endings are numbered as they come. A job's index that is added again ends more than once, and its last counts."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._lists: list[_Endings] = []
        self._by_tenant: dict[str | None, _Endings] = {}
        self._total = 0

    def __contains__(self, id: str) -> bool:
        return id in self.numbers

    @property
    def may_have_forgotten(self) -> bool:
        """Forgetting leaves as many as the limit, less what rounding each list's share down takes."""
        return self._total + len(self._lists) >= limits.ENDED_IDS

    def add(self, ids: Sequence[str], codes: Sequence[int], tenant: str | None = None) -> None:
        endings = self._list_of(tenant)
        self.numbers.update(zip(ids, count(endings.first_listed + len(endings.ids))))
        endings.ids += ids
        endings.codes += array("q", codes)
        self._total += len(ids)

    def add_each(self, ids: Sequence[str], codes: Sequence[int], tenants: Sequence[str | None]) -> None:
        """The same, for work that may have several owners."""
        lists = {tenant: self._list_of(tenant) for tenant in dict.fromkeys(tenants)}
        numbers = self.numbers
        for id, code, tenant in zip(ids, codes, tenants, strict=True):
            endings = lists[tenant]
            numbers[id] = endings.first_listed + len(endings.ids)
            endings.ids.append(id)
            endings.codes.append(code)
        self._total += len(ids)

    def outcome(self, id: str) -> Ending | None:
        return _ENDINGS[self._code(id) % len(_ENDINGS)]

    def fingerprint(self, id: str) -> int:
        """0 if it is not known."""
        return self._code(id) >> _ENDING_BITS

    def tenant(self, id: str) -> str | None:
        """Whose work had this id, which must be remembered."""
        return self._lists[self.numbers[id] >> _SERIAL_BITS].tenant

    def beginning_with(self, prefix: str, tenant: str | None) -> list[str]:
        """It goes through all of that owner's ids."""
        endings = self._by_tenant.get(tenant)
        return [id for id in endings.ids[endings.forgotten :] if id.startswith(prefix)] if endings else []

    def in_order(self) -> list[tuple[str | None, list[str], "array[int]"]]:
        """Each owner, with copies of its ids and of their codes, oldest first."""
        lists = sorted(self._lists, key=lambda endings: endings.tenant or "")
        return [(each.tenant, each.ids[each.forgotten :], each.codes[each.forgotten :]) for each in lists]

    def end_round(self) -> None:
        """Forgets the oldest ids of those who have most, if there are too many in all."""
        if self._total <= limits.ENDED_IDS:
            return
        most = _fair_share(list(map(len, self._lists)), limits.ENDED_IDS)
        for endings in self._lists:
            if len(endings) > most:
                self._forget(endings, len(endings) - most)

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

    def _forget(self, endings: _Endings, how_many: int) -> None:
        first = endings.forgotten
        for number, id in enumerate(endings.ids[first : first + how_many], endings.first_listed + first):
            if self.numbers.get(id) == number:
                del self.numbers[id]
        endings.forgotten += how_many
        self._total -= how_many
        # Cutting the lists moves all the rest, so it waits until it is worth that.
        if endings.forgotten > len(endings.ids) // 32:
            del endings.ids[: endings.forgotten]
            del endings.codes[: endings.forgotten]
            endings.first_listed += endings.forgotten
            endings.forgotten = 0


def _fair_share(sizes: list[int], total: int) -> int:
    """The most that each may keep, if what the smaller ones leave of the total is split evenly among the others."""
    sharing = len(sizes)
    for size in sorted(sizes):
        if size * sharing > total:
            break
        total -= size
        sharing -= 1
    return total // sharing
