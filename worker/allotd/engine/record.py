"""One round's record: the changes made to the pool, the events that tell of them, and the steps spent."""

from collections.abc import Sequence

from allotd.engine import steps
from allotd.messages.events import Event
from allotd.state.apply import apply, apply_all
from allotd.state.changes import AnyChange
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.work import Job, Task, Work


class TryPrices(dict[Shape, int]):
    """The steps that it takes to try a task of each shape, in one round. Looking one up counts as a try."""

    def __init__(self, pool: Pool) -> None:
        self._hosts = pool.hosts.by_id

    def __missing__(self, shape: Shape) -> int:
        hosts = len(self._hosts)
        if shape.rules:
            self[shape] = steps.TRY.of() + len(shape.rules) * steps.RULE.of() + steps.SKIM_HOSTS.of(hosts)
            return self[shape]
        request = shape.request
        is_particular = shape.has_seat or request.require or request.prefer or request.tolerate
        first_look = steps.SCAN_HOSTS if is_particular else steps.SKIM_HOSTS
        self[shape] = steps.TRY.of()
        return self[shape] + first_look.of(hosts)


class RoundRecord:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.open()

    def open(self) -> None:
        self.changes: list[AnyChange] = []
        self.events: list[Event] = []
        self.steps = 0
        self.most_steps = steps.ROUND_STEPS
        self.try_prices = TryPrices(self.pool)
        self.working_on: str | None = None  # whom to blame, should the engine throw

    def begin_stage(self) -> None:
        """Each stage of a round has the round's steps to itself, so that none is starved."""
        self.steps = 0
        self.pool.begin_stage()

    def apply(self, change: AnyChange) -> None:
        apply(self.pool, change)
        self.changes.append(change)

    def apply_all(self, changes: Sequence[AnyChange]) -> None:
        apply_all(self.pool, changes)
        self.changes += changes

    def stamp(self) -> tuple[int, int, float]:
        """The `seq`, `round` and `time` of the next event."""
        return self.number_events(1)[0], self.pool.round, self.pool.time

    def number_events(self, count: int) -> range:
        """The `seq` of each of the next events."""
        first = self.pool.seq + 1
        self.pool.seq += count
        self.spend(steps.EVENT, count)
        return range(first, first + count)

    @property
    def spent(self) -> bool:
        return self.steps >= self.most_steps

    def spend(self, price: steps.Price, items: int = 0, *, times: int = 1) -> None:
        self.steps += times * price.of(items)

    def spend_on_try(self, task: Task) -> None:
        self.steps += self.try_prices[task.shape] + steps.META.of(len(task.meta))

    def spend_on_retry(self, work: Work) -> None:
        if isinstance(work, Job):
            self.spend(steps.RETRY_GANG, len(work.gang))
        else:
            self.spend_on_try(work)
