"""A worker's life: follow the journal, lead when nobody does, and start over after any error of the log."""

import asyncio
import contextlib
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable

from allotd.connection import CannotRunError
from allotd.engine.plugins import Plugins
from allotd.journal.entries import Resignation
from allotd.logs import logger
from allotd.runtime.inputs.attendance import watch_hosts_topic
from allotd.runtime.leader.clock import LastEntry
from allotd.runtime.leader.election import ElectionTimer
from allotd.runtime.leader.journal_writer import JournalWriter, take_the_lead
from allotd.runtime.leader.term import Term
from allotd.runtime.log import Log, LogError
from allotd.runtime.recovery import gaps
from allotd.runtime.recovery.history import History, Replica
from allotd.runtime.recovery.reading import Stored, open_entries
from allotd.runtime.settings import Settings
from allotd.runtime.status import Status

_FOLLOW_SECONDS = 0.1
_RETRY_SECONDS = (0.2, 0.7)
_REPEAT_WARNING_SECONDS = 30
_STOP_SECONDS = 10
_FAILED_TERMS, _FAILED_TERMS_SECONDS = 3, 60
_GIVE_WAY_SECONDS = 0.6


class Worker:
    """`collect` is called before a pool is loaded again, to free the one that was dropped."""

    def __init__(
        self,
        log: Log,
        settings: Settings | None = None,
        plugins: Plugins | None = None,
        collect: Callable[[], object] | None = None,
    ) -> None:
        self.status = Status()
        self._log, self._settings, self._plugins, self._collect = log, settings or Settings(), plugins, collect
        self._identity = self._settings.new_nonce()
        self._claims = itertools.count(1)
        self._election = ElectionTimer(log, self._settings)
        self._replica: Replica | None = None
        self._term: Term | None = None
        self._claiming = False
        self._warned_of_import = -math.inf
        self._failures: deque[float] = deque(maxlen=_FAILED_TERMS)
        self._stopping = asyncio.Event()

    async def run(self, warm_up: Callable[[], Awaitable[object]] | None = None) -> None:
        """Work until `stop`. Raises `CannotRunError` for what a person must put right."""
        serving = asyncio.create_task(self._serve(warm_up))
        stopping = asyncio.create_task(self._stopping.wait())
        watching = asyncio.create_task(watch_hosts_topic(self._log, self.status))
        try:
            await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
            if self._claiming:
                await asyncio.wait([serving], timeout=_STOP_SECONDS)
        finally:
            stopping.cancel()
            serving.cancel()
            watching.cancel()
            await asyncio.wait([serving, watching])
            self.status.role = "stopped"
        if not serving.cancelled():
            serving.result()

    def stop(self) -> None:
        """Finish the round in flight, and hand over."""
        self._stopping.set()
        if self._term:
            self._term.end()

    async def _serve(self, warm_up: Callable[[], Awaitable[object]] | None) -> None:
        loop = asyncio.get_running_loop()
        started, warned_at = False, None
        while not self._stopping.is_set():
            self._step()
            try:
                await self._check_topics(may_create=not started)
                if warm_up and not started:
                    await self._election.look()  # the leader's silence may as well count from now
                    await warm_up()
                started = True
                await self._stand_by()
                warned_at = None
                await self._lead()
            except LogError as error:
                if self.status.connected or warned_at is None or loop.time() - warned_at > _REPEAT_WARNING_SECONDS:
                    logger.warning("starting over from the journal", cause=str(error))
                    warned_at = loop.time()
            else:
                continue
            self._start_over()
            await asyncio.sleep(self._settings.chance.uniform(*_RETRY_SECONDS))

    async def _check_topics(self, *, may_create: bool) -> None:
        if self._replica and await self._log.missing() == ["snapshots"]:
            # To exit would be to lose what may now be the only copy of the state.
            name = self._log.name("snapshots")
            raise LogError(f"{name} no longer exists: keep this worker running, and run `allotd topics --create`")
        await gaps.ensure_topics(self._log, may_create=may_create)
        await self._log.check_settings()

    def _start_over(self) -> None:
        self._election.start_again()
        self.status.role, self.status.connected = "starting", False
        self.status.troubled_at = asyncio.get_running_loop().time()
        if not self.status.committed:
            self._drop_replica()

    def _drop_replica(self) -> None:
        self._replica = self.status.pool = None
        self.status.committed = True

    async def _stand_by(self) -> None:
        """Follow the journal until nobody leads."""
        journal = await gaps.check_journal(self._log, self._replica.journal.position if self._replica else 0)
        if self._replica and self._replica.journal.position < journal.start:
            self._drop_replica()  # it fell behind the trimming
        replica = self._replica = self._replica or await self._load()
        self.status.pool, summary = replica.pool, replica.journal
        async with open_entries(self._log, "journal", summary.position) as reader:
            while True:
                end = await self._election.look()
                if end < summary.position:
                    await gaps.check_journal(self._log, summary.position)
                async for stored in reader.entries(end):
                    self._follow(replica, stored)
                    self._step(stored.end, end)
                self._step()
                self.status.heard = self.status.progress
                self.status.connected = True
                self.status.leader = summary.leader.worker if summary.leader and not summary.resigned else None
                if replica.awaits_import:
                    self._wait_for_import()
                elif self._election.is_due(replica, self._identity):
                    return
                elif self.status.role != "standby" and not self.status.compiling:
                    self.status.role = "standby"
                    logger.info("standing by", leader=self.status.leader, round=replica.pool.round)
                await asyncio.sleep(_FOLLOW_SECONDS)

    def _wait_for_import(self) -> None:
        """To lead an empty pool would be to have every executor stop what it runs."""
        self.status.role = "starting"
        now = asyncio.get_running_loop().time()
        if now - self._warned_of_import > _REPEAT_WARNING_SECONDS:
            self._warned_of_import = now
            advice = "if it was interrupted, run `allotd import` again; to start empty, delete the pool's topics"
            logger.warning("waiting for an import that has not finished", advice=advice)

    def _follow(self, replica: Replica, stored: Stored) -> None:
        replica.apply(stored)
        self.status.pool = replica.pool  # an import replaces it
        self.status.heard = asyncio.get_running_loop().time()

    async def _lead(self) -> None:
        assert self._replica
        replica, nonce = self._replica, f"{self._identity}-{next(self._claims)}"
        versions = dict(self._plugins.versions) if self._plugins else None
        last = LastEntry(replica.journal.heard, replica.journal.position)
        self._claiming = True
        try:
            async with take_the_lead(self._log, replica, self._settings, nonce, versions) as journal:
                if replica.awaits_import:
                    return  # it began just before this barrier
                try:
                    await gaps.refuse_gaps(self._log, replica.journal, replica.pool.seq)
                    await self._run_term(journal, replica, last)
                except CannotRunError:
                    await self._resign(journal)
                    raise
                except LogError:
                    self.status.role = "starting"
                    if self._fails_too_often():
                        await self._resign(journal)
                        await asyncio.sleep(_GIVE_WAY_SECONDS)
                    raise
                if self._stopping.is_set():
                    await self._resign(journal)
        finally:
            if self._term:
                self._election.uncommitted = self._term.uncommitted
            self._claiming, self._term = False, None

    async def _run_term(self, journal: JournalWriter, replica: Replica, last: LastEntry) -> None:
        if listed := replica.journal.snapshots:
            replica.needs_snapshot |= (await self._log.spans(["snapshots"]))["snapshots", 0].end < listed[-1].end
        if self._stopping.is_set():
            return
        self._term = Term(self._log, journal, replica, self._plugins, self._settings, self.status, self._load, last)
        self.status.role, self.status.leader = "leader", self._settings.name
        self.status.terms += 1
        self.status.heard = journal.wrote_at
        logger.info("leading", round=replica.pool.round, seq=replica.pool.seq)
        await self._term.lead()

    def _fails_too_often(self) -> bool:
        """A worker that can write but not read would otherwise keep the lead for ever, by taking it again."""
        self._failures.append(asyncio.get_running_loop().time())
        if len(self._failures) < _FAILED_TERMS:
            return False
        return self._failures[-1] - self._failures[0] < _FAILED_TERMS_SECONDS

    async def _resign(self, journal: JournalWriter) -> None:
        with contextlib.suppress(LogError):  # a standby will notice the silence
            await journal.write(Resignation(self._term.clock.now() if self._term else self._settings.clock()))
            logger.info("resigned")

    async def _load(self, at_least: int = 0) -> Replica:
        if self._collect:
            self._collect()
        history = await History.open(self._log, at_least)
        return await history.state(progress=self._step)

    def _step(self, done: int = 0, total: int = 0) -> None:
        self.status.progress = asyncio.get_running_loop().time()
        self.status.journal_lag = total - done
