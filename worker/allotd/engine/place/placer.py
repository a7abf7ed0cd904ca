"""Gives waiting work its turns, in passes, until a pass changes nothing or the round's steps run out.

The placement loop places most work. What it hands over is tried here by every means: a search, rearranging the draft,
and evictions.
"""

from typing import NamedTuple

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.place.loop import PlacementLoop
from allotd.engine.place.moves import Moves
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.waking import Diagnosis
from allotd.engine.reclaim.entitlement import may_preempt
from allotd.engine.reclaim.fair_share import FairShare
from allotd.engine.reclaim.preemption import Preemptor
from allotd.engine.reclaim.rearranging import Rearranger
from allotd.engine.reclaim.victims import Eviction
from allotd.engine.record import RoundRecord
from allotd.engine.rent.offers import Offers
from allotd.engine.report.reasons import diagnose
from allotd.engine.reserve.enforce.set_aside import opened
from allotd.engine.reserve.enforce.spares import Spares
from allotd.engine.search import INCONCLUSIVE, Outcome
from allotd.engine.search.find import fences_to_try, find_within_quota
from allotd.engine.timers import Timers
from allotd.engine.work.draft import Draft
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.rows import ALL_FENCES
from allotd.kernels.tasks import HAS_HOME, NEEDS_SEARCH
from allotd.messages.codes import EvictReason
from allotd.state.groups import Group
from allotd.state.trial import as_waiting
from allotd.state.work import Job, Place, Task, Work


class _Room(NamedTuple):
    places: list[Place]
    eviction: Eviction | None = None  # that must come first


