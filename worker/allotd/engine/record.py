"""One round's record: the changes made to the pool, the events that tell of them, and the steps spent."""

from allotd.engine import steps
from allotd.messages.commands import Request
from allotd.messages.events import Event
from allotd.state.apply import APPLY
from allotd.state.changes import AnyChange
from allotd.state.pool import Pool
from allotd.state.work import Task


class RoundRecord:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.open()

    def open(self) -> None:
        self.changes: list[AnyChange] = []
        self.events: list[Event] = []
        self.steps, self.most_steps = 0, steps.ROUND_STEPS
        self.working_on: str | None = None  # whom to blame, should the engine throw
        self._met: set[Request] = set()

    @property
    def spent(self) -> bool:
        return self.steps >= self.most_steps

    def spend(self, price: steps.Price, items: int = 0, *, times: int = 1) -> None:
        self.steps += times * price.of(items)

    def apply(self, change: AnyChange) -> None:
        APPLY[type(change)](self.pool, change)
        self.changes.append(change)

    def stamp(self) -> tuple[int, int, float]:
        """The `seq`, `round` and `time` of the next event."""
        pool = self.pool
        pool.seq += 1
        self.spend(steps.EVENT, 1)
        return pool.seq, pool.round, pool.time

    def weigh(self, task: Task) -> int:
        """The steps that trying to place a task may take."""
        own, shape = steps.TASK.of(len(task.meta)), task.shape
        if shape.rules:
            return own + steps.RULE.of() * len(shape.rules) + steps.SKIM_HOSTS.of(len(self.pool.hosts.by_id))
        if (request := shape.request) not in self._met:
            self._met.add(request)
            particular = shape.has_seat or request.require or request.prefer or request.tolerate
            return own + (steps.SCAN_HOSTS if particular else steps.SKIM_HOSTS).of(len(self.pool.hosts.by_id))
        return own

    def spend_on_try(self, task: Task) -> None:
        self.steps += self.weigh(task)
