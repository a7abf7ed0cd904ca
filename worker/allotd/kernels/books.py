"""Enters the place that a task occupies in the books of its host, its groups and its rules, or takes it out."""

from typing import NamedTuple

from allotd.kernels import accounts
from allotd.kernels.accounts import Uses
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.tables import ONE
from allotd.kernels.members import NO_RULE_SET, MemberTable, count_members
from allotd.kernels.rows import Ints, charge, charge_seat
from allotd.kernels.tasks import NO_HOST, Bools, put


class Books(NamedTuple):
    """Only the arrays that a charge needs, because each that a kernel is given adds to the cost of calling it."""

    shape: Ints  # these are columns of the table of tasks,
    account: Ints
    rule_set: Ints
    preemptible: Bools
    slot: Ints
    gpus: Ints
    cells: Ints
    asks: Ints  # this is of the table of shapes,
    free: Ints  # and these are the hosts': see kernels/rows.py
    lent: Ints
    log: Ints
    free_devices: Ints
    all_devices: Ints
    free_cells: Ints
    uses: Uses
    members: MemberTable


@lean_kernel
def _charge(books: Books, row: int, sign: int) -> None:
    ask = books.asks[books.shape[row]]
    slot = books.slot[row]
    gpus = books.gpus[row]
    cells = books.cells[row]
    charge(books.free, books.lent, books.log, slot, ask, sign, books.preemptible[row])
    if gpus or cells:
        charge_seat(books.free, books.free_devices, books.all_devices, books.free_cells, slot, ask, gpus, cells, sign)
    accounts.charge(books.uses, books.account[row], ask, sign, books.preemptible[row])
    if books.rule_set[row] != NO_RULE_SET:
        count_members(books.members, books.rule_set[row], slot, sign)


@inlined
def occupy_row(books: Books, row: int) -> None:
    """Its place has been written to its row."""
    _charge(books, row, ONE)


@inlined
def vacate_row(books: Books, row: int) -> None:
    _charge(books, row, -ONE)
    books.slot[row] = NO_HOST
    put(books.gpus, row, 0)
    put(books.cells, row, 0)


@lean_kernel
def occupy(books: Books, rows: Ints) -> None:
    for row in rows:
        occupy_row(books, row)


@lean_kernel
def vacate(books: Books, rows: Ints) -> None:
    for row in rows:
        vacate_row(books, row)
