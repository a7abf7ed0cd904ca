"""One spell of leading: the round loop, and what is done between rounds.

Any error ends the term. If a round was in flight, its outcome is unknown: `status.committed` is then False, and the
pool in memory must be dropped.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.journal.entries import Beat
from allotd.messages.events import MessageApplied
from allotd.runtime.inputs.intake import Intake
from allotd.runtime.leader import snapshots
from allotd.runtime.leader.clock import LastEntry, RoundClock
from allotd.runtime.leader.decider import DecidedRound, Decider
from allotd.runtime.leader.election import UncommittedRound
from allotd.runtime.leader.journal_writer import JournalWriter
from allotd.runtime.leader.tenant_topics import TenantTopics
from allotd.runtime.log import Log, LogError
from allotd.runtime.recovery.history import Replica
from allotd.runtime.settings import BEAT_SECONDS, Settings
from allotd.runtime.status import Status
from allotd.state.pool import Pool

Result = TypeVar("Result")

_QUICKLY_INDEXED = 50_000  # waiting tasks; an engine for more is made in a thread
_MESSAGES_PER_PART = 4_000  # after a large round, more of a snapshot is written, so that it keeps up
_LOOK_FOR_ORDERS_SECONDS = 5


class Term:
    def __init__(
        self,
        log: Log,
        journal: JournalWriter,
        replica: Replica,
        plugins: Plugins | None,
        settings: Settings,
        status: Status,
        load: Callable[[int], Awaitable[Replica]],
        last: LastEntry,
    ) -> None:
        self._log = log
        self._journal = journal
        self._replica = replica
        self._load = load
        self._plugins = plugins
        self._settings = settings
        self._status = status
        self.clock = RoundClock(log, replica, settings.clock)
        self.uncommitted: UncommittedRound | None = None
        self._last = last
        self._intake = Intake(log, replica.journal, settings, status, self.clock.now, last.time)
        self._snapshot: snapshots.SnapshotWriter | None = None
        self._tenant_topics = TenantTopics(log, journal.writer, status)
        self._ending = False

    async def lead(self) -> None:
        await self.clock.start(self._last)
        reload = functools.partial(self._prepare, broken=True)
        tenants = self._intake.tenants
        decider = Decider(await self._prepare(broken=False), self._status, reload, self._journal.writer, tenants)
        tenants.follow(self._replica.pool.tenants.keys())
        watching = asyncio.create_task(self._end_when_orders_change())
        self._tenant_topics.follow(self._replica.pool.tenants)
        making_topics = asyncio.create_task(self._tenant_topics.keep_making())
        try:
            async with self._intake as intake:
                while not (self._ending or self._journal.writer.worn_out):
                    round_input = await intake.next_input(
                        until=decider.next_deadline(), patience=self._until_housekeeping()
                    )
                    if round_input and (outcome := await decider.run_round(round_input)):
                        intake.take(round_input, outcome.decided.taken)
                        await self._commit(outcome)
                        del outcome  # or its events would stay in memory beside the next round's
                    if not self._journal.writer.worn_out:
                        await self._do_housekeeping(decider, load=round_input.size if round_input else None)
        finally:
            watching.cancel()
            making_topics.cancel()
            self._status.engine = None
            self._status.clock_drift = 0.0
            self._status.journal = None
            self._snapshot = None

    def end(self) -> None:
        """Let the round in flight finish, and start no other."""
        self._ending = True
        self._intake.close()

    async def _end_when_orders_change(self) -> None:
        """End the term if `orders` gains partitions or is deleted: the next term uses them, or makes it again."""
        while not self._ending:
            await asyncio.sleep(_LOOK_FOR_ORDERS_SECONDS)
            with contextlib.suppress(LogError):
                if await self._log.partitions("orders") != self._journal.writer.order_partitions:
                    self.end()

    async def _commit(self, outcome: DecidedRound) -> None:
        events, orders, tenants, _ = outcome.publication
        await self._tenant_topics.prepare_for_events(tenants)
        try:
            await self._journal.write(outcome.entry, events, outcome.payload, orders, tenants)
        except LogError:
            seconds = time.perf_counter() - outcome.started
            self.uncommitted = UncommittedRound(seconds, outcome.entry.delta.round, outcome.entry.cursors)
            raise
        self._status.committed = True
        self._status.heard = self._journal.wrote_at
        seconds = time.perf_counter() - outcome.started
        self._tenant_topics.note_commit(tenants, self._journal.writer.left_out)
        if MessageApplied in outcome.decided.kinds:
            self._tenant_topics.follow(self._replica.pool.tenants)
            self._intake.tenants.follow(self._replica.pool.tenants.keys())
        for hook in self._status.on_commit:
            hook(outcome.decided, seconds)
        for tenant, question in outcome.questions:
            for answer in self._status.on_question:
                answer(tenant, question)

    def _until_housekeeping(self) -> float:
        """Seconds until there is housekeeping to do."""
        return 0.0 if self._snapshot else self._until_beat()

    def _until_beat(self) -> float:
        return max(0.0, self._journal.wrote_at + BEAT_SECONDS - asyncio.get_running_loop().time())

    async def _do_housekeeping(self, decider: Decider, load: int | None) -> None:
        """`load` is how many messages the round just run was offered."""
        if self._until_beat() < 0.001:
            await self._beat()
        self._status.clock_drift = await self.clock.check()
        if self._snapshot is None:
            if snapshots.is_due(self._replica, self._settings, idle=load is None, is_behind=self._intake.is_behind):
                self._snapshot = snapshots.SnapshotWriter(self._log, self._journal, self._replica, self._settings)
                decider.drop_caches()
        elif not await self._snapshot.advance(1 + (load or 0) // _MESSAGES_PER_PART):
            await self._snapshot.finish(self.clock.now())
            self._snapshot = None
            self._replica.needs_snapshot = False
            self._status.snapshots += 1

    async def _beat(self) -> None:
        await self._journal.write(Beat(self.clock.now(), self._intake.attendance.seconds))
        self._status.heard = self._journal.wrote_at

    async def _prepare(self, *, broken: bool) -> Engine:
        """An engine for the pool, which is loaded again first if it is `broken`."""
        replica = self._replica
        status = self._status
        status.pool = None
        status.engine = None
        status.committed = False
        if broken:
            self._snapshot = None
            replica.pool = Pool()
            loaded = await self._beating_through(self._load(replica.journal.position))
            if loaded.journal.leader != replica.journal.leader:
                raise LogError("another worker has taken the lead")
            replica.pool = loaded.pool
            while status.compiling:
                await self._beating_through(asyncio.sleep(BEAT_SECONDS))
        if len(replica.pool.waiting) < _QUICKLY_INDEXED:
            with self._journal.writer.keep_alive():
                engine = Engine(replica.pool, self._plugins)
        else:
            engine = await self._beating_through(asyncio.to_thread(Engine, replica.pool, self._plugins))
        status.pool = replica.pool
        status.engine = engine
        status.committed = True
        status.journal = replica.journal
        return engine

    async def _beating_through(self, work: Awaitable[Result]) -> Result:
        """Keep the lead during long work: a successor would only have to do the same."""
        working = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([working], timeout=self._until_beat()))[0]:
                await self._beat()
                self._status.progress = self._journal.wrote_at
            return working.result()
        finally:
            working.cancel()
