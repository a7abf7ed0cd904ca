"""Counts the room that exclusivity shuts other work out of as the use of the group whose tasks have the rule.

That room is all that is free on the hosts of an exclusive domain, while they are in service. A host counts once,
however many domains it is in. Between calls to the pool, `room.shut_out` has that room for each host that has a payer.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.rows import CPU, PORTS, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group, Groups
from allotd.state.hosts import HostTable
from allotd.state.labelled import LabelledKeys
from allotd.state.labels import ABSENT, Mask
from allotd.state.rule_book import RuleBook
from allotd.state.rules import binds_outsiders, exclusive_levels, rules_of, shut_others_out
from allotd.state.work import Task, count_shapes, demand, one_of_each


class Payer(NamedTuple):
    """Whose use a host's room counts as. Where members differ, it is the least of theirs."""

    is_lent: bool  # only if every member is preemptible
    path: str


class ShutOut:
    def __init__(self, hosts: HostTable, groups: Groups, labelled: LabelledKeys, rules: RuleBook) -> None:
        self.payers: dict[int, Payer] = {}  # by slot
        self.stale: set[int] = set()  # the slots that `recount` has yet to deal with
        self.is_charged = True  # or else every host stays stale
        self._hosts = hosts
        self._groups = groups
        self._labelled = labelled
        self._rules = rules
        self._members: dict[str, dict[int, Counter[Payer]]] = {}  # by level, and then by domain

    def on(self, hosts: HostTable) -> "ShutOut":
        """The same books, for a fork of the hosts."""
        books = copy(self)
        books._hosts = hosts
        return books

    # Keeping the books

    def count_member(self, task: Task, sign: int) -> None:
        """A task with rules takes its place, or leaves it."""
        payer = Payer(task.terms.preemptible, task.group.path)
        for level in exclusive_levels(task.shape):
            codes = self._hosts.label(level).codes
            code = codes.item(task.slot)
            if code == ABSENT:
                continue
            domains = self._members.setdefault(level, {})
            members = domains.setdefault(code, Counter())
            payer_before = min(members, default=None)
            members[payer] += sign
            if not members[payer]:
                del members[payer]
            if min(members, default=None) != payer_before:
                self.stale.update([task.slot] if level == "host" else np.flatnonzero(codes == code).tolist())
            if not members:
                del domains[code]
            if not domains:
                del self._members[level]

    def note_hosts(self, slots: Iterable[int]) -> None:
        """The load or the state of these hosts has changed."""
        self.stale.update(self.payers.keys() & slots)

    def release(self, slot: int) -> None:
        """Stop counting a host until the next `recount`. Call it before the host's labels change."""
        if self._members:
            self._release([slot])
            self.stale.add(slot)

    def recount(self) -> None:
        if not self.stale or not self.is_charged:
            return
        room = self._hosts.room
        stale = list(self.stale)
        self.stale.clear()
        self._release(stale)
        for slot in stale:
            payer = self._payer_of(slot)
            if payer is not None:
                self.payers[slot] = payer
                room.touch(slot)  # it may have been lent until now
        for payer, slots in self._by_payer(stale).items():
            in_service = [slot for slot in slots if self._hosts.usable[slot] or slot in self._hosts.planned]
            room.shut_out[in_service] = self._free(in_service)
            self._charge(payer, slots, 1)

    def count_under(self, key: str) -> None:
        """Begin to count under a labelled key that is new to the pool."""
        for payer, slots in self._by_payer(self.payers).items():
            charges = self._by_labelled_key([key], slots, self._hosts.room.shut_out[slots])
            self._groups.charge_labelled(self._groups.by_path[payer.path], charges, 1, payer.is_lent)

    def _release(self, some: list[int]) -> None:
        for payer, slots in self._by_payer(some).items():
            self._charge(payer, slots, -1)
            self._hosts.room.shut_out[slots] = 0
            for slot in slots:
                del self.payers[slot]

    def _charge(self, payer: Payer, slots: list[int], sign: int) -> None:
        group = self._groups.by_path[payer.path]
        amounts = self._hosts.room.shut_out[slots]
        self._groups.accounts.charge(group.leaf, amounts.sum(axis=0), sign, payer.is_lent)
        charges = self._by_labelled_key(self._labelled.parts, slots, amounts)
        self._groups.charge_labelled(group, charges, sign, payer.is_lent)

    def _payer_of(self, slot: int) -> Payer | None:
        payers: list[Payer] = []
        for level, domains in self._members.items():
            payers += domains.get(self._hosts.labels[level].codes.item(slot), ())
        return min(payers, default=None)

    def _by_payer(self, slots: Iterable[int]) -> dict[Payer, list[int]]:
        by_payer: dict[Payer, list[int]] = {}
        for slot in slots:
            if slot in self.payers:
                by_payer.setdefault(self.payers[slot], []).append(slot)
        return by_payer

    def _free(self, slots: list[int] | Ints) -> Ints:
        """A row for each slot, with the resources that no task takes there."""
        room = self._hosts.room
        free: Ints = np.maximum(room.rows[slots] + room.withheld[slots], 0)
        free[:, :CPU] = 0
        free[:, PORTS] = 0
        return free

    def _by_labelled_key(self, keys: Iterable[str], slots: list[int] | Ints, amounts: Ints) -> dict[str, int]:
        """What these amounts, a row for each slot, count under those keys whose label any of the hosts has."""
        charges = {}
        for key in keys:
            column = self._hosts.room.columns.get(resource_of(key))
            has_label = self._labelled.have_label(key, slots)
            if column is not None and has_label.any():
                charges[key] = int(amounts[has_label, column].sum())
        return charges

    # What work would be charged. With `alone`, that is as if nothing ran.

    def for_good(self) -> Mask:
        """The hosts that no eviction could open to other work."""
        return self._hosts.mask(slot for slot, payer in self.payers.items() if not payer.is_lent)

    def given_back(self, node: Group, key: str, leaving: dict[int, Task], charges: Ints) -> Ints:
        """What a group's use falls by as each of some tasks leaves, given what each is charged for its own request.

        `leaving` has those of them with rules, by their index. A host is given back with the last that shuts it.
        """
        last = np.full(self._hosts.slots, -1)  # by slot
        for level in self._members:
            codes = self._hosts.label(level).codes
            last_in_domain = np.full(int(codes.max()) + 1, -1)
            for index, task in sorted(leaving.items()):
                if level in exclusive_levels(task.shape):
                    last_in_domain[codes[task.slot]] = index
            last_in_domain[ABSENT] = -1
            last = np.maximum(last, last_in_domain[codes])
        counts = (last >= 0) & self._hosts.in_service() & ~self._uncounted(node, alone=False)
        if key in self._labelled.parts:
            counts &= self._labelled.hosts(key)
        given_back = charges.copy()
        for index, task in leaving.items():
            if counts[task.slot]:  # until then, what it leaves is still shut
                given_back[index] -= charges[index]
                given_back[max(index, last[task.slot])] += charges[index]
        room = self._hosts.room
        np.add.at(given_back, last[counts], room.shut_out[counts, room.columns[resource_of(key)]])
        return given_back

    def domains_of(self, tasks: Sequence[Task], slots: Sequence[int]) -> Mask:
        """The hosts that these tasks would have to themselves, in these slots."""
        levels_of = {shape: exclusive_levels(shape) for shape in count_shapes(tasks)}
        slots_by_level: dict[str, list[int]] = {}
        for task, slot in zip(tasks, slots, strict=True):
            for level in levels_of[task.shape]:
                slots_by_level.setdefault(level, []).append(slot)
        shut = self._hosts.mask(())
        for level, own_slots in slots_by_level.items():
            codes = self._hosts.label(level).codes
            shut |= np.isin(codes, codes[own_slots]) & (codes != ABSENT)
        return shut

    def cost_of_hosts(self, node: Group, key: str, *, alone: bool = False) -> Ints:
        """By slot, what shutting others out of the host would add to a group's use under a key other than `tasks`."""
        room = self._hosts.room
        column = room.columns[resource_of(key)]
        free = room.capacity[:, column] if alone else np.maximum(room.rows[:, column] + room.withheld[:, column], 0)
        counts = self._uncounted(node, alone)
        if key in self._labelled.parts:
            counts &= self._labelled.hosts(key)
        costs: Ints = free * counts
        return costs

    def charges(self, tasks: Sequence[Task], slots: Sequence[int], *, alone: bool = False) -> dict[str, int]:
        """What the tasks would add to their group's use in these slots. It has every key that their domains have."""
        room = self._hosts.room
        is_shut = self.domains_of(tasks, slots)
        shut = np.flatnonzero(is_shut)
        amounts = room.capacity[shut] if alone else self._free(shut)
        amounts *= self._uncounted(tasks[0].group, alone)[shut, None]
        has_some = room.capacity[shut].sum(axis=0)
        added = {name: int(amounts[:, column].sum()) for name, column in room.columns.items() if has_some[column]}
        keys = [key for key in self._labelled.parts if resource_of(key) in added]
        charges = Counter(added | self._by_labelled_key(keys, shut, amounts))
        for task, slot in zip(tasks, slots, strict=True):
            for key, amount in (task.shape.amounts | self._labelled.charges(task.shape, slot)).items():
                if not is_shut[slot] or resource_of(key) == "tasks":
                    charges[key] += amount
        return charges

    def most_charges(self, tasks: Sequence[Task]) -> dict[str, int]:
        """By resource, no less than the tasks could add to their group's use. The result is not to be changed."""
        if not shut_others_out(tasks):
            return demand(tasks)
        most = Counter(demand([task for task in tasks if not exclusive_levels(task.shape)]))
        most["tasks"] = demand(tasks)["tasks"]
        members = Counter[str]()  # by level
        for shape, count in count_shapes(tasks).items():
            members.update(dict.fromkeys(exclusive_levels(shape), count))
        for level, count in members.items():
            for name, sizes in self._domain_sizes(level):
                most[name] += int(np.sort(sizes)[-count:].sum())
        return most

    def least_charges(self, tasks: Sequence[Task]) -> dict[str, int]:
        """By resource, what the tasks ask, or the smallest domain that they could open. It is not to be changed."""
        if not shut_others_out(tasks) or self.may_be_joined_by(tasks):
            return demand(tasks)
        least = dict(demand(tasks))
        for level in {level for shape in count_shapes(tasks) for level in exclusive_levels(shape)}:
            for name, sizes in self._domain_sizes(level):
                if len(sizes) and sizes.min() > least.get(name, 0):
                    least[name] = int(sizes.min())
        return least

    def may_be_joined_by(self, tasks: Sequence[Task]) -> bool:
        """Whether one of their rules of exclusivity has a domain already, where they would add nothing to the use."""
        if not self._members:
            return False
        for task in one_of_each(tasks):
            for key, rule in rules_of(task).items():
                if binds_outsiders(rule) and self._rules.members[key].placed:
                    return True
        return False

    def _domain_sizes(self, level: str) -> Iterator[tuple[str, Ints]]:
        """For each resource, how much each domain with a host in service has of it."""
        codes = self._hosts.label(level).codes
        counts = self._hosts.in_service() & (codes != ABSENT)
        is_listed = sums_by_domain(codes, counts.astype(np.int64)) > 0
        for name in self._hosts.totals:
            yield name, sums_by_domain(codes, self._hosts.capacity(name) * counts)[is_listed]

    def _uncounted(self, node: Group, alone: bool) -> Mask:
        """The hosts in service whose room is not the use of a group or its subgroups already."""
        uncounted = self._hosts.in_service()
        if not alone:
            for payer, slots in self._by_payer(self.payers).items():
                if node in self._groups.by_path[payer.path].lineage:
                    uncounted[slots] = False
        return uncounted


def sums_by_domain(codes: NDArray[np.integer[Any]], amounts: Ints) -> Ints:
    """By code. `codes` and `amounts` are by slot."""
    sums = np.zeros(int(codes.max()) + 1, np.int64)
    np.add.at(sums, codes, amounts)
    return sums
