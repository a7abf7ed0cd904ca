"""Finds the best host for one task. All that it keeps is a cache: dropping it changes no answer.

`fences` says what to obey besides room and the filter. ROOM_ONLY obeys nothing more, WITH_RULES obeys
rules and exclusivity, and ALL_FENCES keeps off spare hosts and reserved room too, unless the task may use them.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator

import numpy as np
from msgspec import structs

from allotd.engine.constraints import Block
from allotd.engine.fit import rules
from allotd.engine.fit.bias import SHARED, Eligibility, Filter, block, reservation_of
from allotd.engine.fit.mix_tables import Scarcity
from allotd.engine.fit.running import RunningTasks
from allotd.engine.fit.scoring import Scorer, typical_host
from allotd.engine.fit.shelf import Shelf
from allotd.engine.fit.views import NO_RULES, Scan, Views
from allotd.engine.plugins import Plugins
from allotd.engine.reserve.enforce.reserved import RESERVED, Reserved
from allotd.kernels.fit import scan
from allotd.kernels.fit.rules import RuleTable, rules_cost
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import choose_cells, choose_devices
from allotd.kernels.rows import ALL_FENCES, ANY_EXCLUSIVE, EXCLUSIVE, FENCES, SHUNNED, SPARE, Ints
from allotd.messages.codes import Strategy
from allotd.messages.commands import Request
from allotd.state.changes import Seat
from allotd.state.pool import Pool
from allotd.state.rules import is_preference, reaches_other_hosts, rules_of, traits
from allotd.state.shapes import Shape
from allotd.state.work import Place as Place
from allotd.state.work import Task

ROOM_ONLY, WITH_RULES = 0, ANY_EXCLUSIVE
UNWELCOME = SHARED // 2  # a host with so much more bias than the least may lose to a held or kept one
_CACHE_BYTES = 96 << 20  # for views, and again for the rest
_ENTRY_BYTES = 2 << 10  # for the objects around the arrays
_ANYBODY = Eligibility()


class Finder:
    def __init__(self, pool: Pool, plugins: Plugins) -> None:
        self.pool, self.plugins = pool, plugins
        self.rule_tables, self.reserved, self.running = rules.RuleTables(pool), Reserved(pool), RunningTasks(pool)
        self.views, self.biases = Views(_CACHE_BYTES), Shelf(_CACHE_BYTES)
        self._scans: dict[Hashable, Scan] = {}
        self._usual_scans: dict[Shape, Scan] = {}  # a quicker way to the same
        self._filters: dict[Hashable, Filter] = {}
        self._scorers: dict[str, Scorer] = {}
        self._basis: object = None
        self._scarcity = Scarcity(pool)
        self._typical: dict[str, int] = {}
        self._hosts_version = -1
        self._plans = [math.inf]  # the times of planned maintenance
        self._all_alike = False  # whether all tasks have the same eligibility
        self._bytes = 0
        self._extended = bool(plugins.constraints or plugins.costs)

    def refresh(self) -> None:
        """Call before finding, whenever anything but load may have changed."""
        pool = self.pool
        if self._hosts_version != pool.hosts.version:
            self._hosts_version, self._typical = pool.hosts.version, typical_host(pool)
            pool.hosts.rank()
            self._plans = sorted({*pool.hosts.planned.values(), math.inf})
            self._all_alike = not (pool.hosts.reservations.code_of or pool.hosts.planned or pool.hosts.silent)
            self._forget(views_too=self._extended)  # a plug-in's verdict on one host may depend on another
        self._scarcity.refresh()
        basis = pool.room.layout, pool.policy, pool.mix.epoch, self._typical, self._scarcity.version
        if basis != self._basis:
            self._basis = basis
            self._scorers.clear()
            self._forget(views_too=True)

    def best(self, task: Task, fences: int = ALL_FENCES) -> int:
        """The slot of the best host that can take the task now, or -1."""
        if task.displaced:
            fences &= ~SPARE
        reserved = self.reserved
        if not (fences & RESERVED and reserved.in_force):
            return self._best(task, fences, False)
        # Reserved hosts are judged one by one, so they are looked at only if no other is as welcome.
        own, has_holds = task.shape.rules, bool(self.pool.holds.on_slot)
        is_swayed = own and (any(map(is_preference, own)) or (has_holds and any(map(reaches_other_hosts, own))))
        if not (task.last_host or task.group.labelled_ceilings or is_swayed):
            slot, filter = self._best(task, fences, False), self.filter(task)
            if not (has_holds or reserved.kept) or (slot >= 0 and filter.bias[slot] - filter.floor < UNWELCOME):
                return slot
        fences = reserved.binding(reserved.rights_of(task), fences)
        return self._best(task, fences, bool(fences & RESERVED))

    def _best(self, task: Task, fences: int, host_by_host: bool) -> int:
        """Unless `host_by_host`, the held and kept hosts among the fences are left out whole."""
        pool, table = self.pool, NO_RULES
        if task.shape.rules and fences & EXCLUSIVE:
            own = rules_of(task)
            # A member may pass the fences around its own exclusive domains.
            host_by_host |= bool(pool.rules.exclusive) and any(
                traits(key).excludes and pool.rules.members[key].placed for key in own
            )
        known = self.scan(task, fences & SHUNNED if host_by_host else fences)
        if host_by_host or (fences and known.filter.reads_load):
            bias = self.bias(task, fences)
            if (home := self._home(task, bias, fences & SHUNNED, NO_RULES)) >= 0:
                return home
            return known.best_afresh(bias, fences & SHUNNED) if known.filter.reads_load else known.best_among(bias)
        if task.shape.rules and fences & EXCLUSIVE:
            table = self.rule_tables.loaded(own, known.filter)
        if task.last_host and (home := self._home(task, known.filter.bias, fences, table)) >= 0:
            return home
        slot = known.best(table)
        if known.is_shared:
            known.review(1, known.blocks_scanned)
        return slot

    def _home(self, task: Task, bias: Ints, fences: int, table: RuleTable) -> int:
        """The slot of the host where it last ran, if that can take it."""
        if task.shuns_last_host or not (host := self.pool.hosts.by_id.get(task.last_host or "")):
            return -1
        is_open = bias[host.slot] < BLOCKED and not self.pool.room.rows[host.slot, FENCES] & fences
        allowed = is_open and rules_cost(*table, 0, len(table.terms), host.slot) < BLOCKED
        return host.slot if allowed and self.fits(task, host.slot) else -1

    def seat(self, task: Task, slot: int) -> Seat | None:
        """The best devices, cells and ports on a host that fits."""
        shape, room = task.shape, self.pool.room
        if not shape.has_seat:
            return None
        ask, scoring = room.ask(shape), self.scorer(task).scoring
        gpus = choose_devices(room.rows, room.devices, scoring, slot, ask) if shape.gpu else 0
        cells = choose_cells(room.rows, room.cells, scoring, slot, ask) if shape.request.numa else 0
        return room.seat(slot, shape, gpus, cells)

    def fits(self, task: Task, slot: int) -> bool:
        room = self.pool.room
        return scan.fits(room.rows, room.devices, room.cells, slot, room.ask(task.shape))

    def witness(self, task: Task) -> int:
        """The slot of a matching host that would fit the task if it were empty, or -1."""
        known, room = self.scan(task, ALL_FENCES), self.pool.room
        if known.witness is None:
            empty = room.capacity, room.all_devices, room.all_cells
            known.witness = scan.first_fitting(*empty, room.rows, known.filter.bias, room.ask(task.shape))
        return known.witness

    def bias(self, task: Task, fences: int) -> Ints:
        """A new array: the filter's bias, with the task's rules and the fences as they stand."""
        filter = self.filter(task)
        bias = filter.bias + filter.moving_costs()
        if fences & EXCLUSIVE:
            blocks, added = self.rule_tables.judge(task, filter) if task.shape.rules else ([], 0)
            if self.pool.rules.exclusive:
                blocks.append(Block("", rules.shut_out(self.pool, task)))
            bias = block(bias + added, (*blocks, *filter.moving_blocks()))
        if filter.reads_load:  # a cost below zero must not unblock a host
            np.putmask(bias, ~filter.usable, BLOCKED)
        return block(bias, self.fenced(task, fences))

    def fenced(self, task: Task, fences: int) -> Iterator[Block]:
        """The spare and reserved hosts that the task must keep off."""
        if fences & SPARE and self.pool.policy.spares and not task.displaced:
            yield Block("spare", self.pool.room.rows[:, FENCES] & SPARE != 0)
        if fences & RESERVED and self.reserved.in_force:
            yield from self.reserved.blocks(task, fences)

    def eligibility(self, task: Task) -> Eligibility:
        hosts, plans = self.pool.hosts, self._plans
        down_at = plans[bisect_left(plans, task.would_end(self.pool.time))]
        return Eligibility(reservation_of(hosts, task.group), down_at, task.displaced and bool(hosts.silent))

    def scan(self, task: Task, fences: int) -> Scan:
        is_usual = fences == ALL_FENCES and self._all_alike and not task.terms.strategy
        shape = task.shape if self._extended else task.shape.without_rules or task.shape
        if is_usual and (known := self._usual_scans.get(shape)):
            return known
        request = shape.request
        key = request, None if self._all_alike else self.eligibility(task), task.terms.strategy, fences
        if (known := self._scans.get(key)) is None:
            self._spend(_ENTRY_BYTES)
            filter = wider = self.filter(task)
            if request.require and not (request.prefer or self._extended):
                wider = self.filter(task, structs.replace(request, require=()))
            ask = self.pool.room.ask(task.shape)
            known = self._scans[key] = Scan(self.views, self.scorer(task).tables, fences, ask, filter, wider)
        if is_usual:
            self._usual_scans[shape] = known
            self._spend(shape.size_bytes + _ENTRY_BYTES)
        return known

    def filter(self, task: Task, request: Request | None = None) -> Filter:
        request, scorer, hosts = request or task.shape.request, self.scorer(task), self.pool.hosts
        who = _ANYBODY if self._all_alike else self.eligibility(task)
        key = request if self._extended else (request.require, request.prefer, request.tolerate), who, scorer
        if (filter := self._filters.get(key)) is None:
            self._spend(8 * hosts.slots + _ENTRY_BYTES)
            filter = self._filters[key] = Filter(hosts, self.plugins, request, who, scorer.weights)
            filter.key, filter.shelf = key, self.biases
            filter.row, filter.bias = self.biases.keep(filter.bias)
        return filter

    def scorer(self, task: Task) -> Scorer:
        return self.scorer_for(task.terms.strategy)

    def scorer_for(self, strategy: Strategy | None) -> Scorer:
        strategy = strategy or self.pool.policy.strategy
        name = "pack" if strategy == "cheapest" else strategy
        if name not in self._scorers:
            self._scorers[name] = Scorer(self.pool, name, self._scarcity.of_hosts)
        return self._scorers[name]

    def _spend(self, size: int) -> None:
        self._bytes += size
        if max(self._bytes, self.views.shelf.nbytes) > _CACHE_BYTES:
            self._forget(views_too=self.views.shelf.nbytes > _CACHE_BYTES)

    def _forget(self, *, views_too: bool) -> None:
        self._filters, self._scans, self._usual_scans, self._bytes = {}, {}, {}, 0
        self.biases = Shelf(_CACHE_BYTES)
        if views_too:
            self.views = Views(_CACHE_BYTES)
