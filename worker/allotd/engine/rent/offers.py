"""Opens the hosts that are set aside to the work that is booked for them, or is worth them, when its turn comes."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.entitlement import may_preempt
from allotd.engine.record import RoundRecord
from allotd.engine.rent.market import Market
from allotd.engine.reserve.enforce.set_aside import SetAside, is_worth_joining
from allotd.kernels.rows import RANK, TASKS, Ints
from allotd.state.caches import ROUND, depends_on
from allotd.state.changes import Unbook
from allotd.state.labels import Mask
from allotd.state.shapes import Shape
from allotd.state.work import Place, Task, Work, one_of_each

_Likeness = tuple[Shape, int]  # and the size of the gang
_MORE_HOSTS = 8  # that are booked for like work, and are offered besides one for each task


class Offers:
    def __init__(self, record: RoundRecord, finder: Finder, market: Market, set_aside: SetAside) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._market = market
        self._set_aside = set_aside

    @property
    def closed(self) -> Mask:
        """The hosts that are set aside, and may be opened to some work."""
        return self._set_aside.fenced & ~self._set_aside.leaving

    def hosts_for(self, work: Work, tasks: list[Task]) -> Ints:
        """The slots that are set aside, and that this work may use if it finds no other room."""
        set_aside = self._set_aside
        closed = self.closed
        self._record.spend(steps.OFFER_HOSTS, len(self.pool.hosts.by_id))
        booked = self.pool.hosts.mask(self._booked_for_like_work(tasks)) & closed
        own_price = max(map(self._market.own_price, one_of_each(tasks)))
        has_no_other_hope = own_price == np.inf and tasks[0] not in self.pool.rentals.bookings
        if has_no_other_hope:  # it has the turn, so it goes before the work that they were rented for
            return np.flatnonzero(booked | (closed & ~self._kept_for_gangs(work)))
        unbooked = closed & ~set_aside.booked
        if work.running or may_preempt(self.pool, work):  # a move or an eviction would cost more than the room
            return np.flatnonzero(booked | unbooked)
        if len(tasks) == 1 and not tasks[0].shape.rules and self._with_room(tasks[0], booked).any():
            return np.flatnonzero(booked)
        return np.flatnonzero(booked | self._worth_joining(tasks, unbooked, own_price))

    def note_taken(self, tasks: list[Task], places: Sequence[Place]) -> None:
        """Like work shares its bookings, since the first in a line takes whichever host comes first."""
        used = []
        for task, (slot, _) in zip(tasks, places, strict=True):
            by_host = self._bookings.get((task.shape, len(tasks)), {})
            booked = by_host.get(slot)
            if booked:
                holder = task if task in booked else next(iter(booked))
                del booked[holder]
                if not booked:
                    del by_host[slot]
                used.append(holder.id)
        if used:
            self._record.apply(Unbook(used))

    def _worth_joining(self, tasks: list[Task], among: Mask, own_price: float) -> Mask:
        """For a single task with no rules, only the host on which its share of the price is the least."""
        prices = self.pool.hosts.price
        rows = self.pool.room.rows
        among = among & is_worth_joining(prices, rows[:, TASKS], len(tasks), len(tasks) * own_price)
        if len(tasks) > 1 or tasks[0].shape.rules or not among.any():
            return among
        among = self._with_room(tasks[0], among)
        if self._finder.reserved.in_force or self.pool.rules.exclusive or tasks[0].shape.request.prefer:
            return among  # the cheapest may be closed to it, or not the one that it prefers
        slots = np.flatnonzero(among)
        cheapest = np.lexsort((rows[slots, RANK], prices[slots] / (rows[slots, TASKS] + 1)))[:1]
        return self.pool.hosts.mask(slots[cheapest])

    def _with_room(self, task: Task, among: Mask) -> Mask:
        if not among.any():
            return among
        return among & self._finder.hosts_with_room(task) & self._finder.filter(task).usable

    def _booked_for_like_work(self, tasks: list[Task]) -> list[int]:
        slots = self.pool.hosts.slots_of(self.pool.rentals.hosts_booked_for(tasks))
        for task in one_of_each(tasks):
            slots += islice(self._bookings.get((task.shape, len(tasks)), ()), len(tasks) + _MORE_HOSTS)
        return slots

    def _kept_for_gangs(self, work: Work) -> Mask:
        """Those that have come for a gang, whose others may not have. Its group's higher priorities may take them."""
        pool = self.pool
        kept = []
        for by_host in self._bookings_of_gangs:
            for slot, booked in by_host.items():
                holder = next(iter(booked))
                if holder.group is not work.group or holder.terms.priority >= work.terms.priority:
                    kept.append(slot)
        return pool.hosts.mask(kept)

    @depends_on(ROUND)
    def _bookings_of_gangs(self) -> list[dict[int, dict[Task, None]]]:
        return [by_host for (_, size), by_host in self._bookings.items() if size > 1]

    @depends_on(ROUND)
    def _bookings(self) -> dict[_Likeness, dict[int, dict[Task, None]]]:
        """Those on the hosts that have come: by slot, the oldest host first, and then by age."""
        pool = self.pool
        rentals = pool.rentals
        found: dict[_Likeness, dict[int, dict[Task, None]]] = {}
        arrived = [id for id in rentals.come_with_bookings() if id in rentals.by_id]
        for id in sorted(arrived, key=lambda id: rentals.by_id[id].number):
            slot = pool.hosts.by_id[id].slot
            for task in sorted(rentals.booked_on[id], key=lambda task: task.arrival):
                job = task.starts_with
                size = len(job.gang) if job else 1
                found.setdefault((task.shape, size), {}).setdefault(slot, {})[task] = None
        return found
