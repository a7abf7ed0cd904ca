"""Keeps the emptiest ready, unreserved hosts that the pool owns for tasks that a loss or a drain displaces."""

import numpy as np
from msgspec import Struct

from allotd.kernels.rows import CPU, FENCES, HELD, LOGGED, MEMORY, RANK, SPARE, Ints, fullest_shares
from allotd.state.caches import HOSTS, POLICY, depends_on
from allotd.state.labels import ABSENT
from allotd.state.pool import Pool


class _LastChoice(Struct):
    changes: int | None = None  # how many the room had had by then; None if that choice says nothing of the next


class Spares:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._slots: Ints = np.flatnonzero((pool.room.rows[:, FENCES] & SPARE != 0) & ~pool.hosts.rented)

    def choose(self) -> bool:
        """Fences the spares, and returns whether they changed. Hosts must have been ranked."""
        room = self.pool.room
        if not self.pool.policy.spares and not len(self._slots):
            return False
        last_choice = self._last_choice
        if last_choice.changes == room.changes:
            return False
        before = set(self._slots.tolist())
        self._slots = self._emptiest(self._candidates(last_choice.changes))
        after = set(self._slots.tolist())
        room.fence(sorted(before - after), -SPARE)
        room.fence(sorted(after - before), SPARE)
        last_choice.changes = room.changes
        return after != before

    @depends_on(HOSTS, POLICY)
    def _last_choice(self) -> _LastChoice:
        return _LastChoice()

    def _candidates(self, since: int | None) -> Ints:
        """The slots that could be spares. While those are untouched, only a host that has changed can overtake one."""
        room = self.pool.room
        if since is None or (room.rows[self._slots, LOGGED] >= since).any():
            return np.arange(self.pool.hosts.slots)
        return np.union1d(self._slots, room.changed_since(since))

    def _emptiest(self, slots: Ints) -> Ints:
        """The spares among these: the least used in their fullest resource, then the largest, then the last by rank."""
        hosts = self.pool.hosts
        room = self.pool.room
        is_ready = hosts.usable[slots] & ~hosts.provisioning[slots] & ~hosts.rented[slots]
        is_open_to_all = (hosts.reservations.codes[slots] == ABSENT) & (room.rows[slots, FENCES] & HELD == 0)
        tied = slots[is_ready & is_open_to_all]
        loads = np.empty(hosts.slots)
        fullest_shares(room.rows, room.capacity, tied, loads)

        # Each key settles some hosts, and leaves those that tie for the last place to the next. That needs no sort.
        keys = (loads, 1), (room.capacity[:, CPU], -1), (room.capacity[:, MEMORY], -1), (room.rows[:, RANK], -1)
        wanted = self.pool.policy.spares
        settled = []
        for by_slot, sign in keys:
            if not 0 < wanted < len(tied):
                break
            key = sign * by_slot[tied]
            last_place = np.partition(key, wanted - 1)[wanted - 1]
            settled.append(tied[key < last_place])
            wanted -= len(settled[-1])
            tied = tied[key == last_place]
        return np.concatenate([*settled, tied[:wanted]])
