"""What sleeping lines watch, and how much room each has on its hosts.

Room is counted in copies: how many tasks of a line would fit by their amounts alone. The counts are kept against the
room as it was last *seen*, and follow it host by host, so a change costs each line one look at the hosts that changed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.copies import copies_on
from allotd.kernels.queue.lines import AWAKE, OBSTACLE, ROOM, LineTable
from allotd.kernels.reserved import idle_gpus
from allotd.kernels.rows import ANY_EXCLUSIVE, COUNT, CPU, FENCES, GPU, SPARE, TASKS, Ints, has_amounts

# A line's watch. engine/queue/watches.py explains the columns up to PER_HOST.
FLAGS, OPEN_HOSTS, ROOMY_HOSTS, LEVEL, PER_HOST = range(5)
ASLEEP_SINCE = 5  # on the backlog's clock
AT_MOST = 6  # so many of its smallest task fit its open hosts
AT_LEAST = 7  # so many of its largest fit its roomy hosts
WATCH_COLUMNS = 8

# Its flags.
ANY_CHANGE = 1  # wakes it, since nothing more exact is known
ANY_HOLD = 2  # likewise a change in what holds keep from it
COUNTED = 4  # AT_MOST is kept up to date, and so is AT_LEAST if it has roomy hosts
LEAVES_KEPT = 8  # it cannot have the room that must stay kept for guarantees
NEEDS_EMPTY_HOST = 16
HAS_CEILINGS = 32  # on a label
HAS_OWN_KEPT = 64  # some room is kept for its own group, and that may move to any kept host
OVER_A_CEILING = 128  # on a label, whatever room its hosts have

EVERY_HOST, NO_HOST = range(2)  # the first two sets of hosts
NO_LEVEL = -1
_TASK = 1000  # as a count

# The layers of the room that was seen.
FREE = 0
UNSHARED = 1  # the same, but without the GPUs that are partly used
UNKEPT = 2  # what is free, less what must stay kept there
LAYERS = 3

# How a host has changed since it was last seen.
RELOADED = 1  # tasks have come or gone
ALTERED = 2  # in more than its load, so it may belong in other sets of hosts
GAINED = 4  # it has more of something, or has been altered

# For each ceiling on a label, a line has its entry in `Watches.headrooms`, and the range in which that changes nothing.
ENTRY, LOWEST, HIGHEST, RANGE_COLUMNS = range(4)


class Watches(NamedTuple):
    table: Ints  # by line
    largest: Ints  # by line, the greatest amounts that any one of its tasks asks
    beyond_own: Ints  # by line, its least amounts less the room that is kept for its own group
    ranges: Ints  # by line and ceiling
    headrooms: Ints  # what is left under each ceiling on a label
    host_sets: NDArray[np.uint8]  # each has a bit for each slot
    seen: Ints  # by layer, slot and column
    altered_at: Ints  # by slot, on the backlog's clock
    gained_at: Ints  # likewise
    next_in_domain: Ints  # by level and slot; the hosts of each domain form a ring


class Changed(NamedTuple):
    """An entry for each host that has changed."""

    slots: Ints
    how: Ints
    before: Ints  # by layer, entry and column


@inlined
def _tasks_in(lines: LineTable, row: int) -> int:
    return int(lines.total[row, COUNT] // _TASK)


@inlined
def _was_in(watches: Watches, row: int, which: int, slot: int) -> bool:
    """Whether the host was in one of the line's two sets when the line fell asleep."""
    return bool(watches.host_sets[watches.table[row, which], slot >> 3] >> (slot & 7) & 1)


@inlined
def _is_altered(watches: Watches, row: int, slot: int) -> bool:
    return bool(watches.altered_at[slot] > watches.table[row, ASLEEP_SINCE])


@inlined
def _may_be_open(watches: Watches, row: int, slot: int) -> bool:
    return _was_in(watches, row, OPEN_HOSTS, slot) or _is_altered(watches, row, slot)


