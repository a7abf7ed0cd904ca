"""A pool: its hosts, groups and work, and the books of what runs where.

A place is first occupied, which a trial may undo by vacating it, and only then assigned. Between rounds every occupied
place is assigned, and the books equal a recount of the running tasks.
"""

from collections.abc import Iterable
from copy import copy
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np

from allotd.kernels.rows import MISSING, Floats, Ints
from allotd.messages.codes import WorkState
from allotd.state.apply import APPLY
from allotd.state.changes import FORMAT, AnyChange, Delta, Seat
from allotd.state.ended import EndedIds
from allotd.state.fingerprints import OF_A_JOBS_TASK, of_task
from allotd.state.groups import Groups
from allotd.state.holds import Holds
from allotd.state.hosts import HostTable
from allotd.state.labelled import LabelledKeys
from allotd.state.mix import Mix
from allotd.state.policy import Policy
from allotd.state.rule_book import RuleBook
from allotd.state.shapes import Shapes
from allotd.state.usage import Seconds
from allotd.state.work import Job, Task, Work, count_shapes


class FrozenView(Protocol):
    def keep(self, work: Work) -> None:
        """The work is about to change."""


class Pool:
    def __init__(self) -> None:
        self.format = FORMAT  # under which its last round was decided
        self.round = 0
        self.seq = 0
        self.time = 0.0
        self.missed = 0.0  # seconds in which the worker was away or behind; the lease clock is `time` less this
        self.turn = 0  # counts arrivals and starts, which is what orders them
        self.stage = 0  # these two are revisions: see state/caches.py
        self.cache_epoch = 0
        self.policy = Policy()
        self.hosts = HostTable()
        self.room = self.hosts.room
        self.groups = Groups(self.room)
        self.labelled = LabelledKeys(self.hosts)
        self.rules = RuleBook(self.hosts)
        self.holds = Holds(self.hosts)
        self.tasks: dict[str, Task] = {}
        self.jobs: dict[str, Job] = {}
        self.waiting: dict[str, Task] = {}
        self.waiting_bytes = 0
        self.dependents: dict[str, dict[Work, None]] = {}  # by the id that blocks them
        self.unblocked: list[Work] = []  # or doomed, in this round
        self.moved: dict[Task, None] = {}  # the running tasks whose last start was a move
        self.started_or_stopped: dict[Task, None] | None = None  # or updated; None unless somebody follows them
        self.resized: set[Job] = set()  # for the same follower, the jobs that gained or lost tasks
        self.ended = EndedIds()
        self.shapes = Shapes()
        self.mix = Mix()
        self.frozen: FrozenView | None = None  # while a snapshot is being written

    def state_of(self, id: str) -> WorkState | None:
        if task := self.tasks.get(id):
            return "running" if task.running else "waiting"
        if job := self.jobs.get(id):
            return "running" if any(self.tasks[member].running for member in job.members) else "waiting"
        return "ended" if id in self.ended.codes else None

    def work(self, id: str) -> Work:
        return self.tasks.get(id) or self.jobs[id]

    def tasks_of(self, work: Work) -> list[Task]:
        """The tasks that would start if this work were placed. A running task stands for all that move with it."""
        if isinstance(work, Job):
            return [self.tasks[id] for id in work.gang]
        return self.running_tasks(work.job) if work.started and work.job and work.job.restart == "job" else [work]

    def tasks_on(self, slot: int) -> list[Task]:
        """The tasks that are assigned to a host, in the order in which they started."""
        return self.hosts.by_slot[slot].tasks_in_order()

    def running_tasks(self, job: Job) -> list[Task]:
        return [task for id in job.members if (task := self.tasks[id]).started]

    def ask(self, tasks: list[Task]) -> Ints:
        """What they ask in all. The result is not to be changed."""
        total = self.room.ask(tasks[0].shape)
        if len(tasks) > 1:
            total = reduce(add, [self.room.ask(shape) * count for shape, count in count_shapes(tasks).items()])
        return total

    def totals(self) -> Floats:
        """The capacity of the hosts in service, by column."""
        totals = np.zeros(self.room.rows.shape[1])
        for resource, total in self.hosts.totals.items():
            totals[self.room.columns[resource]] = total
        return totals

    def fingerprint(self, work: Work) -> int:
        """Of the submission that took its id; 0 if that is not known."""
        if work.fingerprint or type(work) is not Task:
            return work.fingerprint
        return OF_A_JOBS_TASK if work.job else of_task(work.group.path, work.shape, work.terms, work.meta)

    def usage(self, first_day: int, last_day: int, now: float) -> Seconds:
        """What each group and its subgroups used on those days. What runs is counted up to `now`."""
        return self.groups.accounts.seconds(first_day, last_day, self.time, now) if self.format > 1 else {}

    def fork(self) -> "Pool":
        """One whose hosts can be loaded and fenced without touching these. It shares all else, work included."""
        pool = copy(self)
        pool.hosts, pool.room = copy(self.hosts), self.room.copy()
        pool.hosts.room = pool.room
        pool.rules, pool.holds = self.rules.on(pool.hosts), self.holds.on(pool.hosts)
        return pool

    # Rounds

    def begin_round(self, number: int, time: float, absent: float, format: int = FORMAT) -> None:
        if format > 1:
            if self.format == 1:
                self.groups.accounts.begin_remembering(self.time)
            self.groups.accounts.pass_time(self.time, time, self.policy.half_life)
        self.round, self.time, self.format = number, time, format
        self.missed += absent
        self.begin_stage()

    def begin_stage(self) -> None:
        """What stands still during a stage, such as the room that is kept for guarantees, is now stale."""
        self.stage += 1

    def drop_caches(self) -> None:
        self.cache_epoch += 1

    def apply(self, change: AnyChange) -> None:
        APPLY[type(change)](self, change)

    def end_round(self) -> None:
        accounts = self.groups.accounts
        self.groups.end_round()
        if self.format > 1:
            accounts.end_round(self.time, self.policy.half_life)
        else:
            accounts.forget_idle(self.time)
        for resource in self.room.unlisted():
            if not self.groups.root.used[resource]:
                accounts.retire(resource)
                self.room.unregister(resource)
        self.unblocked.clear()
        self.begin_stage()

    def apply_round(self, delta: Delta) -> None:
        self.begin_round(delta.round, delta.time, delta.absent, delta.format)
        for change in delta.changes:
            APPLY[type(change)](self, change)
        self.end_round()
        self.seq = delta.seq

    def keep(self, work: Work) -> None:
        """Call before changing work, so that a snapshot that is under way still gets it as it was."""
        if self.frozen:
            self.frozen.keep(work)

    def note_resized(self, job: Job) -> None:
        if self.started_or_stopped is not None:
            (self.resized.add if job.members else self.resized.discard)(job)

    # The books

    def occupy(self, task: Task, slot: int, seat: Seat | None) -> None:
        if self.frozen:
            self.frozen.keep(task)
        task.slot, task.seat = slot, seat
        self.charge(task, 1)

    def vacate(self, task: Task) -> None:
        if self.frozen:
            self.frozen.keep(task)
        self.charge(task, -1)
        task.slot, task.seat = -1, None

    def seat(self, task: Task, host: str, seat: Seat | None) -> None:
        """Occupy a place that was not found by a search, so that no host need have the task's resources."""
        if self.room.ask(task.shape)[MISSING]:
            self.register(name for name, _ in task.shape.request.resources)
        self.occupy(task, self.hosts.by_id[host].slot, seat)

    def charge(self, task: Task, sign: int) -> None:
        """Enter a task's place in the books of its host, its groups and its rules, or take it out."""
        room, shape, group, preemptible = self.room, task.shape, task.group, task.terms.preemptible
        ask = shape.ask if shape.layout == room.layout else room.ask(shape)
        room.charge(task.slot, ask, sign, preemptible)
        self.groups.accounts.charge(group.leaf, ask, sign, preemptible)
        if task.seat:
            room.charge_seat(task.slot, shape, task.seat, sign)
        if shape.rules:
            self.rules.count(task, sign)
        if self.labelled.parts:
            self.charge_labelled(task, sign)
        if self.holds.claims:
            self.holds.count(task, self.charges(task), sign, self.time)

    def charge_labelled(self, task: Task, sign: int) -> None:
        charges = self.labelled.charges(task.shape, task.slot)
        self.groups.charge_labelled(task.group, charges, sign, task.terms.preemptible)

    def charges(self, task: Task, slot: int | None = None) -> dict[str, int]:
        """What a task counts under quotas on its host, or on another. The result is not to be changed."""
        if not self.labelled.parts:
            return task.shape.amounts
        return task.shape.amounts | self.labelled.charges(task.shape, task.slot if slot is None else slot)

    def register(self, resources: Iterable[str]) -> None:
        if self.room.register(resources):
            self.groups.follow_columns()
