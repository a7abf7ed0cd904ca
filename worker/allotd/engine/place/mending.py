"""Which members must move when a job has shrunk, and its hard rules no longer hold."""

from collections import Counter
from collections.abc import Sequence

from allotd.engine.fit.finder import Finder
from allotd.kernels.fit.rules import headroom
from allotd.state.labels import ABSENT
from allotd.state.rules import RuleKey, rules_of, traits
from allotd.state.work import Task


def must_move(finder: Finder, kept: Sequence[Task]) -> list[Task]:
    """As few of these running tasks as will mend their rules. Those that mend most go first, and then the last."""
    hosts, surplus = finder.pool.hosts, dict[RuleKey, Counter[int]]()
    domains: dict[Task, list[tuple[RuleKey, int]]] = {}
    for task in reversed(kept):
        for key, rule in rules_of(task).items():
            if not rule.soft and (traits(rule).counts_waiting or traits(rule).order_matters):
                surplus[key] = surplus[key] if key in surplus else _surplus(finder, task, key)
                domains.setdefault(task, []).append((key, hosts.label(key.level).codes.item(task.slot)))
    movers = []
    for mends in range(max(map(len, domains.values()), default=0), 0, -1):
        for task, own in list(domains.items()):
            if sum(surplus[key][code] > 0 for key, code in own) >= mends:
                movers.append(task)
                for key, code in domains.pop(task):
                    surplus[key][code] -= 1
    return movers


def _surplus(finder: Finder, task: Task, key: RuleKey) -> Counter[int]:
    """How many must leave each domain, if they go to the emptiest."""
    members, measure = finder.pool.rules.members[key], traits(key).measure
    cap, counts, surplus = members.cap(rules_of(task)[key]), Counter(members.placed), Counter[int]()
    usable = set(finder.pool.hosts.label(key.level).codes[finder.filter(task).usable].tolist()) - {ABSENT}
    sizes = Counter(counts[code] for code in usable)  # how many usable domains have so many members
    # Ties go by the domain's name, since codes must not order anything.
    names = finder.pool.hosts.label(key.level).values
    for size in range(max(counts.values(), default=0), 0, -1):
        for code in sorted((code for code in counts if counts[code] == size), key=names.__getitem__):
            emptiest = min(+sizes, default=size)
            if headroom(measure, cap, size, emptiest) >= 0 or headroom(measure, cap, emptiest, emptiest) < 1:
                return surplus
            counts[code], surplus[code] = size - 1, surplus[code] + 1
            sizes.update({emptiest: -1, emptiest + 1: 1})
            sizes.update({size: -1, size - 1: 1} if code in usable else {})
    return surplus
