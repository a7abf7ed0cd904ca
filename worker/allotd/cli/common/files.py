"""Naming a command's files and writing to standard output, with the exit statuses that commands share."""

import os
import re
import sys
from types import TracebackType
from typing import Self

import click

# JSON escapes the ASCII control characters, but a terminal obeys these as well.
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")

# Only for the shell's completion: opening the file is what checks it.
INPUT_FILE = click.Path(readable=False, allow_dash=True)


class CouldNotRun(click.ClickException):
    exit_code = 2


def source_name(path: str) -> str:
    """How events and errors name the file."""
    return click.format_filename(path)


def spoken_name(path: str) -> str:
    """How a sentence names it."""
    return "standard input" if path == "-" else source_name(path)


class Output:
    """Standard output, as bytes whatever the locale. A reader that leaves early, as `head` does, is no error."""

    def __init__(self) -> None:
        self._on_terminal = sys.stdout.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        self.flush()

    def write(self, data: bytes) -> None:
        if self._on_terminal:
            data = _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], data)
        try:
            sys.stdout.buffer.write(data)
        except OSError as error:
            raise _ending(error) from None

    def flush(self) -> None:
        try:
            sys.stdout.buffer.flush()
        except OSError as error:
            raise _ending(error) from None


def _ending(error: OSError) -> Exception:
    # What is still buffered would fail again, and noisily, when Python exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return click.exceptions.Exit(0)
    return CouldNotRun(f"cannot write to standard output: {error.strerror}")
