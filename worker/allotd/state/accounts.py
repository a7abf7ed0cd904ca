"""Gives each group its rows in the table that kernels/accounts.py describes, and keeps its past use.

An account outlives its group, until what it remembers has faded. Rows are reused, and differ between a worker and one
that recovered its state, so they must never order anything.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.kernels import accounts as kernel
from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable
from allotd.kernels.compiler import bound
from allotd.kernels.rows import COUNT, PLENTY, Ints, resized
from allotd.messages import limits
from allotd.messages.commands import Amounts
from allotd.state.room import Room
from allotd.state.usage import DAY, Seconds, UsageHistory, add_to

_HALF_LIVES_KEPT = 20


class Accounts:
    """An account's leaf is the row after it."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self.table = kernel.new_table(room.rows.shape[1])
        self.table.parent[ROOT] = NO_PARENT
        self.rows: dict[str, int] = {}  # by path, parents first
        self.idle: dict[str, float] = {}  # those whose group is gone, and since when; subgroups first
        self.history = UsageHistory()
        self.layout = 0  # goes up whenever the table is replaced
        self.vacated = 0  # goes up whenever a row is given up, and so may get another parent
        self._vacant: list[int] = []

    @cached_property
    def charge(self) -> Callable[[int, Ints, int, bool], None]:
        return bound(kernel.charge, self.uses, like=(ROOT, self.table.turn, 1, False))

    @cached_property
    def admits(self) -> Callable[[int, Ints], bool]:
        return bound(kernel.admits, self.table, like=(ROOT, self.table.turn))

    @cached_property
    def uses(self) -> kernel.Uses:
        return kernel.uses_of(self.table)

    def set_flag(self, row: int, flag: int, is_set: bool) -> None:
        flags = self.table.flags
        flags[row] = flags[row] | flag if is_set else flags[row] & ~flag

    def column(self, resource: str) -> int | None:
        return COUNT if resource == "tasks" else self._room.columns.get(resource)

    def named(self, amounts: NDArray[Any]) -> dict[str, Any]:
        """A row of the table, without its zeros."""
        return named(self._room.columns, amounts)

    def set_amounts(self, row: NDArray[Any], amounts: Amounts | Mapping[str, float], unlisted: int = 0) -> None:
        row[:] = unlisted
        for resource, amount in dict(amounts).items():
            if (column := self.column(resource)) is not None:
                row[column] = amount

    def open(self, path: str) -> int:
        """Its parent's must be open."""
        if path in self.rows:
            self.idle.pop(path, None)
            return self.rows[path]
        if not self._vacant:
            rows = len(self.table.parent)
            self._resize(2 * rows)
            self._vacant += range(2 * rows - 2, rows - 2, -2)
        self.rows[path] = row = self._vacant.pop()
        table, parent = self.table, self.rows.get(path.rpartition("/")[0], ROOT)
        table.parent[row], table.parent[row + 1] = parent, row
        table.depth[row], table.depth[row + 1] = table.depth[parent] + 1, table.depth[parent] + 2
        table.weight[row + 1], table.lowest_priority[row + 1], table.ceiling[row + 1] = 1000, PLENTY, PLENTY
        return row

    def widen(self) -> None:
        """Hosts have a new resource."""
        self._resize(len(self.table.parent))
        self.table.ceiling[1::2] = PLENTY

    def retire(self, resource: str) -> None:
        """No host has it any more."""
        table, column = self.table, self._room.columns[resource]
        for path, row in self.rows.items():
            if seconds := table.spent.item(row + 1, column):
                self.history.add(path, {resource: seconds})
        table.spent[:, column] = table.remembered[:, column] = 0

    # Time

    def begin_remembering(self, now: float) -> None:
        table = self.table
        table.counted[:], table.settled_at[:] = table.used, now

    def pass_time(self, then: float, now: float, half_life: float) -> None:
        """Close the days that have ended in between."""
        history, today = self.history, int(now // DAY)
        if history.first_day is None:
            history.first_day = today
        elif (day := int(then // DAY)) < today:
            oldest = today - limits.USAGE_DAYS
            for closing in (day, *range(max(day + 1, oldest - 1), today if self.table.used[ROOT, COUNT] else 0)):
                self.settle_all(float((closing + 1) * DAY), half_life)
                for path in self.rows:
                    self._hand_in(path)
                history.close(closing)
            history.forget_before(oldest)

    def note_turns(self) -> None:
        kernel.note_turns(self.table.turn, self.table.served)

    def settle_all(self, now: float, half_life: float) -> None:
        bound(kernel.settle, self.table, now, half_life, True)()

    def end_round(self, now: float, half_life: float) -> None:
        bound(kernel.settle, self.table, now, half_life, False)()
        self.forget_idle(now - _HALF_LIVES_KEPT * half_life)

    def forget_idle(self, since: float) -> None:
        while self.idle and (next(iter(self.idle.values())) <= since or len(self.idle) > limits.IDLE_GROUPS):
            del self.idle[path := next(iter(self.idle))]
            self._hand_in(path)
            row = self.rows.pop(path)
            self.table.remembered[row : row + 2] = self.table.settled_at[row : row + 2] = 0
            self._vacant.append(row)
            self.vacated += 1

    def remembered(self, path: str, now: float, half_life: float) -> dict[str, float]:
        """The group's fading average use, in stored units."""
        table, row = self.table, self.rows[path]
        fade = kernel.fade(now - table.settled_at.item(row), half_life)
        return self.named(table.counted[row] * (1 - fade) + table.remembered[row] * fade) if half_life else {}

    def seconds(self, first_day: int, last_day: int, then: float, now: float) -> Seconds:
        """By group, subgroups included. `then` is the pool's time; what runs is taken to go on until `now`."""
        own, table = list[Seconds](), self.table
        own += (self.history.on(day) for day in self.history.days if first_day <= day <= last_day)
        has_today = first_day <= then // DAY <= last_day
        running = np.minimum(max(now, then), (last_day + 1) * DAY) - np.maximum(table.settled_at, first_day * DAY)
        open_seconds = table.spent * has_today + table.counted * running.clip(0)[:, None]
        own += [self.history.today] if has_today else []
        own.append({path: self.named(open_seconds[row + 1]) for path, row in self.rows.items()})
        total: Seconds = {}
        for path, seconds in (item for day in own for item in day.items() if item[1]):
            while path:
                add_to(total, path, seconds)
                path = path.rpartition("/")[0]
        return total

    def _hand_in(self, path: str) -> None:
        if self.table.spent.item(leaf := self.rows[path] + 1, COUNT):
            self.history.add(path, self.named(self.table.spent[leaf]))
            self.table.spent[leaf] = 0

    def _resize(self, rows: int) -> None:
        self.table = resized(self.table, rows, self._room.rows.shape[1])
        self.layout += 1
        for name in ("charge", "admits", "uses"):
            vars(self).pop(name, None)


def named(columns: Mapping[str, int], amounts: NDArray[Any]) -> dict[str, Any]:
    row = amounts.tolist()
    return {name: row[at] for name, at in sorted((*columns.items(), ("tasks", COUNT))) if row[at]}


class Use(Mapping[str, int]):
    """What an account uses, by resource or labelled key. It has no zeros, but gives 0 for any other name."""

    __slots__ = ("_accounts", "_field", "_row", "labelled")

    def __init__(self, accounts: Accounts, row: int, field: str) -> None:
        self._accounts, self._row, self._field = accounts, row, AccountTable._fields.index(field)
        self.labelled: dict[str, int] = {}

    def __getitem__(self, key: str) -> int:
        column = self._accounts.column(key)
        return (
            self.labelled.get(key, 0)
            if column is None
            else int(self._accounts.table[self._field].item(self._row, column))
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._accounts.named(self._accounts.table[self._field][self._row]) | self.labelled)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add_labelled(self, charges: Mapping[str, int], sign: int) -> None:
        for key, amount in charges.items():
            if total := self.labelled.pop(key, 0) + sign * amount:
                self.labelled[key] = total