class Placer:
    def __init__(
        self,
        record: RoundRecord,
        timers: Timers,
        finder: Finder,
        backlog: Backlog,
        lifecycle: Lifecycle,
        moves: Moves,
        offers: Offers,
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._moves = moves
        self._offers = offers
        self._loop = PlacementLoop(record, finder, backlog)
        self._spares = Spares(self._pool)
        self._fair_share = FairShare(self._pool, timers, backlog)
        self._has_reclaimed = False  # in this pass, from another group
        self._has_joined_others = False  # in this pass, in an exclusive domain that counted as another group's use

    def place(self, last_round: float) -> bool:
        """Drafts and starts all the work that it can. Returns False if the round's steps ran out first."""
        self._draft = Draft(self._pool)
        self._rearranger = Rearranger(self._record, self._backlog, self._finder, self._draft)
        self._preemptor = Preemptor(self._record, self._finder, self._draft)
        refused_a_share: set[Work] = set()
        while True:
            self._run_passes()
            if self._record.spent:
                break
            should_go_on = self._pass_for_fair_shares(last_round, refused_a_share)
            if not should_go_on:
                break
        self._lifecycle.start(self._draft.tasks)
        if self._draft.deferred:
            self._backlog.note_changed()
        return not self._record.spent

    def forget(self) -> None:
        self._fair_share.is_unfinished = False  # the next tick takes it up

    def choose_spares(self) -> None:
        have_changed = self._spares.choose()
        if have_changed:
            self._backlog.note_loosened()

    # Passes

    def _run_passes(self) -> None:
        """Runs passes until nothing is worth a try, or the steps run out."""
        while True:
            self.choose_spares()
            has_work_to_try = self._backlog.begin_pass()
            if not has_work_to_try:
                return
            self._keep_room_anew()
            drafted_before = len(self._draft.tasks)
            has_steps_left = self._run_pass()
            self._backlog.note_use(self._draft.tasks[drafted_before:])
            if not has_steps_left:
                return

    def _run_pass(self) -> bool:
        """Gives each piece of work in the pass its turn, or ends the pass early. Returns False if the steps ran out."""
        record = self._record
        backlog = self._backlog
        # Leaving the loop out changes no result: a try places work just where the loop would.
        loop_is_worth_a_call = not backlog.pass_is_urgent
        self._has_reclaimed = self._has_joined_others = False
        while True:
            # Once room has grown, the pass goes on only while the same group has the turn. That is checked here.
            if loop_is_worth_a_call and not (backlog.room_has_grown or record.spent):
                drafted_before = len(self._draft.tasks)
                self._loop.run(self._draft)
                loop_is_worth_a_call = len(self._draft.tasks) > drafted_before
                if record.spent:
                    return False
            work, needs_a_try = backlog.take_turn()
            if work is None:
                return True
            if not needs_a_try:
                if work.reason is not None:  # new work paid as it was read
                    record.spend(steps.JOIN_LINE)
                    if record.spent:
                        return False
                continue

            if backlog.pass_is_urgent and not work.running and self._is_outranked_now(work):
                backlog.defer(work)
                continue

            leaf = backlog.turns.leaf
            steps_before = record.steps
            diagnosis = self._try(work)
            if diagnosis:
                record.spend(steps.SEARCH, diagnosis.steps)
                backlog.put_to_sleep(work, diagnosis)
                record.note_vain_try(work, steps_before)
                if record.has_had_its_part(work):
                    backlog.sit_out(self._tenants_group(work))
                    return not record.spent
            elif not backlog.pass_is_urgent and self._loop.could_place(work):
                loop_is_worth_a_call = True
            if record.spent:
                return False
            if self._ranks_are_outdated(work.group):
                return True
            if backlog.room_has_grown:
                group_keeps_the_turn = backlog.turns.leaf == leaf and backlog.turns.first_group_has_work
                if diagnosis or not group_keeps_the_turn:
                    return True  # so that the room goes to whoever is first, among all that it could help
            if diagnosis and backlog.has_little_hope:
                return True

    def _ranks_are_outdated(self, group: Group) -> bool:
        """Whether another group's use has fallen, since a pass ranks again only the group that it has just served.

        A group that reclaims keeps its turn until it has its guarantee, or else each victim would cost a pass.
        """
        if self._has_joined_others:
            return True
        return self._has_reclaimed and not any(
            node.used[key] < amount for node in group.lineage for key, amount in node.guaranteed.items()
        )

    def _pass_for_fair_shares(self, last_round: float, refused: set[Work]) -> bool:
        """Lets work that has waited long evict for its group's share. Returns whether to go on with passes."""
        backlog = self._backlog
        rows = self._fair_share.claimants(last_round)
        self._fair_share.is_unfinished = False
        if not len(rows):
            return False
        drafted_before = len(self._draft.tasks)
        self._pool.begin_stage()
        backlog.begin_pass_over(rows)
        while True:
            work, _ = backlog.take_turn()
            if work is None:
                break
            leaf = backlog.turns.leaf
            has_waited_long = self._pool.time - work.since >= self._pool.policy.hold_after - 1e-6
            if has_waited_long and not work.running and work not in refused and not self._record.has_had_its_part(work):
                self._try_for_a_fair_share(work, refused)
            if self._record.spent or (backlog.room_has_grown and backlog.turns.leaf != leaf):
                break
        backlog.note_use(self._draft.tasks[drafted_before:])
        has_placed = len(self._draft.tasks) > drafted_before
        self._fair_share.is_unfinished = has_placed
        return has_placed and not self._record.spent

    def _try_for_a_fair_share(self, work: Work, refused: set[Work]) -> None:
        """Places the work by evicting from groups that rank after its own, or else adds it to `refused`."""
        self._record.working_on = work.id
        steps_before = self._record.steps
        tasks = self._pool.tasks_of(work)
        eviction = self._preemptor.search(work, tasks, ALL_FENCES, self._fair_share.contested(tasks)).plan
        if eviction:
            self._take(work, tasks, _Room(eviction.places, eviction))
        else:
            refused.add(work)
            self._record.note_vain_try(work, steps_before)

    def _tenants_group(self, work: Work) -> Group:
        """That of the work's tenant; or the work's own, if the tenant has been given another since."""
        assert work.tenant is not None
        path = self._pool.tenant(work.tenant).group
        return next((node for node in work.group.lineage if node.path == path), work.group)

    def _keep_room_anew(self) -> None:
        """Has the room that is kept for guarantees chosen again, and pays for that."""
        self._pool.begin_stage()
        self._record.spend(steps.BEGIN_PASS, self._finder.reserved.steps_to_keep_room)

    # One piece of work

    def _is_outranked_now(self, work: Work) -> bool:
        """Whether work of higher priority in its group could start. Urgency gives no right to go before that."""
        for other in self._backlog.untried_above(work):
            tasks = self._pool.tasks_of(other)
            fences = fences_to_try(self._finder, tasks)[-1]
            self._record.spend_on_retries([other])
            found = find_within_quota(self._finder, other, tasks, fences)
            if found:
                self._record.spend(steps.SEARCH, found.steps)
                if found.places:
                    return True
            if may_preempt(self._pool, other) and self._preemptor.search(other, tasks, fences).plan:
                return True
        return False

    def _try(self, work: Work) -> Diagnosis | None:
        """Drafts the work by any means, or else returns why not. It also returns None for a move that is put off."""
        self._record.working_on = work.id
        tasks = self._pool.tasks_of(work)
        if work.reason is not None or work.running:  # new work paid as it was read
            self._record.spend_on_retries([work])

        if not (isinstance(work, Task) and work.running):
            found = self._find_room_beside_kept(work, tasks)
        elif self._moves.must_wait(work, tasks):
            self._moves.put_off(work)
            return None
        else:
            with as_waiting(self._pool, work):
                found = self._find_room(work, tasks)

        if isinstance(found, Diagnosis):
            return found
        self._take(work, tasks, found)
        return None

    def _find_room_beside_kept(self, work: Work, tasks: list[Task]) -> _Room | Diagnosis:
        """As `_find_room`, but looks again if the work would take kept room that is out of date.

        What is kept for a guarantee stands still during a pass, though its owner may have used some of it since.
        """
        found = self._find_room(work, tasks)
        reserved = self._finder.reserved
        if isinstance(found, _Room) and reserved.kept and reserved.kept_room_is_outdated_for(tasks, found.places):
            self._keep_room_anew()
            return self._find_room(work, tasks)
        return found

    def _find_room(self, work: Work, tasks: list[Task]) -> _Room | Diagnosis:
        """If the open hosts have no room, it looks at those of the rented ones that are offered to the work too."""
        if self._pool.rentals.by_id and self._offers.closed.any():
            tried = find_within_quota(self._finder, work, tasks)
            if not (tried and tried.places):
                with opened(self._pool, self._offers.hosts_for(work, tasks)):
                    return self._find_room_on_open_hosts(work, tasks)
        return self._find_room_on_open_hosts(work, tasks)

    def _find_room_on_open_hosts(self, work: Work, tasks: list[Task]) -> _Room | Diagnosis:
        """Tries free room, then rearranging the draft, and then evictions. If all fail, it says why the work waits."""
        finder = self._finder
        tried = None
        for fences in fences_to_try(finder, tasks):
            tried = find_within_quota(finder, work, tasks, fences)
            if tried:
                self._pay_for_search(work, tasks, tried)
                places = tried.places
                if not places and tried.proven and not work.running:
                    places = self._rearranger.admit(tasks)
                if places:
                    return _Room(places)
            if may_preempt(self._pool, work):
                eviction, gave_up = self._preemptor.search(work, tasks, fences)
                if eviction:
                    return _Room(eviction.places, eviction)
                if gave_up:
                    tried = INCONCLUSIVE
        return diagnose(finder, work, tasks, tried)

    def _pay_for_search(self, work: Work, tasks: list[Task], tried: Outcome) -> None:
        """Pays for a search, less the part that was paid with the try, or as a new job was read."""
        is_job = isinstance(work, Job)
        if is_job and tried.places and not tasks[0].flags & (NEEDS_SEARCH | HAS_HOME):
            return  # it must cost the same as if the loop had placed it
        paid = steps.JOB.fixed if is_job and work.reason is None else steps.TRY.fixed
        self._record.spend(steps.SEARCH, max(tried.steps - paid, 0))

    def _take(self, work: Work, tasks: list[Task], room: _Room) -> None:
        """Carries out the evictions, drafts the work in its places, ends its hold, and ends its turn."""
        pool = self._pool
        draft = self._draft
        is_move = work.running
        had_hold = work.id in pool.holds.claims
        self._backlog.take(work)
        if pool.rentals.bookings:
            self._offers.note_taken(tasks, room.places)
        if room.eviction:
            self._evict(room.eviction, work)
        if is_move:
            self._moves.leave(tasks)
        if payers := pool.shut_out.payers:
            paths = {payers[slot].path for slot, _ in room.places if slot in payers}
            self._has_joined_others |= bool(paths - {work.group.path})
        self._draft_work(work, tasks, room.places, had_hold)
        if room.eviction or is_move:
            draft.pinned.update(tasks)
        if room.eviction:
            for task, place in room.eviction.moves.items():
                self._draft_work(task, [task], [place], had_hold=False)
                draft.pinned.add(task)

        self._lifecycle.unhold(work.id)
        if pool.policy.spares and tasks[0].displaced:
            self.choose_spares()
        if self._finder.reserved.kept and self._finder.reserved.took_kept_room(tasks):
            pool.begin_stage()
        self._backlog.served(pool.ask(tasks))

    def _draft_work(self, work: Work, tasks: list[Task], places: list[Place], had_hold: bool) -> None:
        """Adds work to the draft. If it has a hold or takes held room, it is marked so, and is never rearranged."""
        holds = self._pool.holds
        if holds.in_force:
            backfilled = work.terms.preemptible and self._finder.reserved.borrows(tasks, places)
            if backfilled or had_hold:
                for task in tasks:
                    task.backfilled = backfilled
                    task.had_hold = had_hold
            if backfilled or had_hold or any(slot in holds.on_slot for slot, _ in places):
                self._draft.pinned.update(tasks)
        self._draft.add(work, tasks, places)

    def _evict(self, eviction: Eviction, by: Work) -> None:
        for victim in eviction.victims:
            reason: EvictReason = "PREEMPTED" if victim.is_outranked_by(by) else "RECLAIMED"
            self._lifecycle.evict(victim.tasks, reason, by.id)
            self._lifecycle.requeue(victim.tasks, reason)
            self._has_reclaimed |= victim.group is not by.group
        self._lifecycle.evict(list(eviction.moves), "RECLAIMED", by.id)
