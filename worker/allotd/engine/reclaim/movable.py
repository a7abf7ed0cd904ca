"""The two kinds of task that may be moved to make room: the round's draft, and running tasks that are preemptible."""

from typing import Protocol

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import Ints, add_rows, stacked
from allotd.state.pool import Pool
from allotd.state.rules import traits
from allotd.state.shapes import ONE
from allotd.state.work import Task

MOST_AT_ONCE = 32  # tasks from many hosts, or from the draft, that one search is given


class Movable(Protocol):
    moving_evicts: bool

    def at_most(self) -> int:
        """A bound on how many tasks there are."""

    def all(self) -> list[Task]: ...

    def on(self, slots: list[int]) -> list[Task]: ...

    def loads(self) -> tuple[Ints, Ints]:
        """The slots that may have some, and a row for each with the most that moving them could free."""


class DraftedTasks:
    """Moving these costs nothing, since nobody has seen their places yet."""

    moving_evicts = False

    def __init__(self, pool: Pool, draft: Draft) -> None:
        self._room = pool.room
        self._draft = draft
        self._by_slot: dict[int, list[Task]] = {}  # those that may move while others stay
        self._loads = np.zeros_like(pool.room.rows)  # what they take, by slot
        self._seen = 0  # of the draft's tasks

    def at_most(self) -> int:
        return len(self._draft.tasks)

    def all(self) -> list[Task]:
        pinned = self._draft.pinned
        tasks = [task for task in self._draft.tasks if task not in pinned]
        if any(map(_depends_on_order, pinned)):
            return [task for task in tasks if not _depends_on_order(task)]
        return tasks

    def on(self, slots: list[int]) -> list[Task]:
        self._follow_draft()
        return [task for slot in slots for task in self._by_slot.get(slot, ())][:MOST_AT_ONCE]

    def loads(self) -> tuple[Ints, Ints]:
        self._follow_draft()
        slots = np.array([slot for slot, tasks in self._by_slot.items() if tasks], np.int64)
        return slots, self._loads[slots]

    def will_move(self, task: Task, slot: int) -> None:
        """Notes that a task is about to go to this slot. Call it while the task is still on its old one."""
        self._follow_draft()
        if task in self._by_slot.get(task.slot, ()):
            self._by_slot[task.slot].remove(task)
            self._by_slot.setdefault(slot, []).append(task)
            self._loads[task.slot] -= self._room.ask(task.shape)
            self._loads[slot] += self._room.ask(task.shape)

    def _follow_draft(self) -> None:
        """Takes in the tasks that have been drafted since the last call."""
        added = [task for task in self._draft.tasks[self._seen :] if self._may_move_alone(task)]
        self._seen = len(self._draft.tasks)
        if not added:
            return
        slots = [task.slot for task in added]
        for task, slot in zip(added, slots, strict=True):
            self._by_slot.setdefault(slot, []).append(task)
        add_rows(self._loads, np.array(slots), stacked([self._room.ask(task.shape) for task in added]))

    def _may_move_alone(self, task: Task) -> bool:
        if task in self._draft.pinned or task.terms.strategy == "cheapest":
            return False
        return not (task.shape.rules and _depends_on_order(task))


class PreemptibleTasks:
    """Single tasks of any group. Each that moves is evicted, and starts again at once."""

    moving_evicts = True

    def __init__(self, finder: Finder) -> None:
        self._pool = finder.pool
        self._finder = finder

    def at_most(self) -> int:
        return self._pool.groups.root.lent["tasks"] // ONE

    def all(self) -> list[Task]:
        slots, _ = self.loads()
        return self.on(slots.tolist())

    def on(self, slots: list[int]) -> list[Task]:
        tasks = [task for slot in slots for task in self._pool.tasks_on(slot) if self._may_move(task)]
        return sorted(tasks, key=lambda task: task.started)

    def loads(self) -> tuple[Ints, Ints]:
        lent = self._pool.room.lent
        slots = np.flatnonzero(lent.any(axis=1))
        return slots, lent[slots]

    def _may_move(self, task: Task) -> bool:
        """Whether it is a single preemptible task that its attempts, its quota and its filter would let start again."""
        is_lifted = task.slot < 0
        if not task.terms.preemptible or task.job or task.on_last_attempt or is_lifted or _depends_on_order(task):
            return False
        group = task.group
        if not group.covered or any(node.used[key] > most for node, key, most in group.ceilings):
            return False
        return bool(self._finder.filter(task).usable[task.slot])


def _depends_on_order(task: Task) -> bool:
    """Whether it is under a rule, such as `balance`, by which moving one member can make another's place wrong."""
    return any(traits(rule).order_matters for rule in task.shape.rules)
