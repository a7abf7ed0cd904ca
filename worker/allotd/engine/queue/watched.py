"""Keeps the arrays of kernels/queue/watches.py: each sleeping line's watch, and the room as it was last seen."""

from operator import gt

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.lines import Lines
from allotd.engine.queue.watches import MOST_CEILINGS, HeadroomRange, Watch
from allotd.engine.reserve.enforce.kept_room import KeptRoom
from allotd.kernels.compiler import bound
from allotd.kernels.queue import watches as kernel
from allotd.kernels.queue.lines import OBSTACLE, ROOM
from allotd.kernels.queue.watches import (
    ALTERED,
    COUNTED,
    EVERY_HOST,
    FLAGS,
    GAINED,
    HAS_OWN_KEPT,
    LEAVES_KEPT,
    NO_HOST,
    Watches,
)
from allotd.kernels.rows import COUNT, DEVICE, GPU, PLENTY, Ints
from allotd.state.caches import HOSTS, LAYOUT, depends_on
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.work import Task, one_of_each

_MOST_LEVELS = 8
_NO_SLOTS: Ints = np.zeros(0, np.int64)


def _padded(array: np.ndarray, *shape: int) -> np.ndarray:
    if array.shape == shape:
        return array
    return np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])


class Watched:
    """Its arrays only ever grow. When they do differs between workers, and so must wake nothing."""

    def __init__(self, finder: Finder, lines: Lines) -> None:
        self.pool = finder.pool
        self._reserved = finder.reserved
        self._lines = lines
        self._arrays = Watches(
            table=np.zeros((0, kernel.WATCH_COLUMNS), np.int64),
            largest=np.zeros((0, 0), np.int64),
            beyond_own=np.zeros((0, 0), np.int64),
            ranges=np.zeros((0, MOST_CEILINGS, kernel.RANGE_COLUMNS), np.int64),
            headrooms=np.zeros(1, np.int64),  # the first is always 0, and stands for no ceiling
            host_sets=np.zeros((2, 0), np.uint8),
            seen=np.zeros((kernel.LAYERS, 0, 0), np.int64),
            altered_at=_NO_SLOTS,
            gained_at=_NO_SLOTS,
            next_in_domain=np.zeros((0, 0), np.int64),
        )
        self._set_rows: dict[bytes, int] = {}  # of `host_sets`, by their bits
        self._vacant_sets: list[int] = []
        self._levels: list[str] = []
        self._entries: dict[tuple[int, str], int] = {}  # of `headrooms`, by account and key
        self._fixed: Ints = np.zeros((0, 0), np.int64)  # by slot, what must stay kept there
        self._fixed_for: KeptRoom | None = None
        self._fixed_slots = _NO_SLOTS
        self._own_kept: dict[Group, list[int]] = {}  # by column, the most that its lines reckon with
        self._own_kept_for: KeptRoom | None = None
        self._changes_seen = 0  # how many the room had had
        self.flags = 0  # all that any line may have

    @depends_on(LAYOUT, "_line_rows")
    def _sized(self) -> Watches:
        old = self._arrays
        slots, columns = self.pool.room.rows.shape
        lines = self._line_rows
        self._fixed = _padded(self._fixed, slots, columns)
        self._arrays = old._replace(
            table=_padded(old.table, lines, kernel.WATCH_COLUMNS),
            largest=_padded(old.largest, lines, columns),
            beyond_own=_padded(old.beyond_own, lines, columns),
            ranges=_padded(old.ranges, lines, MOST_CEILINGS, kernel.RANGE_COLUMNS),
            host_sets=_padded(old.host_sets, len(old.host_sets), (slots + 7) // 8),
            seen=_padded(old.seen, kernel.LAYERS, slots, columns),
            altered_at=_padded(old.altered_at, slots),
            gained_at=_padded(old.gained_at, slots),
        )
        self._arrays.host_sets[EVERY_HOST] = 0xFF
        return self._arrays

    @property
    def _line_rows(self) -> int:
        return len(self._lines.table.length)

    @property
    def arrays(self) -> Watches:
        _ = self._sized  # which pads them, if hosts, columns or lines have grown
        return self._arrays

    def with_domains(self) -> Watches:
        """The arrays, with `next_in_domain` up to date."""
        return self.arrays._replace(next_in_domain=self._rings) if self._levels else self.arrays

    # A line that falls asleep

    def write(self, row: int, tasks: list[Task], watch: Watch, now: int) -> None:
        """Enters a line's watch. If it is COUNTED, the room must just have been seen."""
        open_hosts = EVERY_HOST if watch.open_hosts is None else self._set_row(watch.open_hosts)
        self.arrays.table[row, kernel.OPEN_HOSTS] = open_hosts  # so that its row is not given to the next set
        roomy_hosts = NO_HOST if watch.roomy_hosts is None else self._set_row(watch.roomy_hosts)
        level = self._level_row(watch.level)
        per_host = min(watch.per_host, len(tasks))
        at_least = 0 if watch.amounts_tell_all else -PLENTY
        arrays = self.arrays
        arrays.table[row] = watch.flags, open_hosts, roomy_hosts, level, per_host, now, 0, at_least
        self.flags |= watch.flags
        if watch.flags & COUNTED:
            largest = np.max([self.pool.room.ask(task.shape) for task in one_of_each(tasks)], axis=0)
            largest[GPU] += -largest[GPU] % DEVICE  # shares of a GPU may not add up, but each fits a whole one
            arrays.largest[row, COUNT:] = largest[COUNT:]
            own = self._note_own_kept(tasks[0].group) if watch.flags & HAS_OWN_KEPT else 0
            arrays.beyond_own[row] = np.maximum(self._lines.table.least[row] - own, 0)
            bound(kernel.count_copies, self._lines.table, arrays, row)()

    def _note_own_kept(self, group: Group) -> list[int]:
        """Returns what is kept for the group, and a little more, since a share of a choice is rounded."""
        own = [amount + 1 if amount else 0 for amount in self._reserved.keep_room().own_total(group)]
        self._own_kept[group] = list(map(min, own, self._own_kept.get(group, own)))
        return own

    def write_ranges(self, row: int, ranges: list[HeadroomRange]) -> None:
        written = [(self._note_headroom(each.node, each.key, each.limit), each.lowest, each.highest) for each in ranges]
        self.arrays.ranges[row] = written + [(0, 0, 0)] * (MOST_CEILINGS - len(ranges))

    def _set_row(self, hosts: Mask) -> int:
        bits = np.packbits(hosts, bitorder="little")
        key = bits.tobytes()
        if key not in self._set_rows:
            if not self._vacant_sets:
                self._make_room_for_sets()
            self._set_rows[key] = self._vacant_sets.pop()
            self.arrays.host_sets[self._set_rows[key]] = bits
        return self._set_rows[key]

    def _make_room_for_sets(self) -> None:
        """Drops the sets that no line has, and leaves room for as many more as there are lines."""
        arrays = self.arrays
        in_use = {EVERY_HOST, NO_HOST, *arrays.table[:, [kernel.OPEN_HOSTS, kernel.ROOMY_HOSTS]].ravel().tolist()}
        self._set_rows = {bits: row for bits, row in self._set_rows.items() if row in in_use}
        rows = max(len(arrays.host_sets), 2 * len(in_use) + len(arrays.table) // 64)
        self._arrays = arrays._replace(host_sets=_padded(arrays.host_sets, rows, arrays.host_sets.shape[1]))
        self._vacant_sets = [row for row in range(rows) if row not in in_use]

    def _level_row(self, level: str | None) -> int:
        if level and level not in self._levels and len(self._levels) < _MOST_LEVELS:
            self._levels.append(level)
            del self._rings
        return self._levels.index(level) if level in self._levels else kernel.NO_LEVEL

    @depends_on(HOSTS, LAYOUT)
    def _rings(self) -> Ints:
        rings = np.empty((len(self._levels), self.pool.hosts.slots), np.int64)
        for ring, level in zip(rings, self._levels, strict=True):
            codes = self.pool.hosts.label(level).codes
            by_domain = np.argsort(codes)
            _, firsts, sizes = np.unique(codes[by_domain], return_index=True, return_counts=True)
            ring[by_domain] = np.roll(by_domain, -1)
            ring[by_domain[firsts + sizes - 1]] = by_domain[firsts]
        return rings

    # Following the pool

    def see_headrooms(self, node: Group) -> None:
        """Reads again what is left under the group's own ceilings, as far as lines watch them."""
        for key, limit in node.quota.max:
            if (node.account, key) in self._entries:
                self._note_headroom(node, key, limit)

    def _note_headroom(self, node: Group, key: str, limit: int) -> int:
        """Returns the ceiling's entry."""
        entry = self._entries.setdefault((node.account, key), len(self._entries) + 1)
        if entry == len(self._arrays.headrooms):
            self._arrays = self._arrays._replace(headrooms=_padded(self._arrays.headrooms, 2 * entry))
        self._arrays.headrooms[entry] = limit - node.used[key]
        return entry

    def groups_with_more_kept(self) -> list[Group]:
        """Those for which more is kept now than their lines reckon with. The caller must wake those lines."""
        kept_room = self._reserved.keep_room()
        if kept_room is self._own_kept_for:
            return []
        self._own_kept_for = kept_room
        groups = []
        for group, most in list(self._own_kept.items()):
            own = kept_room.own_total(group)
            if group not in self._lines.by_group:
                del self._own_kept[group]
            elif len(own) != len(most) or any(map(gt, own, most)):
                del self._own_kept[group]
                groups.append(group)
        return groups

    def drop_unused_flags(self) -> None:
        """Takes out of `flags` what no sleeping line has any more, so that it is no longer followed."""
        waits_for = self._lines.table.waits_for
        is_asleep = (waits_for == ROOM) | (waits_for == OBSTACLE)
        self.flags = int(np.bitwise_or.reduce(self.arrays.table[:, FLAGS] * is_asleep))

    def see_hosts(self, reloaded: set[int], altered: set[int], now: int) -> list[int] | None:
        """Follows all that has changed on hosts. Returns those that have gained room, or None if none has changed.

        Those that are `reloaded` or `altered` have changed even if they have as much free as before.
        """
        room = self.pool.room
        arrays = self.arrays
        touched = room.changed_since(self._changes_seen).tolist() + self._see_kept_room()
        self._changes_seen = room.changes
        how = dict.fromkeys(touched, 0) | dict.fromkeys(reloaded, kernel.RELOADED) | dict.fromkeys(altered, ALTERED)
        if not how:
            return None
        slots = np.fromiter(how, np.int64, len(how))
        before = np.empty((kernel.LAYERS, len(how), room.rows.shape[1]), np.int64)
        changed = kernel.Changed(slots, np.fromiter(how.values(), np.int64, len(how)), before)
        count = bound(kernel.see_hosts, room.rows, room.devices, room.lent, self._fixed, arrays.seen, changed)()
        if not count:
            return None

        changed = kernel.Changed(slots[:count], changed.how[:count], before)
        most = np.zeros((kernel.LAYERS, room.rows.shape[1]), np.int64)
        bound(kernel.follow_hosts, self._lines.table, arrays, changed, most)()
        arrays.altered_at[changed.slots[changed.how & ALTERED != 0]] = now
        gained: list[int] = changed.slots[changed.how & GAINED != 0].tolist()
        return gained

    def _see_kept_room(self) -> list[int]:
        """Writes down what must stay kept, if any line has to leave that. Returns the slots where it may differ."""
        if not self.flags & LEAVES_KEPT:
            return []
        kept_room = self._reserved.keep_room()
        if kept_room is self._fixed_for:
            return []
        slots_before = self._fixed_slots
        self._fixed_for = kept_room
        self._fixed_slots, amounts = kept_room.fixed
        self._fixed[slots_before] = 0
        self._fixed[self._fixed_slots, : amounts.shape[1]] = amounts
        return [*slots_before.tolist(), *self._fixed_slots.tolist()]
