"""The victims that one newcomer is offered, on a host or under a quota, in the order in which they should go."""

from collections.abc import Hashable, Sequence

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.grounds import Grounds
from allotd.engine.reclaim.shortlist import Shortlist
from allotd.engine.reclaim.victims import Victim, covering, wear
from allotd.engine.record import RoundRecord
from allotd.engine.work.draft import Draft
from allotd.kernels.compiler import bound
from allotd.kernels.evictions import excesses
from allotd.kernels.rows import CPU, PLENTY, SHUNNED, Floats, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.shapes import Shape
from allotd.state.work import DRAFTED, Job, Task, Work, count_shapes

_MOST_UNDER_A_QUOTA = 256  # and as many more as the newcomer has tasks, times this


class RoundCache:
    """What like newcomers share. It lasts one round, in which no task starts."""

    def __init__(self, finder: Finder) -> None:
        self.offered: dict[Hashable, Mask] = {}
        self.sizes: dict[Shape, float] = {}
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
            record.spend(steps.OFFER_VICTIMS, len(finder.running))
        self.offered = cache.offered[key]
        self._victims: dict[Work, Victim | None] = {}
        self._has_another_place: dict[Hashable, bool] = {}
        cache.follow_evictions()

    def shortlist(self, free: Ints, ask: Ints, hosts: Mask) -> Shortlist:
        table = self._finder.running.table()
        self._record.spend(steps.SHORTLIST, len(self._finder.running) + 5 * len(self._pool.hosts.by_id))
        offered = self.offered & (table.preemptible != 0)
        return Shortlist(self._finder, offered, free, ask, hosts, self._work.group.leaf, self._cache.excess)

    def cost(self, victim: Victim) -> tuple[object, ...]:
        return -self._cache.excess.item(victim.group.leaf), not self._could_go_elsewhere(victim), victim.wear

    def on_host(self, slot: int) -> list[Victim]:
        tasks, row_of = self._pool.tasks_on(slot), self._finder.running.row_of
        self._record.spend(steps.VICTIMS_ON_HOST, len(tasks))
        return self._of([task for task in tasks if task.terms.preemptible and self.offered[row_of[task]]])

    def covering_on(self, slot: int, victims: list[Victim], ask: Ints, copies: int) -> list[Victim] | None:
        """Those of a host's victims that make room there for so many of an ask."""
        room = self._pool.room
        asked, free = ask.tolist(), room.rows[slot].tolist()
        columns = [at for at in range(CPU, len(asked)) if asked[at] and asked[at] * copies > free[at]]
        if not columns:
            return []
        freed: dict[object, list[int]] = {}
        offers: list[tuple[Victim, Sequence[int]]] = []
        for victim in filter(self._grounds.may_take, victims):
            if len(victim.tasks) > 1:
                here = self._pool.ask([task for task in victim.tasks if task.slot == slot])
                offers.append((victim, here[columns].tolist()))
                continue
            if (shape := victim.tasks[0].shape) not in freed:
                freed[shape] = list(map(room.ask(shape).item, columns))
            offers.append((victim, freed[shape]))
        return covering(offers, [asked[at] * copies - free[at] for at in columns], self.cost)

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
        self._record.spend(steps.ORDER_VICTIMS, len(running))
        self._record.spend(steps.LIST_VICTIMS, len(rows))
        return self._of([running.tasks[row] for row in rows.tolist()])

    def _of(self, tasks: list[Task]) -> list[Victim]:
        found, known = [], self._victims
        for owner in dict.fromkeys([task.job or task for task in tasks if task.slot >= 0]):
            if owner not in known:
                known[owner] = self._of_task(owner) if isinstance(owner, Task) else self._of_job(owner)
            if victim := known[owner]:
                found.append(victim)
        return found

    def _of_task(self, task: Task) -> Victim:
        group = task.group
        return Victim([task], group, task.terms.priority, group is self._work.group, self._size(task.shape), wear(task))

    def _of_job(self, job: Job) -> Victim | None:
        pool, work = self._pool, self._work
        if any(pool.tasks[id].state == DRAFTED for id in job.members):
            self._draft.deferred = True
            return None
        if work is job or (isinstance(work, Task) and work.job is job):
            return None
        tasks = pool.running_tasks(job)
        size = sum(count * self._size(shape) for shape, count in count_shapes(tasks).items())
        return Victim(tasks, job.group, job.terms.priority, job.group is work.group, size, max(map(wear, tasks)))

    def _size(self, shape: Shape) -> float:
        if (size := self._cache.sizes.get(shape)) is None:
            totals = self._pool.hosts.totals
            shares = (amount / totals[name] for name, amount in shape.request.resources if name in totals)
            size = self._cache.sizes[shape] = sum(shares, 0.0)
        return size

    def _could_go_elsewhere(self, victim: Victim) -> bool:
        task = victim.tasks[0]
        if task.job or task.slot < 0 or victim.wear[0] == PLENTY:
            return False
        key = task.shape, task.group if self._pool.hosts.reservations.code_of else None, task.slot
        if (known := self._has_another_place.get(key)) is None:
            known = self._has_another_place[key] = not task.shape.rules and self._fits_another_host(task)
        return known

    def _fits_another_host(self, task: Task) -> bool:
        if (best := self._finder.best(task)) != task.slot:
            return best >= 0
        self._pool.room.fence([task.slot], SHUNNED)
        best = self._finder.best(task)
        self._pool.room.fence([task.slot], -SHUNNED)
        return best >= 0
