"""Which lines of a file a live pool can be sent, for `send`, `apply` and `plan`."""

import click

from allotd.analysis.workload import FILE_ONLY, FileLine
from allotd.cli.common.files import source_name
from allotd.cli.common.printing import say
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder

SHOWN_FAULTS = 20
MESSAGE_BYTES = 1_048_000  # with its key and its batch's header, what a broker takes by default


def fault_of(line: FileLine, decoder: Decoder, own_tenant: str | None = None) -> str | None:
    """Why this line cannot be sent, if it cannot. `own_tenant` is the one that the command works as."""
    if line.duration is not None:
        return "`duration` is only for simulation; in a live pool, an executor sends task.finish"
    if line.boot is not None:
        return "`boot` is only for simulation; in a live pool, `allotd provision` starts the machines"
    if own_tenant is not None and line.tenant not in (None, own_tenant):
        return f"the line is for another tenant, {line.tenant!r}, than {own_tenant!r}"
    if line.type in FILE_ONLY:
        return f"a line of type {line.type} is only for simulation"
    if len(line.value) > MESSAGE_BYTES:
        return f"TOO_LARGE: the message has {len(line.value):,} bytes, and a broker takes {MESSAGE_BYTES:,}"
    verdict = line.verdict or decoder.decode(line.value, None, line.tenant or own_tenant)
    return f"{verdict.reason}: {verdict.message}" if isinstance(verdict, Rejection) else None


class WrongLines:
    """Of a file that is sent only if it has none."""

    def __init__(self, file: str) -> None:
        self.count = 0
        self._file = file

    def report(self, line: FileLine, fault: str) -> None:
        self.count += 1
        if self.count <= SHOWN_FAULTS:
            say(f"{source_name(self._file)}:{line.number}: {fault}")

    def exit_if_any(self) -> None:
        if self.count:
            say(f"nothing was sent: {self.count:,} line{' is' if self.count == 1 else 's are'} wrong")
            raise click.exceptions.Exit(1)
