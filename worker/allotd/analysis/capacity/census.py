"""The running tasks, gathered into cohorts that can be counted instead of placed."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from allotd.analysis.capacity.guarantees import margins
from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.kernels.rows import CPU, DEVICE, HELD, Ints
from allotd.kernels.search.room import how_many
from allotd.messages.commands import Rule
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.room import Room
from allotd.state.rules import RuleKey, exclusive_levels, rule_key, shut_others_out
from allotd.state.work import Task

Floats = NDArray[np.floating[Any]]
COUNTLESS = 1 << 31  # of copies of a task: more than any pool runs


class Cohort(Struct, eq=False):
    """Tasks with one request that see the same hosts, and are members of the same rules."""

    tasks: list[Task]
    ask: Ints
    host_set: int  # which of the census's masks
    keys: tuple[RuleKey, ...]  # one for each of the request's rules

    def rules(self) -> Iterator[tuple[RuleKey, Rule]]:
        return zip(self.keys, self.tasks[0].shape.rules, strict=False)  # a bundle of bands.py has no keys


class Census:
    def __init__(self, finder: Finder) -> None:
        finder.refresh()
        self.finder = finder
        self.pool = finder.pool
        self.room = finder.pool.room
        hosts = self.pool.hosts
        # In the order of their ids, since slots must not reach an answer.
        self.alive = np.array([host.slot for _, host in sorted(hosts.by_id.items()) if not host.lost], np.int64)
        self.host_sets: list[Mask] = []  # the hosts that a cohort may use at any load
        self.sure_sets: list[Mask] = []  # those of them that no hold and no ceiling could keep it off
        self.is_restricted = False  # whether that, or kept room, can matter
        self.reads_load = False  # whether a plug-in's verdicts change as tasks move, so that counting proves nothing
        holds = self.pool.holds
        self._held_slots = [*holds.on_slot, *holds.by_priority.on_slot]
        self._groups_with_holds = {*holds.of_group, *holds.by_priority.of_group}
        self._by_terms: dict[Hashable, int] = {}
        self._by_hosts: dict[bytes, int] = {}

        self.cohorts = self._gather()
        tasks = [task for cohort in self.cohorts for task in cohort.tasks]
        self.running = len(tasks)
        self.kept = self._kept_from(tasks)
        self.is_restricted |= bool(self.kept.any())
        restarting = [task for task in tasks if task.restarts_with]
        self.jobs_restart = bool(restarting)
        self.margins = sorted(margins(self.pool, self.alive, restarting))  # of guarantees, the narrowest first

    def typical_host(self) -> Floats:
        """The mean capacity, in the columns from CPU on. It is at least 1, so that it can be divided by."""
        mean: Floats = self.room.capacity[self.alive, CPU:].mean(axis=0).clip(1)
        return mean

    def _gather(self) -> list[Cohort]:
        cohorts: dict[Hashable, Cohort] = {}
        for slot in self.alive.tolist():
            for task in self.pool.tasks_on(slot):
                keys = tuple(rule_key(task, rule) for rule in task.shape.rules)
                host_set = self._host_set(task)
                likeness = task.shape.request, host_set, keys
                if likeness not in cohorts:
                    cohorts[likeness] = Cohort([], self.room.ask(task.shape), host_set, keys)
                cohorts[likeness].tasks.append(task)
        return list(cohorts.values())

    def _kept_from(self, tasks: list[Task]) -> Ints:
        """By column, the room that is kept for guarantees and that some of these tasks may not use."""
        groups = {task.group for task in tasks if not task.terms.preemptible}
        total: Ints = np.zeros_like(self.room.rows[0])
        for owner, kept in self.finder.reserved.kept.items():
            if any(owner not in group.lineage for group in groups):
                total += kept.amounts.sum(axis=0)
        return total

    def _host_set(self, task: Task) -> int:
        """The index of the task's masks in `host_sets` and `sure_sets`. They are added if they are new."""
        finder = self.finder
        pool = self.pool
        request = task.shape.request
        levels = frozenset(rule.level for rule in request.rules if not rule.soft) if request.rules else None
        read_by_filter = request if finder.plugins.constraints else (request.require, request.tolerate)
        reserved = finder.reserved
        may_be_bound = task.terms.preemptible or task.group.path in self._groups_with_holds
        obeys_holds = bool(self._held_slots and may_be_bound and reserved.binding(reserved.rights([task]), HELD))
        capped = tuple(self._capped(task)) if task.group.labelled_ceilings else ()
        largest = tuple(self._largest_to_itself(task)) if levels and shut_others_out([task]) else ()
        terms = read_by_filter, finder.eligibility(task), obeys_holds, capped, largest, levels
        if terms in self._by_terms:
            return self._by_terms[terms]

        filter = finder.filter(task)
        self.reads_load |= filter.reads_load and bool(finder.plugins.constraints)
        self.is_restricted |= obeys_holds or bool(capped or largest)
        possible = filter.usable
        for level in levels or ():
            possible &= pool.hosts.label(level).codes != ABSENT
        sure = possible & ~pool.hosts.mask(self._held_slots if obeys_holds else ())
        for key in capped:
            sure &= ~pool.labelled.hosts(key)
        for node, key, most in largest:
            sure &= pool.shut_out.cost_of_hosts(node, key, alone=True) <= most

        bits = np.packbits((possible, sure, filter.usable)).tobytes()
        if bits not in self._by_hosts:
            self._by_hosts[bits] = len(self.host_sets)
            self.host_sets.append(possible)
            self.sure_sets.append(sure)
        self._by_terms[terms] = self._by_hosts[bits]
        return self._by_hosts[bits]

    def _capped(self, task: Task) -> Iterator[str]:
        """The ceilings on a label that could keep it off such hosts. One that it is under already has room for it."""
        charged = self.pool.labelled.charges(task.shape, task.slot)
        for node, key, limit in task.group.labelled_ceilings:
            resource = resource_of(key)
            if resource in task.shape.amounts and node.used[key if key in charged else resource] > limit:
                yield key

    def _largest_to_itself(self, task: Task) -> Iterator[tuple[Group, str, int]]:
        """For each ceiling that its exclusivity could go over, the most that a host may count for and surely do.

        A task that has just its host to itself gives that back. Of any other, no host is sure.
        """
        pool = self.pool
        has_only_its_host = set(exclusive_levels(task.shape)) == {"host"} and len(pool.tasks_on(task.slot)) == 1
        for node, key, limit in turning_on_hosts(task.group, [task]):
            if limit < pool.room.listed[resource_of(key)]:
                counts = key not in pool.labelled.parts or pool.labelled.hosts(key)[task.slot]
                own = pool.room.capacity.item(task.slot, pool.room.columns[resource_of(key)]) if counts else 0
                yield node, key, own if has_only_its_host and node.used[key] <= limit else -1


