"""The attempts that were told to stop, and may not have gone yet.

Their room has been given to other work, and is in no books here. Each is listed until its executor says that it has
gone, its grace ends, or its host is lost.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

from msgspec import Struct

from allotd.messages.commands import Request
from allotd.state.changes import Seat
from allotd.state.nested import unlist

Key = tuple[str, int]  # an id and an attempt


class Stopping(Struct, frozen=True, array_like=True, gc=False):
    id: str
    attempt: int
    job: str | None
    group: str
    host: str
    until: float  # when its grace ends
    request: Request
    seat: Seat | None
    array: str | None = None

    @property
    def work_ids(self) -> tuple[str, ...]:
        whole = self.job or self.array
        return (self.id,) if whole is None else (self.id, whole)


class Stops:
    def __init__(self) -> None:
        self.by_attempt: dict[Key, Stopping] = {}
        self.by_host: dict[str, dict[Key, Stopping]] = {}
        self.by_work: dict[str, dict[Key, Stopping]] = {}  # under its task's id, and under its job's or array's
        self.version = 0  # goes up when one is listed or goes
        self._expiries: list[tuple[float, Key]] = []
        self._all_gone_by: float | None = 0.0  # None when it must be looked for again

    @property
    def all_gone_by(self) -> float:
        """When the last of them has surely gone; 0 if there are none."""
        if self._all_gone_by is None:
            self._all_gone_by = max((stop.until for stop in self.by_attempt.values()), default=0.0)
        return self._all_gone_by

    def on(self, host: str, now: float) -> list[Stopping]:
        """Those that keep a host from being empty at that time."""
        return [stop for stop in self.by_host.get(host, {}).values() if stop.until > now]

    def gone_by(self, work_ids: Iterable[str]) -> float:
        """When all of this work's attempts have surely gone; 0 if they have already."""
        return max((stop.until for id in work_ids for stop in self.by_work.get(id, {}).values()), default=0.0)

    def add(self, stop: Stopping) -> None:
        key = stop.id, stop.attempt
        self.remove(key)  # a job's index can be used again
        self.version += 1
        if self._all_gone_by is not None:
            self._all_gone_by = max(self._all_gone_by, stop.until)
        self.by_attempt[key] = stop
        self.by_host.setdefault(stop.host, {})[key] = stop
        for id in stop.work_ids:
            self.by_work.setdefault(id, {})[key] = stop
        heappush(self._expiries, (stop.until, key))

    def remove(self, key: Key) -> None:
        stop = self.by_attempt.pop(key, None)
        if stop is None:
            return
        self.version += 1
        if stop.until == self._all_gone_by:
            self._all_gone_by = None
        unlist(self.by_host, stop.host, key)
        for id in stop.work_ids:
            unlist(self.by_work, id, key)

    def expire(self, now: float) -> None:
        """Forget those whose grace has ended."""
        while self._expiries and self._expiries[0][0] <= now:
            _, key = heappop(self._expiries)
            stop = self.by_attempt.get(key)
            if stop and stop.until <= now:
                self.remove(key)
