"""Which work of a group goes next in a pass: by priority, and then by arrival.

A leaf has two kinds of work to try. Its arrivals, which stand in no line yet, are a sorted list that lasts the round.
The lines that have been woken are a heap that lasts the pass. kernels/queue/turns.py says which leaf is first.
"""

from typing import NamedTuple

from allotd.kernels.accounts import AccountTable
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.queue.lines import NO_LINE, LineTable
from allotd.kernels.queue.turns import NOBODY, TurnTable, drop, first_leaf
from allotd.kernels.rows import Ints

NO_ARRIVAL = -1
_UNSTARTED = -1

# An arrival and an entry of a heap both open with where they stand in the order.
PRIORITY, ARRIVAL = range(2)
LINE, HEAP_COLUMNS = range(2, 4)
LEAF, ROW, NEXT, ARRIVAL_COLUMNS = range(2, 6)


class Agenda(NamedTuple):
    arrivals: Ints
    heaps: Ints  # one after another
    first_arrival: Ints  # these three are by leaf
    heap_start: Ints
    heap_size: Ints
    with_arrivals: bool  # whether they take part in this pass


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
def describe_arrivals(arrivals: Ints, first: int, priorities: Ints, turns: Ints, leaves: Ints, rows: Ints) -> None:
    """Writes new arrivals from the index `first` on. `turns` are those in which they arrived."""
    for index in range(len(rows)):
        arrivals[first + index, PRIORITY] = priorities[index]
        arrivals[first + index, ARRIVAL] = turns[index]
        arrivals[first + index, LEAF] = leaves[index]
        arrivals[first + index, ROW] = rows[index]


@lean_kernel
def add_arrivals(arrivals: Ints, first_arrival: Ints, first: int, in_order: Ints) -> None:
    """Merges new arrivals into their leaves' lists. `in_order` sorts those from `first` on, leaf by leaf."""
    leaf = NOBODY
    previous = NO_ARRIVAL
    for index in in_order:
        new = first + index
        if arrivals[new, LEAF] != leaf:
            leaf = arrivals[new, LEAF]
            previous = NO_ARRIVAL
        following = first_arrival[leaf] if previous == NO_ARRIVAL else arrivals[previous, NEXT]
        while following != NO_ARRIVAL and _goes_before(arrivals, following, arrivals, new):
            previous = following
            following = arrivals[previous, NEXT]
        arrivals[new, NEXT] = following
        if previous == NO_ARRIVAL:
            first_arrival[leaf] = new
        else:
            arrivals[previous, NEXT] = new
        previous = new


@lean_kernel
def keep_leaves_with_arrivals(first_arrival: Ints, leaves: Ints) -> int:
    """Moves those whose lists are not empty to the front. Returns how many they are."""
    count = 0
    for leaf in leaves:
        if first_arrival[leaf] != NO_ARRIVAL:
            leaves[count] = leaf
            count += 1
    return count


@lean_kernel
def list_untried(arrivals: Ints, first_arrival: Ints, leaves: Ints, untried: Ints) -> int:
    """Empties the lists of these leaves into `untried`. Returns how many arrivals they had."""
    count = 0
    for leaf in leaves:
        while first_arrival[leaf] != NO_ARRIVAL:
            untried[count] = first_arrival[leaf]
            first_arrival[leaf] = arrivals[untried[count], NEXT]
            count += 1
    return count


@inlined
def _swap(heaps: Ints, one: int, other: int) -> None:
    for column in range(HEAP_COLUMNS):
        heaps[one, column], heaps[other, column] = heaps[other, column], heaps[one, column]


@lean_kernel
def push_line(agenda: Agenda, leaf: int, line: int, priority: int, arrival: int) -> None:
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


@lean_kernel
def list_lines(agenda: Agenda, lines: LineTable, rows: Ints, leaves: Ints) -> None:
    """Begins a pass over these lines. `leaves` has all that take part in it."""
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
        push_line(agenda, leaf, row, lines.priority[row], lines.arrival[row])


@lean_kernel
def next_turn(turns: TurnTable, accounts: AccountTable, agenda: Agenda, in_pass: Ints) -> Turn:
    """Whose turn it is. `in_pass` is the lines' column."""
    leaf = first_leaf(turns)
    while leaf != NOBODY:
        arrival = agenda.first_arrival[leaf] if agenda.with_arrivals else NO_ARRIVAL
        has_arrivals = arrival != NO_ARRIVAL
        has_lines = agenda.heap_size[leaf] > 0
        top = agenda.heap_start[leaf]
        if has_arrivals and (not has_lines or _goes_before(agenda.arrivals, arrival, agenda.heaps, top)):
            return Turn(leaf, arrival, NO_LINE)
        if not has_lines:
            leaf = drop(turns, accounts, leaf)
        elif in_pass[agenda.heaps[top, LINE]]:
            return Turn(leaf, NO_ARRIVAL, agenda.heaps[top, LINE])
        else:
            _pop_line(agenda, leaf)
    return Turn(NOBODY, NO_ARRIVAL, NO_LINE)


@inlined
def strike_off(agenda: Agenda, turn: Turn) -> None:
    """The work has had its turn."""
    if turn.arrival != NO_ARRIVAL:
        agenda.first_arrival[turn.leaf] = agenda.arrivals[turn.arrival, NEXT]
    elif turn.line != NO_LINE:
        _pop_line(agenda, turn.leaf)


@lean_kernel
def take_turn(turns: TurnTable, accounts: AccountTable, agenda: Agenda, in_pass: Ints) -> tuple[int, int, int]:
    """As `next_turn`, and strikes it off."""
    turn = next_turn(turns, accounts, agenda, in_pass)
    strike_off(agenda, turn)
    return turn.leaf, turn.arrival, turn.line
