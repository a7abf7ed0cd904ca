"""Child processes and temporary directories that do not outlive this process, even if it is killed.

Each has a watcher that reads a pipe from us. However we end, the kernel closes the pipe, and the watcher cleans up.
"""

import contextlib
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# The command replaces the shell, so signals reach it directly. `kill 0` takes the new session's whole group.
RUN_WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-'
# The pause lets the processes that write to the directory die first.
REMOVE_IF_ABANDONED = 'read _ || { sleep 1; rm -rf -- "$1"; }'


class ChildProcess:
    """A running command, whose output is appended to `log`."""

    def __init__(self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", RUN_WATCHED, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait(self) -> int:
        """The exit status. If the wait is interrupted, the command is killed."""
        try:
            return self.process.wait()
        finally:
            self.kill()

    def stop(self, grace_seconds: float = 20) -> None:
        self.process.send_signal(signal.SIGTERM)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()


@contextlib.contextmanager
def scratch_directory(prefix: str) -> Iterator[Path]:
    path = tempfile.mkdtemp(prefix=prefix)
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", REMOVE_IF_ABANDONED, "sh", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        watcher.communicate(b"\n")
