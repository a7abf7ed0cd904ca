"""Where `allotd dev` keeps its pool and its passwords, and the locks that let only one use them."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from allotd.cli.common.files import CouldNotRun
from allotd.connection import DEV_SETTINGS, dev_directory, read_dev_settings


class DevDirectory:
    """Only its user can enter it. The locks are held until their processes end, however they do."""

    def __init__(self) -> None:
        self.path = dev_directory()
        self.settings_file = self.path / DEV_SETTINGS

    def claim(self) -> None:
        """For the process in the terminal."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_uid != os.geteuid():
            raise CouldNotRun(f"{self.path} belongs to another user: set XDG_STATE_HOME to a directory of your own")
        self.path.chmod(0o700)
        lock = self._open("terminal.lock")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            process = os.read(lock, 20).decode()
            raise CouldNotRun(f"`allotd dev` is running already, as process {process}; your commands use it") from None
        os.ftruncate(lock, 0)
        os.write(lock, b"%d" % os.getpid())

    def take_over(self, on_wait: Callable[[], object]) -> None:
        """For the keeper. The last one may still be stopping, if its terminal was closed a moment ago."""
        lock = self._open("keeper.lock")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)

    def settings(self) -> dict[str, str]:
        """Those of the last run, or new passwords."""
        if self.settings_file.exists():
            return read_dev_settings()
        return {"sasl_username": "dev", "sasl_password": secrets.token_hex(24), "page_password": secrets.token_hex(12)}

    def save(self, settings: dict[str, str]) -> None:
        """As a settings file that any command can be given."""
        with open(self._open("new.toml", os.O_TRUNC), "w") as file:
            file.writelines(f'{name} = "{value}"\n' for name, value in settings.items())
            file.flush()
            os.fsync(file)
        (self.path / "new.toml").replace(self.settings_file)

    @contextlib.contextmanager
    def offering(self) -> Iterator[None]:
        """Inside, commands without an address come here: see `dev_connection`."""
        with open(self._open(DEV_SETTINGS), "w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            yield

    def new_log(self, name: str) -> Path:
        log = self.path / f"{name}.log"
        log.unlink(missing_ok=True)
        return log

    def _open(self, name: str, flags: int = 0) -> int:
        return os.open(self.path / name, os.O_RDWR | os.O_CREAT | flags, 0o600)
