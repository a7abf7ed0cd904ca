"""Keeps each hold's plan up to date. A start time is put off only when the hold can no longer keep it."""

import math
from functools import reduce

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.plan.competition import Competition
from allotd.engine.reserve.plan.host_plan import starting_at
from allotd.engine.reserve.plan.proposal import HoldTerms, Proposer
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.reserved import has_what_is_needed
from allotd.state.caches import depends_on
from allotd.state.changes import Hold
from allotd.state.claim import Claim
from allotd.state.pool import Pool
from allotd.state.trial import as_waiting
from allotd.state.usage import DAY
from allotd.state.work import Work, after, one_of_each

_PATIENCE = 2  # times the longest run lately, for an open-ended hold
_MOST_PATIENCE = 7 * DAY


def lapses_at(pool: Pool, claim: Claim) -> float:
    """When a hold is given up: once its start is well overdue or, if it has none, once it gets nowhere."""
    hold_after = pool.policy.hold_after
    if claim.starts_by is not None:
        return after(claim.starts_by, hold_after)
    patience = max(hold_after, min(_PATIENCE * pool.holds.run_times.longest, _MOST_PATIENCE))
    setback = pool.holds.history.setbacks.get(claim.id)
    if setback:
        patience = max(patience, min(patience * 2**setback.lapses, DAY))
    return after(claim.progress, patience)


class Replanning:
    def __init__(
        self, record: RoundRecord, finder: Finder, backlog: Backlog, lifecycle: Lifecycle, competition: Competition
    ) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._competition = competition
        self._proposer = Proposer(record, finder, competition)

    def replan(self, claim: Claim) -> None:
        """Gives a hold a new plan if that is better, or if the old one has failed; or ends it, if there is none."""
        work = self.pool.work(claim.id)
        self._record.working_on = work.id
        starts_on_time = self.has_room_in_time(claim) and self._hosts_are_fit(claim, work)
        if starts_on_time and claim.hosts and claim.id in self._planned and not claim.is_too_large:
            return
        self._planned.add(claim.id)
        is_guaranteed = claim.is_guaranteed and bool(self._finder.reserved.rights(self.pool.tasks_of(work)).guarantee)
        with_hosts = bool(claim.hosts) or is_guaranteed or self._competition.could_hold_hosts(work)
        proposal = self._proposer.propose(work, HoldTerms(with_hosts, is_guaranteed))
        hold = proposal.hold
        if starts_on_time and not (hold and _is_better(hold, claim)):
            return
        if hold is None:
            self._lifecycle.unhold(claim.id)
        elif claim.is_too_large or not claim.has_the_plan_of(hold):
            for displaced in proposal.displaces:
                self._lifecycle.unhold(displaced.id)
            self._backlog.note_room(*self.pool.holds.slots(claim))
            self._record.apply(hold)
            self._backlog.wake_work(work)

    def has_room_in_time(self, claim: Claim) -> bool:
        """Whether it has a start time, and its hosts and ceilings will have room by then."""
        if claim.starts_by is None:
            return False
        room = self.pool.room
        slots = np.array(self.pool.holds.slots(claim), np.int64)
        return has_what_is_needed(room.rows, room.needed, slots) and _has_its_quota(claim, self.pool.work(claim.id))

    @depends_on("_backlog.loosened_at")
    def _planned(self) -> set[str]:
        """The holds that have been planned since anything last happened that could bring a start nearer."""
        return set()

    def _hosts_are_fit(self, claim: Claim, work: Work) -> bool:
        """Whether each of its hosts could still take one of its tasks, at its start time."""
        slots = np.array(self.pool.holds.slots(claim), np.int64)
        if not claim.hosts:
            return not self.pool.hosts.planned  # only a new plan can tell whether maintenance would prevent it
        with as_waiting(self.pool, work) as tasks, starting_at(self.pool, tasks, claim.starts_by or 0.0):
            usable = [self._finder.filter(task).usable[slots] for task in one_of_each(tasks)]
        return all(reduce(np.logical_or, usable).tolist())


def _has_its_quota(claim: Claim, work: Work) -> bool:
    """Whether each ceiling will have room for it by its start time."""
    if work.running:
        return True
    amounts = dict(claim.amounts)
    for node, key, limit in work.group.ceilings:
        returning = claim.groups.get(node.path, {}).get(key, 0)
        if key in amounts and node.used[key] - returning + amounts[key] > limit:
            return False
    return True


def _is_better(hold: Hold, claim: Claim) -> bool:
    """To hold hosts is better than to hold only quota; and otherwise to start sooner, or as soon on less room."""
    if bool(hold.hosts) != bool(claim.hosts):
        return bool(hold.hosts)
    if claim.is_too_large and hold.starts_by == claim.starts_by:
        return True
    return (hold.starts_by or math.inf) < (claim.starts_by or math.inf)
