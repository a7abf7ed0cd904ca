"""The parent of an agent's tasks: `python -m allotd.agent.supervisor DIRECTORY`, with a listening socket as its input.

It needs nothing of the agent. It saves each outcome in DIRECTORY before it tells of it, and keeps in memory one that
the disk does not take. Each agent starts its own, so a new release or new settings never meet an old supervisor's code.
Once its own agent has gone it takes nothing new, answers to later agents, and exits after its last attempt.

It has one thread, and wakes only for a message, a signal, output or the end of a grace.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

from allotd.agent import processes, shutdown
from allotd.agent.channel import Channel, Ended, Grew, Halt, Inventory, Message, Run, Started, Terminate
from allotd.agent.records import AttemptFiles, AttemptOutcome, save_first
from allotd.agent.supervised import Supervised

_STARTS_IN_A_ROW = 8  # some 10 ms of work; fewer would cost the pool more rounds than they save time
_AGAIN_SECONDS = 0.5
_SAVE_AGAIN_SECONDS = 5
_TERMINATED = "its supervisor process was told to end, as when the machine shuts down"


class Supervisor:
    def __init__(self, directory: Path, listener: socket.socket) -> None:
        self._directory = directory
        self._listener = listener
        self._environment = dict(os.environ)
        self._attempts: dict[str, Supervised] = {}
        self._by_pid: dict[int, Supervised] = {}  # those whose command has not been reaped
        self._ending: set[Supervised] = set()  # the others
        self._orphans: dict[int, int | None] = {}  # the mark of each
        self._unsaved: dict[str, AttemptOutcome] = {}
        self._channel: Channel | None = None
        self._own_agent_has_gone = False
        self._terminated = False
        self._starts_since_reaping = 0
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()

    async def run(self) -> None:
        processes.adopt_orphans()
        processes.allow_many_files()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._loop.add_reader(self._listener, self._accept)
        await self._done.wait()

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        if self._channel:
            # What an earlier agent sent and is still unread must not start after the inventory has left it out.
            self._channel.close()
            self._own_agent_has_gone = True
        self._channel = Channel(connection, self._obey, self._on_hang_up)
        running = {name: attempt.process.pid for name, attempt in self._attempts.items() if attempt.process}
        self._tell(Inventory(running, self._unsaved))
        self._exit_if_done()

    def _on_hang_up(self) -> None:
        self._own_agent_has_gone = True
        self._exit_if_done()

    def _tell(self, message: Message) -> None:
        if self._channel and self._channel.is_open:
            self._channel.send(message)

    def _obey(self, message: Message) -> None:
        match message:
            case Run() if self._terminated:
                self._tell(Ended(message.name, AttemptOutcome.of_host_fault(_TERMINATED)))
            case Run():
                self._start(message)
                self._reap_between_starts()
            case Halt():
                self._reap()  # a command that has ended by itself keeps its result
                if message.name in self._attempts:
                    self._stop(self._attempts[message.name])
            case Terminate():
                self._on_sigterm()

    def _start(self, order: Run) -> None:
        def tell_of_output() -> None:
            if self._channel and not self._channel.is_backed_up:  # a paused agent must not fill this process's memory
                self._tell(Grew(order.name))

        attempt = Supervised(order.name, order.launch, AttemptFiles(self._directory / order.name), tell_of_output)
        self._attempts[order.name] = attempt
        is_sound = attempt.start(self._environment)
        if attempt.process is None:
            self._end(attempt)
            return
        self._by_pid[attempt.process.pid] = attempt
        self._tell(Started(order.name, attempt.process.pid))
        if not is_sound:
            self._kill(attempt)

    def _reap_between_starts(self) -> None:
        """Tell of short tasks that have ended, so that the pool refills their room while the rest are being started."""
        self._starts_since_reaping += 1
        if self._channel and self._starts_since_reaping >= _STARTS_IN_A_ROW:
            self._reap()
            self._channel.flush()

    def _stop(self, attempt: Supervised) -> None:
        if attempt.command_runs:
            attempt.stopped = True
            self._find_orphans()
            self._terminate(attempt)

    def _terminate(self, attempt: Supervised) -> None:
        """Send SIGTERM, unless it has had that, and SIGKILL after its grace."""
        if attempt.timer is None:
            attempt.timer = self._loop.call_later(attempt.launch.grace, self._kill, attempt)
            processes.send_signal(attempt.pids(self._orphans), signal.SIGTERM)

    def _kill(self, attempt: Supervised) -> None:
        # A process can fork between being listed and being killed.
        attempt.timer = self._loop.call_later(_AGAIN_SECONDS, self._kill, attempt)
        attempt.kill_container()
        self._find_orphans()
        processes.send_signal(attempt.pids(self._orphans), signal.SIGKILL)
        self._reap()

    def _on_sigterm(self, *_: object) -> None:
        """The tasks may have had it too, so the flag is set at once, before any more of them is reaped."""
        self._terminated = True
        self._loop.call_soon_threadsafe(self._stop_all)

    def _stop_all(self) -> None:
        for attempt in self._by_pid.values():
            self._stop(attempt)
        self._exit_if_done()

    def _reap(self) -> None:
        """Tasks that end while others are being cleared away are told of in the same message."""
        self._starts_since_reaping = 0
        exited = self._reap_once()
        while exited:
            exited = self._reap_once()

    def _reap_once(self) -> list[Supervised]:
        """Collect the children that have ended. An attempt's last process is always one, as orphans come here."""
        exited = []
        with contextlib.suppress(ChildProcessError):
            while True:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if ended is None:
                    break
                owner = self._owner_of(ended.si_pid)  # an orphan's mark goes with its entry in /proc
                pid, status, usage = os.wait4(ended.si_pid, 0)
                if owner:
                    owner.count(usage)
                self._orphans.pop(pid, None)
                attempt = self._by_pid.pop(pid, None)
                if attempt and attempt.process:
                    attempt.process.returncode = os.waitstatus_to_exitcode(status)
                    exited.append(attempt)
        self._blame_a_shutdown(exited)
        self._ending.update(exited)
        if self._ending:
            try:
                self._end_those_with_no_processes()
            except OSError:  # the machine has no file descriptor or memory to spare
                self._loop.call_later(_AGAIN_SECONDS, self._reap)
        return exited

    def _owner_of(self, pid: int) -> Supervised | None:
        if pid in self._by_pid:
            return self._by_pid[pid]
        with contextlib.suppress(OSError):
            mark = processes.mark_of(pid)
            return next((attempt for attempt in self._attempts.values() if attempt.mark == mark), None)
        return None

    def _end_those_with_no_processes(self) -> None:
        self._find_orphans()
        for attempt in list(self._ending):
            if attempt.pids(self._orphans):
                self._terminate(attempt)
            else:
                self._end(attempt)

    def _blame_a_shutdown(self, exited: list[Supervised]) -> None:
        """A task that saves its state on SIGTERM and exits with 0 looks finished, and is not."""
        if self._terminated:
            for attempt in exited:
                attempt.host_fault = _TERMINATED
            return
        # Asking takes longer than a trivial command does, and a stopped attempt has no result anyway.
        doubtful = [attempt for attempt in exited if not (attempt.is_quick_success or attempt.stopped)]
        if doubtful and shutdown.is_under_way():
            for attempt in doubtful:
                attempt.host_fault = shutdown.CAUSE

    def _find_orphans(self) -> None:
        for pid in processes.children(os.getpid()) - self._by_pid.keys() - self._orphans.keys():
            self._orphans[pid] = processes.mark_of(pid)

    def _end(self, attempt: Supervised) -> None:
        self._ending.discard(attempt)
        del self._attempts[attempt.name]
        outcome = attempt.close()
        self._tell(Ended(attempt.name, outcome))  # it is sent in the event loop's next turn
        self._save(attempt, outcome)

    def _save(self, attempt: Supervised, outcome: AttemptOutcome) -> None:
        self._unsaved.pop(attempt.name, None)
        try:
            save_first(attempt.files.outcome, outcome)
        except FileNotFoundError:
            pass  # the agent has done with the attempt
        except OSError:
            self._unsaved[attempt.name] = outcome
            self._loop.call_later(_SAVE_AGAIN_SECONDS, self._save, attempt, outcome)
        self._exit_if_done()

    def _exit_if_done(self) -> None:
        if self._attempts:
            return
        if self._terminated or (self._own_agent_has_gone and not self._unsaved):
            self._done.set()


async def main(directory: Path) -> None:
    await Supervisor(directory, socket.socket(fileno=sys.stdin.fileno())).run()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
