"""Keeping one tenant from using up the leader's time, since each fault of the engine costs a reload of the pool."""

from dataclasses import dataclass

from allotd.logs import logger
from allotd.runtime.inputs.round_input import RoundInput
from allotd.runtime.inputs.tenants.intake import TenantIntake
from allotd.state.pool import Pool

_FIRST_PAUSE_SECONDS = 5  # after a second fault; each further one doubles it
_LONGEST_PAUSE_SECONDS = 900
_FORGIVEN_SECONDS = 3_600  # with no fault
# No pause keeps the engine from work that waits already. From so many faults on such work, more fails with it.
_FAULTS_TO_FAIL_LIKE_WORK = 3
_FAULTS_TO_FAIL_ALL_WORK = 10


@dataclass
class _Faults:
    last_at: float
    pause_seconds: int = 0
    on_waiting_work: int = 0


class TenantFaults:
    def __init__(self, intake: TenantIntake) -> None:
        self._intake = intake
        self._faults: dict[str, _Faults] = {}

    def note(self, tenant: str, round_input: RoundInput) -> None:
        """One of a tenant's messages, or its work, has been blamed for the fault of this round."""
        faults = self._faults.get(tenant)
        if faults is None or round_input.time > faults.last_at + _FORGIVEN_SECONDS:
            self._faults[tenant] = _Faults(round_input.time)
            return
        faults.last_at = round_input.time
        faults.pause_seconds = min(2 * faults.pause_seconds or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        offered = sum(count for queue, count in round_input.queues if queue.applied.tenant == tenant)
        self._intake.pause(tenant, faults.pause_seconds, offered)

    def failing_with(self, tenant: str, work_id: str, pool: Pool) -> list[str]:
        """The tenant's other waiting tasks that must fail with work that was blamed. `pool` has been loaded again."""
        if work_id not in pool.tasks and work_id not in pool.jobs:
            return []  # it came with the round
        faults = self._faults[tenant]
        faults.on_waiting_work += 1
        if faults.on_waiting_work < _FAULTS_TO_FAIL_LIKE_WORK:
            return []
        failing = [task for task in pool.waiting.values() if task.tenant == tenant and task.id != work_id]
        if faults.on_waiting_work < _FAULTS_TO_FAIL_ALL_WORK:
            shapes = {task.shape for task in pool.tasks_of(pool.work(work_id))}
            failing = [task for task in failing if task.shape in shapes]
        if failing:
            logger.error("failing more of a tenant's work with INTERNAL_ERROR", tenant=tenant, tasks=len(failing))
        return sorted(task.id for task in failing)
