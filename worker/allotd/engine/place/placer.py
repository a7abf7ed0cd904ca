"""Gives waiting work its turns, in passes, until a pass changes nothing or the round's steps run out."""

from allotd.engine.fit import quotas
from allotd.engine.fit.finder import Finder
from allotd.engine.fit.spares import Spares
from allotd.engine.place.bulk import Bulk
from allotd.engine.place.drains import Drains
from allotd.engine.place.rearranging import Rearranger
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.news import News
from allotd.engine.queue.turns import Turns
from allotd.engine.reclaim.preemption import Plan, Preemption
from allotd.engine.reclaim.victims import lending
from allotd.engine.record import STEPS, RoundRecord
from allotd.engine.report.reasons import diagnose, find
from allotd.engine.work.draft import Draft
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.rows import FENCES, SPARE
from allotd.messages.codes import EvictReason
from allotd.state.work import Task, Work, demand


class Placer:
    def __init__(self, ledger: RoundRecord, news: News, finder: Finder, backlog: Backlog, lifecycle: Lifecycle) -> None:
        self._pool, self._ledger, self._news = ledger.pool, ledger, news
        self._finder, self._backlog, self._lifecycle = finder, backlog, lifecycle
        self._spares = Spares(self._pool, news)
        self.drains = Drains(ledger, news, finder, lifecycle, self._spares)

    def place(self) -> bool:
        """Returns whether all that could be placed has been."""
        backlog, draft = self._backlog, Draft(self._pool, self._news)
        turns, rearranger = Turns(self._pool), Rearranger(self._ledger, self._news, self._finder, draft)
        bulk = Bulk(self._ledger, self._news, self._finder, backlog, draft)
        while True:
            self._spares.choose()
            settled = self.drains.sweep(draft)
            backlog.wake()
            if not (settled and backlog.active):
                break
            turns.line_up(backlog.active)
            self._ledger.steps += min(len(backlog.active) // 4, STEPS // 2)  # some must be left for the turns
            if not (settled := self._pass(turns, draft, rearranger, bulk)):
                break
        if settled:
            backlog.rest()
        else:
            backlog.park_the_rest()
        self._lifecycle.start(draft.tasks)
        if draft.deferred or (self._pool.groups.lenders and self._has_new_victims(draft)):
            self._news.changed += 1
        return settled

    def _has_new_victims(self, draft: Draft) -> bool:
        """Work can be evicted only once it has started, so what waits has not yet been tried against this."""
        started = {(task.group.path, task.terms.priority) for task in draft.tasks if task.terms.preemptible}
        if self._pool.groups.guarantors:
            return bool(started)
        queues = self._backlog.queues
        return any(path in queues and queues[path].outranks(priority) for path, priority in started)

    def _pass(self, turns: Turns, draft: Draft, rearranger: Rearranger, bulk: Bulk) -> bool:
        """Ends early when room grows, so that it goes to whoever is first. Returns False if out of steps."""
        pool, ledger, news, backlog, finder = self._pool, self._ledger, self._news, self._backlog, self._finder
        parked, plain = backlog.parked, not (pool.holds.claims or pool.policy.spares)
        best, allows = finder.best, quotas.allows
        while news.loosened <= news.seen and (leaf := turns.first()):
            if ledger.steps >= STEPS:
                return False
            if plain and bulk.pause <= 0:
                bulk.place(turns)
                continue
            bulk.pause -= 1
            queue = leaf.queue
            assert queue is not None
            work = queue.pop()
            if work is None:
                backlog.retire(queue)
                turns.drop(leaf)
                continue
            if not backlog.is_waiting(work):
                continue
            ledger.working_on = work.id
            if line := parked.get(work.id):
                if line.head is not work:
                    continue
                ledger.steps += ledger.weigh(work) if isinstance(work, Task) else len(work.gang)
            elif queue.lines and backlog.joins_a_line(work, queue):
                continue

            # What `_place` would do first, for the commonest case, without its calls.
            if plain and type(work) is Task and allows(pool, work, work.shape.amounts) and (slot := best(work)) >= 0:
                pool.occupy(work, slot, finder.seat(work, slot) if work.shape.has_seat else None)
                draft.tasks.append(work)
                news.changed += 1
                news.charged.add(work.group)
            elif not self._place(work, draft, rearranger):
                continue
            if line:
                backlog.advance(work)
                self._lifecycle.unhold(work.id)
            turns.served(leaf)
        return True

    def _place(self, work: Work, draft: Draft, rearranger: Rearranger) -> bool:
        """Drafts the work, by any means; or else puts it to sleep with its reason."""
        pool, ledger = self._pool, self._ledger
        tasks = pool.tasks_of(work)
        amounts, tried, places = demand(tasks), None, None
        if quotas.allows(pool, work, amounts):
            tried = find(self._finder, work, tasks)
            ledger.steps += tried.steps - 1
            places = tried.places or (rearranger.admit(tasks) if tried.proven else None)
        if places:
            draft.add(tasks, places)
        elif self._may_preempt(work, amounts) and (plan := Preemption(ledger, self._finder, draft, work).plan()):
            self._evict(plan, work)
            draft.add(tasks, places := plan.places, pinned=True)
        else:
            reason, witness, steps = diagnose(self._finder, work, tried)
            ledger.steps += steps
            self._backlog.put_to_sleep(self._backlog.park(work), reason, witness)
            return False
        if pool.policy.spares and any(pool.room.rows[slot, FENCES] & SPARE for slot, _ in places):
            self._news.loosen()  # another host may be the spare now
        return True

    def _may_preempt(self, work: Work, amounts: dict[str, int]) -> bool:
        group = work.group
        if not (self._pool.groups.lenders and group.covered and lending(self._pool, work, amounts)):
            return False
        return all(amounts.get(resource, 0) <= limit for _, resource, limit in group.ceilings)

    def _evict(self, plan: Plan, by: Work) -> None:
        for victim in plan.victims:
            reason: EvictReason = "PREEMPTED" if victim.group is by.group else "RECLAIMED"
            for task in victim.tasks:
                self._lifecycle.evict(task, reason, by.id)
            self._lifecycle.requeue(victim.tasks[0].job, victim.tasks, reason)
