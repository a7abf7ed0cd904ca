"""Works out when the ceilings will have room for a piece of work, as the running tasks leave."""

import math

from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import is_labelled, unused_by_others, with_labelled_keys
from allotd.engine.reserve.enforce.holds.quota import holds_over
from allotd.engine.reserve.enforce.rights import Rights
from allotd.engine.reserve.plan.charges import charges_to_hold
from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.reserve.plan.host_plan import HostPlan
from allotd.kernels.members import NO_RULE_SET
from allotd.kernels.rows import COUNT, Ints
from allotd.messages.quantities import resource_of
from allotd.state.changes import Hold
from allotd.state.groups import Group
from allotd.state.work import Task, Work

_HAS_ROOM_NOW = 0.0


class QuotaPlan:
    def __init__(
        self, record: RoundRecord, finder: Finder, forecast: Forecast, work: Work, tasks: list[Task], rights: Rights
    ) -> None:
        self._pool = record.pool
        self._reserved = finder.reserved
        self._forecast = forecast
        self._work = work
        self._rights = rights._replace(may_borrow_held=False)  # a hold is to give it room for good
        self._amounts = with_labelled_keys(self._pool, charges_to_hold(record, finder, work, tasks))
        self.will_have_room = True  # under every ceiling without a label, once all tasks of the forecast have left
        # For each ceiling that could keep the work out, when it will have room; infinite if no limit says when.
        self.times: dict[tuple[Group, str], float] = {}
        # Work that only moves needs no more quota, unless it moves onto a label.
        ceilings = work.group.labelled_ceilings if work.running else work.group.ceilings
        for node, key, limit in ceilings:
            if key in self._amounts and limit < (self._pool.hosts.totals[key] or math.inf):
                self.times[node, key] = self._time_with_room(node, key, limit, self._amounts[key])

    @property
    def earliest_start(self) -> float:
        """When all its ceilings will have room. One on a label does not count, since other hosts may do."""
        return max((time for (_, key), time in self.times.items() if not is_labelled(key)), default=_HAS_ROOM_NOW)

    @property
    def is_behind_other_holds(self) -> bool:
        return any(holds_over(self._pool, self._rights, node) for node, _ in self.times)

    def most_together(self, count: int) -> int:
        """How many of so many such pieces of work its ceilings would ever let run at one time."""
        ceilings = [(key, limit) for _, key, limit in self._work.group.ceilings if not is_labelled(key)]
        return min([count] + [limit // self._amounts[key] for key, limit in ceilings if self._amounts.get(key)])

    def groups(self, plan: HostPlan | None, *, only_full: bool) -> set[Group]:
        """Those whose ceilings the work would count under, on the plan's hosts or on any."""
        charged = self._charged(plan)
        is_full = {ceiling: time != _HAS_ROOM_NOW for ceiling, time in self.times.items()}
        return {node for node, key in self.times if key in charged and (is_full[node, key] or not only_full)}

    def hold(self, groups: set[Group], plan: HostPlan | None) -> Hold:
        """A hold under these groups' ceilings, and on the plan's hosts. If it waits for no end, it has no start."""
        pool = self._pool
        time = plan.time if plan else max(self.times.values())
        starts_by = time if _HAS_ROOM_NOW < time < math.inf else None
        in_order = sorted(groups, key=lambda node: node.path)
        needs = {pool.hosts.by_slot[slot].id: need for slot, need in plan.needs.items()} if plan else {}
        amounts_of = {need.tobytes(): need for need in needs.values()}  # most hosts' are the same
        named = {key: pool.room.amounts(need) for key, need in amounts_of.items()}
        hosts = tuple(sorted(needs))
        return Hold(
            self._work.id,
            hosts,
            groups=tuple(node.path for node in in_order),
            amounts=tuple(sorted(self._charged(plan).items())),
            needs=tuple(named[needs[id].tobytes()] for id in hosts),
            returning=tuple(self._returning(node, starts_by or math.inf) for node in in_order),
            starts_by=starts_by,
        )

    def _charged(self, plan: HostPlan | None) -> dict[str, int]:
        if plan is None:
            return dict(self._amounts)
        labelled = self._pool.labelled
        keys = [key for key in self._amounts if not is_labelled(key) or labelled.hosts(key)[list(plan.needs)].any()]
        return {key: plan.pieces * self._amounts[key] for key in keys}

    def _returning(self, node: Group, time: float) -> tuple[tuple[str, int], ...]:
        """What each of a group's ceilings will surely have got back by then."""
        gone = self._forecast.surely_gone_by(time)
        return tuple((key, int(self._charges(node, key)[gone].sum())) for group, key in self.times if group is node)

    def _time_with_room(self, node: Group, key: str, limit: int, asked: int) -> float:
        """When a ceiling will have room for this much, beside older holds and other groups' guarantees."""
        older_holds = [claim for claim in holds_over(self._pool, self._rights, node) if claim.binds_other_groups]
        lacking = node.used[key] + asked + sum(dict(claim.amounts).get(key, 0) for claim in older_holds) - limit
        if not self._rights.passes_kept:
            lacking += unused_by_others(self._reserved.unused, node, self._work.group, key)
        if lacking <= 0:
            return _HAS_ROOM_NOW
        must_leave = int(self._given_back(node, key).cumsum().searchsorted(lacking)) + 1
        if must_leave <= len(self._forecast):
            return self._forecast.time_when_gone(must_leave)
        if not (older_holds or is_labelled(key)):
            self.will_have_room = False
        return math.inf

    def _given_back(self, node: Group, key: str) -> Ints:
        """By how much the use under a ceiling falls as each task of the forecast leaves, exclusive domains included."""
        pool = self._pool
        charges = self._charges(node, key)
        if not pool.shut_out.payers or resource_of(key) not in pool.room.columns:
            return charges
        (with_rules,) = (pool.table.columns.rule_set[self._forecast.rows] != NO_RULE_SET).nonzero()
        leaving = dict(zip(with_rules.tolist(), self._forecast.tasks(with_rules), strict=True))
        return pool.shut_out.given_back(node, key, leaving, charges)

    def _charges(self, node: Group, key: str) -> Ints:
        """What each task of the forecast counts under a ceiling."""
        counts = self._forecast.under(node)
        if is_labelled(key):
            counts &= self._pool.labelled.hosts(key)[self._forecast.slots]
        column = self._pool.room.columns.get(resource_of(key), COUNT)
        return self._forecast.asks[:, column] * counts
