"""Gives each group its rows in the table that kernels/accounts.py describes, and keeps its past use.

An account outlives its group, until what it remembers has faded. Rows are reused, and differ between a worker and one
that recovered its state, so they must never order anything.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.kernels import accounts as kernel
from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable
from allotd.kernels.compiler import bound
from allotd.kernels.rows import COUNT, PLENTY, Ints, resized
from allotd.messages import limits
from allotd.messages.commands import Amounts
from allotd.state.host_usage import HostUsage, is_split
from allotd.state.room import Room
from allotd.state.usage import DAY, Seconds, UsageHistory, add_to

_HALF_LIVES_KEPT = 20


class Accounts:
    """Accounts have the even rows, and each one's leaf is the row after it."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self.table = kernel.new_table(room.rows.shape[1])
        self.table.parent[ROOT] = NO_PARENT
        self.uses = kernel.uses_of(self.table)
        # These two are by row as well, but only the limits on waiting work read them.
        self.waiting_bytes: Ints = np.zeros_like(self.table.waiting)
        self.waiting_children: Ints = np.zeros_like(self.table.waiting)  # the accounts just under it that have any
        self.rows: dict[str, int] = {}  # by path, parents first
        self.idle: dict[str, float] = {}  # those whose group is gone, and since when; subgroups first
        self.history = UsageHistory()
        self.on_hosts = HostUsage()
        self.layout = 0  # goes up whenever the table is replaced
        self.vacated = 0  # goes up whenever a row is given up, and so may get another parent
        self._vacant: list[int] = []

    def charge(self, account: int, ask: Ints, sign: int, preemptible: bool) -> None:
        """Add an ask to the use of an account and of those above it, or take it off."""
        bound(kernel.charge, self.uses, like=(ROOT, self.table.turn, 1, False))(account, ask, sign, preemptible)

    def postpone(self, account: int, ask: Ints, sign: int) -> None:
        """Stop billing an account, and those above it, for an ask that they are charged; or with -1, go on."""
        table = self.table
        amounts = sign * ask[COUNT:]
        while account != NO_PARENT:
            table.postponed[account, COUNT:] += amounts
            table.charged[account] = 1
            account = table.parent.item(account)

    def admits(self, account: int, ask: Ints) -> bool:
        """Whether an ask can be added under every ceiling."""
        return bound(kernel.admits, self.table, like=(ROOT, self.table.turn))(account, ask)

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
            column = self.column(resource)
            if column is not None:
                row[column] = amount

    def open(self, path: str) -> int:
        """The row of the group's account, which is made if it has none. Its parent's must be open."""
        if path in self.rows:
            self.idle.pop(path, None)
            return self.rows[path]
        if not self._vacant:
            rows = len(self.table.parent)
            self._resize(2 * rows)
            self._vacant += range(2 * rows - 2, rows - 2, -2)
        row = self._vacant.pop()
        self.rows[path] = row
        table = self.table
        parent = self.rows.get(path.rpartition("/")[0], ROOT)
        table.parent[row] = parent
        table.depth[row] = table.depth[parent] + 1

        leaf = row + 1
        table.parent[leaf] = row
        table.depth[leaf] = table.depth[row] + 1
        table.weight[leaf] = 1000
        table.lowest_priority[leaf] = PLENTY
        table.ceiling[leaf] = PLENTY
        return row

    def widen(self) -> None:
        """Add a column for a resource that is new to the pool."""
        self._resize(len(self.table.parent))
        self.table.ceiling[1::2] = PLENTY

    def retire(self, resource: str) -> None:
        """Clear the column of a resource that no host has any more. Its use today goes to the history."""
        table = self.table
        column = self._room.columns[resource]
        for path, row in self.rows.items():
            if seconds := table.spent.item(row + 1, column):
                self.history.add(path, {resource: seconds})
            # A column that only a host on trial had must leave no trace, since recovery never sees it.
            if self.on_hosts.has_used(row + 1, column):
                self._move_use_on_hosts(path)
        table.spent[:, column] = table.remembered[:, column] = 0
        self.on_hosts.forget_column(column)

    # Time

    def begin_remembering(self, now: float) -> None:
        table = self.table
        table.counted[:] = table.used
        table.settled_at[:] = now

    def pass_time(self, then: float, now: float, half_life: float, count_running: Callable[[int], None]) -> None:
        """Close the days that have ended in between. `count_running` enters what still ran on one in `on_hosts`."""
        history = self.history
        today = int(now // DAY)
        if history.first_day is None:
            history.first_day = today
            return
        last_round_day = int(then // DAY)
        if last_round_day >= today:
            return
        oldest_kept = today - limits.USAGE_DAYS
        count_running(last_round_day)
        self._close_day(last_round_day, half_life)
        if self.table.used[ROOT, COUNT]:  # tasks ran through the days that had no round
            for day in range(max(last_round_day + 1, oldest_kept - 1), today):
                count_running(day)
                self._close_day(day, half_life)
        history.forget_before(oldest_kept)

    def note_turns(self) -> None:
        kernel.note_turns(self.table.turn, self.table.served)

    def settle_all(self, now: float, half_life: float) -> None:
        bound(kernel.settle, self.table, float(now), float(half_life), True)()

    def end_round(self, now: float, half_life: float) -> None:
        bound(kernel.settle, self.table, float(now), float(half_life), False)()
        self.forget_idle(now - _HALF_LIVES_KEPT * half_life)

    def forget_idle(self, since: float) -> None:
        """Close the accounts that have been idle since then, and the oldest of the others if they are too many."""
        while self.idle:
            path, idle_since = next(iter(self.idle.items()))
            if idle_since > since and len(self.idle) <= limits.IDLE_GROUPS:
                return
            del self.idle[path]
            self._move_to_history(path)
            row = self.rows.pop(path)
            self.table.remembered[row : row + 2] = self.table.settled_at[row : row + 2] = 0
            self._vacant.append(row)
            self.vacated += 1

    def remembered(self, path: str, now: float, half_life: float) -> dict[str, float]:
        """The group's fading average use, in stored units."""
        table = self.table
        row = self.rows[path]
        fade = kernel.fade(now - table.settled_at.item(row), half_life)
        return self.named(table.counted[row] * (1 - fade) + table.remembered[row] * fade) if half_life else {}

    def seconds(self, first_day: int, last_day: int, then: float, now: float, on_hosts: HostUsage | None) -> Seconds:
        """What each group used on those days, with its subgroups. With `on_hosts`, that is split by host too.

        `then` is the pool's time. What runs is taken to go on until `now`.
        """
        history = self.history
        table = self.table
        records = [history.on(day) for day in history.days if first_day <= day <= last_day]

        begin = np.maximum(table.settled_at, first_day * DAY)
        end = np.minimum(max(now, then), (last_day + 1) * DAY)
        in_accounts = table.counted * (end - begin).clip(0)[:, None]
        if first_day <= then // DAY <= last_day:
            records.append(history.today)
            in_accounts += table.spent
        records.append({path: self.named(in_accounts[row + 1]) for path, row in self.rows.items()})

        if on_hosts:
            records.append({path: on_hosts.of(row + 1, self._room.columns) for path, row in self.rows.items()})
        else:
            records = [{path: _unsplit(seconds) for path, seconds in record.items()} for record in records]

        total: Seconds = {}
        for record in records:
            for path, seconds in record.items():
                if seconds:
                    _add_to_lineage(total, path, seconds)
        return total

    def _close_day(self, day: int, half_life: float) -> None:
        self.settle_all(float((day + 1) * DAY), half_life)
        for path in self.rows:
            self._move_to_history(path)
        self.history.close(day)

    def _move_to_history(self, path: str) -> None:
        """What the group's own tasks have used today."""
        leaf = self.rows[path] + 1
        if self.table.spent[leaf].any():
            self.history.add(path, self.named(self.table.spent[leaf]))
            self.table.spent[leaf] = 0
        self._move_use_on_hosts(path)

    def _move_use_on_hosts(self, path: str) -> None:
        leaf = self.rows[path] + 1
        if spent := self.on_hosts.of(leaf, self._room.columns):
            self.history.add(path, spent)
        self.on_hosts.clear(leaf)

    def _resize(self, rows: int) -> None:
        self.table = resized(self.table, rows, self._room.rows.shape[1])
        self.uses = kernel.uses_of(self.table)
        more = (0, rows - len(self.waiting_bytes))
        self.waiting_bytes = np.pad(self.waiting_bytes, more)
        self.waiting_children = np.pad(self.waiting_children, more)
        self.layout += 1


def _unsplit(seconds: dict[str, float]) -> dict[str, float]:
    return {key: amount for key, amount in seconds.items() if not is_split(key)}


def _add_to_lineage(total: Seconds, path: str, seconds: dict[str, float]) -> None:
    while path:
        add_to(total, path, seconds)
        path = path.rpartition("/")[0]


def named(columns: Mapping[str, int], amounts: NDArray[Any]) -> dict[str, Any]:
    row = amounts.tolist()
    return {name: row[at] for name, at in sorted((*columns.items(), ("tasks", COUNT))) if row[at]}


class Use(Mapping[str, int]):
    """What an account uses, by resource or labelled key. It has no zeros, but gives 0 for any other name."""

    __slots__ = ("_accounts", "_field", "_row", "labelled")

    def __init__(self, accounts: Accounts, row: int, field: str) -> None:
        self._accounts = accounts
        self._row = row
        self._field = AccountTable._fields.index(field)
        self.labelled: dict[str, int] = {}

    def __getitem__(self, key: str) -> int:
        column = self._accounts.column(key)
        if column is None:
            return self.labelled.get(key, 0)
        return int(self._accounts.table[self._field].item(self._row, column))

    def __iter__(self) -> Iterator[str]:
        return iter(self._accounts.named(self._accounts.table[self._field][self._row]) | self.labelled)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add_labelled(self, charges: Mapping[str, int], sign: int) -> None:
        for key, amount in charges.items():
            total = self.labelled.pop(key, 0) + sign * amount
            if total:
                self.labelled[key] = total
