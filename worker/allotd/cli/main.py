"""The `allotd` command. A subcommand's module is imported only when it runs, so that `--help` is quick."""

import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from allotd import __version__
from allotd.cli.common.installed import ENGINE_LIBRARIES, NoEngineError, has_engine

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Subcommand(NamedTuple):
    module: str  # within `allotd.cli`; its attribute `command` is the command
    summary: str


COMMANDS = {
    "dev": Subcommand("serve.dev", "Run a pool of your own on this machine, in one terminal."),
    "agent": Subcommand("serve.agent", "Run this machine's tasks."),
    "kubernetes": Subcommand("serve.kubernetes", "Run tasks as pods, on a cluster's nodes."),
    "submit": Subcommand("change.submit", "Submit a command, and with --wait print its output."),
    "logs": Subcommand("ask.logs", "Print what a task or job has printed."),
    "demo": Subcommand("demo", "Watch a broker, a worker and a generated workload run."),
    "broker": Subcommand("serve.broker", "Start a single-node Apache Kafka on loopback."),
    "run": Subcommand("serve.run", "Run a pool's worker, or a standby if it has one."),
    "provision": Subcommand("serve.provision", "Start and stop the machines that a pool rents."),
    "topics": Subcommand("serve.topics", "List, check or create what a pool needs in Kafka."),
    "send": Subcommand("change.send", "Write a file's messages to their topics."),
    "tail": Subcommand("ask.tail", "Follow a pool's events."),
    "cancel": Subcommand("change.cancel", "Cancel tasks, jobs and arrays."),
    "rerun": Subcommand("change.rerun", "Submit work that has ended again, or only what failed."),
    "update": Subcommand("change.update", "Change the priority or the time limit of live work."),
    "drain": Subcommand("change.drain", "Empty some hosts, now or by a time."),
    "cordon": Subcommand("change.cordon", "Keep new work off some hosts."),
    "apply": Subcommand("change.apply", "Make the pool's configuration as a file says."),
    "simulate": Subcommand("history.simulate", "Run the engine over a workload file."),
    "status": Subcommand("ask.status", "Show hosts, groups and waiting work."),
    "list": Subcommand("ask.list", "List the tasks that wait or run."),
    "hosts": Subcommand("ask.hosts", "List the hosts, with what each has and uses."),
    "config": Subcommand("ask.config", "Print the policy, quotas, tenants and templates."),
    "explain": Subcommand("ask.explain", "Say why a task or job waits, or why it runs where it does."),
    "usage": Subcommand("ask.usage", "Show how much each group has used."),
    "plan": Subcommand("ask.plan", "Say what would happen to some messages, without sending them."),
    "capacity": Subcommand("ask.capacity", "Say how many hosts can be lost, or should be added."),
    "export": Subcommand("history.export", "Write a pool's history as a workload file."),
    "import": Subcommand("history.import_", "Make a new pool go on from the end of an export."),
    "replay": Subcommand("history.replay", "Decide a history again, to verify it or to try other settings."),
    "accept-loss": Subcommand("serve.accept_loss", "Let a worker go on past input that is gone."),
    "completion": Subcommand("completion", "Print the script for Tab completion in a shell."),
}

# The others need it only for some options. These are refused before they start a broker or touch a pool.
NEED_ENGINE = {"dev", "demo", "run", "simulate", "capacity", "export", "import", "replay", "accept-loss"}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in NEED_ENGINE and not has_engine():
            return _refusal(cmd_name)
        command: click.Command = importlib.import_module(f"allotd.cli.{COMMANDS[cmd_name].module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if error.name not in ENGINE_LIBRARIES:
                raise
            raise NoEngineError("an answer from a file or from the pool's journal") from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lacking = set() if has_engine() else NEED_ENGINE
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.summary) for name, each in COMMANDS.items() if name not in lacking])
        if lacking:
            with formatter.section("Commands that need the full allotd"):
                formatter.write_text(", ".join(name for name in COMMANDS if name in lacking))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name].summary) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


def _refusal(name: str) -> click.Command:
    """A command that takes any arguments, and says what to install."""

    def refuse() -> None:
        raise NoEngineError(f"`allotd {name}`")

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, refuse, add_help_option=False)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """A scheduling worker over Kafka."""
