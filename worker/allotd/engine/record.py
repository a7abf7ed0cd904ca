"""One round's record: the changes made to the pool, the events that tell of them, and the steps spent."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from allotd.engine import steps
from allotd.messages.events import Event
from allotd.state.apply import apply, apply_all
from allotd.state.changes import AnyChange, ManyChanges
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.work import Job, Task, Work


class TryPrices:
    """The steps that it takes to try tasks, in one round. The first of each shape pays for a look at the hosts.

    That look is a scan if more than amounts decide. New tasks that differ only in size share one, since the index of
    hosts then serves them all. Work that has waited does not, because it may well fit nowhere.
    """

    def __init__(self, pool: Pool) -> None:
        self._hosts = pool.hosts.by_id
        self._tried: set[Shape] = set()
        self._scanned: set[Hashable] = set()

    def of(self, shapes: Sequence[Shape], metas: Sequence[bytes], *, are_new: bool) -> int:
        """For tasks with these shapes and these `meta`s."""
        if not shapes:
            return 0
        hosts = len(self._hosts)
        with_rules = [shape for shape in shapes if shape.rules]
        rules = sum([len(shape.rules) for shape in with_rules])
        first_of_their_kind = [shape for shape in set(shapes) - self._tried if not shape.rules]
        if are_new:
            scanning = len(_scans_for(first_of_their_kind) - self._scanned)
        else:
            scanning = len([shape for shape in first_of_their_kind if shape.is_particular])
        skimming = len(with_rules) + len(first_of_their_kind) - scanning
        looks = skimming * steps.SKIM_HOSTS.of(hosts) + scanning * steps.SCAN_HOSTS.of(hosts)
        for_metas = sum([steps.META.of(len(meta)) for meta in metas if meta])
        return len(shapes) * steps.TRY.of() + rules * steps.RULE.of() + looks + for_metas

    def note_tried(self, shapes: Sequence[Shape]) -> None:
        untried = set(shapes) - self._tried
        if untried:
            self._tried |= untried
            self._scanned |= _scans_for(untried)


def _scans_for(shapes: Iterable[Shape]) -> set[Hashable]:
    """What tells apart the scans that they need. The index knows nothing of NUMA cells, so there any size counts."""
    scans: set[Hashable] = set()
    for shape in shapes:
        request = shape.request
        if shape.is_particular and not shape.rules:
            scans.add(shape if request.numa else (request.require, request.prefer, request.tolerate, shape.gpu))
    return scans


def attribute(pool: Pool, events: Sequence[Event], tasks: Sequence[Task]) -> None:
    """Gives each event the `tenant` and the `traceparent` of its task, which must not have left its row yet."""
    if pool.has_tenants:
        for event, task in zip(events, tasks, strict=True):
            event.tenant = task.terms.tenant
    traceparents = pool.table.rare.traceparent
    if traceparents:
        for event, task in zip(events, tasks, strict=True):
            event.traceparent = traceparents.get(task.row)


class RoundRecord:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.steps = 0
        self.earlier_steps = 0  # of all earlier stages and rounds. No decision may read it.
        self.open()

    def open(self) -> None:
        self.earlier_steps += self.steps
        self.changes: list[AnyChange | ManyChanges] = []
        self.events: list[Event] = []
        self.rejections: Counter[tuple[str, str]] = Counter()  # by group and reason
        self.steps = 0
        self.most_steps = steps.ROUND_STEPS
        self._spent_in_vain: dict[str, int] = {}  # by tenant, in this stage
        self.try_prices = TryPrices(self.pool)
        self.working_on: str | None = None  # whom to blame, should the engine throw

    def begin_stage(self) -> None:
        """Each stage of a round has the round's steps to itself, so that none is starved."""
        self.earlier_steps += self.steps
        self.steps = 0
        self._spent_in_vain.clear()
        self.pool.begin_stage()

    def apply(self, change: AnyChange) -> None:
        apply(self.pool, change)
        self.changes.append(change)

    def apply_all(self, changes: Sequence[AnyChange]) -> None:
        apply_all(self.pool, changes)
        self.changes += changes

    def stamp(self) -> tuple[int, int, float]:
        """The `seq`, `round` and `time` of the next event."""
        pool = self.pool
        pool.seq += 1
        self.steps += steps.EVENT.of(1)
        return pool.seq, pool.round, pool.time

    def publish(self, event: Event, about: Work) -> None:
        """Add an event about work, which must not have left its row yet."""
        event.tenant = about.tenant
        event.traceparent = about.traceparent
        self.events.append(event)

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

    def note_vain_try(self, work: Work, steps_before: int) -> None:
        """The steps since then have come to nothing. What takes a tenant past its part is not taken from the others."""
        tenant = work.tenant
        if tenant is not None:
            earlier = self._spent_in_vain.get(tenant, 0)
            counted = min(self.steps - steps_before, self._tenants_part - earlier)
            self._spent_in_vain[tenant] = earlier + counted
            self.steps = steps_before + counted

    def has_had_its_part(self, work: Work) -> bool:
        """Whether the work is a tenant's, whose tries in this stage have come to nothing for as long as they may."""
        tenant = work.tenant
        return tenant is not None and self._spent_in_vain.get(tenant, 0) >= self._tenants_part

    @property
    def _tenants_part(self) -> int:
        return self.most_steps // steps.TENANTS_PART

    def spend_on_tries(self, tasks: Sequence[Task], *, are_new: bool = False) -> None:
        shapes = [task.shape for task in tasks]
        self.steps += self.try_prices.of(shapes, [task.meta for task in tasks], are_new=are_new)
        self.try_prices.note_tried(shapes)

    def spend_on_retries(self, works: Sequence[Work]) -> None:
        self.spend_on_tries([work for work in works if isinstance(work, Task)])
        self.spend(steps.RETRY_GANG, sum([len(work.gang) for work in works if isinstance(work, Job)]))
