"""Owns the arrays of kernels/members.py: gives out their rows, grows them, and lets Python read one rule's members."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from allotd.kernels import members as kernel
from allotd.kernels.compiler import bound
from allotd.kernels.fit.rules import cap_of
from allotd.kernels.members import COUNT, DOMAIN, LENGTH, LIVE, NO_TALLY, START, USED, MemberTable, SmallInts
from allotd.kernels.rows import Ints
from allotd.messages.commands import Rule
from allotd.state.labels import Labels
from allotd.state.rules import Traits

_LEAST_ROWS = 16


class MemberArrays:
    """Rows are reused, and differ between a worker and one that recovered its state: they must not order anything."""

    def __init__(self, labels: Labels) -> None:
        self.rules: Ints = np.zeros((_LEAST_ROWS, kernel.RULE_COLUMNS), np.int64)
        self.sets: Ints = np.zeros((_LEAST_ROWS, kernel.SET_COLUMNS), np.int64)
        self.tallies: SmallInts = np.zeros((1, kernel.TALLY_COLUMNS), np.int32)
        self._labels = labels
        self._rules_end = 0
        self._sets_end = kernel.NO_RULE_SET + 1
        self._tallies_end = NO_TALLY + 1
        self._free_rules: list[int] = []
        self._free_sets: defaultdict[int, list[int]] = defaultdict(list)  # by their length

    @property
    def table(self) -> MemberTable:
        arrays = self.rules, self.sets, self.tallies, self._labels.levels, self._labels.codes
        return tuple.__new__(MemberTable, arrays)  # twice as quick as calling the class

    def add_rule(self, kind: Traits, level: str) -> int:
        """The row of a new rule, which has no members yet."""
        if self._free_rules:
            row = self._free_rules.pop()
        else:
            row = self._rules_end
            self._rules_end += 1
            self.rules = _with_rows(self.rules, self._rules_end)
        level_row = self._labels.hold_level(level)
        self.rules[row] = kind.measure, int(kind.keeps_minority), int(kind.prefers_emptier), level_row, 0, 0, 0, 0
        return row

    def drop_rule(self, row: int, level: str) -> None:
        self._labels.release_level(level)
        self._free_rules.append(row)

    def add_set(self, rule_rows: Sequence[int], rules: Sequence[Rule]) -> int:
        """A new rule set, which no task has yet."""
        length = len(rules)
        if self._free_sets[length]:
            rule_set = self._free_sets[length].pop()
        else:
            rule_set = self._sets_end
            self._sets_end += length
            self.sets = _with_rows(self.sets, self._sets_end)
        for index, rule in enumerate(rules):
            self.sets[rule_set + index] = rule_rows[index], rule.max, int(rule.soft), length, 0
        return rule_set

    def add_holders(self, rule_sets: list[int]) -> None:
        """Enrol a task for each entry, and make room to count them all."""
        listed = np.array(rule_sets, np.int64)
        self._tallies_end = bound(kernel.add_holders, self.table, listed, self._tallies_end)()
        if self._tallies_end == kernel.FULL:
            # Room to spare in step with the array of rules keeps the cost of repacking constant for each member.
            self._repack(np.flatnonzero(self.rules[:, LIVE]), spare=len(self.rules))

    def remove_holders(self, rule_sets: Sequence[int] | Ints) -> list[int]:
        """Withdraw a task for each entry. Drops the sets that no task has now, and returns them."""
        listed = np.array(rule_sets, np.int64)
        count = bound(kernel.remove_holders, self.table, listed)()
        unused: list[int] = listed[:count].tolist()
        for rule_set in unused:
            self._free_sets[self.sets.item(rule_set, LENGTH)].append(rule_set)
        return unused

    def emptied(self, rule_rows: list[int]) -> "MemberArrays":
        """Arrays in which these rules have the same rows and members, but none runs. Other rules must not be used."""
        chosen = np.array(rule_rows, np.int64)
        empty = MemberArrays(self._labels)
        empty.sets = self.sets
        empty.rules = np.empty_like(self.rules)  # there may be a million other rules, and their rows are not touched
        empty.rules[chosen] = self.rules[chosen]
        empty.rules[chosen, USED] = 0
        empty._repack(chosen, spare=0)
        return empty

    def _repack(self, rule_rows: Ints, spare: int) -> None:
        """Move these rules' tallies to a new array, which leaves behind the regions that are no longer used."""
        members = int(self.rules[rule_rows, LIVE].sum())
        tallies = np.zeros((1 + 3 * members + spare, kernel.TALLY_COLUMNS), np.int32)
        self._tallies_end = kernel.repack(self.rules, rule_rows, self.tallies, tallies)
        self.tallies = tallies


def _with_rows(array: Ints, rows: int) -> Ints:
    """The array itself, or a longer copy if it has too few rows."""
    if rows <= len(array):
        return array
    return np.pad(array, ((0, 2 * rows - len(array)), (0, 0)))


class Members(Struct, gc=False):
    """A view of one rule's members."""

    arrays: MemberArrays
    row: int

    @property
    def live(self) -> int:
        """How many run or wait."""
        return self.arrays.rules.item(self.row, LIVE)

    @property
    def placed(self) -> "Placed":
        return Placed(self.arrays, self.row)

    def cap(self, rule: Rule) -> int:
        return cap_of(self.arrays.rules.item(self.row, kernel.KIND_KEEPS_MINORITY), rule.max, self.live)

    def by_domain(self, domains: int) -> Ints:
        """How many run in each domain, by its code. `domains` is how many codes the rule's label has."""
        counts = np.zeros(domains, np.int64)
        kernel.spread_counts(self.arrays.rules, self.arrays.tallies, self.row, counts)
        return counts


class Placed(Struct, gc=False):
    """Reads like a dict of how many of a rule's members run in each domain that has any, by its code.

    It is in no order.
    """

    arrays: MemberArrays
    row: int

    def __len__(self) -> int:
        return self.arrays.rules.item(self.row, USED)

    def __contains__(self, domain: int) -> bool:
        return bool(kernel.find_tally(self.arrays.rules, self.arrays.tallies, self.row, domain) != NO_TALLY)

    def __getitem__(self, domain: int) -> int:
        tally = kernel.find_tally(self.arrays.rules, self.arrays.tallies, self.row, domain)
        if tally == NO_TALLY:
            raise KeyError(domain)
        return self.arrays.tallies.item(tally, COUNT)

    def __iter__(self) -> Iterator[int]:
        return iter(self.keys())

    def keys(self) -> list[int]:
        return self._column(DOMAIN)

    def values(self) -> list[int]:
        return self._column(COUNT)

    def items(self) -> list[tuple[int, int]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def _column(self, column: int) -> list[int]:
        start = self.arrays.rules.item(self.row, START)
        listed: list[int] = self.arrays.tallies[start : start + len(self), column].tolist()
        return listed
