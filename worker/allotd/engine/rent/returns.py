"""Gives back the rented hosts that are lost, are too many, or have been empty for long enough."""

import numpy as np

from allotd.engine.record import RoundRecord
from allotd.engine.rent.ledger import Ledger
from allotd.engine.reserve.enforce.set_aside import surplus
from allotd.engine.timers import Timers
from allotd.kernels.rows import TASKS
from allotd.messages.tenancy import TENANTS_LABEL
from allotd.state.caches import depends_on
from allotd.state.changes import Idle
from allotd.state.labels import Mask
from allotd.state.rentals import Rental
from allotd.state.work import after

_LEAST_IDLE = 60.0  # seconds, unless a template says otherwise
_MOST_BOOTS_IDLE = 5.0  # in times what the host took to boot


class Returns:
    def __init__(self, record: RoundRecord, timers: Timers, ledger: Ledger) -> None:
        self.pool = record.pool
        self._rentals = record.pool.rentals
        self._record = record
        self._ledger = ledger
        self._due = timers.add(self._due_at, keeps_clock_running=True)
        self._was_empty: Mask = np.zeros(0, np.bool_)  # by slot, at the last review
        self._lingering: set[str] = set()  # empty, but held or with something still stopping
        self._terms_seen: object = None
        for rental in self._rentals.by_id.values():
            self._due.watch(rental, rental.number)

    def drop_the_lost(self) -> None:
        """Call before planning, so that they can be replaced at once."""
        self._ledger.give_up_late_hosts()
        hosts = self.pool.hosts
        for rental in self._in_order(self._rentals.changed_hosts):
            host = hosts.by_id.get(rental.id)
            if host and host.lost:
                self._ledger.give_back(rental, "LOST")
            elif host and host.refuses_tenants and self.pool.tenants:
                self._ledger.note_labels(rental, [TENANTS_LABEL])

    def review(self) -> None:
        """Notes which hosts have come to be idle or busy, and gives back those that are due."""
        rentals = self._rentals
        changed = self._in_order(rentals.changed_hosts | self._lingering | self._emptied_or_filled())
        rentals.changed_hosts.clear()
        self._lingering.clear()
        for rental in changed:
            is_idle = self._has_nothing_to_do(rental)
            if is_idle != (rental.idle_since is not None):
                self._record.apply(Idle(rental.id, is_idle))
            if is_idle and (self._is_held(rental) or rental.id in self.pool.stops.by_host):
                self._lingering.add(rental.id)
            self._due.watch(rental, rental.number)

        while True:
            self._follow_terms()
            due = self._due.first_due(self.pool.time)
            if due is None or self._record.spent:
                return
            self._give_back(due)

    def _give_back(self, rental: Rental) -> None:
        host = self.pool.hosts.by_id.get(rental.id)
        if rental.id in self._surplus:
            self._ledger.give_back(rental, "SURPLUS")
        elif host and (host.fault or host.probation_ends is not None):
            self._ledger.fail(rental, "UNUSABLE")
        else:
            self._ledger.give_back(rental, "UNUSABLE" if host and not host.usable else "IDLE")

    def _follow_terms(self) -> None:
        """A change to a template, or to the number of its hosts, can bring the time of any idle one nearer."""
        rentals = self._rentals
        for id in sorted(rentals.changed_templates):
            supply = rentals.supplies.get(id)
            may_all_matter = supply is None or supply.template.min or self._terms_seen != rentals.template_version
            if may_all_matter or self._surplus:
                for rental in rentals.by_template.get(id, {}).values():
                    self._due.watch(rental, rental.number)
        rentals.changed_templates.clear()
        self._terms_seen = rentals.template_version

    def _due_at(self, rental: Rental) -> float | None:
        if rental.id not in self._rentals.by_id:
            return None
        if rental.id in self._surplus and rental.is_booting:
            return rental.wanted_at
        if rental.idle_since is None or not self._has_nothing_to_do(rental) or self._is_held(rental):
            return None
        kept_for = self._kept_for(rental)
        if kept_for is None:
            return None
        stops = self.pool.stops.on(rental.id, self.pool.time)
        return max([after(rental.idle_since, kept_for), *(stop.until for stop in stops)])

    def _kept_for(self, rental: Rental) -> float | None:
        """The seconds for which it stays while it is idle; None if it stays for good."""
        host = self.pool.hosts.by_id.get(rental.id)
        if rental.id in self._surplus or (host and host.state == "draining"):
            return 0.0
        template = self._rentals.supplies[rental.template.id].template
        if self._rentals.rented(template.id) <= template.min and (host is None or host.usable):
            return None
        if template.idle is not None:
            return template.idle
        # An empty host may cost as much as booting an average one does. So cheap hosts, which save a task the same
        # wait for less, stay longer than dear ones.
        boot_seconds = (rental.registered_at or 0.0) - rental.wanted_at
        boots = min(rental.usual_cost / max(rental.template.machine.cost, 1), _MOST_BOOTS_IDLE)
        return max(boots * boot_seconds, _LEAST_IDLE)

    @depends_on("pool.rentals.version")
    def _surplus(self) -> set[str]:
        return {rental.id for rental in surplus(self.pool)}

    def _has_nothing_to_do(self, rental: Rental) -> bool:
        host = self.pool.hosts.by_id.get(rental.id)
        return rental.id not in self._rentals.booked_on and not (host and self.pool.count_on(host.slot))

    def _is_held(self, rental: Rental) -> bool:
        host = self.pool.hosts.by_id.get(rental.id)
        return host is not None and host.slot in self.pool.holds.on_slot and rental.id not in self._surplus

    def _emptied_or_filled(self) -> set[str]:
        hosts = self.pool.hosts
        is_empty = hosts.rented & (self.pool.room.rows[:, TASKS] == 0)
        differs = is_empty != self._was_empty if len(is_empty) == len(self._was_empty) else hosts.rented
        self._was_empty = is_empty
        return set(hosts.ids[np.flatnonzero(differs)].tolist())

    def _in_order(self, ids: set[str]) -> list[Rental]:
        by_id = self._rentals.by_id
        return sorted((by_id[id] for id in ids if id in by_id), key=lambda rental: rental.number)
