"""Starts each machine that the pool waits for, and stops each that it has given back.

The pool is the only record. It lists a machine until that registers, or until `host.stopped` comes, so a provisioner
that was killed or away needs nothing of its own to go on. The price is that a command may be run again.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from allotd.answers.rentals import Machines, Unstopped
from allotd.logs import logger
from allotd.messages import wire
from allotd.provisioner.shell import Machine, ShellCommand

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 300.0

Report = Callable[[wire.ProvisionersReport], Awaitable[None]]


class Commands(NamedTuple):
    start: str
    stop: str
    timeout: float  # seconds, for each
    at_once: int  # starts, and as many stops


class Provisioner:
    def __init__(self, commands: Commands, report: Report, tasks: asyncio.TaskGroup) -> None:
        self._commands = commands
        self._report = report
        self._tasks = tasks
        self._start_turns = asyncio.Semaphore(commands.at_once)
        self._stop_turns = asyncio.Semaphore(commands.at_once)
        self._booting: set[str] = set()  # by the pool's latest word
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._start_commands: dict[str, ShellCommand] = {}  # those that may still run
        self._stops: dict[str, tuple[float, asyncio.Task[None]]] = {}  # each with the time of its `host.unwanted`
        self._leaving = asyncio.Event()

    def follow(self, machines: Machines, now: float) -> None:
        """Begins whatever the pool lists that has not been begun. `now` is on the pool's clock."""
        self._booting = {id for kind in machines.kinds for id in kind.booting}
        for kind in machines.kinds:
            for id in kind.booting:
                if id not in self._starts:
                    self._starts[id] = self._tasks.create_task(self._start(Machine(id, kind.template, kind.meta)))
            for unstopped in kind.unstopped:
                self._begin_stop(Machine(unstopped.id, kind.template, kind.meta), unstopped, now)
        self._forget(machines)

    def leave(self) -> None:
        """No more commands are begun. Those that run are waited for, and reported."""
        self._leaving.set()

    def _forget(self, machines: Machines) -> None:
        unstopped = {each.id for kind in machines.kinds for each in kind.unstopped}
        self._starts = {id: task for id, task in self._starts.items() if id in self._booting or not task.done()}
        self._start_commands = {id: command for id, command in self._start_commands.items() if command.is_running}
        self._stops = {id: stop for id, stop in self._stops.items() if id in unstopped or not stop[1].done()}

    # Starting

    async def _start(self, machine: Machine) -> None:
        """A command that takes too long is left to run. Its machine may have registered, and have work."""
        async with self._start_turns:
            if self._leaving.is_set() or machine.id not in self._booting:
                return
            try:
                command = self._start_commands[machine.id] = ShellCommand(self._commands.start, machine)
                failure = await command.failure(self._commands.timeout)
            except OSError as error:
                failure = str(error)
        if failure is None:
            logger.info("started", host=machine.id, template=machine.template)
        else:
            logger.warning("the start failed", host=machine.id, template=machine.template, cause=failure)
            await self._report(wire.HostUnavailable(machine.id))

    # Stopping

    def _begin_stop(self, machine: Machine, unstopped: Unstopped, now: float) -> None:
        """A machine that has come back is unwanted anew, and is stopped anew."""
        earlier = self._stops.get(machine.id)
        if earlier is None or earlier[0] < unstopped.unwanted_at:
            task = self._tasks.create_task(self._stop(machine, unstopped, now))
            self._stops[machine.id] = unstopped.unwanted_at, task

    async def _stop(self, machine: Machine, unstopped: Unstopped, now: float) -> None:
        clock = asyncio.get_running_loop().time
        starts_are_over_at = clock() + unstopped.unwanted_at + self._commands.timeout - now
        await self._end_start(machine.id, has_registered=unstopped.has_registered)
        # Another provisioner's start, or a killed one's, may yet bring the machine up. If that could not register,
        # nothing would ever tell of it, so it is stopped once more when no start can be under way.
        if not unstopped.has_registered and clock() < starts_are_over_at:
            await self._stop_until_it_succeeds(machine, unstopped)
            await self._pause(starts_are_over_at - clock())
        if await self._stop_until_it_succeeds(machine, unstopped):
            await self._report(wire.HostStopped(machine.id, unstopped.unwanted_at))

    async def _end_start(self, id: str, *, has_registered: bool) -> None:
        """A stop must not overtake the start. Once the machine has registered, the start has nothing left to do."""
        start = self._starts.get(id)
        if start and id in self._start_commands and not has_registered:
            await asyncio.wait([start])
        command = self._start_commands.get(id)
        if command:
            await command.end()

    async def _stop_until_it_succeeds(self, machine: Machine, unstopped: Unstopped) -> bool:
        """False if it was given up, because the provisioner leaves or a newer stop has taken over."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            async with self._stop_turns:
                if self._leaving.is_set() or self._is_overtaken(unstopped):
                    return False
                failure = await self._run_stop(machine)
            if failure is None:
                logger.info("stopped", host=machine.id, template=machine.template)
                return True
            logger.error("the stop failed", host=machine.id, template=machine.template, cause=failure, again_in=pause)
            await self._pause(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _is_overtaken(self, unstopped: Unstopped) -> bool:
        latest = self._stops.get(unstopped.id)
        return latest is None or latest[0] > unstopped.unwanted_at

    async def _run_stop(self, machine: Machine) -> str | None:
        try:
            command = ShellCommand(self._commands.stop, machine)
        except OSError as error:
            return str(error)
        failure = await command.failure(self._commands.timeout)
        await command.end()
        return failure

    async def _pause(self, seconds: float) -> None:
        """It ends early if the provisioner leaves."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._leaving.wait(), max(seconds, 0))
