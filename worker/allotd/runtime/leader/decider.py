"""The engine, as a leader runs it: under recorded conditions, and surviving its faults."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions, Decided, EngineFaultError
from allotd.journal.entries import Round
from allotd.journal.frames import encode_entry
from allotd.messages.commands import Question
from allotd.messages.events import MessageRejected
from allotd.runtime.inputs.round_input import RoundInput
from allotd.runtime.inputs.tenants.intake import TenantIntake
from allotd.runtime.leader.fault_log import FaultLog
from allotd.runtime.leader.publishing import Publication, publication
from allotd.runtime.leader.quarantine import Quarantine
from allotd.runtime.leader.tenant_faults import TenantFaults
from allotd.runtime.log import LogWriter
from allotd.runtime.status import Status

_CLOCK_NOISE_SECONDS = 0.01
_HELD_BACK_SECONDS = 0.2


class DecidedRound(NamedTuple):
    """A round that has changed the pool in memory, ready to be committed."""

    decided: Decided
    publication: Publication
    entry: Round
    payload: bytes
    started: float  # by `time.perf_counter`
    questions: list[tuple[str, Question]]  # each after its tenant


class Decider:
    def __init__(
        self,
        engine: Engine,
        status: Status,
        reload: Callable[[], Awaitable[Engine]],
        writer: LogWriter,
        tenants: TenantIntake,
    ) -> None:
        self._engine = engine
        self._status = status
        self._reload = reload
        self._writer = writer
        self._tenants = tenants
        self._quarantine = Quarantine(TenantFaults(tenants))
        self._fault_log = FaultLog()
        self._fresh = True
        self._held_back_until = 0.0
        self._owed = True  # a round that places: the last leader's, or the last round, may have left work that fits

    def next_deadline(self) -> float | None:
        """When the next round is due if no message comes, in round time."""
        if self._owed or self._quarantine.wants_round:
            return self._quarantine.resting_until
        if self._engine.busy:
            return max(self._quarantine.resting_until, self._held_back_until)
        return self._engine.next_deadline()

    def drop_caches(self) -> None:
        """Replay may start here, so the next round must not depend on anything but the pool."""
        self._fresh = True

    async def run_round(self, round_input: RoundInput) -> DecidedRound | None:
        """None if the engine failed. The pool has then been loaded again, and no message has been read."""
        round_input = self._quarantine.narrow(round_input)
        now, conditions = self._conditions(round_input)
        self._status.committed = False
        interpreted = self._status.compiling
        try:
            with self._writer.keep_alive():
                outcome = self._decide(round_input, now, conditions)
        except EngineFaultError as fault:
            if isinstance(fault.__cause__, MemoryError):
                raise fault.__cause__ from None  # no message is to blame for that
            self._status.faults += 1
            self._fault_log.of_engine(fault)
            if not interpreted:  # else it is tried again on compiled kernels, before anything is blamed
                self._quarantine.blame(fault, round_input, conditions, self._engine.pool)
        else:
            self._fresh = False
            self._owed = not conditions.place
            # A time limit is held back while a finish may be unread, and would call for empty rounds without pause.
            is_behind = conditions.lag or conditions.hosts_lag
            in_vain = is_behind and not (outcome.decided.taken or outcome.decided.delta.recorded)
            self._held_back_until = now + _HELD_BACK_SECONDS if in_vain else 0.0
            self._fault_log.of_plugins(outcome.decided.plugin_faults, now)
            self._quarantine.passed(outcome.decided.taken)
            return outcome
        del self._engine  # so that two pools are never in memory at once
        self._engine = await self._reload()
        self._quarantine.note_reloaded(self._engine.pool)
        self._fresh = self._owed = True
        return None

    def _conditions(self, round_input: RoundInput) -> tuple[float, Conditions]:
        pool = self._engine.pool
        quarantine = self._quarantine
        # Whole milliseconds keep events short. Rounding up reaches a deadline that the clock has reached.
        now = max(math.ceil(round_input.time * 1000), round(pool.time * 1000) + 1) / 1000
        absent = round(now - pool.time - round_input.attended, 3) if pool.round else 0.0
        return now, Conditions(
            place=round_input.caught_up and round_input.time >= quarantine.resting_until,
            absent=absent if absent > _CLOCK_NOISE_SECONDS else 0.0,
            fresh=self._fresh,
            condemned=quarantine.condemned,
            lag=_lag(round_input.unread_since, now),
            hosts_lag=_lag(round_input.hosts_unread_since, now),
            tenant_lags=self._tenant_lags(now),
        )

    def _tenant_lags(self, now: float) -> dict[str, float]:
        """Only of the tenants with work at its time limit, since nothing else turns on them."""
        pool = self._engine.pool
        first_limit = pool.table.first_limit() if pool.tenants else None
        if first_limit is None or first_limit > now:
            return {}
        tenants = {task.tenant for task in pool.table.at(pool.table.over_their_limits(now))}
        return {tenant: _lag(self._tenants.unread_since(tenant), now) for tenant in sorted(filter(None, tenants))}

    def _decide(self, round_input: RoundInput, now: float, conditions: Conditions) -> DecidedRound:
        started = time.perf_counter()
        decided = self._engine.run_round(round_input.batches(), now, conditions, bounded=True)
        try:
            published = publication(decided.events, self._writer.order_partitions)
            cursors = round_input.cursors(decided.taken)
            messages = round_input.messages(decided.taken, decided.events if MessageRejected in decided.kinds else ())
            questions = round_input.questions(decided.taken)
            entry = Round(now, decided.delta, cursors, [], conditions, published.checksum, messages)
            return DecidedRound(decided, published, entry, encode_entry(entry), started, questions)
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.EncodeError) as error:
            # What cannot be written would fail every successor in the same way.
            raise EngineFaultError(None, None) from error


def _lag(unread_since: float | None, now: float) -> float:
    return 0.0 if unread_since is None else round(now - unread_since, 3)
