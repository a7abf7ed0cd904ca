"""The kinds of rule, and the keys that say which tasks are members of the same rule."""

from collections.abc import Iterable
from typing import NamedTuple

from allotd.kernels.fit.rules import ALL_MEMBERS, ALL_TASKS, CAP_ALONE, EMPTIEST
from allotd.kernels.tasks import BARS_OTHER_HOSTS, NEEDS_SEARCH, PREFERS_BY_RULE
from allotd.messages.codes import RuleKind
from allotd.messages.commands import Rule
from allotd.state.shapes import Shape
from allotd.state.work import Task


class Traits:
    """All that the engine knows of a kind of rule. kernels/fit/rules.py says what each measure means."""

    def __init__(self, measure: int, *, keeps_minority: bool = False, prefers_emptier: bool = False):
        self.measure = measure
        self.keeps_minority = keeps_minority  # its cap is less than half of its members, instead of its `max`
        self.prefers_emptier = prefers_emptier
        self.caps = measure == CAP_ALONE
        self.gathers = measure == ALL_MEMBERS
        self.balances = measure == EMPTIEST
        self.excludes = measure == ALL_TASKS
        self.counts_waiting = keeps_minority  # its verdict can change with the number of members that wait
        self.has_fixed_cap = self.caps and not self.counts_waiting
        self.order_matters = self.balances  # moving one member can make another's place wrong


_TRAITS: dict[RuleKind, Traits] = {
    "affinity": Traits(ALL_MEMBERS),
    "diversity": Traits(CAP_ALONE),
    "quorum": Traits(CAP_ALONE, keeps_minority=True, prefers_emptier=True),
    "exclusivity": Traits(ALL_TASKS),
    "balance": Traits(EMPTIEST),
}


class RuleKey(NamedTuple):
    scope: str  # what `scope_of` gives or, for a rule without a name, its job or task
    kind: RuleKind
    name: str
    level: str

    @property
    def cause(self) -> str:
        return f"rule:{self.name or self.kind}"


def traits(rule: Rule | RuleKey) -> Traits:
    return _TRAITS[rule.kind]


def binds_outsiders(rule: Rule) -> bool:
    return not rule.soft and _TRAITS[rule.kind].excludes


def exclusive_levels(shape: Shape) -> list[str]:
    """Those at which such a task has its domain to itself and the other members of its rule."""
    return list(dict.fromkeys([rule.level for rule in shape.rules if binds_outsiders(rule)]))


def shut_others_out(tasks: Iterable[Task]) -> bool:
    with_rules = {task.shape for task in tasks if task.shape.rules}
    return any(map(exclusive_levels, with_rules))


def reaches_other_hosts(rule: Rule) -> bool:
    """Whether a member can keep other work off hosts besides its own."""
    kind = _TRAITS[rule.kind]
    binds_other_work = not rule.soft and (kind.excludes or rule.name != "")
    return binds_other_work and (rule.level != "host" or kind.gathers)


def is_preference(rule: Rule) -> bool:
    """Whether it orders the hosts that it allows."""
    return rule.soft or _TRAITS[rule.kind].prefers_emptier


def scope_of(task: Task) -> str:
    """Where the names of its rules hold: in its top-level group, and there only among its own tenant's work."""
    top_group = task.group.lineage[-1].path
    tenant = task.terms.tenant
    return top_group if tenant is None else f"{top_group}/{tenant}"


def key_in(rule: Rule, scope: str, owner: str) -> RuleKey:
    """The key of a rule that a job or task in this scope has."""
    if not rule.name:
        scope = owner
    return tuple.__new__(RuleKey, (scope, rule.kind, rule.name, rule.level))  # twice as quick as calling the class


def rule_key(task: Task, rule: Rule) -> RuleKey:
    return key_in(rule, scope_of(task), (task.job or task).id)


def rules_of(task: Task) -> dict[RuleKey, Rule]:
    """The result is not to be changed. The task's shape remembers it, for the next task that has the same keys."""
    shape = task.shape
    scope = scope_of(task)
    owner = (task.job or task).id
    last_scope, last_owner, _ = shape.keyed_rules
    keyed: dict[RuleKey, Rule] = shape.keyed_rules[2]
    if scope == last_scope and last_owner in (None, owner):
        return keyed
    keyed = {key_in(rule, scope, owner): rule for rule in shape.rules}
    shape.keyed_rules = scope, None if all_named(shape.rules) else owner, keyed
    return keyed


def all_named(rules: tuple[Rule, ...]) -> bool:
    """Whether their keys are the same for every job and task in a scope."""
    for rule in rules:  # noqa: SIM110, since `all` takes three times as long, and this is asked for each task
        if not rule.name:
            return False
    return True


def flags_of(shape: Shape) -> int:
    """What the placement loop must know of a request's rules. kernels/tasks.py explains the flags."""
    flags = 0
    for rule in shape.rules:
        kind = _TRAITS[rule.kind]
        if kind.excludes or (rule.soft and kind.gathers):
            flags |= NEEDS_SEARCH
        if is_preference(rule):
            flags |= PREFERS_BY_RULE
        if reaches_other_hosts(rule):
            flags |= BARS_OTHER_HOSTS
    return flags
