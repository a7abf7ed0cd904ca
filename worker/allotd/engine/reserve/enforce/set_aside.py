"""Keeps ordinary placements off some rented hosts: those that are booked, and those that should be left to empty.

A host is paid for until its last task ends, so one small task can keep a large host alive. A host that is set aside has
the fence of a spare, and engine/rent/offers.py opens it to the work that is worth it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np

from allotd.kernels import rows as layout
from allotd.kernels.rows import FENCES, HELD, SPARE, TASKS, Floats, Ints
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rentals import Rental

MOST_MARKUP = 2.0  # a task's share of a host's price may be so many times the price of a host of its own
MANY_TASKS = 16  # one more is unlikely to be the last to end


def is_worth_joining(prices: Ints, present: Ints, joining: Ints | int, own_prices: Floats | float) -> Mask:
    """Whether tasks should join those `present` on each host, if hosts of their own would cost `own_prices` in all.

    Nobody knows which of a host's tasks will end last, so each is taken to cause an equal share of its price.
    """
    is_cheap: Mask = prices * joining <= MOST_MARKUP * own_prices * (present + joining)
    return is_cheap | (present + joining > MANY_TASKS)


def surplus(pool: Pool) -> list[Rental]:
    """The hosts that are over their template's `max`, or whose template was deleted. Those that boot come first."""
    found: list[Rental] = []
    for id, rentals in sorted(pool.rentals.by_template.items()):
        supply = pool.rentals.supplies.get(id)
        too_many = len(rentals) - (supply.template.max if supply else 0)
        if too_many > 0:
            least_used = sorted(
                rentals.values(), key=lambda each: (not each.is_booting, each.idle_since is None, -each.number)
            )
            found += islice(least_used, too_many)
    return found


class SetAside:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.leaving: Mask = pool.hosts.mask(())  # they take no new work at all
        self.booked: Mask = self.leaving
        self._revision_seen: object = None
        self._leaving_ids: list[str] = []
        self._ids_within_min: list[str] = []
        self._least_price = np.inf

    @property
    def fenced(self) -> Mask:
        is_fenced: Mask = self.pool.room.rows[:, FENCES] & SPARE != 0
        return is_fenced & self.pool.hosts.rented

    def choose(self) -> list[int]:
        """Fences the hosts, as the pool now is. Returns the slots that are no longer fenced."""
        pool = self.pool
        hosts = pool.hosts
        rows = pool.room.rows
        self._follow_templates()
        self.leaving = hosts.mask(hosts.slots_of(self._leaving_ids))
        self.booked = hosts.mask(hosts.slots_of(pool.rentals.come_with_bookings()))

        # If even the cheapest task would be worth it, a host is open to all.
        should_empty = ~is_worth_joining(hosts.price, rows[:, TASKS], 1, self._least_price)
        should_empty &= rows[:, FENCES] & HELD == 0
        should_empty[hosts.slots_of(self._ids_within_min)] = False
        wanted = hosts.rented & (should_empty | self.booked | self.leaving)
        fenced = self.fenced
        no_longer = np.flatnonzero(fenced & ~wanted)
        _fence(pool, np.flatnonzero(wanted & ~fenced), SPARE)
        _fence(pool, no_longer, -SPARE)
        listed: list[int] = no_longer.tolist()
        return listed

    def _follow_templates(self) -> None:
        pool = self.pool
        rentals = pool.rentals
        available = rentals.available(pool.time)
        revision = rentals.version, len(available), pool.cache_epoch
        if revision == self._revision_seen:
            return
        self._revision_seen = revision
        self._least_price = min((supply.template.machine.cost for supply in available), default=np.inf)
        self._leaving_ids = [rental.id for rental in surplus(pool)]
        self._ids_within_min = [  # they stay whether they are empty or not
            id
            for supply in rentals.supplies.values()
            if rentals.rented(supply.template.id) <= supply.template.min
            for id in rentals.by_template.get(supply.template.id, ())
        ]


@contextmanager
def opened(pool: Pool, slots: Ints) -> Iterator[None]:
    """Inside, these hosts that are set aside are like any others."""
    pool.prepare_for_trial()
    _fence(pool, slots, -SPARE)
    try:
        yield
    finally:
        _fence(pool, slots, SPARE)


def _fence(pool: Pool, slots: Ints, step: int) -> None:
    """As `Room.fence`, for many slots at once."""
    if len(slots):
        room = pool.room
        room.rows[slots, FENCES] += step
        layout.withhold(room.rows, room.log, slots, room.rows, 0)  # which only logs them as changed
