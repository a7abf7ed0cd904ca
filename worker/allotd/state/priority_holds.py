"""Holds that bind only work of lower priority in the holder's own group.

No other group sees them, so any number of them can have one host. Each therefore counts for itself what it needs there.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from allotd.kernels.accounts import HAS_HOLD
from allotd.kernels.rows import Ints
from allotd.state.accounts import Accounts
from allotd.state.claim import Claim
from allotd.state.hosts import HostTable
from allotd.state.nested import unlist
from allotd.state.task_table import Tasks
from allotd.state.work import Task


class Needs(NamedTuple):
    """What a hold must have of its hosts' free room, beyond what the tasks that it counts on give back."""

    slots: Ints
    resources: list[str]  # by name, since the pool's columns may change
    amounts: Ints  # a row for each slot, and a column for each resource


class PriorityHolds:
    def __init__(self, hosts: HostTable, accounts: Accounts, tasks: Tasks) -> None:
        self.claims: dict[str, Claim] = {}  # by work id
        self.of_group: dict[str, dict[str, Claim]] = {}  # empty for a group that was planned for in vain
        self.needs: dict[str, Needs] = {}  # by work id
        self.on_slot: dict[int, dict[str, int]] = {}  # by work id, the row of its needs
        self.on_quota: dict[str, dict[str, Claim]] = {}  # by the limiting group, then work id
        self.changes = 0
        self._hosts = hosts
        self._accounts = accounts
        self._tasks = tasks

    def claims_of(self, group: str) -> Iterable[Claim]:
        return self.of_group.get(group, {}).values()

    def replace(self, group: str, claims: Sequence[Claim] | None, now: float) -> None:
        """Gives a group these holds in place of those that it had. With None, it is not planned for any more."""
        for id in list(self.of_group.get(group, ())):
            self.end(id)
        self.of_group.pop(group, None)
        if claims is None:
            return
        self.of_group[group] = {}
        for claim in claims:
            self._begin(claim, now)

    def end(self, id: str) -> None:
        claim = self.claims.pop(id, None)
        if claim is None:
            return
        for slot in self.needs.pop(id).slots.tolist():
            unlist(self.on_slot, slot, id)
        for path in claim.groups:
            unlist(self.on_quota, path, id)
        unlist(self.of_group, claim.group, id)
        self._note_change(claim.group)

    def drop_host(self, slot: int, now: float) -> None:
        """Ends the holds of each group that has one on this host. They are planned again before anything is placed."""
        for group in {self.claims[id].group for id in self.on_slot.get(slot, ())}:
            self.replace(group, None, now)

    def concern(self, task: Task) -> bool:
        """Whether a placed task is on one of their hosts, or under one of their ceilings."""
        if task.slot in self.on_slot:
            return True
        return bool(self.on_quota) and any(group.path in self.on_quota for group in task.group.lineage)

    def count(self, task: Task, charges: dict[str, int], sign: int, now: float) -> None:
        """A task takes a place, or leaves it. The holds that count on it get so much more back, or less."""
        for id, row in self.on_slot.get(task.slot, {}).items():
            if self.claims[id].counts_on(task, now):
                needs = self.needs[id]
                needs.amounts[row] -= [sign * amount for amount in self._asked(task, needs.resources)]
        for group in task.group.lineage:
            for claim in self.on_quota.get(group.path, {}).values():
                claim.count_quota(task, group.path, charges, sign, now)

    def _begin(self, claim: Claim, now: float) -> None:
        slots = [self._hosts.by_id[id].slot for id in claim.hosts]
        self.claims[claim.id] = claim
        self.of_group[claim.group][claim.id] = claim
        self.needs[claim.id] = self._needs(claim, slots, now)
        for row, slot in enumerate(slots):
            self.on_slot.setdefault(slot, {})[claim.id] = row
        for path in claim.groups:
            self.on_quota.setdefault(path, {})[claim.id] = claim
        self._note_change(claim.group)

    def _needs(self, claim: Claim, slots: list[int], now: float) -> Needs:
        resources = sorted({name for amounts in set(claim.hosts.values()) for name, _ in amounts})
        rows = []
        for slot, amounts in zip(slots, claim.hosts.values(), strict=True):
            row = [dict(amounts).get(name, 0) for name in resources]
            for task in self._tasks.on_host(slot):
                if claim.counts_on(task, now):
                    row = [needed - freed for needed, freed in zip(row, self._asked(task, resources), strict=True)]
            rows.append(row)
        return Needs(np.array(slots, np.int64), resources, np.array(rows, np.int64).reshape(len(slots), len(resources)))

    def _asked(self, task: Task, resources: list[str]) -> list[int]:
        ports = self._hosts.room.PORTS
        return [task.shape.request.ports if name == ports else task.shape.amounts.get(name, 0) for name in resources]

    def _note_change(self, group: str) -> None:
        """The placement loop knows nothing of these holds, so it hands over the work of a group that has any."""
        self.changes += 1
        leaf = self._accounts.rows[group] + 1
        self._accounts.set_flag(leaf, HAS_HOLD, bool(self.of_group.get(group)))
