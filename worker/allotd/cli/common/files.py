"""Reading a workload and writing to standard output, with the exit statuses that commands share."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Self

import click

from allotd.analysis.workload import FileLine, WorkloadError, read_lines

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


@contextmanager
def open_workload(
    path: str, *, called: str | None = None, with_closing_line: bool = False
) -> Iterator[Iterator[FileLine]]:
    """The lines of a file, or of standard input for `-`. A WorkloadError inside the block ends the command.

    `called` is the path that the user gave, if this is a copy.
    """
    name = spoken_name(called or path)

    def lines() -> Iterator[FileLine]:
        try:
            yield from read_lines(stream, with_closing_line=with_closing_line)
        except OSError as error:
            raise WorkloadError(error.strerror) from error

    try:
        stream = open(0 if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
    except OSError as error:
        raise CouldNotRun(f"cannot read {name}: {error.strerror}") from None
    with stream:
        try:
            yield lines()
        except WorkloadError as error:
            raise CouldNotRun(f"{name}: {error}") from None


def rereadable(path: str, stack: ExitStack) -> str:
    """The path itself or, since a pipe can be read only once, that of a copy which lasts as long as the stack."""
    if path != "-" and os.path.isfile(path):
        return path
    try:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="allotd-"))  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")), copy)  # noqa: SIM115
        copy.flush()
    except OSError as error:
        raise CouldNotRun(f"cannot read {spoken_name(path)}: {error.strerror}") from None
    return copy.name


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
