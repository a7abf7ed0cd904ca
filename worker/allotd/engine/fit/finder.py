"""Finds the best host for one task. All that it keeps is a cache: dropping it changes no answer.

`fences` says what to obey besides room and the filter. ROOM_ONLY obeys nothing more, WITH_RULES obeys
rules and exclusivity, and ALL_FENCES keeps off spare hosts and reserved room too, unless the task may use them.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.fit import rules
from allotd.engine.fit.bias import SHARED, Eligibility, Filter, block, reservation_of
from allotd.engine.fit.index import NO_RULES, Indexer, Scan
from allotd.engine.fit.scoring import Scorer, Scorers
from allotd.engine.fit.sizes import HostSizes, host_sizes
from allotd.engine.plugins import Plugins
from allotd.engine.reserve.enforce.reserved import RESERVED, Reserved
from allotd.kernels.fit import scan
from allotd.kernels.fit.best import NO_FILTER, HostIndex
from allotd.kernels.fit.rules import RuleTable, rules_cost
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import choose_cells, choose_devices
from allotd.kernels.rows import ALL_FENCES, ANY_EXCLUSIVE, EXCLUSIVE, FENCES, RANK, SHUNNED, SPARE, Ints
from allotd.messages.codes import Strategy
from allotd.messages.spelling import Names
from allotd.state.caches import HOSTS, LAYOUT, MIX, POLICY, QUOTAS, depends_on
from allotd.state.changes import Seat
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import is_preference, reaches_other_hosts, rules_of, shut_others_out, traits
from allotd.state.work import Task

ROOM_ONLY = 0
WITH_RULES = ANY_EXCLUSIVE
UNWELCOME = SHARED // 2  # a host with so much more bias than the least may lose to a held or kept one
_MOST_REMEMBERED = 1_024
_ANYBODY = Eligibility()


class Finder:
    def __init__(self, pool: Pool, plugins: Plugins) -> None:
        self.pool = pool
        self.plugins = plugins
        self.rule_tables = rules.RuleTables(pool)
        self.reserved = Reserved(pool)
        self._scorers = Scorers(pool)

    def refresh(self) -> None:
        """Gives new hosts their ranks, which break ties. Call it before finding."""
        self.pool.hosts.rank()

    @property
    def index(self) -> HostIndex:
        """What `find_host` takes, for the pool's strategy. It is another object once earlier filter rows are void."""
        return self._indexer(None).index

    def filter_row(self, task: Task) -> int:
        """The task's filter in `index`, or NO_FILTER if only `best` can choose for it. Read `index` afterwards."""
        if self._indexer(task.terms.strategy) is not self._indexer(None):
            return NO_FILTER
        # The loop tells filters apart by group, and others may have work in the group of a tenant that suspects hosts.
        if any(self.pool.is_in_tenants_group(task.group, tenant) for tenant in self.pool.hosts.suspected):
            return NO_FILTER
        filter = self.filter(task)
        return NO_FILTER if filter.reads_load else filter.row

    def best(self, task: Task, fences: int = ALL_FENCES) -> int:
        """The slot of the best host that can take the task now, or -1."""
        if task.displaced:
            fences &= ~SPARE
        if task.shape.rules and fences & RESERVED and self._is_judged_by_its_domains(task):
            return self._best_host_by_host(task, fences)
        if not (fences & RESERVED and self.reserved.in_force):
            return self._best_outside(task, fences)
        # Reserved hosts are judged one by one, so they are looked at only if no other is as welcome.
        if not self._may_prefer_reserved(task):
            slot = self._best_outside(task, fences)
            is_any_host_reserved = self.pool.holds.on_slot or self.reserved.kept
            if not is_any_host_reserved or self._is_welcome(task, slot):
                return slot
        fences = self.reserved.binding(self.reserved.rights(self.reserved.gang_of(task)), fences)
        if fences & RESERVED:
            return self._best_host_by_host(task, fences)
        return self._best_outside(task, fences)

    def _is_judged_by_its_domains(self, task: Task) -> bool:
        """Whether a ceiling or a guarantee could forbid it to shut others out of some domain."""
        return bool(task.group.ceilings or self.reserved.kept) and shut_others_out([task])

    def _may_prefer_reserved(self, task: Task) -> bool:
        """Whether its last host, a rule or a ceiling on a label could make a held or kept host its best.

        Nor can the fences tell for work whose group has priority holds, since those set none.
        """
        if task.last_host or task.group.labelled_ceilings or self.pool.holds.by_priority.of_group.get(task.group.path):
            return True
        has_holds = bool(self.pool.holds.on_slot)
        return any(is_preference(rule) or (has_holds and reaches_other_hosts(rule)) for rule in task.shape.rules)

    def _is_welcome(self, task: Task, slot: int) -> bool:
        """Whether a host was found, and its bias is so low that no held or kept host could beat it."""
        filter = self.filter(task)
        return bool(slot >= 0 and filter.bias[slot] - filter.floor < UNWELCOME)

    def _best_outside(self, task: Task, fences: int) -> int:
        """The best of the hosts that have none of these fences. Held and kept hosts are left out whole."""
        obeys_rules = task.shape.rules and fences & EXCLUSIVE
        if obeys_rules and self._has_exclusive_domain(task):  # it may pass the fences around that
            return self._best_host_by_host(task, fences)
        indexer = self._indexer(task.terms.strategy)
        filter = indexer.filter(task.shape.request, self.eligibility(task))
        if fences and filter.reads_load:
            return self._best_host_by_host(task, fences)
        table = self.rule_tables.loaded(rules_of(task), filter) if obeys_rules else NO_RULES
        if task.last_host:
            home = self._home(task, filter.bias, fences, table)
            if home >= 0:
                return home
        return indexer.find_host(self.pool.room.ask(task.shape), filter.row, fences, table)

    def _best_host_by_host(self, task: Task, fences: int) -> int:
        """The best host, found the slow way: by working out what rules, fences and plug-ins make of every host."""
        bias = self.bias(task, fences)
        home = self._home(task, bias, fences & SHUNNED, NO_RULES)
        if home >= 0:
            return home
        scan = self.scan(task, fences & SHUNNED)
        return scan.best_afresh(bias) if scan.filter.reads_load else scan.best_among(bias)

    def _has_exclusive_domain(self, task: Task) -> bool:
        """Whether one of its rules of exclusivity has members on hosts already."""
        book = self.pool.rules
        return bool(book.exclusive) and any(traits(key).excludes and book.members[key].placed for key in rules_of(task))

    def _home(self, task: Task, bias: Ints, fences: int, table: RuleTable) -> int:
        """The slot of the host where it last ran, if that can take it, or -1."""
        host = self.pool.hosts.by_id.get(task.last_host or "")
        if host is None or host.id in task.failed_on:
            return -1
        slot = host.slot
        if bias[slot] >= BLOCKED or self.pool.room.rows[slot, FENCES] & fences:
            return -1
        if rules_cost(table.terms, table.domains, table.counts, 0, len(table.terms), slot) >= BLOCKED:
            return -1
        return slot if self.fits(task, slot) else -1

    def seat(self, task: Task, slot: int) -> Seat | None:
        """The best devices, cells and ports on a host that fits."""
        shape = task.shape
        if not shape.has_seat:
            return None
        room = self.pool.room
        ask = room.ask(shape)
        scoring = self.scorer(task).scoring
        gpus = choose_devices(room.rows, room.devices, scoring, slot, ask) if shape.gpu else 0
        cells = choose_cells(room.rows, room.cells, scoring, slot, ask) if shape.request.numa else 0
        return room.seat(slot, shape, gpus, cells)

    def fits(self, task: Task, slot: int) -> bool:
        room = self.pool.room
        return scan.fits(room.rows, room.devices, room.cells, slot, room.ask(task.shape))

    def hosts_with_room(self, task: Task) -> Mask:
        """Whatever its filter, its rules and the fences say."""
        room = self.pool.room
        return _fitting(room.rows, room.devices, room.cells, room.ask(task.shape))

    @depends_on(QUOTAS)
    def groups_with_quotas(self) -> Names:
        return Names({path.removesuffix("/*") for path in self.pool.groups.quotas})

    def large_enough_host(self, task: Task) -> int:
        """The slot of the first matching host, by rank, that would fit the task if it were empty; or -1."""
        indexer = self._indexer(task.terms.strategy)
        filter = indexer.filter(task.shape.request, self.eligibility(task))
        room = self.pool.room
        ask = room.ask(task.shape)
        known = indexer.large_enough_hosts
        key = filter.row, ask.tobytes()
        if key not in known:
            if len(known) == _MOST_REMEMBERED:
                known.clear()
            empty = room.capacity, room.all_devices, room.all_cells
            known[key] = scan.first_fitting(*empty, self._slots_by_rank, filter.bias, ask)
        return known[key]

    def possible_hosts(self, task: Task) -> Mask:
        """The matching hosts that would fit the task if they were empty. The result is not to be changed."""
        filter = self.filter(task)
        ask = self.pool.room.ask(task.shape)
        known = self._possible_hosts
        key = filter.number, ask.tobytes()
        if key not in known:
            if len(known) == _MOST_REMEMBERED:
                known.clear()
            sizes = self._host_sizes
            fits = _fitting(sizes.capacity, sizes.all_devices, sizes.all_cells, ask)
            known[key] = fits.take(sizes.of_slot) & filter.usable
        return known[key]

    @depends_on(HOSTS, LAYOUT)
    def _possible_hosts(self) -> dict[tuple[int, bytes], Mask]:
        return {}

    @depends_on(HOSTS, LAYOUT)
    def _host_sizes(self) -> HostSizes:
        return host_sizes(self.pool.room)

    def bias(self, task: Task, fences: int) -> Ints:
        """A new array: the filter's bias, with the task's rules and the fences as they stand."""
        filter = self.filter(task)
        bias = filter.bias + filter.load_costs()
        if fences & EXCLUSIVE:
            if task.shape.rules:
                broken, soft_costs = self.rule_tables.judge(task, filter)
                bias = block(bias + soft_costs, broken)
            if self.pool.rules.exclusive:
                np.putmask(bias, rules.shut_out(self.pool, task), BLOCKED)
            block(bias, filter.load_blocks())
        if filter.reads_load:  # a cost below zero must not unblock a host
            np.putmask(bias, ~filter.usable, BLOCKED)
        return block(bias, self.fenced(task, fences))

    def fenced(self, task: Task, fences: int) -> Iterator[Block]:
        """The spare and reserved hosts that the task must keep off."""
        pool = self.pool
        if fences & SPARE and not task.displaced:
            if pool.policy.spares:
                yield Block("spare", (pool.room.rows[:, FENCES] & SPARE != 0) & ~pool.hosts.rented)
            if pool.rentals.by_id:
                yield Block("rented", (pool.room.rows[:, FENCES] & SPARE != 0) & pool.hosts.rented)
        if fences & RESERVED and (self.reserved.in_force or self._is_judged_by_its_domains(task)):
            yield from self.reserved.blocks(task, fences)

    def eligibility(self, task: Task) -> Eligibility:
        hosts = self.pool.hosts
        unsuited = task.unsuited_hosts if self.pool.table.rare.failures else ()
        if not (hosts.reservations.code_of or hosts.planned or hosts.silent or hosts.suspected or unsuited):
            return _ANYBODY
        times = self._maintenance_times
        down_at = times[bisect_left(times, task.would_end(self.pool.time))]
        shuns_silent = task.displaced and bool(hosts.silent)
        tenant = task.tenant
        suspects_hosts = tenant in hosts.suspected and self.pool.is_in_tenants_group(task.group, tenant)
        reservation = reservation_of(hosts, task.group)
        return Eligibility(reservation, down_at, shuns_silent, tenant if suspects_hosts else None, frozenset(unsuited))

    def scan(self, task: Task, fences: int) -> Scan:
        indexer = self._indexer(task.terms.strategy)
        filter = indexer.filter(task.shape.request, self.eligibility(task))
        return Scan(indexer, filter, self.pool.room.ask(task.shape), fences)

    def filter(self, task: Task) -> Filter:
        return self._indexer(task.terms.strategy).filter(task.shape.request, self.eligibility(task))

    def scorer(self, task: Task, strategy: Strategy | None = None) -> Scorer:
        """The scorer for the task's own strategy, unless another is given."""
        return self._indexer(strategy or task.terms.strategy).scorer

    def _indexer(self, strategy: Strategy | None) -> Indexer:
        """The index for a strategy, or for the pool's own if None. For one task, `cheapest` scores as `pack` does."""
        indexers = self._indexers
        if strategy not in indexers:
            name = strategy or self.pool.policy.strategy
            if name == "cheapest":
                name = "pack"
            if name not in indexers:
                indexers[name] = Indexer(self.pool.hosts, self.plugins, self._scorers.of(name))
            indexers[strategy] = indexers[name]
        return indexers[strategy]

    @depends_on(HOSTS, LAYOUT, POLICY, MIX)
    def _indexers(self) -> dict[Strategy | None, Indexer]:
        """Strategies that score alike share one. None stands for the pool's own."""
        return {}

    @depends_on(HOSTS)
    def _maintenance_times(self) -> list[float]:
        return sorted({*self.pool.hosts.planned.values(), math.inf})

    @depends_on(HOSTS)
    def _slots_by_rank(self) -> Ints:
        self.refresh()
        return np.argsort(self.pool.room.rows[:, RANK])


def _fitting(rows: Ints, devices: Ints, cells: Ints, ask: Ints) -> Mask:
    fits = np.empty(len(rows), np.int64)
    scan.fitting(rows, devices, cells, ask, fits)
    return fits.astype(np.bool_)
