"""What each host has and has free, as the arrays that kernels/rows.py describes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from functools import lru_cache

import numpy as np

from allotd.kernels import rows as layout
from allotd.kernels.rows import BIT_OF, CELLS, DEVICE, DEVICES, FENCES, NAMED, PORTS, TASKS, Ints, add_rows, touch
from allotd.messages.commands import Amounts, Machine
from allotd.state.changes import Seat
from allotd.state.padding import padded
from allotd.state.shapes import STANDARD, Shape, ask_of

_BY_COLUMN = "rows", "capacity", "lent", "needed", "kept", "shut_out", "withheld"
_BY_DEVICE = "devices", "all_devices"
_BY_CELL = "cells", "all_cells"


@lru_cache(maxsize=1_024)
def indexes(bits: int) -> tuple[int, ...]:
    """The devices or cells that a kernel chose, one bit each."""
    bits &= (1 << 64) - 1
    return tuple(index for index in range(bits.bit_length()) if bits >> index & 1)


@lru_cache(maxsize=1_024)
def bits_of(indexes: tuple[int, ...]) -> int:
    return int(BIT_OF[list(indexes)].sum())


class Room:
    PORTS = ""  # as the name of an amount, which no resource has

    def __init__(self, slots: int) -> None:
        self.columns = dict(STANDARD)
        self.layout = 0  # goes up whenever an array is replaced or a column changes its meaning
        self.column_changes = 0  # goes up for the second alone
        self.rows: Ints = np.zeros((slots, NAMED), np.int64)
        self.capacity = self.rows.copy()  # each row as it would be with nothing running
        self.lent = self.rows.copy()  # what preemptible tasks take
        self.needed = self.rows.copy()  # by the hold on the host: see state/holds.py
        self.kept = self.rows.copy()  # for guarantees; the engine chooses this, as it does the spares
        self.shut_out = self.rows.copy()  # by exclusivity: see state/shut_out.py
        self.withheld = self.rows.copy()  # from `rows`, on trial
        self.devices: Ints = np.zeros((slots, 1), np.int64)
        self.all_devices = self.devices.copy()  # likewise with nothing running
        self.cells: Ints = np.zeros((slots, 1, 2), np.int64)
        self.all_cells = self.cells.copy()
        self.ports_taken: dict[int, dict[int, int]] = {}  # by slot and port, its holders: adopted tasks may share one
        self.listed: Counter[str] = Counter()  # the capacity of all hosts, usable or not
        self.port_ranges: dict[int, tuple[tuple[int, int], ...]] = {}
        self.log: Ints = np.zeros(1, np.int64)
        self.grow(slots)

    def grow(self, slots: int) -> None:
        for names in (_BY_COLUMN, _BY_DEVICE, _BY_CELL):
            self._resize(names, 0, slots)
        self._log_began = self.log.item(0)
        self.log = np.pad(self.log[:1], (0, 1 << slots.bit_length()))

    @property
    def changes(self) -> int:
        """How often any host has been touched."""
        return int(self.log.item(0))

    def copy(self) -> "Room":
        """One whose loads and fences can be changed without touching these."""
        room = copy(self)
        for name in ("rows", "lent", "needed", "kept", "shut_out", "withheld", "devices", "cells", "log"):
            setattr(room, name, getattr(self, name).copy())
        room.ports_taken = {slot: taken.copy() for slot, taken in self.ports_taken.items()}
        return room

    def register(self, names: Iterable[str]) -> bool:
        """Give each resource a column. Returns whether any was new."""
        new = sorted(set(names) - self.columns.keys())
        for name in new:
            self.column_changes += 1
            width = self.rows.shape[1]
            self.columns[name] = min(set(range(NAMED, width + 1)) - set(self.columns.values()))
            self._resize(_BY_COLUMN, 1, max(width, self.columns[name] + 1))
        return bool(new)

    def unlisted(self) -> list[str]:
        """The resources that have a column, though they are not standard and no host has them."""
        return [name for name, column in self.columns.items() if column >= NAMED and not self.listed[name]]

    def unregister(self, name: str) -> None:
        del self.columns[name], self.listed[name]
        self.layout += 1
        self.column_changes += 1

    def describe(self, slot: int, machine: Machine, bad_gpus: tuple[int, ...]) -> None:
        """Set the capacity of a slot that nothing is charged to. Its resources must be registered."""
        before = self.capacity[slot].tolist()
        row = [0] * self.rows.shape[1]
        for name, amount in machine.resources:
            if amount:
                row[self.columns[name]] = amount
        row[PORTS] = count_ports(machine.ports)
        row[DEVICES] = row[layout.GPU] // DEVICE
        row[CELLS] = len(machine.cells)
        if row[DEVICES] > self.devices.shape[1]:
            self._resize(_BY_DEVICE, 1, row[DEVICES])
        if row[CELLS] > self.cells.shape[1]:
            self._resize(_BY_CELL, 1, row[CELLS])
        bad = [device for device in bad_gpus if device < row[DEVICES]]
        row[layout.GPU] -= len(bad) * DEVICE
        for name, column in self.columns.items():
            self.listed[name] += row[column] - before[column]
        self.capacity[slot] = row
        self.rows[slot, TASKS:] = self.capacity[slot, TASKS:]
        self.all_devices[slot] = self.all_cells[slot] = 0
        self.all_devices[slot, : row[DEVICES]] = DEVICE
        for device in bad:
            self.all_devices[slot, device] = 0
        if machine.cells:
            self.all_cells[slot, : row[CELLS]] = machine.cells
        self.devices[slot] = self.all_devices[slot]
        self.cells[slot] = self.all_cells[slot]
        self.port_ranges[slot] = machine.ports
        self.touch(slot)

    def ask(self, shape: Shape) -> Ints:
        """The shape's amounts as a row. The result is not to be changed."""
        if shape.layout != self.layout:
            shape.ask = np.array(ask_of(shape.request, self.columns, self.rows.shape[1]), np.int64)
            shape.layout = self.layout
        return shape.ask

    def charge_ports(self, slot: int, asked: int, ports: tuple[int, ...], sign: int) -> None:
        """Take these ports, or free them. The number that was `asked` is charged with the task's other amounts."""
        # An adopted task may share a port, or hold one that the host has lost.
        uncounted = asked - self._count_ports(slot, ports, sign)
        if uncounted:
            self.rows[slot, PORTS] += sign * uncounted

    def seat(self, slot: int, shape: Shape, gpus: int, cells: int) -> Seat:
        """With the devices and cells that a kernel chose, and the lowest free ports."""
        ports = self.free_ports(slot, shape.request.ports) if shape.request.ports else ()
        return Seat(indexes(gpus), indexes(cells), ports)

    def free_ports(self, slot: int, count: int) -> tuple[int, ...]:
        """The lowest that are free, up to `count`."""
        taken = self.ports_taken.get(slot, ())
        found: list[int] = []
        for low, high in self.port_ranges[slot]:
            for port in range(low, high + 1):
                if len(found) == count:
                    return tuple(found)
                if port not in taken:
                    found.append(port)
        return tuple(found)

    def set_amounts(self, row: Ints, amounts: Mapping[str, int]) -> None:
        for name, amount in amounts.items():
            column = PORTS if name == self.PORTS else self.columns.get(name)
            if column is not None:
                row[column] = amount

    def amounts(self, row: Ints) -> Amounts:
        listed = row.tolist()
        return tuple(
            (name, listed[at]) for name, at in sorted((*self.columns.items(), (self.PORTS, PORTS))) if listed[at]
        )

    def withhold(self, slots: Ints, amounts: Ints, sign: int) -> None:
        layout.withhold(self.rows, self.log, slots, amounts, sign)
        add_rows(self.withheld, slots, sign * amounts)

    def fence(self, slots: Iterable[int], step: int) -> None:
        for slot in slots:
            self.rows[slot, FENCES] += step
            self.touch(slot)

    def touch(self, slot: int) -> None:
        touch(self.rows, self.log, slot)

    def changed_since(self, seen: int) -> Ints:
        """The slots that have been touched since the log had so many entries. Some may come twice."""
        end = self.log.item(0)
        log = self.log
        if end - seen >= len(self.rows) or seen < self._log_began:
            return np.flatnonzero(self.rows[:, layout.LOGGED] >= seen)
        return log[1 + (np.arange(seen, end) & (len(log) - 2))]

    def _count_ports(self, slot: int, ports: tuple[int, ...], sign: int) -> int:
        """Returns how many of the host's own ports that took or freed."""
        taken = self.ports_taken.setdefault(slot, {})
        changed = 0
        for port in ports:
            before = taken.get(port, 0)
            holders = before + sign
            if holders:
                taken[port] = holders
            else:
                del taken[port]
            is_shared = before and holders
            if not is_shared:
                for low, high in self.port_ranges[slot]:
                    changed += low <= port <= high
        if not taken:
            del self.ports_taken[slot]
        return changed

    def _resize(self, names: tuple[str, ...], axis: int, length: int) -> None:
        larger = padded([getattr(self, name) for name in names], axis, length)
        for name, array in zip(names, larger, strict=True):
            setattr(self, name, array)
        self.layout += 1


def count_ports(ranges: Iterable[tuple[int, int]]) -> int:
    return sum(high - low + 1 for low, high in ranges)
