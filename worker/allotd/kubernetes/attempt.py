"""One attempt, from its order or its pod being found, until the pool has let go of it and its pod has been removed."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from allotd.agent.errors import CannotLaunchError, HostFaultError
from allotd.agent.meta import Meta, grace_of, read_meta
from allotd.agent.records import AttemptOutcome
from allotd.kubernetes import endings, log_start, secrets
from allotd.kubernetes.api import NOT_THAT_POD, Api, ApiError
from allotd.kubernetes.changes import Changes
from allotd.kubernetes.election import Election
from allotd.kubernetes.gangs import Gangs
from allotd.kubernetes.naming import FINALIZER, Names, Record, pods_path
from allotd.kubernetes.nodes import NodeHost
from allotd.kubernetes.objects import Pod
from allotd.kubernetes.output import Logs, PodOutput
from allotd.kubernetes.pods import PodBuilder, Site, check_runnable
from allotd.kubernetes.refusals import Refusals
from allotd.kubernetes.settings import Settings
from allotd.logs import logger
from allotd.messages.events import TaskAssigned

_FULL_NODE_SECONDS = 30  # for which an attempt waits on a node that has as many pods as it may
_KILL_SECONDS = 30  # after its grace; a pod that is still there then is on a node that has died
_LEASE_LOOK_SECONDS = 0.2
_OUTAGE_LOOK_SECONDS = 5


@dataclass
class Shared:
    """What all attempts use."""

    settings: Settings
    names: Names
    api: Api
    election: Election
    builder: PodBuilder
    gangs: Gangs
    logs: Logs
    is_leaving: bool = False


class _Pods(msgspec.Struct):
    items: list[Pod] | None = None


class Attempt:
    def __init__(self, shared: Shared, node: NodeHost, task: TaskAssigned) -> None:
        self.task = task
        self.name = shared.names.pod(task)
        self.node = node
        self.changes = Changes()
        self.may_have_pod = False
        self.is_told_to_stop = False
        self._shared = shared
        self._api = shared.api
        self._record: Record | None = None
        self._pod: Pod | None = None  # as it was last seen
        self._outcome: AttemptOutcome | None = None
        self._is_removed = False
        self._has_lost_its_node = False
        self._has_let_go = False  # of its pod
        self._is_watched = False
        self._exited_before_deletion = False
        self._can_print = True
        self._interruption: asyncio.Timeout | None = None
        self._shipping: asyncio.Task[None] | None = None

    # What happens to it

    def adopt(self, record: Record) -> None:
        """The watch has shown a pod of this attempt, whoever created it, and will show its removal too."""
        self._record = record
        self._is_watched = self.may_have_pod = True
        if not self.is_ending:
            self.node.occupy(self.task)

    def see(self, pod: Pod) -> None:
        self._pod = pod
        if pod.task_exit and not pod.is_being_deleted:
            self._exited_before_deletion = True
        if outcome := endings.outcome_of(pod, self.task, exited_before_deletion=self._exited_before_deletion):
            self._settle(outcome)
        self.changes.announce()

    def see_removal(self) -> None:
        self._is_removed = True
        self._settle(AttemptOutcome.of_host_fault("its pod was deleted"))

    def see_node_vanish(self) -> None:
        self._has_lost_its_node = True
        self._settle(AttemptOutcome.of_host_fault("its node was deleted"))

    def stop(self) -> None:
        self.is_told_to_stop = True
        self._note_ending()

    # What others need to know

    @property
    def is_ending(self) -> bool:
        return self.is_told_to_stop or self._outcome is not None

    @property
    def is_running(self) -> bool:
        return self._pod is not None and self._pod.task_state.running is not None and not self._outcome

    @property
    def address(self) -> str | None:
        return self._pod.status.pod_ip or None if self._pod else None

    @property
    def finished_at(self) -> float:
        """By its node's clock. Infinite if that is not known."""
        exit = self._pod.task_exit if self._pod else None
        return exit.finishedAt.timestamp() if exit and exit.finishedAt else math.inf

    @property
    def last_outcome(self) -> AttemptOutcome | None:
        return None if self._can_print else self._outcome

    # Its life

    async def see_through(self) -> None:
        task = self.task
        await self.node.has_host.wait()
        await self._begin()
        self._ship_output()
        await self.changes.until(lambda: self.is_ending)
        await self._bring_to_an_end()
        self._ship_output()
        await self._report()
        await self.changes.until(lambda: self._is_over)
        self.node.vacate(task)
        await self.changes.until(lambda: self.is_told_to_stop)
        if self._pod and self._pod.is_being_deleted:
            await self._remove_pod()
            await self.node.host.stopped(task.id, task.attempt)
            await self._await_output()
        else:  # its log is still there, and a later copy needs it if this one is killed
            await self.node.host.stopped(task.id, task.attempt)
            await self._await_output()
            await self._remove_pod()
        if self._pod and not self._has_let_go:  # a request that had timed out has made it after all
            await self._bring_to_an_end()
            await self.changes.until(lambda: self._is_over)
            await self._remove_pod()
        # Until then the watch may show its pod, which must not be taken for a new one.
        await self.changes.until(lambda: self._is_removed or not self._is_watched)

    def cancel_output(self) -> None:
        if self._shipping:
            self._shipping.cancel()

    async def _begin(self) -> None:
        """Returns once its command has started, or it is ending."""
        host = self.node.host
        if not self.may_have_pod:
            await host.may_start(self.task)
        if self.is_ending:
            return
        refusals = Refusals(self._api, self.name.namespace)
        seconds = self._shared.settings.start_seconds
        give_up_at = asyncio.get_running_loop().time() + seconds
        with host.preparing(self.task):
            if not self.may_have_pod:
                await self._try_to_launch(refusals, give_up_at)
            has_begun = await self._await_start(give_up_at)
        if not has_begun:
            cause = refusals.latest if refusals.latest and not self._pod else endings.why_not_started(self._pod)
            self._settle(AttemptOutcome.of_host_fault(f"its pod had not started after {seconds:g} s: {cause}"))

    async def _try_to_launch(self, refusals: Refusals, give_up_at: float) -> None:
        try:
            async with asyncio.timeout_at(give_up_at) as deadline:
                with self._interrupted_by(deadline):
                    await self._launch(refusals)
        except CannotLaunchError as error:
            self._settle(AttemptOutcome({"error": str(error)}))
        except HostFaultError as error:
            self._settle(AttemptOutcome.of_host_fault(str(error)))
        except TimeoutError:
            pass  # it is ending, or `_await_start` gives up too

    async def _await_start(self, give_up_at: float) -> bool:
        """False if its time has run out. In an outage its pod may be running unseen, so the wait goes on."""
        seconds = give_up_at - asyncio.get_running_loop().time()
        while not await self.changes.until(lambda: self._has_run or self.is_ending, seconds):
            if self._shared.election.is_current or not self.may_have_pod:
                return False
            seconds = _OUTAGE_LOOK_SECONDS
        return True

    @contextlib.contextmanager
    def _interrupted_by(self, deadline: asyncio.Timeout | None) -> Iterator[None]:
        """If the attempt comes to be ending meanwhile, this deadline is brought forward to that moment."""
        outer = self._interruption
        self._interruption = deadline
        try:
            yield
        finally:
            self._interruption = outer

    async def _launch(self, refusals: Refusals) -> None:
        meta = read_meta(self.task)
        check_runnable(self.task, meta)
        self._record = record = await self._make_record(meta, refusals)
        task = await self._shared.gangs.with_meeting_place(self.task)
        await self._await_room()
        self.node.occupy(self.task)
        while not (self._pod or self.is_ending):
            try:
                if await self._create(task, meta, record):
                    return
                await asyncio.sleep(_LEASE_LOOK_SECONDS)
            except ApiError as error:
                if error.reason == "AlreadyExists" or self.is_ending:  # the answer to an earlier request was lost
                    return
                await refusals.wait_out(error)

    async def _make_record(self, meta: Meta, refusals: Refusals) -> Record:
        record = Record.of(self.task, meta.output_bytes(self._shared.settings.output_bytes))
        record.marks_its_start = log_start.is_for_a_shell(meta.words)
        while meta.secrets and not record.secrets:
            try:
                values = await secrets.read(self._api, self.name.namespace)
            except ApiError as error:
                await refusals.wait_out(error)
            else:
                record.secrets = secrets.keys_of(self.task, meta.secrets, values, self.name.namespace)
                record.secrets_checksum = secrets.checksum(record.secrets, values)
        return record

    async def _await_room(self) -> None:
        node = self.node
        while node.stops_are_in_the_way_of(self.task) or not node.has_room_for_a_pod:
            await node.room_changes.until(lambda: not node.stops_are_in_the_way_of(self.task))
            if not await node.room_changes.until(lambda: node.has_room_for_a_pod, _FULL_NODE_SECONDS):
                raise HostFaultError("its node has as many pods as it may")

    async def _create(self, task: TaskAssigned, meta: Meta, record: Record) -> bool:
        """False if this copy may not just now. A stop waits for the answer, or the pod could come after it."""
        async with self._api.turn():
            if self._shared.is_leaving or self.is_ending or not self._shared.election.is_held:
                return False
            pod = self._shared.builder.build(task, meta, record, Site(self.node.name, self.node.taints))
            self.may_have_pod = True
            with self._interrupted_by(None):
                await self._api.send("POST", pods_path(self.name.namespace), pod)
        return True

    async def _bring_to_an_end(self) -> None:
        """Delete a pod that could still run. Then wait for it, so that a retry does not run beside it."""
        if self.may_have_pod and self._pod is None:
            await self._look_for_pod()
        if self._pod and not (self._is_over or self._pod.is_being_deleted):
            await self._delete_pod(self._pod)
        await self.changes.until(lambda: self._is_over, grace_of(self.task) + _KILL_SECONDS)
        self._can_print = False
        self._settle(AttemptOutcome({}, stopped=True))

    async def _look_for_pod(self) -> None:
        """The watch may be behind. A list needs no right but the watch's own."""
        query = {"fieldSelector": f"metadata.name={self.name.name}"}
        answer = await self._api.insist("GET", pods_path(self.name.namespace), query=query)
        for pod in msgspec.json.decode(answer or b"{}", type=_Pods).items or ():
            if self._pod is None and self._shared.names.record_on(pod):
                self.see(pod)

    async def _report(self) -> None:
        outcome = self._outcome
        assert outcome
        task = self.task
        if outcome.stopped and self.is_told_to_stop:
            logger.info("stopped", id=task.id, attempt=task.attempt, pod=str(self.name))
            return
        logger.info("ended", id=task.id, attempt=task.attempt, pod=str(self.name), **outcome.result)
        host = self.node.host
        await host.finish(task.id, task.attempt, outcome.result, failed=outcome.failed, host_fault=outcome.host_fault)

    async def _remove_pod(self) -> None:
        pod = self._pod
        if pod is None or self._is_removed:
            return
        self._has_let_go = True
        # In this order, since a later copy would take a pod that is being deleted for one that was cut short.
        patch = {"metadata": {"uid": pod.metadata.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        await self._api.insist("PATCH", self.name.path, patch, unless=NOT_THAT_POD)
        if not pod.is_deleted:
            await self._delete_pod(pod, gracePeriodSeconds=0)  # nothing runs there any more

    async def _delete_pod(self, pod: Pod, **options: int) -> None:
        body = {"preconditions": {"uid": pod.metadata.uid}, **options}
        is_gone = await self._api.insist("DELETE", self.name.path, body, unless=NOT_THAT_POD) is None
        if is_gone and not self._is_watched:
            self.see_removal()

    # Its output

    @property
    def _has_run(self) -> bool:
        return self._pod is not None and endings.has_run(self._pod)

    def _ship_output(self) -> None:
        logs = self._shared.logs
        if self._shipping is None and self._pod and self._record and self._has_run:
            self._shipping = asyncio.create_task(PodOutput(logs, self, self._record, self._pod).ship())
        elif self._shipping is None and not self._can_print:
            logs.shipper.skip(self.task)

    async def _await_output(self) -> None:
        if self._shipping:
            await self._shipping

    # Its state

    @property
    def _is_over(self) -> bool:
        """Whether nothing of it can be running."""
        pod = self._pod
        return pod is None or pod.is_terminal or pod.is_deleted or self._is_removed or self._has_lost_its_node

    def _settle(self, outcome: AttemptOutcome) -> None:
        self._outcome = self._outcome or outcome
        self._note_ending()

    def _note_ending(self) -> None:
        self.node.note_stopping(self.task)
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)
        self.changes.announce()
