"""Narrowing a fault of the engine down to the one message or piece of work that sets it off."""

from dataclasses import replace

from allotd.connection import CannotRunError
from allotd.engine.rounds import Conditions, EngineFaultError
from allotd.logs import logger
from allotd.messages.commands import Rejection
from allotd.messages.decode import readable_id
from allotd.messages.tenancy import pool_id
from allotd.runtime.inputs.round_input import RoundInput
from allotd.runtime.leader.tenant_faults import TenantFaults
from allotd.state.pool import Pool

_REST_SECONDS = 30
_VERDICT = "allotd failed on this message; the fault is in its log"


class Quarantine:
    """A fault that names its cause costs one reload. One that does not costs a reload for each halving of the round."""

    def __init__(self, tenant_faults: TenantFaults) -> None:
        self.condemned: tuple[str, ...] = ()
        self.resting_until = 0.0  # with nothing to blame, only messages apply for a while: one may remove the cause
        self._limit: int | None = None
        self._suspects = 0  # messages to get past before the limit is lifted
        self._sound_when_empty = False
        self._tenant_faults = tenant_faults
        self._blamed_work: tuple[str, str] | None = None  # a tenant and its work, until the pool is loaded again

    @property
    def wants_round(self) -> bool:
        return bool(self.condemned) or self._limit == 0

    def narrow(self, round_input: RoundInput) -> RoundInput:
        if self._limit is None or self._limit >= round_input.size:
            return round_input
        return replace(round_input, queues=list(round_input.first(self._limit)))

    def passed(self, taken: int) -> None:
        self.condemned = ()
        self._sound_when_empty = self._limit == 0
        self._suspects -= taken
        if self._limit is not None:
            self._limit = max(1, self._limit) if self._suspects > 0 else None

    def blame(self, fault: EngineFaultError, round_input: RoundInput, conditions: Conditions, broken: Pool) -> None:
        """Change what the next round is given, so that it gets further."""
        if fault.message_index is not None and self._reject(round_input, fault.message_index):
            return
        if fault.work_id is not None and fault.work_id not in self.condemned:
            logger.error("failing work with INTERNAL_ERROR", id=fault.work_id)
            self.condemned += (fault.work_id,)
            work = broken.tasks.get(fault.work_id) or broken.jobs.get(fault.work_id)
            if work is not None and work.tenant is not None:
                self._tenant_faults.note(work.tenant, round_input)
                self._blamed_work = (work.tenant, work.id)
        elif round_input.size > 1 or (round_input.size == 1 and not self._sound_when_empty):
            self._limit = round_input.size // 2
            self._suspects = round_input.size
        elif round_input.size == 1 and self._reject(round_input, 0):
            self._limit = None
        elif conditions.place:
            logger.error("no message or work is to blame: placing nothing for a while", seconds=_REST_SECONDS)
            self.condemned = ()
            self._limit = None
            self.resting_until = round_input.time + _REST_SECONDS
        else:
            raise CannotRunError("the engine fails even in a round that does nothing; its fault is in the log above")

    def note_reloaded(self, pool: Pool) -> None:
        if self._blamed_work:
            self.condemned += tuple(self._tenant_faults.failing_with(*self._blamed_work, pool))
            self._blamed_work = None

    def _reject(self, round_input: RoundInput, index: int) -> bool:
        """Put a verdict in a queued message's place. False if that has been tried."""
        queue, at = round_input.locate(index)
        command = queue.commands[at]
        if isinstance(command, Rejection) and command.reason == "INTERNAL_ERROR":
            return False
        tenant = queue.applied.tenant
        id = readable_id(queue.value(at))
        queue.commands[at] = Rejection("INTERNAL_ERROR", _VERDICT, id and pool_id(tenant, id))
        source = {"topic": queue.origin, "partition": queue.applied.partition, "offset": queue.offsets[at]}
        logger.error("rejecting a message with INTERNAL_ERROR", **source)
        if tenant is not None:
            self._tenant_faults.note(tenant, round_input)
        return True
