"""Whether this machine can run tasks. While it cannot, the pool is told why, and sends it none."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from allotd.agent import shutdown
from allotd.agent.attempt import TRIAL_ID, Attempt
from allotd.agent.launching import Launcher
from allotd.agent.link import Supervisors
from allotd.agent.state import StateDirectory
from allotd.agent.threads import in_thread
from allotd.connection import CannotRunError
from allotd.logs import logger
from allotd.messages.events import TaskAssigned

_CHECK_SECONDS = 2  # nothing tells of a disk that fills or empties
_LONGEST_PAUSE_SECONDS = 60
_RELAPSE_SECONDS = 10
_TRIAL = TaskAssigned(0, 0, 0, id=TRIAL_ID, group="", host="", attempt=1, resources={}, meta={"command": ":"})


class Health:
    def __init__(
        self,
        state: StateDirectory,
        launcher: Launcher,
        supervisors: Supervisors,
        set_fault: Callable[[str | None], None],
    ) -> None:
        self.fault: str | None = None
        self._state = state
        self._launcher = launcher
        self._supervisors = supervisors
        self._set_fault = set_fault
        self._recovered_at = -float("inf")
        self._pause = _CHECK_SECONDS

    def report(self, cause: str) -> None:
        """Take no tasks until a trial has passed."""
        if self.fault is None:
            # A trial can pass where tasks still fail, as when just a few processes are left. Then it waits longer.
            has_relapsed = time.monotonic() < self._recovered_at + _RELAPSE_SECONDS
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS) if has_relapsed else _CHECK_SECONDS
            self._set(cause)

    async def verify(self) -> None:
        """For a fault that a task may have feigned: take no tasks only if a trial fails too."""
        if self.fault is None and (fault := await self._find_fault()):
            self.report(fault)

    def check_disk(self) -> None:
        if trouble := self._state.trouble():
            self.report(trouble)

    async def check_all(self) -> None:
        self._set(await self._find_fault())

    async def watch(self) -> None:
        while True:
            if self.fault is None:
                await asyncio.sleep(_CHECK_SECONDS)
                self.check_disk()
            else:
                await asyncio.sleep(self._pause)
                await self.check_all()

    async def _find_fault(self) -> str | None:
        try:
            trouble = self._state.open() or self._state.trouble()
        except CannotRunError as error:
            return str(error)
        if trouble:
            return trouble
        if await in_thread(shutdown.is_under_way):
            return shutdown.CAUSE
        return await self._run_trial()

    async def _run_trial(self) -> str | None:
        """Run an empty command in the way that tasks are run, and return what went wrong."""
        trial = Attempt(_TRIAL, self._state)
        await trial.prepare(self._launcher)
        if not trial.launched:
            trial.launch(self._supervisors)
        outcome = await trial.ended()
        with contextlib.suppress(OSError):
            await in_thread(self._state.remove, [trial.name], self._state.live)
        self._state.retire(trial.name)
        if not outcome.failed:
            return None
        return str(outcome.result.get("error", f"an empty command ends with {outcome.result}"))

    def _set(self, fault: str | None) -> None:
        if fault == self.fault:
            return
        if fault is None:
            logger.info("this host takes tasks again")
            self._recovered_at = time.monotonic()
        else:
            logger.error("this host takes no tasks", cause=fault)
        self.fault = fault
        self._set_fault(fault)
