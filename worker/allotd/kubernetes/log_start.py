"""Whether a log was read from its first line.

The kubelet begins a new file once one is full, serves only the newest, and gives no sign of the others. So a task that
has been silent looks just like one that has filled a file. A shell's command is therefore made to print a mark first,
which settles it. Nothing can be put before any other command, since its image may have no shell, or may take it as its
entrypoint's arguments. Its log is trusted only if it was hardly ever left unread before its first line.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from allotd.kubernetes.log_cursor import FULL_FILE_BYTES, LogCursor

_MARK = "allotd: the command begins"
_MARK_LINE = f"{_MARK}\n".encode()
_SHELLS = ("sh", "bash")

_PROMPT_SECONDS = 5  # a log can be read only once the kubelet has noticed its container, which takes it about one
_AT_ONCE_SECONDS = 1.25  # a pod's status has only whole seconds


def is_for_a_shell(words: list[str]) -> bool:
    return len(words) > 2 and PurePosixPath(words[0]).name in _SHELLS and words[1] == "-c"


def with_mark(words: list[str]) -> list[str]:
    """The same shell prints the mark, and then becomes the very command."""
    shell = words[0]
    return [shell, "-c", f'echo "{_MARK}"; exec "$@"', shell, *words]


class StartMark:
    """Takes the mark out of what is printed. An entrypoint's own output may come before it."""

    def __init__(self) -> None:
        self.was_seen = False
        self._held = b""

    def apply(self, printed: bytes) -> bytes:
        if self.was_seen:
            return printed
        before, mark, after = (self._held + printed).partition(_MARK_LINE)
        self.was_seen = bool(mark)
        settled = len(before) if mark else max(before.rfind(b"\n") + 1, len(before) - len(_MARK_LINE))
        self._held = before[settled:]
        return before[:settled] + after

    def rest(self) -> bytes:
        return self._held


class StartTiming:
    """For a log with no mark. It compares the node's clock with this machine's."""

    def __init__(self, started_at: float, vouched_for: str | None) -> None:
        """`vouched_for` is the stamp of the first line, if an earlier copy was sure of it."""
        self._started_at = started_at
        self._vouched_for = vouched_for
        self._empty_until = started_at
        self._was_read_promptly = False
        self._has_lines = False
        self._is_flood = False

    @contextlib.contextmanager
    def reading(self, clock: Callable[[], float]) -> Iterator[None]:
        """For as long as the kubelet answers a request for the log."""
        if not self._has_lines:
            self._was_read_promptly = clock() < self._empty_until + _PROMPT_SECONDS
        try:
            yield
        finally:
            if self._was_read_promptly and not self._has_lines:
                self._empty_until = clock()

    def note_lines(self, cursor: LogCursor) -> None:
        self._has_lines = True
        # A task that fills a file so soon may have filled another before the first read.
        is_early = cursor.latest_second < self._started_at + _PROMPT_SECONDS
        self._is_flood |= is_early and cursor.answer_bytes >= FULL_FILE_BYTES

    def is_trusted(self, cursor: LogCursor, finished_at: float) -> bool:
        if self._is_flood:
            return False
        if self._vouched_for:
            return cursor.first_stamp == self._vouched_for
        unread_until = finished_at if cursor.first_time is None else cursor.first_time
        return self._was_read_promptly or unread_until < self._empty_until + _AT_ONCE_SECONDS
