"""One round's record: the changes made to the pool, the events that tell of them, and the effort spent.

Effort is counted in steps, each about one plain placement. A count must follow from the pool and the
round alone, never from what happens to be cached, or a replay would stop at another point.
"""

from allotd.messages.commands import Request
from allotd.messages.events import Event
from allotd.state.apply import APPLY
from allotd.state.changes import AnyChange
from allotd.state.pool import Pool
from allotd.state.work import Task

ROUND_STEPS = 20_000
JOB_STEPS = 25  # what a new job pays for its search as it is read, so that each that is read has its turn
_HOSTS_SKIMMED_PER_STEP = 10_000  # for amounts alone, which need no filter made and no device or cell scored
_HOSTS_SCANNED_PER_STEP = 2_000
_HOSTS_JUDGED_PER_STEP = 500
BYTES_PER_STEP = 1_024


class RoundRecord:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.open()

    def open(self) -> None:
        self.changes: list[AnyChange] = []
        self.events: list[Event] = []
        self.steps, self.most_steps = 0, ROUND_STEPS
        self.working_on: str | None = None  # whom to blame, should the engine throw
        self._met: set[Request] = set()

    @property
    def spent(self) -> bool:
        return self.steps >= self.most_steps

    def apply(self, change: AnyChange) -> None:
        APPLY[type(change)](self.pool, change)
        self.changes.append(change)

    def stamp(self) -> tuple[int, int, float]:
        """The `seq`, `round` and `time` of the next event."""
        pool = self.pool
        pool.seq += 1
        self.steps += 1
        return pool.seq, pool.round, pool.time

    def weigh(self, task: Task) -> int:
        """The steps that trying to place a task may take."""
        steps, shape = 1 + len(task.meta) // BYTES_PER_STEP, task.shape
        if shape.rules:
            return steps + 2 * len(shape.rules) + len(self.pool.hosts.by_id) // _HOSTS_SKIMMED_PER_STEP
        if (request := shape.request) not in self._met:
            self._met.add(request)
            particular = shape.has_seat or request.require or request.prefer or request.tolerate
            per_step = _HOSTS_SCANNED_PER_STEP if particular else _HOSTS_SKIMMED_PER_STEP
            return steps + len(self.pool.hosts.by_id) // per_step
        return steps

    def spend_scan(self) -> None:
        """Count one NumPy pass over the hosts."""
        self.steps += 3 + len(self.pool.hosts.by_id) // _HOSTS_JUDGED_PER_STEP
