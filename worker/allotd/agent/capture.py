"""Keeps what an attempt prints in a file, exactly and up to a limit.

Past the limit, output goes through a small buffer that keeps only the newest, and that is emptied into the file at a
falling rate. So a live log goes on, and the end is always kept, since errors come last. What a full disk does not take
waits in memory. Wherever anything is left out, the file says so.
"""

import asyncio
import codecs
import contextlib
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path

from allotd.agent.output_file import FULL_DISK_SECONDS, encode_gap, encode_printed, notice_of
from allotd.messages.output import Stream

_TAIL_BYTES = 64 << 10
_BYTES_A_SECOND_PAST_LIMIT = 4 << 10
_BYTES_TO_HALVE_THE_RATE = 10 << 20  # so that a flood that goes on for a year keeps under 150 MiB more
_UNWRITTEN_BYTES = 16 << 20  # that may wait for the disk
_SHORTEST_PAUSE_SECONDS = 1


def seconds_to_earn(size: int, kept_past_limit: int) -> float:
    """The pause after so many more bytes were kept past the limit."""
    halvings = kept_past_limit // _BYTES_TO_HALVE_THE_RATE
    return (size << halvings) / _BYTES_A_SECOND_PAST_LIMIT


class Capture:
    def __init__(self, path: Path, limit: int, on_written: Callable[[], None]) -> None:
        self.size = 0  # of the file, once the disk has taken everything
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._limit = limit
        self._on_written = on_written
        self._loop = asyncio.get_running_loop()
        self._characters = 0
        self._incomplete: dict[Stream, bytes] = {}  # the first bytes of a character
        self._unwritten = bytearray()
        self._give_up_at: float | None = None  # while the disk takes nothing
        self._tail_room = min(_TAIL_BYTES, limit // 2)
        self._room = limit - self._tail_room
        self._tail: deque[tuple[Stream, bytes]] = deque()
        self._tail_bytes = 0
        self._dropped = 0
        self._kept_past_limit = 0
        self._next_release = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def full(self) -> bool:
        return self._room <= 0

    @property
    def is_backed_up(self) -> bool:
        """The disk has only just filled, so it is better that the attempt waits than that its output is lost."""
        return len(self._unwritten) >= _UNWRITTEN_BYTES and not self._has_given_up()

    def add(self, stream: Stream, data: bytes) -> None:
        is_out_of_memory = len(self._unwritten) >= _UNWRITTEN_BYTES and self._has_given_up()
        if not (self.full or is_out_of_memory or self._tail or self._dropped):
            fitting = data[: self._room]
            data = data[self._room :]
            self._keep(stream, fitting)
            if self._give_up_at is None:
                self._write()
        if data:
            self._add_to_tail(stream, data)
        self._come_back_if_needed()

    def add_gap(self, missing: str, at: int = 0) -> None:
        """Say what was lost before it came here. With `at`, the positions go on from there."""
        self._release_tail()
        self._end_characters()
        self._characters = max(self._characters, at)
        self._append_gap(missing)
        self._write()
        self._come_back_if_needed()

    def close(self) -> None:
        """What the disk does not take now is tried again for a while."""
        self._is_closed = True
        self._release_tail()
        self._end_characters()
        if self._give_up_at is not None:
            self._give_up_at = self._loop.time() + FULL_DISK_SECONDS
        if self._timer:
            self._timer.cancel()
        self._catch_up()

    def _has_given_up(self) -> bool:
        return self._give_up_at is not None and self._loop.time() >= self._give_up_at

    def _add_to_tail(self, stream: Stream, data: bytes) -> None:
        self._tail.append((stream, data))
        self._tail_bytes += len(data)
        while self._tail_bytes > self._tail_room:
            excess = self._tail_bytes - self._tail_room
            stream, oldest = self._tail.popleft()
            if len(oldest) > excess:
                self._tail.appendleft((stream, oldest[excess:]))
            self._tail_bytes -= min(len(oldest), excess)
            self._dropped += min(len(oldest), excess)

    def _release_tail(self) -> None:
        if self._dropped:
            self._end_characters()
            self._keep_gap()
        for stream, data in self._tail:
            self._keep(stream, data)
        if self.full:
            spent = _TAIL_BYTES if self._dropped else self._tail_bytes
            self._next_release = self._loop.time() + seconds_to_earn(spent, self._kept_past_limit)
            self._kept_past_limit += spent
        self._tail.clear()
        self._tail_bytes = 0
        self._dropped = 0

    def _keep_gap(self) -> None:
        if self.full:
            cause = f"it is past its limit of {self._limit:,} bytes, so only the newest is kept from time to time"
        else:
            cause = "its host's disk was full"
        self._append_gap(f"{self._dropped:,} bytes of output were left out here: {cause}")

    def _append_gap(self, missing: str) -> None:
        self._append(encode_gap(self._characters, missing))
        self._characters += len(notice_of(missing))

    def _keep(self, stream: Stream, data: bytes) -> None:
        self._room = max(self._room - len(data), 0)
        data = self._incomplete.pop(stream, b"") + data
        text, used = codecs.utf_8_decode(data, "surrogateescape", False)
        if used < len(data):
            self._incomplete[stream] = data[used:]
        self._keep_text(stream, text)

    def _end_characters(self) -> None:
        """The rest of a character that was begun will not come."""
        for stream, data in self._incomplete.items():
            self._keep_text(stream, data.decode(errors="surrogateescape"))
        self._incomplete.clear()

    def _keep_text(self, stream: Stream, text: str) -> None:
        self._append(encode_printed(stream, self._characters, text))
        self._characters += len(text)

    def _append(self, entries: bytes) -> None:
        self._unwritten += entries
        self.size += len(entries)

    def _write(self) -> None:
        before = len(self._unwritten)
        try:
            while self._unwritten:
                del self._unwritten[: os.write(self._file, self._unwritten)]
        except OSError:
            self._give_up_at = self._give_up_at or self._loop.time() + FULL_DISK_SECONDS
        else:
            self._give_up_at = None
        if len(self._unwritten) < before:
            self._on_written()

    def _catch_up(self) -> None:
        """Do what was put off: try the disk again, and release the newest output if its time has come."""
        self._timer = None
        self._write()
        if not self._unwritten and not self._is_closed and self._loop.time() >= self._next_release:
            self._release_tail()
            self._write()
        if self._is_closed and (not self._unwritten or self._has_given_up()):
            with contextlib.suppress(OSError):
                os.close(self._file)
        else:
            self._come_back_if_needed()

    def _come_back_if_needed(self) -> None:
        if self._timer is None and (self._unwritten or self._tail or self._dropped):
            pause = 0 if self._unwritten else self._next_release - self._loop.time()
            self._timer = self._loop.call_later(max(pause, _SHORTEST_PAUSE_SECONDS), self._catch_up)
