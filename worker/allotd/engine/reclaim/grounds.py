"""The grounds on which a newcomer may evict preemptible work.

Evictions cannot loop. Inside a group only higher priority evicts. For a guarantee, the newcomer stays within it and
the victim's group was above its own, in all that is short, so the victim cannot reclaim in return. For a fair share,
the newcomer's group ranks no worse afterwards. Work that was let onto held room only gives it back.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from allotd.engine.fit.finder import Finder, Place
from allotd.engine.queue.turns import compare_ranks
from allotd.engine.reclaim.victims import Victim
from allotd.engine.reserve.enforce.guarantees import Cover, anywhere, cover_of, is_sheltered
from allotd.kernels.rows import PLENTY, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, demand


def may_have_grounds(finder: Finder, work: Work) -> bool:
    """A first look, for every piece of work that finds no room."""
    group, pool = work.group, finder.pool
    outranks = min(group.preemptible, default=PLENTY) < work.terms.priority
    return bool(pool.groups.lenders) and (outranks or group.guarded or work.id in pool.holds.claims)


class Grounds:
    def __init__(self, finder: Finder, work: Work, tasks: list[Task], contested: Mask | None = None) -> None:
        """With `contested`, the columns on which ranks are compared, it evicts for a fair share too."""
        self._pool, self._finder, self._work, self._tasks, self._contested = finder.pool, finder, work, tasks, contested
        self.is_for_a_fair_share = contested is not None
        self.amounts = anywhere(finder.pool, demand(tasks))
        self._claim = finder.pool.holds.claims.get(work.id)
        self._unused = None if work.terms.preemptible else finder.reserved.unused
        self.cover = self._cover_without_own_victims() if work.group.guarded and contested is None else None

    @property
    def key(self) -> Hashable:
        """Equal for newcomers that are offered the same victims."""
        work, cover = self._work, self.cover and (self.cover.owner, *self.cover.keys)
        return work.group, work.terms.priority, cover, self._claim and work.id, self._contested is not None and work.id

    def offered(self) -> Mask:
        """By row of the running tasks, those that it might be allowed to evict. `permit` has the last word."""
        pool, table = self._pool, self._finder.running.table()
        offered = self._own()
        if self._claim:
            held = pool.hosts.mask(pool.holds.slots(self._claim))[table.slot]
            for path in self._claim.groups:
                held |= self._finder.running.under(pool.groups.by_path[path])
            offered |= held & (table.backfilled != 0)
        if self.cover:
            offered |= ~self._finder.running.under(self.cover.owner) & ~self._sheltered()
        elif self._contested is not None:
            outranked = self._outranked(self._contested)[table.account]
            settled = (table.since + pool.policy.hold_after <= pool.time + 1e-6) & (table.attempts < PLENTY)
            offered |= outranked & settled & (table.had_hold == 0) & ~self._sheltered()
        offered &= table.preemptible != 0
        return offered

    def is_foreign(self, victim: Victim) -> bool:
        """Whether taking it needs a guarantee or a fair share."""
        is_outranked = victim.is_own and victim.priority < self._work.terms.priority
        return not (is_outranked or (self._claim and victim.tasks[0].backfilled and not self.cover))

    def may_take(self, victim: Victim) -> bool:
        """Whether its group is still above its guarantees, with those that have been lifted gone."""
        if not (victim.group.guarded and self.is_foreign(victim)):
            return True
        charges = self._charges([(task, task.slot) for task in victim.tasks])
        return not any(is_sheltered(node, charges, ()) for node in self._guarantors(victim))

    def is_covered(self, lifted: Sequence[Victim], *, placed: bool = False) -> bool:
        """Whether it is within its guarantee, if that is needed, with its own victims gone."""
        if not (self.cover and any(map(self._needs_cover, lifted))):
            return True
        cover = cover_of(self._work.group, self.amounts, self._unused, self.amounts if placed else None)
        return cover is not None and len(cover.exceeded) <= len(self.cover.exceeded)

    def permit(self, trial: Trial, lifted: Sequence[Victim], places: list[Place]) -> bool:
        """Whether it may evict just these, which are lifted, to take these places."""
        foreign = [victim for victim in lifted if (self._needs_cover if self.cover else self.is_foreign)(victim)]
        if not foreign:
            return True
        charges = self._charges([(task, slot) for task, (slot, _) in zip(self._tasks, places, strict=True)])
        cover = cover_of(self._work.group, charges, self._unused) if self.cover else None
        is_guarded = any(victim.group.guarded for victim in foreign)
        short = self._short(trial, foreign, places, charges) if is_guarded or (cover and cover.exceeded) else set()
        if is_guarded and self._takes_too_much(trial, foreign, short):
            return False
        if self.cover is None:
            return self._ranks_no_worse(foreign, places)
        if cover is None or any(cover.owner in victim.group.lineage for victim in foreign):
            return False
        could_be_reclaimed = cover.exceeded and is_guarded and self._work.terms.preemptible
        if could_be_reclaimed and short.isdisjoint(map(resource_of, cover.keys)):
            return False  # for what neither guarantee lists, the victim could do the same to it
        return short.isdisjoint(map(resource_of, cover.exceeded))

    def _needs_cover(self, victim: Victim) -> bool:
        return self.is_foreign(victim) and not (self._claim and victim.tasks[0].backfilled)

    def _takes_too_much(self, trial: Trial, foreign: list[Victim], short: set[str]) -> bool:
        """A group may lose one victim that takes it below its guarantee, so some victim must be fit to be the last."""
        verdicts: dict[Group, bool] = {}
        for victim in foreign:
            charges = self._charges([(task, trial.origins[task][0]) for task in victim.tasks])
            for node in self._guarantors(victim):
                if not charges.keys().isdisjoint(node.guaranteed):
                    verdicts[node] = verdicts.get(node, False) or not is_sheltered(node, charges, short, gone=True)
        return not all(verdicts.values())

    def _short(self, trial: Trial, foreign: list[Victim], places: list[Place], charges: dict[str, int]) -> set[str]:
        """The resources for which these places, or its ceilings, need the victims gone."""
        room, asked = self._pool.room, dict[int, Ints]()
        devices = {(slot, device) for slot, seat in places if seat for device in seat.gpus}
        for task, (slot, _) in zip(self._tasks, places, strict=True):
            asked[slot] = asked.get(slot, 0) + room.ask(task.shape)
        back, short = {slot: total.copy() for slot, total in asked.items()}, set[str]()
        for task in (task for victim in foreign for task in victim.tasks):
            slot, seat = trial.origins[task]
            if slot in back:
                back[slot] += room.ask(task.shape)
                short |= {"gpu"} if seat and any((slot, device) in devices for device in seat.gpus) else set()
        for slot, total in back.items():
            lacking = (total > room.rows[slot]) & (asked[slot] > 0)
            short.update(name for name, column in room.columns.items() if lacking[column])
        for node, key, limit in self._work.group.ceilings:
            inside = [
                (t, trial.origins[t][0]) for victim in foreign if node in victim.group.lineage for t in victim.tasks
            ]
            if key in charges and node.used[key] + self._charges(inside).get(key, 0) + charges[key] > limit:
                short.add(resource_of(key))
        return short

    def _outranked(self, contested: Mask) -> Mask:
        """The leaves that rank after its group, and that would not come before it merely because it had started."""
        pool, group, ask = self._pool, self._work.group, self._pool.ask(self._tasks)
        before = compare_ranks(pool, group, contested)
        pool.groups.accounts.charge(group.leaf, ask, 1, False)
        after = compare_ranks(pool, group, contested)
        pool.groups.accounts.charge(group.leaf, ask, -1, False)
        return (before > 0) & (after >= 0)

    def _ranks_no_worse(self, foreign: list[Victim], places: list[Place]) -> bool:
        assert self._contested is not None
        for task, place in zip(self._tasks, places, strict=True):
            self._pool.occupy([task], [place])
        ranks = compare_ranks(self._pool, self._work.group, self._contested)
        for task in self._tasks:
            self._pool.vacate([task])
        return all(ranks[victim.group.leaf] >= 0 for victim in foreign)

    def _cover_without_own_victims(self) -> Cover | None:
        pool, group, leaving = self._pool, self._work.group, Counter[str]()
        if min(group.preemptible, default=PLENTY) < self._work.terms.priority:
            table, own = self._finder.running.table(), self._own() & (self._finder.running.table().preemptible != 0)
            leaving.update(pool.groups.accounts.named(table.ask[own].sum(axis=0)))
            for key in pool.labelled.parts:
                there = table.ask[own & pool.labelled.hosts(key)[table.slot]].sum(axis=0)
                leaving[key] = pool.groups.accounts.named(there).get(resource_of(key), 0)
        return cover_of(group, self.amounts, self._unused, leaving)

    def _own(self) -> Mask:
        table = self._finder.running.table()
        own: Mask = (table.account == self._work.group.leaf) & (table.priority < self._work.terms.priority)
        return own

    def _sheltered(self) -> Mask:
        """The tasks that use something which their group is guaranteed, where it is above none of its guarantee."""
        pool, table = self._pool, self._finder.running.table()
        listed = np.zeros(pool.groups.accounts.table.used.shape, np.bool_)
        for node in pool.groups.owners.values():
            if (
                node.lent["tasks"]
                and node not in self._work.group.lineage
                and is_sheltered(node, dict.fromkeys(node.guaranteed, 0), ())
            ):
                columns = [
                    column for key in node.guaranteed if (column := pool.groups.accounts.column(key)) is not None
                ]
                listed[np.ix_([group.leaf for group in node.subtree()], columns)] = True
        sheltered = np.zeros(len(table.slot), np.bool_)
        for column in np.flatnonzero(listed.any(axis=0)).tolist():
            sheltered |= listed[table.account, column] & (table.ask[:, column] > 0)
        return sheltered

    def _guarantors(self, victim: Victim) -> list[Group]:
        return [node for node in victim.group.lineage if node.guaranteed and node not in self._work.group.lineage]

    def _charges(self, placed: list[tuple[Task, int]]) -> dict[str, int]:
        if len(placed) == 1:
            return self._pool.charges(*placed[0])
        total = Counter[str]()
        for task, slot in placed:
            total.update(self._pool.charges(task, slot))
        return total
