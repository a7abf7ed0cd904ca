"""How long tasks have lately run for. Holds go by this where no time limit says, and need no fixed hours."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from allotd.state.work import Task

_HALF_LIFE = 4  # of the longest run, in its own lengths
_GROUP_MEMORY = 0.8  # for each of the group's tasks that finishes
_MOST_GROUPS = 10_000


class RunTimes(Struct):
    longest: float = 0.0  # of the pool's tasks, as it had faded at the last finish
    peak: float = 0.0  # that run's real length
    peak_at: float = 0.0
    longest_by_group: dict[str, float] = {}

    def note_finishes(self, tasks: Sequence[Task], starts: list[float], now: float) -> None:
        by_group = self.longest_by_group
        for task, start in zip(tasks, starts, strict=True):
            path = task.group.path
            remembered = _GROUP_MEMORY * by_group.get(path, 0.0)
            by_group[path] = now - start if now - start > remembered else remembered

        if self.peak:
            self.longest = self.peak * 0.5 ** ((now - self.peak_at) / (_HALF_LIFE * self.peak))
        run = now - min(starts, default=now)
        if run > self.longest:
            self.longest = run
            self.peak = run
            self.peak_at = now

    def end_round(self) -> None:
        """Forgets the groups that were seen first, once there are too many."""
        if len(self.longest_by_group) > _MOST_GROUPS:
            kept = islice(self.longest_by_group.items(), len(self.longest_by_group) - _MOST_GROUPS // 2, None)
            self.longest_by_group = dict(kept)
