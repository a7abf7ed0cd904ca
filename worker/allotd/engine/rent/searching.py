"""Books work that needs a search: it adds hosts to the pool on trial, and asks the search that places work.

Hosts that boot are added too where they matter, with the tasks that are booked there. Nothing is wanted or booked
until the trial is over, and then only the hosts that the search has used.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.lines import waiting_since
from allotd.engine.record import RoundRecord
from allotd.engine.rent.bins import Bins, copies
from allotd.engine.rent.catalog import registration
from allotd.engine.rent.ledger import Ledger, is_alike
from allotd.engine.rent.market import Market
from allotd.engine.rent.on_order import OnOrder, booked_on
from allotd.engine.rent.proposals import Proposal, Proposer, all_together
from allotd.engine.reserve.enforce import quotas
from allotd.engine.reserve.enforce.set_aside import SetAside, is_worth_joining, opened
from allotd.engine.search import search
from allotd.engine.search.find import find_within_quota
from allotd.kernels.rows import ALL_FENCES, TASKS, Ints
from allotd.messages.commands import Machine, RemoveHost, Rule, Template
from allotd.state.apply import apply
from allotd.state.hosts import Host
from allotd.state.rules import binds_outsiders, scope_of
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work, one_of_each

_MOST_WITH_ROOM = 256  # of the hosts that boot, so many are added for their free room


class _Plan(NamedTuple):
    tasks: list[Task]
    hosts: list[str]  # of each task


class Searcher:
    def __init__(
        self, record: RoundRecord, finder: Finder, ledger: Ledger, market: Market, aside: SetAside, on_order: OnOrder
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._ledger = ledger
        self._market = market
        self._set_aside = aside
        self._on_order = on_order
        self._supposed: dict[str, Host] = {}
        self._new: dict[str, int] = {}  # those of them that are yet to be wanted, with their templates
        self._numbers = count()

    def book(self, lines: list[list[Work]]) -> set[int]:
        """Books the work of each line in turn, while there are steps. Returns the lines for which it found no hosts."""
        pool = self._pool
        for works in lines:
            for work in works:
                self._ledger.unbook(pool.tasks_of(work))
        self._headroom = self._market.headroom.copy()
        self._proposer = Proposer(self._record, self._market, self._headroom)
        self._numbers = count()
        plans: list[_Plan] = []
        failed: set[int] = set()
        with ExitStack() as stack:
            stack.callback(lambda: self._remove(list(self._supposed)))
            self._trial = stack.enter_context(Trial(pool))
            self._suppose_bookings([task for works in lines for task in one_of_each(pool.tasks_of(works[0]))])
            for index, works in enumerate(lines):
                for place_in_line, work in enumerate(works):
                    if self._record.spent and (plans or failed):
                        break
                    plan = self._plan(work, like=len(works) - place_in_line)
                    if plan is None:
                        failed.add(index)
                        break
                    plans.append(plan)
            new = dict(self._new)
        self._carry_out(plans, new)
        return failed

    def _carry_out(self, plans: list[_Plan], new: dict[str, int]) -> None:
        supplies = self._market.catalog.supplies
        ids = {name: self._ledger.want(supplies[template].template) for name, template in new.items()}
        by_host: dict[str, list[Task]] = {}
        for plan in plans:
            for task, host in zip(plan.tasks, plan.hosts, strict=True):
                by_host.setdefault(ids.get(host, host), []).append(task)
        for host, tasks in by_host.items():
            self._ledger.book(host, tasks)

    # One piece of work

    def _plan(self, work: Work, like: int) -> _Plan | None:
        """If there is one, the work then occupies its places for the rest of the trial."""
        pool = self._pool
        self._record.working_on = work.id
        tasks = pool.tasks_of(work)
        running = [task for task in tasks if task.slot >= 0]
        if any(task in self._trial.origins for task in tasks):
            return _Plan([], [])  # another task of its gang has stood for it
        self._trial.lift(running)
        with opened(pool, self._worth_opening(tasks)):
            places = self._find(work, tasks) or self._find_on_new_hosts(work, tasks, like)
        if not places:
            self._trial.put_back(running)
            return None
        self._trial.occupy(tasks, places)
        return _Plan(tasks, [pool.hosts.by_slot[slot].id for slot, _ in places])

    def _worth_opening(self, tasks: list[Task]) -> Ints:
        """A gang may use any host that is set aside, since it might not be completed otherwise."""
        pool = self._pool
        leaving = pool.hosts.mask(np.flatnonzero(self._set_aside.leaving))  # hosts on trial may have added slots
        closed = self._set_aside.fenced & ~leaving
        if len(tasks) == 1:
            closed &= is_worth_joining(pool.hosts.price, pool.room.rows[:, TASKS], 1, self._market.own_price(tasks[0]))
        return np.flatnonzero(closed)

    def _find_on_new_hosts(self, work: Work, tasks: list[Task], like: int) -> list[Place] | None:
        since = waiting_since(self._pool, work)
        if not quotas.allows(self._finder.reserved, work, tasks):
            return None
        tried: list[Proposal] = []
        for proposal in self._proposals(tasks, like, since):
            is_new = all(proposal.templates != other.templates for other in tried)
            tried.append(proposal)
            if is_new and self._could_do(proposal):
                places = self._try(work, tasks, proposal.templates)
                if places:
                    return self._trimmed(work, tasks, places, proposal)
        together = all_together(tried)
        if all(len(together) > len(proposal.templates) for proposal in tried) and len(tasks) > 1:
            return self._settle(self._try(work, tasks, together, cheapest=True))
        return None

    def _proposals(self, tasks: list[Task], like: int, since: float) -> Iterator[Proposal]:
        yield self._proposer.cheapest(tasks, like, since)
        yield from self._proposer.by_domain(tasks, like, since)

    def _could_do(self, proposal: Proposal) -> bool:
        """Whether the hosts that there are have the amounts for the tasks that the new ones lack room for."""
        room = self._pool.room
        free = Bins(room.rows, room.devices, room.cells)
        has_room = (copies(free, room.ask(task.shape)).sum() >= lack for task, lack in proposal.lacking.items())
        return bool(proposal.templates) and all(has_room)

    def _trimmed(self, work: Work, tasks: list[Task], places: list[Place], proposal: Proposal) -> list[Place] | None:
        """If part of a gang has found room elsewhere, cheaper hosts may do for the rest."""
        slots = {self._supposed[id].slot: template for id, template in self._on_trial.items()}
        rest = [task for task, (slot, _) in zip(tasks, places, strict=True) if slot in slots]
        if 0 < len(rest) < len(tasks):
            used = [slots[slot] for slot in slots.keys() & {slot for slot, _ in places}]
            fewer = self._proposer.cheapest(rest, 1, waiting_since(self._pool, work), proposal.among)
            if not fewer.lacking and self._proposer.bill(fewer.templates) < self._proposer.bill(used):
                self._settle(None)
                again = self._try(work, tasks, fewer.templates) or self._try(work, tasks, proposal.templates)
                return self._settle(again)
        return self._settle(places)

    def _try(
        self, work: Work, tasks: list[Task], templates: tuple[int, ...], *, cheapest: bool = False
    ) -> list[Place] | None:
        """If it finds places, the new hosts stay until `_settle` is called."""
        supplies = self._market.catalog.supplies
        self._on_trial: dict[str, int] = {f"\0{next(self._numbers):09}": template for template in templates}
        for id, template in self._on_trial.items():  # no real host has such an id
            self._suppose(id, supplies[template].template, supplies[template].machine)
        self._record.spend(steps.SUPPOSE_HOST, len(self._pool.hosts.by_id), times=len(templates))
        self._finder.refresh()
        places = self._find(work, tasks, cheapest=cheapest)
        if not places:
            self._settle(None)
        return places

    def _settle(self, places: list[Place] | None) -> list[Place] | None:
        """Keeps the new hosts that these places are on, and removes the others. Returns the places."""
        slots = {slot for slot, _ in places or ()}
        for id, template in self._on_trial.items():
            if self._supposed[id].slot in slots:
                self._new[id] = template
                self._headroom[template] -= 1
        self._remove([id for id in self._on_trial if id not in self._new])
        self._on_trial = {}
        return places

    def _find(self, work: Work, tasks: list[Task], *, cheapest: bool = False) -> list[Place] | None:
        finder = self._finder
        found = search(finder, tasks, ALL_FENCES, cheapest=True) if cheapest else find_within_quota(finder, work, tasks)
        self._record.spend(steps.SEARCH, found.steps if found else 1)
        self._record.spend(steps.BOOK_BY_SEARCH, len(self._pool.hosts.by_id))
        return found.places if found else None

    # The hosts on trial

    def _suppose_bookings(self, kinds: list[Task]) -> None:
        """Adds the hosts that boot and could matter to such tasks, and puts the booked tasks on their hosts."""
        pool = self._pool
        rentals = pool.rentals
        matter = self._booting_with_room(kinds) | self._booting_that_bind(kinds)
        for rental in rentals.booting.values():
            if rental.id in matter:
                supply = rentals.supplies.get(rental.template.id)
                machine = rental.template.machine
                if supply and is_alike(supply.template, rental.template):
                    machine = supply.machine  # as its hosts have turned out to be
                self._suppose(rental.id, rental.template, machine)
        self._finder.refresh()
        for id in sorted(rentals.booked_on.keys() & pool.hosts.by_id.keys()):
            slot = pool.hosts.by_id[id].slot
            for task in booked_on(pool, id):
                if self._finder.fits(task, slot):
                    self._trial.lift([task] if task.slot >= 0 else [])
                    self._trial.occupy([task], [(slot, self._finder.seat(task, slot))])

    def _booting_with_room(self, kinds: list[Task]) -> set[str]:
        booting = self._on_order.with_room()
        has_room = np.zeros(len(booting.ids), np.bool_)
        for task in kinds:
            fit = self._market.catalog.fit(task)
            ask = self._market.catalog.ask(task.shape.request, with_cells=False)
            has_room |= fit.matches[booting.templates] & (copies(booting.bins, ask) > 0)
        return {booting.ids[index] for index in np.flatnonzero(has_room)[-_MOST_WITH_ROOM:].tolist()}

    def _booting_that_bind(self, kinds: list[Task]) -> set[str]:
        """Those with booked tasks that could share a rule or a ceiling on a label with such tasks, or shut them out."""
        names = {(scope_of(task), rule.name) for task in kinds for rule in task.shape.rules if rule.name}
        jobs = {task.job for task in kinds if task.job and task.shape.rules}
        groups = {node for task in kinds for node, _, _ in task.group.labelled_ceilings}
        shuts_out = any(_shuts_more_than_a_host(rule) for task in kinds for rule in task.shape.rules)

        def binds(task: Task) -> bool:
            if groups and not groups.isdisjoint(task.group.lineage):
                return True
            if task.job in jobs and task.shape.rules:
                return True
            scope = scope_of(task)
            return any((scope, rule.name) in names or _shuts_more_than_a_host(rule) for rule in task.shape.rules)

        bookings = self._pool.rentals.bookings.items()
        return {id for task, id in bookings if shuts_out or ((groups or task.shape.rules) and binds(task))}

    def _suppose(self, id: str, template: Template, machine: Machine) -> None:
        pool = self._pool
        apply(pool, registration(id, template, machine))
        host = self._supposed[id] = pool.hosts.by_id[id]
        with pool.hosts.changing(host):
            host.is_rented = True

    def _remove(self, ids: list[str]) -> None:
        for id in ids:
            apply(self._pool, RemoveHost(id))
            del self._supposed[id]
            self._new.pop(id, None)


def _shuts_more_than_a_host(rule: Rule) -> bool:
    return binds_outsiders(rule) and rule.level != "host"
