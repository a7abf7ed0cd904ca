"""The victims that one newcomer is offered, on a host or under a quota, in the order in which they should go."""

from collections.abc import Hashable, Sequence

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.grounds import Grounds
from allotd.engine.reclaim.shortlist import Shortlist
from allotd.engine.reclaim.victims import Victim, covering
from allotd.engine.record import RoundRecord
from allotd.engine.work.draft import Draft
from allotd.kernels.compiler import bound
from allotd.kernels.rows import ALL_FENCES, CPU, PLENTY, SHUNNED, Floats, Ints
from allotd.kernels.running import excesses
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.work import DRAFTED, Task, Work, count_shapes

_MOST_UNDER_A_QUOTA = 256  # and as many more as the newcomer has tasks, times this


class RoundCache:
    """What like newcomers share. It lasts one round, in which no task starts."""

    def __init__(self, finder: Finder) -> None:
        self.offered: dict[Hashable, Mask] = {}
        self.shortlists: dict[Hashable, Shortlist] = {}
        accounts = finder.pool.groups.accounts.table
        self.excess: Floats = np.zeros(len(accounts.parent))
        self.follow_evictions = bound(excesses, accounts, finder.pool.totals(), self.excess)


class VictimOffers:
    def __init__(
        self, record: RoundRecord, finder: Finder, draft: Draft, cache: RoundCache, work: Work, grounds: Grounds
    ):
        self._pool, self._record, self._finder, self._draft = record.pool, record, finder, draft
        self._cache, self._work, self._grounds = cache, work, grounds
        if (key := grounds.key) not in cache.offered or cache.offered[key].shape != finder.running.table().slot.shape:
            cache.offered[key] = grounds.offered()
            record.steps += 5 + len(finder.running) // 1_000
        self.offered = cache.offered[key]
        self._victims: dict[Work, Victim | None] = {}
        self._has_another_place: dict[Hashable, bool] = {}
        cache.follow_evictions()

    def shortlist(self, free: Ints, ask: Ints, hosts: Mask) -> Shortlist:
        table = self._finder.running.table()
        self._record.steps += 10 + (len(self._finder.running) + 5 * len(self._pool.hosts.by_id)) // 200
        offered = self.offered & (table.preemptible != 0)
        return Shortlist(self._finder, offered, free, ask, hosts, self._work.group.leaf, self._cache.excess)

    def cost(self, victim: Victim) -> tuple[object, ...]:
        return -self._cache.excess.item(victim.group.leaf), not self._could_go_elsewhere(victim), victim.wear

    def on_host(self, slot: int) -> list[Victim]:
        tasks, row_of = self._pool.hosts.by_slot[slot].tasks.values(), self._finder.running.row_of
        self._record.steps += 1 + len(tasks) // 2
        return self._of([task for task in tasks if task.terms.preemptible and self.offered[row_of[task]]])

    def covering_on(self, slot: int, victims: list[Victim], lacking: Ints) -> list[Victim] | None:
        """Those of a host's victims that free so much of it."""
        room, columns = self._pool.room, [CPU + at for at, amount in enumerate(lacking[CPU:].tolist()) if amount > 0]
        freed: dict[object, list[int]] = {}
        offers: list[tuple[Victim, Sequence[int]]] = []
        for victim in filter(self._grounds.may_take, victims):
            if len(victim.tasks) > 1:
                here = self._pool.ask([task for task in victim.tasks if task.slot == slot])
                offers.append((victim, here[columns].tolist()))
                continue
            if (shape := victim.tasks[0].shape) not in freed:
                freed[shape] = room.ask(shape)[columns].tolist()
            offers.append((victim, freed[shape]))
        return covering(offers, lacking[columns].tolist(), self.cost) if columns else []

    def under(self, node: Group, lacking: dict[str, int], tasks: int) -> list[Victim]:
        """Victims in a group or its subgroups: first those that free so much under its quota, and then some more."""
        victims = self.in_order(self._finder.running.under(node), _MOST_UNDER_A_QUOTA + 8 * tasks, lacking)
        offers: list[tuple[Victim, Sequence[int]]] = [
            (victim, [sum(self._pool.charges(task).get(key, 0) for task in victim.tasks) for key in lacking])
            for victim in victims
        ]
        first = covering(offers, list(lacking.values()), self.cost) or []
        return [*first, *(victim for victim, freed in offers if any(freed))]

    def in_order(
        self, among: Mask | bool = True, most: int = PLENTY, freeing: dict[str, int] | None = None
    ) -> list[Victim]:
        """All of them, as far as the table can tell their order. With `freeing`, only those that have some of it."""
        running, pool = self._finder.running, self._pool
        table = running.table()
        rows = np.flatnonzero(self.offered & among & (table.preemptible != 0))
        columns = [pool.groups.accounts.column(resource_of(key)) for key in freeing or ()]
        if columns:
            rows = rows[table.ask[rows][:, [column for column in columns if column is not None]].any(axis=1)]
        is_own = table.account[rows] == self._work.group.leaf
        lowest = pool.groups.accounts.table.lowest_priority[table.account[rows]]
        keys = (
            -table.started[rows],
            table.attempts[rows],
            -self._cache.excess[table.account[rows]],
            table.tasks_in_job[rows],
        )
        rows = rows[np.lexsort((*keys, table.priority[rows] - lowest, is_own))[:most]]
        self._record.steps += 5 + len(running) // 500 + len(rows) // 2
        return self._of([running.tasks[row] for row in rows.tolist()])

    def _of(self, tasks: list[Task]) -> list[Victim]:
        found = []
        for owner in dict.fromkeys(task.job or task for task in tasks if task.slot >= 0):
            if owner not in self._victims:
                self._victims[owner] = self._victim(owner)
            if victim := self._victims[owner]:
                found.append(victim)
        return found

    def _victim(self, owner: Work) -> Victim | None:
        pool = self._pool
        tasks = [owner] if isinstance(owner, Task) else pool.running_tasks(owner)
        if not isinstance(owner, Task):
            if any(pool.tasks[id].state == DRAFTED for id in owner.members):
                self._draft.deferred = True
                return None
            if self._work is owner or (isinstance(self._work, Task) and self._work.job is owner):
                return None
        totals, size = pool.hosts.totals, 0.0
        for shape, count in count_shapes(tasks).items() if len(tasks) > 1 else ((tasks[0].shape, 1),):
            size += count * sum(amount / totals[name] for name, amount in shape.request.resources if name in totals)
        wear = max((PLENTY if task.on_last_attempt else task.attempt, -task.started) for task in tasks)
        return Victim(tasks, owner.group, owner.terms.priority, owner.group is self._work.group, size, wear)

    def _could_go_elsewhere(self, victim: Victim) -> bool:
        task, room = victim.tasks[0], self._pool.room
        if task.job or task.on_last_attempt or task.slot < 0:
            return False
        key = task.shape, task.group if self._pool.hosts.reservations.code_of else None, task.slot
        if key not in self._has_another_place:
            room.fence([task.slot], SHUNNED)
            self._has_another_place[key] = not task.shape.rules and self._finder.best(task, ALL_FENCES) >= 0
            room.fence([task.slot], -SHUNNED)
        return self._has_another_place[key]
