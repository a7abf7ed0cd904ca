"""The order in which the running tasks are expected to leave, going by their time limits, or else by their ages."""

import copy
import math

import numpy as np

from allotd.engine.reserve.enforce.rights import Rights
from allotd.kernels.rows import Floats, Ints
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.usage import DAY
from allotd.state.work import Task, Work

# A task with no limit is given a made-up end, later than any real time. These only order such tasks.
_BEYOND_REAL_TIMES = 1e12
_WAVE_SECONDS = 1e11
_HELD_NOW, _USUAL, _HELD_IN_VAIN = range(3)  # the waves in which they are taken to leave their hosts


class Forecast:
    """As seen by one piece of work. Each array has an entry for each task that will leave, in that order."""

    def __init__(self, pool: Pool, rows: Ints, is_borrower: Mask, rights: Rights, waves: Ints) -> None:
        """`is_borrower` marks the rows that the work may evict because of its hold. `waves` is by slot."""
        self._pool = pool
        self._table = pool.table.columns
        self._rights = rights
        self._waves = waves
        ends: Floats = np.maximum(self._table.ends[rows], pool.time)
        ends[is_borrower | _may_evict(pool, rows, rights)] = pool.time
        (unlimited,) = (ends == math.inf).nonzero()
        if len(unlimited):
            # In each wave the youngest goes first, since a task that has run for long is likely to be a service.
            wave = waves[self._table.host[rows[unlimited]]]
            ends[unlimited] = 2 * _BEYOND_REAL_TIMES + _WAVE_SECONDS * wave - self._table.since[rows[unlimited]]

        order = np.lexsort((-self._table.started[rows], ends))
        self.rows = rows[order]
        self.ends = ends[order]
        self.slots: Ints = self._table.host[self.rows]
        self.asks = pool.table.asks(self.rows)
        self._is_borrower = is_borrower[order]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def held_now(self) -> Mask:
        """The hosts that it takes to be emptied first, because they are held already."""
        held: Mask = self._waves == _HELD_NOW
        return held

    def without(self, staying: Mask) -> "Forecast":
        """The same, as if these tasks never left."""
        rest = copy.copy(self)
        rest.rows = self.rows[~staying]
        rest.ends = self.ends[~staying]
        rest.slots = self.slots[~staying]
        rest.asks = self.asks[~staying]
        rest._is_borrower = self._is_borrower[~staying]
        return rest

    def tasks(self, indexes: Ints) -> list[Task]:
        return self._pool.table.at(self.rows[indexes])

    def under(self, top: Group) -> Mask:
        """The tasks of a group and its subgroups."""
        return self._pool.groups.leaves_under(top)[self._table.account[self.rows]]

    def surely_gone_by(self, time: float) -> Mask:
        """The tasks whose limits end by then, and those that were let onto held room until it is needed."""
        if time == math.inf:
            return self._is_borrower
        gone: Mask = self._is_borrower | (self._table.ends[self.rows] <= time)
        return gone

    def has_a_service(self, count: int) -> bool:
        """Whether one is among the first so many tasks."""
        return bool(_is_a_service(self._pool, self.rows[:count], self._rights).any())

    def count_ending_by(self, end: float) -> int:
        return int(self.ends.searchsorted(end, "right"))

    def time_when_gone(self, count: int) -> float:
        """When the first so many will have left; infinite if one of them has no limit."""
        if not count:
            return self._pool.time
        end = float(self.ends[count - 1])
        return end if end < _BEYOND_REAL_TIMES else math.inf


def for_a_hold(pool: Pool, work: Work, tasks: list[Task], rights: Rights) -> Forecast:
    """It leaves out the services that an earlier hold of this work has waited for in vain."""
    columns = pool.table.columns
    rows = pool.table.running_rows()
    if work.running:
        rows = np.setdiff1d(rows, rows_of(tasks), assume_unique=True)
    waves = np.full(pool.hosts.slots, _USUAL)
    setback = pool.holds.history.setbacks.get(work.id)
    if setback:
        waves[pool.hosts.slots_of(setback.tried)] = _HELD_IN_VAIN
        was_waited_for = (columns.since[rows] < setback.lapsed_at) & (waves[columns.host[rows]] == _HELD_IN_VAIN)
        rows = rows[~(was_waited_for & _is_a_service(pool, rows, rights))]
    if rights.own_hold:
        waves[pool.hosts.slots_of(rights.own_hold.hosts)] = _HELD_NOW
    return Forecast(pool, rows, columns.backfilled[rows], rights, waves)


def without_services(pool: Pool, rights: Rights) -> Forecast:
    rows = _running_but_no_service(pool, rights)
    waves = np.full(pool.hosts.slots, _USUAL)
    if rights.own_hold:
        waves[pool.hosts.slots_of(rights.own_hold.hosts)] = _HELD_NOW
    return Forecast(pool, rows, pool.table.columns.backfilled[rows], rights, waves)


def for_a_priority_hold(pool: Pool, rights: Rights) -> Forecast:
    """Such a hold never lapses, so it waits for no service."""
    columns = pool.table.columns
    rows = _running_but_no_service(pool, rights)
    waves = np.full(pool.hosts.slots, _USUAL)
    for id in pool.holds.by_priority.of_group.get(rights.group.path, ()):
        waves[pool.holds.by_priority.needs[id].slots] = _HELD_NOW
    is_borrower = columns.backfilled[rows] & (columns.account[rows] == rights.group.leaf)
    return Forecast(pool, rows, is_borrower, rights, waves)


def if_nothing_left(pool: Pool, rights: Rights) -> Forecast:
    """It costs nothing to make, and is enough for work that has room already."""
    no_rows = np.zeros(0, np.int64)
    return Forecast(pool, no_rows, np.zeros(0, np.bool_), rights, no_rows)


def _may_evict(pool: Pool, rows: Ints, rights: Rights) -> Mask:
    """The tasks that such work could surely evict, by its priority or by its guarantee."""
    columns = pool.table.columns
    if not pool.groups.lenders:
        return np.zeros(len(rows), np.bool_)
    accounts = columns.account[rows]
    is_weaker: Mask = (accounts == rights.group.leaf) & (columns.priority[rows] < rights.priority)
    if rights.guarantee and not rights.guarantee.exceeded:
        is_unguarded = pool.groups.accounts.table.guarded[accounts] == 0
        is_weaker |= is_unguarded & rights.guarantee.hosts(pool)[columns.host[rows]]
    return is_weaker & columns.preemptible[rows]


def _is_a_service(pool: Pool, rows: Ints, rights: Rights) -> Mask:
    """The tasks that seem to run for good: with no limit, for over a day, and twice as long as any has lately."""
    columns = pool.table.columns
    is_old = columns.since[rows] < pool.time - max(DAY, 2 * pool.holds.run_times.longest)
    must_be_waited_for = ~(columns.backfilled[rows] | _may_evict(pool, rows, rights))
    is_a_service: Mask = is_old & (columns.ends[rows] == math.inf) & must_be_waited_for
    return is_a_service


def _running_but_no_service(pool: Pool, rights: Rights) -> Ints:
    rows = pool.table.running_rows()
    return rows[~_is_a_service(pool, rows, rights)]
