"""`allotd completion`"""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish")))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes the Tab key complete allotd's commands, options and files.

    \b
    bash: add  eval "$(allotd completion bash)"  to ~/.bashrc
    zsh:  add  eval "$(allotd completion zsh)"   to ~/.zshrc, after compinit
    fish: add  allotd completion fish | source   to ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "allotd", "_ALLOTD_COMPLETE").source())
