"""Which preemptible work a newcomer has the right to evict.

There are four rights, and none of them lets two pieces of work evict each other in turn:

- Priority, over work of its own group.
- A hold, over work that was backfilled onto the held room. That work only gives the room back.
- A guarantee, over work of groups that are above their own. The newcomer stays within its guarantee, and the victim's
  group was above its own in all that is short, so the victim cannot reclaim in return.
- A fair share, over work of groups that rank after its own. Its group ranks no worse than theirs afterwards.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.turns import compare_ranks
from allotd.engine.reclaim import protection
from allotd.engine.reclaim.shortage import short_resources, total_charges
from allotd.engine.reclaim.task_rows import TaskRows
from allotd.engine.reclaim.victims import Victim
from allotd.engine.reserve.enforce.guarantees import Amounts, Guarantee, guarantee_for, is_labelled, with_labelled_keys
from allotd.kernels.rows import PLENTY
from allotd.messages.quantities import resource_of
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work, count_shapes, one_of_each


def may_preempt(pool: Pool, work: Work) -> bool:
    """A quick first test of whether the work could evict anything by priority, guarantee or hold."""
    if not pool.groups.lenders:
        return False
    return work.group.guarded or work.id in pool.holds.claims or _outranks_some_of_its_group(work)


def _outranks_some_of_its_group(work: Work) -> bool:
    return min(work.group.preemptible, default=PLENTY) < work.terms.priority


def _least_charges(finder: Finder, tasks: list[Task]) -> Amounts:
    """By key. Under one on a label, it is what a gang's tasks ask that can go nowhere else, or else the smallest.

    So a gang may evict on a label for which it has a guarantee, though the rest of it is to run on other hosts.
    """
    pool = finder.pool
    if len(tasks) == 1 or not pool.labelled.parts:
        return with_labelled_keys(pool, pool.shut_out.least_charges(tasks))
    amounts = dict(pool.shut_out.least_charges(tasks))
    counts = count_shapes(tasks)
    usable = {task.shape: finder.filter(task).usable for task in one_of_each(tasks)}
    for key, (resource, _, _) in pool.labelled.parts.items():
        has_label = pool.labelled.hosts(key)
        could_go = [shape for shape in usable if resource in shape.amounts and (usable[shape] & has_label).any()]
        must_go = [shape for shape in could_go if not (usable[shape] & ~has_label).any()]
        if must_go:
            amounts[key] = sum(shape.amounts[resource] * counts[shape] for shape in must_go)
        elif could_go:
            amounts[key] = min(shape.amounts[resource] for shape in could_go)
    return amounts


class Entitlement:
    """The rights of one newcomer."""

    def __init__(
        self, finder: Finder, work: Work, tasks: list[Task], preemptible: TaskRows, contested: Mask | None
    ) -> None:
        """With `contested`, the columns on which ranks are compared, it has a fair share in place of a guarantee."""
        self._pool = finder.pool
        self._reserved = finder.reserved
        self._work = work
        self._tasks = tasks
        self._preemptible = preemptible
        self._contested = contested
        self._hold = self._pool.holds.claims.get(work.id)
        # Work that cannot be evicted must leave the unused guarantees of other groups free.
        self._must_leave = None if work.terms.preemptible else finder.reserved.unused
        self.amounts = _least_charges(finder, tasks)
        self.is_for_fair_share = contested is not None
        self.guarantee: Guarantee | None = None  # that it is within, once the work that it outranks has left
        if work.group.guarded and not self.is_for_fair_share:
            self.guarantee = guarantee_for(work.group, self.amounts, self._must_leave, self._outranked_use())
        self._takes_kept_room = False  # which only its guarantee lets it, whoever the victims are
        self.key = self._key()  # equal for newcomers that have the same candidates

    def _key(self) -> Hashable:
        work = self._work
        guarantee = (self.guarantee.owner, *self.guarantee.keys) if self.guarantee else None
        has_rights_of_its_own = self._hold is not None or self.is_for_fair_share
        own_id = work.id if has_rights_of_its_own else None
        return work.group, work.terms.priority, guarantee, self.is_for_fair_share, own_id, len(self._tasks) > 1

    # Before the search

    def candidates(self) -> TaskRows:
        """The tasks that it might be allowed to evict. `permits` has the last word."""
        tasks = self._preemptible
        is_candidate = self._is_outranked(tasks)
        if self._hold:
            is_in_held_room = self._pool.hosts.mask(self._pool.holds.slots(self._hold))[tasks.slot]
            for path in self._hold.groups:
                is_in_held_room |= tasks.is_under(self._pool.groups.by_path[path])
            is_candidate |= is_in_held_room & tasks.is_backfilled()
        if self.guarantee:
            is_protected = protection.protected_tasks(self._pool, self._work.group, tasks)
            is_in_reach = self._is_in_reach(self.guarantee, tasks)
            is_candidate |= is_in_reach & ~tasks.is_under(self.guarantee.owner) & ~is_protected
        elif self._contested is not None:
            is_protected = protection.protected_tasks(self._pool, self._work.group, tasks)
            ranks_worse = self._accounts_that_rank_worse(self._contested)[tasks.accounts()]
            is_candidate |= ranks_worse & tasks.yields_to_fair_shares() & ~is_protected
        return tasks.where(is_candidate).not_evicted()

    def could_pass_kept_room_by_preempting(self) -> bool:
        """Whether room is kept from it that it could take, once work that it outranks has left its guarantee free."""
        if not (self.guarantee and _outranks_some_of_its_group(self._work)):
            return False
        return not (self._reserved.passes_kept(self._tasks) or self._reserved.rights(self._tasks).guarantee)

    def take_kept_room(self) -> None:
        """From now on, only a plan that brings it within its guarantee will do."""
        self._takes_kept_room = True

    def _is_in_reach(self, guarantee: Guarantee, tasks: TaskRows) -> Mask:
        """A guarantee on labels alone reaches the tasks on those hosts, and those under a ceiling that it shares.

        A single newcomer needs no such limit, since it is within that guarantee only on those hosts.
        """
        if len(self._tasks) == 1 or not all(map(is_labelled, guarantee.keys)):
            return np.ones(len(tasks), np.bool_)
        is_in_reach: Mask = np.logical_or.reduce([self._pool.labelled.hosts(key)[tasks.slot] for key in guarantee.keys])
        for node in {node for node, _, _ in self._work.group.ceilings}:
            is_in_reach |= tasks.is_under(node)
        return is_in_reach

    def _is_outranked(self, tasks: TaskRows) -> Mask:
        is_own: Mask = tasks.accounts() == self._work.group.leaf
        return is_own & (tasks.priorities() < self._work.terms.priority)

    def _outranked_use(self) -> dict[str, int]:
        """What the preemptible work of lower priority in its group is charged, by quota key."""
        if not _outranks_some_of_its_group(self._work):
            return {}
        pool = self._pool
        outranked = self._preemptible.where(self._is_outranked(self._preemptible)).not_evicted()
        asks = outranked.asks()
        use = Counter(pool.groups.accounts.named(asks.sum(axis=0)))
        for key in pool.labelled.parts:
            on_labelled_hosts = asks[pool.labelled.hosts(key)[outranked.slot]].sum(axis=0)
            use[key] = pool.groups.accounts.named(on_labelled_hosts).get(resource_of(key), 0)
        return use

    def _accounts_that_rank_worse(self, contested: Mask) -> Mask:
        """Those that rank after its group, and that would not come before it merely because it had started."""
        group = self._work.group
        lead_before = compare_ranks(self._pool, group, contested)
        with Trial(self._pool) as trial:
            trial.charge(group, self._pool.ask(self._tasks))
            lead_after = compare_ranks(self._pool, group, contested)
        return (lead_before > 0) & (lead_after >= 0)

    # During the search

    def may_take(self, victim: Victim) -> bool:
        """Whether the victim's own guarantees let it go, on top of those that are lifted already."""
        if not victim.group.guarded or victim.is_outranked_by(self._work):
            return True
        if self._is_backfill(victim) and not self.guarantee:
            return True
        return protection.may_lose(self._pool, self._work.group, victim)

    def is_within_guarantee(self, victims: Sequence[Victim], *, is_placed: bool = False) -> bool:
        """Whether it is within its guarantee as the pool stands, or does not need to be for these victims."""
        if not (self.guarantee and (self._takes_kept_room or self._reclaimed(victims))):
            return True
        counted_already = self.amounts if is_placed else None
        guarantee = guarantee_for(self._work.group, self.amounts, self._must_leave, counted_already)
        return guarantee is not None and len(guarantee.exceeded) <= len(self.guarantee.exceeded)

    def _is_backfill(self, victim: Victim) -> bool:
        """A job goes whole, so it is enough that it has grown onto held room."""
        return self._hold is not None and any(task.backfilled for task in victim.tasks)

    def _reclaimed(self, victims: Sequence[Victim]) -> list[Victim]:
        """Those that only a guarantee or a fair share lets it take."""
        return [victim for victim in victims if not (victim.is_outranked_by(self._work) or self._is_backfill(victim))]

    # After the search

    def permits(self, trial: Trial, victims: Sequence[Victim], places: list[Place]) -> bool:
        """Whether it may evict just these victims, which the trial has lifted, to take these places."""
        if self._takes_kept_room and not self._reserved.rights(self._tasks).guarantee:
            return False
        reclaimed = self._reclaimed(victims)
        if not reclaimed:
            return True
        if any(victim.group.guarded for victim in reclaimed):
            short = short_resources(self._pool, trial, self._tasks, places, reclaimed)
            if protection.loses_too_much(self._pool, trial, self._work.group, reclaimed, short):
                return False
        if self.guarantee:
            return self._guarantee_permits(trial, reclaimed, places)
        return self._ranks_no_worse_afterwards(reclaimed, places)

    def _guarantee_permits(self, trial: Trial, victims: list[Victim], places: list[Place]) -> bool:
        """Whether, in these places, it is within a guarantee for all that it evicts for.

        A team is guaranteed 8 cpu and 2 gpu, and uses the 8 cpu. Its task of 1 cpu and 1 gpu may evict for the gpu, if
        the cpu is free. It may evict for memory too, which the guarantee does not list.
        """
        guarantee = guarantee_for(self._work.group, total_charges(self._pool, self._tasks, places), self._must_leave)
        if guarantee is None or any(guarantee.owner in victim.group.lineage for victim in victims):
            return False
        if not guarantee.exceeded:
            return True
        short = short_resources(self._pool, trial, self._tasks, places, victims)
        evicts_beyond_guarantee = any(resource_of(key) in short for key in guarantee.exceeded)
        evicts_within_guarantee = any(resource_of(key) in short for key in guarantee.keys)
        # If that task evicted for memory alone, a victim with a like guarantee could do the same to it, for ever.
        could_be_evicted_back = self._work.terms.preemptible and any(victim.group.guarded for victim in victims)
        return not evicts_beyond_guarantee and (evicts_within_guarantee or not could_be_evicted_back)

    def _ranks_no_worse_afterwards(self, victims: list[Victim], places: list[Place]) -> bool:
        assert self._contested is not None
        with Trial(self._pool) as trial:
            trial.occupy(self._tasks, places)
            lead = compare_ranks(self._pool, self._work.group, self._contested)
        # A remembered share only nears the present one, so a tie comes of rounding, and would come again the other way.
        least_lead = 1 if self._pool.policy.half_life else 0
        return all(lead[victim.group.leaf] >= least_lead for victim in victims)
