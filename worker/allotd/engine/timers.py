"""The one queue of all that falls due.

The pool is the truth about when something is due, and an entry only a reminder to look. So nothing need be taken out
when it is put off or called off: each kind has a function that tells the true time of a key, or None.
"""

import math
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

Key = TypeVar("Key")
_LEAST_TO_SWEEP = 1_000


class Timer(Generic[Key]):
    """The reminders of one kind."""

    def __init__(self, due: Callable[[Key], float | None]) -> None:
        self._due = due
        self._heap: list[tuple[float, int | str, int, Key]] = []
        self._entered = 0
        self._sweep_at = _LEAST_TO_SWEEP

    def watch(self, key: Key, order: int | str) -> None:
        """Call when its time may have come nearer. Of keys that are due together, the lowest `order` is first.

        A key must keep its order, because an old entry is used again if the key falls due anew.
        """
        time = self._due(key)
        if time is not None:
            self._entered += 1
            heappush(self._heap, (time, order, self._entered, key))
            if len(self._heap) > self._sweep_at:
                self._sweep()

    def next_time(self) -> float | None:
        """When the first key is due. Entries that are out of date are corrected on the way."""
        while self._heap:
            time, order, _, key = self._heap[0]
            if self._due(key) == time:
                return time
            heappop(self._heap)
            self.watch(key, order)
        return None

    def first_due(self, now: float) -> Key | None:
        """The first key that is due by now, if any. It stays first until the caller has dealt with it."""
        time = self.next_time()
        if time is None or time > now:
            return None
        _, _, _, key = self._heap[0]
        return key

    def keys(self) -> Iterator[Key]:
        """Those that are due at some time, in no order. One may come twice."""
        return (key for _, _, _, key in self._heap if self._due(key) is not None)

    def _sweep(self) -> None:
        """Keep one entry for each key that is still due at some time, so that the heap does not grow for ever."""
        live = {}
        for _, order, entered, key in self._heap:
            time = self._due(key)
            if time is not None:
                live[key] = time, order, entered, key
        self._heap = list(live.values())
        heapify(self._heap)
        self._sweep_at = 2 * len(live) + _LEAST_TO_SWEEP


class Alarm:
    """One time, which its owner sets anew in every round that could change it."""

    def __init__(self) -> None:
        self._time: float | None = None

    def set(self, time: float | None) -> None:
        self._time = None if time is None or time == math.inf else float(time)

    def next_time(self) -> float | None:
        return self._time


def ticked(then: float, now: float, tick: float) -> bool:
    """Whether a whole multiple of `tick` has come since. What is done only then needs no state of its own."""
    return next_tick(then, tick) <= now


def next_tick(now: float, tick: float) -> float:
    return round((math.floor(now / tick + 1e-6) + 1) * tick, 6)


class Timers:
    """Every kind of reminder together. It tells when the next round is due."""

    def __init__(self) -> None:
        self._kinds: list[tuple[Callable[[], float | None], bool]] = []

    def follow(self, next_time: Callable[[], float | None], *, keeps_clock_running: bool = False) -> None:
        """A kind that `keeps_clock_running` does so after the last line of a workload."""
        self._kinds.append((next_time, keeps_clock_running))

    def add(self, due: Callable[[Key], float | None], *, keeps_clock_running: bool = False) -> Timer[Key]:
        timer = Timer(due)
        self.follow(timer.next_time, keeps_clock_running=keeps_clock_running)
        return timer

    def add_alarm(self, *, keeps_clock_running: bool = False) -> Alarm:
        alarm = Alarm()
        self.follow(alarm.next_time, keeps_clock_running=keeps_clock_running)
        return alarm

    def next_time(self, *, keeping_clock_running: bool = False) -> float | None:
        first = math.inf
        for next_time, keeps_clock_running in self._kinds:
            if keeps_clock_running or not keeping_clock_running:
                time = next_time()
                if time is not None and time < first:
                    first = time
        return None if first == math.inf else first
