"""The templates, the hosts that are rented from them, and the work for which those are meant.

A rental lasts from `host.wanted` to `host.unwanted`. Until its machine registers it is not among the pool's hosts.
"""

import hashlib
import math
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, structs

from allotd.messages import limits
from allotd.messages.codes import UnwantedReason
from allotd.messages.commands import Machine, SetHost, Template
from allotd.state.bill import Bill, rent
from allotd.state.nested import unlist
from allotd.state.usage import DAY
from allotd.state.work import Task


class Supply(Struct, array_like=True, gc=False):
    """A template, and what the pool has learnt of it since it was last set."""

    template: Template
    failures: int = 0  # in a row
    failed_at: float | None = None
    paused_until: float = 0.0  # no host is wanted from it before this
    delivered: Machine | None = None  # what its hosts turn out to be, if that falls short of the template
    delivered_by: str = ""  # the host that showed it
    boot_seconds: float | None = None  # that its latest host took to register

    @property
    def machine(self) -> Machine:
        """What the next host is expected to be."""
        return self.delivered or self.template.machine


class Rental(Struct, eq=False, gc=False):
    id: str
    number: int  # counts the pool's rentals
    template: Template  # as it was when the host was wanted
    wanted_at: float
    due: float  # on the lease clock, when it must have registered
    registered_at: float | None = None
    idle_since: float | None = None  # since when nothing has run there, been stopping there, or been booked for it
    usual_cost: float = 0.0  # the mean of all rentals' costs at that time
    bookings_version: int = 0  # for caches

    @property
    def is_booting(self) -> bool:
        return self.registered_at is None

    def as_registered(self, said: SetHost) -> SetHost:
        """The host has the resources that it reports, and keeps its template's labels, taints and cost."""
        template = self.template
        labels = dict(said.machine.labels) | dict(template.machine.labels)
        machine = structs.replace(said.machine, labels=tuple(sorted(labels.items())))
        machine = structs.replace(machine, cost=template.machine.cost, has_cost=True)
        update = said.update
        if self.is_booting or update.taints is not None:
            update = structs.replace(update, taints=tuple(sorted({*template.taints, *(update.taints or ())})))
        if self.is_booting and template.reserved_for:
            update = structs.replace(update, reserved_for=template.reserved_for)
        return structs.replace(said, machine=machine, update=update)


class Returned(Struct, frozen=True, gc=False):
    """A rental that has ended."""

    id: str
    template: Template
    has_registered: bool
    unwanted_at: float  # when that was last published
    reason: UnwantedReason


class Setback(Struct, frozen=True, array_like=True, gc=False):
    """Of work that did not start, though all the hosts that were booked for it had come."""

    count: int
    since: float
    until: float  # nothing is rented for it, or for the like work behind it, before this


class _Terms(NamedTuple):
    """What follows from the templates at one version, from one time to the end of the next pause."""

    version: int
    since: float
    until: float
    available: list[Supply]
    short_of_min: list[Supply]


