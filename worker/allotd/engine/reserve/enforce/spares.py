"""Keeps the emptiest ready, unreserved hosts for tasks that a loss or a drain displaces."""

import numpy as np

from allotd.kernels.rows import CPU, FENCES, HELD, LOGGED, MEMORY, RANK, SPARE, Ints, fullest_shares
from allotd.state.labels import ABSENT
from allotd.state.pool import Pool


class Spares:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._slots: Ints = np.flatnonzero(pool.room.rows[:, FENCES] & SPARE)
        self._basis: object = None
        self._seen = 0  # of the log of changed hosts

    def choose(self) -> bool:
        """Returns whether they changed. Hosts must have been ranked."""
        pool, room = self._pool, self._pool.room
        if not pool.policy.spares and not len(self._slots):
            return False
        # While the spares are untouched, only a host that has changed can overtake one.
        if self._circumstances() != self._basis:
            candidates = np.arange(pool.hosts.slots)
        elif len(changed := room.changed_since(self._seen)):
            candidates = np.union1d(self._slots, changed)
        else:
            return False
        before, self._slots = set(self._slots.tolist()), self._emptiest(candidates)
        after = set(self._slots.tolist())
        room.fence(before - after, -SPARE)
        room.fence(after - before, SPARE)
        self._basis, self._seen = self._circumstances(), room.log.item(0)
        return after != before

    def _circumstances(self) -> object:
        pool = self._pool
        return pool.hosts.version, pool.policy.spares, pool.room.rows[self._slots, LOGGED].tobytes()

    def _emptiest(self, slots: Ints) -> Ints:
        """By the share in use of the fullest resource; then the largest; then the last that work would choose."""
        hosts, room = self._pool.hosts, self._pool.room
        ready = hosts.usable[slots] & ~hosts.provisioning[slots]
        slots = slots[ready & (hosts.reservations.codes[slots] == ABSENT) & (room.rows[slots, FENCES] & HELD == 0)]
        loads = np.empty(hosts.slots)
        fullest_shares(room.rows, room.capacity, slots, loads)
        keys = (loads, 1), (room.capacity[:, CPU], -1), (room.capacity[:, MEMORY], -1), (room.rows[:, RANK], -1)
        wanted, emptiest = self._pool.policy.spares, []
        for by_slot, sign in keys:  # each settles some, and leaves those that tie to the next; that needs no sort
            if 0 < wanted < len(slots):
                last = np.partition(key := sign * by_slot[slots], wanted - 1)[wanted - 1]
                emptiest.append(slots[key < last])
                wanted, slots = wanted - len(emptiest[-1]), slots[key == last]
        return np.concatenate([*emptiest, slots[:wanted]])
