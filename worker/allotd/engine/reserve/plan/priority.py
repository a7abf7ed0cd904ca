"""Plans each group's priority holds, which keep its own work of lower priority from putting off what outranks it.

They are drawn up before a round places anything, all of a group's together, and each beside those before it.
"""

import math

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.outranking import LikeWork, Outranking
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.plan import forecast as forecasts
from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.reserve.plan.host_plan import HostPlanner
from allotd.engine.reserve.plan.prospects import Prospects
from allotd.engine.reserve.plan.quota_plan import QuotaPlan
from allotd.engine.work.attempts import Attempts
from allotd.kernels.rows import Ints
from allotd.state.changes import Hold, PriorityHold
from allotd.state.claim import Claim
from allotd.state.work import BACKING_OFF, after

_MOST_PER_GROUP = 16


class PriorityPlanning:
    def __init__(
        self, record: RoundRecord, finder: Finder, backlog: Backlog, attempts: Attempts, prospects: Prospects
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._attempts = attempts
        self._prospects = prospects

    def review(self, last_round: float, tick_number: int | None) -> None:
        """With a `tick_number`, it plans for every group. Each tick begins with another, since steps may run out.

        Otherwise it plans only for those that have no plan, or work that has just come back to wait.
        """
        pool = self._pool
        planned = pool.holds.by_priority.of_group
        if not (planned or self._backlog.has_seen_priorities):
            return
        outranking = Outranking(pool, self._backlog, self._attempts.pausing())
        groups = sorted(outranking.groups, key=lambda group: group.path)
        if tick_number is None:
            groups = [each for each in groups if each.path not in planned or outranking.came_back(each, last_round)]
        else:
            for path in sorted(planned.keys() - {group.path for group in groups}):
                self._replace(path, None)
            first = tick_number % max(len(groups), 1)
            groups = groups[first:] + groups[:first]
        for group in groups:
            if not self._record.spent:
                self._replace(group.path, self._plan(outranking.batches(group)))

    def _plan(self, batches: list[LikeWork]) -> tuple[Hold, ...]:
        pool = self._pool
        taken = self._held_for_all()
        forecast_by_priority: dict[int, Forecast] = {}
        holds: list[Hold] = []
        for batch in batches:
            work = batch.first
            if len(holds) == _MOST_PER_GROUP or self._record.spent:
                break
            claim = pool.holds.claims.get(work.id)
            if (claim and claim.hosts) or not self._prospects.could_ever_start(work):
                continue
            self._record.working_on = work.id
            rights = self._finder.reserved.rights(pool.tasks_of(work))
            hold = None
            if work.state == BACKING_OFF:  # as a rule, the room that it has left is still there
                hold = self._hold(batch, forecasts.if_nothing_left(pool, rights), taken, is_final=False)
            if hold is None:
                if rights.priority not in forecast_by_priority:
                    forecast_by_priority[rights.priority] = forecasts.for_a_priority_hold(pool, rights)
                    self._record.spend(steps.FORECAST, pool.table.running + len(pool.hosts.by_id))
                hold = self._hold(batch, forecast_by_priority[rights.priority], taken, is_final=True)
            if hold:
                holds.append(hold)
        return tuple(holds)

    def _hold(self, batch: LikeWork, forecast: Forecast, taken: Ints, *, is_final: bool) -> Hold | None:
        """The batch's hold, whose needs are added to what is `taken`. Unless `is_final`, it must fit beside that."""
        pool = self._pool
        work = batch.first
        tasks = pool.tasks_of(work)
        rights = self._finder.reserved.rights(tasks)
        quota = QuotaPlan(self._record, self._finder, forecast, work, tasks, rights)
        pause_ends = after(work.since, work.pause) if work.state == BACKING_OFF else 0.0
        not_before = max(quota.earliest_start, pause_ends)
        count = quota.most_together(batch.size)

        planner = HostPlanner(self._record, self._finder, forecast, work, tasks, rights)
        no_hosts = pool.hosts.mask(())
        plan = planner.plan(not_before, no_hosts, taken, count)
        if not is_final and (plan is None or plan.pieces < count or plan.time == math.inf):
            return None
        if plan is None and taken.any():  # it must follow the other holders onto their hosts
            plan = planner.plan(not_before, no_hosts, None, count)
        if plan is None or not quota.will_have_room:
            return None

        for slot, need in plan.needs.items():
            taken[slot] += need
            plan.needs[slot] = taken[slot].copy()
        hold = quota.hold(quota.groups(plan, only_full=False), plan)
        hold.id = batch.last.id  # so that it lasts until all of them have started
        return hold

    def _held_for_all(self) -> Ints:
        """By slot, what the holds that bind every group need."""
        pool = self._pool
        taken = np.zeros_like(pool.room.rows)
        for slot, claim in pool.holds.on_slot.items():
            pool.room.set_amounts(taken[slot], dict(claim.hosts[pool.hosts.by_slot[slot].id]))
        return taken

    def _has_its_priority(self, claim: Claim) -> bool:
        return claim.priority == self._pool.work(claim.id).terms.priority

    def _replace(self, path: str, holds: tuple[Hold, ...] | None) -> None:
        pool = self._pool
        claims = pool.holds.by_priority.of_group.get(path)
        if claims is not None and holds is not None:
            # To drop the holds that the steps did not reach would wake their work, and the next round would add them.
            is_cut_short = self._record.spent and len(holds) < len(claims)
            pairs = zip(claims.values(), holds, strict=False)
            is_alike = all(claim.has_the_plan_of(hold) and self._has_its_priority(claim) for claim, hold in pairs)
            if is_alike and (is_cut_short or len(claims) == len(holds)):
                return
        self._record.apply(PriorityHold(path, holds))
        if path in pool.groups.by_path:
            self._backlog.note_priority_holds(pool.groups.by_path[path])
