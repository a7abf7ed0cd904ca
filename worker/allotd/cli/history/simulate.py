"""`allotd simulate`"""

import click
import msgspec

from allotd.cli.common.files import INPUT_FILE, Output, source_name
from allotd.cli.common.workloads import open_workload
from allotd.messages.checks import printable
from allotd.messages.events import MessageRejected
from allotd.runtime import garbage

_EVENTS_AT_ONCE = 10_000


@click.command("simulate")
@click.argument("file", type=INPUT_FILE)
def command(file: str) -> None:
    """Run the engine over a workload FILE (- for standard input), and print its events as JSON Lines.

    The same file always gives the same output. The exit status is 1 if a line was rejected.
    """
    # These load NumPy and Numba, which --help should not wait for.
    from allotd.analysis.simulation import Simulation
    from allotd.runtime.plugins import installed

    garbage.collect_seldom()
    encode = msgspec.json.Encoder().encode_lines
    first: MessageRejected | None = None
    rejected = 0
    with open_workload(file) as lines, Output() as output:
        for decided in Simulation(source_name(file), installed()).run(lines):
            for start in range(0, len(decided.events), _EVENTS_AT_ONCE):
                output.write(encode(decided.events[start : start + _EVENTS_AT_ONCE]))
            for event in decided.events:
                if type(event) is MessageRejected:
                    first = first or event
                    rejected += 1
    if first is not None:
        count = "1 line was rejected:" if rejected == 1 else f"{rejected:,} lines were rejected; the first is"
        click.echo(f"{count} line {first.source.line}, {first.reason}: {printable(first.message)}", err=True)
        raise click.exceptions.Exit(1)
