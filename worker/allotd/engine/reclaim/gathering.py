"""Gathers scattered room for work within its guarantee, by moving preemptible single tasks of any group."""

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.reclaim.victims import Eviction
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import search
from allotd.kernels.rows import CPU, RANK
from allotd.state.rules import traits
from allotd.state.shapes import ONE
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, one_of_each

_ALL_AT_ONCE = 16  # up to so many tasks in all are simply placed again together
_MOST_TRIES = 16
_SEARCH_STEPS = 1_000


def gather(record: RoundRecord, finder: Finder, work: Work, tasks: list[Task], fences: int) -> Eviction | None:
    pool, room = finder.pool, finder.pool.room
    free = room.rows[pool.hosts.usable, CPU:].clip(0).sum(axis=0)
    record.spend(steps.JUDGE_HOSTS, len(pool.hosts.by_id))
    if (pool.ask(tasks)[CPU:] > free).any() or not quotas.allows(finder.reserved, work, tasks, fences):
        return None
    slots = _promising(finder, tasks)
    size = 2 * len(tasks) - 1
    tries = [slots[start : start + size] for start in range(0, min(len(slots), size * _MOST_TRIES), size)]
    if pool.groups.root.lent["tasks"] // ONE + len(tasks) <= _ALL_AT_ONCE:
        tries.append(np.flatnonzero(room.lent.any(axis=1)).tolist())
    for some in tries:
        movable = [task for slot in some for task in pool.tasks_on(slot) if _may_move(finder, task)]
        if movable and (plan := _place_again(record, finder, tasks, sorted(movable, key=lambda t: t.started), fences)):
            return plan
    return None


def _promising(finder: Finder, tasks: list[Task]) -> list[int]:
    """The hosts that would take one of the tasks but for preemptible work, those that lack least first."""
    room, lacking = finder.pool.room, np.full(finder.pool.hosts.slots, np.inf)
    for task in one_of_each(tasks):
        ask = room.ask(task.shape)[CPU:]
        could = finder.filter(task).usable & ((room.rows[:, CPU:] + room.lent[:, CPU:]).clip(0) >= ask).all(axis=1)
        own = ((ask - room.rows[:, CPU:].clip(0)) / ask.clip(1)).max(axis=1).clip(0)
        lacking = np.minimum(lacking, np.where(could & room.lent.any(axis=1), own, np.inf))
    slots = np.flatnonzero(lacking < np.inf)
    promising: list[int] = slots[np.lexsort((room.rows[slots, RANK], lacking[slots]))].tolist()
    return promising


def _may_move(finder: Finder, task: Task) -> bool:
    if not task.terms.preemptible or task.job or task.on_last_attempt or task.slot < 0:
        return False
    is_over_quota = not task.group.covered or any(node.used[key] > most for node, key, most in task.group.ceilings)
    is_fixed = any(traits(rule).order_matters for rule in task.shape.rules)
    return not (is_over_quota or is_fixed) and bool(finder.filter(task).usable[task.slot])


def _place_again(
    record: RoundRecord, finder: Finder, tasks: list[Task], movable: list[Task], fences: int
) -> Eviction | None:
    with Trial(finder.pool) as trial:
        trial.lift(movable)

        def placed(moving: list[Task]) -> list[Place] | None:
            homes = {task.id: trial.origins[task][0] for task in moving}
            found = search(finder, [*tasks, *moving], fences, homes=homes, steps=_SEARCH_STEPS + 4 * len(moving))
            record.spend(steps.SEARCH, found.steps)
            record.spend(steps.LIFT, len(moving))
            return found.places

        if not (places := placed(movable)):
            return None
        moves = {
            task: place
            for task, place in zip(movable, places[len(tasks) :], strict=True)
            if place != trial.origins[task]
        }
        trial.put_back([task for task in movable if task not in moves])
        for task in list(moves) if len(moves) <= _ALL_AT_ONCE else ():
            others = [other for other in moves if other is not task]
            trial.put_back([task])
            if fewer := placed(others):
                places, moves = fewer, dict(zip(others, fewer[len(tasks) :], strict=True))
            else:
                trial.lift([task])
        return Eviction(
            [], places[: len(tasks)], {task: place for task, place in moves.items() if place != trial.origins[task]}
        )
