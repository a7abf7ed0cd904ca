"""Picks out the lines of waiting work that are worth another try."""

from typing import Any, NamedTuple

import numpy as np

from allotd.kernels.accounts import NO_LABELLED_GUARANTEE, ROOT, AccountTable, admits
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import COUNT, CPU, UNSUMMED, Floats, Ints, has_in_all

# What a line waits for.
(
    VACANT,  # nothing: the row is not in use
    AWAKE,  # its turn
    NEW_QUOTA,  # or to be woken outright
    NEW_HOST,
    HEADROOM,  # its group to use less
    ROOM,  # on a host
    PAUSE,  # after a search that ran out of steps
    ANY_CHANGE,
) = range(8)
NO_LINE = -1
_UNTRIED = 0  # as when a line was tried: it has been woken, and its turn may not have come
MOST, IN_ALL = range(2)
USUAL, HOLDER, DISPLACED, MOVING = range(4)  # as urgency: each goes before all that is less urgent

_LIMITS_BEFORE_A_HOLD, _LONGEST_BEFORE_A_HOLD, _LONGEST_WITH_NO_LIMIT = 2, 36 * 3600.0, 24 * 3600.0


class LineTable(NamedTuple):
    """A row for each line, which describes its first work."""

    waits_for: Ints
    tried: Ints  # when, on the backlog's clock
    witness: Ints  # the slot of a host whose loss could change its reason
    length: Ints
    account: Ints
    priority: Ints
    arrival: Ints
    urgency: Ints
    since: Floats  # from when its wait counts
    limit: Floats  # on the time that it runs; infinite if it has none
    barred_until: Floats  # from a hold
    total: Ints  # what it asks in all
    least: Ints  # the smallest amounts that any one of its tasks asks


@inlined
def _may_preempt(lines: LineTable, accounts: AccountTable, row: int) -> bool:
    """A first look, which may say yes too often. Some work in the pool is preemptible."""
    account = lines.account[row]
    found = lines.priority[row] > accounts.lowest_priority[account]
    found |= lines.urgency[row] == HOLDER
    while accounts.guarded[account]:
        found |= accounts.labelled_guarantee[account] != NO_LABELLED_GUARANTEE
        for column in range(COUNT, lines.total.shape[1]):
            unused = accounts.guaranteed[account, column] - accounts.used[account, column]
            found |= 0 < lines.total[row, column] <= unused
        account = accounts.parent[account]
    return bool(found)


@lean_kernel
def most_room(rows: Ints, slots: Ints, room: Ints) -> None:
    """The most of each resource that is free on any of these hosts; -1 if there are none."""
    for column in range(CPU, len(room)):
        room[column] = -1
        for slot in slots:
            room[column] = max(room[column], rows[slot, column], 0)


@inlined
def _is_within(asks: Ints, row: int, room: Ints) -> bool:
    column, end = np.uint64(CPU), np.uint64(room.shape[1])
    while column < end and asks[row, column] <= room[MOST, column]:
        column += np.uint64(1)
    return bool(column == end)


class Clocks(NamedTuple):
    changed: int  # when anything last did, on the backlog's clock
    loosened: int  # when room last grew
    sifted: int  # when the lines were last looked at, by the count of all charges


@lean_kernel
def _mark_calm(accounts: AccountTable, sifted: int, calm: Ints) -> None:
    """The leaves whose use under every ceiling is as it was, and whose work has nothing to evict."""
    for leaf in range(1, len(calm), 2):
        account, calm[leaf] = leaf, accounts.lent[leaf, COUNT] == 0
        calm[leaf] &= not (accounts.guarded[leaf] and accounts.lent[ROOT, COUNT])
        while accounts.limited[account]:
            calm[leaf] &= accounts.charged_at[account] <= sifted
            account = accounts.parent[account]


@lean_kernel
def _list_restless(lines: LineTable, accounts: AccountTable, sifted: int, calm: Ints, rows: Ints) -> int:
    """Lists the rows that a change might concern. Most of a deep backlog is left out, so the loop has no branch."""
    waits, count, has_ceilings = lines.waits_for, 0, False
    for row in range(len(waits)):
        has_ceilings |= waits[row] == HEADROOM
    if has_ceilings:
        _mark_calm(accounts, sifted, calm)
    for row in range(len(waits)):
        rests = has_ceilings and (
            (waits[row] == HEADROOM)
            & (lines.tried[row] != _UNTRIED)
            & (lines.urgency[row] != HOLDER)
            & (calm[np.uint64(lines.account[row])] != 0)
        )
        rows[np.uint64(count)] = row
        count += (waits[row] != VACANT) & (not rests)
    return count


