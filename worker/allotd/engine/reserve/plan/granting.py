"""Decides which waiting work gets a hold: that within its guarantee, that which outranks a holder, then the rest."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, order
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce.guarantees import guarantee_for, with_labelled_keys
from allotd.engine.reserve.plan.competition import LARGE_SHARE, Competition, share_of, wide_work_runs
from allotd.engine.reserve.plan.proposal import HoldTerms, Proposal, Proposer
from allotd.engine.reserve.plan.prospects import Prospects
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.compiler import bound
from allotd.kernels.queue.lines import HEADROOM
from allotd.kernels.queue.patience import Patience, ripe_for_a_hold
from allotd.kernels.rows import Ints
from allotd.messages.limits import GROUP_DEPTH
from allotd.state.changes import Hold
from allotd.state.claim import Claim
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.usage import DAY
from allotd.state.work import Work, after, demand

_LONGEST_BEFORE_A_HOLD = 1.5 * DAY
_WEEK = 7 * DAY
_MOST_HOLDS_FOR_A_GUARANTEE = 8


class Eligible(NamedTuple):
    """The backlog's lines that have waited long enough for a hold, for each of the three ways to get one."""

    guaranteed: Ints  # rows, which may be within a guarantee
    outranking: list[Line]  # of higher priority than a holder in their group
    ripe: Ints  # rows
    next_time: float  # when another will have

    @property
    def are_any(self) -> bool:
        return bool(len(self.guaranteed) or self.outranking or len(self.ripe))


