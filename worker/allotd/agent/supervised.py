"""One attempt inside the supervisor: its processes from their start until none is left, and what they print."""

import asyncio
import contextlib
import errno
import functools
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from typing import Any

from allotd.agent import disk, processes
from allotd.agent.capture import Capture
from allotd.agent.cgroups import ControlGroup, memory_error
from allotd.agent.masking import Mask
from allotd.agent.records import NOT_FOUND, NOT_RUNNABLE, AttemptFiles, AttemptOutcome, Launch
from allotd.messages.events import Used
from allotd.messages.output import HINT_AT_HERE, Stream

_READ_BYTES = 32 << 10
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold, by default
_GATHER_SECONDS = 0.01  # after a short read, so that a chatty task's output is stored in fewer pieces
_FLOOD_PAUSE_SECONDS = 0.001  # the supervisor's time is not charged to the task
_FULL_DISK_PAUSE_SECONDS = 0.5
_QUICK_SECONDS = 1
# Reasons for not starting that say nothing about the command.
_MACHINES_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO)


class BadCommandError(Exception):
    def __init__(self, cause: Exception, hint: str | None = None) -> None:
        self.status = NOT_FOUND if isinstance(cause, FileNotFoundError) else NOT_RUNNABLE
        super().__init__(f"it could not be started: {cause}" + (f"; {hint}" if hint else ""))


