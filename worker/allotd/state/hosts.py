"""A pool's hosts, as objects and as columns.

Every column has one entry for each slot. Slots are reused, and differ between a worker and one that
recovered its state, so they must never order anything: RANK does.
"""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from allotd.kernels.rows import FENCES, GPU, RANK, SPARE, Ints
from allotd.messages.codes import HostState
from allotd.messages.commands import DEFAULT_LEASE_SECONDS, Machine
from allotd.messages.tenancy import TENANTS_LABEL, TENANTS_REFUSED
from allotd.state.labels import LabelColumn, Labels, Mask
from allotd.state.nested import unlist
from allotd.state.room import Room

_NOTHING = Machine(())
_FEW_UNRANKED = 32
_LEAST_SLOTS = 32
_MOST_DOUBLINGS = 7


class Suspicion(Struct, frozen=True, array_like=True, gc=False):
    """What a tenant's failures have brought on a host. The fields are as a `Host`'s, but bind only that tenant."""

    tenant: str
    probation_ends: float | None = None
    failing_kind: int = 0
    doubt_ends: float | None = None


class Host(Struct, eq=False, gc=False):
    id: str
    slot: int
    machine: Machine
    state: HostState = "ready"
    taints: tuple[str, ...] = ()
    reserved_for: str = ""
    lapsed: bool = False
    expires: float | None = None  # on the lease clock
    silent: bool = False  # for two thirds of its lease
    lapses: int = 0  # lately
    lapsed_at: float = 0.0
    probation_ends: float | None = None  # on the lease clock
    draining_since: float = 0.0
    down_at: float | None = None
    bad_gpus: tuple[int, ...] = ()
    executor: str | None = None
    address: str | None = None
    left: bool = False  # its executor did, cleanly
    confirms_limits: bool = False  # its executor answers `task.overdue`
    fault: str = ""  # why its executor can run nothing
    awaits_executor: bool = False  # it is provisioning, and none has been heard from since
    failing_kind: int = 0  # of the work whose failures it is on probation for, if that is why
    doubt_ends: float | None = None  # on the lease clock
    suspicions: tuple[Suspicion, ...] = ()  # by tenant, in order
    keeps_tenants_apart: bool = False  # its executor has said so
    is_rented: bool = False
    down_since: float | None = None  # while it is lost, unless an earlier format stored it so

    @property
    def refuses_tenants(self) -> bool:
        """Whether its executor might run a tenant's task as any user, root included."""
        return self.executor is not None and not self.keeps_tenants_apart

    def standing(self, tenant: str | None) -> "Host | Suspicion":
        """Its probation and doubt for this tenant's work; or with None, those that hold for all work."""
        if tenant is None:
            return self
        return next((each for each in self.suspicions if each.tenant == tenant), Suspicion(tenant))

    @property
    def lost(self) -> bool:
        return self.lapsed or self.state == "down"

    @property
    def usable(self) -> bool:
        return self.attended and self.state in ("ready", "provisioning")

    @property
    def planned(self) -> bool:
        """Whether it takes only work that ends before its `down_at`."""
        return self.down_at is not None and self.attended

    @property
    def attended(self) -> bool:
        """Whether an executor can be counted on to run its tasks."""
        return not (self.lapsed or self.left or self.fault or self.probation_ends is not None)

    @property
    def lease_or_default(self) -> float:
        return self.machine.lease or DEFAULT_LEASE_SECONDS

    @property
    def probation(self) -> float:
        """For how long it must stay up, once it is back, before it takes work."""
        lease = self.machine.lease or 0.0
        return lease * (1 << min(self.lapses - 1, _MOST_DOUBLINGS)) if self.lapses > 1 else 0.0


@lru_cache(maxsize=4_096)
def _shared(value: tuple[Any, ...]) -> tuple[Any, ...]:
    return value


def _compacted(machine: Machine) -> Machine:
    """An equal one that has no parts of its own where other hosts have the same, as most do."""
    return structs.replace(
        machine,
        resources=_shared(machine.resources),
        labels=tuple(map(_shared, machine.labels)),
        cells=_shared(machine.cells),
        ports=_shared(machine.ports),
    )


