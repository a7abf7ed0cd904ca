"""Moves the round's own placements about to admit work that found no room."""

from collections.abc import Hashable

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.finder import Finder, Place
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import likeness
from allotd.engine.record import RoundRecord
from allotd.engine.search import search
from allotd.engine.work.draft import Draft
from allotd.kernels.rows import ALL_FENCES, CPU, RANK, Ints, add_rows, stacked
from allotd.state.trial import Trial
from allotd.state.work import Task, one_of_each

_ALL_AT_ONCE = 12  # up to so many tasks in all are simply placed again together
_SEARCH_STEPS = 300
_HOSTS_TRIED = 4
_MOST_MOVED = 32
_MOST_FAILURES = 8  # in a round: a full pool would otherwise spend every round here
_MOST_LOOKS = 64


class Rearranger:
    """Good for one round."""

    def __init__(self, record: RoundRecord, backlog: Backlog, finder: Finder, draft: Draft) -> None:
        self._pool, self._record, self._backlog = record.pool, record, backlog
        self._finder, self._draft = finder, draft
        self._movable: dict[int, list[Task]] = {}  # by slot
        self._amounts: Ints | None = None  # what they take on each host
        self._indexed = 0
        self._failures = self._looks = 0
        self._hopeless: set[Hashable] = set()

    def admit(self, tasks: list[Task]) -> list[Place] | None:
        """Places for these tasks, the draft having been moved to make room; or None, and nothing has moved."""
        draft = self._draft
        if len(draft.tasks) == len(draft.pinned) or self._failures >= _MOST_FAILURES:
            return None
        if any(self._finder.witness(task) < 0 for task in one_of_each(tasks)):
            return None
        if len(draft.tasks) + len(tasks) <= _ALL_AT_ONCE:
            if not self._pool.room.has_in_all(self._pool.ask(tasks)):
                return None
            movable = [task for task in draft.tasks if task not in draft.pinned]
            if any(map(_is_balanced, draft.pinned)):
                movable = [task for task in movable if not _is_balanced(task)]
            places = self._shuffle(movable, tasks)
        elif self._looks < _MOST_LOOKS and (slots := self._promising(tasks)):
            places = self._clear_a_host(slots, tasks) if len(tasks) == 1 else self._shuffle(self._on(slots), tasks)
        else:
            return None
        self._failures += places is None
        return places

    def _shuffle(self, movable: list[Task], tasks: list[Task]) -> list[Place] | None:
        self._index()
        with Trial(self._pool) as trial:
            trial.lift(movable)
            homes = {task.id: slot for task, (slot, _) in trial.origins.items()}
            found = search(self._finder, [*tasks, *movable], ALL_FENCES, homes=homes, steps=_SEARCH_STEPS)
            self._record.spend(steps.SEARCH, found.steps)
            if found.places is None:
                return None
            self._move(trial, dict(zip(movable, found.places[len(tasks) :], strict=True)))
        return found.places[: len(tasks)]

    def _clear_a_host(self, slots: list[int], tasks: list[Task]) -> list[Place] | None:
        """Give one task a host, and find other places for the draft's tasks that were there."""
        pool, finder = self._pool, self._finder
        for slot in slots[:_HOSTS_TRIED]:
            movable = sorted(self._on([slot]), key=lambda task: task.shape.request.resources, reverse=True)
            with Trial(pool) as trial:
                trial.lift(movable)
                places: dict[Task, Place] = {}
                for task in (*tasks, *movable):
                    self._record.spend_on_tries([task])
                    if (best := finder.best(task)) < 0:
                        break
                    places[task] = best, finder.seat(task, best)
                    pool.occupy([task], [places[task]])
                for task in places:
                    pool.vacate([task])
                if len(places) > len(movable):
                    place = places.pop(tasks[0])
                    self._move(trial, places)
                    return [place]
        return None

    def _move(self, trial: Trial, places: dict[Task, Place]) -> None:
        for task, place in places.items():
            if task in self._movable.get(slot := trial.origins[task][0], ()):
                self._list(task, slot, -1)
                self._list(task, place[0], 1)
            self._backlog.note_room(slot)
            trial.origins[task] = place

    def _promising(self, tasks: list[Task]) -> list[int]:
        """The hosts on which one of these tasks would have room but for the draft."""
        kinds, room = one_of_each(tasks), self._pool.room
        key = tuple(likeness(self._pool, task) for task in kinds)
        if key in self._hopeless:
            return []
        amounts = self._index()
        slots = np.fromiter(self._movable, np.int64)
        free = room.rows[slots, CPU:]
        wanted = np.zeros(len(slots), np.bool_)
        for task in kinds[:_MOST_MOVED]:
            ask = room.ask(task.shape)[CPU:]
            would_fit = ((free + amounts[slots] >= ask) | (ask == 0)).all(axis=1)
            wanted |= would_fit & self._finder.filter(task).usable[slots]
        self._record.spend(steps.FIND_HOSTS_TO_CLEAR, len(slots), times=len(kinds[:_MOST_MOVED]))
        if not wanted.any():
            self._looks += 1
            self._hopeless.add(key)
        slots = slots[wanted]
        # The draft's smallest loads are the easiest to put elsewhere.
        found: list[int] = slots[np.lexsort((room.rows[slots, RANK], amounts[slots, 0]))[:_MOST_MOVED]].tolist()
        return found

    def _on(self, slots: list[int]) -> list[Task]:
        return [task for slot in slots for task in self._movable.get(slot, ())][:_MOST_MOVED]

    def _index(self) -> Ints:
        room, draft = self._pool.room, self._draft
        if self._amounts is None:
            self._amounts = np.zeros_like(room.rows)
        added = [
            task
            for task in draft.tasks[self._indexed :]
            if not (
                task in draft.pinned or (task.shape.rules and _is_balanced(task)) or task.terms.strategy == "cheapest"
            )
        ]
        for task in added:
            self._movable.setdefault(task.slot, []).append(task)
        if added:
            slots = np.array([task.slot for task in added])
            add_rows(self._amounts, slots, stacked([room.ask(task.shape) for task in added]))
        self._indexed = len(draft.tasks)
        return self._amounts[:, CPU:]

    def _list(self, task: Task, slot: int, sign: int) -> None:
        assert self._amounts is not None
        self._amounts[slot] += sign * self._pool.room.ask(task.shape)
        if sign > 0:
            self._movable.setdefault(slot, []).append(task)
        else:
            self._movable[slot].remove(task)
            if not self._movable[slot]:
                del self._movable[slot]


def _is_balanced(task: Task) -> bool:
    """Moving one member of a balance rule could make the place of another wrong."""
    return any(rule.kind == "balance" for rule in task.shape.rules)
