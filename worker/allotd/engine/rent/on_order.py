"""The room on the hosts that boot, less what is booked there."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from allotd.engine.rent.bins import Bins, charge, joined
from allotd.engine.rent.ledger import is_alike
from allotd.engine.rent.market import RENTALS, Market
from allotd.kernels.rows import CPU, Ints
from allotd.state.caches import depends_on
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rentals import Rental
from allotd.state.rules import shut_others_out
from allotd.state.work import Task


class Booting(NamedTuple):
    ids: list[str]  # the oldest first
    templates: Ints  # the index of each one's in the catalog
    bins: Bins


def booked_on(pool: Pool, host: str) -> list[Task]:
    """In the order in which they are seated: those that take most of a GPU first, and then the oldest."""
    return sorted(pool.rentals.booked_on.get(host, ()), key=lambda task: (-task.shape.gpu, task.arrival))


class OnOrder:
    def __init__(self, pool: Pool, market: Market) -> None:
        self.pool = pool
        self._market = market

    @depends_on(RENTALS)
    def templates(self) -> Mask:
        """Those that have a host on its way."""
        catalog = self._market.catalog
        booting = self.pool.rentals.booting_by_template
        return np.array([booting[supply.template.id] > 0 for supply in catalog.supplies], np.bool_)

    def with_room(self) -> Booting:
        """A host that is booked for exclusive work has none, and nor has one whose template has changed since."""
        rentals = self.pool.rentals
        known = self._known
        found = {}
        for rental in rentals.booting.values():
            version, room = known.get(rental.id, (None, None))
            if version != rental.bookings_version:
                room = self._room_on(rental)
                known[rental.id] = rental.bookings_version, room
            if room is not None:
                found[rental.id] = room
        if len(known) > 2 * len(rentals.booting):
            self._known = {id: known[id] for id in rentals.booting}
        catalog = self._market.catalog
        templates = np.array([catalog.index_of[rentals.by_id[id].template.id] for id in found], np.int64)
        return Booting(list(found), templates, joined([catalog.empty.some(templates[:0]), *found.values()]))

    @depends_on("pool.rentals.template_version")
    def _known(self) -> dict[str, tuple[int, Bins | None]]:
        """By host, its room and the version of its bookings for which that holds."""
        return {}

    def _room_on(self, rental: Rental) -> Bins | None:
        catalog = self._market.catalog
        index = catalog.index_of.get(rental.template.id)
        booked = booked_on(self.pool, rental.id)
        if index is None or not is_alike(catalog.supplies[index].template, rental.template) or shut_others_out(booked):
            return None
        room = catalog.empty.some(np.array([index]))
        for shape, count in Counter(task.shape for task in booked).items():
            charge(room, catalog.ask(shape.request), np.array([count]))
        return room if (room.rows[0, CPU:] > 0).any() else None
