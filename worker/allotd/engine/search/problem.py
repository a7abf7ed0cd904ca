"""What one search is asked: its tasks, sorted into kinds, and the work that it may spend.

Work is counted in looks, each about one glance at one host. The counts follow from the state alone: never from the
number of slots, the order of codes or columns, or what a cache holds.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from allotd.engine.fit.finder import Finder
from allotd.kernels.rows import EXCLUSIVE, SPARE, Ints
from allotd.kernels.search.fill import NOWHERE
from allotd.messages.commands import Request, Rule
from allotd.state.rules import RuleKey, binds_outsiders, rules_of, traits
from allotd.state.work import Task

SEARCH_STEPS = 5_000  # a step takes about as long as one plain placement
LOOKS_PER_STEP = 1_000
# Past its allowance a search only finishes its pass: for so many steps as usual, and then by hard rules alone.
_STEPS_TO_HURRY, MOST_STEPS_OVER = 50_000, 200_000
_FILTERS_KEPT = 64  # with more, each may have to be made again whenever it is used
FEW_PAIRS = 2_000  # of a task and a host: to look at each of so few costs less than to be clever
EXACT_TASKS = EXACT_HOSTS = 8
_LIKENESS, _LAST_HOST = attrgetter("shape", "job", "displaced"), attrgetter("last_host")


class Kind(Struct, eq=False):
    """Tasks that could swap places."""

    sample: Task
    tasks: list[int]  # indexes into the problem's
    ask: Ints
    fences: int
    rules: dict[RuleKey, Rule]  # none, where the fences leave rules out
    access: Hashable  # equal for kinds that the filter and the fences treat alike
    reads_load: bool  # a plug-in must be asked at each placement
    excludes: bool  # whether any of its rules could be one of exclusivity


class Problem:
    def __init__(
        self, finder: Finder, tasks: Sequence[Task], fences: int, homes: Mapping[str, int] | None, steps: int
    ) -> None:
        self.finder, self.pool, self.tasks = finder, finder.pool, tasks
        self.hosts = len(self.pool.hosts.by_id)
        self.looks = 30 * len(tasks)
        # A large job pays this much just to try its tasks out.
        self.allowance = (steps + 2 * len(tasks)) * LOOKS_PER_STEP
        # One pass over many kinds and hosts may use all that up, and an easy job must not wait for good because of it.
        self.retries_owed = int(steps >= SEARCH_STEPS)
        self.kinds = self._heaviest_first(self._kinds(fences))
        self._many_filters = len(self.kinds) > _FILTERS_KEPT and _count_filters(self.kinds) > _FILTERS_KEPT
        self.homes = self._homes(homes or {})
        self._last_domain: tuple[str, int, Ints] | None = None

    @property
    def steps(self) -> int:
        return -(-self.looks // LOOKS_PER_STEP)

    @property
    def looks_left(self) -> int:
        return self.allowance - self.looks

    @property
    def looks_to_hurry(self) -> int:
        return self.looks_left + _STEPS_TO_HURRY * LOOKS_PER_STEP

    @property
    def looks_to_stop(self) -> int:
        return self.looks_left + MOST_STEPS_OVER * LOOKS_PER_STEP

    def pay_for_filter(self, request: Request) -> None:
        if self._many_filters:
            self.looks += self.hosts * (4 + len(request.require) + len(request.prefer)) // 4

    def spend(self, steps: int = 0, looks: int = 0) -> None:
        self.looks += steps * LOOKS_PER_STEP + looks

    def slots_in(self, level: str, code: int) -> Ints:
        """A new array. A domain is asked for as it is chosen, and again as it is entered."""
        if not self._last_domain or self._last_domain[:2] != (level, code):
            self._last_domain = level, code, (self.pool.hosts.label(level).codes == code).nonzero()[0]
        return self._last_domain[2].copy()

    def wants_what_no_host_has(self) -> bool:
        """Whether such a resource has a column is an accident of history, so this is asked first."""
        listed = self.pool.hosts.totals
        return any(name not in listed for kind in self.kinds for name, _ in kind.sample.shape.request.resources)

    def _kinds(self, fences: int) -> list[Kind]:
        kinds: dict[Hashable, Kind] = {}
        first = 0
        for (_, job, _), run in groupby(self.tasks, _LIKENESS):
            end = first + len(list(run))
            length = end - first if job else 1
            for start in range(first, end, length):
                self._kind_of(self.tasks[start], fences, kinds).tasks.extend(range(start, start + length))
            first = end
        self.looks += 300 * len(kinds)
        return list(kinds.values())

    def _kind_of(self, task: Task, fences: int, known: dict[Hashable, Kind]) -> Kind:
        finder, request = self.finder, task.shape.request
        extended = bool(finder.plugins.constraints or finder.plugins.costs)
        own = fences & ~SPARE if task.displaced else fences
        rules = rules_of(task) if fences & EXCLUSIVE else {}
        asked = request if extended else (request.require, request.tolerate)
        insider = tuple([key for key in rules if traits(key).excludes])
        access = asked, task.group.path, finder.eligibility(task), own, insider
        identity = request, access, task.terms.strategy, *rules
        if (kind := known.get(identity)) is None:
            reads_load = bool(extended and fences and finder.filter(task).reads_load)
            ask = self.pool.room.ask(task.shape)
            kind = known[identity] = Kind(task, [], ask, own, rules, access, reads_load, bool(insider))
        return kind

    def _heaviest_first(self, kinds: list[Kind]) -> list[Kind]:
        """A resource weighs the more, the more of the pool's the tasks want. Exclusive tasks need untouched domains."""
        if len(kinds) == 1:
            return kinds
        totals, wanted = self.pool.hosts.totals, Counter[str]()
        for kind in kinds:
            for name, amount in kind.sample.shape.request.resources:
                wanted[name] += amount * len(kind.tasks)

        def lightness(kind: Kind) -> tuple[bool, float]:
            resources = kind.sample.shape.request.resources
            weight = sum(amount * wanted[name] / max(totals[name], 1) ** 2 for name, amount in resources)
            return not any(map(binds_outsiders, kind.rules.values())), -weight

        return sorted(kinds, key=lightness)

    def _homes(self, given: Mapping[str, int]) -> dict[int, int]:
        """The slot that each task would rather have, for those that have one."""
        if not (given or any(map(_LAST_HOST, self.tasks))):
            return {}
        by_id = self.pool.hosts.by_id
        homes = {index: by_id[task.last_host].slot for index, task in enumerate(self.tasks) if task.last_host in by_id}
        if given:
            homes |= {index: given[task.id] for index, task in enumerate(self.tasks) if task.id in given}
        return {index: slot for index, slot in homes.items() if slot != NOWHERE}


def _count_filters(kinds: list[Kind]) -> int:
    requests = (kind.sample.shape.request for kind in kinds)
    return len({(request.require, request.prefer, request.tolerate) for request in requests})
