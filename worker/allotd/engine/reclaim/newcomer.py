"""One newcomer, and the choices of victims that are made alike for a single task and for a gang."""

import numpy as np
from msgspec import Struct

from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.candidates import Candidates
from allotd.engine.reclaim.costs import Shares, VictimCosts
from allotd.engine.reclaim.entitlement import Entitlement
from allotd.engine.reclaim.planner import Planner
from allotd.engine.reclaim.selection import Option, select_victims
from allotd.engine.reclaim.victims import Victim
from allotd.engine.reserve.enforce.guarantees import guarantee_for, is_labelled
from allotd.kernels.rows import FENCES, SPARE, Ints
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.work import Task, Work

_MOST_UNDER_A_QUOTA = 256  # candidate tasks
_MORE_FOR_EACH_TASK = 8  # of the newcomer
_MOST_UNDER_RULES = 64  # candidate tasks


class Newcomer(Struct, gc=False):
    pool: Pool
    finder: Finder
    work: Work
    tasks: list[Task]
    entitlement: Entitlement
    candidates: Candidates
    shares: Shares
    costs: VictimCosts
    planner: Planner
    _rule_members: list[Victim] | None = None

    def hosts_open_to(self, task: Task) -> Mask:
        """The hosts on which it is worth evicting for one of its tasks."""
        pool = self.pool
        is_open = self.finder.filter(task).usable
        if pool.may_keep_hosts_spare and not task.displaced:
            is_open &= pool.room.rows[:, FENCES] & SPARE == 0
        guarantee = self.entitlement.guarantee
        # A guarantee on a label gives it no right on other hosts, so only victims of its own group could help there.
        # The tasks of a gang may find free room there.
        has_no_use_for_others = len(self.tasks) == 1 and not self.work.group.preemptible
        if guarantee and all(map(is_labelled, guarantee.keys)) and has_no_use_for_others:
            is_open &= np.logical_or.reduce([pool.labelled.hosts(key) for key in guarantee.keys])
        return is_open

    def rule_members(self) -> list[Victim]:
        """The victims that a rule could put in its first task's way from another host. They are listed only once."""
        if self._rule_members is None:
            self._rule_members = self.candidates.under_rules_of(self.tasks[0], _MOST_UNDER_RULES)
        return self._rule_members

    def select_on_host(self, slot: int, victims: list[Victim], ask: Ints, copies: int) -> list[Victim] | None:
        """Those of a host's victims that make room there for so many copies of an ask; None if they cannot."""
        room = self.pool.room
        asked = ask.tolist()
        free = room.rows[slot].tolist()
        short_columns = [at for at in self.shares.columns if asked[at] and asked[at] * copies > free[at]]
        if not short_columns:
            return []
        freed_by_shape: dict[Shape, list[int]] = {}
        options: list[Option] = []
        for victim in filter(self.entitlement.may_take, victims):
            if len(victim.tasks) > 1:
                on_this_host = [task for task in victim.tasks if task.slot == slot]
                options.append((victim, self.pool.ask(on_this_host)[short_columns].tolist()))
                continue
            shape = victim.tasks[0].shape
            if shape not in freed_by_shape:
                freed_by_shape[shape] = list(map(room.ask(shape).item, short_columns))
            options.append((victim, freed_by_shape[shape]))
        lacking = [asked[at] * copies - free[at] for at in short_columns]
        return select_victims(options, lacking, self.costs)

    def select_for_quotas(self) -> list[Victim]:
        """For each quota that it would be over: the victims that bring it under, and then others that would help."""
        victims: list[Victim] = []
        for owner, excess in self._over_quotas().items():
            most_tasks = _MOST_UNDER_A_QUOTA + _MORE_FOR_EACH_TASK * len(self.tasks)
            options: list[Option] = []
            for victim in self.candidates.under_quota(owner, list(excess), most_tasks):
                freed = [sum(self.pool.charges(task).get(key, 0) for task in victim.tasks) for key in excess]
                options.append((victim, freed))
            victims += select_victims(options, list(excess.values()), self.costs) or []
            victims += [victim for victim, freed in options if any(freed)]
        return victims

    def _over_quotas(self) -> dict[Group, dict[str, int]]:
        """By how much it would be over each ceiling, and over a guarantee that it is within only by preempting."""
        group = self.work.group
        amounts = self.entitlement.amounts
        guarantee = self.entitlement.guarantee
        limits = [] if self.work.running else list(group.ceilings)  # a move needs no more quota
        if guarantee and group.preemptible and guarantee_for(group, amounts) != guarantee:
            limits += [(guarantee.owner, key, guarantee.owner.guaranteed[key]) for key in guarantee.keys]
        over: dict[Group, dict[str, int]] = {}
        for owner, key, most in limits:
            if key in amounts and owner.used[key] + amounts[key] > most:
                over.setdefault(owner, {})[key] = owner.used[key] + amounts[key] - most
        return over
