"""Books the waiting work on rented hosts, and wants the hosts that are missing.

It takes the lines in the order of their turns, a few at a time. Plain tasks are packed by their amounts, since their
filters settle all else. Gangs, and work whose rules or quotas turn on other hosts, go to `searching.py`.
"""

from collections import Counter
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, waiting_since
from allotd.engine.record import RoundRecord
from allotd.engine.rent.allowance import Ceiling, allowance, promise
from allotd.engine.rent.bins import joined
from allotd.engine.rent.ledger import Ledger
from allotd.engine.rent.market import Market
from allotd.engine.rent.on_order import OnOrder
from allotd.engine.rent.packing import Demand, Lot, Packer
from allotd.engine.rent.parking import Parking
from allotd.engine.rent.searching import Searcher
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.reserve.enforce.set_aside import SetAside
from allotd.kernels.rows import EXCLUSIVE, FENCES, HELD, RANK, Ints
from allotd.state.labels import Mask
from allotd.state.work import Task, Work

_LINES_AT_A_TIME = 64
_TASKS_AT_A_TIME = 10_000


class _Wish(NamedTuple):
    """The first work in a line that has no booking, as much of it as its quotas would let start."""

    line: Line
    works: list[Work]
    suitable: Mask  # the templates that could run some of its tasks


