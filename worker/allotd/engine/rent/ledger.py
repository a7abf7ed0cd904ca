"""Wants hosts and gives them back, each with its changes and its event, and follows how their templates fare."""

from msgspec import Raw, structs

from allotd.engine import steps
from allotd.engine.record import RoundRecord
from allotd.engine.timers import Timers
from allotd.engine.work.host_watch import HostWatch
from allotd.messages.codes import UnwantedReason
from allotd.messages.commands import Machine, Template
from allotd.messages.events import HostUnwanted, HostWanted
from allotd.messages.tenancy import TENANTS_LABEL, TENANTS_REFUSED
from allotd.state.changes import Book, Delivered, PauseTemplate, Registered, Unbook, Unwant, Want
from allotd.state.hosts import Host
from allotd.state.rentals import Rental, Supply
from allotd.state.room import count_ports
from allotd.state.work import Task, after

_FIRST_PAUSE = 30.0  # seconds
_LONGEST_PAUSE = 1_800.0
_REMINDER_GAP = 600.0  # seconds, in which a machine that has been told to stop is expected to do so


class Ledger:
    def __init__(self, record: RoundRecord, timers: Timers, watch: HostWatch) -> None:
        self._pool = record.pool
        self._rentals = record.pool.rentals
        self._record = record
        self._watch = watch
        self._boots = timers.add(self._boot_is_due)
        for rental in self._rentals.booting.values():
            self._boots.watch(rental, rental.number)

    def want(self, template: Template) -> str:
        """Returns the new host's id."""
        record = self._record
        number = self._rentals.count + 1
        while (id := self._rentals.id_of(template.id, number, self._pool.time)) in self._pool.hosts.by_id:
            number += 1
        record.apply(Want(id, template.id, number))
        record.events.append(HostWanted(*record.stamp(), id, template.id, _meta_of(template)))
        record.spend(steps.RENT, len(template.meta))
        self._boots.watch(self._rentals.by_id[id], number)
        return id

    def book(self, host: str, tasks: list[Task]) -> None:
        self._record.apply(Book(host, [task.id for task in tasks]))
        self._record.spend(steps.BOOK, len(tasks))

    def unbook(self, tasks: list[Task]) -> None:
        """Those that have no booking are passed over."""
        ids = [task.id for task in tasks if task in self._rentals.bookings]
        if ids:
            self._record.apply(Unbook(ids))
            self._record.spend(steps.BOOK, len(ids))

    def give_back(self, rental: Rental, reason: UnwantedReason) -> None:
        """Whatever runs on the host is taken for lost. A gang that loses one of its hosts is planned anew."""
        jobs = {task.job.id: task.job for task in self._rentals.booked_on.get(rental.id, ()) if task.job}
        for _, job in sorted(jobs.items()):
            self.unbook(self._pool.tasks_of(job))
        if not rental.is_booting:
            self._watch.remove(self._pool.hosts.by_id[rental.id])
        self._publish_unwanted(rental.id, rental.template.id, reason)

    def fail(self, rental: Rental, reason: UnwantedReason) -> None:
        """Gives back a host that was of no use, and pauses its template."""
        self.give_back(rental, reason)
        supply = self._supply_of(rental)
        if supply is None:
            return
        # Hosts that were wanted together fail together, and that is one failure.
        if supply.failed_at is None or rental.wanted_at > supply.failed_at:
            pause = min(_FIRST_PAUSE * 2 ** min(supply.failures, 16), _LONGEST_PAUSE)
            self._record.apply(PauseTemplate(rental.template.id, supply.failures + 1, pause))

    def give_up_late_hosts(self) -> None:
        while not self._record.spent and (rental := self._boots.first_due(self._pool.time)):
            self.fail(rental, "BOOT_TIMEOUT")

    def turn_away(self, id: str, template_id: str) -> None:
        """A machine has registered after it was given up. The order to stop it may have come before it had started."""
        told = self._rentals.unstopped.get(id)
        is_being_stopped = told and told.has_registered and self._pool.time - told.unwanted_at < _REMINDER_GAP
        if not is_being_stopped:
            self._publish_unwanted(id, template_id, "LATE")

    def note_registered(self, rental: Rental) -> None:
        """The host has just been added to the pool."""
        self._watch.change(rental.id, Registered(rental.id))
        host = self._pool.hosts.by_id[rental.id]
        supply = self._supply_of(rental)
        if supply is None:
            return
        if supply.failures and not host.fault and rental.wanted_at > (supply.failed_at or 0):
            self._record.apply(PauseTemplate(rental.template.id, 0, 0.0))
        self._expect(supply, host, _no_more_than(rental.template.machine, host, supply.machine.labels))

    def note_labels(self, rental: Rental, names: list[str]) -> None:
        """These labels have kept work off the host. The template's other hosts are expected to have them too."""
        host = self._pool.hosts.by_id[rental.id]
        supply = self._supply_of(rental)
        if supply is not None:
            real = dict(host.machine.labels) | ({TENANTS_LABEL: TENANTS_REFUSED} if host.refuses_tenants else {})
            labels = dict(supply.machine.labels) | {name: real[name] for name in names if name in real}
            self._expect(supply, host, structs.replace(supply.machine, labels=tuple(sorted(labels.items()))))

    def _expect(self, supply: Supply, host: Host, machine: Machine) -> None:
        if machine != supply.machine:
            delivered = None if machine == supply.template.machine else machine
            self._record.apply(Delivered(supply.template.id, host.id, delivered))

    def _supply_of(self, rental: Rental) -> Supply | None:
        """None if its template has since been deleted, or describes other machines."""
        supply = self._rentals.supplies.get(rental.template.id)
        return supply if supply and is_alike(supply.template, rental.template) else None

    def _publish_unwanted(self, id: str, template_id: str, reason: UnwantedReason) -> None:
        record = self._record
        record.apply(Unwant(id, template_id, reason))
        template = self._rentals.unstopped[id].template
        record.events.append(HostUnwanted(*record.stamp(), id, template_id, reason, _meta_of(template)))
        record.spend(steps.RENT, len(template.meta))

    def _boot_is_due(self, rental: Rental) -> float | None:
        return after(rental.due, self._pool.missed) if rental.id in self._rentals.booting else None


def is_alike(one: Template, other: Template) -> bool:
    """Whether they describe the same machines, in whatever numbers."""
    if one is other:
        return True
    return all(getattr(one, name) == getattr(other, name) for name in ("machine", "taints", "reserved_for", "meta"))


def _no_more_than(promised: Machine, host: Host, labels: tuple[tuple[str, str], ...]) -> Machine:
    """The promised machine, with these labels, and cut down to the host where that has less."""
    real = host.machine
    amounts = dict(real.resources)
    resources = tuple((name, min(amount, amounts.get(name, 0))) for name, amount in promised.resources)
    cells = tuple((min(a[0], b[0]), min(a[1], b[1])) for a, b in zip(promised.cells, real.cells, strict=False))
    ports = min(promised.ports, real.ports, key=count_ports)
    return structs.replace(promised, resources=resources, labels=labels, cells=cells, ports=ports)


def _meta_of(template: Template) -> Raw | None:
    return Raw(template.meta) if template.meta else None
