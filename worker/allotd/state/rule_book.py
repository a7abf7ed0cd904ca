"""Who is a member of each rule, in which domains the members run, and which domains are exclusive.

A task is enrolled for as long as it runs or waits. That gives it a rule set: a number that stands for its rules with
their keys, and with which kernels count it. The counts themselves are in the arrays of kernels/members.py.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

import numpy as np

from allotd.kernels.members import NO_RULE_SET, MemberTable
from allotd.kernels.rows import EXCLUSIVE, Ints
from allotd.messages.commands import Rule
from allotd.state.hosts import Host, HostTable
from allotd.state.labels import ABSENT
from allotd.state.members import MemberArrays, Members
from allotd.state.rules import RuleKey, all_named, binds_outsiders, key_in, rule_key, rules_of, scope_of, traits
from allotd.state.work import Task

Domain = tuple[str, int]  # a level, and the code of one of its values
_SetKey = tuple[tuple[Rule, ...], str, str]  # rules, their scope, and the job or task if a rule has no name


class RuleBook:
    def __init__(self, hosts: HostTable) -> None:
        self.members: dict[RuleKey, Members] = {}
        self.exclusive: dict[Domain, dict[RuleKey, int]] = {}  # the members there whose exclusivity is hard
        self._hosts = hosts
        self._arrays = MemberArrays(hosts.labels)
        self._rule_sets: dict[_SetKey, int] = {}
        self._set_keys: dict[int, _SetKey] = {}

    @property
    def table(self) -> MemberTable:
        """For kernels. Read it again after enrolling tasks or changing hosts, which may replace its arrays."""
        return self._arrays.table

    def chosen(self, rules: Mapping[RuleKey, Rule]) -> Ints:
        """Any rules that have members, as rows that open like those of a rule set."""
        rows: list[int] = []
        for key, rule in rules.items():
            rows += self.members[key].row, rule.max, rule.soft
        return np.fromiter(rows, np.int64, len(rows)).reshape(-1, 3)

    def on(self, hosts: HostTable) -> "RuleBook":
        """The same books, for a fork of the hosts."""
        book = copy(self)
        book._hosts = hosts
        return book

    def emptied(self, hosts: HostTable, tasks: Iterable[Task]) -> "RuleBook":
        """Books of these tasks' rules alone, as if no member ran. They can count these tasks, but enrol none."""
        rows = {key: self.members[key].row for task in tasks for key in rules_of(task)}
        book = RuleBook(hosts)
        if rows:
            book._arrays = self._arrays.emptied(list(rows.values()))
            book.members = {key: Members(book._arrays, row) for key, row in rows.items()}
        return book

    # Membership

    def enrol(self, tasks: Iterable[Task]) -> list[int]:
        """Make tasks members of their rules. Returns the rule set of each."""
        rule_sets = []
        for task in tasks:
            rules = task.shape.rules
            if not rules:
                rule_sets.append(NO_RULE_SET)
                continue
            owner = "" if all_named(rules) else (task.job or task).id
            key = rules, scope_of(task), owner
            rule_sets.append(self._rule_sets.get(key) or self._add_rule_set(key))
        self._arrays.add_holders(rule_sets)
        return rule_sets

    def withdraw(self, rule_sets: Sequence[int] | Ints) -> None:
        """End the membership of tasks that have no place, given the rule set of each."""
        for rule_set in self._arrays.remove_holders(rule_sets):
            set_key = self._set_keys.pop(rule_set)
            del self._rule_sets[set_key]
            rules, scope, owner = set_key
            for rule in rules:
                self._drop_if_unused(key_in(rule, scope, owner))

    def _add_rule_set(self, set_key: _SetKey) -> int:
        rules, scope, owner = set_key
        rule_rows = []
        for rule in rules:
            key = key_in(rule, scope, owner)
            members = self.members.get(key)
            if members is None:
                members = Members(self._arrays, self._arrays.add_rule(traits(rule), rule.level))
                self.members[key] = members
            rule_rows.append(members.row)
        rule_set = self._arrays.add_set(rule_rows, rules)
        self._rule_sets[set_key] = rule_set
        self._set_keys[rule_set] = set_key
        return rule_set

    def _drop_if_unused(self, key: RuleKey) -> None:
        members = self.members.get(key)  # it may have gone with another of the sets that were withdrawn together
        if members is not None and not members.live:
            del self.members[key]
            self._arrays.drop_rule(members.row, key.level)

    # Places

    def claim(self, task: Task, sign: int) -> bool:
        """Enter a task in the exclusive domains of its host, or take it out. Kernels do the rest of counting.

        Returns whether it has any rule that makes a domain exclusive.
        """
        is_exclusive = False
        for rule in task.shape.rules:
            if binds_outsiders(rule):
                self._claim_domain(rule_key(task, rule), task.slot, sign)
                is_exclusive = True
        return is_exclusive

    def fence_host(self, host: Host, sign: int) -> None:
        """Put a host behind the fences of its exclusive domains, or take it out before its labels change."""
        if not self.exclusive:
            return
        for level, _ in host.machine.labels:
            code = self._hosts.labels[level].codes.item(host.slot)
            if (level, code) in self.exclusive:
                self._hosts.room.fence([host.slot], sign * EXCLUSIVE)

    def _claim_domain(self, key: RuleKey, slot: int, sign: int) -> None:
        """A domain's hosts are fenced from its first claim to its last."""
        column = self._hosts.labels.get(key.level)
        if column is None or column.codes.item(slot) == ABSENT:
            return
        code = column.codes.item(slot)
        domain = key.level, code
        is_first = domain not in self.exclusive
        claims = self.exclusive.setdefault(domain, {})
        claims[key] = claims.get(key, 0) + sign
        if not claims[key]:
            del claims[key]
        was_last = not claims
        if was_last:
            del self.exclusive[domain]
        if is_first or was_last:
            slots = [slot] if key.level == "host" else np.flatnonzero(column.codes == code).tolist()
            self._hosts.room.fence(slots, sign * EXCLUSIVE)
