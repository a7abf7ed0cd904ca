"""Gives each group its rows in the table that kernels/accounts.py describes.

Rows are reused, and differ between a worker and one that recovered its state, so they must never order anything.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from allotd.kernels import accounts as kernel
from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable
from allotd.kernels.compiler import bound
from allotd.kernels.rows import COUNT, PLENTY, Ints, resized
from allotd.messages.commands import Amounts
from allotd.state.room import Room


class Accounts:
    """An account's leaf is the row after it."""

    def __init__(self, room: Room) -> None:
        self._room = room
        by_account = (np.zeros(2, np.int64) for _ in range(9))
        self.table = AccountTable(*by_account, *np.zeros((4, 2, room.rows.shape[1]), np.int64))
        self.table.parent[ROOT] = NO_PARENT
        self._vacant: list[int] = []

    @cached_property
    def charge(self) -> Callable[[int, Ints, int, bool], None]:
        return bound(kernel.charge, self.table, like=(ROOT, self.table.turn, 1, False))

    @cached_property
    def admits(self) -> Callable[[int, Ints], bool]:
        return bound(kernel.admits, self.table, like=(ROOT, self.table.turn))

    def column(self, resource: str) -> int | None:
        return COUNT if resource == "tasks" else self._room.columns.get(resource)

    def named(self, amounts: Ints) -> dict[str, int]:
        """A row of the table, without its zeros."""
        row = amounts.tolist()
        return {name: row[at] for name, at in (*self._room.columns.items(), ("tasks", COUNT)) if row[at]}

    def open(self, parent: int) -> int:
        if not self._vacant:
            rows = len(self.table.parent)
            self._resize(2 * rows)
            self._vacant += range(2 * rows - 2, rows - 2, -2)
        row, table = self._vacant.pop(), self.table
        table.parent[row], table.parent[row + 1] = parent, row
        table.depth[row], table.depth[row + 1] = table.depth[parent] + 1, table.depth[parent] + 2
        table.weight[row + 1], table.lowest_priority[row + 1], table.ceiling[row + 1] = 1000, PLENTY, PLENTY
        return row

    def close(self, row: int) -> None:
        self._vacant.append(row)

    def set_amounts(self, row: Ints, amounts: Amounts, unlisted: int) -> None:
        row[:] = unlisted
        for resource, amount in amounts:
            if (column := self.column(resource)) is not None:
                row[column] = amount

    def widen(self) -> None:
        """Hosts have a new resource."""
        self._resize(len(self.table.parent))
        self.table.ceiling[1::2] = PLENTY

    def _resize(self, rows: int) -> None:
        self.table = resized(self.table, rows, self._room.rows.shape[1])
        for name in ("charge", "admits"):
            vars(self).pop(name, None)


class Use(Mapping[str, int]):
    """What an account uses, by the name of the resource. It has no zeros, but gives 0 for any other name."""

    __slots__ = ("_accounts", "_row")

    def __init__(self, accounts: Accounts, row: int) -> None:
        self._accounts, self._row = accounts, row

    def __getitem__(self, resource: str) -> int:
        column = self._accounts.column(resource)
        return 0 if column is None else self._accounts.table.used.item(self._row, column)

    def __iter__(self) -> Iterator[str]:
        return iter(self._accounts.named(self._accounts.table.used[self._row]))

    def __len__(self) -> int:
        return int(np.count_nonzero(self._accounts.table.used[self._row]))
