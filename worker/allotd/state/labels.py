"""Hosts' labels. Each is one text value for each host, kept as a column of integer codes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.members import LABEL_CODES, LABEL_ROW, LEVEL_COLUMNS
from allotd.messages.versions import version

Mask = NDArray[np.bool_]
ABSENT = 0
_NO_LABEL = 0  # the row of codes that is ABSENT for every host
_LEAST_ROWS = 4


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


class LabelColumn:
    """A code lasts while some host has its value, and is then reused: codes must not order anything."""

    def __init__(self, slots: int) -> None:
        self.codes = np.zeros(slots, np.int32)
        self.code_of: dict[str, int] = {}
        self.values = [""]  # by code
        self._numbers = np.full(1, math.nan)
        self._hosts = [0]  # how many have each code
        self._unused: list[int] = []

    def grow(self, slots: int) -> None:
        self.codes = np.pad(self.codes, (0, slots - len(self.codes)))

    def set(self, slot: int, value: str | None) -> None:
        old = int(self.codes[slot])
        if old != ABSENT:
            self._hosts[old] -= 1
            if not self._hosts[old]:
                del self.code_of[self.values[old]]
                self._unused.append(old)
        code = ABSENT
        if value is not None:
            code = self.code_of.get(value) or self._add(value)
            self._hosts[code] += 1
        self.codes[slot] = code

    def count(self, value: str) -> int:
        """Of the hosts that have it."""
        return self._hosts[self.code_of[value]] if value in self.code_of else 0

    def any_of(self, values: Iterable[str]) -> Mask:
        wanted = np.zeros(len(self.values), np.bool_)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted.take(self.codes)

    def numbers(self) -> NDArray[np.float64]:
        """Each host's value as a number; NaN where it has none, or it is not one."""
        return self._numbers.take(self.codes)

    def compared(self, bound: float | str, holds: Callable[[Any, Any], Any]) -> Mask:
        """Whether `holds(value, bound)` on each host: as numbers if both are, and otherwise as versions."""
        numbers = self._numbers[: len(self.values)]
        as_text = isinstance(bound, str)
        passes: Mask = np.zeros(len(numbers), np.bool_) if as_text else holds(numbers, bound)
        wanted = version(str(bound))
        if wanted is not None:
            for code in np.flatnonzero(np.isnan(numbers) | as_text).tolist():
                has = version(self.values[code])
                passes[code] = has is not None and holds(has, wanted)
        return passes.take(self.codes)

    def _add(self, value: str) -> int:
        if self._unused:
            code = self._unused.pop()
            self.values[code] = value
        else:
            code = len(self.values)
            self.values.append(value)
            self._hosts.append(0)
            if code == len(self._numbers):
                self._numbers = np.pad(self._numbers, (0, code))
        self._numbers[code] = _number(value)
        self.code_of[value] = code
        return code


class Labels(dict[str, LabelColumn]):
    """The labels that some host has, by name. Their codes are the rows of one matrix, so that kernels can read any.

    A rule's level may name a label that comes and goes, or that no host ever has. So a rule holds a row of `levels`,
    which says where the label's codes are at present.
    """

    def __init__(self, slots: int) -> None:
        self.codes = np.zeros((_LEAST_ROWS, slots), np.int32)
        self.levels = np.zeros((_LEAST_ROWS, LEVEL_COLUMNS), np.int64)
        self._label_rows: dict[str, int] = {}
        self._free_label_rows: list[int] = []
        self._level_rows: dict[str, int] = {}
        self._level_holders: dict[str, int] = {}
        self._free_level_rows: list[int] = []

    def set(self, slot: int, name: str, value: str | None) -> None:
        column = self.get(name) or self._add_label(name)
        known_codes = len(column.values)
        column.set(slot, value)
        if not column.code_of:
            del self[name]
            self._free_label_rows.append(self._label_rows.pop(name))
            self._update_level(name)
        elif len(column.values) != known_codes:
            self._update_level(name)

    def grow(self, slots: int) -> None:
        self._resize(len(self.codes), slots)

    def hold_level(self, name: str) -> int:
        """A row of `levels` that follows this label, until it has been released as often as it was held."""
        if name in self._level_rows:
            self._level_holders[name] += 1
            return self._level_rows[name]
        row = self._free_level_rows.pop() if self._free_level_rows else len(self._level_rows)
        if row == len(self.levels):
            self.levels = np.pad(self.levels, ((0, row), (0, 0)))
        self._level_rows[name] = row
        self._level_holders[name] = 1
        self._update_level(name)
        return row

    def release_level(self, name: str) -> None:
        self._level_holders[name] -= 1
        if not self._level_holders[name]:
            del self._level_holders[name]
            self._free_level_rows.append(self._level_rows.pop(name))

    def _add_label(self, name: str) -> LabelColumn:
        row = self._free_label_rows.pop() if self._free_label_rows else _NO_LABEL + 1 + len(self)
        rows, slots = self.codes.shape
        if row == rows:
            self._resize(rows + rows // 2, slots)
        column = LabelColumn(0)
        column.codes = self.codes[row]
        self[name] = column
        self._label_rows[name] = row
        return column

    def _resize(self, rows: int, slots: int) -> None:
        old_rows, old_slots = self.codes.shape
        self.codes = np.pad(self.codes, ((0, rows - old_rows), (0, slots - old_slots)))
        for name, column in self.items():
            column.codes = self.codes[self._label_rows[name]]

    def _update_level(self, name: str) -> None:
        row = self._level_rows.get(name)
        if row is not None:
            self.levels[row, LABEL_ROW] = self._label_rows.get(name, _NO_LABEL)
            self.levels[row, LABEL_CODES] = len(self[name].values) if name in self else 1
