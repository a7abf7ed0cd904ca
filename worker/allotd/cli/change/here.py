"""`--here`: the submitter's directory, PATH and virtual environment, and no other variable, which might be a secret."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from allotd.cli.common.console import Console
from allotd.cli.common.files import CouldNotRun
from allotd.client.errors import Ending
from allotd.messages.output import HINT_AT_HERE

_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
_NOT_FOUND = 127  # as a shell gives it


class Place(NamedTuple):
    directory: str | None
    env: dict[str, str]
    needs: list[str]


def runs_here(options: dict[str, Any]) -> bool:
    """A container has none of the host's files, so an image overrules the setting."""
    is_typed = click.get_current_context().get_parameter_source("here") is click.ParameterSource.COMMANDLINE
    if options["here"] and options["image"] and is_typed:
        raise click.UsageError("give --here or --image, not both: a container has its image's files and PATH")
    return options["here"] and not options["image"]


def this_place() -> Place:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise CouldNotRun("--here needs a directory, and the current one has been removed") from None
    env = {name: os.environ[name] for name in ("PATH", *_ENVIRONMENTS) if os.environ.get(name)}
    # On a host without the environment, PATH would lead to some other Python, in silence.
    needs = []
    for root in (env[name] for name in _ENVIRONMENTS if name in env):
        python = os.path.abspath(os.path.join(root, "bin", "python"))
        if os.path.exists(python):
            needs.append(python)
        elif os.path.exists(root):
            needs.append(os.path.abspath(root))
    return Place(directory, env, needs)


def hint_at_here(ending: Ending, words: Sequence[str], console: Console) -> None:
    """For a command that began, and then seems to have missed a program or one of the submitter's files."""
    result = getattr(ending, "result", None)
    if not isinstance(result, dict) or not result.get("exit") or "error" in result:
        return
    names_a_file = any(not os.path.isabs(word) and os.path.isfile(word) for word in words)
    if result["exit"] == _NOT_FOUND or names_a_file:
        console.note(HINT_AT_HERE)
