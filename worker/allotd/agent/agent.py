"""Carries out a host's orders. Each attempt has a coroutine of its own, so that none waits for an unrelated one."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

import structlog

from allotd.agent import room
from allotd.agent.attempt import Attempt, StateDirectory
from allotd.agent.launching import Launcher
from allotd.agent.records import AttemptOutcome
from allotd.agent.shipping import ship
from allotd.client.writer import MessageWriter
from allotd.executor import Executor, Start, Stop
from allotd.messages.events import TaskAssigned

logger = structlog.get_logger()

_SHIPPING_SECONDS = 10  # that a finish waits for the attempt's output, so that whoever sees it can read all of that
_PRUNE_SECONDS = 60


class Agent:
    def __init__(
        self,
        executor: Executor,
        output: MessageWriter,
        launcher: Launcher,
        state: StateDirectory,
        capacity: Mapping[str, float],
    ) -> None:
        self._executor, self._output, self._launcher = executor, output, launcher
        self._state, self._capacity = state, capacity
        self._attempts: dict[tuple[str, int], Attempt] = {}  # until their Stop
        self._occupying: set[Attempt] = set()  # while they may have processes
        # Single tasks that succeeded while the pool took this host for lost, in case it assigns them here again.
        self._unheard: dict[str, tuple[Any, AttemptOutcome]] = {}
        self._changed = asyncio.Event()  # replaced each time that it is set

    async def run(self, recovered: list[Attempt], keep_seconds: float) -> None:
        """Until it is cancelled, or fails. The tasks that have started run on."""
        try:
            async with asyncio.TaskGroup() as self._group:
                self._group.create_task(self._prune(keep_seconds))
                for attempt in recovered:
                    self._take(attempt)
                await self._follow_orders()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def leave(self) -> None:
        """Give back the attempts that still wait for their turn. Call it just before cancelling `run`."""
        self._executor.leave(key for key, attempt in self._attempts.items() if not attempt.launched)

    async def _follow_orders(self) -> None:
        async with contextlib.aclosing(self._executor.orders(have=list(self._attempts))) as orders:
            async for order in orders:
                if isinstance(order, Start):
                    self._take(Attempt(order.task, self._state.path))
                else:
                    self._stop(order)

    def _take(self, attempt: Attempt) -> None:
        self._attempts[attempt.task.id, attempt.task.attempt] = attempt
        self._group.create_task(self._see_through(attempt))

    def _stop(self, order: Stop) -> None:
        attempt = self._attempts.pop((order.id, order.attempt))
        task, outcome = attempt.task, attempt.outcome
        if outcome is None:
            logger.info("stopping", id=task.id, attempt=task.attempt, reason=order.reason)
        elif order.reason in (None, "HOST_LOST") and not outcome.failed and task.job is None:
            self._unheard[task.id] = task.meta, outcome
        attempt.stop()
        self._announce()

    async def _see_through(self, attempt: Attempt) -> None:
        task = attempt.task
        if attempt.launched or await self._launch_in_turn(attempt):
            self._occupying.add(attempt)
            ended: asyncio.Task[Any] = self._group.create_task(attempt.ended())
            shipping = self._group.create_task(ship(attempt, self._output, ended))
            outcome: AttemptOutcome = await ended
            logger.info("ended", id=task.id, attempt=task.attempt, **outcome.result)
            self._occupying.remove(attempt)
            self._announce()
            await asyncio.wait([shipping], timeout=_SHIPPING_SECONDS)
            if not attempt.stop_ordered.is_set():
                await self._executor.finish(task.id, task.attempt, outcome.result, failed=outcome.failed)
            await attempt.stop_ordered.wait()
            await shipping
            attempt.retire()

    async def _launch_in_turn(self, attempt: Attempt) -> bool:
        """False if it was stopped first."""
        task = attempt.task
        if task.start_after:
            # The second bounds the wait on a machine whose clock is behind.
            delay = min(task.start_after - time.time(), task.start_after - task.time)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(attempt.stop_ordered.wait(), max(delay, 0))
        while not attempt.stop_ordered.is_set():
            if self._has_room_for(task):
                meta, earlier = self._unheard.pop(task.id, (None, None))
                logger.info("starting", id=task.id, attempt=task.attempt)
                attempt.launch(self._launcher, earlier if task.attempt > 1 and meta == task.meta else None)
                return True
            await self._changed.wait()
        return False

    def _has_room_for(self, task: TaskAssigned) -> bool:
        running = [attempt.task for attempt in self._occupying if not attempt.stop_ordered.is_set()]
        stopping = [attempt.task for attempt in self._occupying if attempt.stop_ordered.is_set()]
        return room.is_free(task, running, stopping, self._capacity)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _prune(self, keep_seconds: float) -> None:
        while True:
            await asyncio.to_thread(self._state.prune, keep_seconds)
            await asyncio.sleep(_PRUNE_SECONDS)
