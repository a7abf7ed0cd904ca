"""Hosts and quota that are kept for work which has waited long, and what the pool has learnt from earlier holds.

A hold counts on the tasks that will have left by its start time. `room.needed` is what it must have of each host's
free room beyond what those give back; only the rest is left over for work that would stay longer.
"""

from collections.abc import Sequence
from copy import copy

from msgspec import Struct

from allotd.kernels.accounts import HAS_HOLD
from allotd.kernels.rows import CPU, HELD
from allotd.messages.commands import Amounts
from allotd.state.accounts import Accounts
from allotd.state.changes import Hold
from allotd.state.groups import Group
from allotd.state.hosts import HostTable
from allotd.state.task_table import Tasks
from allotd.state.work import Task, Work, after

# A hold with no start time lets next to nothing in. So such holds may cover the whole pool for this share of the time,
BUDGET_RATE = 0.03
_FULL_BUDGET = 86_400.0  # and for so many seconds at a stretch.
_RUN_TIME_MEMORY = 0.99  # for each task that finishes
_LONGEST_SETBACK = 7 * 86_400.0
_HOSTS_REMEMBERED = 1_000
_MOST_DOUBLINGS = 40
WHOLE_POOL = ""  # among the groups that rest after a lapse


class Claim(Struct, array_like=True):
    """A hold in force."""

    id: str
    group: str
    priority: int
    amounts: Amounts  # that it will be charged
    hosts: dict[str, Amounts]  # with what it needs on each
    groups: dict[str, dict[str, int]]  # whose ceilings it holds, with what they get back by its start
    starts_by: float | None
    seniority: int  # a holder gives way only to older holds on quota, or two could block each other
    began: float
    progress: float  # when it began, or something that it lacks was last freed

    def counts_on(self, task: Task, now: float) -> bool:
        """Whether the task will have left by the start."""
        if task.backfilled or self.starts_by is None:
            return task.backfilled
        ends = task.ends if task.started else task.would_end(now)
        return ends <= self.starts_by


class Setback(Struct, array_like=True):
    """What work carries from the holds that lapsed on it."""

    lapses: int
    lapsed_at: float
    barred_until: float
    tried: tuple[str, ...]


class HoldHistory(Struct, array_like=True):
    setbacks: dict[str, Setback] = {}
    resting: dict[str, float] = {}  # until when no hold without a start time begins, in a group or the whole pool
    budget: float = _FULL_BUDGET
    budget_at: float = 0.0
    spending: float = 0.0  # the share of the hosts that has been held with no start time since then
    run_seconds: float = 0.0  # these two fade; their ratio is the typical run time
    runs: float = 0.0


