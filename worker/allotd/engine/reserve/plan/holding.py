"""Says when holds are looked at: in the first round of each tick. Ticks are longer where a plan costs more.

Before the round's placements, holds lapse or are planned again, and priority holds are drawn up. After them, new holds
are granted.
"""

import math

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.plan.competition import Competition
from allotd.engine.reserve.plan.granting import Granting
from allotd.engine.reserve.plan.priority import PriorityPlanning
from allotd.engine.reserve.plan.prospects import Prospects
from allotd.engine.reserve.plan.replanning import Replanning, lapses_at
from allotd.engine.timers import Timers, next_tick, ticked
from allotd.engine.work.attempts import Attempts
from allotd.engine.work.lifecycle import Lifecycle

_TICK_SECONDS = 0.0005  # for each host and running task, and each hold
_LEAST_PLAN = 50  # a plan in the smallest pool takes as long as so many more hosts and tasks
_CHEAP = 2_000  # in those units, what the priority holds may cost and still be planned in every round
_LOOK_FOR_SERVICES_SECONDS = 3_600.0


class Holding:
    def __init__(
        self,
        record: RoundRecord,
        timers: Timers,
        finder: Finder,
        backlog: Backlog,
        lifecycle: Lifecycle,
        attempts: Attempts,
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._competition = Competition(record, finder)
        prospects = Prospects(record, finder, backlog)
        self._granting = Granting(record, finder, backlog, lifecycle, self._competition, prospects)
        self._replanning = Replanning(record, finder, backlog, lifecycle, self._competition)
        self._priority = PriorityPlanning(record, finder, backlog, attempts, prospects)
        self._alarm = timers.add_alarm()
        self._priority_alarm = timers.add_alarm()
        self._is_due = False  # whether this round is the first of its tick
        self._has_planned_priorities = False  # for every group, in this round
        self._turn_at_review = 0  # the pool's, which goes up as tasks start

    def review(self, last_round: float) -> None:
        """Call before the round places anything."""
        pool = self._pool
        tick = self._tick()
        self._is_due = ticked(last_round, pool.time, tick)
        if self._is_due and pool.holds.claims:
            self._review_holds(int(pool.time // tick))

        self._record.begin_stage()
        self._review_priority_holds(last_round)
        self._turn_at_review = pool.turn

    def grant(self) -> None:
        """Begins new holds, and sets the alarms. Call once the placements have started, and lines have reasons."""
        has_started_some = self._pool.turn != self._turn_at_review
        self._alarm.set(self._grant(has_started_some))
        self._priority_alarm.set(self._next_priority_review(has_started_some))

    def _review_holds(self, tick_number: int) -> None:
        """Ends the holds that have lapsed, and plans the others again."""
        pool = self._pool
        ids = sorted(pool.holds.claims, key=lambda id: pool.holds.claims[id].seniority)
        first = tick_number % len(ids)  # each tick begins elsewhere, so that all are reached if steps run out
        for id in ids[first:] + ids[:first]:
            claim = pool.holds.claims.get(id)
            if claim is None:
                continue  # a guarantee has just taken its hosts
            if lapses_at(pool, claim) <= pool.time:
                # Kept room avoids held hosts, so it must not matter whether an earlier plan has asked for it already.
                self._finder.reserved.keep_room()
                self._lifecycle.unhold(id, lapsed=True)
            elif not self._record.spent:
                self._replanning.replan(claim)

    def _review_priority_holds(self, last_round: float) -> None:
        now = self._pool.time
        cost = self._cost_of_priority_holds()
        tick = self._tick_for(cost)
        self._has_planned_priorities = cost <= _CHEAP or ticked(last_round, now, tick)
        self._priority.review(last_round, int(now // tick) if self._has_planned_priorities else None)
        if self._record.spent:
            self._has_planned_priorities = False

    def _grant(self, has_started_some: bool) -> float | None:
        """Returns when holds must next be looked at."""
        pool = self._pool
        claims = pool.holds.claims
        if not (self._backlog.lines.by_row or claims):
            return None
        if claims and not self._is_due:
            return next_tick(pool.time, self._tick())
        eligible = self._granting.eligible()
        if self._is_due and eligible.are_any:
            version = pool.holds.version
            self._granting.grant(eligible)
            if pool.holds.version != version:
                eligible = self._granting.eligible()
        has_seen_to_all = self._is_due and not self._record.spent and not (has_started_some and self._has_lost_room())
        if (eligible.are_any or claims) and not has_seen_to_all:
            due = pool.time  # so at the next tick
        else:
            lapses = [lapses_at(pool, claim) for claim in claims.values()]
            due = min(eligible.next_time, self._competition.next_rest_ends(), *lapses)
        return max(due, next_tick(pool.time, self._tick()))

    def _has_lost_room(self) -> bool:
        """Whether work that has started since the review may have put off the start of some hold."""
        timed = [claim for claim in self._pool.holds.claims.values() if claim.starts_by is not None]
        return not all(map(self._replanning.has_room_in_time, timed))

    def _next_priority_review(self, has_started_some: bool) -> float:
        pool = self._pool
        if not pool.holds.by_priority.of_group:
            return math.inf
        cost = self._cost_of_priority_holds()
        if has_started_some and cost <= _CHEAP:
            return pool.time
        if has_started_some or not self._has_planned_priorities:
            return next_tick(pool.time, self._tick_for(cost))
        # A task in the way may turn out to be a service, and then no more is kept.
        is_open_ended = any(claim.starts_by is None for claim in pool.holds.by_priority.claims.values())
        return next_tick(pool.time, _LOOK_FOR_SERVICES_SECONDS) if is_open_ended else math.inf

    def _size(self) -> int:
        return len(self._pool.hosts.by_id) + self._pool.table.running

    def _cost_of_priority_holds(self) -> int:
        by_priority = self._pool.holds.by_priority
        return (self._size() + _LEAST_PLAN) * max(len(by_priority.claims), len(by_priority.of_group), 1)

    def _tick(self) -> float:
        return self._tick_for(self._size() * (1 + len(self._pool.holds.claims)))

    def _tick_for(self, cost: int) -> float:
        """The seconds between looks at holds. Lengths go by powers of two, so that different ticks begin together."""
        longest = max(self._pool.policy.hold_after / 2, _TICK_SECONDS)
        return min(2.0 ** (cost + 1).bit_length() * _TICK_SECONDS, longest)
