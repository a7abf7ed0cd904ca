"""The values that a host keeps for tasks: `tenants/ID/NAME` and `groups/GROUP/NAME`, under one directory.

A tenant's task gets only its tenant's. Any other gets its group's, or those of the nearest group above it. Each refusal
here reaches the submitter, so it tells nothing of anybody else's secrets, and never has a value.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from allotd.agent.errors import CannotLaunchError, NotOnThisHostError
from allotd.messages.checks import SECRET_NAME
from allotd.messages.events import TaskAssigned

_MOST_BYTES = 64 << 10
_OTHERS_READ = stat.S_IRGRP | stat.S_IROTH
_OTHERS_ENTER = stat.S_IXGRP | stat.S_IXOTH


def read(root: Path | None, task: TaskAssigned, names: Iterable[str]) -> dict[str, str]:
    """They are read for each attempt, so a new value needs no restart."""
    return {name: _find(root, task, name) for name in names}


def _find(root: Path | None, task: TaskAssigned, name: str) -> str:
    check_name(name)
    places = places_of(task)
    for place in places:
        if root and os.path.isfile(root / place / name):
            return _value(root, place, name)
    remedy = f": an operator must put it in {places[0]}/{name}, under the agent's --secrets" if places else ""
    raise NotOnThisHostError(f"this host has no secret {name} for {owner_of(task)}{remedy}")


def check_name(name: str) -> None:
    if not SECRET_NAME.fullmatch(name):
        raise CannotLaunchError("each of meta.secrets must be the name of a variable, such as HF_TOKEN")


def owner_of(task: TaskAssigned) -> str:
    return f"the group {task.group}" if task.tenant is None else f"the tenant {task.tenant}"


def places_of(task: TaskAssigned) -> list[str]:
    """The nearest first."""
    if task.tenant is not None:
        return [f"tenants/{task.tenant}"]
    levels = task.group.split("/")
    if "." in levels or ".." in levels:  # which are names to the pool, and to the disk the way to another's
        return []
    return ["/".join(["groups", *levels[:depth]]) for depth in range(len(levels), 0, -1)]


def _value(root: Path, place: str, name: str) -> str:
    unusable = f"the secret {place}/{name} cannot be used"
    try:
        with open(root / place / name, "rb") as file:
            is_exposed = os.fstat(file.fileno()).st_mode & _OTHERS_READ and root.stat().st_mode & _OTHERS_ENTER
            data = file.read(_MOST_BYTES + 1)
        # Whoever may write there could put a link in its place, to any file that the agent can read.
        directory = (root / place).stat()
        others_may_write = directory.st_uid not in (0, os.geteuid()) or directory.st_mode & stat.S_IWOTH
    except OSError as error:
        raise CannotLaunchError(f"{unusable}: {error.strerror}") from None
    if is_exposed:
        raise CannotLaunchError(f"{unusable}: other users of this host can read it, so it needs `chmod 600`")
    if others_may_write:
        raise CannotLaunchError(f"{unusable}: its directory must be the agent's user's, and no other may write there")
    try:
        value = data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        value = ""
    if not value or "\0" in value or len(data) > _MOST_BYTES:
        raise CannotLaunchError(f"{unusable}: it must be UTF-8 text of 1 to {_MOST_BYTES:,} bytes")
    return value