class Holds:
    def __init__(self, hosts: HostTable, accounts: Accounts, tasks: Tasks) -> None:
        self.claims: dict[str, Claim] = {}  # by work id, oldest first
        self.history = HoldHistory()
        self.of_group: dict[str, Claim] = {}  # at most one for each group
        self.on_slot: dict[int, Claim] = {}
        self.on_quota: dict[str, dict[str, Claim]] = {}  # by the limiting group, then work id
        self.version = 0  # goes up when a hold begins, changes or ends
        self._hosts = hosts
        self._accounts = accounts
        self._tasks = tasks

    @property
    def typical_run(self) -> float:
        return self.history.run_seconds / (self.history.runs or 1)

    def on(self, hosts: HostTable) -> "Holds":
        """The same holds, over a copy of the hosts."""
        holds = copy(self)
        holds._hosts = hosts
        return holds

    def budget(self, now: float) -> float:
        """For how many seconds holds with no start time could now cover the whole pool."""
        history = self.history
        return min(history.budget + (BUDGET_RATE - history.spending) * (now - history.budget_at), _FULL_BUDGET)

    def slots(self, claim: Claim) -> list[int]:
        return [self._hosts.by_id[id].slot for id in claim.hosts]

    def begin(self, hold: Hold, work: Work, turn: int, now: float, *, renews_patience: bool) -> None:
        """Start a hold, or give the one that the work has another plan."""
        claim = Claim(
            hold.id,
            work.group.path,
            work.terms.priority,
            hold.amounts,
            hosts=dict(zip(hold.hosts, hold.needs, strict=True)),
            groups=dict(zip(hold.groups, map(dict, hold.returning), strict=True)),
            starts_by=hold.starts_by,
            seniority=turn,
            began=now,
            progress=now,
        )
        if earlier := self.claims.get(hold.id):
            claim.seniority = earlier.seniority
            claim.began = earlier.began
            loses_its_start_time = earlier.starts_by is not None and hold.starts_by is None
            if not (renews_patience and loses_its_start_time):  # see `drop_host`
                claim.progress = earlier.progress
            self._list(earlier, -1, now)
        self.enter(claim, now)
        self._follow_spending(now)

    def enter(self, claim: Claim, now: float) -> None:
        self.claims[claim.id] = claim
        self._list(claim, 1, now)

    def end(self, id: str, lapsed: bool, now: float) -> None:
        claim = self.claims.pop(id, None)
        if claim is None:
            return
        self._list(claim, -1, now)
        self._follow_spending(now)
        if lapsed:
            self._note_lapse(claim, now)

    def forget(self, id: str, now: float) -> None:
        """End the hold and drop the setbacks of work that has stopped waiting, for a place or for a move."""
        self.end(id, False, now)
        self.history.setbacks.pop(id, None)

    def forget_all(self, tasks: Sequence[Task], now: float) -> None:
        if self.claims or self.history.setbacks:
            for task in tasks:
                if task.id in self.claims or task.id in self.history.setbacks:
                    self.forget(task.id, now)

    def concerned(self, tasks: Sequence[Task]) -> list[Task]:
        """Those of some placed tasks that are on held hosts or under held quota, or have or have had a hold."""
        if not (self.claims or self.history.setbacks):
            return []
        return [
            task
            for task in tasks
            if task.slot in self.on_slot
            or task.id in self.claims
            or task.id in self.history.setbacks
            or (self.on_quota and any(group.path in self.on_quota for group in task.group.lineage))
        ]

    def drop_host(self, id: str, now: float, *, renews_patience: bool) -> None:
        """The hold that has this host goes on without it, and without a start time until it is planned again."""
        if claim := self.on_slot.get(self._hosts.by_id[id].slot):
            if renews_patience and claim.starts_by is not None:
                claim.progress = now  # it was on time until now, so it must not lapse for having got nowhere
            self._list(claim, -1, now)
            del claim.hosts[id]
            claim.starts_by, claim.groups = None, {path: {} for path in claim.groups}
            self._list(claim, 1, now)

    def count(self, task: Task, charges: dict[str, int], sign: int, now: float) -> None:
        """A task takes a place, or leaves it. The holds that count on it get so much more back, or less."""
        claim = self.on_slot.get(task.slot)
        if claim and claim.counts_on(task, now):
            self._hosts.room.needed[task.slot, CPU:] -= sign * self._hosts.room.ask(task.shape)[CPU:]
        if not self.on_quota:
            return
        for group in task.group.lineage:
            for claim in self.on_quota.get(group.path, {}).values():
                if claim.counts_on(task, now):
                    returning = claim.groups[group.path]
                    for key in returning.keys() & charges.keys():
                        returning[key] += sign * charges[key]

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

    def note_runs(self, starts: list[float], now: float) -> None:
        """Tasks that started at these times have finished."""
        seconds = self.history.run_seconds
        runs = self.history.runs
        for start in starts:
            seconds = _RUN_TIME_MEMORY * seconds + (now - start)
            runs = _RUN_TIME_MEMORY * runs + 1
        self.history.run_seconds = seconds
        self.history.runs = runs

    def _note_lapse(self, claim: Claim, now: float) -> None:
        """Bar the work from another hold, twice as long each time. Its group and the pool rest for a while too."""
        history = self.history
        lasted = now - claim.began
        before = history.setbacks.get(claim.id, Setback(0, 0, 0, ()))
        lapses = min(before.lapses + 1, _MOST_DOUBLINGS)
        barred_until = after(now, min(lasted * 2**lapses, _LONGEST_SETBACK))
        tried = (*before.tried, *claim.hosts)[-_HOSTS_REMEMBERED:]
        history.setbacks[claim.id] = Setback(lapses, now, barred_until, tried)

        history.resting = {path: until for path, until in history.resting.items() if until > now}
        history.resting[claim.group] = after(now, lasted)
        if claim.hosts:
            history.resting[WHOLE_POOL] = after(now, lasted * len(claim.hosts) / len(self._hosts.by_id))

    def _list(self, claim: Claim, sign: int, now: float) -> None:
        """Fence a hold's hosts and list it by group, host and quota; or with a `sign` of -1, undo that."""
        room = self._hosts.room
        slots = self.slots(claim)
        self.version += 1
        room.fence(slots, sign * HELD)
        room.needed[slots] = 0
        if sign > 0:
            self._index(claim, slots, now)
        else:
            self._unindex(claim, slots)

    def _index(self, claim: Claim, slots: list[int], now: float) -> None:
        room = self._hosts.room
        self.of_group[claim.group] = claim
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
        del self.of_group[claim.group]
        for slot in slots:
            del self.on_slot[slot]
        for path in claim.groups:
            del self.on_quota[path][claim.id]
            if not self.on_quota[path]:
                del self.on_quota[path]
                self._accounts.set_flag(self._accounts.rows[path], HAS_HOLD, False)

    def _follow_spending(self, now: float) -> None:
        """From now on, spend the budget by the share of the hosts that is held with no start time."""
        history = self.history
        held = sum(len(claim.hosts) for claim in self.claims.values() if claim.starts_by is None)
        spending = held / len(self._hosts.by_id) if held else 0.0
        if spending != history.spending:
            history.budget = self.budget(now)
            history.budget_at = now
            history.spending = spending


def _quota_lacked(claim: Claim, group: Group) -> list[str]:
    """The keys of the group's ceilings under which the holder does not fit yet."""
    asked = dict(claim.amounts)
    return [key for key, most in group.quota.max if group.used[key] + asked.get(key, 0) > most]
