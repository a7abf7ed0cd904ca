"""Picks out the lines that are worth another try, given what has changed since each was last tried."""

from typing import Any, NamedTuple

import numpy as np

from allotd.kernels.accounts import NO_LABELLED_GUARANTEE, ROOT, AccountTable, is_under_ceilings
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.queue.lines import (
    AWAKE,
    DISPLACED,
    HEADROOM,
    HOLDER,
    MOVING,
    PAUSE,
    USUAL,
    VACANT,
    LineTable,
)
from allotd.kernels.queue.watches import (
    ANY_CHANGE,
    ANY_HOLD,
    FLAGS,
    HAS_CEILINGS,
    HAS_OWN_KEPT,
    NEEDS_EMPTY_HOST,
    OVER_A_CEILING,
    Watches,
    could_use_gained_room,
    fits_in,
    has_other_headroom,
    might_have_enough,
)
from allotd.kernels.rows import COUNT, CPU, UNSUMMED, Ints, has_in_all

_UNTRIED = 0  # as when a line was tried: it has been woken, and its turn may not have come


class Changes(NamedTuple):
    last: int  # when anything last changed, on the backlog's clock
    last_hold: int  # when holds last came to keep less from some work
    charges_seen: int  # the count of all charges, when the lines were last looked at


class FreeRoom(NamedTuple):
    rows: Ints  # by slot
    lent: Ints  # likewise
    gained: Ints  # the slots that have gained room
    most: Ints  # scratch, by column: the most that is free on any one of those, or -1 if there are none
    in_all: Ints  # scratch, for `has_in_all`
    most_with_lent: Ints  # scratch, by column: the most that evictions could free on any one host


@inlined
def _find_most_free(free: FreeRoom) -> None:
    for column in range(CPU, len(free.most)):
        free.most[column] = -1
        for slot in free.gained:
            free.most[column] = max(free.most[column], free.rows[slot, column], 0)


@inlined
def _might_have_room(lines: LineTable, watches: Watches, row: int, free: FreeRoom) -> bool:
    """Whether it could use a host that has gained room, and a gang fits the pool as a whole."""
    might = fits_in(lines.least, row, free.most) or watches.table[row, FLAGS] & NEEDS_EMPTY_HOST != 0
    might = might and could_use_gained_room(lines, watches, row, free.rows, free.gained)
    is_gang = might and lines.total[row, COUNT] > lines.least[row, COUNT] and lines.urgency[row] != MOVING
    return bool(has_in_all(free.rows, lines.total[row], free.in_all) if is_gang else might)


@inlined
def _is_concerned(lines: LineTable, watches: Watches, row: int, changes: Changes) -> bool:
    """Whether something that it watches has changed, apart from room."""
    flags = watches.table[row, FLAGS]
    is_concerned = flags & ANY_CHANGE != 0
    is_concerned |= flags & ANY_HOLD != 0 and lines.tried[row] < changes.last_hold
    is_concerned |= flags & HAS_OWN_KEPT != 0 and might_have_enough(lines, watches, row)
    return bool(is_concerned or (flags & HAS_CEILINGS != 0 and has_other_headroom(watches, row)))


@inlined
def might_be_within_guarantee(lines: LineTable, accounts: AccountTable, row: int) -> bool:
    account = lines.account[row]
    might = False
    while accounts.guarded[account]:
        might |= accounts.labelled_guarantee[account] != NO_LABELLED_GUARANTEE
        for column in range(COUNT, lines.total.shape[1]):
            unused = accounts.guaranteed[account, column] - accounts.used[account, column]
            might |= 0 < lines.total[row, column] <= unused
        account = accounts.parent[account]
    return bool(might)


@inlined
def _might_preempt(lines: LineTable, accounts: AccountTable, row: int) -> bool:
    """Whether it outranks work of its own group, has a hold, or may be within a guarantee."""
    outranks = lines.priority[row] > accounts.lowest_priority[lines.account[row]]
    return bool(outranks or lines.urgency[row] == HOLDER or might_be_within_guarantee(lines, accounts, row))


@inlined
def _evictions_might_free_quota(lines: LineTable, watches: Watches, accounts: AccountTable, row: int) -> bool:
    """Whether preemptible work uses enough under the ceilings that stop the line. It is true if none does stop it."""
    is_enough = True
    any_is_lent = False
    account = lines.account[row]
    while accounts.limited[account]:
        any_is_lent |= accounts.lent[account, COUNT] > 0
        for column in range(COUNT, lines.total.shape[1]):
            left = accounts.ceiling[account, column] - accounts.used[account, column] + accounts.lent[account, column]
            is_enough &= lines.total[row, column] <= max(left, 0)
        account = accounts.parent[account]
    if lines.waits_for[row] == HEADROOM:
        return bool(is_enough)
    return bool(any_is_lent or watches.table[row, FLAGS] & OVER_A_CEILING == 0)


