"""Turns an order of victims into a plan: lifts them until the newcomer fits, and puts back those that it can spare."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim import pruning
from allotd.engine.reclaim.entitlement import Entitlement
from allotd.engine.reclaim.victims import Eviction, Victim, levels_of, tasks_of
from allotd.engine.record import RoundRecord
from allotd.engine.search.find import find_within_quota
from allotd.engine.search.problem import EXACT_TASKS
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, Work

_LEAST_STEPS = 20_000
_STEPS_PER_TASK = 30
_STEPS_PER_RUNNING_TASK = 4
# Each victim that is put back may cost a search, so that is done only for so many of them.
_FEW_VICTIMS = 8
_FEW_VICTIMS_OF_A_SMALL_JOB = 64

VictimBatch = tuple[list[Victim], bool]  # victims to lift, and whether it is then worth looking for places


def in_growing_batches(victims: list[Victim]) -> Iterator[VictimBatch]:
    """The first few singly, and then ever more at once."""
    start = 0
    while start < len(victims):
        end = start + max(start // 2, 1)
        yield victims[start:end], True
        start = end


class Planner:
    """Makes plans for one newcomer, within one budget of steps. It leaves the pool as it was."""

    def __init__(
        self, record: RoundRecord, finder: Finder, work: Work, tasks: list[Task], entitlement: Entitlement, fences: int
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._work = work
        self._tasks = tasks
        self._entitlement = entitlement
        self._fences = fences
        budget = _LEAST_STEPS + _STEPS_PER_TASK * len(tasks) + _STEPS_PER_RUNNING_TASK * finder.pool.table.running
        self._last_step = record.steps + budget
        self.rules_apply = bool(self._pool.rules.exclusive) or any(task.shape.rules for task in tasks)
        self.met_a_guarantee = False  # which forbade some victim or plan, so that other victims might do
        self._is_inconclusive = False  # the last search for places found none, but did not prove that there are none

    def is_out_of_steps(self) -> bool:
        return self._record.steps > self._last_step

    def has_given_up(self) -> bool:
        """Whether the last plan that failed might have been found with more effort."""
        return self._is_inconclusive or self.is_out_of_steps()

    def plan(self, batches: Iterable[VictimBatch], *, skip_protected: bool = True) -> Eviction | None:
        """Lifts batch after batch until the newcomer fits. Returns the plan, if the newcomer has the right to it.

        Without `skip_protected`, the victims' guarantees are checked only once the needless victims are back.
        """
        with Trial(self._pool) as trial:
            plan = self._lift_until_it_fits(trial, batches, skip_protected)
            if plan is None:
                return None
            plan = self._pruned(trial, plan)
            if plan.victims and self._entitlement.permits(trial, plan.victims, plan.places):
                return plan
        self.met_a_guarantee = True
        return None

    def _lift_until_it_fits(
        self, trial: Trial, batches: Iterable[VictimBatch], skip_protected: bool
    ) -> Eviction | None:
        lifted: list[Victim] = []
        lifted_at_last_look = 0
        for victims, is_worth_a_look in batches:
            if self.is_out_of_steps():
                return None
            lifted += self._lift(trial, victims, skip_protected)
            if is_worth_a_look and len(lifted) > lifted_at_last_look:
                lifted_at_last_look = len(lifted)
                places = self._find_places(lifted)
                if places:
                    return Eviction(lifted, places)
        return None

    def _lift(self, trial: Trial, victims: list[Victim], skip_protected: bool) -> list[Victim]:
        """Lifts a batch of victims, but with `skip_protected` not those that a guarantee protects.

        Returns those that it lifted, by level and then by size, since the last is the first to be put back. Victims
        that are alike in both keep their order in the batch.
        """
        lifted = []
        unchecked = []
        for victim in sorted(dict.fromkeys(victims), key=attrgetter("size")):
            if victim.is_lifted:
                continue
            if not (skip_protected and victim.group.guarded):
                unchecked.append(victim)
            elif self._entitlement.may_take(victim):
                trial.lift(victim.tasks)  # at once, since it bears on whether the next may be taken
            else:
                self.met_a_guarantee = True
                continue
            lifted.append(victim)
            self._record.spend(steps.LIFT, len(victim.tasks))
        trial.lift(tasks_of(unchecked))
        if len(lifted) > 1:
            lifted.sort(key=levels_of(lifted).__getitem__)
        return lifted

    def _find_places(self, lifted: list[Victim]) -> list[Place] | None:
        if not self._entitlement.is_within_guarantee(lifted):
            return None
        self._record.spend(steps.LOOK_AFTER_LIFTING)
        found = find_within_quota(self._finder, self._work, self._tasks, self._fences)
        self._is_inconclusive = found is not None and not (found.places or found.proven)
        if found is None:
            return None
        self._record.spend(steps.SEARCH, found.steps)
        return found.places

    def _pruned(self, trial: Trial, plan: Eviction) -> Eviction:
        """The plan without the victims that it can spare, which are put back."""
        if len(plan.victims) == 1:
            return plan
        if len(plan.victims) > _FEW_VICTIMS:
            self._record.spend(steps.LIFT, len(self._tasks) + len(plan.victims))
            plan = pruning.keeping_places(self._pool, trial, plan, self._tasks, self._entitlement)
        is_small_job = len(self._tasks) <= EXACT_TASKS
        if len(plan.victims) > (_FEW_VICTIMS_OF_A_SMALL_JOB if is_small_job else _FEW_VICTIMS):
            return plan
        while True:
            pruned = pruning.by_searching(trial, plan, self._find_places)
            # Under a rule, putting one victim back may make another needless.
            if pruned is plan or not self.rules_apply:
                return pruned
            plan = pruned
