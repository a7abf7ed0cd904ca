"""One spell of leading: the round loop, and what is done between rounds.

Any error ends the term. If a round was in flight, its outcome is unknown: `status.committed` is then False, and the
pool in memory must be dropped.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from allotd.engine.plugins import Plugins
from allotd.journal.entries import Beat
from allotd.runtime import snapshots
from allotd.runtime.decider import Decider, Outcome
from allotd.runtime.intake import Intake
from allotd.runtime.log import Log, LogError
from allotd.runtime.recovery import Replica
from allotd.runtime.scribe import Scribe
from allotd.runtime.settings import BEAT_SECONDS, Settings
from allotd.runtime.status import Status
from allotd.state.pool import Pool

_MESSAGES_PER_PART = 4_000  # after a large round, more of a snapshot is written, so that it keeps up


class Term:
    def __init__(
        self,
        log: Log,
        scribe: Scribe,
        replica: Replica,
        plugins: Plugins | None,
        settings: Settings,
        status: Status,
        load: Callable[[int], Awaitable[Replica]],
    ) -> None:
        self._log, self._scribe, self._replica, self._load = log, scribe, replica, load
        self._plugins, self._settings, self._status = plugins, settings, status
        self._intake = Intake(log, replica.ledger, settings, status)
        self._snapshot: snapshots.SnapshotWriter | None = None
        self._ending = False

    async def lead(self) -> None:
        decider = Decider(self._replica, self._plugins, self._status, self._reload)
        try:
            async with self._intake as intake:
                while not (self._ending or self._scribe.writer.worn_out):
                    offer = await intake.next_offer(until=decider.next_deadline(), patience=self._leisure())
                    if offer and (outcome := await decider.run_round(offer)):
                        intake.take(offer, outcome.decided.taken)
                        await self._commit(outcome)
                    await self._keep_house(decider, load=offer.size if offer else None)
        finally:
            self._abandon_snapshot()

    def end(self) -> None:
        """Let the round in flight finish, and start no other."""
        self._ending = True
        self._intake.close()

    async def _commit(self, outcome: Outcome) -> None:
        await self._scribe.write(outcome.entry, outcome.events, outcome.payload)
        self._status.committed = True
        seconds = time.perf_counter() - outcome.started
        for hook in self._status.on_commit:
            hook(outcome.decided, seconds)

    def _leisure(self) -> float:
        """Seconds until there is housekeeping to do."""
        return 0.0 if self._snapshot else self._until_beat()

    def _until_beat(self) -> float:
        return max(0.0, self._scribe.wrote_at + BEAT_SECONDS - asyncio.get_running_loop().time())

    async def _keep_house(self, decider: Decider, load: int | None) -> None:
        """`load` is how many messages the round just run was offered."""
        if self._until_beat() < 0.001:
            await self._beat()
        if self._snapshot is None:
            if snapshots.is_due(self._replica, self._settings, idle=load is None):
                self._snapshot = snapshots.SnapshotWriter(self._log, self._scribe, self._replica, self._settings)
                decider.drop_caches()
        elif not await self._snapshot.advance(1 + (load or 0) // _MESSAGES_PER_PART):
            await self._snapshot.finish()
            self._snapshot = None
            self._status.snapshots += 1

    async def _beat(self) -> None:
        await self._scribe.write(Beat(self._settings.clock(), self._intake.attended))

    def _abandon_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot.abandon()
            self._snapshot = None

    async def _reload(self) -> None:
        """Replace a broken pool, and keep the lead meanwhile: a successor would only meet the same fault."""
        self._abandon_snapshot()
        self._replica.pool, self._status.pool = Pool(), None
        loading = asyncio.ensure_future(self._load(self._replica.ledger.position))
        try:
            while not (await asyncio.wait([loading], timeout=self._until_beat()))[0]:
                await self._beat()
        finally:
            loading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                loaded = await loading
        if loaded.ledger.leader != self._replica.ledger.leader:
            raise LogError("another worker has taken the lead")
        self._replica.pool = self._status.pool = loaded.pool
        self._status.committed = True