@inlined
def _most_copies(lines: LineTable, watches: Watches, row: int, room: Ints, index: int) -> int:
    """The most tasks of the line that one host of `room`, which has all the layers, could take."""
    copies = copies_on(room[FREE], index, lines.least[row], watches.table[row, PER_HOST])
    if copies and watches.table[row, FLAGS] & LEAVES_KEPT:
        copies = copies_on(room[UNKEPT], index, watches.beyond_own[row], copies)
    return copies


@inlined
def _least_copies(lines: LineTable, watches: Watches, row: int, room: Ints, index: int) -> int:
    """Likewise, so many would surely fit."""
    return copies_on(room[UNSHARED], index, watches.largest[row], _tasks_in(lines, row))


@inlined
def fits_in(amounts: Ints, row: int, most: Ints) -> bool:
    """Whether a row of amounts is within `most` in every column."""
    column = np.uint64(CPU)
    end = np.uint64(len(most))
    while column < end and amounts[row, column] <= most[column]:
        column += np.uint64(1)
    return bool(column == end)


@lean_kernel
def count_copies(lines: LineTable, watches: Watches, row: int) -> None:
    """Adds the room on all hosts to the counts of a line that has just fallen asleep."""
    for slot in range(len(watches.altered_at)):
        if _was_in(watches, row, OPEN_HOSTS, slot):
            watches.table[row, AT_MOST] += _most_copies(lines, watches, row, watches.seen, slot)
        if _was_in(watches, row, ROOMY_HOSTS, slot):
            watches.table[row, AT_LEAST] += _least_copies(lines, watches, row, watches.seen, slot)


@lean_kernel
def see_hosts(rows: Ints, devices: Ints, lent: Ints, fixed: Ints, seen: Ints, changed: Changed) -> int:
    """Brings `seen` up to date for the listed hosts, and keeps in the list those that have changed. Counts them.

    `fixed` is what must stay kept on each host. `changed.how` comes with what the caller knows already.
    """
    count = 0
    for index, slot in enumerate(changed.slots):
        for layer in range(LAYERS):
            for column in range(rows.shape[1]):
                changed.before[layer, count, column] = seen[layer, slot, column]
        seen[FREE, slot, FENCES] = rows[slot, FENCES] & (SPARE | ANY_EXCLUSIVE)
        seen[FREE, slot, TASKS] = rows[slot, TASKS]
        for column in range(CPU, rows.shape[1]):
            free = max(rows[slot, column], 0)
            seen[FREE, slot, column] = free
            seen[UNSHARED, slot, column] = idle_gpus(rows, devices, slot) if column == GPU else free
            seen[UNKEPT, slot, column] = max(free - max(fixed[slot, column] - lent[slot, column], 0), 0)

        how = changed.how[index]
        if seen[FREE, slot, FENCES] != changed.before[FREE, count, FENCES]:
            how |= ALTERED
        if how & ALTERED:
            how |= RELOADED | GAINED
        differs = False
        for layer in range(LAYERS):
            for column in range(CPU, rows.shape[1]):
                more = seen[layer, slot, column] - changed.before[layer, count, column]
                differs |= more != 0
                how |= GAINED if more > 0 else 0
                how |= RELOADED if more != 0 and layer != UNKEPT else 0
        if how or differs:
            changed.slots[count] = slot
            changed.how[count] = how
            count += 1
    return count


@inlined
def _follow_open_hosts(lines: LineTable, watches: Watches, row: int, changed: Changed) -> None:
    for index, slot in enumerate(changed.slots):
        was_counted = _may_be_open(watches, row, slot)
        if was_counted:
            watches.table[row, AT_MOST] -= _most_copies(lines, watches, row, changed.before, index)
        if was_counted or changed.how[index] & ALTERED:
            watches.table[row, AT_MOST] += _most_copies(lines, watches, row, watches.seen, slot)


@inlined
def _follow_roomy_hosts(lines: LineTable, watches: Watches, row: int, changed: Changed) -> bool:
    """Returns whether the line may have lost the room that its reason says that it has."""
    had_room_there = False
    for index, slot in enumerate(changed.slots):
        was_roomy = _was_in(watches, row, ROOMY_HOSTS, slot)
        if was_roomy and changed.how[index] & RELOADED:
            had_room_there |= fits_in(lines.least, row, changed.before[FREE, index])
        if was_roomy and not _is_altered(watches, row, slot):
            watches.table[row, AT_LEAST] -= _least_copies(lines, watches, row, changed.before, index)
            if not changed.how[index] & ALTERED:
                watches.table[row, AT_LEAST] += _least_copies(lines, watches, row, watches.seen, slot)
    return bool(had_room_there and watches.table[row, AT_LEAST] < _tasks_in(lines, row))


