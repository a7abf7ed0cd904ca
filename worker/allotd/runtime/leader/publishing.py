"""A round's events as records: all of them for the `events` topic, and a copy of some for `orders` and for tenants.

The events are encoded into one text, and the records are cut from that with no Python run for each. Tenants see theirs
differently, so those have a second text.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from allotd.journal.entries import events_checksum
from allotd.kafka.records import NewRecords
from allotd.kernels.compiler import bound
from allotd.kernels.records import MOST_FRAMING_BYTES, Bytes, Lines, write_records
from allotd.kernels.rows import Ints
from allotd.messages.events import Event, TaskAssigned, TaskReleased
from allotd.messages.orders import OrdersLayout, addressee
from allotd.messages.tenancy import as_tenant_sees, work_id
from allotd.runtime.log import RECORD_BYTES, ForTenants, Orders

_READ_TOGETHER = 256  # events, so that they stay in the processor's cache from one step to the next
_USUAL = frozenset({TaskAssigned, TaskReleased})  # most events, whose work and host are read with no call
_END_OF_WORK_KEY = ord("/")  # so that a job and its tasks have one key
_END_OF_HOST_KEY = ord("\n")

_encode_lines = msgspec.json.Encoder().encode_lines


class _Layout:
    """The parts of records, with a line in each for every event."""

    def __init__(self, keys: Lines, key_end: int, values: Lines, traceparents: Lines) -> None:
        self.values = values
        self.traceparents = traceparents
        self._keys = keys
        self._key_end = key_end
        self._write_records: Callable[[Ints, Bytes], tuple[int, int]] | None = None

    def encode(self, chosen: Ints, most_bytes: int) -> tuple[bytes, int]:
        out = np.empty(most_bytes, np.uint8)
        if self._write_records is None:
            parts = (self._keys, self._key_end, self.values, self.traceparents)
            self._write_records = bound(write_records, *parts, like=(chosen, out))
        count, size = self._write_records(chosen, out)
        if not count:
            lengths = [_length(lines, chosen[0]) for lines in (self._keys, self.values, self.traceparents)]
            return self.encode(chosen[:1], MOST_FRAMING_BYTES + sum(lengths))
        return out[:size].tobytes(), count


class ChosenLines(NewRecords):
    """A record for each of the lines whose numbers are `chosen`."""

    def __init__(self, layout: _Layout, chosen: Ints) -> None:
        self._layout = layout
        self._chosen = chosen

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[bytes]:
        text, starts = self._layout.values
        return (text[starts[line] : starts[line + 1] - 1].tobytes() for line in self._chosen)

    def encode(self, first: int, most_bytes: int) -> tuple[bytes, int]:
        return self._layout.encode(self._chosen[first:], most_bytes)


class _Texts:
    """Events as they are encoded, a few at a time."""

    def __init__(self) -> None:
        self._count = 0
        self._values: list[bytes] = []
        self._ids: list[bytes] = []
        self._traceparents: list[bytes] = []

    def add(self, events: Sequence[Any]) -> None:
        self._count += len(events)
        self._values.append(_encode_lines(events))
        self._ids.append(_text([event.id if type(event) in _USUAL else work_id(event) or "" for event in events]))
        self._traceparents.append(_text([event.traceparent or "" for event in events]))

    def keyed_by_work(self) -> _Layout:
        ids = _lines(self._ids, self._count)
        return _Layout(
            ids, _END_OF_WORK_KEY, _lines(self._values, self._count), _lines(self._traceparents, self._count)
        )


class Publication(NamedTuple):
    events: NewRecords
    orders: Orders
    tenants: ForTenants
    checksum: int  # of the events


def publication(events: Sequence[Event], order_partitions: int) -> Publication:
    """Raises `ValueError` for an event that cannot be a record."""
    for_pool = _Texts()
    for_tenants = _Texts()
    tenants: list[str] = []  # of each event in `for_tenants`
    hosts = []
    for first in range(0, len(events), _READ_TOGETHER):
        some: Sequence[Any] = events[first : first + _READ_TOGETHER]
        for_pool.add(some)
        hosts.append(_text([(event.host if type(event) in _USUAL else addressee(event)) or "" for event in some]))
        of_tenants = [event for event in some if event.tenant is not None]
        if of_tenants:
            tenants += [event.tenant for event in of_tenants]
            for_tenants.add(as_tenant_sees(of_tenants))

    layout = for_pool.keyed_by_work()
    text, starts = layout.values
    if len(text) > RECORD_BYTES and np.diff(starts).max() - 1 > RECORD_BYTES:
        raise ValueError("an event is larger than a record")
    return Publication(
        ChosenLines(layout, np.arange(len(events))),
        _orders(_lines(hosts, len(events)), layout, order_partitions),
        _by_tenant(for_tenants.keyed_by_work(), tenants) if tenants else {},
        events_checksum([text[:-1].tobytes()]),
    )


def layout_notices(partitions: int) -> Orders:
    notice = msgspec.json.encode(OrdersLayout(partitions))
    return {partition: [notice] for partition in range(partitions)}


def warm_up() -> None:
    """Compile the kernel, or load it from the cache, so that no real round has to."""
    publication([Event(0, 0, 0.0)], 1).events.encode(0, 0)


def _orders(hosts: Lines, events: _Layout, partitions: int) -> Orders:
    """Only the events that have a host are orders."""
    addressed = np.flatnonzero(np.diff(hosts.starts) > 1)
    keys = hosts.text.tobytes().split(b"\n")
    hashes = np.fromiter(map(zlib.crc32, keys), np.int64, len(keys))  # as in `partition_of_host`
    layout = _Layout(hosts, _END_OF_HOST_KEY, events.values, events.traceparents)
    return _grouped(layout, addressed, hashes[addressed] % partitions)


def _by_tenant(layout: _Layout, tenants: Sequence[str]) -> ForTenants:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    numbered = np.fromiter(map(numbers.__getitem__, tenants), np.int64, len(tenants))
    grouped = _grouped(layout, np.arange(len(tenants)), numbered)
    return {tenant: grouped[number] for tenant, number in numbers.items()}


def _grouped(layout: _Layout, lines: Ints, groups: Ints) -> dict[int, ChosenLines]:
    """These lines, in order, by the number that `groups` gives each."""
    counts = np.bincount(groups).tolist()
    narrow = groups.astype(np.min_scalar_type(len(counts)))  # which NumPy sorts by radix, several times as fast
    in_groups = lines[np.argsort(narrow, kind="stable")]
    grouped = {}
    first = 0
    for group, count in enumerate(counts):
        if count:
            grouped[group] = ChosenLines(layout, in_groups[first : first + count])
            first += count
    return grouped


def _text(lines: list[str]) -> bytes:
    return "\n".join(lines).encode() + b"\n"


def _lines(texts: list[bytes], count: int) -> Lines:
    characters = np.frombuffer(b"".join(texts), np.uint8)
    breaks = np.flatnonzero(characters == ord("\n"))
    if len(breaks) != count:
        raise ValueError("an event has a line break")
    starts = np.zeros(count + 1, np.int64)
    starts[1:] = breaks + 1
    return Lines(characters, starts)


def _length(lines: Lines, line: int) -> int:
    return int(lines.starts[line + 1] - lines.starts[line] - 1)
