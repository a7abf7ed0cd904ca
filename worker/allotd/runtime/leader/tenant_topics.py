"""A leader's care of its tenants' topics: making them, and telling of the events that they did not take."""

import asyncio
import contextlib
import math
from collections.abc import Collection, Mapping, Sequence

from allotd.connection import TENANT_TOPICS, CannotRunError
from allotd.logs import logger
from allotd.runtime.log import LeftOut, Log, LogError, LogWriter, TenantTopic
from allotd.runtime.status import Status, TenantOutput

_MADE_TOGETHER = 40  # topics
_RETRY_SECONDS = 2
_REMAKE_SECONDS = 30  # between two tries to make a tenant's `events` again
_FIRST_EVENTS_SECONDS = 10  # that a round waits at most for the topic of a tenant's first events


class TenantTopics:
    def __init__(self, log: Log, writer: LogWriter, status: Status) -> None:
        self._log = log
        self._writer = writer
        self._status = status
        self._tenants: set[str] = set()
        self._unchecked: dict[TenantTopic, None] = {}
        status.topics_to_make = self._unchecked
        self._has_work = asyncio.Event()
        self._remade_at: dict[str, float] = {}

    def follow(self, tenants: Collection[str]) -> None:
        """Have the topics of those of the pool's tenants made that are new, or new to this leader."""
        for tenant in tenants:
            if tenant not in self._tenants:
                self._unchecked.update(dict.fromkeys(TenantTopic(tenant, kind) for kind in TENANT_TOPICS))
                self._has_work.set()
        self._tenants = set(tenants)

    async def keep_making(self) -> None:
        while True:
            await self._has_work.wait()
            try:
                await self._make_unchecked()
            except LogError as error:
                logger.warning("could not make tenants' topics yet", cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
            if not self._unchecked:
                self._has_work.clear()

    async def prepare_for_events(self, tenants: Collection[str]) -> None:
        """Make these tenants' `events` now, if their turn has not come yet."""
        if not self._unchecked:
            return
        topics = [TenantTopic(tenant, "events") for tenant in tenants]
        awaited = [topic for topic in topics if topic in self._unchecked]
        if not awaited:
            return
        with self._writer.keep_alive(), contextlib.suppress(LogError, TimeoutError):
            async with asyncio.timeout(_FIRST_EVENTS_SECONDS):
                await self._make(await self._log.absent(awaited))
        self._cross_off(awaited)  # even after a failure, so that no other round waits

    def note_commit(self, tenants: Collection[str], left_out: Mapping[str, LeftOut]) -> None:
        """`tenants` are those that had events."""
        outputs = self._status.tenant_events
        for tenant, output in outputs.items():
            if output.trouble and tenant in tenants and tenant not in left_out:
                logger.info("writing a tenant's events again", tenant=tenant)
                output.trouble = None
                output.cause = ""
        for tenant, (events, reason, cause) in left_out.items():
            output = outputs.setdefault(tenant, TenantOutput())
            if output.trouble != reason:
                logger.warning("leaving out a tenant's events, which stay in the pool's", tenant=tenant, cause=cause)
            output.left_out += events
            output.trouble = reason
            output.cause = cause
            if reason == "missing":
                self._make_again(tenant)

    def _make_again(self, tenant: str) -> None:
        now = asyncio.get_running_loop().time()
        if tenant in self._tenants and now > self._remade_at.get(tenant, -math.inf) + _REMAKE_SECONDS:
            self._remade_at[tenant] = now
            self._unchecked[TenantTopic(tenant, "events")] = None
            self._has_work.set()

    async def _make_unchecked(self) -> None:
        checking = list(self._unchecked)
        absent = await self._log.absent(checking) if checking else []
        self._cross_off(set(checking).difference(absent))
        for first in range(0, len(absent), _MADE_TOGETHER):
            some = absent[first : first + _MADE_TOGETHER]
            await self._make([topic for topic in some if topic.tenant in self._tenants])
            self._cross_off(some)

    async def _make(self, topics: Sequence[TenantTopic]) -> None:
        if not topics:
            return
        tenants = sorted({topic.tenant for topic in topics})
        try:
            await self._log.create(topics)
        except CannotRunError as error:
            advice = "have `allotd topics --create --tenant ID` run by someone who may"
            logger.warning("could not make all of tenants' topics", tenants=tenants, cause=str(error), advice=advice)
        else:
            logger.info("created tenants' topics", tenants=tenants)

    def _cross_off(self, topics: Collection[TenantTopic]) -> None:
        for topic in topics:
            self._unchecked.pop(topic, None)
