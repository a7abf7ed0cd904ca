"""The order in which the proof has displaced tasks placed, and which losses displace each of them."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np
from msgspec import Struct

from allotd.analysis.capacity.census import Census, Cohort, copies, has_whole_seat, homes
from allotd.analysis.capacity.loss import OBEYED
from allotd.analysis.status import overcommitted
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import CPU, DEVICE, GPU, SPLIT, Ints
from allotd.messages.limits import AMOUNT
from allotd.state.rules import RuleKey, traits
from allotd.state.trial import Trial
from allotd.state.work import Job, Task

_LOOKS = 100_000_000  # bands times hosts and tasks; past that, like cohorts share a band
_FEWEST_BANDS = 64


class Band(Struct):
    """Cohorts that are proven together, as if each asked for the most that any does."""

    first: int  # it is the cohorts from here,
    end: int  # up to here
    ask: Ints
    host_set: int
    ruled: bool  # its cohorts have rules that can shut hosts


class BandOrder:
    """Exclusive work comes first, and then the work with least room."""

    def __init__(self, census: Census) -> None:
        self._census = census
        rules = (pair for cohort in census.cohorts for pair in cohort.rules())
        self.binding = {key for key, rule in rules if traits(rule).gathers and not rule.soft}  # the hard affinities
        self._overfull = set(overcommitted(census.pool))
        self._job_hosts: dict[Job, list[int]] = {}
        self.triggers = {cohort: self._triggers(cohort) for cohort in census.cohorts}
        self.host_sets = list(census.sure_sets)
        self.cohorts: list[Cohort] = []
        self.bands: list[Band] = []
        groups = [(group, np.max([cohort.ask for cohort in group], axis=0)) for group in self._groups()]
        for group, ask in sorted(groups, key=lambda pair: self._ease(pair[0][0], pair[1])):
            first = len(self.cohorts)
            self.cohorts += group
            self.bands.append(Band(first, len(self.cohorts), ask, group[0].host_set, self._is_ruled(group[0])))

    def _ease(self, cohort: Cohort, ask: Ints) -> tuple[bool, int]:
        exclusive = any(traits(key).excludes for key in cohort.keys)
        return not exclusive, int(copies(self._census.room, ask)[self.host_sets[cohort.host_set]].sum())

    def _is_ruled(self, cohort: Cohort) -> bool:
        """A member whose affinity is soft is kept to the domain too, or it would shut it to the others."""
        return any(not rule.soft or traits(rule).excludes or key in self.binding for key, rule in cohort.rules())

    def _groups(self) -> list[list[Cohort]]:
        """The cohorts of each band. Those with no rules are put with others of about their size, if there are many."""
        census = self._census
        ruled: dict[Hashable, list[Cohort]] = {}
        plain: dict[Hashable, list[Cohort]] = {}
        for cohort in self._bundled():
            if self._is_ruled(cohort):
                ruled.setdefault((cohort.tasks[0].shape.request, cohort.host_set), []).append(cohort)
            else:
                plain.setdefault((cohort.host_set, (cohort.ask > 0).tobytes()), []).append(cohort)
        most = max(_FEWEST_BANDS, _LOOKS // (10 * len(census.alive) + census.running))
        size = math.ceil(sum(map(len, plain.values())) / most)
        typical = census.typical_host()
        groups = list(ruled.values())
        for cohorts in plain.values():
            cohorts.sort(key=lambda cohort: (cohort.ask[CPU:] / typical).max())
            groups += (cohorts[start : start + size] for start in range(0, len(cohorts), size))
        return groups

    def _bundled(self) -> list[Cohort]:
        """Tasks that must share their host move as one large task."""
        members: dict[RuleKey, list[Cohort]] = {}
        for cohort in self._census.cohorts:
            for key in cohort.keys:
                if key in self.binding and key.level == "host":
                    members.setdefault(key, []).append(cohort)
        cohorts = dict.fromkeys(self._census.cohorts)
        for bound in members.values():
            slots = {slot for cohort in bound for slot in self.triggers[cohort]}
            are_simple = all(len(cohort.keys) == 1 and not cohort.ask[SPLIT] for cohort in bound)
            bundle = self._bundle(bound) if are_simple and len(slots) == 1 else None
            if bundle:
                for cohort in bound:
                    del cohorts[cohort]
                cohorts[bundle] = None
                self.triggers[bundle] = Counter(slots)
        return list(cohorts)

    def _bundle(self, bound: list[Cohort]) -> Cohort | None:
        """One task that asks for all that these do. None if that is more than any task may ask."""
        ask = sum(cohort.ask.astype(object) * len(cohort.tasks) for cohort in bound)
        assert isinstance(ask, np.ndarray)
        if ask[GPU] > DEVICE:  # shares may not add up, but each fits a whole GPU
            ask[GPU] = sum(-(-int(cohort.ask[GPU]) // DEVICE) * DEVICE * len(cohort.tasks) for cohort in bound)
        if ask.max() > AMOUNT:
            return None
        host_sets = {cohort.host_set for cohort in bound}
        if len(host_sets) > 1:
            self.host_sets.append(np.all([self.host_sets[host_set] for host_set in host_sets], axis=0))
            host_sets = {len(self.host_sets) - 1}
        return Cohort(bound[0].tasks[:1], ask.astype(np.int64), host_sets.pop(), ())

    def _triggers(self, cohort: Cohort) -> Counter[int]:
        """How many of its tasks need a new place when each host is lost."""
        if not self._census.jobs_restart:
            return homes(cohort.tasks)
        triggers = Counter[int]()
        move_with_job = Counter[Job]()  # the tasks that need a new place whichever of their job's hosts is lost
        may_return: dict[int, bool] = {}  # by slot
        for task in cohort.tasks:
            job = task.restarts_with
            if job and task.slot not in may_return:
                may_return[task.slot] = self._may_return(cohort, task)
            if job and not may_return[task.slot]:
                move_with_job[job] += 1
            else:
                triggers[task.slot] += 1
        for job, count in move_with_job.items():
            if job not in self._job_hosts:
                self._job_hosts[job] = list(homes(self._census.pool.running_tasks(job)))
            triggers.update(dict.fromkeys(self._job_hosts[job], count))
        return triggers

    def _may_return(self, cohort: Cohort, task: Task) -> bool:
        """Whether a task that restarts with its job may take its own seat again, whichever others are missing."""
        census = self._census
        slot = task.slot
        is_as_it_was = slot not in self._overfull and has_whole_seat(census.pool, task)
        if not (is_as_it_was and census.sure_sets[cohort.host_set][slot]):
            return False
        if any(traits(rule).balances and not rule.soft for rule in task.shape.rules):
            return False
        if not (task.shape.rules or census.pool.rules.exclusive):
            return True
        with Trial(census.pool) as trial:
            trial.lift([task])
            return bool(census.finder.bias(task, OBEYED)[slot] < BLOCKED)
