"""When each piece of work had its main events, so that a reader can go straight to them in Kafka.

A trail has the rounds in which work arrived, last started or was told why it waits, and ended. Evictions are few, and
are kept beside it. A job's or an array's events are found by its tasks' trails. No decision reads any of this.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.rows import Ints

Trails = NDArray[Any]

# There are millions, so all times but the first are short floats, in seconds after it.
TRAIL = np.dtype(
    [
        ("arrived", "<f8"),  # 0 if it arrived under format 1 or 2, which kept no trails
        ("sent", "<f4"),  # negative, if its submission lay unread
        ("latest", "<f4"),
        ("ended", "<f4"),
        ("family", "<u4"),  # the hash of the id of its job or array, which may be its own; or 0
    ]
)
MOST_MARKS = 64  # of one task. One that has so many may have lost its oldest.


def hash_of(id: str) -> int:
    """Never 0."""
    return zlib.crc32(id.encode(errors="replace")) or 1


class LiveTrails:
    """Those of live tasks, by row. state/ended.py takes them over."""

    def __init__(self) -> None:
        self.are_kept = False  # not in rounds of formats 1 and 2, which leave all zeros
        self.now = 0.0  # the round's time, if they are
        self.marks: dict[str, tuple[float, ...]] = {}  # more times, by the id of a live or remembered task
        self._rows = 0  # that the table of tasks has
        self._hold(np.zeros(0, TRAIL))

    def begin_round(self, time: float, *, are_kept: bool) -> None:
        self.are_kept = are_kept
        self.now = float(time) if are_kept else 0.0

    def follow_rows(self, count: int) -> None:
        if count > len(self.by_row):
            grown = np.zeros(2 * count, TRAIL)  # copying holds up a round, and rows that are not in use take no memory
            grown[: self._rows] = self.by_row[: self._rows]
            self._hold(grown)
        self._rows = count

    def arrive(self, rows: Ints) -> None:
        self._whole.put(rows, np.array([(self.now, 0, 0, 0, 0)], TRAIL).view(self._whole.dtype))

    def join(self, rows: list[int] | int, family: str) -> None:
        if self.are_kept:
            self.by_row["family"][rows] = hash_of(family)

    def delay(self, rows: Ints, seconds: Sequence[float]) -> None:
        if self.are_kept:
            self.by_row["sent"][rows] = np.negative(seconds)

    def start(self, rows: Ints) -> None:
        self.by_row["latest"][rows] = self.now - self.by_row["arrived"][rows]

    def announce(self, row: int) -> None:
        self._latest[row] = self.now - self._arrived[row]

    def mark(self, id: str, *times: float) -> None:
        if self.are_kept:
            self.marks[id] = (self.marks.get(id, ()) + times)[-MOST_MARKS:]

    def drop_needless_marks(self, id: str, row: int) -> None:
        """The task is ending. If that is with the eviction of its only attempt, its trail can say it all."""
        marks = self.marks.get(id, ())
        if len(marks) == 2 and marks[1] == self.now:
            self._latest[row] = self.marks.pop(id)[0] - self._arrived[row]

    def end(self, rows: Ints) -> bytes:
        """The finished trails of these tasks."""
        trails = self._whole.take(rows).view(TRAIL)
        trails["ended"] = self.now - trails["arrived"]
        return trails.tobytes()

    def end_without_row(self, arrived: float, family: str | None = None, delay: float = 0.0) -> bytes:
        """The finished trail of a job, of an array, or of an id that is barred."""
        members = hash_of(family) if family and self.are_kept else 0
        return np.array([(arrived, -delay if self.are_kept else 0, 0, self.now - arrived, members)], TRAIL).tobytes()

    def _hold(self, trails: Trails) -> None:
        self.by_row = trails
        self._whole = trails.view(f"V{TRAIL.itemsize}")  # NumPy copies these several times as fast as records
        self._arrived: Any = trails["arrived"].data  # and Python reads one cell of these twice as fast
        self._latest: Any = trails["latest"].data
