"""What a task's rules, and other tasks' exclusivity, make of each host as things stand."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.fit.bias import MISS, Filter
from allotd.kernels.compiler import bound
from allotd.kernels.fit import rule_tables
from allotd.kernels.fit.rule_tables import RuleScratch
from allotd.kernels.fit.rules import DOMAINS, RuleTable, judge_domains
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import EXCLUSIVE, FENCES, Ints
from allotd.messages import limits
from allotd.messages.commands import Rule
from allotd.state.caches import HOSTS, LAYOUT, depends_on
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, is_preference, rule_key, rules_of, scope_of, traits
from allotd.state.work import Task

_SCRATCH_BYTES = 64 << 20
_KEPT_VIEWS = 256


class RuleTables:
    """Loads rules into tables. Rules that differ only in name share one, so each is good until the next is loaded."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    @depends_on(LAYOUT)
    def _space(self) -> Ints:
        """The array that holds all the tables. It is made at full size, since only written pages take memory."""
        slots = self.pool.hosts.slots
        largest_table = rule_tables.table_size(limits.RULES, slots, slots + 1)
        return np.empty(max(_SCRATCH_BYTES // 8, largest_table), np.int64)

    @depends_on(LAYOUT)
    def _table_at(self) -> Callable[[int, int, int, int], RuleTable]:
        """Making a table's views in Python takes longer than loading it, so the latest are kept."""
        return lru_cache(_KEPT_VIEWS)(partial(rule_tables.table_at, self._space))

    @depends_on(HOSTS, LAYOUT)
    def scratch(self) -> RuleScratch:
        """Where the kernel `load_rules` keeps its tables."""
        return RuleScratch(self._space, np.zeros(rule_tables.DIRECTORY_LENGTH, np.int64))

    def loaded(self, rules: Mapping[RuleKey, Rule], filter: Filter, miss_cost: int = MISS) -> RuleTable:
        """The table of these rules, in this order."""
        book = self.pool.rules
        rows = self.pool.room.rows
        arguments = self.scratch, book.chosen(rules), rows, filter.bias, filter.number, miss_cost
        start, width = bound(rule_tables.load, book.table, *arguments)()
        return self._table_at(start, len(rules), len(rows), width)

    def judge(self, task: Task, filter: Filter) -> tuple[list[Block], Ints | int]:
        """The hosts that each of its hard rules blocks, and what its rules add to the bias of the others."""
        rules = rules_of(task)
        table = self.loaded(rules, filter)
        blocks: list[Block] = []
        added: Ints | int = 0
        for row, (key, rule) in enumerate(rules.items()):
            costs, _ = by_domain(table, row)
            if not rule.soft:
                blocks.append(Block(key.cause, (costs == BLOCKED).take(table.domains[row])))
            if is_preference(rule):
                added = added + np.where(costs < BLOCKED, costs, 0).take(table.domains[row])
        return blocks, added


def by_domain(table: RuleTable, row: int = 0) -> tuple[Ints, Ints]:
    """What one of a table's rules adds to the keys in each domain, and how many more members it allows there."""
    costs, headrooms = np.empty((2, table.terms[row, DOMAINS]), np.int64)
    judge_domains(table.terms, table.counts, row, costs, headrooms)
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
    barring = pool.room.rows[:, FENCES] // EXCLUSIVE  # by slot, how many exclusive domains the host is in
    keys = {rule_key(task, rule) for rule in task.shape.rules if traits(rule).excludes}
    for level in {key.level for key in keys}:
        # A domain does not bar the task if it has every rule that makes the domain exclusive.
        label = pool.hosts.label(level)
        may_enter = np.zeros(len(label.values), np.int64)
        for code in {code for key in keys if key.level == level for code in pool.rules.members[key].placed}:
            rules_there = pool.rules.exclusive.get((level, code))
            may_enter[code] = rules_there is not None and rules_there.keys() <= keys
        barring -= may_enter.take(label.codes)
    return barring > 0


def shut_out_by_name(pool: Pool, task: Task) -> Iterator[Block]:
    """The hosts that `shut_out` gives, each with the rule that is the cause. A tenant is told only its own names."""
    keys = rules_of(task).keys()
    domains: dict[tuple[str, str], list[int]] = {}
    for (level, code), rules_there in pool.rules.exclusive.items():
        for key in rules_there.keys() - keys:
            may_be_named = task.tenant is None or key.scope == scope_of(task)
            cause = key.cause if may_be_named else f"rule:{key.kind}"
            domains.setdefault((cause, level), []).append(code)
    for (cause, level), codes in domains.items():
        yield Block(cause, np.isin(pool.hosts.labels[level].codes, codes))
