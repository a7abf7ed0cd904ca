"""The `allotd` command. A subcommand's module is imported only when it runs, so that `--help` is quick."""

import importlib
import keyword

import click
from click.shell_completion import CompletionItem

from allotd import __version__

# Each is the attribute `command` of the module of the same name.
COMMANDS = {
    "agent": "Run this machine's tasks.",
    "submit": "Submit a command, and with --wait print its output.",
    "logs": "Print what a task or job has printed.",
    "demo": "Watch a broker, a worker and a generated workload run.",
    "broker": "Start a single-node Apache Kafka on loopback.",
    "run": "Run a pool's worker, or a standby if it has one.",
    "topics": "List, check or create what a pool needs in Kafka.",
    "send": "Write a file's messages to their topics.",
    "tail": "Follow a pool's events.",
    "cancel": "Cancel tasks and jobs.",
    "drain": "Empty some hosts, now or by a time.",
    "simulate": "Run the engine over a workload file.",
    "status": "Show hosts, groups and waiting work.",
    "list": "List the tasks that wait or run.",
    "explain": "Say why a task or job waits, or why it runs where it does.",
    "usage": "Show how much each group has used.",
    "plan": "Say what would happen to some messages, without sending them.",
    "capacity": "Say how many hosts can be lost, or should be added.",
    "export": "Write a pool's history as a workload file.",
    "import": "Make a new pool go on from the end of an export.",
    "replay": "Decide a history again, to verify it or to try other settings.",
    "accept-loss": "Let a worker go on past input that is gone.",
    "completion": "Print the script for Tab completion in a shell.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = cmd_name.replace("-", "_") + ("_" if keyword.iskeyword(cmd_name) else "")
        command: click.Command = importlib.import_module(f"allotd.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """A scheduling worker over Kafka."""
