"""Showing what a task or a job has printed, for `logs` and `submit --wait`."""

import asyncio
import contextlib
import re
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import msgspec

from allotd.cli.common.files import Output
from allotd.cli.common.printing import say
from allotd.client.errors import Ending
from allotd.client.reader import TopicReader
from allotd.client.writer import MessageWriter
from allotd.connection import Connection
from allotd.messages.checks import printable
from allotd.messages.output import OutputPiece, Stream, output_key

# Colours and cursor movements are dropped. Whatever else a terminal would act on is spelt out.
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")
_LONGEST_LINE = 1 << 16
_LATE_SECONDS = 10  # after its grace, for the last of a stopped attempt's output

_read_piece = msgspec.json.Decoder(OutputPiece).decode


def harmless(line: str) -> str:
    return _CONTROL.sub(lambda found: printable(found[0]), _STYLE.sub("", line))


def note(text: str) -> None:
    """Marked, since the task's own words go to the same stream."""
    say(f"allotd: {text}")


@dataclass
class _ShownAttempt:
    number: int
    prefix: str
    grace: float = 0
    shown: int = 0  # characters
    ended: bool = False
    partial: dict[Stream, str] = field(default_factory=dict)  # a line that has not ended yet


class OutputPrinter:
    """Each stream goes to the same one here. A job's lines begin with their task's name."""

    def __init__(self, id: str, *, raw: bool) -> None:
        self.id, self._raw = id, raw
        self._attempts: dict[tuple[str, int], _ShownAttempt] = {}
        self._latest: dict[str, _ShownAttempt] = {}
        self._stdout = Output()

    @property
    def has_seen_any(self) -> bool:
        return bool(self._attempts)

    def unended_graces(self) -> list[float]:
        """Of each task whose latest attempt may print more."""
        return [attempt.grace for attempt in self._latest.values() if not attempt.ended]

    def show(self, piece: OutputPiece) -> None:
        if self.id not in (piece.id, piece.job):
            return
        attempt = self._attempts.get((piece.id, piece.attempt)) or self._begin(piece)
        if text := piece.text[max(attempt.shown - piece.at, 0) :]:
            attempt.shown = piece.at + len(piece.text)
            self._add(attempt, piece.stream, text)
        if piece.end:
            attempt.ended = True
            self._flush(attempt)

    def close(self) -> None:
        for attempt in self._attempts.values():
            self._flush(attempt)

    def _begin(self, piece: OutputPiece) -> _ShownAttempt:
        prefix = "" if piece.id == self.id else f"[{printable(piece.id.removeprefix(f'{self.id}/'))}] "
        attempt = self._attempts[piece.id, piece.attempt] = _ShownAttempt(piece.attempt, prefix, piece.grace)
        if attempt.number >= self._latest.get(piece.id, attempt).number:
            self._latest[piece.id] = attempt
        if piece.attempt > 1:
            note(f"attempt {piece.attempt} of {piece.id}, on {piece.host}")
        return attempt

    def _add(self, attempt: _ShownAttempt, stream: Stream, text: str) -> None:
        if self._raw and not attempt.prefix:
            self._write(stream, text)
            return
        *lines, attempt.partial[stream] = _LINE_END.split(attempt.partial.get(stream, "") + text)
        self._write(stream, "".join(f"{self._shown(attempt, line)}\n" for line in lines))
        if len(attempt.partial[stream]) > _LONGEST_LINE:
            self._flush(attempt)

    def _flush(self, attempt: _ShownAttempt) -> None:
        for stream, line in attempt.partial.items():
            if line:
                self._write(stream, self._shown(attempt, line.rstrip("\r")) + ("\n" if attempt.prefix else ""))
        attempt.partial.clear()

    def _shown(self, attempt: _ShownAttempt, line: str) -> str:
        return attempt.prefix + (line if self._raw else harmless(line))

    def _write(self, stream: Stream, text: str) -> None:
        output = self._stdout if stream == "stdout" else sys.stderr.buffer
        output.write(text.encode())
        output.flush()


@contextlib.asynccontextmanager
async def open_output(connection: Connection, id: str) -> AsyncIterator[TopicReader | None]:
    """At the end of the partition that has this work's output. None if the pool has no such topic."""
    async with MessageWriter(connection) as writer:
        exists = await writer.partitions("output")
    async with TopicReader(connection, "output", key=output_key(id)) if exists else contextlib.nullcontext() as reader:
        yield reader


async def show_so_far(reader: TopicReader, printer: OutputPrinter) -> None:
    end = await reader.latest()
    while reader.position < end:
        await _show_next(reader, printer)


async def show_until(reader: TopicReader, printer: OutputPrinter, outcome: asyncio.Future[Ending]) -> None:
    """Until the work has ended, and the attempts that were stopped have had their time to say a last word."""
    while not outcome.done():
        await _show_next(reader, printer)
    ended_at = min(outcome.result().time, time.time())
    await show_so_far(reader, printer)
    while graces := printer.unended_graces():
        if time.time() > ended_at + max(graces) + _LATE_SECONDS:
            note("the last of the output has not arrived")
            return
        await _show_next(reader, printer)


async def _show_next(reader: TopicReader, printer: OutputPrinter) -> None:
    records, key = await reader.poll(0.1), output_key(printer.id)
    for record_key, value in zip(records.keys, records.values, strict=True):
        if record_key == key:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # no agent wrote that
                printer.show(_read_piece(value or b""))
