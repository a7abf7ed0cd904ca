"""A round's part in renting: before placing, the hosts that are set aside; after it, what to want and to give back.

Hosts are wanted only once in each second, so that work which is sent together is packed together.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.rent.ledger import Ledger
from allotd.engine.rent.market import Market
from allotd.engine.rent.offers import Offers
from allotd.engine.rent.planner import Planner
from allotd.engine.rent.returns import Returns
from allotd.engine.reserve.enforce.set_aside import SetAside, opened
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.engine.work.host_watch import HostWatch
from allotd.kernels.queue.lines import AWAKE
from allotd.state.changes import SetBack
from allotd.state.work import Task, Work

_TICK = 1.0  # seconds
_FIRST_SETBACK = 60.0
_LONGEST_SETBACK = 86_400.0


class Renting:
    def __init__(self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog, watch: HostWatch) -> None:
        self._pool = record.pool
        self._rentals = record.pool.rentals
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._set_aside = SetAside(record.pool)
        market = Market(record.pool, finder.plugins)
        self.ledger = Ledger(record, timers, watch)
        self.offers = Offers(record, finder, market, self._set_aside)
        self._planner = Planner(record, finder, backlog, self.ledger, market, self._set_aside)
        self._returns = Returns(record, timers, self.ledger)
        self._next_plan = timers.add_alarm(keeps_clock_running=True)
        self._end_of_pause = timers.add_alarm()
        self._available: list[str] = []
        self._next_plan.set(record.pool.time if self._rentals.in_use else None)

    def forget(self) -> None:
        self._planner.forget()

    @property
    def has_work_to_plan(self) -> bool:
        return self._planner.has_work_to_plan

    def before_placing(self) -> None:
        if self._rentals.in_use:
            self._returns.drop_the_lost()
            self._set_hosts_aside()

    @contextmanager
    def for_holds(self) -> Iterator[None]:
        """Inside, a hold may be planned on a host that is being left to empty. It is then set aside no longer."""
        if not (self._rentals.by_id and self._backlog.lines.by_row):
            yield
            return
        aside = self._set_aside
        with opened(self._pool, np.flatnonzero(aside.fenced & ~aside.leaving & ~aside.booked)):
            yield

    def after_placing(self, last_round: float, *, settled: bool) -> None:
        """Unless placing has `settled`, the work that waits may yet find room, so nothing is decided."""
        if not self._rentals.in_use:
            self._next_plan.set(None)
            self._end_of_pause.set(None)
            return
        record = self._record
        now = self._pool.time
        if settled:
            steps_so_far = record.steps
            record.begin_stage()
            self._close_bookings()
            self._want_up_to_the_min()
            if ticked(last_round, now, _TICK):
                self._planner.plan()
            record.begin_stage()
            self._returns.review()
            self._want_up_to_the_min()
            self._finder.refresh()
            self._set_hosts_aside()
            record.steps = steps_so_far
        has_more_to_do = not settled or self._planner.has_work_to_plan or self._rentals.short_of_min(now)
        self._next_plan.set(next_tick(now, _TICK) if has_more_to_do else None)
        self._end_of_pause.set(self._rentals.next_end_of_pause(now))

    def _want_up_to_the_min(self) -> None:
        for supply in self._rentals.short_of_min(self._pool.time):
            template = supply.template
            while self._rentals.rented(template.id) < template.min and not self._record.spent:
                self.ledger.want(template)

    def _set_hosts_aside(self) -> None:
        opened_slots = self._set_aside.choose()
        available = [supply.template.id for supply in self._rentals.available(self._pool.time)]
        if available != self._available:  # work for which nothing can be rented may use any host, and evict there
            self._available = available
            opened_slots += np.flatnonzero(self._set_aside.fenced).tolist()
        if opened_slots and self._pool.groups.lenders:
            self._backlog.note_quota(self._pool.groups.root)
        if opened_slots:
            self._backlog.note_room(*opened_slots)

    def _close_bookings(self) -> None:
        """Work whose hosts have all come has now had its turn. If it still waits, it must be planned anew."""
        pool = self._pool
        rentals = self._rentals
        arrived = [task for id in rentals.come_with_bookings() for task in rentals.booked_on[id]]
        arrived.sort(key=lambda task: task.arrival)
        works: dict[Work, None] = {task.starts_with or task: None for task in arrived}
        for work in works:
            tasks = pool.tasks_of(work)
            hosts = rentals.hosts_booked_for(tasks)
            line = self._backlog.line_of(work)
            has_had_no_turn = line and self._backlog.lines.table.waits_for[line.row] == AWAKE
            if not hosts or has_had_no_turn or any(id in rentals.booting for id in hosts):
                continue
            if line and all(self._has_left_its_room(task) for task in tasks):
                self._set_back(pool.tasks_of(line.head)[0], tasks, hosts)
            self.ledger.unbook(tasks)

    def _has_left_its_room(self, task: Task) -> bool:
        """Otherwise other work has taken it, which is no sign that the plan was wrong."""
        host = self._pool.hosts.by_id.get(self._rentals.bookings.get(task, ""))
        return host is not None and (not self._pool.count_on(host.slot) or self._finder.fits(task, host.slot))

    def _set_back(self, first: Task, tasks: list[Task], hosts: list[str]) -> None:
        """The hosts were not as expected. Ever longer pauses keep the pool from renting their like without end."""
        pool = self._pool
        labels = sorted({match.label for task in tasks for match in task.shape.request.require})
        for id in hosts:
            is_unmatched = any(not self._finder.filter(task).usable[pool.hosts.by_id[id].slot] for task in tasks)
            if id in self._rentals.by_id and pool.hosts.by_id[id].usable and is_unmatched:
                self.ledger.note_labels(self._rentals.by_id[id], labels)
        earlier = self._rentals.setbacks.get(first.id)
        if earlier is None:
            self._record.apply(SetBack(first.id, 1, 0.0))
        elif earlier.since < pool.time or earlier.count == 1:
            pause = min(_FIRST_SETBACK * 2 ** min(earlier.count - 1, 16), _LONGEST_SETBACK)
            self._record.apply(SetBack(first.id, earlier.count + 1, pause))
