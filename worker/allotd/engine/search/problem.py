"""What one search is asked: its tasks, sorted into kinds, and the effort that it may spend.

Effort is counted in looks. The counts follow from the state alone: never from the number of slots, the order of codes
or columns, or what a cache holds.

A search has three limits. Past its allowance it only finishes the pass that it has begun. Well past that it hurries:
it packs tightly, by hard rules alone. At the last limit it stops.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
from msgspec import Struct

from allotd.engine.fit.finder import Finder
from allotd.engine.steps import COMPARE_KINDS, GO_THROUGH, LOOKS_PER_STEP, SKIM, Looks
from allotd.kernels.rows import EXCLUSIVE, SPARE, Ints
from allotd.kernels.search.fill import NOWHERE
from allotd.messages.commands import Request, Rule
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey, binds_outsiders, rules_of, traits
from allotd.state.work import Task

SEARCH_STEPS = 5_000  # the usual allowance
_STEPS_FOR_EACH_TASK = 2  # are added to it, because a large job pays so much just to try its tasks out
_STEPS_TO_HURRY = 50_000  # past the allowance
MOST_STEPS_OVER = 200_000

FEW_PAIRS = 2_000  # of a task and a host: to look at each of so few costs less than to be clever
EXACT_TASKS = 8  # so many tasks on so many hosts are searched to the end, whatever the allowance
EXACT_HOSTS = 8
_FILTERS_KEPT = 64  # with more, each may have to be made again whenever it is used
_PASSES_FOR_A_FILTER = 4  # besides one for each label to match

_LIKENESS = attrgetter("shape", "job", "displaced")
_LAST_HOST = attrgetter("last_host")

Rules = dict[RuleKey, Rule]


class Kind(Struct, eq=False):
    """Tasks that could swap places."""

    sample: Task
    tasks: list[int]  # indexes into the problem's
    ask: Ints
    fences: int
    rules: Rules  # none, where the fences leave rules out
    access: Hashable  # equal for kinds that the filter and the fences treat alike
    reads_load: bool  # a plug-in must be asked at each placement
    excludes: bool  # whether any of its rules could be one of exclusivity
    closed: Mask | None  # hosts that it must keep off, besides those that the filter and the fences give

    def affinities(self, *, soft: bool) -> list[RuleKey]:
        """Its soft affinity rules, or its hard ones."""
        return [key for key, rule in self.rules.items() if traits(rule).gathers and rule.soft == soft]


def count_tasks(kinds: Sequence[Kind]) -> int:
    return sum(len(kind.tasks) for kind in kinds)


class Problem:
    def __init__(
        self,
        finder: Finder,
        tasks: Sequence[Task],
        fences: int,
        homes: Mapping[str, int] | None,
        steps: int,
        closed: Mapping[Task, Mask] | None = None,
    ) -> None:
        self.finder = finder
        self.pool = finder.pool
        self.tasks = tasks
        self.closed = closed or {}
        self.hosts = len(self.pool.hosts.by_id)
        self.kinds = self._sort_into_kinds(fences)
        self.homes = self._find_homes(homes)
        self.allowance = (steps + _STEPS_FOR_EACH_TASK * len(tasks)) * LOOKS_PER_STEP
        # One pass over many kinds and hosts may use all that up, and an easy job must not wait for good because of it.
        self.retries_owed = 1 if steps >= SEARCH_STEPS else 0  # descents that it gets even past its allowance
        self.has_tried_best_host = False  # and found that its domain will not do
        self.looks = 0
        self.spend(GO_THROUGH, len(tasks))
        self.spend(COMPARE_KINDS, len(self.kinds))
        self._has_many_filters = len(self.kinds) > _FILTERS_KEPT and _count_filters(self.kinds) > _FILTERS_KEPT

    def spend(self, price: Looks, items: int = 0, *, times: int = 1) -> None:
        self.looks += times * (price.fixed + int(price.each * items))

    def spend_on_filter(self, request: Request) -> None:
        """A filter is free, unless the tasks have more of them than the finder is sure to keep."""
        if self._has_many_filters:
            passes = _PASSES_FOR_A_FILTER + len(request.require) + len(request.prefer)
            self.spend(SKIM, passes * self.hosts)

    @property
    def steps(self) -> int:
        """What has been spent, rounded up."""
        return -(-self.looks // LOOKS_PER_STEP)

    @property
    def looks_left(self) -> int:
        return self.allowance - self.looks

    @property
    def looks_to_hurry(self) -> int:
        return self.allowance + _STEPS_TO_HURRY * LOOKS_PER_STEP - self.looks

    @property
    def looks_to_stop(self) -> int:
        return self.allowance + MOST_STEPS_OVER * LOOKS_PER_STEP - self.looks

    def slots_in(self, level: str, code: int) -> Ints:
        """The hosts of one domain, in a new array."""
        slots: Ints = (self.pool.hosts.label(level).codes == code).nonzero()[0]
        return slots

    def count_domains(self, level: str) -> int:
        """How many values the label has in the pool. The fewer, the wider its domains are."""
        return len(self.pool.hosts.label(level).code_of)

    def wants_what_no_host_has(self) -> bool:
        """Whether a task asks for a resource that no host lists. Ask this first, since that may have no column."""
        listed = self.pool.hosts.totals
        for kind in self.kinds:
            for name, _ in kind.sample.shape.request.resources:
                if name not in listed:
                    return True
        return False

    def _sort_into_kinds(self, fences: int) -> list[Kind]:
        """The kinds, those that are the hardest to place first."""
        known: dict[Hashable, Kind] = {}
        first = 0
        may_differ_in_hosts = self.closed or self.pool.table.rare.failures
        for (_, job, *_), run in groupby(self.tasks, self._likeness if may_differ_in_hosts else _LIKENESS):
            end = first + len(list(run))
            if job:
                self._kind_of(self.tasks[first], fences, known).tasks.extend(range(first, end))
            else:  # tasks that have no job may differ in their groups, terms and rules
                for index in range(first, end):
                    self._kind_of(self.tasks[index], fences, known).tasks.append(index)
            first = end
        kinds = list(known.values())
        return self._heaviest_first(kinds) if len(kinds) > 1 else kinds

    def _likeness(self, task: Task) -> tuple[object, ...]:
        return *_LIKENESS(task), id(self.closed.get(task)), task.unsuited_hosts

    def _kind_of(self, task: Task, fences: int, known: dict[Hashable, Kind]) -> Kind:
        """The task's kind, which is added to `known` if it is new."""
        finder = self.finder
        shape = task.shape
        request = shape.request
        has_plugins = finder.plugins.are_any
        own_fences = fences & ~SPARE if task.displaced else fences
        rules = rules_of(task) if shape.rules and fences & EXCLUSIVE else {}
        exclusive_keys = tuple([key for key in rules if traits(key).excludes])
        read_by_filter = request if has_plugins else (request.require, request.tolerate)
        closed = self.closed.get(task)
        closed_hosts = None if closed is None else np.packbits(closed).tobytes()
        access = read_by_filter, task.group.path, finder.eligibility(task), own_fences, exclusive_keys, closed_hosts
        identity = request, access, task.terms.strategy, *rules
        kind = known.get(identity)
        if kind is None:
            reads_load = bool(has_plugins and fences and finder.filter(task).reads_load)
            ask = self.pool.room.ask(shape)
            kind = Kind(task, [], ask, own_fences, rules, access, reads_load, bool(exclusive_keys), closed)
            known[identity] = kind
        return kind

    def _heaviest_first(self, kinds: list[Kind]) -> list[Kind]:
        """Exclusive kinds come first, since they need untouched domains, and then those that ask for the most.

        A resource weighs the more, the more of the pool's the tasks want. Ties keep the order of the tasks.
        """
        totals = self.pool.hosts.totals
        wanted: dict[str, int] = {}
        for kind in kinds:
            for name, amount in kind.sample.shape.request.resources:
                wanted[name] = wanted.get(name, 0) + amount * len(kind.tasks)

        def lightness(kind: Kind) -> tuple[bool, float]:
            is_exclusive = kind.excludes and any(map(binds_outsiders, kind.rules.values()))
            resources = kind.sample.shape.request.resources
            weight = sum([amount * wanted[name] / max(totals[name], 1) ** 2 for name, amount in resources])
            return not is_exclusive, -weight

        return sorted(kinds, key=lightness)

    def _find_homes(self, given: Mapping[str, int] | None) -> dict[int, int]:
        """The slot that each task would rather have, for those that have one."""
        homes: dict[int, int] = {}
        if not given and not any(map(_LAST_HOST, self.tasks)):
            return homes
        by_id = self.pool.hosts.by_id
        for index, task in enumerate(self.tasks):
            slot = given.get(task.id) if given else None
            if slot is None:
                last_host = by_id.get(task.last_host or "")
                slot = last_host.slot if last_host else NOWHERE
            if slot != NOWHERE:
                homes[index] = slot
        return homes


def _count_filters(kinds: list[Kind]) -> int:
    requests = (kind.sample.shape.request for kind in kinds)
    return len({(request.require, request.prefer, request.tolerate) for request in requests})