class Supervised:
    def __init__(self, name: str, launch: Launch, files: AttemptFiles, on_output: Callable[[], None]) -> None:
        self.name = name
        self.launch = launch
        self.files = files
        self.mark = processes.mark_for(name)
        self.process: subprocess.Popen[bytes] | None = None
        self.timer: asyncio.TimerHandle | None = None  # for its next SIGKILL, once it has had SIGTERM
        self.stopped = False  # while its command still ran
        self.host_fault: str | None = None
        self._failure: BadCommandError | None = None
        self._cpu_seconds = 0.0
        self._largest_process = 0  # in bytes
        self._began = time.monotonic()
        self._group = ControlGroup(launch.cgroups, launch.cpu, launch.memory)
        self._capture: Capture | None = None
        self._pipes: dict[int, Stream] = {}
        self._masks: dict[int, Mask] = {}  # for each pipe, if it has secrets
        self._on_output = on_output
        self._loop = asyncio.get_running_loop()

    @property
    def command_runs(self) -> bool:
        return self.process is not None and self.process.returncode is None

    @property
    def is_quick_success(self) -> bool:
        succeeded = self.process is not None and self.process.returncode == 0
        return succeeded and self.launch.container is None and time.monotonic() < self._began + _QUICK_SECONDS

    def start(self, environment: Mapping[str, str]) -> bool:
        """False if that went wrong, and whatever has started must be killed. `close` then gives the cause."""
        try:
            self._capture = Capture(self.files.output, self.launch.output_bytes, self._on_output)
            with contextlib.ExitStack() as ours:
                stdout = self._open_pipe("stdout")
                ours.callback(os.close, stdout)
                stderr = self._open_pipe("stderr")
                ours.callback(os.close, stderr)
                account = processes.credentials(self.launch.user)
                if account:  # or the task could not open /dev/stdout and /dev/stderr
                    os.fchown(stdout, account["user"], account["group"])
                    os.fchown(stderr, account["user"], account["group"])
                inherited = environment if self.launch.inherits else {}
                variables = {**inherited, **self.launch.environment, **self.launch.secrets}
                with self._group.visited(), processes.marking(self.mark):
                    self._spawn(variables, stdout, stderr, account)
        except BadCommandError as error:
            self._failure = error
        except (ValueError, subprocess.SubprocessError) as error:
            self._failure = BadCommandError(error)
        except (OSError, KeyError) as error:
            self.host_fault = f"cannot start a task: {error}"
        return not (self._failure or self.host_fault or self._group.was_over_memory)

    def pids(self, orphans: Mapping[int, int | None]) -> set[int]:
        """Its processes, given the mark of each orphan that the supervisor has adopted."""
        command = {self.process.pid} if self.process and self.command_runs else set()
        if self.launch.container:
            return command  # the engine's other processes may serve other containers too
        own_orphans = {pid for pid, mark in orphans.items() if mark == self.mark}
        return processes.with_descendants(command | own_orphans) | self._group.pids()

    def count(self, usage: resource.struct_rusage) -> None:
        """One of its processes has been reaped. The figures include the children that it had waited for."""
        self._cpu_seconds += usage.ru_utime + usage.ru_stime
        self._largest_process = max(self._largest_process, usage.ru_maxrss << 10)

    def kill_container(self) -> None:
        """Killing the engine's client would leave it running, and the agent that removes it may be away."""
        if container := self.launch.container:
            command = [container.engine, "container", "kill", container.name]
            nowhere = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in (0, 1, 2)]
            with contextlib.suppress(OSError):
                os.posix_spawnp(container.engine, command, os.environ, file_actions=nowhere)

    def close(self) -> AttemptOutcome:
        """Call it once none of its processes is left."""
        if self.timer:
            self.timer.cancel()
        for pipe in list(self._pipes):
            self._read_the_rest(pipe)
        outcome = self._outcome()
        if self.process and not self.launch.container:  # a container's processes are the engine's children
            peak_memory = self._group.peak_memory(self._largest_process)
            outcome.used = Used(round(self._cpu_seconds, 3), peak_memory, self.launch.directory)
        if self._capture:
            self._capture.close()
        outcome.output_size = self._capture.size if self._capture else 0
        self._group.remove()
        return outcome

    def _open_pipe(self, stream: Stream) -> int:
        """Returns the end that the command writes to."""
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._pipes[reading] = stream
        if self.launch.secrets:
            self._masks[reading] = Mask(self.launch.secrets)
        self._loop.add_reader(reading, self._read, reading)
        return writing

    def _spawn(self, environment: dict[str, str], stdout: int, stderr: int, account: dict[str, Any]) -> None:
        directory = self.launch.starts_in or self.launch.directory
        if account and (self.launch.hides_other_users or self.launch.starts_in):
            account = {"preexec_fn": functools.partial(_become, self.launch, **account)}
            directory = self.launch.directory
        try:
            self.process = subprocess.Popen(
                self.launch.command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,  # so that the task's own `kill 0` spares the supervisor
                umask=self.launch.umask,
                **account,
            )
        except OSError as error:
            if error.errno in _MACHINES_ERRORS:
                raise
            here_may_help = error.errno == errno.ENOENT and not (self.launch.starts_in or self.launch.container)
            raise BadCommandError(error, HINT_AT_HERE if here_may_help else None) from None

    def _read(self, pipe: int) -> None:
        assert self._capture
        if self._capture.is_backed_up:
            self._pause(pipe, _FULL_DISK_PAUSE_SECONDS)
            return
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._close_pipe(pipe)
            return
        self._keep(pipe, data)
        if len(data) < _READ_BYTES // 8:
            self._pause(pipe, _GATHER_SECONDS)
        elif self._capture.full:
            self._pause(pipe, _FLOOD_PAUSE_SECONDS)

    def _pause(self, pipe: int, seconds: float) -> None:
        def resume() -> None:
            if pipe in self._pipes:
                self._loop.add_reader(pipe, self._read, pipe)

        self._loop.remove_reader(pipe)
        self._loop.call_later(seconds, resume)

    def _read_the_rest(self, pipe: int) -> None:
        """It stops after a pipe's worth, since a process outside the attempt may have been handed the other end."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(_PIPE_BYTES // _READ_BYTES):
                data = os.read(pipe, _READ_BYTES)
                if not data:
                    break
                self._keep(pipe, data)
        self._close_pipe(pipe)

    def _keep(self, pipe: int, data: bytes) -> None:
        assert self._capture
        mask = self._masks.get(pipe)
        if shown := mask.apply(data) if mask else data:
            self._capture.add(self._pipes[pipe], shown)

    def _close_pipe(self, pipe: int) -> None:
        if mask := self._masks.pop(pipe, None):
            self._keep(pipe, mask.rest())
        self._loop.remove_reader(pipe)
        del self._pipes[pipe]
        os.close(pipe)

    def _outcome(self) -> AttemptOutcome:
        if self.host_fault:
            return AttemptOutcome.of_host_fault(self.host_fault)
        if self._failure:
            return AttemptOutcome({"exit": self._failure.status, "error": str(self._failure)})
        assert self.process
        status = self.process.returncode
        result: dict[str, Any] = {"exit": status}
        if status < 0:
            cause = f"it was killed by signal {-status} ({signal.strsignal(-status)})"
            result = {"exit": 128 - status, "signal": -status, "error": cause}
        if self._group.killed_for_memory():
            result["error"] = memory_error(self.launch.memory)
            return AttemptOutcome(result, self.stopped)
        if status != 0 and not self.stopped:
            return AttemptOutcome(result, disk_trouble=disk.trouble(os.path.dirname(self.launch.directory)))
        return AttemptOutcome(result, self.stopped)


def _become(launch: Launch, user: int, group: int, extra_groups: list[int]) -> None:
    """Runs in the new process. Only root can mount, and a directory must be entered with the user's rights alone."""
    if launch.hides_other_users:
        processes.hide_other_users()
    os.setgroups(extra_groups)
    os.setgid(group)
    os.setuid(user)
    if launch.starts_in:
        os.chdir(launch.starts_in)
