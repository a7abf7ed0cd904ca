"""Keeps what an attempt prints, up to a limit. Past it, only the last part is kept, since errors come last."""

import codecs
import contextlib
from collections import deque
from pathlib import Path
from typing import get_args

import msgspec

from allotd.agent.records import Printed
from allotd.messages.output import Stream

_TAIL_BYTES = 64 << 10


class Capture:
    def __init__(self, path: Path, limit: int) -> None:
        self._file = path.open("wb", buffering=0)
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in get_args(Stream)}
        self._tail_room = min(_TAIL_BYTES, limit // 2)
        self._room = limit - self._tail_room
        self._tail: deque[tuple[Stream, bytes]] = deque()
        self._tail_bytes = self._dropped = self._characters = 0

    @property
    def full(self) -> bool:
        return self._room <= 0

    def add(self, stream: Stream, data: bytes) -> None:
        if not self.full:
            fitting, data = data[: self._room], data[self._room :]
            self._room -= len(fitting)
            self._write(stream, self._decoders[stream].decode(fitting))
        if data:
            self._tail.append((stream, data))
            self._tail_bytes += len(data)
        while (excess := self._tail_bytes - self._tail_room) > 0:
            stream, oldest = self._tail.popleft()
            if len(oldest) > excess:
                self._tail.appendleft((stream, oldest[excess:]))
            self._tail_bytes -= min(len(oldest), excess)
            self._dropped += min(len(oldest), excess)

    def close(self) -> None:
        if self._dropped:
            self._write("stderr", f"\n[allotd: {self._dropped:,} bytes of output were left out here]\n")
        for stream, data in self._tail:
            self._write(stream, self._decoders[stream].decode(data))
        for stream, decoder in self._decoders.items():
            self._write(stream, decoder.decode(b"", final=True))
        self._file.close()

    def _write(self, stream: Stream, text: str) -> None:
        if text:
            with contextlib.suppress(OSError):  # a full disk must not end the supervisor, which holds the task
                self._file.write(msgspec.json.encode(Printed(stream, self._characters, text)) + b"\n")
            self._characters += len(text)
