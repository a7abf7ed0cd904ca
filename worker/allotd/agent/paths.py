"""Whether this host has the directory and the files that a task was submitted with."""

import asyncio
import contextlib
import subprocess

from allotd.agent import processes
from allotd.agent.errors import HostFaultError, NotOnThisHostError
from allotd.agent.records import Launch

_FIRST_MISSING = 'for path; do test -x "$path" || { printf %s "$path"; exit; }; done'
_LONGEST_SECONDS = 60


async def check(launch: Launch) -> None:
    """A process of the task's user looks: root's rights are not the user's, and a network file system can hang."""
    if not launch.needs:
        return
    try:
        missing = await _first_missing(launch.needs, launch.user)
    except TimeoutError:
        raise NotOnThisHostError(f"this host could not reach {launch.needs[0]} in {_LONGEST_SECONDS} s") from None
    except (OSError, RuntimeError, KeyError) as error:  # asyncio needs a thread to wait for a process
        raise HostFaultError(f"cannot start a task: {error}") from None
    if missing:
        for_whom = f" that the user {launch.user} may use" if launch.user else ""
        raise NotOnThisHostError(
            f"this host has no {missing}{for_whom}: submit from storage that the hosts share, "
            "or name those that have it with --require"
        )


async def _first_missing(paths: list[str], user: str | None) -> str:
    command = ["/bin/sh", "-c", _FIRST_MISSING, "sh", *paths]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env={}, cwd="/", **processes.credentials(user)
    )
    try:
        async with asyncio.timeout(_LONGEST_SECONDS):
            printed, _ = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    return printed.decode(errors="replace")
