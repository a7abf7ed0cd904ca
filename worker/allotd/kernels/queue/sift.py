"""Picks out the lines of waiting work that are worth another try."""

from typing import NamedTuple

from allotd.kernels.accounts import AccountTable, admits
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import COUNT, CPU, Ints

# What a line waits for.
(
    VACANT,  # nothing: the row is not in use
    AWAKE,  # its turn
    NEW_QUOTA,
    NEW_HOST,
    HEADROOM,  # its group to use less
    ROOM,  # on a host
    PAUSE,  # after a search that ran out of steps
    ANY_CHANGE,
) = range(8)
NO_LINE = -1


class LineTable(NamedTuple):
    """A row for each line, which describes its first work."""

    waits_for: Ints
    tried: Ints  # when, on the backlog's clock
    witness: Ints  # the slot of a host whose loss could change its reason
    length: Ints
    account: Ints
    priority: Ints
    arrival: Ints
    total: Ints  # what it asks in all
    least: Ints  # the smallest amounts that any one of its tasks asks


@inlined
def _may_preempt(lines: LineTable, accounts: AccountTable, row: int) -> bool:
    """A first look, which may say yes too often."""
    account = lines.account[row]
    found = lines.priority[row] > accounts.lowest_priority[account]
    while accounts.guarded[account] and accounts.lent[0, COUNT]:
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


@lean_kernel
def sift(lines: LineTable, accounts: AccountTable, room: Ints, changed: int, loosened: int, woken: Ints) -> int:
    """Lists the rows that might now be placed, or wait for another reason, and returns how many they are.

    `room` is the most that is free on the hosts that gained some. `changed` and `loosened` are when anything last
    changed, and when room last grew. The rows that are left out count as tried.
    """
    count = 0
    for row in range(len(lines.tried)):
        waits_for = lines.waits_for[row]
        wakes = waits_for == AWAKE
        if waits_for >= HEADROOM and lines.tried[row] < changed:
            wakes = waits_for == ANY_CHANGE
            wakes |= admits(accounts, lines.account[row], lines.total[row]) == (waits_for == HEADROOM)
            if not wakes and waits_for != PAUSE:
                has_room = waits_for == ROOM and lines.tried[row] < loosened
                for column in range(CPU, len(room) if has_room else 0):
                    has_room &= lines.least[row, column] <= room[column]
                wakes = has_room or _may_preempt(lines, accounts, row)
                if not wakes:
                    lines.tried[row] = changed
        woken[count] = row
        count += wakes
    return count


@lean_kernel
def chain(rows: Ints, accounts: Ints, first: Ints, following: Ints) -> None:
    """Links these rows by account: `first` gets one for each of their accounts, and `following` leads to the rest."""
    for account in accounts:
        first[account] = NO_LINE
    for index in range(len(rows)):
        following[rows[index]], first[accounts[index]] = first[accounts[index]], rows[index]
