"""One attempt on this machine, as the agent sees it."""

import asyncio
import contextlib
import os
import pwd
import signal
import time
import uuid

import msgspec
import psutil
from msgspec.structs import replace

from allotd.agent import containers, disk, output_file, processes
from allotd.agent.cgroups import ControlGroup
from allotd.agent.errors import CannotLaunchError, HostFaultError, NotOnThisHostError
from allotd.agent.launching import Launcher
from allotd.agent.link import Supervisors, Watch
from allotd.agent.measuring import ContainerMeter, greatest
from allotd.agent.records import VARIABLES_FILE, AttemptFiles, AttemptOutcome, Launch, load, save, save_first
from allotd.agent.state import StateDirectory
from allotd.agent.takeover import PipeWatch
from allotd.agent.threads import in_thread
from allotd.messages.events import TaskAssigned, Used

TRIAL_ID = ""  # of the command with which the agent tests the machine; no task has it

_ORPHAN_PAUSE_SECONDS = 0.1


class Attempt:
    def __init__(self, task: TaskAssigned, state: StateDirectory, name: str | None = None) -> None:
        self.task = task
        self.name = name or f"allotd-{uuid.uuid4().hex}"  # ids are anybody's text, so they do not go into paths
        self.files = AttemptFiles(state.live / self.name)
        self.is_recovered = name is not None
        self.launched = self.is_recovered
        self.outcome: AttemptOutcome | None = None  # once none of its processes is left
        self.printed = asyncio.Event()  # set when its output has grown, and when it has ended
        self.output_size: int | None = None  # of its file in the end, if its supervisor has said
        self.stop_ordered = asyncio.Event()
        self.stop_reason: str | None = None
        self._state = state
        self._directory = (state.work if task.tenant is None else state.tenants_work) / self.name
        self._launch: Launch | None = None
        self._watch: Watch | None = None
        self._settled: AttemptOutcome | None = None

    @property
    def was_run(self) -> bool:
        """False if it was given an outcome without running."""
        return self._watch is not None or self.files.output.exists()

    @property
    def tells_of_output(self) -> bool:
        """Whether `printed` is set as its output grows."""
        return not isinstance(self._watch, PipeWatch)

    async def prepare(self, launcher: Launcher) -> None:
        """What keeps it from starting becomes its outcome."""
        try:
            launch = launcher.plan(self.task, self.name, self._directory)
            await launcher.prepare(launch)
        except NotOnThisHostError as error:
            self.settle(AttemptOutcome({"error": str(error)}, unsuited=True))
        except CannotLaunchError as error:
            self.settle(AttemptOutcome({"error": str(error)}))
        except HostFaultError as error:
            self.settle(AttemptOutcome.of_host_fault(str(error)))
        else:
            self._launch = launch

    def settle(self, outcome: AttemptOutcome) -> None:
        """Give it an outcome without running it."""
        self.launched = True
        self._launch = None
        self._settled = outcome
        with contextlib.suppress(OSError):
            self._record()
            save(self.files.outcome, outcome)

    def launch(self, supervisors: Supervisors) -> None:
        """It must have been prepared. It is recorded before it starts, so that no agent starts it again."""
        assert self._launch
        self.launched = True
        try:
            if self.task.tenant is not None:
                self._state.open_for_tenants()
            self._launch.free_bytes = disk.free_bytes(self._directory.parent)
            self._record()
            save_first(self.files.launch, msgspec.structs.replace(self._launch, secrets={}))
            self._make_directory(self._launch)
            self._watch = supervisors.own().run(self.name, self._launch)
            self._watch.printed = self.printed
        except OSError as error:
            self.settle(AttemptOutcome.of_host_fault(f"cannot start a task: {error.strerror}"))
        except KeyError:
            self.settle(AttemptOutcome({"error": f"this host no longer has the user {self._launch.user!r}"}))

    def resume(self, watch: Watch | None) -> None:
        """Go on with one that an earlier agent launched, and whose supervisor may still have it."""
        self._launch = load(self.files.launch, Launch)
        self._watch = watch
        if watch:
            watch.printed = self.printed

    def stop(self, reason: str | None) -> None:
        """Returns at once: the supervisor sees to the rest."""
        self.stop_reason = reason
        self.stop_ordered.set()
        if self._watch:
            self._watch.stop()

    def is_running(self) -> bool:
        """One that has yet to begin counts as running."""
        if self._watch:
            return self._watch.command_runs()
        return not self.launched

    async def ended(self) -> AttemptOutcome:
        """Wait until none of its processes is left, and say how it went."""
        meter = ContainerMeter(self._launch.container) if self._launch and self._launch.container else None
        outcome = await self._report(meter)
        outcome = outcome or load(self.files.outcome, AttemptOutcome)
        if outcome is None:
            await self._end_orphans()
            outcome = AttemptOutcome.of_host_fault("its supervisor process was lost, or the machine went down")
        self.output_size = outcome.output_size
        if self._launch and self._launch.container:
            errors = await in_thread(output_file.first_errors, self.files.output)
            outcome = await in_thread(containers.explain, self._launch.container, self._launch.memory, outcome, errors)
            if meter:
                outcome.used = greatest(meter.used, outcome.used or Used())
            with contextlib.suppress(OSError):
                save(self.files.outcome, outcome)  # the engine is about to forget it
            await in_thread(containers.remove, self._launch.container)
        if trouble := outcome.disk_trouble or self._trouble_since_cleared(outcome):
            outcome = replace(await self._blame_for(outcome, trouble), used=outcome.used, output_size=self.output_size)
            with contextlib.suppress(OSError):
                save(self.files.outcome, outcome)  # the directory that it was judged by may have gone
        self.outcome = outcome
        self.printed.set()
        return outcome

    async def _report(self, meter: ContainerMeter | None) -> AttemptOutcome | None:
        """Its supervisor's, once that comes."""
        if self._watch is None:
            return self._settled
        measuring = asyncio.create_task(meter.watch()) if meter else None
        try:
            return await self._watch.report
        finally:
            if measuring:
                measuring.cancel()

    def _record(self) -> None:
        self.files.directory.mkdir(exist_ok=True)
        save_first(self.files.task, self.task)

    def _make_directory(self, launch: Launch) -> None:
        """A container's stays the agent's, since its engine runs there."""
        self._directory.mkdir(mode=0o700)
        if launch.user is not None:
            account = pwd.getpwnam(launch.user)
            os.chown(self._directory, account.pw_uid, account.pw_gid)
        if launch.container and launch.container.variables is not None:
            (self._directory / VARIABLES_FILE).write_text(launch.container.variables, encoding="utf-8")

    async def _end_orphans(self) -> None:
        """Stop what a lost supervisor has left, since nobody can learn its status now, nor read what it prints."""
        if self._launch is None or self._launch.container:
            return
        group = ControlGroup(self._launch.cgroups)
        mark = processes.mark_for(self.name)

        def left() -> list[int]:
            with_mark = [pid for pid in psutil.pids() if processes.mark_of(pid) == mark]
            return list(filter(processes.is_alive, processes.with_descendants(with_mark) | group.pids()))

        pids = await in_thread(left)
        processes.send_signal(pids, signal.SIGTERM)
        deadline = time.monotonic() + self._launch.grace
        while pids:  # they are no children of this process, so no signal tells of their end
            await asyncio.sleep(_ORPHAN_PAUSE_SECONDS)
            is_overdue = time.monotonic() >= deadline
            if is_overdue or not any(map(processes.is_alive, pids)):
                pids = await in_thread(left)
            if is_overdue:
                processes.send_signal(pids, signal.SIGKILL)
        group.remove()

    def _trouble_since_cleared(self, outcome: AttemptOutcome) -> str | None:
        """A command that met a full disk may take a while to exit, by when room has been made."""
        has_failed_by_itself = outcome.failed and not outcome.stopped and "error" not in outcome.result
        return self._state.cleared_trouble(self._launch.time) if self._launch and has_failed_by_itself else None

    async def _blame_for(self, outcome: AttemptOutcome, trouble: str) -> AttemptOutcome:
        """A task that fails on a bad disk is excused, unless it filled it, as it would fill the next host's too.

        The directory of one that filled it goes at once, or a few such tasks would close every host for `--keep`.
        """
        free_at_start = self._launch.free_bytes if self._launch else 0
        used = await in_thread(disk.used_bytes, self._directory)
        has_filled_it = 0 < free_at_start / 2 < used
        cause = f"it wrote {used:,} bytes, and {trouble}" if has_filled_it else trouble
        if has_filled_it and await in_thread(self._state.clear, self._directory, trouble):
            cause += ", so its directory was removed"
        return AttemptOutcome(outcome.result | {"error": cause}, host_fault=not has_filled_it)


async def recover(state: StateDirectory, supervisors: Supervisors) -> list[Attempt]:
    """The attempts that earlier agents began. The pool orders again those that they had not got to start."""
    if not (state.is_locked and state.live.is_dir()):
        return []
    watches = await supervisors.find_earlier()
    attempts = []
    for name in os.listdir(state.live):
        files = AttemptFiles(state.live / name)
        task = load(files.task, TaskAssigned)
        if task is None or task.id == TRIAL_ID:
            state.retire(name)
            continue
        watch = watches.pop(name, None) or PipeWatch.find(files)
        has_begun = watch or files.output.exists() or files.outcome.exists()
        if has_begun:
            attempt = Attempt(task, state, name)
            attempt.resume(watch)
            attempts.append(attempt)
        else:
            state.retire(name)
    for unrecorded in watches.values():
        unrecorded.stop()  # its record has been lost, so the pool will have it run again
    return attempts