@lean_kernel
def follow_hosts(lines: LineTable, watches: Watches, changed: Changed, most: Ints) -> None:
    """Brings the lines' counts up to date, and wakes those that may have lost their room.

    `most` is zeros, by layer and column. A line that asks for more than any changed host has, or had, is left alone.
    """
    for index, slot in enumerate(changed.slots):
        for layer in range(FREE if changed.how[index] & RELOADED else UNKEPT, LAYERS):
            for column in range(CPU, most.shape[1]):
                larger = max(changed.before[layer, index, column], watches.seen[layer, slot, column])
                most[layer, column] = max(most[layer, column], larger)

    most_free = most[FREE]
    most_unkept = most[UNKEPT]
    for row in range(len(watches.table)):
        is_asleep = lines.waits_for[row] == ROOM or lines.waits_for[row] == OBSTACLE
        if not (is_asleep and watches.table[row, FLAGS] & COUNTED):
            continue
        fits_what_is_free = fits_in(lines.least, row, most_free)
        leaves_kept = watches.table[row, FLAGS] & LEAVES_KEPT
        fits_what_it_may_use = fits_in(watches.beyond_own, row, most_unkept) if leaves_kept else fits_what_is_free
        if fits_what_it_may_use:
            _follow_open_hosts(lines, watches, row, changed)
        if fits_what_is_free and watches.table[row, ROOMY_HOSTS] != NO_HOST:
            may_have_lost_its_room = _follow_roomy_hosts(lines, watches, row, changed)
            if may_have_lost_its_room:
                lines.waits_for[row] = AWAKE


@inlined
def _domain_has_room(lines: LineTable, watches: Watches, row: int, first: int) -> bool:
    """Whether the domain of this host might take all of a gang that must stay in one."""
    ring = watches.next_in_domain[watches.table[row, LEVEL]]
    lacking = _tasks_in(lines, row)
    slot = first
    while True:
        if _may_be_open(watches, row, slot):
            lacking -= _most_copies(lines, watches, row, watches.seen, slot)
        slot = ring[slot]
        if lacking <= 0 or slot == first:
            return lacking <= 0


@inlined
def might_have_enough(lines: LineTable, watches: Watches, row: int) -> bool:
    return bool(watches.table[row, AT_MOST] >= _tasks_in(lines, row))


@inlined
def could_use_gained_room(lines: LineTable, watches: Watches, row: int, rows: Ints, gained: Ints) -> bool:
    """Whether one of these hosts has gained room since the line was tried, and that might be enough for it."""
    flags = watches.table[row, FLAGS]
    if flags & COUNTED and not might_have_enough(lines, watches, row):
        return False
    for slot in gained:
        if watches.gained_at[slot] <= lines.tried[row]:
            continue
        if flags & NEEDS_EMPTY_HOST:
            is_of_use = rows[slot, TASKS] == 0
        elif not _may_be_open(watches, row, slot):
            is_of_use = False
        elif flags & COUNTED:
            is_of_use = _most_copies(lines, watches, row, watches.seen, slot) > 0
            if is_of_use and watches.table[row, LEVEL] != NO_LEVEL:
                is_of_use = _domain_has_room(lines, watches, row, slot)
        else:
            is_of_use = has_amounts(rows, slot, lines.least[row])
        if is_of_use:
            return True
    return False


@inlined
def has_other_headroom(watches: Watches, row: int) -> bool:
    """Whether what is left under some ceiling on a label has changed enough to matter to the line."""
    has_changed = False
    for ceiling in range(watches.ranges.shape[1]):
        headroom = watches.headrooms[watches.ranges[row, ceiling, ENTRY]]
        has_changed |= headroom < watches.ranges[row, ceiling, LOWEST]
        has_changed |= headroom > watches.ranges[row, ceiling, HIGHEST]
    return bool(has_changed)
