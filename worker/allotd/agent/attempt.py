"""One attempt on this machine, and the directory in which the agent keeps them all."""

import asyncio
import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from allotd.agent import processes
from allotd.agent.launching import CannotLaunchError, Launcher
from allotd.agent.records import AttemptFiles, AttemptOutcome, Launch, load, save
from allotd.client.identity import boot_id
from allotd.connection import CannotRunError
from allotd.messages.events import TaskAssigned

_POLL_SECONDS = 0.05


class Attempt:
    def __init__(self, task: TaskAssigned, state: Path, name: str | None = None) -> None:
        self.task, self._state = task, state
        self._name = name or f"allotd-{uuid.uuid4().hex}"  # ids are anybody's text, so they do not go into paths
        self.files = AttemptFiles(state / "live" / self._name)
        self.launched = name is not None
        self.outcome: AttemptOutcome | None = None  # once none of its processes is left
        self.stop_ordered = asyncio.Event()
        self._supervisor: subprocess.Popen[bytes] | None = None

    def launch(self, launcher: Launcher, done_before: AttemptOutcome | None = None) -> None:
        """What keeps it from starting becomes its outcome."""
        self.launched, self.outcome = True, done_before
        work = self._state / "work" / self._name
        try:
            self.files.directory.mkdir()
            save(self.files.task, self.task)
            if done_before:
                save(self.files.outcome, done_before)
                return
            save(self.files.launch, launcher.plan(self.task, self._name, work))
            work.mkdir(mode=0o700)
            if launcher.user:
                os.chown(work, launcher.user.pw_uid, launcher.user.pw_gid)
            self._start_supervisor(launcher)
        except (CannotLaunchError, OSError) as error:
            self.outcome = AttemptOutcome({"error": str(error)})

    def stop(self) -> None:
        """Returns at once: the supervisor sees to the rest."""
        self.stop_ordered.set()
        self._tell_supervisor(b".")

    def supervised(self) -> bool:
        if self._supervisor:
            return self._supervisor.poll() is None
        return self._tell_supervisor(b"")

    async def ended(self) -> AttemptOutcome:
        while self.supervised():
            await asyncio.sleep(_POLL_SECONDS)
        outcome = self.outcome or load(self.files.outcome, AttemptOutcome)
        if outcome is None:
            if launch := load(self.files.launch, Launch):
                await asyncio.to_thread(processes.end_orphaned, launch)
            faults = self.files.faults.read_text().splitlines() if self.files.faults.exists() else []
            cause = f"failed: {faults[-1]}" if faults else "was killed"
            outcome = AttemptOutcome({"error": f"its supervisor process {cause}"}, stopped=True)
        self.outcome = outcome
        return outcome

    def retire(self) -> None:
        """Its files are kept for a while, for whoever looks into a failure."""
        with contextlib.suppress(FileNotFoundError):
            self.files.directory.rename(self._state / "ended" / self._name).touch()

    def _start_supervisor(self, launcher: Launcher) -> None:
        os.mkfifo(self.files.control)
        with open(self.files.control, "r+b", buffering=0) as control, self.files.faults.open("wb") as faults:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "allotd.agent.supervisor", self.files.directory],
                env=launcher.environment,
                stdin=control,
                stdout=subprocess.DEVNULL,
                stderr=faults,
                start_new_session=True,
            )

    def _tell_supervisor(self, data: bytes) -> bool:
        """False if there is none."""
        try:
            with open(os.open(self.files.control, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as control:
                control.write(data)
        except OSError as error:
            # Being out of file descriptors, for one, says nothing of the supervisor.
            return error.errno not in (errno.ENOENT, errno.ENXIO, errno.EPIPE)
        return True


class StateDirectory:
    """One host's, whatever its pool, since a pool may move to a new name. Only one agent at a time may use it."""

    def __init__(self, root: Path, host: str) -> None:
        self.path = root.resolve() / hashlib.sha256(host.encode()).hexdigest()[:12]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(mode=0o711, parents=True, exist_ok=True)
            for name, mode in (("live", 0o700), ("ended", 0o700), ("work", 0o711)):
                (self.path / name).mkdir(mode=mode, exist_ok=True)
            lock = open(os.open(self.path / "lock", os.O_WRONLY | os.O_CREAT, 0o600), "wb")  # noqa: SIM115
        except OSError as error:
            raise CannotRunError(f"cannot keep state in {self.path}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotRunError(
                    f"another agent is using {self.path}: give this one its own --host or --state"
                ) from None
            yield

    async def recover(self) -> tuple[str, list[Attempt]]:
        """The name under which to speak to the pool, and the attempts that an earlier agent left.

        Those that went down with the machine are left out, and the name is then a new one. The pool takes them for
        lost, and places them again, as it would if this host had stayed away.
        """
        kept, dropped, lost = [], [], False
        for directory in list((self.path / "live").iterdir()):
            task = load(AttemptFiles(directory).task, TaskAssigned)
            if task is None:
                shutil.rmtree(directory)
                continue
            attempt = Attempt(task, self.path, directory.name)
            if attempt.supervised() or not (await attempt.ended()).stopped:
                kept.append(attempt)
            else:
                dropped.append(attempt)
                lost |= attempt.files.output.exists()
        name = None if lost else load(self.path / "name.json", str)
        if name is None:
            save(self.path / "name.json", name := uuid.uuid4().hex)
        for attempt in dropped:
            attempt.retire()
        return f"{name}/{boot_id()}", kept  # copies of one disk image differ in the second part

    def prune(self, keep_seconds: float) -> None:
        for directory in (self.path / "ended").iterdir():
            if directory.stat().st_mtime <= time.time() - keep_seconds:
                shutil.rmtree(self.path / "work" / directory.name, ignore_errors=True)
                shutil.rmtree(directory, ignore_errors=True)
