"""Orders the hosts on which evictions could make room, the cheapest first, for one newcomer after another.

A kernel estimates each host's cost once. The true cost is worked out only for a host that comes to the top, which then
goes back in at that cost.
"""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.victims import Victim, size_of
from allotd.kernels.compiler import bound
from allotd.kernels.evictions import EvictionCosts, estimate
from allotd.kernels.rows import PLENTY, RANK, Floats, Ints
from allotd.state.labels import Mask

_Entry = tuple[int, float, int, int, int, int]  # priority, size, attempts, how early it started, rank, slot
_MOST_COMPARED = 16


class Shortlist:
    def __init__(
        self, finder: Finder, offered: Mask, free: Ints, ask: Ints, hosts: Mask, own: int, excess: Floats
    ) -> None:
        """`own` is the newcomer's account. The caller keeps `excess` up to date."""
        pool, table = finder.pool, finder.running.table()
        self._pool, self._own, accounts = pool, own, pool.groups.accounts.table
        self._excess, slots = excess, pool.hosts.slots
        costs = EvictionCosts._make((np.full(slots, np.inf), *np.full((5, slots), PLENTY), np.zeros_like(free)))
        rows = np.flatnonzero(offered & hosts[table.slot])
        bound(estimate, table, accounts, rows, free, ask, pool.totals(), excess, own, costs)()
        found = np.flatnonzero(costs.size < np.inf)
        self.hosts = len(found)
        columns = costs.priority, costs.size.round(12), costs.attempts, -costs.started, pool.room.rows[:, RANK]
        self._entries: dict[int, list[_Entry]] = {}  # a heap for each victims' account
        for account, *entry in zip(
            *(c[found].tolist() for c in (costs.account, *columns)), found.tolist(), strict=True
        ):
            self._entries.setdefault(account, []).append(tuple(entry))
        for entries in self._entries.values():
            heapify(entries)
        self._accounts = list(map(self._standing, self._entries))
        heapify(self._accounts)

    def best(self, victims_on: Callable[[int], list[Victim] | None], *, again: bool = True) -> list[Victim] | None:
        """The victims on the cheapest host. Unless it may be asked for `again`, that host is then left out."""
        known: dict[int, list[Victim]] = {}
        while entry := self._pop():
            account, slot = entry[0], entry[1][-1]
            if slot not in known:
                if not (victims := victims_on(slot)):
                    continue
                known[slot], true = victims, self._entry(victims, slot)
                if (true[0] != account or true[1] > entry[1]) and len(known) < _MOST_COMPARED:
                    self._push(*true)
                    continue
            if again:
                self._push(*entry)
            return known[slot]
        return None

    def all_hosts(self) -> list[int]:
        return sorted({entry[-1] for entries in self._entries.values() for entry in entries})

    def _entry(self, victims: list[Victim], slot: int) -> tuple[int, _Entry]:
        chief = max(victims, key=lambda victim: (victim.is_own, victim.size))
        priority = max(victim.priority for victim in victims if victim.group is chief.group)
        wear = max(victim.wear for victim in victims)
        return chief.group.leaf, (priority, size_of(victims), *wear, self._pool.room.rows.item(slot, RANK), slot)

    def _standing(self, account: int) -> tuple[bool, float, float, _Entry, int]:
        """Priorities order a group's own hosts, and are never compared between groups."""
        first = self._entries[account][0]
        return account == self._own, first[1], -self._excess.item(account), (0, *first[1:]), account

    def _pop(self) -> tuple[int, _Entry] | None:
        while self._accounts:
            standing = heappop(self._accounts)
            if not (entries := self._entries[account := standing[-1]]):
                continue
            entry = heappop(entries) if standing == self._standing(account) else None
            if entries:
                heappush(self._accounts, self._standing(account))
            if entry:
                return account, entry
        return None

    def _push(self, account: int, entry: _Entry) -> None:
        heappush(entries := self._entries.setdefault(account, []), entry)
        if entries[0] is entry:
            heappush(self._accounts, self._standing(account))