class Granting:
    def __init__(
        self,
        record: RoundRecord,
        finder: Finder,
        backlog: Backlog,
        lifecycle: Lifecycle,
        competition: Competition,
        prospects: Prospects,
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._competition = competition
        self._prospects = prospects
        self._proposer = Proposer(record, finder, competition)

    def eligible(self) -> Eligible:
        pool = self._pool
        table = self._backlog.lines.table
        longest_run = pool.holds.run_times.longest
        patience = Patience(
            pool.time,
            pool.policy.hold_after,
            most_with_a_limit=min(longest_run or math.inf, _LONGEST_BEFORE_A_HOLD),
            with_no_limit=min(longest_run, _LONGEST_BEFORE_A_HOLD),
        )
        guaranteed, ripe = np.empty((2, len(table.tried) + 1), np.int64)
        accounts = pool.groups.accounts.table
        for_hosts = self._competition.could_any_hold_hosts
        found = bound(ripe_for_a_hold, table, accounts, patience, for_hosts, guaranteed, ripe)()
        guaranteed_count, ripe_count, next_time = found

        outranking = []
        for line in self._lines_above_holders():
            ripens = after(table.since.item(line.row), pool.policy.hold_after)
            if ripens <= pool.time:
                outranking.append(line)
            else:
                next_time = min(next_time, ripens)
        return Eligible(guaranteed[:guaranteed_count], outranking, ripe[:ripe_count], next_time)

    def grant(self, eligible: Eligible) -> None:
        """Gives holds to the first work of these lines, for as long as there is any to give."""
        if len(eligible.guaranteed):
            for line in self._backlog.in_rank(eligible.guaranteed):
                self._grant_for_a_guarantee(line)
        for line in eligible.outranking:
            self._hand_over_to(line)
        rows = self._worth_a_plan(eligible.ripe)
        if len(rows):
            self._grant_in_order(rows)

    # Within a guarantee

    def _grant_for_a_guarantee(self, line: Line) -> None:
        if not self._needs_a_hold(line) or line.head.running:
            return
        work = line.head
        others = [claim for claim in self._holds_of(work.group) if claim.is_guaranteed]
        if len(others) == _MOST_HOLDS_FOR_A_GUARANTEE or not self._is_within_guarantee(work, others):
            return
        proposal = self._propose(work, HoldTerms(is_guaranteed=True))
        if proposal.hold and not (others and proposal.is_next_in_turn):
            self._begin(work, proposal)

    def _is_within_guarantee(self, work: Work, others: list[Claim]) -> bool:
        """Whether it is so together with the work that has these holds."""
        amounts = Counter(with_labelled_keys(self._pool, demand(self._pool.tasks_of(work))))
        for claim in others:
            amounts.update(dict(claim.amounts))
        must_leave = None if work.terms.preemptible else self._finder.reserved.unused
        return guarantee_for(work.group, amounts, must_leave) is not None

    # Above a holder

    def _lines_above_holders(self) -> list[Line]:
        """Those that could use a hold, and have a higher priority than some holder in their group."""
        if not self._backlog.has_seen_priorities:
            return []
        lines = self._backlog.lines
        found = []
        for path, claims in self._pool.holds.of_group.items():
            lowest = min(claim.priority for claim in claims.values())
            for line in lines.by_group.get(self._pool.groups.by_path[path], ()):
                if line.head.terms.priority > lowest and lines.table.waits_for.item(line.row) >= HEADROOM:
                    found.append(line)
        return sorted(found, key=lambda line: order(line.head))

    def _hand_over_to(self, line: Line) -> None:
        """Gives the line's first work the hold of lower priority with which it competes, if it can use one."""
        if not self._needs_a_hold(line):
            return
        work = line.head
        rivals = [claim for claim in self._holds_of(work.group) if self._competition.compete(work, claim)]
        if not rivals or any(claim.priority >= work.terms.priority for claim in rivals):
            return
        if self._backlog.lines.table.barred_until[line.row] <= self._pool.time:
            proposal = self._propose(work, HoldTerms(yielding=rivals))
            if proposal.hold:
                self._begin(work, proposal)

    # The rest

    def _worth_a_plan(self, rows: Ints) -> Ints:
        """Those that wait for quota, or could have hosts. The oldest are looked at first, in case steps run out."""
        lines = self._backlog.lines
        worthwhile = []
        for row in rows[np.argsort(lines.table.arrival[rows])].tolist():
            line = lines.by_row.get(row)
            if self._record.spent:
                break
            if line and (line.reason == "QUOTA_EXCEEDED" or self._competition.could_hold_hosts(line.head)):
                worthwhile.append(row)
        return np.array(worthwhile, np.int64)

    def _grant_in_order(self, rows: Ints) -> None:
        competition = self._competition
        first_group = self._backlog.first_group()
        passed_over: set[Group] = set()  # groups whose later work must not get the hold that was refused to their first
        awaited: Mask | None = None  # the hosts of work that is next, and that later work must leave to it
        for line, by_age in self._in_order(rows, first_group):
            if line.group in passed_over or not self._needs_a_hold(line):
                continue
            work = line.head
            if any(competition.compete(work, claim) for claim in self._holds_of(line.group)):
                continue
            has_hosts_left = awaited is None or not awaited[competition.hosts_for(work)].all()
            with_hosts = has_hosts_left and competition.could_any_hold_hosts and competition.could_hold_hosts(work)
            if not (with_hosts or line.reason == "QUOTA_EXCEEDED"):
                continue

            proposal = self._propose(work, HoldTerms(with_hosts, awaited=awaited))
            # A hold on the very next room to come free would only take the turn of a group that ranks better.
            is_starved = by_age and not line.group.used["tasks"]
            jumps_the_queue = proposal.is_next_in_turn and not (line.group is first_group or is_starved)
            if proposal.hold and not jumps_the_queue and not self._must_rest(line.group, proposal.hold):
                self._begin(work, proposal)
            elif not (by_age or proposal.found_no_hosts):
                passed_over.add(line.group)

            if proposal.awaits_held_hosts:
                awaited = competition.hosts_for(work) if awaited is None else awaited | competition.hosts_for(work)
            if not (competition.could_any_hold_hosts or self._backlog.has_lines_over_quota):
                return

    def _in_order(self, rows: Ints, first_group: Group | None) -> Iterator[tuple[Line, bool]]:
        """Each line, and whether it comes for its age. Old work goes first, and then all goes by rank."""
        lines = self._backlog.lines
        old_after = min(self._pool.holds.run_times.longest / 2 or math.inf, DAY)
        old = rows[lines.table.since[rows] <= self._pool.time - old_after]
        ages = {line: self._age_that_counts(line) for line in map(lines.by_row.__getitem__, old.tolist())}
        self._put_wide_work_together(ages)
        for line in sorted(ages, key=lambda line: (-ages[line], line.head.arrival)):
            a_better_tier_waits = _tiers(first_group) < _tiers(line.group)
            if ages[line] and not a_better_tier_waits:
                yield line, True
        still_there = np.array([row for row in rows.tolist() if row in lines.by_row], np.int64)
        for line in self._backlog.in_rank(still_there):
            yield line, False

    def _age_that_counts(self, line: Line) -> float:
        """A group that runs half of the pool is not starved. Only a week's wait counts for it, and as one run."""
        pool = self._pool
        age = pool.time - self._backlog.lines.table.since.item(line.row)
        asked = demand(pool.tasks_of(line.head))
        used = line.group.used
        shares = ((used[name] - asked.get(name, 0)) / total for name, total in pool.hosts.totals.items())
        if max(shares, default=0.0) < LARGE_SHARE:
            return age
        return min(age, pool.holds.run_times.longest) if age >= _WEEK else 0.0

    def _put_wide_work_together(self, ages: dict[Line, float]) -> None:
        """While wide work runs, other wide work counts as older, so that one drain of the pool serves both."""
        pool = self._pool
        wide = [line for line, age in ages.items() if age and share_of(pool, pool.tasks_of(line.head)) > LARGE_SHARE]
        if wide and wide_work_runs(pool):
            for line in wide:
                ages[line] += 2 * pool.holds.run_times.longest

    def _must_rest(self, group: Group, hold: Hold) -> bool:
        """Whether the hold could well lapse, and one of the group's has done so lately."""
        is_unsure = hold.starts_by is None or not hold.hosts
        return is_unsure and self._pool.holds.history.resting_groups.get(group.path, 0.0) > self._pool.time

    # For all three

    def _needs_a_hold(self, line: Line) -> bool:
        """Whether its first work has none, and would not be kept from using one by higher priority in its group."""
        if self._record.spent or not len(line):
            return False
        work = line.head
        if work.id in self._pool.holds.claims or self._record.has_had_its_part(work):
            return False
        priority_holds = self._pool.holds.by_priority.claims_of(work.group.path)
        outranking = [claim for claim in priority_holds if claim.priority > work.terms.priority]
        return not any(self._competition.compete(work, claim) for claim in outranking)

    def _holds_of(self, group: Group) -> list[Claim]:
        return list(self._pool.holds.of_group.get(group.path, {}).values())

    def _propose(self, work: Work, terms: HoldTerms) -> Proposal:
        steps_before = self._record.steps
        proposal = Proposal(None, found_no_hosts=True)
        if self._prospects.could_ever_start(work):
            proposal = self._proposer.propose(work, terms)
        if proposal.hold is None:
            self._record.note_vain_try(work, steps_before)
        return proposal

    def _begin(self, work: Work, proposal: Proposal) -> None:
        assert proposal.hold
        for claim in proposal.displaces:
            self._lifecycle.unhold(claim.id)
        self._backlog.withdraw(work)
        self._record.apply(proposal.hold)


def _tiers(group: Group | None) -> list[int]:
    """The tiers on its path from the top, padded so that groups of any depth compare."""
    tiers = [node.quota.tier for node in reversed(group.lineage)] if group else []
    return tiers + [0] * (GROUP_DEPTH - len(tiers))
