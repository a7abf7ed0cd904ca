"""The latest failures and evictions, for the status page. No decision reads them; the events have them all."""

from collections import deque
from operator import attrgetter

from msgspec import Struct

from allotd.messages import limits


class Mishap(Struct, array_like=True, gc=False):
    """An attempt that failed or was evicted, or work that failed while it waited."""

    id: str
    time: float
    reason: str
    group: str
    tenant: str | None
    host: str | None = None
    attempt: int | None = None
    by: str | None = None
    exit: int | None = None
    cause: str | None = None  # as its executor put it
    is_final: bool = False  # the work is not tried again
    next_host: str | None = None  # that of the attempt after this one


class Mishaps:
    """Oldest first."""

    def __init__(self) -> None:
        self.kept: deque[Mishap] = deque(maxlen=limits.RECENT_MISHAPS)
        self.total = 0  # with those that have been dropped
        self._latest: dict[tuple[str, int | None], Mishap] = {}  # by id and attempt

    def add(self, mishap: Mishap) -> None:
        if len(self.kept) == self.kept.maxlen:
            oldest = self.kept[0]
            if self.of_attempt(oldest.id, oldest.attempt) is oldest:
                del self._latest[oldest.id, oldest.attempt]
        self.kept.append(mishap)
        self._latest[mishap.id, mishap.attempt] = mishap
        self.total += 1

    def of_attempt(self, id: str, attempt: int | None) -> Mishap | None:
        return self._latest.get((id, attempt))


class Recent:
    def __init__(self) -> None:
        self.kept_from: float | None = None  # rounds of earlier formats added nothing
        self.failures = Mishaps()
        self.evictions = Mishaps()
        self._of_this_round: dict[str, Mishap] = {}
        self._failed_while_waiting: list[Mishap] = []  # in this round

    def end_round(self) -> None:
        """Waiting work is listed only now, since its place among the attempts depends on how batches were cut."""
        for mishap in sorted(self._failed_while_waiting, key=attrgetter("id")):
            self.failures.add(mishap)
        self._failed_while_waiting.clear()
        self._of_this_round.clear()

    def note_eviction(self, mishap: Mishap) -> None:
        has_failed = mishap.reason in ("FAILED", "TIME_LIMIT")
        (self.failures if has_failed else self.evictions).add(mishap)
        if has_failed:
            self._of_this_round[mishap.id] = mishap

    def note_final_failure(self, mishap: Mishap) -> None:
        """A task whose last attempt has just failed is listed once."""
        listed = self._of_this_round.pop(mishap.id, None)
        if listed is None:
            self._failed_while_waiting.append(mishap)
        (listed or mishap).is_final = True

    def note_next_attempt(self, id: str, attempt: int, host: str) -> None:
        before = self.evictions.of_attempt(id, attempt - 1) or self.failures.of_attempt(id, attempt - 1)
        if before:
            before.next_host = host

    def is_whole_from(self, mishaps: Mishaps) -> float:
        """The time after which none is missing."""
        return mishaps.kept[0].time if mishaps.total > len(mishaps.kept) else self.kept_from or 0.0