@lean_kernel
def _find_most_with_lent(free: FreeRoom) -> None:
    for slot in range(len(free.rows)):
        for column in range(CPU, len(free.most_with_lent)):
            room = max(free.rows[slot, column], 0) + free.lent[slot, column]
            free.most_with_lent[column] = max(free.most_with_lent[column], room)


@inlined
def _evictions_might_free_room(lines: LineTable, row: int, free: FreeRoom) -> bool:
    if free.most_with_lent[CPU] == UNSUMMED:
        _find_most_with_lent(free)
    return bool(lines.urgency[row] == MOVING or fits_in(lines.least, row, free.most_with_lent))


@lean_kernel
def _mark_unchanged(accounts: AccountTable, charges_seen: int, unchanged: Ints) -> None:
    """Marks the leaves whose use under every ceiling is as it was, and whose work has nothing to evict."""
    for leaf in range(1, len(unchanged), 2):
        has_own_victims = accounts.lent[leaf, COUNT] != 0
        may_reclaim = accounts.guarded[leaf] != 0 and accounts.lent[ROOT, COUNT] != 0
        is_unchanged = not (has_own_victims or may_reclaim)
        account = leaf
        while accounts.limited[account]:
            is_unchanged &= accounts.charged_at[account] <= charges_seen
            account = accounts.parent[account]
        unchanged[leaf] = is_unchanged


@lean_kernel
def _list_concerned(lines: LineTable, accounts: AccountTable, charges_seen: int, unchanged: Ints, rows: Ints) -> int:
    """Lists every line but those at a ceiling under which nothing has changed. Returns how many it listed.

    That leaves out most of a deep backlog. The loops have no branch, so that they are vectorised.
    """
    waits_for = lines.waits_for
    any_at_a_ceiling = False
    for row in range(len(waits_for)):
        any_at_a_ceiling |= waits_for[row] == HEADROOM
    if any_at_a_ceiling:
        _mark_unchanged(accounts, charges_seen, unchanged)

    count = 0
    for row in range(len(waits_for)):
        sleeps_on = any_at_a_ceiling and (
            (waits_for[row] == HEADROOM)
            & (lines.tried[row] != _UNTRIED)
            & (lines.urgency[row] != HOLDER)
            & (unchanged[np.uint64(lines.account[row])] != 0)
        )
        rows[np.uint64(count)] = row
        count += (waits_for[row] != VACANT) & (not sleeps_on)
    return count


@lean_kernel
def pick_lines(
    lines: LineTable,
    watches: Watches,
    accounts: AccountTable,
    free: FreeRoom,
    changes: Changes,
    unchanged: Ints,
    picked: Ints,
) -> int:
    """Lists the lines that might now be placed, or wait for another reason, and returns how many they are.

    Those that are left out count as tried. `unchanged` is scratch, by account.
    """
    _find_most_free(free)
    for column in range(len(free.in_all)):
        free.in_all[column] = UNSUMMED
        free.most_with_lent[column] = UNSUMMED
    any_is_preemptible = accounts.lent[ROOT, COUNT] > 0
    count = 0
    for index in range(_list_concerned(lines, accounts, changes.charges_seen, unchanged, picked)):
        row: Any = np.uint64(picked[index])
        waits_for = lines.waits_for[row]
        wakes = waits_for == AWAKE
        if waits_for >= HEADROOM and lines.tried[row] < changes.last:
            if lines.urgency[row] != MOVING:  # a move needs no more quota
                was_over_quota = waits_for == HEADROOM
                is_over_quota = not is_under_ceilings(accounts, lines.account[row], lines.total[row])
                wakes = is_over_quota != was_over_quota
            if not wakes and waits_for != PAUSE:
                if waits_for != HEADROOM:
                    wakes = _is_concerned(lines, watches, row, changes) or _might_have_room(lines, watches, row, free)
                if not wakes and any_is_preemptible and _might_preempt(lines, accounts, row):
                    wakes = _evictions_might_free_quota(lines, watches, accounts, row)
                    wakes = wakes and _evictions_might_free_room(lines, row, free)
                if not wakes:
                    lines.tried[row] = changes.last
            if wakes and waits_for == HEADROOM:
                lines.tried[row] = _UNTRIED
        picked[count] = row
        count += wakes
    return count


@lean_kernel
def keep_most_urgent(urgency: Ints, rows: Ints) -> tuple[int, bool]:
    """Moves the most urgent of these lines to the front. Returns how many they are, and whether they are urgent."""
    most = USUAL
    for row in rows:
        most = max(most, urgency[row])
    if most == USUAL:
        return len(rows), False
    least_kept = min(most, DISPLACED)  # moves go along with displaced work
    count = 0
    for row in rows:
        if urgency[row] >= least_kept:
            rows[count] = row
            count += 1
    return count, True