@lean_kernel
def sift(
    lines: LineTable, accounts: AccountTable, free: Ints, room: Ints, clocks: Clocks, calm: Ints, woken: Ints
) -> int:
    """Lists the rows that might now be placed, or wait for another reason, and returns how many they are.

    `room[MOST]` is the most that is free on the hosts that gained some. The rows that are left out count as tried.
    """
    count, changed, loosened = 0, clocks.changed, clocks.loosened
    room[IN_ALL] = UNSUMMED
    is_any_lent = accounts.lent[ROOT, COUNT] > 0
    for index in range(_list_restless(lines, accounts, clocks.sifted, calm, woken)):
        row: Any = np.uint64(woken[index])
        waits_for = lines.waits_for[row]
        wakes = waits_for == AWAKE
        if waits_for >= HEADROOM and lines.tried[row] < changed:
            wakes = waits_for == ANY_CHANGE
            if lines.urgency[row] != MOVING:
                wakes |= admits(accounts, lines.account[row], lines.total[row]) == (waits_for == HEADROOM)
            if not wakes and waits_for != PAUSE:
                has_room = waits_for == ROOM and lines.tried[row] < loosened
                has_room = has_room and _is_within(lines.least, row, room)
                if has_room and lines.total[row, COUNT] > lines.least[row, COUNT] and lines.urgency[row] != MOVING:
                    has_room = has_in_all(free, lines.total[row], room[IN_ALL])
                wakes = has_room or (is_any_lent and _may_preempt(lines, accounts, row))
                if not wakes:
                    lines.tried[row] = changed
            if wakes and waits_for == HEADROOM:
                lines.tried[row] = _UNTRIED
        woken[count] = row
        count += wakes
    return count


class Patience(NamedTuple):
    now: float
    hold_after: float
    typical_run: float


@lean_kernel
def ripe_for_a_hold(lines: LineTable, patience: Patience, for_hosts: bool, ripe: Ints) -> tuple[int, float]:
    """Lists the rows that have waited long enough. Returns how many they are, and when the next will have.

    Work waits in proportion to how long it will run, so that short work is not kept behind every long one.
    """
    count, next_ripe = 0, np.inf
    for row in range(len(lines.tried)):
        waits_for = lines.waits_for[row]
        if waits_for < HEADROOM or not (for_hosts or waits_for == HEADROOM):
            continue
        if lines.since[row] + patience.hold_after > next_ripe + 1e-3:
            continue
        wait = min(patience.typical_run, _LONGEST_WITH_NO_LIMIT)
        if lines.limit[row] < np.inf:
            wait = min(_LIMITS_BEFORE_A_HOLD * lines.limit[row], _LONGEST_BEFORE_A_HOLD)
        wait = patience.hold_after if lines.urgency[row] >= DISPLACED else max(wait, patience.hold_after)
        ripens = max(np.rint((lines.since[row] + wait) * 1e6) / 1e6, lines.barred_until[row])
        ripe[count] = row
        count += ripens <= patience.now
        next_ripe = min(next_ripe, ripens) if ripens > patience.now else next_ripe
    return count, next_ripe


@lean_kernel
def chain(rows: Ints, accounts: Ints, first: Ints, following: Ints) -> None:
    """Links these rows by account: `first` gets one for each of their accounts, and `following` leads to the rest."""
    for account in accounts:
        first[account] = NO_LINE
    for index in range(len(rows)):
        following[rows[index]], first[accounts[index]] = first[accounts[index]], rows[index]


@lean_kernel
def unchain(first: Ints, following: Ints, accounts: Ints, lengths: Ints, account: int, rows: Ints) -> int:
    """Lists one account's rows, less those whose line has gone since, and returns how many they are."""
    count, row = 0, first[account]
    while row != NO_LINE:
        rows[count] = row
        count, row = count + (lengths[row] > 0 and accounts[row] == account), following[row]
    return count
