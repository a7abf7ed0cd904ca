"""Gives waiting work its turns, in passes, until a pass changes nothing or the round's steps run out."""

from allotd.engine import steps
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.place.moves import Moves
from allotd.engine.place.streak import Streak
from allotd.engine.queue.backlog import Backlog
from allotd.engine.reclaim.entitlement import may_preempt
from allotd.engine.reclaim.fair_share import FairShare
from allotd.engine.reclaim.preemption import Preemptor
from allotd.engine.reclaim.rearranging import Rearranger
from allotd.engine.reclaim.victims import Eviction
from allotd.engine.record import RoundRecord
from allotd.engine.report.reasons import Diagnosis, diagnose
from allotd.engine.reserve.enforce.spares import Spares
from allotd.engine.search import Outcome
from allotd.engine.search.find import fences_to_try, find_within_quota
from allotd.engine.timers import Timers
from allotd.engine.work.draft import Draft
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.rows import ALL_FENCES
from allotd.messages.codes import EvictReason
from allotd.state.trial import as_waiting
from allotd.state.work import Task, Work

_GAVE_UP = Outcome(None, False, 0)


class Placer:
    def __init__(
        self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog, lifecycle: Lifecycle, moves: Moves
    ) -> None:
        self._pool, self._record, self._finder = record.pool, record, finder
        self._backlog, self._lifecycle, self._moves = backlog, lifecycle, moves
        self._spares = Spares(self._pool)
        self._fair_share = FairShare(self._pool, timers, backlog)

    def place(self, last_round: float) -> bool:
        """Returns whether all that could be placed has been."""
        self._draft = draft = Draft(self._pool)
        self._rearranger = Rearranger(self._record, self._backlog, self._finder, draft)
        self._preemptor = Preemptor(self._record, self._finder, draft)
        self._streak = Streak(self._record, self._finder, self._backlog, draft)
        refused: set[Work] = set()
        while self._passes() and self._pass_for_fair_shares(last_round, refused):
            pass
        self._streak.end()
        self._lifecycle.start(draft.tasks)
        if draft.deferred:
            self._backlog.note_changed()
        return not self._record.spent

    def forget(self) -> None:
        self._fair_share.is_unfinished = False  # the next tick takes it up

    def choose_spares(self) -> None:
        if self._spares.choose():
            self._backlog.note_loosened()

    def _choose_kept(self) -> None:
        self._finder.pool.begin_stage()
        self._record.spend(steps.BEGIN_PASS, self._finder.reserved.steps_to_choose)

    def _passes(self) -> bool:
        """Returns False if out of steps."""
        record, backlog = self._record, self._backlog
        while True:
            self.choose_spares()
            if not backlog.wake():
                return True
            self._choose_kept()
            for work in backlog.in_turn(streak=None if record.spent else self._streak.run):
                record.working_on = work.id
                if diagnosis := self._place(work):
                    record.steps += diagnosis.steps
                    backlog.put_to_sleep(work, diagnosis.reason, diagnosis.witness)
                if record.steps >= record.most_steps:
                    return False

    def _pass_for_fair_shares(self, last_round: float, refused: set[Work]) -> bool:
        """Returns whether any work was placed."""
        fair_share, backlog, record, drafted = self._fair_share, self._backlog, self._record, len(self._draft.tasks)
        rows, fair_share.is_unfinished = fair_share.claimants(last_round), False
        if not len(rows):
            return False
        self._finder.pool.begin_stage()
        for work in backlog.in_turn(rows):
            if (
                work not in refused
                and not work.running
                and self._pool.time - work.since >= self._pool.policy.hold_after - 1e-6
            ):
                record.working_on, tasks = work.id, self._pool.tasks_of(work)
                if plan := self._preemptor.search(work, tasks, ALL_FENCES, fair_share.contested(tasks)).plan:
                    self._take(work, tasks, plan.places, plan)
                else:
                    refused.add(work)
            if record.spent:
                break
        has_placed = len(self._draft.tasks) > drafted
        fair_share.is_unfinished = has_placed
        return has_placed and not record.spent

    def _place(self, work: Work) -> Diagnosis | None:
        """Drafts the work, by any means; or else says why not. New, waiting and moving work all come this way."""
        pool, record = self._pool, self._record
        tasks, is_move = pool.tasks_of(work), work.running
        if work.reason is not None or is_move:  # new work paid as it was read
            record.steps += record.weigh(work) if isinstance(work, Task) else len(tasks)
        if not is_move:
            found, reserved = self._find_room(work, tasks), self._finder.reserved
            if reserved.kept and not isinstance(found, Diagnosis) and reserved.is_outdated_for(tasks, found[0]):
                self._choose_kept()
                found = self._find_room(work, tasks)
        elif isinstance(work, Task) and self._moves.must_wait(work, tasks):
            self._backlog.set_aside(work)
            return None
        else:
            with as_waiting(pool, work):
                found = self._find_room(work, tasks)
        if isinstance(found, Diagnosis):
            return found
        self._take(work, tasks, *found)
        return None

    def _find_room(self, work: Work, tasks: list[Task]) -> tuple[list[Place], Eviction | None] | Diagnosis:
        finder, tried = self._finder, None
        paid = 1 if isinstance(work, Task) or work.reason else steps.JOB.fixed
        for fences in fences_to_try(finder, tasks):
            if tried := find_within_quota(finder, work, tasks, fences):
                self._record.steps += max(tried.steps - paid, 0)
                if places := tried.places or (tried.proven and not work.running and self._rearranger.admit(tasks)):
                    return places, None
            if may_preempt(self._pool, work):
                plan, gave_up = self._preemptor.search(work, tasks, fences)
                if plan:
                    return plan.places, plan
                tried = _GAVE_UP if gave_up else tried
        return diagnose(finder, work, tasks, tried)

    def _take(self, work: Work, tasks: list[Task], places: list[Place], plan: Eviction | None) -> None:
        pool, draft, lifecycle = self._pool, self._draft, self._lifecycle
        had_hold = work.id in pool.holds.claims
        self._backlog.take(work)
        if plan:
            self._evict(plan, work)
        if is_move := work.running:
            self._moves.leave(tasks)
        if pool.holds.claims:
            self._add_beside_holds(work, tasks, places, had_hold)
        else:
            draft.add(work, tasks, places)
        if plan or is_move:
            draft.pinned.update(tasks)
        for task, place in plan.moves.items() if plan else ():
            self._add_beside_holds(task, [task], [place], False)
            draft.pinned.add(task)
        if had_hold:
            lifecycle.unhold(work.id)
        if pool.policy.spares and tasks[0].displaced:
            self.choose_spares()
        if self._finder.reserved.kept and self._finder.reserved.is_eaten_into(tasks):
            self._finder.pool.begin_stage()
        self._backlog.served(pool.ask(tasks))

    def _add_beside_holds(self, work: Work, tasks: list[Task], places: list[Place], had_hold: bool) -> None:
        backfilled = work.terms.preemptible and self._finder.reserved.borrows(tasks, places)
        for task in tasks if backfilled or had_hold else ():
            self._pool.keep(task)
            task.backfilled, task.had_hold = backfilled, had_hold
        self._draft.add(work, tasks, places)
        if backfilled or had_hold or any(slot in self._pool.holds.on_slot for slot, _ in places):
            self._draft.pinned.update(tasks)

    def _evict(self, plan: Eviction, by: Work) -> None:
        for victim in plan.victims:
            is_outranked = victim.is_own and victim.priority < by.terms.priority
            reason: EvictReason = "PREEMPTED" if is_outranked else "RECLAIMED"
            for task in victim.tasks:
                self._lifecycle.evict(task, reason, by.id)
            self._lifecycle.requeue(victim.tasks, reason)
        for task in plan.moves:
            self._lifecycle.evict(task, "RECLAIMED", by.id)
