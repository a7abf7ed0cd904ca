"""A place in a container's log, from which reading can go on after a broken connection.

The kubelet has no offsets, and serves only the newest of a log's files. But it puts a time before each line. So a place
is the time of a line, and the bytes that were taken since the first line that has that time.
"""

import re
from collections.abc import Iterator
from datetime import datetime

# The kubelet's defaults: it looks every 10 seconds for a file of 10 MiB, which has 9 bytes a line more than it serves.
FULL_FILE_BYTES = 7 << 20
_ROTATION_SECONDS = 10

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[-+]\d\d:\d\d) ")
_LONGEST_STAMP = 40
_WHOLE_SECONDS = slice(19)


class NotALogError(Exception):
    """The kubelet has written an error in place of a line."""


class LogCursor:
    def __init__(self) -> None:
        self.first_stamp: str | None = None
        self.since: str | None = None  # what to ask for, to be given the place again
        self.is_seeking = False  # the answer has not come to the place yet
        self.has_passed_over = False  # some of its lines, on the way there
        self.latest_second = 0.0
        self.answer_bytes = 0  # since it began, or was last in doubt
        self._follows = False
        self._stamp = b""
        self._taken = 0
        self._to_skip = 0
        self._in_line = False
        self._held = b""  # the start of a line's time

    @property
    def first_time(self) -> float | None:
        return datetime.fromisoformat(self.first_stamp).timestamp() if self.first_stamp else None

    def begin(self, *, follows: bool = False) -> None:
        """For each new answer."""
        self.is_seeking = self.since is not None
        self.has_passed_over = False
        self.answer_bytes = 0
        self._follows = follows
        self._to_skip = self._taken
        self._in_line = False
        self._held = b""

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        """What the task has printed that is new. None marks where lines may have been left out."""
        self.answer_bytes += len(chunk)
        data = self._held + chunk
        self._held = b""
        printed: list[bytes] = []
        at = 0
        while at < len(data):
            if not self._in_line:
                stamp = _STAMP.match(data, at)
                if stamp is None:
                    self._held = data[at:]
                    break
                if self._begin_line(stamp):
                    if new := b"".join(printed):
                        yield new
                    printed.clear()
                    yield None
                at = stamp.end()
            end = data.find(b"\n", at) + 1
            self._in_line = not end
            printed.append(self._new_part_of(data[at : end or None]))
            at = end or len(data)
        if new := b"".join(printed):
            yield new
        if len(self._held) > _LONGEST_STAMP:
            self.end()

    def end(self) -> None:
        """For an answer that has ended."""
        if self._held:
            raise NotALogError(self._held[:200].decode(errors="replace"))

    def _begin_line(self, stamp: re.Match[bytes]) -> bool:
        """Returns whether others may be missing before it."""
        is_lost = self.is_seeking and stamp[1] > self._stamp[_WHOLE_SECONDS]
        if is_lost or stamp[0] == self._stamp:
            self.is_seeking = False
        if self.is_seeking:
            self.has_passed_over = True
        elif stamp[0] != self._stamp:
            if not self._stamp.startswith(stamp[1]):
                is_lost |= self._begin_second(stamp)
            self._stamp = stamp[0]
            self._taken = self._to_skip = 0
        return is_lost

    def _begin_second(self, stamp: re.Match[bytes]) -> bool:
        """Returns whether a whole file may have been left out before it.

        A kubelet that falls behind a log which it follows goes on with the newest file, whatever came between.
        """
        is_first = self.first_stamp is None
        self.first_stamp = self.first_stamp or stamp[0].decode().strip()
        self.since = (stamp[1] + stamp[2]).decode()
        before = self.latest_second
        self.latest_second = datetime.fromisoformat(self.since).timestamp()
        has_room_for_a_file = not is_first and self.latest_second - before >= _ROTATION_SECONDS
        is_in_doubt = self._follows and self.answer_bytes >= FULL_FILE_BYTES and has_room_for_a_file
        if is_in_doubt:
            self.answer_bytes = 0
        return is_in_doubt

    def _new_part_of(self, piece: bytes) -> bytes:
        if self.is_seeking:
            return b""
        new = piece[self._to_skip :]
        self._to_skip -= len(piece) - len(new)
        self._taken += len(new)
        return new
