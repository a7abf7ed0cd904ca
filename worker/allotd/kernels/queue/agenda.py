"""Which work of a group goes next in a pass: by priority, and then by arrival.

A leaf has two kinds of work to try. Its arrivals, which stand in no line yet, are a sorted list that lasts the round.
The lines that have been woken are a heap that lasts the pass. kernels/queue/turns.py says which leaf is first.
"""

from typing import NamedTuple

from allotd.kernels.accounts import AccountTable
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.queue.lines import NO_LINE, LineTable
from allotd.kernels.queue.turns import NOBODY, TurnTable, drop, first_leaf, line_up
from allotd.kernels.rows import Ints

NO_ARRIVAL = -1
_UNSTARTED = -1

# An arrival and an entry of a heap both open with where they stand in the order.
PRIORITY, ARRIVAL = range(2)
LINE, HEAP_COLUMNS = range(2, 4)
ROW, NEXT, ARRIVAL_COLUMNS = range(2, 5)


class Arrivals(NamedTuple):
    """The round's arrivals that have yet to have their turn, in one linked list for each leaf."""

    entries: Ints
    first: Ints  # by leaf, its first entry, or NO_ARRIVAL
    leaves: Ints  # those whose lists may have entries, and last of all how many they are


class Agenda(NamedTuple):
    arrivals: Arrivals
    with_arrivals: bool  # whether they take part in this pass
    heaps: Ints  # one after another
    heap_start: Ints  # these two are by leaf
    heap_size: Ints


class Turn(NamedTuple):
    """It is the turn of an arrival or of a line; or of NOBODY, and the pass is over."""

    leaf: int
    arrival: int
    line: int


@inlined
def _goes_before(entries: Ints, one: int, others: Ints, other: int) -> bool:
    if entries[one, PRIORITY] != others[other, PRIORITY]:
        return bool(entries[one, PRIORITY] > others[other, PRIORITY])
    return bool(entries[one, ARRIVAL] < others[other, ARRIVAL])


@lean_kernel
def count_leaves(arrivals: Arrivals) -> int:
    """How many leaves have arrivals left. The others are taken out of `leaves`."""
    count = 0
    for leaf in arrivals.leaves[: arrivals.leaves[-1]]:
        if arrivals.first[leaf] != NO_ARRIVAL:
            arrivals.leaves[count] = leaf
            count += 1
    arrivals.leaves[-1] = count
    return count


@inlined
def _link(arrivals: Arrivals, new: int, leaf: int, previous: int) -> None:
    """Links an entry into its leaf's list, somewhere behind `previous`, or anywhere if that is NO_ARRIVAL."""
    entries = arrivals.entries
    following = arrivals.first[leaf] if previous == NO_ARRIVAL else entries[previous, NEXT]
    while following != NO_ARRIVAL and _goes_before(entries, following, entries, new):
        previous = following
        following = entries[previous, NEXT]
    entries[new, NEXT] = following
    if previous == NO_ARRIVAL:
        arrivals.first[leaf] = new
    else:
        entries[previous, NEXT] = new


@lean_kernel
def add_arrivals(
    arrivals: Arrivals, start: int, rows: Ints, leaves: Ints, priorities: Ints, ages: Ints, in_order: Ints
) -> None:
    """Writes new entries from the index `start` on, and links them. `in_order` sorts them, leaf by leaf."""
    count_leaves(arrivals)  # so that no leaf comes to be listed twice
    leaf = NOBODY
    previous = NO_ARRIVAL
    for index in in_order:
        if leaves[index] != leaf:
            leaf = leaves[index]
            previous = NO_ARRIVAL
        if arrivals.first[leaf] == NO_ARRIVAL:
            arrivals.leaves[arrivals.leaves[-1]] = leaf
            arrivals.leaves[-1] += 1
        new = start + index
        arrivals.entries[new, PRIORITY] = priorities[index]
        arrivals.entries[new, ARRIVAL] = ages[index]
        arrivals.entries[new, ROW] = rows[index]
        _link(arrivals, new, leaf, previous)
        previous = new


@lean_kernel
def list_untried(arrivals: Arrivals, untried: Ints) -> int:
    """Empties every leaf's list into `untried`. Returns how many entries they had."""
    count = 0
    for leaf in arrivals.leaves[: arrivals.leaves[-1]]:
        while arrivals.first[leaf] != NO_ARRIVAL:
            untried[count] = arrivals.first[leaf]
            arrivals.first[leaf] = arrivals.entries[untried[count], NEXT]
            count += 1
    arrivals.leaves[-1] = 0
    return count


@inlined
def _swap(heaps: Ints, one: int, other: int) -> None:
    for column in range(HEAP_COLUMNS):
        heaps[one, column], heaps[other, column] = heaps[other, column], heaps[one, column]