class Rentals:
    def __init__(self) -> None:
        self.supplies: dict[str, Supply] = {}  # by template
        self.by_id: dict[str, Rental] = {}  # oldest first, as are the next two
        self.booting: dict[str, Rental] = {}
        self.by_template: dict[str, dict[str, Rental]] = {}  # a deleted template's too
        self.unstopped = OrderedDict[str, Returned]()  # given back, with no `host.stopped` since; the latest last
        self.stopped = OrderedDict[str, Returned]()
        self.bill = Bill()  # of the rentals that have ended
        self.count = 0  # of all rentals so far
        self.salt = 0.0  # the time of the first, so that a pool that is made again has other ids
        self.bookings: dict[Task, str] = {}  # the host on which each waiting task is planned to start
        self.booked_on: dict[str, dict[Task, None]] = {}
        self.booked_use: dict[str, Counter[str]] = {}  # by group, with its subgroups: what booked tasks ask for
        self.setbacks: dict[str, Setback] = {}  # by the id of the work's first task

        self.booting_by_template = Counter[str]()
        self.hourly_cost = 0  # in thousandths

        # For caches. None of these is stored.
        self.template_version = 0  # goes up when a template, or what its hosts are expected to be, changes
        self.version = 0  # also for a pause, and when a host is wanted, registers or is given back
        self.unbookings = 0
        self.changed_hosts: set[str] = set()  # rented ones that need a look; the engine empties this and the next
        self.changed_templates: set[str] = set()
        self._terms: _Terms | None = None

    @property
    def in_use(self) -> bool:
        return bool(self.supplies or self.by_id)

    def rented(self, template: str) -> int:
        """How many hosts count against its `max`."""
        return len(self.by_template.get(template, ()))

    def headroom(self, supply: Supply) -> int:
        return max(supply.template.max - self.rented(supply.template.id), 0)

    def available(self, now: float) -> list[Supply]:
        """The templates from which a host could be wanted, by id. The result is not to be changed."""
        return self._terms_at(now).available

    def short_of_min(self, now: float) -> list[Supply]:
        """Those of them that have fewer hosts than their `min`."""
        return self._terms_at(now).short_of_min

    def next_end_of_pause(self, now: float) -> float:
        """That of a template or of a setback; infinite if there is none."""
        return min([self._terms_at(now).until, *(each.until for each in self.setbacks.values() if each.until > now)])

    def rentable(self) -> Counter[str]:
        """By resource, what the hosts have that could still be wanted, if only after a pause."""
        total = Counter[str]()
        for supply in self.supplies.values():
            for name, amount in supply.machine.resources:
                total[name] += amount * self.headroom(supply)
        return total

    def _terms_at(self, now: float) -> _Terms:
        terms = self._terms
        if terms is None or terms.version != self.version or not terms.since <= now < terms.until:
            supplies = [supply for _, supply in sorted(self.supplies.items())]
            until = min((each.paused_until for each in supplies if each.paused_until > now), default=math.inf)
            available = [each for each in supplies if each.paused_until <= now and self.headroom(each)]
            short = [each for each in available if each.template.min > self.rented(each.template.id)]
            terms = self._terms = _Terms(self.version, now, until, available, short)
        return terms

    def paid(self, start: float, end: float) -> float:
        """For all hosts, from the start of one day in UTC to the start of another or to the present."""
        live = (rent(each.template.machine.cost, max(each.wanted_at, start), end) for each in self.by_id.values())
        return self.bill.on_days(int(start // DAY), math.ceil(end / DAY) - 1) + sum(live)

    def returned(self, id: str) -> Returned | None:
        return self.unstopped.get(id) or self.stopped.get(id)

    def come_with_bookings(self) -> set[str]:
        """The hosts that have bookings, and are not booting."""
        return self.booked_on.keys() - self.booting.keys()

    def hosts_booked_for(self, tasks: Iterable[Task]) -> list[str]:
        return sorted({self.bookings[task] for task in tasks if task in self.bookings})

    # Ids

    def id_of(self, template: str, number: int, now: float) -> str:
        """It ends in a checksum, by which it can be told from the id of any other host for ever."""
        name = f"{template}-{number}"
        salt = self.salt if self.count else now
        return f"{name}-{hashlib.blake2s(f'{name} {float(salt)!r}'.encode(), digest_size=3).hexdigest()}"

    def template_of(self, id: str) -> str | None:
        """The template from which a host with this id was once wanted, if one was."""
        template, _, number = id.rpartition("-")[0].rpartition("-")
        is_ours = number.isascii() and number.isdigit() and 0 < int(number) <= self.count
        return template if is_ours and id == self.id_of(template, int(number), self.salt) else None

    # Changing, which only state/apply/ and the loading of a snapshot do

    def add(self, rental: Rental) -> None:
        self.by_id[rental.id] = rental
        self.hourly_cost += rental.template.machine.cost
        self.by_template.setdefault(rental.template.id, {})[rental.id] = rental
        if rental.is_booting:
            self.booting[rental.id] = rental
            self.booting_by_template[rental.template.id] += 1
        self.changed_hosts.add(rental.id)
        self.note_template(rental.template.id)

    def note_template(self, id: str, *, is_redescribed: bool = False) -> None:
        self.changed_templates.add(id)
        self.version += 1
        self.template_version += is_redescribed

    def stop_booting(self, rental: Rental) -> None:
        if self.booting.pop(rental.id, None):
            self.booting_by_template.subtract([rental.template.id])
            if not self.booting_by_template[rental.template.id]:
                del self.booting_by_template[rental.template.id]
        self.note_template(rental.template.id)

    def remove(self, rental: Rental) -> None:
        del self.by_id[rental.id]
        self.hourly_cost -= rental.template.machine.cost
        self.stop_booting(rental)
        unlist(self.by_template, rental.template.id, rental.id)
        self.changed_hosts.discard(rental.id)

    def remember(self, returned: Returned) -> None:
        self.stopped.pop(returned.id, None)
        self.unstopped.pop(returned.id, None)
        self.unstopped[returned.id] = returned
        if len(self.unstopped) > limits.UNSTOPPED_HOSTS:
            self.unstopped.popitem(last=False)

    def note_stopped(self, id: str) -> None:
        self.stopped[id] = self.unstopped.pop(id)
        if len(self.stopped) > limits.STOPPED_HOSTS:
            self.stopped.popitem(last=False)

    def book(self, task: Task, host: str) -> None:
        self.unbook([task])
        self.bookings[task] = host
        self.booked_on.setdefault(host, {})[task] = None
        self._count_use(task, host, 1)

    def unbook(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            host = self.bookings.pop(task, None)
            if host is not None:
                unlist(self.booked_on, host, task)
                self._count_use(task, host, -1)
                self.unbookings += 1

    def forget(self, tasks: Iterable[Task]) -> None:
        """These tasks wait no longer."""
        if self.bookings or self.setbacks:
            for task in tasks:
                self.unbook([task])
                self.setbacks.pop(task.id, None)

    def _count_use(self, task: Task, host: str, sign: int) -> None:
        if host in self.by_id:
            self.by_id[host].bookings_version += 1
            self.changed_hosts.add(host)
        for node in task.group.lineage:
            use = self.booked_use.setdefault(node.path, Counter())
            for name, amount in task.shape.amounts.items():
                use[name] += sign * amount
            if not use["tasks"]:
                del self.booked_use[node.path]
