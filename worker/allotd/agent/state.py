"""The directory in which an agent keeps its attempts, and finds them again when it restarts."""

import errno
import fcntl
import hashlib
import os
import time
import uuid
from pathlib import Path

from allotd.agent import disk
from allotd.agent.records import load, save
from allotd.client.identity import boot_id
from allotd.connection import CannotRunError

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)  # which may pass, unlike a wrong path
_REMOVED_AT_ONCE = 500
_AFTERMATH_SECONDS = 60  # in which a failure is still put down to a disk that has been cleared


class StateDirectory:
    """One host's, whatever its pool, since a pool may move to a new name. Only one agent at a time may use it.

    The tasks' own directories are in it too, unless there is a `work_root`, or for tenants a `tenants_root`.
    """

    def __init__(self, root: Path, host: str, work_root: Path | None = None, tenants_root: Path | None = None) -> None:
        name = hashlib.sha256(host.encode()).hexdigest()[:12]
        self.path = root.resolve() / name
        self.live = self.path / "live"  # each attempt's records, until the pool has done with it
        self.ended = self.path / "ended"  # and for a while after that, for whoever looks into a failure
        self.supervisors = self.path / "supervisors"
        self.work = (work_root or root).resolve() / name / "work"
        self.tenants_work = tenants_root.resolve() / name / "work" if tenants_root else self.work
        self._lock: int | None = None
        self._name = load(self.path / "name.json", str) or uuid.uuid4().hex
        self._unretired: set[str] = set()
        self._cleared: tuple[float, str | None] = 0.0, None  # when room was last made, and why

    @property
    def executor_name(self) -> str:
        """It changes with each boot, which may have lost records, and so differs between copies of one disk image."""
        return f"{self._name}/{boot_id()}"

    @property
    def is_locked(self) -> bool:
        return self._lock is not None

    def open(self) -> str | None:
        """Lock it, and make what is missing. Returns what is wrong with the disk, if that prevents it."""
        try:
            _make_reachable(self.path)
            self._take_lock()
            for directory in (self.live, self.ended, self.supervisors):
                directory.mkdir(mode=0o700, exist_ok=True)
            _make_reachable(self.work)
            if load(self.path / "name.json", str) is None:
                save(self.path / "name.json", self._name)
            if os.stat(self.path / "name.json").st_mode & 0o077:
                os.chmod(self.path / "name.json", 0o600)
        except OSError as error:
            cause = f"cannot keep state in {error.filename or self.path}: {error.strerror}"
            if error.errno in _DISK_ERRORS:
                return cause
            raise CannotRunError(cause) from None
        return None

    def open_for_tenants(self) -> None:
        """It may raise OSError. A host that gets no tenant's task never has their directory."""
        _make_reachable(self.tenants_work)

    def trouble(self) -> str | None:
        return disk.trouble(self.live, self.work)

    def clear(self, directory: Path, trouble: str) -> bool:
        """Remove an attempt's own directory because of that trouble, and say whether it has gone. This blocks."""
        self._cleared = time.time(), trouble
        disk.remove_trees([directory])
        return not os.path.lexists(directory)

    def cleared_trouble(self, since: float) -> str | None:
        """What was wrong a moment ago, and after that time, until `clear` made room."""
        cleared_at, trouble = self._cleared
        return trouble if since < cleared_at and time.time() < cleared_at + _AFTERMATH_SECONDS else None

    def retire(self, name: str) -> None:
        records = os.path.join(self.live, name)
        try:
            os.utime(records)
            os.rename(records, os.path.join(self.ended, name))
        except FileNotFoundError:
            pass  # it never had files
        except OSError:
            self._unretired.add(name)

    def prune(self, keep_seconds: float) -> None:
        """Remove the files of attempts that ended longer ago. This blocks, and may raise OSError."""
        for name in list(self._unretired):
            self._unretired.remove(name)
            self.retire(name)
        before = time.time() - keep_seconds
        with os.scandir(self.ended) as entries:
            due = [entry.name for entry in entries if entry.stat().st_mtime <= before]
        for start in range(0, len(due), _REMOVED_AT_ONCE):
            self.remove(due[start : start + _REMOVED_AT_ONCE], self.ended)

    def remove(self, names: list[str], records: Path) -> None:
        """An attempt's records stay for as long as its own directory does, so that this is tried again. It blocks."""
        places = {self.work, self.tenants_work, self.path / "work"}  # it may have run before there was a `work_root`
        disk.remove_trees([place / name for place in places for name in names])
        gone = [name for name in names if not any(os.path.lexists(place / name) for place in places)]
        disk.remove_trees([records / name for name in gone])

    def _take_lock(self) -> None:
        if self.is_locked:
            return
        # NFS locks only a file that is open for writing, which a read-only disk does not allow.
        mode = os.O_WRONLY if os.access(self.path, os.W_OK) else os.O_RDONLY
        lock = os.open(self.path / "lock", mode | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise CannotRunError(
                f"another agent is using {self.path}: give this one its own --host or --state"
            ) from None
        self._lock = lock


def _make_reachable(directory: Path) -> None:
    """Make it, and any missing parents, so that other users can pass through, whatever the umask."""
    if not directory.is_dir():
        _make_reachable(directory.parent)
        directory.mkdir(exist_ok=True)
        directory.chmod(0o711)
