"""Lists the victims that one newcomer might evict: those on a host, those under a quota or a rule, or all of them."""

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.reclaim.costs import Shares, VictimCosts
from allotd.engine.reclaim.host_queue import HostQueue
from allotd.engine.reclaim.task_rows import TaskRows, TaskSet
from allotd.engine.reclaim.victims import Victim, seniority_of
from allotd.engine.record import RoundRecord
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import PLENTY, Ints, add_rows
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.rules import rules_of
from allotd.state.work import DRAFTED, Job, Task, Work, count_shapes


class Candidates:
    """Lists leave out the victims that are lifted. A task or job is the same `Victim` in every list."""

    def __init__(
        self, record: RoundRecord, finder: Finder, draft: Draft, shares: Shares, work: Work, tasks: TaskSet
    ) -> None:
        self._pool = record.pool
        self._record = record
        self._finder = finder
        self._draft = draft
        self._shares = shares
        self._work = work
        self._tasks = tasks
        self._victims: dict[Work, Victim | None] = {}

    def on_host(self, slot: int) -> list[Victim]:
        """The victims on one host, in the order in which they started."""
        running = self._pool.tasks_on(slot)
        self._record.spend(steps.VICTIMS_ON_HOST, len(running))
        return self._as_victims(self._tasks.among(running))

    def in_order(self, most_tasks: int = PLENTY) -> list[Victim]:
        """Those on all hosts, the first to go first."""
        return self._first_in_order(self._tasks.rows.not_evicted(), most_tasks)

    def under_quota(self, owner: Group, keys: list[str], most_tasks: int) -> list[Victim]:
        """Those in a group or its subgroups that use the resource of any of these keys, the first to go first."""
        rows = self._tasks.rows.not_evicted()
        rows = rows.where(rows.is_under(owner))
        columns = [self._pool.groups.accounts.column(resource_of(key)) for key in keys]
        uses_some = rows.asks()[:, [column for column in columns if column is not None]].any(axis=1)
        return self._first_in_order(rows.where(np.flatnonzero(uses_some)), most_tasks)

    def under_rules_of(self, task: Task, most_tasks: int) -> list[Victim]:
        """Those that share a hard rule with the task at a level above hosts, the first to go first."""
        keys = {key for key, rule in rules_of(task).items() if not rule.soft and rule.level != "host"}
        if not keys:
            return []
        rows = self._tasks.rows.not_evicted()
        rule_sets, first_of_each = np.unique(rows.rule_sets(), return_index=True)
        shares_a_rule = [not keys.isdisjoint(rules_of(example)) for example in rows.where(first_of_each).tasks()]
        members = rows.where(np.isin(rows.rule_sets(), rule_sets[np.flatnonzero(shares_a_rule)]))
        return self._first_in_order(members, most_tasks)

    def free_without_them(self) -> Ints:
        """What each host would have free if they all left."""
        rows = self._tasks.rows.not_evicted()
        self._record.spend(steps.ADD_UP_VICTIMS, len(rows))
        free = self._pool.room.rows.copy()
        add_rows(free, rows.slot, rows.asks())
        return free

    def queue_hosts(self, hosts: Mask, free: Ints, ask: Ints, costs: VictimCosts) -> HostQueue:
        """Those of these hosts on which evictions could add enough to `free` for the ask."""
        self._record.spend(steps.QUEUE_HOSTS, self._pool.table.running + 5 * len(self._pool.hosts.by_id))
        rows = self._tasks.rows
        rows = rows.where(hosts[rows.slot]).not_evicted()
        candidates = rows.for_kernels(costs.likely_to_wait(rows))
        return HostQueue(self._pool, self._shares, self._work.group, candidates, free, ask)

    def _first_in_order(self, rows: TaskRows, most_tasks: int) -> list[Victim]:
        """The victims of the first so many tasks. Other groups go first, then low priorities, then small jobs."""
        accounts = rows.accounts()
        is_own = accounts == self._work.group.leaf
        above_lowest_priority = rows.priorities() - self._pool.groups.accounts.table.lowest_priority[accounts]
        keys = (is_own, above_lowest_priority, rows.job_sizes(), -self._shares.excess[accounts], *rows.seniorities())
        first = np.lexsort(keys[::-1])[:most_tasks]
        self._record.spend(steps.ORDER_VICTIMS, self._pool.table.running)
        self._record.spend(steps.LIST_VICTIMS, len(first))
        return self._as_victims(rows.where(first).tasks())

    def _as_victims(self, tasks: list[Task]) -> list[Victim]:
        """The victims that these tasks belong to, each once. Tasks that are lifted are left out."""
        known = self._victims
        victims = []
        for work in dict.fromkeys([task.job or task for task in tasks if task.slot >= 0]):
            if work not in known:
                known[work] = self._task_as_victim(work) if isinstance(work, Task) else self._job_as_victim(work)
            victim = known[work]
            if victim is not None:
                victims.append(victim)
        return victims

    def _task_as_victim(self, task: Task) -> Victim:
        is_own = task.group is self._work.group
        size = self._shares.size_of(task.shape)
        return Victim([task], task.group, task.terms.priority, is_own, size, seniority_of(task))

    def _job_as_victim(self, job: Job) -> Victim | None:
        """None if the job cannot be evicted now."""
        if any(self._pool.tasks[id].state == DRAFTED for id in job.members):
            self._draft.deferred = True  # it can be, once all its tasks have started
            return None
        newcomers_job = self._work.job if isinstance(self._work, Task) else self._work
        if job is newcomers_job:
            return None
        tasks = self._pool.running_tasks(job)
        is_own = job.group is self._work.group
        size = sum(count * self._shares.size_of(shape) for shape, count in count_shapes(tasks).items())
        return Victim(tasks, job.group, job.terms.priority, is_own, size, max(map(seniority_of, tasks)))
