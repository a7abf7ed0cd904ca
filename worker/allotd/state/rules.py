"""The kinds of rule, who is a member of each rule, and in which domains the members run."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from allotd.kernels.fit.rules import ALL_MEMBERS, ALL_TASKS, CAP_ALONE, EMPTIEST
from allotd.kernels.rows import EXCLUSIVE, Ints
from allotd.messages.codes import RuleKind
from allotd.messages.commands import Rule
from allotd.state.hosts import Host, HostTable
from allotd.state.work import Task

Domain = tuple[str, int]  # a level, and the code of one of its values
Key = TypeVar("Key")
FEW_DOMAINS = 64


class Traits:
    """All that the engine knows of a kind of rule. kernels/fit/rules.py says what each measure means."""

    def __init__(self, measure: int, cap: Callable[[int, int], int] | None = None, *, prefers_emptier: bool = False):
        """`cap` takes the rule's `max` and how many members run or wait. Without it, the cap is `max`."""
        self.measure, self.cap, self.prefers_emptier = measure, cap, prefers_emptier
        self.caps, self.gathers = measure == CAP_ALONE, measure == ALL_MEMBERS
        self.balances, self.excludes = measure == EMPTIEST, measure == ALL_TASKS
        self.counts_waiting = cap is not None  # its verdict can change with the number of members that wait
        self.order_matters = self.balances  # moving one member can make another's place wrong


_TRAITS: dict[RuleKind, Traits] = {
    "affinity": Traits(ALL_MEMBERS),
    "diversity": Traits(CAP_ALONE),
    "quorum": Traits(CAP_ALONE, lambda _, members: max(1, (members - 1) // 2), prefers_emptier=True),
    "exclusivity": Traits(ALL_TASKS),
    "balance": Traits(EMPTIEST),
}


class RuleKey(NamedTuple):
    scope: str  # a top-level group or, for a rule without a name, its job or task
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


def reaches_other_hosts(rule: Rule) -> bool:
    """Whether a member can keep other work off hosts besides its own."""
    kind = _TRAITS[rule.kind]
    return not rule.soft and bool(kind.excludes or rule.name) and (rule.level != "host" or kind.gathers)


def is_preference(rule: Rule) -> bool:
    """Whether it orders the hosts that it allows."""
    return rule.soft or _TRAITS[rule.kind].prefers_emptier


def rule_key(task: Task, rule: Rule) -> RuleKey:
    scope = task.group.lineage[-1].path if rule.name else (task.job or task).id
    return tuple.__new__(RuleKey, (scope, rule.kind, rule.name, rule.level))  # twice as quick as calling the class


def rules_of(task: Task) -> dict[RuleKey, Rule]:
    """The result is not to be changed."""
    shape, top, owner = task.shape, task.group.lineage[-1].path, (task.job or task).id
    keyed: dict[RuleKey, Rule]
    last_top, last_owner, keyed = shape.keyed_rules
    if top != last_top or last_owner not in (None, owner):
        keyed, last_owner = {}, None
        for rule in shape.rules:
            keyed[rule_key(task, rule)], last_owner = rule, last_owner if rule.name else owner
        shape.keyed_rules = top, last_owner, keyed
    return keyed


class Members(Struct, gc=False):
    live: int  # running or waiting
    placed: dict[int, int]  # by the code of their domain; those on a host without the label are left out
    dense: Ints | None = None  # a cache of the same, for a rule in so many domains that reading the dict is slow

    def cap(self, rule: Rule) -> int:
        return cap(rule.max, self.live) if (cap := _TRAITS[rule.kind].cap) else rule.max

    def by_domain(self, domains: int) -> Ints:
        """The result is not to be changed."""
        if (counts := self.dense) is None or len(counts) != domains:
            counts = np.zeros(domains, np.int64)
            counts[list(self.placed)] = list(self.placed.values())
            self.dense = counts if len(self.placed) > FEW_DOMAINS + domains // FEW_DOMAINS else None
        return counts


class RuleBook:
    def __init__(self, hosts: HostTable) -> None:
        self.members: dict[RuleKey, Members] = {}
        self.exclusive: dict[Domain, dict[RuleKey, int]] = {}  # the members there whose exclusivity is hard
        self._hosts = hosts

    def enrol(self, task: Task, sign: int) -> None:
        for key in rules_of(task):
            members = self.members.get(key) or self.members.setdefault(key, Members(0, {}))
            members.live += sign
            if not members.live:
                del self.members[key]

    def count(self, task: Task, sign: int) -> None:
        """Enter a task in its host's domains, or take it out."""
        for key, rule in rules_of(task).items():
            column = self._hosts.labels.get(rule.level)
            if column is None or not (code := column.codes.item(task.slot)):
                continue
            _bump((members := self.members[key]).placed, code, sign)
            if members.dense is not None and code < len(members.dense):
                members.dense[code] += sign
            else:
                members.dense = None
            if binds_outsiders(rule):
                self._claim((rule.level, code), key, task.slot, sign)

    def fence_host(self, host: Host, sign: int) -> None:
        """Put a host behind the fences of its exclusive domains, or take it out before its labels change."""
        if self.exclusive:
            for level, _ in host.machine.labels:
                if (level, int(self._hosts.labels[level].codes[host.slot])) in self.exclusive:
                    self._hosts.room.fence([host.slot], sign * EXCLUSIVE)

    def _claim(self, domain: Domain, key: RuleKey, slot: int, sign: int) -> None:
        was_open = domain not in self.exclusive
        _bump(claims := self.exclusive.setdefault(domain, {}), key, sign)
        if not claims:
            del self.exclusive[domain]
        if was_open or not claims:
            level, code = domain
            slots = [slot] if level == "host" else np.flatnonzero(self._hosts.labels[level].codes == code).tolist()
            self._hosts.room.fence(slots, sign * EXCLUSIVE)


def _bump(counts: dict[Key, int], key: Key, step: int) -> None:
    if count := counts.get(key, 0) + step:
        counts[key] = count
    else:
        del counts[key]
