"""The running work that a newcomer may evict, that which loses least first."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from allotd.engine.fit import quotas
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Job, Task, Work, demand

Sources = list[tuple[Group, int]]  # groups, each with a priority


class Victim(NamedTuple):
    """A task, or all that runs of a job."""

    loss: tuple[bool, int, int]  # borrowers before the newcomer's own group; lowest priority; latest start
    tasks: list[Task]
    amounts: dict[str, int]

    @property
    def group(self) -> Group:
        return self.tasks[0].group


def lending(pool: Pool, work: Work, amounts: dict[str, int]) -> Sources:
    """The groups and priorities that have running work which this work could evict."""
    taker = work.group
    found = [(taker, priority) for priority in taker.preemptible if priority < work.terms.priority]
    if taker.guarded and (owner := quotas.within_guarantee(taker, amounts)):
        for group in pool.groups.lenders.values():
            if owner not in group.lineage:
                found += [(group, priority) for priority in group.preemptible]
    return found


def victims(pool: Pool, taker: Group, sources: Sources) -> Iterator[Victim]:
    def latest_first(group: Group, priority: int) -> Iterator[tuple[tuple[bool, int, int], Task]]:
        for id in reversed(group.preemptible[priority]):
            yield (group is taker, priority, -pool.tasks[id].started), pool.tasks[id]

    jobs: set[Job] = set()
    for loss, task in heapq.merge(*(latest_first(*source) for source in sources)):
        if task.job is None:
            yield Victim(loss, [task], task.shape.amounts)
        elif task.job not in jobs:
            jobs.add(task.job)
            tasks = pool.running_tasks(task.job)
            yield Victim(loss, tasks, demand(tasks))
