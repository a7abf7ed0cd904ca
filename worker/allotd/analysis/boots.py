"""Stands in for a provisioner in a simulation: each wanted host registers a set time later, as it was described.

Its machine is stopped as soon as it is unwanted.
"""

import heapq
from collections.abc import Collection, Sequence
from itertools import count

from allotd.engine.rent.catalog import registration
from allotd.engine.rounds import Message
from allotd.messages.commands import HostStopped, HostUnavailable
from allotd.messages.events import Event, HostUnwanted, HostWanted, MessageRejected
from allotd.state.pool import Pool
from allotd.state.work import after

Stated = tuple[int, str, float | None]  # a template's line, id and `boot`


class Boots:
    def __init__(self, seconds: dict[str, float] | None = None, sold_out: Collection[str] = ()) -> None:
        self._seconds = seconds or {}  # by template. The hosts of the others never come by themselves.
        self._sold_out = sold_out  # templates whose hosts are reported unavailable after that time instead
        self._heap: list[tuple[float, int, str]] = []  # when, in which order, and which host
        self._order = count()
        self._stopped: list[HostStopped] = []

    def expect_those_booting(self, pool: Pool) -> None:
        """For a pool that has wanted hosts already."""
        for rental in pool.rentals.booting.values():
            self._expect(rental.id, rental.template.id, rental.wanted_at)

    def will_come(self, template: str) -> bool:
        return template in self._seconds

    def watch(self, stated: Sequence[Stated], events: Sequence[Event]) -> None:
        """Take note of one round: the templates that it read, and what it decided."""
        if stated:
            rejected = {event.source.line for event in events if isinstance(event, MessageRejected)}
            for line, id, seconds in stated:
                if line in rejected:
                    continue
                if seconds is None:
                    self._seconds.pop(id, None)
                else:
                    self._seconds[id] = seconds
        for event in events if self._seconds else ():
            if isinstance(event, HostWanted):
                self._expect(event.id, event.template, event.time)
            elif isinstance(event, HostUnwanted) and event.template in self._seconds:
                self._stopped.append(HostStopped(event.id, event.time))

    def next_due(self, pool: Pool) -> float | None:
        """A machine that is unwanted while it boots is stopped, and never comes."""
        if self._stopped:
            return pool.time
        while self._heap:
            time, _, id = self._heap[0]
            if id in pool.rentals.booting:
                return time
            heapq.heappop(self._heap)
        return None

    def take_due(self, pool: Pool, now: float) -> list[Message]:
        due: list[Message] = [*self._stopped]
        self._stopped = []
        while (time := self.next_due(pool)) is not None and time <= now:
            _, _, id = heapq.heappop(self._heap)
            template = pool.rentals.booting[id].template
            is_sold_out = template.id in self._sold_out
            due.append(HostUnavailable(id) if is_sold_out else registration(id, template, template.machine))
        return due

    def _expect(self, id: str, template: str, wanted_at: float) -> None:
        if self.will_come(template):
            heapq.heappush(self._heap, (after(wanted_at, self._seconds[template]), next(self._order), id))
