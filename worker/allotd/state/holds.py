"""Hosts and quota that are kept for work which has waited long.

A hold counts on the tasks that will have left by its start time. `room.needed` is what it must have of each host's
free room beyond what those give back; only the rest is left over for work that would stay longer.
"""

from collections.abc import Sequence
from copy import copy

from allotd.kernels.accounts import HAS_HOLD
from allotd.kernels.rows import CPU, HELD
from allotd.state.changes import Hold
from allotd.state.claim import Claim
from allotd.state.groups import Group, Groups
from allotd.state.hold_history import HoldHistory, Rest, note_lapse, note_setback, with_rest_after
from allotd.state.hosts import HostTable
from allotd.state.nested import unlist
from allotd.state.priority_holds import PriorityHolds
from allotd.state.run_times import RunTimes
from allotd.state.task_table import Tasks
from allotd.state.work import Task, Work


class Holds:
    """Those that bind every group, of which a host has one at most. The others are in `by_priority`."""

    def __init__(self, hosts: HostTable, groups: Groups, tasks: Tasks) -> None:
        self.claims: dict[str, Claim] = {}  # by work id, oldest first
        self.by_priority = PriorityHolds(hosts, groups.accounts, tasks)
        self.history = HoldHistory()
        self.rests: list[Rest] = []
        self.run_times = RunTimes()
        self.of_group: dict[str, dict[str, Claim]] = {}  # and then by work id
        self.on_slot: dict[int, Claim] = {}
        self.on_quota: dict[str, dict[str, Claim]] = {}  # by the limiting group, then work id
        self._changes = 0
        self._hosts = hosts
        self._groups = groups
        self._accounts = groups.accounts
        self._tasks = tasks

    @property
    def version(self) -> int:
        """It goes up when a hold of either kind begins, changes or ends."""
        return self._changes + self.by_priority.changes

    @property
    def in_force(self) -> bool:
        """Whether there is a hold of either kind."""
        return bool(self.claims or self.by_priority.claims)

    def has(self, id: str) -> bool:
        """Whether the work has a hold of either kind."""
        return id in self.claims or id in self.by_priority.claims

    def are_on_quota(self, path: str | None = None) -> bool:
        """Whether a hold of either kind has the ceilings of this group, or of any."""
        if path is None:
            return bool(self.on_quota or self.by_priority.on_quota)
        return path in self.on_quota or path in self.by_priority.on_quota

    def has_host(self, slot: int) -> bool:
        """Whether a hold of either kind has it."""
        return slot in self.on_slot or slot in self.by_priority.on_slot

    def on(self, hosts: HostTable) -> "Holds":
        """The same holds, over a copy of the hosts."""
        holds = copy(self)
        holds._hosts = hosts
        return holds

    def slots(self, claim: Claim) -> list[int]:
        return [self._hosts.by_id[id].slot for id in claim.hosts]

    def begin(self, hold: Hold, work: Work, turn: int, now: float, format: int) -> None:
        """Start a hold, or give the one that the work has another plan."""
        claim = Claim.of(hold, work, turn, now)
        if format > 2:
            claim.planned = turn
            claim.open_ended_since = now if hold.hosts and hold.starts_by is None else None
        if earlier := self.claims.get(hold.id):
            claim.seniority = earlier.seniority
            claim.began = earlier.began
            loses_its_start_time = earlier.starts_by is not None and hold.starts_by is None
            if not (format > 2 and loses_its_start_time):  # see `drop_host`
                claim.progress = earlier.progress
            if claim.open_ended_since is None:
                self._rest_after(earlier, now)
            elif earlier.open_ended_since is not None:
                claim.open_ended_since = earlier.open_ended_since
            self._list(earlier, -1, now)
        self.enter(claim, now)

    def enter(self, claim: Claim, now: float) -> None:
        self.claims[claim.id] = claim
        self._list(claim, 1, now)

    def end(self, id: str, lapsed: bool, now: float, format: int) -> None:
        """End the work's holds of both kinds."""
        claim = self.claims.get(id)
        self._drop(id, now)
        if claim and lapsed:
            note_lapse(self.history, claim, now)
            # One that has won its quota, and lacks only a hold on hosts, is no sign that the work is hopeless.
            if claim.hosts or format <= 2 or self._lacks_quota(claim):
                note_setback(self.history, claim, now)
        if claim:
            self._rest_after(claim, now)

    def forget(self, id: str, now: float) -> None:
        """End the holds and drop the setbacks of work that has stopped waiting, for a place or for a move."""
        self._drop(id, now)
        self.history.setbacks.pop(id, None)

    def forget_all(self, tasks: Sequence[Task], now: float) -> None:
        if self.in_force or self.history.setbacks:
            for task in tasks:
                if self.has(task.id) or task.id in self.history.setbacks:
                    self.forget(task.id, now)

    def concerned(self, tasks: Sequence[Task]) -> list[Task]:
        """Those of some placed tasks that are on held hosts or under held quota, or have or have had a hold."""
        if not (self.in_force or self.history.setbacks):
            return []
        by_priority = self.by_priority
        return [
            task
            for task in tasks
            if task.slot in self.on_slot
            or task.id in self.claims
            or task.id in self.history.setbacks
            or (self.on_quota and any(group.path in self.on_quota for group in task.group.lineage))
            or (by_priority.claims and by_priority.concern(task))
        ]

    def note_shrunk(self, id: str) -> None:
        """A waiting job has lost a task. Its hold stands until it is planned again."""
        if claim := self.claims.get(id):
            claim.is_too_large = True
            self._changes += 1

    def drop_host(self, id: str, now: float, format: int) -> None:
        """The hold that has this host goes on without it, and without a start time until it is planned again."""
        slot = self._hosts.by_id[id].slot
        self.by_priority.drop_host(slot, now)
        if claim := self.on_slot.get(slot):
            if format > 2 and claim.starts_by is not None:
                claim.progress = now  # it was on time until now, so it must not lapse for having got nowhere
            self._list(claim, -1, now)
            del claim.hosts[id]
            claim.starts_by = None
            claim.groups = {path: {} for path in claim.groups}
            self._list(claim, 1, now)

    def count(self, task: Task, charges: dict[str, int], sign: int, now: float) -> None:
        """A task takes a place, or leaves it. The holds that count on it get so much more back, or less."""
        claim = self.on_slot.get(task.slot)
        if claim and claim.counts_on(task, now):
            self._hosts.room.needed[task.slot, CPU:] -= sign * self._hosts.room.ask(task.shape)[CPU:]
        if self.by_priority.claims:
            self.by_priority.count(task, charges, sign, now)
        if not self.on_quota:
            return
        for group in task.group.lineage:
            for claim in self.on_quota.get(group.path, {}).values():
                claim.count_quota(task, group.path, charges, sign, now)

    def note_stop(self, task: Task, charges: dict[str, int], now: float) -> None:
        """A hold makes progress when a task that is older than it frees something that it lacks.

        Call before the task leaves its place.
        """
        room = self._hosts.room
        claim = self.on_slot.get(task.slot)
        if claim and task.started < claim.seniority:
            lacking = room.needed[task.slot, CPU:] > room.rows[task.slot, CPU:]
            if (lacking & (room.ask(task.shape)[CPU:] > 0)).any():
                claim.progress = now
        if not self.on_quota:
            return
        for group in task.group.lineage:
            for claim in self.on_quota.get(group.path, {}).values():
                if task.started < claim.seniority and not charges.keys().isdisjoint(_quota_lacked(claim, group)):
                    claim.progress = now

    def _rest_after(self, claim: Claim, now: float) -> None:
        """The hold has ended, or has got a start time, as each does once its room is free."""
        if claim.hosts and claim.open_ended_since is not None:
            lasted = now - claim.open_ended_since
            self.rests = with_rest_after(self.rests, claim, lasted, len(self._hosts.by_id), now)

    def _lacks_quota(self, claim: Claim) -> bool:
        return any(_quota_lacked(claim, self._groups.by_path[path]) for path in claim.groups)

    def _drop(self, id: str, now: float) -> None:
        self.by_priority.end(id)
        claim = self.claims.pop(id, None)
        if claim:
            self._list(claim, -1, now)

    def _list(self, claim: Claim, sign: int, now: float) -> None:
        """Fence a hold's hosts and list it by group, host and quota; or with a `sign` of -1, undo that."""
        room = self._hosts.room
        slots = self.slots(claim)
        self._changes += 1
        room.fence(slots, sign * HELD)
        room.needed[slots] = 0
        if sign > 0:
            self._index(claim, slots, now)
        else:
            self._unindex(claim, slots)

    def _index(self, claim: Claim, slots: list[int], now: float) -> None:
        room = self._hosts.room
        self.of_group.setdefault(claim.group, {})[claim.id] = claim
        for path in claim.groups:
            self.on_quota.setdefault(path, {})[claim.id] = claim
            self._accounts.set_flag(self._accounts.rows[path], HAS_HOLD, True)
        for slot, needs in zip(slots, claim.hosts.values(), strict=True):
            self.on_slot[slot] = claim
            needed = room.needed[slot]
            room.set_amounts(needed, dict(needs))
            for task in self._tasks.on_host(slot):
                if claim.counts_on(task, now):
                    needed[CPU:] -= room.ask(task.shape)[CPU:]

    def _unindex(self, claim: Claim, slots: list[int]) -> None:
        unlist(self.of_group, claim.group, claim.id)
        for slot in slots:
            del self.on_slot[slot]
        for path in claim.groups:
            unlist(self.on_quota, path, claim.id)
            if path not in self.on_quota:
                self._accounts.set_flag(self._accounts.rows[path], HAS_HOLD, False)


def _quota_lacked(claim: Claim, group: Group) -> list[str]:
    """The keys of the group's ceilings under which the holder does not fit yet."""
    asked = dict(claim.amounts)
    return [key for key, most in group.quota.max if group.used[key] + asked.get(key, 0) > most]
