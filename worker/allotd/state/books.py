"""The books of what runs where: hosts' room, groups' use and rules' members.

A place is first occupied, which a trial may undo by vacating it, and only then assigned. Between rounds
every occupied place is assigned, and the books equal a recount of the running tasks.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Protocol

import numpy as np

from allotd.kernels.rows import CPU, MISSING, charge_each
from allotd.state.changes import Seat
from allotd.state.groups import Groups
from allotd.state.hosts import Host, HostTable
from allotd.state.rules import RuleBook
from allotd.state.work import Task, Work, demand

_FEW_TASKS = 3  # so few are charged sooner one by one


class FrozenView(Protocol):
    def keep(self, work: Work) -> None:
        """The work is about to change."""


class Books:
    def __init__(self) -> None:
        self.hosts = HostTable()
        self.room = self.hosts.room
        self.groups = Groups()
        self.rules = RuleBook(self.hosts)
        self.frozen: FrozenView | None = None  # while a snapshot is being written

    def occupy(self, task: Task, slot: int, seat: Seat | None) -> None:
        if self.frozen:
            self.frozen.keep(task)
        task.slot, task.seat = slot, seat
        shape = task.shape
        self.room.charge(slot, shape, seat, 1)
        self.groups.charge(task.group, shape.charges, 1)
        if shape.rules:
            self.rules.count(task, 1)

    def occupy_all(self, tasks: Sequence[Task], places: Sequence[tuple[int, Seat | None]]) -> None:
        """The same for the tasks of one piece of work, with like tasks charged together."""
        for task, (slot, seat) in zip(tasks, places, strict=True):
            if self.frozen:
                self.frozen.keep(task)
            task.slot, task.seat = slot, seat
        for shape, run in groupby(tasks, attrgetter("shape")):
            like = list(run)
            if len(like) > _FEW_TASKS and not shape.has_seat:
                slots = np.array([task.slot for task in like])
                charge_each(self.room.rows, self.room.log, slots, self.room.ask(shape))
                self.rules.count_each(like[0], slots)
                continue
            for task in like:
                self.room.charge(task.slot, shape, task.seat, 1)
                self.rules.count(task, 1)
        self.groups.charge(tasks[0].group, tuple(demand(tasks).items()), 1)

    def note_slots(self, tasks: Sequence[Task], slots: Sequence[int]) -> None:
        """For tasks with no seat or rules, whose hosts and groups the caller charges."""
        for task, slot in zip(tasks, slots, strict=True):
            if self.frozen:
                self.frozen.keep(task)
            task.slot = slot

    def seat(self, task: Task, host: str, seat: Seat | None) -> None:
        """Occupy a place that was not found by a search, so that no host need have the task's resources."""
        if self.room.ask(task.shape)[MISSING]:
            self.room.register(name for name, _ in task.shape.request.resources)
        self.occupy(task, self.hosts.by_id[host].slot, seat)

    def vacate(self, task: Task) -> None:
        if self.frozen:
            self.frozen.keep(task)
        shape = task.shape
        self.room.charge(task.slot, shape, task.seat, -1)
        self.groups.charge(task.group, shape.charges, -1)
        if shape.rules:
            self.rules.count(task, -1)
        task.slot, task.seat = -1, None

    def lend(self, task: Task, slot: int, sign: int) -> None:
        """List a running preemptible task, or take it off the list."""
        group, priority = task.group, task.terms.priority
        self.room.lent[slot, CPU:] += sign * self.room.ask(task.shape)[CPU:]
        if sign > 0:
            group.preemptible.setdefault(priority, {})[task.id] = None
            self.groups.lenders[group.path] = group
            return
        del group.preemptible[priority][task.id]
        if not group.preemptible[priority]:
            del group.preemptible[priority]
        if not group.preemptible:
            del self.groups.lenders[group.path]

    @contextmanager
    def unloaded(self, host: Host) -> Iterator[None]:
        """Take a host's tasks off the books while its capacity and labels change."""
        for task in host.tasks.values():
            self.room.charge(host.slot, task.shape, task.seat, -1)
            self.rules.count(task, -1)
        self.rules.fence_host(host, -1)
        yield
        self.rules.fence_host(host, 1)
        for task in host.tasks.values():
            self.room.charge(host.slot, task.shape, task.seat, 1)
            self.rules.count(task, 1)
