"""Draws up the hold that a piece of work would have now: on hosts, under ceilings, or both."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import Guarantee
from allotd.engine.reserve.enforce.rights import Rights
from allotd.engine.reserve.plan import forecast as forecasts
from allotd.engine.reserve.plan.competition import Competition
from allotd.engine.reserve.plan.forecast import Forecast
from allotd.engine.reserve.plan.host_plan import HostPlan, HostPlanner, starting_at
from allotd.engine.reserve.plan.owed import owed_to_guarantees
from allotd.engine.reserve.plan.quota_plan import QuotaPlan
from allotd.engine.reserve.plan.short_work import let_in_short_work
from allotd.engine.search import could_ever_fit
from allotd.state.changes import Hold
from allotd.state.claim import Claim
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.trial import as_waiting
from allotd.state.work import Task, Work


class Proposal(NamedTuple):
    hold: Hold | None
    is_next_in_turn: bool = False  # it needs no more than the next room to come free
    found_no_hosts: bool = False  # it could not start, whatever ended
    awaits_held_hosts: bool = False  # it is next, when the holds that have them end
    waits_for_a_service: bool = False
    displaces: Sequence[Claim] = ()  # the holds that must end first
    plan: HostPlan | None = None


class HoldTerms(NamedTuple):
    """On which a hold is sought."""

    with_hosts: bool = True  # or only quota is held
    is_guaranteed: bool = False  # if so, no limit binds it, and it takes other holds' hosts if it must
    yielding: Sequence[Claim] = ()  # holds that would be given up to it
    awaited: Mask | None = None  # hosts that other work is waiting to hold


class Proposer:
    """It grants nothing."""

    def __init__(self, record: RoundRecord, finder: Finder, competition: Competition) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._competition = competition

    def propose(self, work: Work, terms: HoldTerms) -> Proposal:
        self._record.working_on = work.id
        with as_waiting(self._pool, work) as tasks:
            proposal = self._propose(work, tasks, terms)
        if proposal.hold is None:
            return proposal
        proposal.hold.is_guaranteed = terms.is_guaranteed
        hosts = self._pool.hosts.by_id
        holders = [self._pool.holds.on_slot.get(hosts[id].slot) for id in proposal.hold.hosts]
        displaced = {claim.id: claim for claim in (*terms.yielding, *holders) if claim and claim.id != work.id}
        return proposal._replace(displaces=list(displaced.values()))

    def _propose(self, work: Work, tasks: list[Task], terms: HoldTerms) -> Proposal:
        """As a last resort, work with a time limit may leave others' guarantees in pieces, or it would never start."""
        rights = self._finder.reserved.rights(tasks)._replace(splits_kept_room=False)
        usual = self._draw_up_beside_guarantees(work, tasks, terms, rights)
        is_stuck = usual.found_no_hosts or usual.waits_for_a_service
        if not is_stuck or rights.passes_kept or rights.longest_run == math.inf or work.running:
            return usual
        rights = rights._replace(splits_kept_room=True)
        splitting = self._draw_up(work, tasks, terms, rights, forecasts.without_services(self._pool, rights))
        return splitting if splitting.hold and splitting.hold.hosts else usual

    def _draw_up_beside_guarantees(self, work: Work, tasks: list[Task], terms: HoldTerms, rights: Rights) -> Proposal:
        """A start time counts on no room that will go back to a guarantee, unless there would be none without it."""
        forecast = forecasts.for_a_hold(self._pool, work, tasks, rights)
        proposal = self._draw_up(work, tasks, terms, rights, forecast)
        may_be_kept_out = bool(self._pool.groups.owners) and not (work.terms.preemptible or rights.guarantee)
        while may_be_kept_out and _has_a_start(proposal.plan):
            is_owed = owed_to_guarantees(self._pool, forecast, proposal.plan, work.group)
            if is_owed is None:
                break
            forecast = forecast.without(is_owed)
            surer = self._draw_up(work, tasks, terms, rights, forecast)
            if not _has_a_start(surer.plan):
                break
            proposal = surer
        return proposal

    def _draw_up(self, work: Work, tasks: list[Task], terms: HoldTerms, rights: Rights, forecast: Forecast) -> Proposal:
        pool = self._pool
        claim = rights.own_hold
        has_hosts = bool(claim and claim.hosts)
        self._record.spend(steps.FORECAST, len(forecast) + len(pool.hosts.by_id))
        quota = QuotaPlan(self._record, self._finder, forecast, work, tasks, rights)
        not_before = quota.earliest_start
        is_quota_in_sight = not_before < math.inf  # time limits say when its ceilings will have room
        if not quota.will_have_room:
            return Proposal(None, found_no_hosts=True)
        if not (is_quota_in_sight or claim) and quota.is_behind_other_holds:
            return Proposal(None)  # it would let nothing in; its turn comes after the hold that is there

        plan = None
        awaits_held_hosts = False
        if terms.with_hosts and (is_quota_in_sight or has_hosts):
            planner = HostPlanner(self._record, self._finder, forecast, work, tasks, rights)
            if terms.is_guaranteed and rights.guarantee:
                plan = self._plan_for_a_guarantee(planner, work, not_before, rights.guarantee)
            else:
                plan, awaits_held_hosts = self._plan_hosts(planner, work, not_before, terms, has_hosts)
            if plan is None and not awaits_held_hosts:
                return Proposal(None, found_no_hosts=True)
        would_begin_open_ended = plan is not None and plan.time == math.inf and not has_hosts
        if would_begin_open_ended and not (terms.is_guaranteed or self._competition.may_hold_open_ended(work)):
            plan = None

        if plan is None:
            hold = self._hold_on_quota(tasks, quota, claim)
            return Proposal(hold, awaits_held_hosts=awaits_held_hosts)
        # With a start time it holds even ceilings that have room now, lest they fill up.
        groups = _held_already(quota, claim) | quota.groups(plan, only_full=plan.time == math.inf)
        hold = quota.hold(groups, plan)
        let_in_short_work(pool, hold, claim, plan, forecast)
        hold.splits_kept_room = rights.splits_kept_room
        waits_for_a_service = plan.time == math.inf and forecast.has_a_service(plan.leaving)
        is_next_in_turn = plan.is_next_in_turn and not rights.splits_kept_room
        return Proposal(hold, is_next_in_turn, waits_for_a_service=waits_for_a_service, plan=plan)

    def _plan_hosts(
        self, planner: HostPlanner, work: Work, not_before: float, terms: HoldTerms, has_hosts: bool
    ) -> tuple[HostPlan | None, bool]:
        """A plan on hosts that no other hold has; or else, whether it is other holds that it must wait for."""
        giving_way = {work.id, *(claim.id for claim in terms.yielding)}
        others = [claim for claim in self._pool.holds.claims.values() if claim.id not in giving_way]
        held = self._hosts_of(others)
        closed = held if terms.awaited is None else held | terms.awaited
        plan = planner.plan(not_before, closed)
        if plan is None:
            return None, bool(held[self._competition.hosts_for(work)].any())
        if has_hosts:
            return plan, False

        contested = self._competition.hosts_of_rivals(work, list(plan.needs), terms.yielding)
        if contested is not None:
            plan = planner.plan(not_before, closed | contested)
        return plan, plan is None

    def _plan_for_a_guarantee(
        self, planner: HostPlanner, work: Work, not_before: float, guarantee: Guarantee
    ) -> HostPlan | None:
        """On hosts where the guarantee counts. It takes those of ordinary holds if there are no others."""
        outside = guarantee.hosts_outside(self._pool)
        others = [claim for claim in self._pool.holds.claims.values() if claim.id != work.id]
        held = self._hosts_of(others)
        plan = planner.plan(not_before, held | outside)
        if plan or not held.any():
            return plan
        firm = [claim for claim in others if claim.group == work.group.path and claim.priority >= work.terms.priority]
        firm += [claim for claim in others if claim.is_guaranteed]
        return planner.plan(not_before, self._hosts_of(firm) | outside)

    def _hosts_of(self, claims: Sequence[Claim]) -> Mask:
        return self._pool.hosts.mask(slot for claim in claims for slot in self._pool.holds.slots(claim))

    def _hold_on_quota(self, tasks: list[Task], quota: QuotaPlan, claim: Claim | None) -> Hold | None:
        """A hold on no hosts, under the ceilings that are full or that it holds already; None if there are none."""
        groups = _held_already(quota, claim) | quota.groups(None, only_full=True)
        if not groups:
            return None
        hold = quota.hold(groups, None)
        if hold.starts_by is not None and self._pool.hosts.planned:
            with starting_at(self._pool, tasks, hold.starts_by):
                found = could_ever_fit(self._finder, tasks)
            self._record.spend(steps.SEARCH, found.steps)
            if not found.places:
                return None  # maintenance would prevent that start
        return hold


def _has_a_start(plan: HostPlan | None) -> TypeGuard[HostPlan]:
    return plan is not None and plan.time < math.inf


def _held_already(quota: QuotaPlan, claim: Claim | None) -> set[Group]:
    """The groups whose ceilings the work holds. It keeps them even once they have room, so that they still will."""
    return {node for node, _ in quota.times if claim and node.path in claim.groups}
