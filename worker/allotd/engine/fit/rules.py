"""What a task's rules, and other tasks' exclusivity, make of each host as things stand."""

from collections.abc import Iterator, Mapping

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.fit.bias import MISS, Filter
from allotd.kernels.fit import rules as kernel
from allotd.kernels.fit.rules import DOMAINS, IS_OPEN, RuleTable
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import EXCLUSIVE, FENCES, Ints
from allotd.messages.commands import Rule
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import FEW_DOMAINS, RuleKey, is_preference, rule_key, rules_of, traits
from allotd.state.work import Task

_CACHE_BYTES = 64 << 20


class RuleTables:
    """A cache of tables. Rules that differ only in name share one, so each is good until the next is asked for."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._version, self._bytes = pool, -1, 0
        self._tables: dict[object, tuple[RuleTable, Ints]] = {}

    def loaded(self, rules: Mapping[RuleKey, Rule], filter: Filter, miss_cost: int = MISS) -> RuleTable:
        pool = self._pool
        if self._version != pool.hosts.version or self._bytes > _CACHE_BYTES:
            self._tables, self._version, self._bytes = {}, pool.hosts.version, 0
        key: object = miss_cost
        for rule in rules.values():
            key = key, rule.kind, rule.level, rule.soft, traits(rule).balances and filter
        if not (known := self._tables.get(key)):
            known = _new_table(pool, rules, filter.usable, miss_cost)
            self._bytes += known[0].domains.nbytes + known[0].counts.nbytes + filter.bias.nbytes
        table, before = known
        self._tables[key] = table, _load(pool, rules, table, before)
        return table

    def judge(self, task: Task, filter: Filter) -> tuple[list[Block], Ints | int]:
        """The hosts that each of its hard rules blocks, and what its rules add to the bias of the others."""
        rules, blocks = rules_of(task), list[Block]()
        table = self.loaded(rules, filter)
        added: Ints | int = 0
        for row, (key, rule) in enumerate(rules.items()):
            costs, _ = by_domain(table, row)
            if not rule.soft:
                blocks.append(Block(key.cause, (costs == BLOCKED).take(table.domains[row])))
            if is_preference(rule):
                added = added + np.where(costs < BLOCKED, costs, 0).take(table.domains[row])
        return blocks, added


def _new_table(pool: Pool, rules: Mapping[RuleKey, Rule], usable: Mask, miss_cost: int) -> tuple[RuleTable, Ints]:
    """A table with no members in it, and the list that says so."""
    columns = [pool.hosts.label(key.level) for key in rules]
    table = RuleTable(
        np.zeros((len(rules), kernel.TERMS), np.int64),
        np.array([column.codes for column in columns], np.int64).reshape(len(rules), pool.hosts.slots),
        np.zeros((len(rules), kernel.COUNTS, max((len(column.values) for column in columns), default=0)), np.int64),
    )
    for terms, counts, rule, column in zip(table.terms, table.counts, rules.values(), columns, strict=True):
        kind, opened = traits(rule), 0
        if kind.balances:
            counts[IS_OPEN, column.codes[usable]] = 1
            counts[IS_OPEN, ABSENT] = 0
            opened = counts[IS_OPEN].sum()
        terms[: kernel.CAP] = kind.measure, not rule.soft, kind.prefers_emptier, miss_cost, len(column.values), opened
    return table, np.zeros(2 * len(rules), np.int64)


def _load(pool: Pool, rules: Mapping[RuleKey, Rule], table: RuleTable, before: Ints) -> Ints:
    listed: list[int] = []
    arrays: list[Ints | list[int]] = []
    for key, rule in rules.items():
        members = pool.rules.members[key]
        listed += members.cap(rule), len(placed := members.placed)
        if len(placed) <= FEW_DOMAINS:
            listed += placed
            listed += placed.values()
            continue
        counts = members.by_domain(len(pool.hosts.label(key.level).values))
        arrays += listed, (codes := (counts > 0).nonzero()[0]), counts[codes]
        listed = []
    now = np.fromiter(listed, np.int64, len(listed))
    now = np.concatenate([*arrays, now]) if arrays else now
    kernel.load(table.terms, table.domains, table.counts, pool.room.rows, before, now)
    return now


def by_domain(table: RuleTable, row: int = 0) -> tuple[Ints, Ints]:
    """What one of a table's rules adds to the keys in each domain, and how many more members it allows there."""
    costs, headrooms = np.empty((2, table.terms[row, DOMAINS]), np.int64)
    kernel.judge_domains(table.terms, table.counts, row, costs, headrooms)
    return costs, headrooms


def opens_a_domain(pool: Pool, task: Task, slot: int) -> bool:
    """Whether it would be the first in a domain of a soft affinity, with more members to come."""
    for rule in task.shape.rules:
        if rule.soft and traits(rule).gathers:
            members = pool.rules.members[rule_key(task, rule)]
            if pool.hosts.label(rule.level).codes.item(slot) not in members.placed:
                return members.live > sum(members.placed.values()) + 1
    return False


def shut_out(pool: Pool, task: Task) -> Mask:
    """The hosts in exclusive domains of which this task is not a member."""
    fences = pool.room.rows[:, FENCES] // EXCLUSIVE
    keys = {rule_key(task, rule) for rule in task.shape.rules if traits(rule).excludes}
    for level in {key.level for key in keys}:
        column = pool.hosts.label(level)
        ours = np.zeros(len(column.values), np.int64)
        for code in {code for key in keys if key.level == level for code in pool.rules.members[key].placed}:
            claims = pool.rules.exclusive.get((level, code))
            ours[code] = bool(claims and claims.keys() <= keys)
        fences = fences - ours.take(column.codes)
    return fences > 0


def shut_out_by_name(pool: Pool, task: Task) -> Iterator[Block]:
    """The same hosts, with the rule that is the cause."""
    keys = rules_of(task).keys()
    domains: dict[tuple[str, str], list[int]] = {}
    for (level, code), claims in pool.rules.exclusive.items():
        for key in claims.keys() - keys:
            domains.setdefault((key.cause, level), []).append(code)
    for (cause, level), codes in domains.items():
        yield Block(cause, np.isin(pool.hosts.labels[level].codes, codes))
