"""`allotd submit`: run a command somewhere in the pool."""

import secrets
from typing import Any, get_args

import click

from allotd.cli.change.arrays import as_array
from allotd.cli.change.building import build_work
from allotd.cli.change.fields import as_matches, as_object, as_rules
from allotd.cli.change.here import hint_at_here, runs_here
from allotd.cli.change.launching import launch
from allotd.cli.change.sending import Sendable
from allotd.cli.common.console import Console
from allotd.cli.common.durations import Duration, TimeLimit
from allotd.cli.common.options import GROUP, connection_options, setting
from allotd.cli.common.pairs import as_pairs
from allotd.cli.common.printing import show
from allotd.client import Connection
from allotd.messages.codes import Restart, Strategy
from allotd.messages.wire import TaskSubmit

_HEADINGS = {  # of the help, by the option that comes first under each
    "here": "Everyday options",
    "after": "Order and retries",
    "env": "What the command gets",
    "require": "Where it runs",
    "config": "Reaching the pool",
}
_COUNT = click.IntRange(min=1)


class _CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: list[tuple[str, list[tuple[str, str]]]] = []
        for param in self.get_params(ctx):
            if param.name in _HEADINGS:
                sections.append((_HEADINGS[param.name], []))
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections[-1][1].append(row)
        for heading, rows in sections:
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.command("submit", cls=_CommandWithHeadings, context_settings={"allow_interspersed_args": False})
@setting("--here/--no-here", default=False, help="Run in this directory, with this PATH and virtual environment.")
@click.option("--wait", is_flag=True, help="Print its output, and exit with its status.")
@click.option("--cpu", default="1", show_default=True, metavar="N", help="Cores, for each task.")
@click.option("--memory", metavar="QUANTITY", help="Such as 4Gi.")
@click.option("--gpu", metavar="N", help="Devices, or a share of one.")
@click.option("--time-limit", type=TimeLimit(), help="How long an attempt may run, such as 4h or 04:00:00.")
@click.option("--nodes", type=_COUNT, metavar="N", help="Run it on so many hosts together, as for torchrun.")
@click.option("--array", metavar="INDEXES", help="Run it once for each TASK_INDEX, such as 0-199 or 1,3,5-7.")
@click.option("--at-once", type=_COUNT, metavar="N", help="The most tasks of the array that run at a time.")
@click.option("--id", metavar="ID", help="Its id. Without one, it gets a new one.")
@setting("--group", type=GROUP, help="The group that it counts against.")
@click.option("--after", multiple=True, metavar="ID", help="Work that must finish first.")
@click.option("--after-any", multiple=True, metavar="ID", help="Work that must end first, in any way.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first, inside its group.")
@click.option("--timeout", type=Duration(), help="How long it may wait for a place before it fails.")
@click.option("--retries", type=int, metavar="N", help="How many failed attempts are tried again.")
@click.option("--retry-delay", type=Duration(), help="The pause before the first retry.")
@click.option("--max-attempts", type=int, metavar="N", help="The most attempts, evicted ones included.")
@click.option("--preemptible", is_flag=True, default=None, help="Let it be evicted for other work.")
@click.option("--grace", type=Duration(), help="How long it has to stop before it is killed.")
@click.option("--attach", is_flag=True, help="As --wait, but if this very work has ended, give its old result.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", callback=as_pairs, help="A variable that is no secret.")
@click.option("--secret", multiple=True, metavar="NAME", help="A variable whose value the host keeps.")
@click.option("--image", metavar="IMAGE", help="Run it in a container of this image.")
@click.option("--ports", type=int, metavar="N", help="Free ports, which it finds in TASK_PORTS.")
@click.option("--resource", multiple=True, metavar="NAME=QUANTITY", callback=as_pairs, help="Such as disk=100Gi.")
@click.option("--numa", type=int, metavar="N", help="Split its cpu and memory over so many NUMA cells.")
@click.option("--meta", metavar="JSON", callback=as_object, help="More keys for its meta, as an object.")
@click.option("--traceparent", metavar="CONTEXT", help="Its W3C trace context, in place of $TRACEPARENT.")
@click.option("--raw", is_flag=True, help="With --wait, print the exact bytes on a terminal too.")
@click.option(
    "--require",
    multiple=True,
    metavar="CONDITION",
    callback=as_matches,
    help="LABEL=VALUE, or with !=, >= or <=; or a JSON object. Of several values for one label, any will do.",
)
@click.option("--prefer", multiple=True, metavar="CONDITION", callback=as_matches, help="The same, if it can be had.")
@click.option("--tolerate", multiple=True, metavar="TAINT", help="A taint that it accepts.")
@click.option("--rule", multiple=True, metavar="RULE", callback=as_rules, help="Such as affinity,level=rack,soft.")
@click.option("--strategy", type=click.Choice(get_args(Strategy)), help="Which hosts are best.")
@click.option("--count", type=_COUNT, metavar="N", help="Run so many together, as a gang, on any hosts.")
@click.option("--restart", type=click.Choice(get_args(Restart)), help="What of a gang restarts; by default the job.")
@connection_options()
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
def command(
    connection: Connection, words: tuple[str, ...], wait: bool, attach: bool, raw: bool, **options: Any
) -> None:
    """Submit a command for an agent to run, and print its id.

    \b
      allotd submit --here --gpu 1 --time-limit 4h -- python train.py

    The exit status is 1 if the pool rejects it, or work with its --id has ended. With --wait it is the command's own,
    or 1 if there is none, as when the task is cancelled or runs out of time. It is never 0 if a file or a pipe did not
    get all of the output. An option that names one of many things, such as --env or --after, may be repeated.
    """
    if not words and not options["image"]:
        raise click.UsageError("give the command to run, after --")
    options["here"] = runs_here(options)
    wait = wait or attach
    id = options["id"]
    if id is None:
        id = f"{_kind(options)}-{secrets.token_hex(6)}"
    console = Console(raw=raw, as_the_command=True)
    is_exact = wait and "stdout" in console.exact
    work = _build(id, words, options, whole_output=is_exact)
    twin = _build(id, words, options, whole_output=not is_exact)
    ending, status = launch(connection, work, twin, console, wait=wait, attach=attach)
    if ending:
        if not (options["here"] or options["image"]):
            hint_at_here(ending, words, console)
        raise click.exceptions.Exit(status)
    show([id])


def _kind(options: dict[str, Any]) -> str:
    if options["array"] is not None:
        return "array"
    return "job" if options["count"] or options["nodes"] else "task"


def _build(id: str, words: tuple[str, ...], options: dict[str, Any], *, whole_output: bool) -> Sendable:
    work = build_work(id, list(words), options, whole_output=whole_output)
    if isinstance(work, TaskSubmit) and options["array"] is not None:
        return as_array(work, options["array"], options["at_once"])
    return work
