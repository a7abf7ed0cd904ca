"""What keeps a tenant's tasks from the other tenants' and from the agent: an account of their own, and little else.

Each refusal here is a `CannotLaunchError`, which fails the attempt. Its text reaches the tenant.
"""

import os
import pwd
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from allotd.agent.errors import CannotLaunchError, NotOnThisHostError
from allotd.messages.events import TaskAssigned

UMASK = 0o077  # so that what a task leaves in /tmp is its own too

_INHERITED = re.compile(r"PATH|TZ|LANG|LANGUAGE|LC_\w+")
# Podman takes these for places on the host, which it would read as root.
_LOCAL_IMAGE = re.compile(
    r"(atomic|containers-storage|dir|docker-archive|docker-daemon|oci|oci-archive|ostree|sif|tarball):.*"
)
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*=[^\0\r\n]*")
_LONGEST_VARIABLE_BYTES = 65_000  # the engines read no longer line


def account_for(task: TaskAssigned, login_files: Iterable[Path]) -> pwd.struct_passwd:
    """The account that a tenant's task must run as. `login_files` hold the agent's passwords and keys."""
    if task.user is None:
        raise CannotLaunchError(f"the tenant {task.tenant!r} has no `user` to run tasks as: an operator must set one")
    try:
        account = pwd.getpwnam(task.user)
    except (KeyError, ValueError):
        raise NotOnThisHostError(f"this host has no user {task.user!r}, whom the tenant's tasks must run as") from None
    if account.pw_uid == 0 or 0 in _groups_of(account):
        raise CannotLaunchError(f"a tenant's task never runs as root or in its group, as {task.user!r} would")
    if os.geteuid() != 0:
        raise NotOnThisHostError(f"this host's agent is not root, so it cannot run a task apart as {task.user!r}")
    if any(_can_read(account, path) for path in login_files):
        raise CannotLaunchError(
            f"the user {task.user!r} could read the login of this host's agent: "
            "an operator must make its password and key files readable by root alone"
        )
    return account


def inherited(environment: Mapping[str, str]) -> dict[str, str]:
    """The few of the agent's variables that a tenant's task gets. Any other may hold a secret."""
    return {name: value for name, value in environment.items() if _INHERITED.fullmatch(name)}


def check_image(image: str) -> None:
    if _LOCAL_IMAGE.fullmatch(image) or not _IMAGE.fullmatch(image):
        raise CannotLaunchError(f"a tenant's meta.image must name an image in a registry, and {image!r} does not")


def variables_file(variables: Mapping[str, str]) -> str:
    """A container's variables, as its engine reads them from a file. Every user can read a command line."""
    lines = []
    for name, value in variables.items():
        line = f"{name}={value}"
        # The engine would fill in a line with no `=` from its own environment.
        if not _VARIABLE.fullmatch(line) or len(line.encode()) > _LONGEST_VARIABLE_BYTES:
            raise CannotLaunchError(
                f"the variable {name[:100]!r} cannot be given to a tenant's container: it needs a plain name, "
                f"and a value of one line and under {_LONGEST_VARIABLE_BYTES:,} bytes"
            )
        lines.append(line + "\n")
    return "".join(lines)


def can_enter(account: pwd.struct_passwd, directory: Path) -> bool:
    """Whether the account can pass through this directory and those above it, as far as they exist."""
    return all(_has_right(account, path, stat.S_IXOTH) for path in (directory, *directory.parents) if path.exists())


def _can_read(account: pwd.struct_passwd, file: Path) -> bool:
    file = file.resolve()
    try:
        is_owner = file.stat().st_uid == account.pw_uid  # who may change its mode
        return can_enter(account, file.parent) and (is_owner or _has_right(account, file, stat.S_IROTH))
    except OSError:
        return False  # it has been removed since the agent read it


def _has_right(account: pwd.struct_passwd, path: Path, right_of_others: int) -> bool:
    found = path.stat()
    if found.st_uid == account.pw_uid:
        return bool(found.st_mode & right_of_others << 6)
    if found.st_gid in _groups_of(account):
        return bool(found.st_mode & right_of_others << 3)
    return bool(found.st_mode & right_of_others)


def _groups_of(account: pwd.struct_passwd) -> list[int]:
    return os.getgrouplist(account.pw_name, account.pw_gid)
