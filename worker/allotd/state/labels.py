"""One text value for each host, kept as a column of integer codes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.messages.versions import version

Mask = NDArray[np.bool_]
ABSENT = 0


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
        self._hosts = [0]
        self._unused: list[int] = []

    def grow(self, slots: int) -> None:
        self.codes = np.pad(self.codes, (0, slots - len(self.codes)))

    def set(self, slot: int, value: str | None) -> None:
        if old := int(self.codes[slot]):
            self._hosts[old] -= 1
            if not self._hosts[old]:
                del self.code_of[self.values[old]]
                self._unused.append(old)
        code = ABSENT if value is None else self.code_of.get(value) or self._add(value)
        self._hosts[code] += code != ABSENT
        self.codes[slot] = code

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
        if (wanted := version(str(bound))) is not None:
            for code in np.flatnonzero(np.isnan(numbers) | as_text).tolist():
                passes[code] = (has := version(self.values[code])) is not None and holds(has, wanted)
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