def homes(tasks: list[Task]) -> Counter[int]:
    """How many of them run on each slot."""
    return Counter(task.slot for task in tasks)


class Entries:
    """Amounts that each cohort has on each host, laid out so that any weighting of cohorts sums by host."""

    def __init__(self, spread: list[Counter[int]], slots: int) -> None:
        self._slots = slots
        self._cohort = np.repeat(np.arange(len(spread)), [len(counts) for counts in spread])
        self._slot = np.array([slot for counts in spread for slot in counts], np.int64)
        self._count = np.array([count for counts in spread for count in counts.values()], np.float64)

    def by_host(self, weights: Floats | Mask) -> Floats:
        return np.bincount(self._slot, weights[self._cohort] * self._count, self._slots).astype(np.float64)


def copies(room: Room, ask: Ints) -> Ints:
    """Just how many more of one ask each host has room for."""
    most = np.full(len(room.rows), COUNTLESS, np.int64)
    how_many(room.rows, room.devices, room.cells, ask, np.arange(len(most)), most)
    return most


def has_whole_seat(pool: Pool, task: Task) -> bool:
    """A task may hold devices, cells or ports that its host no longer offers, or that are bad."""
    seat = task.seat
    if not seat:
        return True
    host = pool.hosts.by_slot[task.slot]
    machine = host.machine
    request = task.shape.request
    devices = dict(machine.resources).get("gpu", 0) // DEVICE
    taken = pool.room.ports_taken.get(task.slot, {})
    good_gpus = sum(device < devices and device not in host.bad_gpus for device in seat.gpus)
    good_cells = sum(cell < len(machine.cells) for cell in seat.cells)
    good_ports = sum(taken[port] == 1 and any(a <= port <= b for a, b in machine.ports) for port in seat.ports)
    return (good_gpus, good_cells, good_ports) == (math.ceil(task.shape.gpu / DEVICE), request.numa, request.ports)
