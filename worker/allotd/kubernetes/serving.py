"""The whole process: check the cluster, then stand by and lead in turn, until it is told to stop."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from allotd.agent.meta import Meta
from allotd.agent.shipping import OUTPUT_CLIENT_ID, Shipper
from allotd.client.writer import MessageWriter
from allotd.connection import CannotRunError, Connection
from allotd.executor import FleetExecutor
from allotd.kubernetes.api import BAD_REQUEST, INVALID, UNAUTHORIZED, Api, ApiError, Backoff, UntrustedServerError
from allotd.kubernetes.attempt import Shared
from allotd.kubernetes.controller import NODES_PATH, PODS_PATH, Controller
from allotd.kubernetes.election import DeposedError, Election
from allotd.kubernetes.gangs import Gangs
from allotd.kubernetes.login import Login
from allotd.kubernetes.naming import Names, Record, pods_path
from allotd.kubernetes.nodes import NodeHost
from allotd.kubernetes.output import Logs
from allotd.kubernetes.pods import PodBuilder, Site
from allotd.kubernetes.refusals import lacks_namespace_or_rights
from allotd.kubernetes.settings import Settings
from allotd.logs import logger
from allotd.messages.events import TaskAssigned


async def serve(connection: Connection, login: Login, settings: Settings, told_to_stop: asyncio.Event) -> None:
    async with Api(login) as api, MessageWriter(connection, OUTPUT_CLIENT_ID) as output:
        output.record(NodeHost("node", "host", lambda _: None).description(settings))  # refuses unsound settings
        copy = _Copy(connection, settings, api, output, told_to_stop)
        await _unless(told_to_stop, copy.check())
        while not told_to_stop.is_set():
            try:
                await copy.stand_by_and_lead()
            except DeposedError:
                logger.warning("another copy has taken over")
    logger.info("left the pool; pods that have been created run on")


class _Copy:
    def __init__(
        self, connection: Connection, settings: Settings, api: Api, output: MessageWriter, told_to_stop: asyncio.Event
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._api = api
        self._output = output
        self._told_to_stop = told_to_stop
        self._names = Names(settings.pool, settings.namespace, settings.cluster)
        self._builder = PodBuilder(settings, self._names)
        self._election = Election(api, settings.namespace, self._names.lease, settings.takeover_seconds)

    async def check(self) -> None:
        """Find what the operator has to mend now, rather than with the first task."""
        api = self._api
        selected = {"labelSelector": self._settings.selector, "limit": "1"}
        await self._check("list the nodes", lambda: api.send("GET", NODES_PATH, query=selected))
        await self._check("list the pods", lambda: api.send("GET", PODS_PATH, query={"limit": "1"}))
        await self._check(f"use a Lease in {self._settings.namespace}", self._election.read)
        await self._check(f"create pods in {self._settings.namespace}", self._try_a_pod)

    async def _check(self, doing: str, action: Callable[[], Awaitable[object]]) -> None:
        backoff = Backoff()
        while True:
            try:
                await action()
                return
            except ApiError as error:
                if not error.may_pass or error.code == UNAUTHORIZED or isinstance(error, UntrustedServerError):
                    raise CannotRunError(f"cannot {doing} at {self._api.server}: {error}") from None
                self._api.warn(f"reach {self._api.server}", error)
            await backoff.pause()

    async def _try_a_pod(self) -> None:
        task = TaskAssigned(0, 0, 0, "check", "default", "check", 1, {"cpu": 0.1, "memory": 64 << 20}, ports=(21000,))
        pod = self._builder.build(task, Meta(image="check"), Record(task, 0), Site("check"))
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            await self._api.send("POST", pods_path(self._settings.namespace), pod, query)
        except ApiError as error:
            # A quota or a policy may refuse this pod and let the tasks' through.
            is_unsound = error.code in (BAD_REQUEST, INVALID) and "denied" not in str(error)
            if is_unsound or lacks_namespace_or_rights(error) or "violates PodSecurity" in str(error):
                raise
            logger.warning("the cluster refused a trial pod, and may refuse the tasks' too", cause=str(error))

    async def stand_by_and_lead(self) -> None:
        await _unless(self._told_to_stop, self._election.win())
        if not self._told_to_stop.is_set():
            logger.info("leading", lease=self._names.lease)
            await self._lead()
        await self._election.resign()

    async def _lead(self) -> None:
        election = self._election
        name = f"kubernetes/{election.uid}"
        with self._new_buffer_directory() as directory:
            fleet = FleetExecutor(self._connection, name=name, keeps_tenants_apart=True)
            async with Shipper(self._output) as shipper, fleet:
                logs = Logs(self._api, shipper, Path(directory))
                shared = Shared(self._settings, self._names, self._api, election, self._builder, Gangs(), logs)
                controller = Controller(shared, fleet, name)

                def leave() -> None:
                    if election.is_held:
                        controller.leave()

                try:
                    await _unless(self._told_to_stop, controller.run(), before_cancelling=leave)
                finally:
                    if not shared.is_leaving:  # a successor has the same name, so leaving would speak for it too
                        fleet.abandon()

    def _new_buffer_directory(self) -> tempfile.TemporaryDirectory[str]:
        """A copy that was killed has left its own, with output that is read again anyway."""
        prefix = f"allotd-output-{self._names.owner}-"
        for old in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(old, ignore_errors=True)
        return tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)


async def _unless(
    event: asyncio.Event, work: Coroutine[Any, Any, None], before_cancelling: Callable[[], None] = lambda: None
) -> None:
    """Do the work, but cancel it if the event is set first."""
    working = asyncio.create_task(work)
    waiting = asyncio.create_task(event.wait())
    await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    if not working.done():
        before_cancelling()
        working.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await working
