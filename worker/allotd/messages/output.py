"""The `output` topic: what tasks print, as their agents send it.

Positions count characters, and a byte that is not UTF-8 is one character. In a Python string such a byte is a lone
surrogate, as with `errors="surrogateescape"`.
"""

import re
from typing import Literal

from msgspec import Struct

Stream = Literal["stdout", "stderr"]
# Lost: its supervisor was, perhaps with the last of the output. Skipped: its command was never run.
Outcome = Literal["succeeded", "failed", "lost", "skipped"]

PARTITIONS = 8  # with which a pool's topic is made
WHOLE_OUTPUT_BYTES = 1 << 30  # that an attempt keeps if its `meta` has `whole_output`
SUCCESS_RESULT = {"exit": 0}  # an agent reports a success with no other, so any other is from another executor
HINT_AT_HERE = "`allotd submit --here` runs a command in your directory, with your PATH and virtual environment"

REPLACEMENT = "\ufffd"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class OutputPiece(Struct, omit_defaults=True):
    """An attempt's first piece has `grace`, and its last has `end`. An agent that restarts may repeat some text."""

    id: str
    attempt: int
    host: str
    at: int = 0  # characters that the attempt printed before this piece, on both streams together
    stream: Stream = "stdout"
    text: str = ""  # with U+FFFD for each byte that is not UTF-8; empty for binary data
    data: bytes | None = None  # the exact bytes, if `text` has any U+FFFD or leaves them out
    missing: str | None = None  # what the agent had to leave out here, and why
    job: str | None = None
    grace: float | None = None  # how long after a stop it may still print
    end: bool = False
    outcome: Outcome | None = None  # with `end`
    array: str | None = None

    def set_printed(self, data: bytes) -> None:
        """Fill in `text`, and `data` if that is needed."""
        try:
            self.text = data.decode()
            self.data = data if REPLACEMENT in self.text else None
        except UnicodeDecodeError:
            is_binary = b"\0" in data  # as text too, it would take three times the room
            self.text = "" if is_binary else as_unicode(data.decode(errors="surrogateescape"))
            self.data = data

    def exact_text(self) -> str:
        """What was printed, with lone surrogates for the bytes that are not UTF-8."""
        return self.text if self.data is None else self.data.decode(errors="surrogateescape")


def as_unicode(exact_text: str) -> str:
    """With U+FFFD for each byte that is not UTF-8."""
    return _NOT_UTF8.sub(REPLACEMENT, exact_text)


def output_key(id: str) -> bytes:
    """The same for a job and its tasks, whose ids are <job>/<name>/<index>, so one partition has all of it."""
    return id.partition("/")[0].encode()
