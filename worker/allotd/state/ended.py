"""The ids that ended most recently, which cannot be used again, with how each ended and what it had asked for."""

from collections import deque
from typing import Literal

from allotd.messages import limits

Ending = Literal["FINISHED", "FAILED", "CANCELLED"]
_ENDINGS: tuple[Ending | None, ...] = (None, "FINISHED", "FAILED", "CANCELLED")
_ENDING_CODES = {ending: code for code, ending in enumerate(_ENDINGS)}
_ENDING_BITS = 2
NOT_KEPT = 0  # as a code: the id was only barred, or it ended under format 1


def code_of(ending: Ending, fingerprint: int) -> int:
    """One integer takes less memory, a million times over."""
    return fingerprint << _ENDING_BITS | _ENDING_CODES[ending]


class EndedIds:
    def __init__(self) -> None:
        self.order: deque[str] = deque()
        self.codes_in_order: deque[int] = deque()
        self.codes: dict[str, int] = {}
        self._repeats: dict[str, int] = {}  # a job's index that is added again ends more than once

    def add(self, id: str, code: int) -> None:
        if id in self.codes:
            self._repeats[id] = self._repeats.get(id, 0) + 1
        self.codes[id] = code
        self.order.append(id)
        self.codes_in_order.append(code)
        if len(self.order) > limits.ENDED_IDS:
            oldest, _ = self.order.popleft(), self.codes_in_order.popleft()
            if oldest not in self._repeats:
                del self.codes[oldest]
            elif left := self._repeats.pop(oldest) - 1:
                self._repeats[oldest] = left

    def outcome(self, id: str) -> Ending | None:
        return _ENDINGS[self.codes.get(id, NOT_KEPT) % len(_ENDINGS)]

    def fingerprint(self, id: str) -> int:
        """0 if it is not known."""
        return self.codes.get(id, NOT_KEPT) >> _ENDING_BITS
