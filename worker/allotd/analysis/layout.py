"""Finds each message's text in a file: one on a line, spread over several lines, or in one array.

A message that is broken costs only itself: it ends where a line cannot belong to it.
"""

import codecs
import re
from collections.abc import Iterable, Iterator

import msgspec

from allotd.messages import limits
from allotd.messages.commands import Rejection
from allotd.messages.decode import UNREADABLE

Found = tuple[int, bytes | Rejection]  # the line on which it starts, and its text

_BRACKET_OR_STRING = re.compile(rb'[{}\[\]]|"(?:[^"\\]++|\\.)*+"?')
_ARRAY_OF_MESSAGES = re.compile(rb"\[\s*(\{|$)")
_BETWEEN_ELEMENTS = re.compile(rb"[\s,]*")
_STARTS_WITH_TYPE = re.compile(rb'\{\s*"(type|at)"\s*:')
_TOO_LONG = Rejection(
    "TOO_LARGE", f"the line has more than {limits.LINE_BYTES:,} bytes: a message's limit is {limits.MESSAGE_BYTES:,}"
)


class _Unfinished:
    """A message whose closing brace has not been read yet."""

    def __init__(self, number: int, indent: int) -> None:
        self.number, self._indent = number, indent
        self._pieces: list[bytes] = []
        self._size = 0
        self.open_brackets = bytearray()

    def take(self, text: bytes, start: int) -> int:
        """Read on from `start`, up to the message's end or the line's. Returns where it stopped."""
        end = len(text)
        for token in _BRACKET_OR_STRING.finditer(text, start):
            if token[0] in (b"{", b"["):
                self.open_brackets += token[0]
            elif token[0] in (b"}", b"]"):
                del self.open_brackets[-1:]
                if not self.open_brackets:
                    end = token.end()
                    break
        self.add(text[start:end])
        return end

    def add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= limits.LINE_BYTES:
            self._pieces.append(piece)

    def goes_on_with(self, text: bytes, indent: int) -> bool:
        takes_value = self._pieces[-1].endswith(b":") or self.open_brackets.endswith(b"[")
        if text.startswith(b"{"):
            return takes_value and (indent > self._indent or not _STARTS_WITH_TYPE.match(text))
        return takes_value or indent > self._indent or text.startswith((b'"', b"}", b"]", b","))

    def found(self) -> Found:
        if self._size > limits.LINE_BYTES:
            return self.number, _TOO_LONG
        text = b" ".join(self._pieces)
        try:
            return self.number, msgspec.json.format(text, indent=-1)  # indentation must not count towards limits
        except UNREADABLE:
            return self.number, text  # the decoder says what is wrong with it


def find_messages(lines: Iterable[bytes | None]) -> Iterator[Found]:
    """None stands for a line that was too long to keep."""
    unfinished: _Unfinished | None = None
    is_first, array_line = True, 0  # where the array began, while it is open
    for number, line in enumerate(lines, 1):
        # Any line may have a byte order mark, once files have been joined.
        line = line and line.removeprefix(codecs.BOM_UTF8)
        text = line and line.strip()
        if text == b"" or (text and text.startswith((b"#", b"//"))):
            continue
        if unfinished and not (line and text and unfinished.goes_on_with(text, _indent(line))):
            yield unfinished.found()
            unfinished = None
        if line is None or text is None:
            yield number, _TOO_LONG
            continue
        start = 0
        if is_first and _ARRAY_OF_MESSAGES.match(text):
            array_line, start = number, 1
        is_first = False
        if not (array_line or unfinished or _is_left_open(text)):
            yield number, text
            continue
        while start < len(text):
            if unfinished is None and array_line:
                start = _after_commas(text, start)
                if text[start:] in (b"", b"]"):
                    array_line = 0 if text[start:] else array_line
                    break
            unfinished = unfinished or _Unfinished(number, _indent(line))
            start = unfinished.take(text, start)
            if not unfinished.open_brackets:
                if not array_line:
                    unfinished.add(text[start:])
                    start = len(text)
                yield unfinished.found()
                unfinished = None
    if unfinished:
        yield unfinished.found()
    elif array_line:
        yield number, Rejection("MALFORMED", f"the array that opens on line {array_line} has no closing ]")


def _is_left_open(text: bytes) -> bool:
    """A quick guess, since most lines are whole messages."""
    return text.startswith(b"{") and not (text.endswith(b"}") and text.count(b"{") == text.count(b"}"))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _after_commas(text: bytes, start: int) -> int:
    gap = _BETWEEN_ELEMENTS.match(text, start)
    assert gap
    return gap.end()
