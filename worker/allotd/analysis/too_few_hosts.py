"""Why tasks that could each have a host cannot start together even in an empty pool, and which hosts would help."""

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.analysis.capacity.census import copies
from allotd.answers.explanation import Lasting, Remedy
from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.report.details import larger_than_the_pool
from allotd.engine.reserve.enforce.spares import Spares
from allotd.engine.search import search
from allotd.engine.search.emptied import emptied
from allotd.kernels.rows import SPARE, Ints
from allotd.messages.commands import Rule
from allotd.messages.words import count, exact_span, some
from allotd.state.hosts import Host
from allotd.state.labels import ABSENT
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, rules_of, traits
from allotd.state.work import Task, count_shapes, one_of_each

_HOSTS_IN_WORDS = 3
_MOST_LISTED = 100


def bring_back(pool: Pool, hosts: list[Host], task: Task) -> Remedy:
    """For hosts that are out of service. If that is only for a planned maintenance, a shorter time limit will do."""
    ids = sorted(host.id for host in hosts)
    words = f"bring {some(ids, _HOSTS_IN_WORDS)} back into service"
    time_limit = None
    if all(host.planned for host in hosts):
        left = min(host.down_at or 0 for host in hosts) - max(pool.time, task.start_after or 0)
        minutes = left // 60 - 1  # less one for the change to be made
        if minutes > 0:
            time_limit = minutes * 60
            words = f"give it a time limit of at most {exact_span(time_limit)}, or {words}"
    return Remedy("change_hosts", words, hosts=ids[:_MOST_LISTED], time_limit=time_limit)


class _Bound(NamedTuple):
    """Tasks that compete for hosts: like ones, or else the members of a rule."""

    tasks: list[Task]
    rule: Rule | None = None
    cap: int = 0  # in each domain, for a rule that has one


