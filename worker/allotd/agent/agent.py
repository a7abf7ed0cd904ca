"""Carries out a host's orders. Each attempt has a coroutine of its own, so that none waits for an unrelated one."""

import asyncio
import contextlib
from collections.abc import Mapping

from allotd.agent import room, shutdown
from allotd.agent.attempt import Attempt
from allotd.agent.health import Health
from allotd.agent.launching import Launcher
from allotd.agent.link import Supervisors
from allotd.agent.records import AttemptOutcome
from allotd.agent.shipping import Shipper
from allotd.agent.state import StateDirectory
from allotd.agent.threads import in_thread
from allotd.client.writer import MessageWriter
from allotd.executor import Executor, Start, Stop
from allotd.logs import logger
from allotd.messages.events import TaskAssigned

_PRUNE_SECONDS = 60
_UNHEARD_REMEMBERED = 1_000  # most go to another host, and are never asked for here again
_LAST_REPORT_SECONDS = 10  # after which the pool learns from the host's lease instead


class Agent:
    def __init__(
        self,
        executor: Executor,
        output: MessageWriter,
        launcher: Launcher,
        state: StateDirectory,
        supervisors: Supervisors,
        capacity: Mapping[str, float],
    ) -> None:
        self._executor = executor
        self._output = output
        self._launcher = launcher
        self._state = state
        self._supervisors = supervisors
        self._capacity = capacity
        self._health = Health(state, launcher, supervisors, executor.set_fault)
        self._attempts: dict[tuple[str, int], Attempt] = {}  # until their Stop
        self._waiting: dict[Attempt, asyncio.Task[None]] = {}  # until they are launched
        # Those that may have processes, before and after their Stop.
        self._running: set[Attempt] = set()
        self._stopping: set[Attempt] = set()
        self._room_changed = asyncio.Event()  # replaced each time that it is set
        # Single tasks that succeeded while the pool took this host for lost, in case it assigns them here again.
        self._unheard: dict[str, Attempt] = {}

    async def run(self, recovered: list[Attempt], keep_seconds: float) -> None:
        """Until it is cancelled, or fails. The tasks that have started run on."""
        try:
            async with Shipper(self._output) as self._shipper, asyncio.TaskGroup() as self._group:
                for attempt in recovered:
                    self._attempts[attempt.task.id, attempt.task.attempt] = attempt
                    self._follow(attempt)
                await self._health.check_all()
                self._group.create_task(self._health.watch())
                self._group.create_task(self._prune(keep_seconds))
                await self._follow_orders()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._supervisors.close()

    async def stop_tasks_if_shutting_down(self) -> None:
        """Give them their grace while the network and the disks are there. systemd would signal them only after."""
        if await in_thread(shutdown.is_under_way):
            await self.stop_tasks(shutdown.CAUSE)

    async def stop_tasks(self, cause: str) -> None:
        """The pool runs them again, and the attempts do not count."""
        self._health.report(cause)
        self._supervisors.terminate()
        cut_short = list(self._running)
        while self._running or self._stopping:
            await self._room_changed.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORT_SECONDS):
                for attempt in cut_short:
                    await attempt.stop_ordered.wait()

    def leave(self) -> None:
        """Give back the attempts that still wait for their turn. Call it just before cancelling `run`."""
        unstarted = {key: attempt for key, attempt in self._attempts.items() if not attempt.launched}
        for attempt in unstarted.values():
            self._waiting[attempt].cancel()  # `run` takes a moment to end, in which its turn could come
        self._executor.leave(unstarted)

    def is_running(self, id: str, attempt: int) -> bool:
        found = self._attempts.get((id, attempt))
        return found is not None and found.is_running()

    async def _follow_orders(self) -> None:
        async with contextlib.aclosing(self._executor.orders(have=list(self._attempts))) as orders:
            async for order in orders:
                if isinstance(order, Start):
                    self._start(order.task)
                else:
                    self._stop(order)

    def _start(self, task: TaskAssigned) -> None:
        attempt = Attempt(task, self._state)
        self._attempts[task.id, task.attempt] = attempt
        self._waiting[attempt] = self._group.create_task(self._launch_in_turn(attempt))

    def _stop(self, order: Stop) -> None:
        attempt = self._attempts.pop((order.id, order.attempt))
        attempt.stop(order.reason)
        if attempt in self._waiting:
            self._shipper.skip(attempt.task)
            self._waiting.pop(attempt).cancel()
            self._group.create_task(self._executor.stopped(order.id, order.attempt))
        elif attempt in self._running:
            logger.info("stopping", id=order.id, attempt=order.attempt, reason=order.reason)
            self._running.remove(attempt)
            self._stopping.add(attempt)
        else:
            self._remember_if_unheard(attempt)

    async def _launch_in_turn(self, attempt: Attempt) -> None:
        """A Stop cancels this."""
        task = attempt.task
        if self._health.fault is None:
            await self._executor.may_start(task)
            with self._executor.preparing(task):
                await attempt.prepare(self._launcher)
                while not (attempt.launched or self._has_room_for(task)):
                    await self._room_changed.wait()
        if not attempt.launched:
            self._launch(attempt)
        del self._waiting[attempt]
        self._follow(attempt)

    def _has_room_for(self, task: TaskAssigned) -> bool:
        if not self._stopping:
            return True
        running = [attempt.task for attempt in self._running]
        stopping = [attempt.task for attempt in self._stopping]
        return room.is_free(task, running, stopping, self._capacity)

    def _launch(self, attempt: Attempt) -> None:
        task = attempt.task
        done_before = self._take_unheard_outcome(task)
        self._health.check_disk()
        if done_before:
            attempt.settle(done_before)
        elif self._health.fault:
            attempt.settle(AttemptOutcome.of_host_fault(self._health.fault))
        else:
            logger.info("starting", id=task.id, attempt=task.attempt)
            attempt.launch(self._supervisors)

    def _follow(self, attempt: Attempt) -> None:
        self._running.add(attempt)
        self._group.create_task(self._see_through(attempt))

    async def _see_through(self, attempt: Attempt) -> None:
        task = attempt.task
        shipping = self._shipper.ship(attempt)
        outcome = await attempt.ended()
        logger.info("ended", id=task.id, attempt=task.attempt, **outcome.result)
        self._vacate(attempt)
        blames_host = outcome.host_fault and not attempt.is_recovered
        if blames_host and task.tenant is None:
            self._health.report(outcome.result["error"])
        elif blames_host:
            await self._health.verify()  # one tenant must not be able to close the host to the others
        elif outcome.failed:
            self._health.check_disk()
        await self._report(attempt, outcome)
        await attempt.stop_ordered.wait()
        await self._executor.stopped(task.id, task.attempt, outcome.used)
        await asyncio.shield(shipping)
        self._state.retire(attempt.name)

    def _vacate(self, attempt: Attempt) -> None:
        self._running.discard(attempt)
        if attempt in self._stopping:
            self._stopping.remove(attempt)
            self._remember_if_unheard(attempt)
        self._room_changed.set()
        self._room_changed = asyncio.Event()

    async def _report(self, attempt: Attempt, outcome: AttemptOutcome) -> None:
        """Tell the pool of an attempt that has ended by itself, or that something other than the pool cut short."""
        if outcome.stopped:
            await self._executor.registered.wait()  # an earlier agent may have had the Stop, which then comes again
            if attempt.stop_ordered.is_set():
                return
        task = attempt.task
        await self._executor.finish(
            task.id,
            task.attempt,
            outcome.result,
            failed=outcome.failed,
            host_fault=outcome.host_fault or outcome.stopped,
            unsuited=outcome.unsuited,
            used=outcome.used,
        )

    def _remember_if_unheard(self, attempt: Attempt) -> None:
        has_succeeded = attempt.outcome is not None and not attempt.outcome.failed
        if has_succeeded and attempt.stop_reason in (None, "HOST_LOST") and attempt.task.job is None:
            self._unheard[attempt.task.id] = attempt
            if len(self._unheard) > _UNHEARD_REMEMBERED:
                del self._unheard[next(iter(self._unheard))]  # the oldest

    def _take_unheard_outcome(self, task: TaskAssigned) -> AttemptOutcome | None:
        """The success of an earlier attempt of this same task. Its id alone may have been used again for other work."""
        earlier = self._unheard.pop(task.id, None)
        if earlier and earlier.task.attempt < task.attempt and earlier.task.meta == task.meta:
            return earlier.outcome
        return None

    async def _prune(self, keep_seconds: float) -> None:
        while True:
            try:
                if self._state.is_locked:
                    await in_thread(self._state.prune, keep_seconds)
            except OSError as error:
                logger.warning("cannot remove the files of ended tasks", cause=str(error))
            await asyncio.sleep(min(max(keep_seconds, 1), _PRUNE_SECONDS))
