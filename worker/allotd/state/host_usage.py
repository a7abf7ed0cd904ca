"""Today's use by the value of one label of the hosts, and what it cost.

An attempt is entered when it stops, for the time since it was assigned or since the day began. Time in which it had not
begun, or in which its host had another label or cost, is taken off beforehand.

A host's cost is divided equally among its cpu, memory and GPUs, if it has them, and a task pays for its share of
each. So the tasks on a host never pay more than the host costs.
"""

from collections.abc import Mapping
from copy import copy

import numpy as np

from allotd.answers.usage import KEPT_LABEL
from allotd.kernels.rows import COUNT, CPU, GPU, Floats, Ints
from allotd.messages.commands import Machine
from allotd.state.bill import THOUSANDTHS_AN_HOUR
from allotd.state.labels import Mask

COST = ""  # as the name of a resource, which none has
NO_VALUE = ""
RENT = "[rent]"  # the key of the part of the cost that is for rented hosts

_COST_COLUMN = 0  # an ask has no amount there
_PRICED = ("cpu", "memory", "gpu")  # in the order of their columns


def usage_key(label: str, value: str, resource: str) -> str:
    """What stands for such use in a day's totals. No resource has a bracket in its name."""
    return f"{resource}[{label}={value}]"


def is_split(key: str) -> bool:
    return "[" in key


def parts_of(key: str, label: str) -> tuple[str, str] | None:
    """The value and the resource, if the key is of this label."""
    resource, _, condition = key.partition("[")
    return (condition[len(label) + 1 : -1], resource) if condition.startswith(f"{label}=") else None


class HostUsage:
    def __init__(self, label: str = KEPT_LABEL) -> None:
        self.label = label
        self.kept_from: float | None = None
        self.is_needed = False  # some host has had the label, or a cost
        self._numbers = {NO_VALUE: 0}  # of the label's values, which must not order anything
        self._value_of: Ints = np.zeros(0, np.int64)  # by slot
        self._rates: Floats = np.zeros((0, len(_PRICED)))  # by slot: the cost of a stored unit for a second
        self._spent: Floats = np.zeros((1, 0, 0))  # by value, by account, and by column as in an ask
        self._rent: Floats = np.zeros(0)  # by account

    def describe(self, slot: int, id: str, machine: Machine) -> None:
        if slot >= len(self._value_of):
            self._value_of = np.pad(self._value_of, (0, slot + 1))
            self._rates = np.pad(self._rates, ((0, slot + 1), (0, 0)))
        was_given = machine.has_cost or machine.cost != Machine(()).cost  # format 2 has only the cost
        cost = machine.cost if was_given else 0
        own = {"host": id, "cost": f"{cost / 1_000:.12g}" if was_given else NO_VALUE}
        value = (own | dict(machine.labels)).get(self.label, NO_VALUE)
        self._value_of[slot] = self._numbers.setdefault(value, len(self._numbers))
        capacities = [dict(machine.resources).get(name, 0) for name in _PRICED]
        parts = sum(map(bool, capacities))
        self._rates[slot] = [cost / THOUSANDTHS_AN_HOUR / parts / each if each else 0 for each in capacities]
        self.is_needed |= bool(value or cost)

    def add(self, leaves: Ints, slots: Ints, asks: Ints, seconds: Floats, rented: Mask) -> None:
        """For each attempt: its group's leaf, its host, what it asked for, and for how long it has had that.

        `rented` is by slot.
        """
        amounts = asks * seconds[:, None]
        amounts[:, _COST_COLUMN] = (amounts[:, CPU : GPU + 1] * self._rates[slots]).sum(axis=1)
        self._make_room(int(leaves.max()), asks.shape[1])
        _, accounts, columns = self._spent.shape
        lines = (self._value_of[slots] * accounts + leaves // 2) * columns
        np.add.at(self._spent.reshape(-1), (lines[:, None] + np.arange(asks.shape[1])).ravel(), amounts.ravel())
        pays_rent = rented[slots]
        if pays_rent.any():
            np.add.at(self._rent, leaves[pays_rent] // 2, amounts[pays_rent, _COST_COLUMN])

    def of(self, leaf: int, columns: Mapping[str, int]) -> dict[str, float]:
        """What a group's own tasks have used, by `usage_key`. On hosts without the label, only the cost counts."""
        if leaf // 2 >= self._spent.shape[1]:
            return {}
        spent = self._spent[:, leaf // 2]
        values = list(self._numbers)
        rent = self._rent.item(leaf // 2)
        found = {RENT: rent} if rent else {}
        for number in np.flatnonzero(spent.any(axis=1)).tolist():
            amounts = spent[number].tolist()
            for resource, column in _with_cost(columns if number else None).items():
                if column < len(amounts) and amounts[column]:
                    found[usage_key(self.label, values[number], resource)] = amounts[column]
        return dict(sorted(found.items()))

    def has_used(self, leaf: int, column: int) -> bool:
        """Whether `of` would name the column's resource."""
        return bool(self._spent[1:, leaf // 2 : leaf // 2 + 1, column : column + 1].any())

    def forget_column(self, column: int) -> None:
        self._spent[:, :, column : column + 1] = 0

    def clear(self, leaf: int) -> None:
        self._spent[:, leaf // 2 : leaf // 2 + 1] = 0
        self._rent[leaf // 2 : leaf // 2 + 1] = 0

    def load(self, leaf: int, columns: Mapping[str, int], spent: Mapping[str, float]) -> None:
        """What `of` gave."""
        column_of = _with_cost(columns)
        for key, amount in spent.items():
            if key == RENT:
                self._make_room(leaf, 1)
                self._rent[leaf // 2] = amount
                continue
            value, resource = parts_of(key, self.label) or (NO_VALUE, COST)
            number = self._numbers.setdefault(value, len(self._numbers))
            self._make_room(leaf, column_of[resource] + 1)
            self._spent[number, leaf // 2, column_of[resource]] = amount

    def copy(self, *, is_empty: bool = False) -> "HostUsage":
        """One that can be added to without touching this."""
        other = copy(self)
        other._spent = np.zeros_like(self._spent) if is_empty else self._spent.copy()
        other._rent = np.zeros_like(self._rent) if is_empty else self._rent.copy()
        other._numbers = dict(self._numbers)
        return other

    def _make_room(self, leaf: int, columns: int) -> None:
        values, accounts, has_columns = self._spent.shape
        more_accounts = 0 if leaf // 2 < accounts else leaf + 1 - accounts
        more = (len(self._numbers) - values, more_accounts, max(columns - has_columns, 0))
        if any(more):
            self._spent = np.pad(self._spent, [(0, each) for each in more])
            self._rent = np.pad(self._rent, (0, more_accounts))


def _with_cost(columns: Mapping[str, int] | None) -> dict[str, int]:
    return {COST: _COST_COLUMN} if columns is None else {**columns, "tasks": COUNT, COST: _COST_COLUMN}