class HostTable:
    """Constraints and costs read `present`, `usable`, `provisioning`, `price`, `label`, `free` and `capacity`."""

    def __init__(self) -> None:
        self.by_id: dict[str, Host] = {}
        self.by_slot: list[Host] = []  # a slot that is not `present` keeps its last host
        self.ids: NDArray[Any] = np.empty(_LEAST_SLOTS + 1, object)  # by slot; and last of all None, for NO_HOST
        self.version = 0  # goes up when anything but load changes
        self.room = Room(_LEAST_SLOTS)
        self.present: Mask = np.zeros(_LEAST_SLOTS, np.bool_)
        self.usable = self.present.copy()
        self.provisioning = self.present.copy()
        self.rented = self.present.copy()
        self.price: Ints = np.zeros(_LEAST_SLOTS, np.int64)  # `cost`, in thousandths
        self.labels = Labels(_LEAST_SLOTS)
        self.reservations = LabelColumn(_LEAST_SLOTS)
        self.tainted: dict[str, set[int]] = {}
        self.draining: set[int] = set()
        self.unusable: set[int] = set()
        self.planned: dict[int, float] = {}  # each one's `down_at`
        self.silent: set[int] = set()
        self.doubted: set[int] = set()
        self.suspected: dict[str, dict[int, Suspicion]] = {}  # by tenant, and then by slot
        self.awaiting_executor: set[int] = set()
        self.totals: Counter[str] = Counter()  # the capacity of the usable and planned hosts
        self.listing: Counter[str] = Counter()  # how many of them have each resource
        self.load_was_read = False  # tells which plug-ins' answers cannot be kept
        self._vacant: list[int] = []
        self._ranked: list[tuple[int, str]] = []
        self._unranked: dict[str, Host] = {}

    @property
    def slots(self) -> int:
        return len(self.present)

    def label(self, name: str) -> LabelColumn:
        return self.labels.get(name) or LabelColumn(self.slots)

    def in_service(self) -> Mask:
        """The hosts that take work, if only until a planned maintenance. It is a new array."""
        return self.usable | self.mask(self.planned)

    def with_taint(self, taint: str) -> Mask:
        return self.mask(self.tainted.get(taint, ()))

    def slots_of(self, ids: Iterable[str]) -> list[int]:
        """Of those that are in the pool."""
        return [self.by_id[id].slot for id in ids if id in self.by_id]

    def mask(self, slots: Iterable[int]) -> Mask:
        mask = np.zeros(self.slots, np.bool_)
        mask[list(slots)] = True
        return mask

    def free(self, resource: str) -> Ints:
        """Bytes or thousandths, on each host."""
        self.load_was_read = True
        return self._column(self.room.rows, resource)

    def capacity(self, resource: str) -> Ints:
        return self._column(self.room.capacity, resource)

    def add(self, id: str) -> Host:
        """A host with nothing in it, which is in the columns once it has been changed."""
        host = self.by_id[id] = Host(id, self._vacant.pop() if self._vacant else len(self.by_slot), _NOTHING)
        if host.slot == self.slots:
            self._grow(self.slots + max(self.slots // 8, _LEAST_SLOTS))
        self.by_slot[host.slot : host.slot + 1] = [host]
        self.ids[host.slot] = id
        self.present[host.slot] = True
        self._unranked[id] = host
        return host

    def remove(self, host: Host) -> None:
        self._leave(host)
        self.describe(host, _NOTHING)
        self.labels.set(host.slot, "host", None)
        self._unrank(host)
        self.present[host.slot] = False
        if host.is_rented:  # it may have been set aside
            self.room.rows[host.slot, FENCES] &= ~SPARE
        self._vacant.append(host.slot)
        del self.by_id[host.id], self._unranked[host.id]

    @contextmanager
    def changing(self, host: Host) -> Iterator[None]:
        """Change a host only inside this, so that the columns follow."""
        self._leave(host)
        yield
        self._enter(host)

    def _leave(self, host: Host) -> None:
        """Take the host's state, taints and reservation out of the columns. `_enter` puts them in."""
        slot = host.slot
        self._count(host, -1)
        self.usable[slot] = self.provisioning[slot] = self.rented[slot] = False
        self.draining.discard(slot)
        self.unusable.discard(slot)
        self.silent.discard(slot)
        self.doubted.discard(slot)
        self.awaiting_executor.discard(slot)
        self.planned.pop(slot, None)
        self.reservations.set(slot, None)
        if host.refuses_tenants:
            self.labels.set(slot, TENANTS_LABEL, dict(host.machine.labels).get(TENANTS_LABEL))
        for suspicion in host.suspicions:
            unlist(self.suspected, suspicion.tenant, slot)
        for taint in host.taints:
            self.tainted[taint].remove(slot)
            if not self.tainted[taint]:
                del self.tainted[taint]
        self.version += 1

    def _enter(self, host: Host) -> None:
        slot = host.slot
        self._count(host, 1)
        self.usable[slot] = host.usable
        self.provisioning[slot] = host.state == "provisioning"
        self.rented[slot] = host.is_rented
        if not host.usable:
            self.unusable.add(slot)
        if host.silent:
            self.silent.add(slot)
        if host.doubt_ends is not None:
            self.doubted.add(slot)
        for suspicion in host.suspicions:
            self.suspected.setdefault(suspicion.tenant, {})[slot] = suspicion
        if host.awaits_executor:
            self.awaiting_executor.add(slot)
        if host.planned:
            self.planned[slot] = host.down_at or 0.0
        if host.state == "draining":
            self.draining.add(slot)
        self.reservations.set(slot, host.reserved_for or None)
        if host.refuses_tenants:
            self.labels.set(slot, TENANTS_LABEL, TENANTS_REFUSED)
        for taint in host.taints:
            self.tainted.setdefault(taint, set()).add(slot)
        self.room.touch(slot)
        self.version += 1

    def describe(self, host: Host, machine: Machine) -> None:
        """Give a host its labels, cost and capacity. Its tasks must be off the books meanwhile."""
        if machine.cost != host.machine.cost:
            self._unrank(host)
        for name, _ in host.machine.labels:
            self.labels.set(host.slot, name, None)
        for name, value in (*machine.labels, ("host", host.id)):
            self.labels.set(host.slot, name, value)
        host.machine = _compacted(machine)
        self.price[host.slot] = machine.cost
        self.room.describe(host.slot, host.machine, host.bad_gpus)

    def rank(self) -> None:
        """Number the hosts by cost and then id, if any have come since."""
        ranks = self.room.rows[:, RANK]
        if len(self._unranked) > _FEW_UNRANKED:
            self._ranked += [(host.machine.cost, id) for id, host in self._unranked.items()]
            self._ranked.sort()
            ranks[[self.by_id[id].slot for _, id in self._ranked]] = np.arange(len(self._ranked))
        else:
            for id, host in self._unranked.items():
                place = bisect.bisect(self._ranked, (host.machine.cost, id))
                self._ranked.insert(place, (host.machine.cost, id))
                ranks += ranks >= place
                ranks[host.slot] = place
        self._unranked.clear()

    def _unrank(self, host: Host) -> None:
        if host.id not in self._unranked:
            ranks = self.room.rows[:, RANK]
            del self._ranked[ranks[host.slot]]
            ranks -= ranks > ranks[host.slot]
            self._unranked[host.id] = host

    def _count(self, host: Host, sign: int) -> None:
        """Add a host to the pool's totals, or take it off."""
        if not (host.usable or host.planned):
            return
        for name, listed in host.machine.resources:
            amount = self.room.capacity.item(host.slot, GPU) if name == "gpu" else listed  # without its bad GPUs
            if amount:
                self.totals[name] += sign * amount
                self.listing[name] += sign
                if not self.listing[name]:
                    del self.totals[name], self.listing[name]

    def _column(self, array: Ints, resource: str) -> Ints:
        column = self.room.columns.get(resource)
        amounts = np.zeros(self.slots, np.int64) if column is None else array[:, column]
        amounts.flags.writeable = False  # a plug-in's `free -= ask` must not reach the books
        return amounts

    def _grow(self, slots: int) -> None:
        more = (0, slots - self.slots)
        self.ids = np.concatenate((self.ids, np.empty(slots - self.slots, object)))
        self.present = np.pad(self.present, more)
        self.usable = np.pad(self.usable, more)
        self.provisioning = np.pad(self.provisioning, more)
        self.rented = np.pad(self.rented, more)
        self.price = np.pad(self.price, more)
        self.reservations.grow(slots)
        self.labels.grow(slots)
        self.room.grow(slots)
