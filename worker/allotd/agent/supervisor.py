"""The process that runs one attempt: `python -m allotd.agent.supervisor DIRECTORY`, with the control pipe as its input.

It ends only once all of the attempt's processes have, and writes the outcome first. It needs nothing of the agent.
"""

import contextlib
import os
import pwd
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from allotd.agent import containers, processes
from allotd.agent.capture import Capture
from allotd.agent.cgroups import ControlGroup
from allotd.agent.records import AttemptFiles, AttemptOutcome, Container, Launch, load, save
from allotd.messages.output import Stream

_READ_BYTES = 32 << 10
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold, by default
_GATHER_SECONDS = 0.01  # after a short read, so that a chatty task's output is stored in fewer pieces
_FLOOD_PAUSE_SECONDS = 0.001  # the supervisor's time is not charged to the task
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # as a shell gives them
_CONTROL = 0


class Supervisor:
    def __init__(self, launch: Launch, capture: Capture) -> None:
        self._launch, self._capture = launch, capture
        self._group = ControlGroup(launch.cgroups)
        self._streams: dict[int, Stream] = {}
        self._status: int | None = None  # of the command; negative for a signal
        self._told_to_stop = False
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def run(self) -> AttemptOutcome:
        try:
            self._start()
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
            return AttemptOutcome({"exit": status, "error": f"it could not be started: {error}"})
        else:
            while self._reap() and self._status is None and not self._told_to_stop:
                self._wait(None)
            stopped = self._told_to_stop
            out_of_memory = self._end_container(self._launch.container) if self._launch.container else self._end_tree()
            self._read_the_rest()
            return AttemptOutcome(self._result(out_of_memory), stopped)
        finally:
            self._group.remove()

    def _start(self) -> None:
        launch = self._launch
        processes.adopt_orphans()
        self._group.create(launch.cpu, launch.memory)
        self._process = subprocess.Popen(
            launch.command,
            cwd=launch.directory,
            env=os.environ | launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,  # so that the task's own `kill 0` spares the supervisor
            preexec_fn=self._confine,
        )
        assert self._process.stdout and self._process.stderr
        self._streams = {self._process.stdout.fileno(): "stdout", self._process.stderr.fileno(): "stderr"}

    def _confine(self) -> None:
        """Runs in the child, before the command does."""
        self._group.enter()
        if self._launch.user:
            account = pwd.getpwnam(self._launch.user)
            os.initgroups(account.pw_name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)

    def _end_tree(self) -> bool:
        """Returns whether any of it was killed for memory."""
        if self._reap():
            processes.send_signal(processes.descendants(), signal.SIGTERM)
        deadline = time.monotonic() + self._launch.grace
        while self._reap():
            if time.monotonic() >= deadline:
                processes.send_signal(processes.descendants(), signal.SIGKILL)
            self._wait(max(deadline - time.monotonic(), 0.05))
        return self._group.killed_for_memory()

    def _end_container(self, container: Container) -> bool:
        """Only the engine's client is signalled: its other processes may serve other containers too."""
        for number, seconds in ((signal.SIGTERM, self._launch.grace), (signal.SIGKILL, 60)):
            deadline = time.monotonic() + seconds
            if self._status is None:
                os.kill(self._process.pid, number)
            while self._reap() and self._status is None and time.monotonic() < deadline:
                self._wait(max(deadline - time.monotonic(), 0))
        out_of_memory = containers.killed_for_memory(container)
        containers.remove(container)
        return out_of_memory

    def _reap(self) -> bool:
        """Collects the children that have ended, and returns whether any are left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._process.pid:
                    self._status = self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _wait(self, seconds: float | None) -> None:
        """Until something happens, which it deals with."""
        for ready in select.select([_CONTROL, self._signals, *self._streams], [], [], seconds)[0]:
            data = os.read(ready, _READ_BYTES)
            if ready not in self._streams:
                self._told_to_stop |= ready == _CONTROL or signal.SIGTERM in data
            elif not data:
                del self._streams[ready]
            else:
                self._capture.add(self._streams[ready], data)
                if len(data) < _READ_BYTES // 8:
                    time.sleep(_GATHER_SECONDS)
                elif self._capture.full:
                    time.sleep(_FLOOD_PAUSE_SECONDS)

    def _read_the_rest(self) -> None:
        for pipe, stream in self._streams.items():
            os.set_blocking(pipe, False)
            with contextlib.suppress(BlockingIOError):
                for _ in range(_PIPE_BYTES // _READ_BYTES):
                    self._capture.add(stream, os.read(pipe, _READ_BYTES))

    def _result(self, out_of_memory: bool) -> dict[str, Any]:
        status = -signal.SIGKILL if self._status is None else self._status
        result: dict[str, Any] = {"exit": status}
        limit = f"its limit is {self._launch.memory:,} bytes" if self._launch.memory else "the machine ran out"
        if status < 0:
            cause = f"it was killed by signal {-status} ({signal.strsignal(-status)})"
            result = {"exit": 128 - status, "signal": -status, "error": cause}
        elif self._launch.container and status == containers.ENGINE_FAILED:
            result["error"] = "the container engine could not run it; its output says why"
        elif self._launch.container and status == 128 + signal.SIGKILL:
            # Podman does not report a kill for memory under version 1 control groups.
            result["error"] = "it was killed" + (f", most likely for memory: {limit}" if self._launch.memory else "")
        if out_of_memory:
            result["error"] = f"it was killed for memory: {limit}"
        return result


def main(directory: Path) -> None:
    files = AttemptFiles(directory)
    launch = load(files.launch, Launch)
    assert launch
    with contextlib.closing(Capture(files.output, launch.output_bytes)) as capture:
        outcome = Supervisor(launch, capture).run()
    save(files.outcome, outcome)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