@inlined
def _push_line(agenda: Agenda, leaf: int, line: int, priority: int, arrival: int) -> None:
    heaps = agenda.heaps
    start = agenda.heap_start[leaf]
    at = agenda.heap_size[leaf]
    agenda.heap_size[leaf] += 1
    heaps[start + at, PRIORITY] = priority
    heaps[start + at, ARRIVAL] = arrival
    heaps[start + at, LINE] = line
    while at and _goes_before(heaps, start + at, heaps, start + (at - 1) // 2):
        _swap(heaps, start + at, start + (at - 1) // 2)
        at = (at - 1) // 2


@lean_kernel
def push_line(agenda: Agenda, leaf: int, line: int, priority: int, arrival: int) -> None:
    """Gives a line another turn in this pass."""
    _push_line(agenda, leaf, line, priority, arrival)


@lean_kernel
def _pop_line(agenda: Agenda, leaf: int) -> None:
    heaps = agenda.heaps
    start = agenda.heap_start[leaf]
    agenda.heap_size[leaf] -= 1
    size = agenda.heap_size[leaf]
    _swap(heaps, start, start + size)
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _goes_before(heaps, start + child + 1, heaps, start + child):
            child += 1
        if not _goes_before(heaps, start + child, heaps, start + at):
            break
        _swap(heaps, start + at, start + child)
        at = child


@inlined
def _list_leaves(agenda: Agenda, lines: LineTable, rows: Ints, leaves: Ints) -> int:
    """Lists the leaves that take part in the pass, some perhaps many times. Returns the length of the list."""
    for index in range(len(rows)):
        leaves[index] = lines.account[rows[index]]
    if not agenda.with_arrivals:
        return len(rows)
    with_arrivals = count_leaves(agenda.arrivals)
    for index in range(with_arrivals):
        leaves[len(rows) + index] = agenda.arrivals.leaves[index]
    return len(rows) + with_arrivals


@inlined
def _build_heaps(agenda: Agenda, lines: LineTable, rows: Ints, leaves: Ints) -> None:
    """Gives each leaf a part of `heaps` that is as long as it has lines, and enters them there."""
    for leaf in leaves:
        agenda.heap_start[leaf] = _UNSTARTED
        agenda.heap_size[leaf] = 0
    for row in rows:
        agenda.heap_size[lines.account[row]] += 1
    used = 0
    for row in rows:
        leaf = lines.account[row]
        if agenda.heap_start[leaf] == _UNSTARTED:
            agenda.heap_start[leaf] = used
            used += agenda.heap_size[leaf]
            agenda.heap_size[leaf] = 0
        lines.in_pass[row] = True
        _push_line(agenda, leaf, row, lines.priority[row], lines.arrival[row])


@lean_kernel
def begin_pass(
    turns: TurnTable, accounts: AccountTable, agenda: Agenda, lines: LineTable, rows: Ints, scratch: Ints
) -> int:
    """Orders each leaf's work, ranks the groups, and returns the first leaf. `rows` are the lines that take part."""
    leaves = scratch[: _list_leaves(agenda, lines, rows, scratch)]
    _build_heaps(agenda, lines, rows, leaves)
    return line_up(turns, accounts, leaves)


@inlined
def _next_in_leaf(agenda: Agenda, in_pass: Ints, leaf: int) -> Turn:
    """The leaf's first work; NOBODY's turn if it has none left. Lines that have been closed are passed over."""
    arrival = agenda.arrivals.first[leaf] if agenda.with_arrivals else NO_ARRIVAL
    top = agenda.heap_start[leaf]
    while agenda.heap_size[leaf] > 0:
        if arrival != NO_ARRIVAL and _goes_before(agenda.arrivals.entries, arrival, agenda.heaps, top):
            break
        line = agenda.heaps[top, LINE]
        if in_pass[line]:
            return Turn(leaf, NO_ARRIVAL, line)
        _pop_line(agenda, leaf)
    return Turn(NOBODY if arrival == NO_ARRIVAL else leaf, arrival, NO_LINE)


@lean_kernel
def has_work(agenda: Agenda, in_pass: Ints, leaf: int) -> bool:
    return _next_in_leaf(agenda, in_pass, leaf).leaf != NOBODY


@lean_kernel
def next_turn(turns: TurnTable, accounts: AccountTable, agenda: Agenda, in_pass: Ints) -> Turn:
    """Whose turn it is. `in_pass` is the lines' column."""
    leaf = first_leaf(turns)
    while leaf != NOBODY:
        turn = _next_in_leaf(agenda, in_pass, leaf)
        if turn.leaf != NOBODY:
            return turn
        leaf = drop(turns, accounts, leaf)
    return Turn(NOBODY, NO_ARRIVAL, NO_LINE)


@inlined
def strike_off(agenda: Agenda, turn: Turn) -> None:
    """The work has had its turn."""
    if turn.arrival != NO_ARRIVAL:
        agenda.arrivals.first[turn.leaf] = agenda.arrivals.entries[turn.arrival, NEXT]
    elif turn.line != NO_LINE:
        _pop_line(agenda, turn.leaf)


@lean_kernel
def take_turn(turns: TurnTable, accounts: AccountTable, agenda: Agenda, in_pass: Ints) -> tuple[int, int, int]:
    """As `next_turn`, and strikes it off."""
    turn = next_turn(turns, accounts, agenda, in_pass)
    strike_off(agenda, turn)
    return turn.leaf, turn.arrival, turn.line


@lean_kernel
def take_turn_in_leaf(agenda: Agenda, in_pass: Ints, leaf: int) -> tuple[int, int, int]:
    """As `take_turn`, while the first leaf has work left; then it gives NOBODY. It costs far less to call."""
    turn = _next_in_leaf(agenda, in_pass, leaf)
    strike_off(agenda, turn)
    return turn.leaf, turn.arrival, turn.line
