"""Opening the workload files that commands are given."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from allotd.analysis.workload import FileLine, WorkloadError, read_lines
from allotd.cli.common.files import CouldNotRun, spoken_name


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
