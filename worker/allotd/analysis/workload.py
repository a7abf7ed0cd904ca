"""Reads a workload file a message at a time, and takes off the fields that only files have."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Raw, Struct

from allotd.analysis.layout import find_messages
from allotd.messages import checks, limits
from allotd.messages.checks import RefusedError
from allotd.messages.commands import Rejection
from allotd.messages.decode import UNREADABLE, readable_id
from allotd.messages.tenancy import pool_id

FILE_ONLY = frozenset({"round", "state", "rejected", "decided"})  # the line types of recording.py
CLOSING = "export.end"  # the type of an export's last line, which only `import` needs
SUBMISSIONS = frozenset({"task.submit", "task.adopt", "job.submit"})

_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_read_value = msgspec.json.Decoder().decode
_read_number = msgspec.json.Decoder(int | float | None).decode
_read_text = msgspec.json.Decoder(str | None).decode
_encode = msgspec.json.Encoder().encode


class WorkloadError(Exception):
    """The file cannot be run at all. A line that is merely wrong is rejected instead."""


class FileLine(Struct, gc=False):
    number: int  # of the line on which it starts, from 1; no two are the same
    at: float
    text: bytes  # as the file has it
    value: bytes  # the message, without `at`, `duration`, `boot` and `tenant`
    type: str | None = None
    duration: float | None = None
    verdict: Rejection | None = None  # set if the line is too long, or one of those four is wrong
    tenant: str | None = None  # by whose topic it came
    boot: float | None = None  # of a template


def read_lines(stream: BinaryIO, *, with_closing_line: bool = False) -> Iterator[FileLine]:
    at, number = 0.0, 0
    for first_line, text in find_messages(_split(stream)):
        number = max(first_line, number + 1)  # an array's messages may share a line
        line = _line(number, at, text) if isinstance(text, bytes) else FileLine(number, at, b"", b"", verdict=text)
        at = line.at
        if line.type != CLOSING or with_closing_line:
            yield line


def _split(stream: BinaryIO) -> Iterator[bytes | None]:
    """Each line, or None for one that is too long to keep."""
    # Latin-1 keeps every byte as it is, so that a line which is not UTF-8 costs that line only.
    lines = io.TextIOWrapper(stream, encoding="latin-1")
    try:
        text = lines.readline(limits.LINE_BYTES + 1)
        if text.startswith(("\xff\xfe", "\xfe\xff")) or "\0" in text[:2]:
            raise WorkloadError("it is saved as UTF-16 or UTF-32; save it as UTF-8")
        while text:
            if len(text) <= limits.LINE_BYTES or text.endswith("\n"):
                yield text.encode("latin-1")
            else:
                yield None
                while text and not text.endswith("\n"):
                    text = lines.readline(1 << 16)
            text = lines.readline(limits.LINE_BYTES + 1)
    finally:
        if not stream.closed:
            lines.detach()


def _line(number: int, at: float, text: bytes) -> FileLine:
    line = FileLine(number, at, text, text)
    try:
        fields = _read_fields(text)
        kind = _read_value(fields["type"]) if "type" in fields else None
    except UNREADABLE:
        return line  # the decoder says what is wrong with it
    line.type = kind if isinstance(kind, str) else None
    size = len(fields)
    stated = fields.pop("at", None)
    duration = fields.pop("duration", None) if line.type in SUBMISSIONS else None
    boot = fields.pop("boot", None) if line.type == "template.set" else None
    tenant = fields.pop("tenant", None)
    if len(fields) == size:
        return line
    value = _encode(fields)
    # If more colons went than fields, a key was given twice. The decoder must see that.
    if text.count(b":") == value.count(b":") + size - len(fields):
        line.value = value
    try:
        line.at = _time(_seconds("at", stated), at)
        line.tenant = _tenant(tenant)
        line.duration = _seconds("duration", duration)
        line.boot = _seconds("boot", boot)
    except RefusedError as error:
        id = readable_id(text)
        line.verdict = Rejection(error.reason, error.message, id and pool_id(line.tenant, id))
    return line


def _time(stated: float | None, previous: float) -> float:
    if stated is not None and stated < previous:
        raise checks.invalid("at", stated, f"time never goes back, and it is already {previous!r}")
    return previous if stated is None else stated


def _tenant(raw: Raw | None) -> str | None:
    if raw is None:
        return None
    try:
        id = _read_text(raw)
    except UNREADABLE:
        raise _unexpected("tenant", raw, "a tenant's id") from None
    return None if id is None else checks.tenant_id("tenant", id)


def _seconds(field: str, raw: Raw | None) -> float | None:
    if raw is None:
        return None
    try:
        value = _read_number(raw)
    except UNREADABLE:
        raise _unexpected(field, raw, "a number of seconds") from None
    return checks.seconds(field, value)


def _unexpected(field: str, raw: Raw, expected: str) -> RefusedError:
    text = bytes(raw)[:60].decode(errors="replace")
    return RefusedError("INVALID", f"{field} is {checks.printable(text)}: expected {expected}")
