"""What stops holds from idling the pool: how many hosts they may have, and the rests after open-ended ones.

A hold is open-ended if it has no start time, because a task in its way has no time limit. Both limits bind only work
that competes: a hold on H100s is nothing to work that needs A10s.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.state.caches import HOLDS, HOSTS, LAYOUT, ROUND, depends_on
from allotd.state.claim import Claim
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, demand, one_of_each

LARGE_SHARE = 0.5  # of the pool
_LONGEST_REST_PUT_OFF = 8  # in the longest runs


class Competition:
    def __init__(self, record: RoundRecord, finder: Finder) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder

    def hosts_for(self, work: Work) -> Mask:
        """Those that could take some of its tasks, if they were empty."""
        return reduce(np.logical_or, map(self._finder.possible_hosts, one_of_each(self.pool.tasks_of(work))))

    def compete(self, work: Work, claim: Claim) -> bool:
        """Whether some host could take both this work and the holder."""
        return bool((self.hosts_for(work) & self.hosts_for(self.pool.work(claim.id))).any())

    # How many hosts

    @property
    def could_any_hold_hosts(self) -> bool:
        """A quick first test. Work within its guarantee may take hosts even so."""
        pool = self.pool
        if len(pool.holds.on_slot) == len(pool.hosts.by_id):
            return False
        if not pool.holds.rests or self._any_has_a_limit or self._follows_a_wide_holder:
            return True
        return bool(self._resting.sum() < len(pool.hosts.by_id))

    def could_hold_hosts(self, work: Work) -> bool:
        """A second test, which costs far less than a plan."""
        task = self.pool.first_task(work)
        key = task.shape, self._finder.eligibility(task)
        if key not in self._crowded_out:
            hosts = self._finder.possible_hosts(task)
            self._record.spend(steps.SKIM_HOSTS, len(hosts))
            sure_rivals = [held for usable, held in self._by_kind if (hosts & held).any() and (hosts <= usable).all()]
            self._crowded_out[key] = self._are_too_many(sure_rivals, 1)
        return not self._crowded_out[key] and (self._any_has_a_limit or self.may_hold_open_ended(work))

    def hosts_of_rivals(self, work: Work, slots: Sequence[int], yielding: Sequence[Claim]) -> Mask | None:
        """None if the work may hold these slots. Otherwise, the hosts for which it must wait until other holds end.

        Two holds are rivals if each has a host that the other's work could use. The `yielding` ones would end.
        """
        hosts = self.hosts_for(work)
        stays = ~self.pool.hosts.mask(slot for claim in yielding for slot in self.pool.holds.slots(claim))
        rivals = [(usable, held & stays) for usable, held in self._by_kind if usable[slots].any()]
        rivals = [(usable, held) for usable, held in rivals if held[hosts].any()]
        if not self._are_too_many([held for _, held in rivals], len(slots)):
            return None
        return reduce(np.logical_or, [usable for usable, _ in rivals])

    def _are_too_many(self, held_by_rivals: list[Mask], more: int) -> bool:
        """Holds that compete cover a tenth of the hosts, or one piece of work."""
        held = sum(int(np.count_nonzero(mask)) for mask in held_by_rivals)
        return held > 0 and held + more > len(self.pool.hosts.by_id) // 10

    @depends_on(HOLDS, HOSTS, LAYOUT, ROUND)
    def _by_kind(self) -> list[tuple[Mask, Mask]]:
        """For holders that could use the same hosts: those hosts, and the ones that they hold."""
        pool = self.pool
        kinds: dict[bytes, tuple[Mask, Mask]] = {}
        for claim in pool.holds.claims.values():
            if claim.hosts and not claim.is_guaranteed:
                usable = self.hosts_for(pool.work(claim.id))
                _, held = kinds.setdefault(usable.tobytes(), (usable, pool.hosts.mask(())))
                held[pool.holds.slots(claim)] = True
        return list(kinds.values())

    @depends_on(HOLDS, HOSTS, LAYOUT, ROUND)
    def _crowded_out(self) -> dict[Hashable, bool]:
        return {}

    # Rests

    def may_hold_open_ended(self, work: Work) -> bool:
        """Whether the hosts that it could use have rested since their last open-ended hold.

        Work that needs most of the pool may follow other such work at once, so that one drain serves both.
        """
        if not (self.pool.holds.rests and self._resting[self.hosts_for(work)].any()):
            return True
        return self._follows_a_wide_holder and share_of(self.pool, self.pool.tasks_of(work)) > LARGE_SHARE

    def next_rest_ends(self) -> float:
        holds = self.pool.holds
        times = (*holds.history.resting_groups.values(), *(rest.until for rest in holds.rests))
        return min((until for until in times if until > self.pool.time), default=math.inf)

    @property
    def _any_has_a_limit(self) -> bool:
        """Only a running task's limit can give a start time."""
        return self.pool.table.first_limit() is not None

    @depends_on(HOLDS, HOSTS, LAYOUT, ROUND)
    def _resting(self) -> Mask:
        hosts = self.pool.hosts
        ids = {id for rest in self.pool.holds.rests if rest.until > self.pool.time for id in rest.hosts}
        return hosts.mask(hosts.slots_of(ids))

    @property
    def _follows_a_wide_holder(self) -> bool:
        pool = self.pool
        last = pool.holds.rests[-1]
        holder = pool.tasks.get(last.holder) or pool.jobs.get(last.holder)
        if holder is None or last.until - pool.time > _LONGEST_REST_PUT_OFF * pool.holds.run_times.longest:
            return False
        tasks = [holder] if isinstance(holder, Task) else pool.running_tasks(holder)
        return share_of(pool, [task for task in tasks if task.running]) > LARGE_SHARE


def wide_work_runs(pool: Pool) -> bool:
    """Whether one task or job has most of the pool."""
    groups = [group for group in pool.groups.by_path.values() if share_of_amounts(pool, group.used) > LARGE_SHARE]
    if not any(group.parent for group in groups):
        return False
    most = pool.table.asks(pool.table.running_rows()).max(axis=0)
    if share_of_amounts(pool, {name: most[column] for name, column in pool.room.columns.items()}) > LARGE_SHARE:
        return True
    jobs = (job for job in pool.jobs.values() if job.group in groups)
    return any(share_of(pool, pool.running_tasks(job)) > LARGE_SHARE for job in jobs)


def share_of(pool: Pool, tasks: Iterable[Task]) -> float:
    """The largest part that they ask of any resource in the pool."""
    return share_of_amounts(pool, demand(list(tasks)))


def share_of_amounts(pool: Pool, amounts: Mapping[str, int]) -> float:
    return max((amounts.get(name, 0) / total for name, total in pool.hosts.totals.items()), default=0.0)
