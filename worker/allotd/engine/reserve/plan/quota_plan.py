"""Works out when the ceilings will have room for a piece of work, as the running tasks leave."""

import math

from allotd.engine.reserve.enforce.guarantees import Amounts, is_labelled, unused_by_others
from allotd.engine.reserve.enforce.holds.quota import holds_ahead
from allotd.engine.reserve.enforce.reserved import Reserved
from allotd.engine.reserve.enforce.rights import Rights
from allotd.engine.reserve.plan.forecast import Forecast
from allotd.kernels.rows import COUNT, Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.work import Work

HAS_ROOM_NOW = 0.0


class QuotaPlan:
    def __init__(self, reserved: Reserved, forecast: Forecast, work: Work, rights: Rights, amounts: Amounts) -> None:
        self._pool = reserved.pool
        self._reserved = reserved
        self._forecast = forecast
        self._work = work
        self._rights = rights
        # For each ceiling that could keep the work out, when it will have room; infinite if no limit says when.
        self.times: dict[tuple[Group, str], float] = {}
        # Work that only moves needs no more quota, unless it moves onto a label.
        ceilings = work.group.labelled_ceilings if work.running else work.group.ceilings
        for node, key, limit in ceilings:
            if key in amounts and limit < (self._pool.hosts.totals[key] or math.inf):
                self.times[node, key] = self._time_with_room(node, key, limit, amounts[key])

    @property
    def earliest_start(self) -> float:
        """When all its ceilings will have room. One on a label does not count, since other hosts may do."""
        return max((time for (_, key), time in self.times.items() if not is_labelled(key)), default=HAS_ROOM_NOW)

    def returning(self, node: Group, time: float) -> tuple[tuple[str, int], ...]:
        """What each of a group's ceilings will surely have got back by then."""
        gone = self._forecast.surely_gone_by(time)
        return tuple((key, int(self._charges(node, key)[gone].sum())) for group, key in self.times if group is node)

    def _time_with_room(self, node: Group, key: str, limit: int, asked: int) -> float:
        """When a ceiling will have room for this much, beside older holds and other groups' guarantees."""
        older_holds = holds_ahead(self._pool, node, self._pool.holds.claims.get(self._work.id))
        lacking = node.used[key] + asked + sum(dict(claim.amounts).get(key, 0) for claim in older_holds) - limit
        if not self._rights.passes_kept:
            lacking += unused_by_others(self._reserved.unused, node, self._work.group, key)
        if lacking <= 0:
            return HAS_ROOM_NOW
        must_leave = int(self._charges(node, key).cumsum().searchsorted(lacking)) + 1
        return self._forecast.time_when_gone(must_leave) if must_leave <= len(self._forecast) else math.inf

    def _charges(self, node: Group, key: str) -> Ints:
        """What each task of the forecast counts under a ceiling."""
        counts = self._forecast.under(node)
        if is_labelled(key):
            counts &= self._pool.labelled.hosts(key)[self._forecast.slots]
        column = self._pool.room.columns.get(resource_of(key), COUNT)
        return self._forecast.asks[:, column] * counts
