"""Finding an attempt's processes, and hiding others from them.

A daemon leaves its parent, its session and perhaps its environment behind, but it keeps its resource limits. So each
attempt's processes carry a mark: a number of its own as their limit on file locks, which Linux does not enforce.
"""

import contextlib
import ctypes
import hashlib
import os
import pwd
import resource
import signal
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any

import psutil

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWNS = 0x20000
_MS_NOSUID = 0x2
_MS_NODEV = 0x4
_MS_NOEXEC = 0x8
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_MOST_OPEN_FILES = 1 << 20  # some programs try to close every possible one


def adopt_orphans() -> None:
    """Descendants whose parents end become this process's children, so that none can slip away as a daemon."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def allow_many_files() -> None:
    """Raise the limit on open files as far as any process may, for this one and its children."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_open_files(), hard))


def most_open_files() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(soft, min(hard, _MOST_OPEN_FILES))


def credentials(user: str | None) -> dict[str, Any]:
    """The arguments with which `Popen` runs a process as this user. It raises KeyError if there is none."""
    if user is None:
        return {}
    account = pwd.getpwnam(user)
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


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


def hide_other_users() -> None:
    """Give this process a /proc without other users' processes. It goes on seeing the machine's other mounts."""
    libc = ctypes.CDLL(None, use_errno=True)
    as_usual = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV | _MS_NOEXEC)
    has_failed = (
        libc.unshare(_CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)  # so that the next stays in here
        or libc.mount(b"proc", b"/proc", b"proc", as_usual, b"hidepid=invisible")
    )
    if has_failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def can_hide_other_users() -> bool:
    """It takes the right to mount, and Linux 5.8. Ask before any thread has started."""
    try:
        subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=hide_other_users)
    except subprocess.SubprocessError:
        return False
    return True


def mark_for(name: str) -> int:
    """The mark of the attempt with this name."""
    _, hard = resource.getrlimit(psutil.RLIMIT_LOCKS)
    number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
    return number if hard == resource.RLIM_INFINITY else number % (hard + 1)


@contextlib.contextmanager
def marking(mark: int) -> Iterator[None]:
    """Children that are started in the block have the mark."""
    soft, hard = resource.getrlimit(psutil.RLIMIT_LOCKS)
    resource.setrlimit(psutil.RLIMIT_LOCKS, (mark, hard))
    try:
        yield
    finally:
        resource.setrlimit(psutil.RLIMIT_LOCKS, (soft, hard))


def mark_of(pid: int) -> int | None:
    """It is read from /proc, because asking the kernel about another user's process takes a privilege."""
    soft_limit = _read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split()[:1]
    return int(soft_limit[0]) if soft_limit and soft_limit[0].isdigit() else None


def children(pid: int) -> set[int]:
    """This reads only that process's entries, where psutil would read every process's."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return set()
    return {int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()}


def with_descendants(pids: Iterable[int]) -> set[int]:
    found = set(pids)
    unvisited = list(found)
    while unvisited:
        new = children(unvisited.pop()) - found
        found |= new
        unvisited += new
    return found


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send_signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _read(path: str) -> bytes:
    """Empty if the process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
