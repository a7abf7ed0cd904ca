"""The file in which an attempt's output waits to be sent: a supervisor appends to it, and the agent reads it.

An entry is a line such as `stdout 120 6`, then as many bytes as its last number says, and a newline. The first number
is the characters before it, as in `OutputPiece`. An entry of the kind `missing` has a sentence in place of output.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, cast

import msgspec

from allotd.messages.output import Stream

FULL_DISK_SECONDS = 60  # for which output waits for the disk, before any is given up

_FIRST_BYTES = 16 << 10
_ENTRY_CHARACTERS = 4 << 10  # the least that can be sent at once, which matters under a broker's quota

# `text` is from a supervisor of release 0.2, which wrote lines of JSON and replaced the bytes that are not UTF-8.
Kind = Literal["bytes", "missing", "text"]

_read_json_line = msgspec.json.Decoder(tuple[Stream, int, str]).decode


class Entry(NamedTuple):
    kind: Kind
    stream: Stream
    at: int
    data: bytes
    start: int  # where it is in the file


def notice_of(missing: str) -> str:
    """What standard error shows at a gap."""
    return f"\n[allotd: {missing}]\n"


def encode_gap(at: int, missing: str) -> bytes:
    return _encode("missing", at, missing)


def encode_printed(stream: Stream, at: int, text: str) -> bytes:
    starts = range(0, len(text), _ENTRY_CHARACTERS)
    return b"".join(_encode(stream, at + start, text[start : start + _ENTRY_CHARACTERS]) for start in starts)


def _encode(kind: str, at: int, text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return b"%s %d %d\n%s\n" % (kind.encode(), at, len(data), data)


def read_entries(file: BinaryIO, enough_bytes: int) -> Iterator[Entry]:
    """Whole entries, from the file's position on. It is left after the last of them."""
    enough = file.tell() + enough_bytes
    while file.tell() < enough:
        start = file.tell()
        try:
            yield _read_entry(file, start)
        except (EOFError, ValueError):  # it is still being written, or a power cut has spoilt it
            file.seek(start)
            return


def first_errors(path: Path) -> str:
    """The start of an attempt's standard error, which says why it could not begin."""
    try:
        with path.open("rb") as file:
            data = b"".join(entry.data for entry in read_entries(file, _FIRST_BYTES) if entry.stream == "stderr")
    except OSError:
        return ""
    return data.decode(errors="replace")


def _read_entry(file: BinaryIO, start: int) -> Entry:
    line = file.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    if line.startswith(b"["):
        return _read_text_entry(file, line, start)
    kind, at, length = line.decode().split()
    data = file.read(int(length))
    if file.read(1) != b"\n":
        raise EOFError
    if kind == "missing":
        return Entry("missing", "stderr", int(at), data, start)
    return Entry("bytes", cast(Stream, kind), int(at), data, start)


def _read_text_entry(file: BinaryIO, line: bytes, start: int) -> Entry:
    try:
        stream, at, text = _read_json_line(line)
    except msgspec.DecodeError:  # a full disk cut it short; the next entry's position shows the gap
        return _read_entry(file, start)
    return Entry("text", stream, at, text.encode(), start)
