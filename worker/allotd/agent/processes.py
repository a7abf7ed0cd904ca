"""Finding and ending an attempt's processes, and hiding the agent's own from them."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterable

import psutil

from allotd.agent import containers
from allotd.agent.cgroups import ControlGroup
from allotd.agent.records import WORK_VARIABLE, Launch

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_START_TIME_ERROR_SECONDS = 2  # Linux gives the time of its boot in whole seconds


def adopt_orphans() -> None:
    """Descendants whose parents end become this process's children, so that none can slip away as a daemon."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def hide_secrets(variables: Iterable[str]) -> None:
    """Close this process's memory to its user's other processes, and blank these variables in /proc."""
    _prctl(_PR_SET_DUMPABLE, 0)
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    for name in variables:
        # /proc shows the block that the process began with, which unsetting a variable does not touch.
        if address := getenv(os.fsencode(name)):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
            del os.environ[name]


def descendants() -> list[int]:
    return [process.pid for process in psutil.Process().children(recursive=True)]


def send_signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_orphaned(launch: Launch) -> None:
    """Kill what is left of an attempt whose supervisor has died. Without a control group, a variable marks that."""
    group = ControlGroup(launch.cgroups)
    while pids := group.pids() if launch.cgroups else _marked(launch):
        send_signal(pids, signal.SIGKILL)
        time.sleep(0.05)
    group.remove()
    if launch.container:
        containers.remove(launch.container)


def _marked(launch: Launch) -> set[int]:
    marked = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_recent = process.create_time() >= launch.time - _START_TIME_ERROR_SECONDS
            if is_recent and process.environ().get(WORK_VARIABLE) == launch.directory:
                marked.add(process.pid)
    return marked


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
