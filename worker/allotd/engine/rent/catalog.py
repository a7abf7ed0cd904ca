"""The templates as a pool with one host of each, so that the constraints which place work say what could run it."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from allotd.engine.fit.bias import MISS, SHARED, Eligibility, Filter, reservation_of
from allotd.engine.plugins import Plugins
from allotd.engine.rent.bins import Bins, copies
from allotd.kernels.rows import CPU, PORTS, Ints
from allotd.messages.commands import Machine, Request, SetHost, Template, UpdateHost
from allotd.state.apply import apply
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rentals import Supply
from allotd.state.room import count_ports
from allotd.state.shapes import ask_of
from allotd.state.work import Task, one_of_each

_MOST_REMEMBERED = 4_096


class Fit(NamedTuple):
    """What each template is to one kind of task."""

    ask: Ints  # in the catalog's columns
    matches: Mask  # by labels, taints, reservations and plug-ins
    copies: Ints  # how many such tasks one of its hosts holds; 0 where it does not match
    misses: Ints  # preferences
    worth: float  # the least that one task can cost, which is on a host that is full of its like
    reads_load: bool  # a plug-in does, so that only a search can tell


def registration(id: str, template: Template, machine: Machine) -> SetHost:
    """What a host of this template is expected to say when it comes."""
    update = UpdateHost(id, taints=template.taints, reserved_for=template.reserved_for)
    return SetHost(id, structs.replace(machine, lease=None), update)


class Catalog:
    """Arrays have an entry for each template: the cheapest first, and then by id."""

    def __init__(self, supplies: Sequence[Supply], plugins: Plugins) -> None:
        self.supplies = sorted(supplies, key=lambda supply: (supply.template.machine.cost, supply.template.id))
        self.index_of = {supply.template.id: index for index, supply in enumerate(self.supplies)}
        self._plugins = structs.replace(plugins, faults=None)
        self._pool = Pool()
        for supply in self.supplies:
            apply(self._pool, registration(supply.template.id, supply.template, supply.machine))
        room = self._pool.room
        count = len(self.supplies)
        self.prices: Ints = self._pool.hosts.price[:count]
        self.empty = Bins(room.capacity[:count], room.all_devices[:count], room.all_cells[:count])
        self._filters: dict[Hashable, Filter] = {}
        self._fits: dict[Hashable, Fit] = {}

    def ask(self, request: Request, *, with_cells: bool = True) -> Ints:
        if not with_cells:
            request = structs.replace(request, numa=0)
        return np.array(ask_of(request, self._pool.room.columns, self.empty.rows.shape[1]), np.int64)

    def fit(self, task: Task) -> Fit:
        request = task.shape.request
        failures = task.failures
        unsuited = frozenset(failures.unsuited_templates if failures else ())
        who = Eligibility(reservation_of(self._pool.hosts, task.group), unsuited=unsuited)
        known = self._fits.get((request, who))
        if known is None:
            if len(self._fits) >= _MOST_REMEMBERED:
                self._fits.clear()
                self._filters.clear()
            known = self._fits[request, who] = self._fit(request, who)
        return known

    def suitable(self, tasks: list[Task]) -> Mask:
        """The templates that could run some of these tasks."""
        could_run: Mask = np.any([self.fit(task).copies > 0 for task in one_of_each(tasks)], axis=0)
        return could_run

    def lacking(self, task: Task) -> list[str]:
        """The resources, and perhaps "ports", of which no matching template has enough for the task."""
        request = task.shape.request
        machines = [self.supplies[index].machine for index in np.flatnonzero(self.fit(task).matches).tolist()]
        if not machines:
            return []
        has = [dict(machine.resources) for machine in machines]
        names = [name for name, amount in request.resources if all(each.get(name, 0) < amount for each in has)]
        has_ports = any(count_ports(machine.ports) >= request.ports for machine in machines)
        return names if has_ports else [*names, "ports"]

    def codes(self, label: str) -> Ints:
        """Equal for templates that have the same value for the label, and 0 for those that have none."""
        return self._pool.hosts.label(label).codes[: len(self.supplies)].astype(np.int64)

    def free_room(self, pool: Pool, slots: Ints) -> Bins:
        """Of some hosts of the real pool."""
        room = pool.room
        rows = np.zeros((len(slots), self.empty.rows.shape[1]), np.int64)
        rows[:, :CPU] = room.rows[slots, :CPU]
        rows[:, PORTS] = room.rows[slots, PORTS]
        for name, column in self._pool.room.columns.items():
            if name in room.columns:
                rows[:, column] = room.rows[slots, room.columns[name]]
        return Bins(rows, room.devices[slots], room.cells[slots])

    def _fit(self, request: Request, who: Eligibility) -> Fit:
        count = len(self.supplies)
        filter = self._filter(request, who)
        matches = filter.usable[:count]
        for rule in request.rules:
            if not rule.soft:
                matches = matches & (self.codes(rule.level) != 0)
        ask = self.ask(request)
        held = copies(self.empty, ask) * matches
        worth = float((self.prices[held > 0] / held[held > 0]).min()) if held.any() else 0.0
        return Fit(ask, matches, held, (filter.bias[:count] + SHARED // 2) // MISS, worth, filter.reads_load)

    def _filter(self, request: Request, who: Eligibility) -> Filter:
        key = (request if self._plugins.constraints else (request.require, request.prefer, request.tolerate)), who
        if key not in self._filters:
            self._filters[key] = Filter(self._pool.hosts, self._plugins, request, who, {})
        return self._filters[key]