class EmptyPool:
    """The pool with nothing in it but these tasks."""

    def __init__(self, finder: Finder, tasks: list[Task]) -> None:
        self._tasks = tasks
        self._pool = emptied(finder.pool, tasks)
        self._finder = Finder(self._pool, finder.plugins)
        self._finder.refresh()
        Spares(self._pool).choose()

    def obstacle(self) -> Lasting | None:
        if not self._cannot_fit(WITH_RULES | SPARE):
            return None
        if self._pool.policy.spares and not self._cannot_fit(WITH_RULES):
            if self._tasks[0].displaced:
                return None
            cause = f"it cannot do without the {count(self._pool.policy.spares, 'spare host')} that the pool keeps"
            return Lasting(cause, Remedy("add_hosts", "add hosts, or keep fewer spares"))
        for bound in self._bounds():
            if self._places(bound, in_service=True) < len(bound.tasks):
                return self._describe(bound)
        if self._cannot_fit(ROOM_ONLY):
            cause = "even when empty, the hosts that it can use cannot take all its tasks together"
            return Lasting(
                larger_than_the_pool(self._pool, self._tasks) or cause,
                Remedy("add_hosts", "add hosts, or ask for less"),
            )
        rules = sorted({f"{rule.kind} by {rule.level}" for rule in self._hard_rules().values()})
        cause = f"even when empty, the hosts that it can use cannot meet its rules ({', '.join(rules) or 'plug-ins'})"
        return Lasting(cause, Remedy("add_hosts", "add hosts, or loosen a rule"))

    def _cannot_fit(self, fences: int) -> bool:
        found = search(self._finder, self._tasks, fences, homes={})
        return found.is_impossible

    def _hard_rules(self) -> dict[RuleKey, Rule]:
        keyed = (pair for task in one_of_each(self._tasks) for pair in rules_of(task).items())
        return {key: rule for key, rule in keyed if not rule.soft}

    def _bounds(self) -> Iterator[_Bound]:
        """Rules come first, since hosts that are added for them bring room too."""
        for key, rule in self._hard_rules().items():
            members = [task for task in self._tasks if key in rules_of(task)]
            cap = self._pool.rules.members[key].cap(rule) if traits(rule).caps else len(members)
            unruled = _Bound(members)
            bound = _Bound(members, rule, cap)
            is_tighter = self._places(bound, in_service=True) < self._places(unruled, in_service=True)
            if is_tighter or traits(rule).caps:
                yield bound
        for shape in count_shapes(self._tasks):
            yield _Bound([task for task in self._tasks if task.shape is shape])

    def _room(self, tasks: list[Task], *, in_service: bool) -> Ints:
        """At most how many of the tasks each host could take. Without `in_service`, hosts' states do not count."""
        room = np.zeros(self._pool.hosts.slots, np.int64)
        counts = count_shapes(tasks)
        for task in one_of_each(tasks):
            suits = self._pool.hosts.present.copy()
            for cause, where in self._finder.filter(task).blocks():
                if in_service or cause != "state":
                    suits &= ~where
            room += np.minimum(copies(self._pool.room, self._pool.room.ask(task.shape)), counts[task.shape]) * suits
        return room

    def _by_domain(self, rule: Rule, room: Ints) -> Ints:
        codes = self._pool.hosts.label(rule.level).codes
        return np.bincount(codes[codes != ABSENT], room[codes != ABSENT], 1).astype(np.int64)

    def _places(self, bound: _Bound, *, in_service: bool) -> int:
        return self._places_in(bound, self._room(bound.tasks, in_service=in_service))

    def _places_in(self, bound: _Bound, room: Ints) -> int:
        if bound.rule is None:
            return int(room.sum())
        by_domain = self._by_domain(bound.rule, room)
        return int(by_domain.max() if traits(bound.rule).gathers else by_domain.clip(0, bound.cap).sum())

    def _describe(self, bound: _Bound) -> Lasting:
        room = self._room(bound.tasks, in_service=True)
        places = self._places_in(bound, room)
        rule = bound.rule
        if rule is not None and places == room.sum() and not traits(rule).caps:
            rule = None
        of_its = f"{places:,} of its {count(len(bound.tasks), 'task')}"
        if len(bound.tasks) < len(self._tasks):
            of_its += f" like {bound.tasks[0].part_name}"
        if rule is None:
            cause = f"even when empty, the hosts that it can use have room for only {of_its}"
            too_much = larger_than_the_pool(self._pool, self._tasks)
            cause = f"{too_much}; {cause}" if too_much else cause
        elif not self._by_domain(rule, room).any():
            cause = f"its {rule.kind} rule needs the label {rule.level}, which no host that it can use has"
        elif traits(rule).gathers:
            cause = f"its {rule.kind} rule needs one {rule.level}, and even when empty none takes more than {of_its}"
        else:
            domains = count(int(np.count_nonzero(self._by_domain(rule, room))), rule.level)
            cause = f"its {rule.kind} rule allows {bound.cap:,} in each {rule.level}, and it can use only {domains}"
            cause += f", with room for {of_its}"
        return Lasting(cause, self._bring_back(bound, room) or self._add_hosts(bound, room, places))

    def _bring_back(self, bound: _Bound, room: Ints) -> Remedy | None:
        """If hosts that are out of service would make up for what is lacking."""
        hosts = self._pool.hosts
        gains = self._room(bound.tasks, in_service=False) - room

        def is_enough(slots: list[int]) -> bool:
            return self._places_in(bound, room + gains * hosts.mask(slots)) >= len(bound.tasks)

        # Each time, the shortest run that is enough ends with a host that cannot be done without.
        others = sorted(np.flatnonzero(gains).tolist(), key=lambda slot: (-gains[slot], hosts.by_slot[slot].id))
        if not is_enough(others):
            return None
        needed: list[int] = []
        while not is_enough(needed):
            last = bisect.bisect_left(range(len(others)), True, key=lambda end: is_enough(needed + others[: end + 1]))
            is_long = len(needed) >= _MOST_LISTED
            needed += others[: last + 1] if is_long else [others[last]]
            others = others[:last]
        return bring_back(self._pool, [hosts.by_slot[slot] for slot in needed], bound.tasks[0])

    def _add_hosts(self, bound: _Bound, room: Ints, places: int) -> Remedy:
        """It gives a number only where counting is exact: for like tasks that one rule at most binds."""
        hosts = self._pool.hosts
        rule = bound.rule
        required = {match.label for match in bound.tasks[0].shape.request.require}
        is_exact = len(count_shapes(self._tasks)) == 1 and len(self._hard_rules()) == (rule is not None)
        gathers = rule is not None and traits(rule).gathers
        level = rule.level if rule else "host"
        can_be_added = "host" not in required and (level != "host" if gathers else level not in required)
        if not (is_exact and can_be_added and places and (rule is None or gathers or traits(rule).caps)):
            return Remedy(
                "add_hosts", "add hosts that it can use, or " + ("loosen the rule" if rule else "ask for less")
            )

        codes = hosts.label(level).codes
        suits = codes != ABSENT
        if rule and gathers:
            suits = codes == self._roomiest_domain(rule, room)
        model = min(np.flatnonzero(suits & (room > 0)), key=lambda slot: (-room[slot], hosts.by_slot[slot].id))
        each = min(int(room[model]), bound.cap or math.inf)
        more = math.ceil((len(bound.tasks) - places) / each)
        like = hosts.by_slot[model].id
        words = f"add {count(more, 'host')} like {like}"
        if rule is None or level == "host":
            return Remedy("add_hosts", f"{words}, or ask for fewer tasks", hosts=[like], count=more)
        if gathers:
            return Remedy("add_hosts", f"{words} to its {level}, or loosen the rule", hosts=[like], count=more)
        words += f"{', each' if more > 1 else ''} in a new {level}, or loosen the rule"
        return Remedy("add_hosts", words, hosts=[like], count=more, new_level=level)

    def _roomiest_domain(self, rule: Rule, room: Ints) -> int:
        by_domain = self._by_domain(rule, room)
        values = self._pool.hosts.label(rule.level).values
        return int(min(np.flatnonzero(by_domain == by_domain.max()), key=lambda code: values[code]))
