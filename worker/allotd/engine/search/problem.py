"""What one search is asked: its tasks, sorted into kinds, and the work that it may spend.

Work is counted in looks, each about one glance at one host. The counts follow from the state alone: never from the
number of slots, the order of codes or columns, or what a cache holds.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct

from allotd.engine.finder import Finder
from allotd.kernels.rows import EXCLUSIVE, SPARE, Ints
from allotd.kernels.search_fill import NOWHERE
from allotd.messages.commands import Rule
from allotd.state.rules import RuleKey, rule_key
from allotd.state.work import Task

LOOKS_PER_STEP = 1_000
EXACT_TASKS = EXACT_HOSTS = 8


class Kind(Struct, eq=False):
    """Tasks that could swap places."""

    sample: Task
    tasks: list[int]  # indexes into the problem's
    ask: Ints
    fences: int
    rules: dict[RuleKey, Rule]  # none, where the fences leave rules out
    audience: Hashable  # equal for kinds that the filter and the fences treat alike
    reads_load: bool  # a plug-in must be asked at each placement


class Problem:
    def __init__(
        self, finder: Finder, tasks: Sequence[Task], fences: int, homes: Mapping[str, int] | None, steps: int
    ) -> None:
        self.finder, self.pool, self.tasks = finder, finder.pool, tasks
        self.hosts = len(self.pool.hosts.by_id)
        self.looks = 30 * len(tasks)
        # A large job pays this much just to try its tasks out.
        self.allowance = (steps + 2 * len(tasks)) * LOOKS_PER_STEP
        self.kinds = self._heaviest_first(self._kinds(fences))
        self.homes = self._homes(homes or {})

    @property
    def steps(self) -> int:
        return -(-self.looks // LOOKS_PER_STEP)

    @property
    def looks_left(self) -> int:
        return self.allowance - self.looks

    def spend(self, steps: int = 0, looks: int = 0) -> None:
        self.looks += steps * LOOKS_PER_STEP + looks

    def _kinds(self, fences: int) -> list[Kind]:
        finder, holds = self.finder, bool(self.pool.holds.on_host)
        extended = bool(finder.plugins.constraints or finder.plugins.costs)
        kinds: dict[Hashable, Kind] = {}
        last: Task | None = None
        for index, task in enumerate(self.tasks):
            same_part = last is not None and task.shape is last.shape and task.job is last.job is not None
            if not (last and same_part and task.displaced == last.displaced and not holds):
                request = task.shape.request
                own = fences & ~SPARE if task.displaced else fences
                rules = {rule_key(task, rule): rule for rule in request.rules} if fences & EXCLUSIVE else {}
                claim = finder.claim(task) if holds else None
                asked = request if extended else (request.require, request.tolerate)
                insider = tuple(key for key in rules if key[1] == "exclusivity")
                audience = asked, task.group.path, own, claim and claim.id, insider
                identity = request, audience, task.terms.strategy, *rules
                if identity not in kinds:
                    reads_load = bool(extended and fences and finder.filter(task).reads_load)
                    ask = self.pool.room.ask(task.shape)
                    kinds[identity] = Kind(task, [], ask, own, rules, audience, reads_load)
                members = kinds[identity].tasks
                self.looks += 300 * (not members)
            members.append(index)
            last = task
        return list(kinds.values())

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
            return not any(rule.kind == "exclusivity" and not rule.soft for rule in kind.rules.values()), -weight

        return sorted(kinds, key=lightness)

    def _homes(self, given: Mapping[str, int]) -> dict[int, int]:
        """The slot that each task would rather have, for those that have one."""
        by_id = self.pool.hosts.by_id
        homes = {index: by_id[task.last_host].slot for index, task in enumerate(self.tasks) if task.last_host in by_id}
        if given:
            homes |= {index: given[task.id] for index, task in enumerate(self.tasks) if task.id in given}
        return {index: slot for index, slot in homes.items() if slot != NOWHERE}
