"""Gives waiting work its turns, in passes, until a pass changes nothing or the round's steps run out."""

from allotd.engine.fit import quotas
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.fit.spares import Spares
from allotd.engine.place.drains import Drains
from allotd.engine.place.rearranging import Rearranger
from allotd.engine.queue.backlog import Backlog
from allotd.engine.reclaim.preemption import Eviction, Preemption
from allotd.engine.reclaim.victims import lending
from allotd.engine.record import RoundRecord
from allotd.engine.report.reasons import diagnose, find
from allotd.engine.search import Outcome
from allotd.engine.work.draft import Draft
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.codes import EvictReason
from allotd.state.work import Task, Work, demand


class Placer:
    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog, lifecycle: Lifecycle) -> None:
        self._pool, self._record = record.pool, record
        self._finder, self._backlog, self._lifecycle = finder, backlog, lifecycle
        self._spares = Spares(self._pool)
        self.drains = Drains(record, finder, backlog, lifecycle)

    def place(self) -> bool:
        """Returns whether all that could be placed has been."""
        self._draft = draft = Draft(self._pool)
        self._rearranger = Rearranger(self._record, self._backlog, self._finder, draft)
        while (settled := self._prepare()) and self._backlog.wake() and (settled := self._pass()):
            pass
        self._lifecycle.start(draft.tasks)
        if draft.deferred:
            self._backlog.note_changed()
        return settled

    def _prepare(self) -> bool:
        self._choose_spares()
        return self.drains.sweep(self._draft, self._choose_spares)

    def _choose_spares(self) -> None:
        if self._spares.choose():
            self._backlog.note_loosened()

    def _pass(self) -> bool:
        """Returns False if out of steps."""
        record, backlog = self._record, self._backlog
        record.steps += 1
        for work in backlog.in_turn():
            record.working_on = work.id
            self._place(work)
            if record.steps >= record.most_steps:
                return False
        return True

    def _place(self, work: Work) -> None:
        """Drafts the work, by any means; or else puts it to sleep with its reason."""
        pool, record = self._pool, self._record
        tasks, tried = pool.tasks_of(work), None
        ask = pool.ask(tasks)
        if work.reason is not None:  # new work paid as it was read
            record.steps += record.weigh(work) if isinstance(work, Task) else len(tasks)
        if quotas.allows(pool, work, tasks):
            tried = find(self._finder, work, tasks)
            record.steps += tried.steps - 1
        places = (tried and tried.places) or self._make_room(work, tasks, tried)
        if not places:
            reason, witness, steps = diagnose(self._finder, work, tried)
            record.steps += steps
            self._backlog.put_to_sleep(work, reason, witness)
            return
        self._draft.add(work, tasks, places)
        if pool.holds.claims:
            self._lifecycle.unhold(work.id)
        if work.displaced and pool.policy.spares:
            self._choose_spares()
        self._backlog.placed(work, ask)

    def _make_room(self, work: Work, tasks: list[Task], tried: Outcome | None) -> list[Place] | None:
        if tried and tried.proven and (places := self._rearranger.admit(tasks)):
            return places
        if self._may_preempt(work, demand(tasks)) and (
            plan := Preemption(self._record, self._finder, self._draft, work).plan()
        ):
            self._evict(plan, work)
            self._draft.pinned.update(tasks)
            return plan.places
        return None

    def _may_preempt(self, work: Work, amounts: dict[str, int]) -> bool:
        group = work.group
        if not (self._pool.groups.lenders and group.covered and lending(self._pool, work, amounts)):
            return False
        return not quotas.is_too_small(work, amounts)

    def _evict(self, plan: Eviction, by: Work) -> None:
        for victim in plan.victims:
            reason: EvictReason = "PREEMPTED" if victim.group is by.group else "RECLAIMED"
            for task in victim.tasks:
                self._lifecycle.evict(task, reason, by.id)
            self._lifecycle.requeue(victim.tasks, reason)