class Planner:
    def __init__(
        self, record: RoundRecord, finder: Finder, backlog: Backlog, ledger: Ledger, market: Market, aside: SetAside
    ) -> None:
        self._pool = record.pool
        self._rentals = record.pool.rentals
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._ledger = ledger
        self._market = market
        self._set_aside = aside
        self._on_order = OnOrder(record.pool, market)
        self._searcher = Searcher(record, finder, ledger, market, aside, self._on_order)
        self._parking = Parking(backlog.lines)

    def forget(self) -> None:
        self._parking.forget()

    @property
    def has_work_to_plan(self) -> bool:
        return self._could_book and len(self._parking.worth_a_look()) > 0

    @property
    def _could_book(self) -> bool:
        rentals = self._rentals
        has_supply = rentals.supplies and (rentals.booting or rentals.available(self._pool.time))
        return bool(has_supply and self._backlog.lines.by_row)

    def plan(self) -> None:
        """Goes on until no line is worth a look, or the steps run out."""
        if not self._could_book:
            return
        while not self._record.spent and len(rows := self._parking.worth_a_look()):
            self._record.spend(steps.RANK_LINES, len(rows))
            wishes = self._wishes(rows)
            has_wide_exclusivity = any(level != "host" for level, _ in self._pool.rules.exclusive)
            is_plain = [not has_wide_exclusivity and self._is_plain(wish.line.head) for wish in wishes]
            # The hardest to place go first, and plain tasks then fill the room that they leave.
            self._search([wish for wish, plain in zip(wishes, is_plain, strict=True) if not plain])
            self._pack([wish for wish, plain in zip(wishes, is_plain, strict=True) if plain])
        self._backlog.end_round()  # ranking the lines has begun the round's turns again
        self._record.working_on = None

    # What to plan

    def _wishes(self, rows: Ints) -> list[_Wish]:
        """Those of the first few lines that have any. The lines before them that have none are parked."""
        wishes: list[_Wish] = []
        promised = Counter[Ceiling]()
        room_for_tasks = _TASKS_AT_A_TIME
        for line in self._backlog.in_rank(rows):
            self._record.working_on = line.head.id
            self._record.spend(steps.LOOK_AT_LINE, len(self._rentals.supplies))
            wish = self._wish(line, promised, room_for_tasks)
            if wish:
                wishes.append(wish)
                tasks = self._pool.tasks_of(line.head)
                promise(promised, line.head, tasks, len(wish.works))
                room_for_tasks -= len(wish.works) * len(tasks)
            if len(wishes) == _LINES_AT_A_TIME or room_for_tasks <= 0 or self._record.spent:
                break
        return wishes

    def _wish(self, line: Line, promised: Counter[Ceiling], most_tasks: int) -> _Wish | None:
        pool = self._pool
        rentals = self._rentals
        park = partial(self._parking.park, line)
        tasks = pool.tasks_of(line.head)
        setback = rentals.setbacks.get(tasks[0].id)
        if setback and setback.until > pool.time:
            park(("setback", rentals.template_version), partial(self._time, rentals.template_version), setback.until)
            return None
        suitable = self._market.catalog.suitable(tasks)
        if self._supply_level(suitable, rentals.template_version) < 0:
            self._park_for_supply(line, suitable)
            return None

        unbooked = (work for work in line if not self._is_booked(work))
        first = next(unbooked, None)
        if first is None:
            park("booked", lambda: rentals.unbookings, rentals.unbookings + 1)
            return None
        self._ledger.unbook(pool.tasks_of(first))  # a gang that has grown, or has lent a booking, is planned anew
        allowed = allowance(self._finder, first, pool.tasks_of(first), promised)
        if allowed.ceiling:
            park(allowed.ceiling, partial(allowed.ceiling.left, pool), allowed.asked, firm=True)
        elif allowed.pieces:
            more = min(allowed.pieces, max(most_tasks // len(tasks), 1)) - 1
            return _Wish(line, [first, *islice(unbooked, more)], suitable)
        elif not promised:  # otherwise it may yet get what was promised to work that finds no host
            park("anything", lambda: pool.round, pool.round + 1)
        return None

    def _is_booked(self, work: Work) -> bool:
        bookings = self._rentals.bookings
        if isinstance(work, Task) and work.job is None:
            return work in bookings
        return all(task in bookings for task in self._pool.tasks_of(work))

    def _is_plain(self, work: Work) -> bool:
        tasks = self._pool.tasks_of(work)
        if len(tasks) > 1 or any(not rule.soft for rule in tasks[0].shape.rules) or tasks[0].shape.request.numa:
            return False
        return not (turning_on_hosts(work.group, tasks) or self._market.catalog.fit(tasks[0]).reads_load)

    def _park_for_supply(self, line: Line, suitable: Mask) -> None:
        version = self._rentals.template_version
        is_gang = len(self._pool.tasks_of(line.head)) > 1
        level = partial(self._level_for_a_gang if is_gang else self._supply_level, suitable, version)
        need = max(level() + 1, 0)
        self._parking.park(line, (suitable.tobytes(), version, is_gang), level, need, firm=need == 0)

    def _level_for_a_gang(self, suitable: Mask, template_version: int) -> float:
        """It also rises with the pool's room, which may do for a part of the gang, and so need not wake its line."""
        level = self._supply_level(suitable, template_version)
        return level if level < 0 else level + self._backlog.loosened_at

    def _supply_level(self, suitable: Mask, template_version: int) -> float:
        """It rises whenever these templates may have more to offer, and is below 0 while they have nothing."""
        rentals = self._rentals
        if template_version != rentals.template_version:
            return np.inf
        available = len(rentals.available(self._pool.time))
        if not (suitable & ((self._market.headroom > 0) | self._on_order.templates)).any():
            return -1
        return (rentals.version + rentals.unbookings) * (len(suitable) + 1) + available

    def _time(self, template_version: int) -> float:
        return self._pool.time if template_version == self._rentals.template_version else np.inf

    # Planning it

    def _search(self, wishes: list[_Wish]) -> None:
        if not wishes:
            return
        failed = self._searcher.book([wish.works for wish in wishes])
        for index, wish in enumerate(wishes):
            if index in failed:
                self._park_for_supply(wish.line, wish.suitable)
            self._wake_if_its_hosts_are_there(wish)

    def _pack(self, wishes: list[_Wish]) -> None:
        if not wishes:
            return
        market = self._market
        catalog = market.catalog
        queues = [iter([self._pool.tasks_of(work)[0] for work in wish.works]) for wish in wishes]
        samples = [self._pool.tasks_of(wish.works[0])[0] for wish in wishes]
        demands = []
        for wish, task in zip(wishes, samples, strict=True):
            choices = market.choices(task, waiting_since(self._pool, wish.works[0]), wish.suitable)
            demands.append(Demand(catalog.fit(task), len(wish.works), choices * len(wish.works)))
        packer = Packer(self._record, catalog, demands)

        def book(host: str, lot: Lot) -> None:
            tasks = [task for queue, count in zip(queues, lot.counts, strict=True) for task in islice(queue, count)]
            self._ledger.book(host, tasks)

        slots = self._slots_set_aside()
        booting = self._on_order.with_room()
        if len(slots) or booting.ids:
            hosts = self._pool.hosts
            ids = [*hosts.ids[slots].tolist(), *booting.ids]
            bins = joined([catalog.free_room(self._pool, slots), booting.bins])
            prices = np.concatenate([hosts.price[slots], catalog.prices[booting.templates]])
            allowed = [
                np.concatenate([self._finder.filter(task).usable[slots], demand.fit.matches[booting.templates]])
                for task, demand in zip(samples, demands, strict=True)
            ]
            for lot in packer.join(bins, prices, np.array(allowed) * packer.left[:, None]):
                book(ids[lot.where], lot)
        for lot in packer.rent(market.headroom):
            book(self._ledger.want(catalog.supplies[lot.where].template), lot)

        for wish, left in zip(wishes, packer.left.tolist(), strict=True):
            if left and not (wish.suitable & (market.headroom > 0)).any():
                self._park_for_supply(wish.line, wish.suitable)
            self._wake_if_its_hosts_are_there(wish)

    def _slots_set_aside(self) -> Ints:
        """Those that any plain task could join, by rank. One that has bookings is left to them."""
        pool = self._pool
        fences = pool.room.rows[:, FENCES]
        is_free = (fences < EXCLUSIVE) & (fences & HELD == 0) & ~self._set_aside.leaving
        slots = np.flatnonzero(self._set_aside.fenced & is_free)
        slots = slots[[id not in self._rentals.booked_on for id in pool.hosts.ids[slots].tolist()]]
        by_rank: Ints = slots[np.argsort(pool.room.rows[slots, RANK])]
        return by_rank

    def _wake_if_its_hosts_are_there(self, wish: _Wish) -> None:
        rentals = self._rentals
        hosts = {rentals.bookings.get(task) for work in wish.works for task in self._pool.tasks_of(work)}
        if any(id and id not in rentals.booting for id in hosts):
            self._backlog.wake_work(wish.line.head)
